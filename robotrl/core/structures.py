"""Between flat arrays and the dicts and tuples that an env's spaces nest them in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robotrl.core.arrays import Misfit, exact_array

Array = NDArray[Any]


@dataclass(frozen=True)
class Leaf:
    """One array of an action. A number in its `path` is a place in a tuple."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def nested_action(leaves: tuple[Leaf, ...], flat: Array) -> Any:
    placed, first = [], 0
    for leaf in leaves:
        values = flat[first : first + leaf.size].reshape(leaf.shape)
        values = (values if "float" in leaf.dtype else values.round()).astype(leaf.dtype)
        # A lone choice is used as an index or a key, which an array cannot be.
        placed.append((leaf.path, values if leaf.shape or "float" in leaf.dtype else values[()]))
        first += leaf.size
    return _nested(placed)


def flat_action(leaves: tuple[Leaf, ...], action: Any) -> Array:
    """As float64. An action that is flat already will do. Raises `Misfit`."""
    size = sum(leaf.size for leaf in leaves)
    if isinstance(action, np.ndarray) and action.shape == (size,):
        return exact_array(action, (size,), "float64")
    parts = []
    for leaf in leaves:
        part = action
        try:
            for step in leaf.path:
                part = part[step]
        except (KeyError, IndexError, TypeError):
            raise Misfit(type(action).__name__, f"give it a part {list(leaf.path)}") from None
        parts.append(exact_array(part, leaf.shape, "float64").ravel())
    return np.concatenate(parts)


def named_parts(observation: Any) -> dict[str, Any]:
    """By keys such as "arm/joints", or "0" in a tuple. One that is a single array is "state"."""
    parts: dict[str, Any] = {}

    def visit(prefix: str, value: Any) -> None:
        # A tuple may be a Tuple space's value, or one array's.
        parts[prefix.removesuffix("/") or "state"] = value
        if isinstance(value, Mapping | tuple):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                visit(f"{prefix}{key}/", item)

    visit("", observation)
    if parts["state"] is observation and isinstance(observation, Mapping):
        del parts["state"]
    return parts


def _nested(placed: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not placed[0][0]:
        return placed[0][1]
    groups: dict[str | int, list[tuple[tuple[str | int, ...], Any]]] = {}
    for path, value in placed:
        groups.setdefault(path[0], []).append((path[1:], value))
    parts = {key: _nested(group) for key, group in groups.items()}
    return tuple(parts.values()) if isinstance(placed[0][0][0], int) else parts
