"""`task=module:Class`: a task in the user's own Python file, with no package. Also their functions."""

import dataclasses
import re
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from robotrl.config import named
from robotrl.core import registry
from robotrl.core.errors import UserError, choices_hint


@runtime_checkable
class _Builds(Protocol):
    def build(self, robot: Any) -> Any: ...


def is_own_task(name: str) -> bool:
    """Whether it has the form `module:Class`. A near miss is refused, with the right spelling."""
    if ":" not in name:
        return False
    module, _, class_name = name.rpartition(":")
    if module.endswith(".py") or "/" in module:
        file = Path(module)
        where = f" from the folder {file.parent}" if file.parent.name else ""
        raise UserError(
            f"task={name} names a file. Name its module, with task={file.stem}:{class_name}{where}."
        )
    if not all(re.fullmatch(r"\w[\w-]*", part) for part in (*module.split("."), class_name)):
        raise UserError(f"cannot read task={name}. Write task=module:Class, or see `robotrl list`.")
    return True


def admit_task(name: str, *, named_now: bool) -> None:
    """Imports it into the registry. Unless the user names it now, they must have done so on this host."""
    cure = f"task={name}"
    if not named_now and not named.recall("task", name):
        raise UserError(
            f"the stored task would run the Python class {name}, which you have not named on this host. "
            f"If you trust it, add {cure} once."
        )
    module_name, _, class_name = name.partition(":")
    named.admit_module(module_name, cure, named_now=named_now)
    module = _imported(module_name)
    tasks = {key: value for key, value in vars(module).items() if _is_task(value)}
    if class_name not in tasks:
        raise UserError(
            f"{vars(module).get('__file__') or module_name} has no task settings named {class_name}. Name a "
            f"dataclass with a `build(robot)` method. {choices_hint(class_name, tasks)}"
        )
    if named_now:
        named.remember("task", name)
    registry.add("task", name, tasks[class_name])


def load_function(name: str) -> Callable[..., Any]:
    """`module:function`, whose module has been admitted."""
    module, _, function = name.partition(":")
    if not function or module.endswith(".py") or "/" in module:
        raise UserError(f"cannot read {name}. Write module:function, from the folder that holds the module.")
    found = vars(_imported(module))
    if not callable(found.get(function)):
        own = [key for key, value in found.items() if callable(value) and not key.startswith("_")]
        raise UserError(f"{module} has no function {function}. {choices_hint(function, own)}")
    loaded: Callable[..., Any] = found[function]
    return loaded


def raised_in(error: Exception) -> str:
    """What a user's function raised, and on which of its lines."""
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    return f"{type(error).__name__}: {error}" + "".join(f" ({f.filename}, line {f.lineno})" for f in frames)


def _imported(module: str) -> ModuleType:
    try:
        return import_module(module)
    except UserError:
        raise
    except Exception as error:
        raise _unimportable(module, error) from None


def _is_task(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, _Builds) and dataclasses.is_dataclass(value)


def _unimportable(module: str, error: Exception) -> UserError:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        file = module.replace(".", "/") + ".py"
        return UserError(f"there is no module {module!r}. Run the command in the folder that holds {file}.")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    # A syntax error gives its own place.
    place = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
    place = "" if isinstance(error, SyntaxError) else place
    return UserError(f"importing {module} raised {type(error).__name__}: {error}{place}. Correct the module.")
