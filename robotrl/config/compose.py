"""Builds a Config. Later layers win: defaults, the experiment, the user's file, key=value words."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from robotrl.config.overrides import read_word_value, split_word
from robotrl.config.own_tasks import is_own_task
from robotrl.config.schema import GROUPS, Config, Options
from robotrl.config.settings import UNSET, Typed, parse_settings, to_values
from robotrl.config.stored import read_stored, run_of
from robotrl.config.yaml_files import MAX_DEPTH, guess_scalar, read_yaml
from robotrl.core import registry
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.files import host_folder
from robotrl.core.logging import log

DEFAULT_GROUPS = {"agent": "rlpd", "task": "reach", "robot": "sim", "teleop": None}
_OPTIONS = [field.name for field in dataclasses.fields(Options)]


class _Template(Typed):
    """Text with a `${key}` to fill in. In a file that Hydra does not compose, `${key}` stays text."""


def configs_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def calibration_file() -> Path:
    """A copy of the task that `robotrl calibrate` last wrote on this host."""
    return host_folder() / "task.yaml"


def compose(
    overrides: Sequence[str] = (),
    config_file: str | Path | None = None,
    *,
    base: Mapping[str, Any] | None = None,
    values: Sequence[Mapping[str, Any]] = (),
    calibrated_task: bool = False,
) -> Config:
    """`base` lies under all that the user gave, and `values` above it.

    With `calibrated_task`, a user who names no task gets the one last calibrated on this host.
    """
    words = _read_words(overrides)
    layers = given_layers(overrides, config_file, values)
    given = frozenset(key for layer in layers for key in layer)
    own = given_layers(overrides, None, values) if run_of(config_file) else layers
    # A run's own config.yaml lies above an experiment, so it may have replaced what that names.
    final = _last_values(layers)
    explicit = frozenset(key for key, value in _last_values(own).items() if final.get(key) == value)
    if calibrated_task and calibration_file().exists() and not any(_choice(x, "task") for x in layers):
        log.info(f"using the task last calibrated on this host, from {calibration_file()}")
        # It replaces a task in `base`, whose leftover settings belong to another place.
        base = {key: value for key, value in (base or {}).items() if key != "task"}
        layers.insert(0, {"task": read_yaml(calibration_file()).get("task", {})})

    merged: dict[str, Any] = {}
    for layer in (DEFAULT_GROUPS, base or {}, *layers):
        for key, value in layer.items():
            merged[key] = (
                _merge_group(key, merged.get(key), value) if key in GROUPS else _merge(merged.get(key), value)
            )
    _interpolate(merged)

    known = [*GROUPS, "experiment", *_OPTIONS]
    for key in merged:
        if key not in known:
            is_word = any(word.partition(".")[0] == key for word, _ in words)
            source = f" (in {config_file})" if config_file and not is_word else ""
            raise UserError(f"{key}{source} is not a setting. {choices_hint(key, known)}")
    groups = {group: merged.pop(group) for group in GROUPS}
    typed = frozenset(key for layer in (*_as_layers(words), *values) for key, _ in _leaves(layer))
    return Config(parse_settings(Options, merged), groups, given, explicit, typed)


def given_layers(
    overrides: Sequence[str], config_file: str | Path | None, values: Sequence[Mapping[str, Any]] = ()
) -> list[dict[str, Any]]:
    """What the user gave, weakest first, and not yet checked."""
    file = _read_config(config_file) if config_file else {}
    given = [*_as_layers(_read_words(overrides)), *map(dict, values)]
    folders = [_config_dir(layer.pop("config_dir")) for layer in given if "config_dir" in layer]
    # A run may come from anyone, so its config.yaml never includes other files.
    if config_file and "defaults" in file and not run_of(config_file):
        folders.insert(0, Path(config_file).expanduser().resolve().parent)
    layers = [*(_with_defaults(file, folders, given) if folders else _as_layers(file.items())), *given]
    experiments = [layer.pop("experiment") for layer in layers if "experiment" in layer]
    if experiments and experiments[-1] is not UNSET:
        layers.insert(0, _experiment(_text(experiments[-1])))
    return layers


def _with_defaults(
    file: dict[str, Any], folders: list[Path], given: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The layers of `file` and of the user's config groups. The words that choose those leave `given`."""
    from robotrl.config.defaults_lists import expand

    known = {group: registry.names(group) for group in GROUPS} | {"experiment": shipped_names("experiment")}
    choices = {}
    for layer in given:
        for key, value in list(layer.items()):
            if key in _OPTIONS or isinstance(value, Mapping):
                continue
            name = _text(value)
            if key in GROUPS and name in known[key]:
                choices[key] = name
            elif key in known and (name.lower() in ("none", "null", "") or ":" in name):
                continue
            elif key in known or any((folder / key).is_dir() for folder in folders):
                choices[key] = _text(layer.pop(key))
    parts = expand(file, folders, choices, known)
    return [_templates(layer) for settings in parts for layer in _as_layers(settings)]


