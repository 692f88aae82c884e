"""`eval --plot`: a task that has a method `plot(path)` draws the episodes that it has just run."""

from collections.abc import Callable
from pathlib import Path

from robotrl.core.errors import UserError
from robotrl.core.files import set_aside
from robotrl.core.logging import log
from robotrl.core.protocols import Env
from robotrl.envs.protocols import Plottable
from robotrl.envs.wrappers import unwrapped

_SUFFIXES = (".png", ".svg", ".pdf")


def plotter(env: Env, name: str) -> Callable[[], None]:
    """Refuses now what could not be drawn after the episodes."""
    path, task = Path(name).expanduser(), unwrapped(env)
    if not isinstance(task, Plottable):
        raise UserError(f"with these settings, {env.spec.name} has nothing to plot. Leave --plot out.")
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"cannot tell the format of {name}. End its name with {', '.join(_SUFFIXES)}.")

    def draw() -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            set_aside(path)
            task.plot(path)
        except OSError as error:
            raise UserError(
                f"cannot write {name}: {error.strerror}. Check the path and free space."
            ) from None
        log.info(f"saved {path}")

    return draw
