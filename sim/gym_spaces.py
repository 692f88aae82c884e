"""How a Gymnasium env's spaces are read: its action as flat parts, and its observation as named arrays."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from robotrl.core import pictures
from robotrl.core.actions import MAX_CHOICES, ActionSpec, Continuous, Discrete
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import ObservationSpec
from robotrl.core.structures import Leaf

Reading = Literal["numbers", "HW", "HWC", "CHW", "THWC", "TCHW"]
Path = tuple[str | int, ...]
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete
# A Box of integers with more values than this is a quantity, and no choice.
_MOST_INTEGERS = 32


def action_space(env: gymnasium.Env[Any, Any]) -> spaces.Space[Any]:
    """`ClipAction` hides the bounds that it clips to."""
    inner = env
    while isinstance(inner, gymnasium.Wrapper) and inner.action_space is env.action_space:
        if isinstance(inner, gymnasium.wrappers.ClipAction):
            return inner.env.action_space
        inner = inner.env
    return env.action_space


def read_action(name: str, space: spaces.Space[Any]) -> tuple[ActionSpec, tuple[Leaf, ...]]:
    parts: list[Continuous | Discrete] = []
    leaves = []
    for path, part in _leaves(space):
        if not isinstance(part, _ARRAYS):
            raise UserError(
                f"{name} has the action {part}, which has no fixed size. Use Box, Discrete, MultiDiscrete or "
                "MultiBinary, in any Dict or Tuple."
            )
        assert part.dtype is not None and part.shape is not None
        leaves.append(leaf := Leaf(path, tuple(map(int, part.shape)), part.dtype.name))
        for index, (low, high) in enumerate(zip(*_bounds(part), strict=True)):
            label = "/".join(map(str, path)) + (f".{index}" if path and leaf.size > 1 else "")
            if not np.isfinite([low, high]).all() or max(-low, high) > (1e38 if "f" in leaf.dtype else 2**24):
                raise UserError(f"{name} has unbounded actions. Give its Box finite `low` and `high`.")
            count = int(high - low + 1)
            if (
                part.dtype.kind == "f"
                or count < 2
                or (isinstance(part, spaces.Box) and count > _MOST_INTEGERS)
            ):
                parts.append(Continuous(label, float(np.float32(low)), float(np.float32(high))))
            elif count > MAX_CHOICES:
                raise UserError(
                    f"{name} has an action of {count:,} choices, and the most is {MAX_CHOICES:,}. Split it "
                    "into a MultiDiscrete."
                )
            else:
                parts.append(Discrete(label, count, low, high, ordered=False))
    return ActionSpec(tuple(parts)), tuple(leaves)


def observed_spaces(space: spaces.Space[Any]) -> dict[str, spaces.Space[Any]]:
    return {"/".join(map(str, path)) or "state": part for path, part in _leaves(space)}


def read_observation(
    name: str, space: spaces.Space[Any], privileged: tuple[str, ...], readings: Mapping[str, Reading]
) -> tuple[ObservationSpec, ...]:
    parts = observed_spaces(space)
    for setting, keys in (("privileged", privileged), ("read", readings)):
        for key in set(keys) - parts.keys():
            hint = choices_hint(key, parts)
            raise UserError(f"task.{setting} names {key}, which {name} does not observe. {hint}")
    entries = []
    for key, part in parts.items():
        if not isinstance(part, _ARRAYS):
            raise UserError(
                f"{name} observes {key} as {part}, which is not an array. Leave it out with "
                "gymnasium.wrappers.FilterObservation."
            )
        entries.append(_entry(key, part, "privileged" if key in privileged else "policy", readings.get(key)))
    return tuple(entries)


def _entry(key: str, space: Any, role: Any, reading: Reading | None) -> ObservationSpec:
    shape, dtype = tuple(map(int, space.shape)), space.dtype.name
    lows, highs = _bounds(space)
    bounds = min(lows, default=0.0), max(highs, default=0.0)
    layout = None
    if reading and reading != "numbers":
        try:
            layout = pictures.with_axes(reading, shape, dtype, *bounds)
        except ValueError as error:
            raise UserError(f"task.read.{key}: {error}. Give one letter for each axis.") from None
    elif not reading and isinstance(space, spaces.Box):
        layout = pictures.recognise(shape, dtype, *bounds)
    elif not reading and isinstance(space, spaces.Discrete) and 2 < space.n <= MAX_CHOICES:
        return ObservationSpec(key, (int(space.n),), "float32", role, one_hot_from=int(space.start))
    if layout:
        return ObservationSpec.of_picture(key, layout, dtype, role)
    entry = ObservationSpec(key, shape, dtype, role)
    return ObservationSpec(key, (entry.size,), dtype, role) if entry.is_image else entry


def _leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(part, (*path, str(key)))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _bounds(space: Any) -> tuple[list[float], list[float]]:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low = space.start
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return np.ravel(low).astype(float).tolist(), np.ravel(high).astype(float).tolist()