def _config_dir(value: Any) -> Path:
    if not (folder := Path(_text(value)).expanduser().resolve()).is_dir():
        raise UserError(f"--config-dir {_text(value)} is not a folder. Check the path.")
    return folder


def _read_words(overrides: Sequence[str]) -> list[tuple[str, Any]]:
    return [
        (key, UNSET if word.startswith("~") else _templates(read_word_value(text)))
        for word, (key, text) in zip(overrides, map(split_word, overrides), strict=True)
    ]


def _templates(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _templates(item) for key, item in value.items()}
    return _Template(value.text, value.guess) if isinstance(value, Typed) and "${" in value.text else value


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _last_values(layers: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The text that each dotted key is last given."""
    leaves = (leaf for layer in layers for leaf in _leaves(layer))
    return {f"{key}.name" if key in GROUPS else key: _text(value) for key, value in leaves}


def _read_config(path: str | Path) -> dict[str, Any]:
    if not (values := read_stored(run) if (run := run_of(path)) else read_yaml(path)):
        raise UserError(f"{path} holds no settings. Check that it was saved, or leave --config out.")
    return values


def _as_layers(settings: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Keys may have dots. A group's choice comes before its keys, in whichever order they were typed."""
    layers = [nested(key, value) for key, value in settings]
    return sorted(layers, key=lambda layer: not any(_choice(layer, group) for group in GROUPS))


def shipped_file(group: str, name: str) -> Path:
    return configs_folder() / group / f"{name}.yaml"


def shipped_names(group: str) -> list[str]:
    return sorted(path.stem for path in (configs_folder() / group).glob("*.yaml"))


@cache
def preset(group: str, name: str) -> dict[str, Any]:
    """What choosing this member of a group sets, on top of the defaults of its settings class."""
    path = shipped_file(group, name)
    return to_values(read_yaml(path)) if path.is_file() else {}


def _experiment(name: str) -> dict[str, Any]:
    if name not in (names := shipped_names("experiment")):
        raise UserError(f"there is no experiment named {name!r}. {choices_hint(name, names)}")
    return preset("experiment", name)


def _choice(layer: Mapping[str, Any], group: str) -> bool:
    return group in layer and (not isinstance(layer[group], Mapping) or "name" in layer[group])


def _merge_group(group: str, current: dict[str, Any] | None, value: Any) -> dict[str, Any] | None:
    """Choosing another member drops the settings of the last one."""
    settings = dict(value) if isinstance(value, Mapping) else {"name": value}
    if "name" not in settings and current is None:
        raise UserError(f"{group} settings need a {group}. Choose one with {group}=NAME.")
    if "name" in settings:
        name = _text(settings.pop("name"))
        if group == "teleop" and name.lower() in ("none", "null", ""):
            return None
        if group == "teleop" and ":" in name:
            name, settings = "function", settings | {"function": name}
        if name not in registry.names(group) and not (group == "task" and is_own_task(name)):
            hint = choices_hint(name, registry.names(group))
            if group == "task":
                hint += (
                    " For a class of your own use task=module:Class, for a Gymnasium env task=gym task.id=ID,"
                    " and for a file --config FILE."
                )
            raise UserError(f"there is no {group} named {name!r}. {hint}")
        if current is None or current["name"] != name:
            current = {"name": name, **preset(group, name)}
    return dict(_merge(current, settings))


def _merge(current: Any, value: Any) -> Any:
    if not (isinstance(current, Mapping) and isinstance(value, Mapping)):
        return value
    return {**current, **{key: _merge(current.get(key), item) for key, item in value.items()}}


def _interpolate(merged: dict[str, Any]) -> None:
    for key in [key for key, value in _leaves(merged) if isinstance(value, _Template)]:
        try:
            text = str(
                OmegaConf.select(OmegaConf.create(_merge(to_values(Options()), to_values(merged))), key)
            )
        except OmegaConfBaseException as error:
            raise UserError(f"cannot fill in {key}: {str(error).splitlines()[0]}. Check the name.") from None
        merged.update(_merge(merged, nested(key, Typed(text, guess_scalar(text)))))


def nested(key: str, value: Any) -> dict[str, Any]:
    if key.count(".") >= MAX_DEPTH:
        raise UserError(f"{key[:40]}... nests deeper than {MAX_DEPTH} levels. Check the key.")
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def _text(value: Any) -> str:
    return value.text if isinstance(value, Typed) else str(value)
