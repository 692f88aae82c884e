"""What a task's action is made of: named continuous and discrete parts, one entry of the flat action each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# An action in [-1, 1] whose entries are all this small asks for nothing: the operator pauses.
PAUSE_SIZE = 0.01
MAX_CHOICES = 1024


@dataclass(frozen=True)
class Continuous:
    name: str = ""
    low: float = -1.0
    high: float = 1.0


@dataclass(frozen=True)
class Discrete:
    """One of `choices` evenly spaced values from `low` to `high`. A gripper has three: close, stay, open."""

    name: str = ""
    choices: int = 3
    low: float = -1.0
    high: float = 1.0
    # Neighbouring values do much the same. Where they need not, the part is categorical.
    ordered: bool = True


@dataclass(frozen=True)
class ActionSpec:
    """Agents and operators give each part a number in [-1, 1]. The env gets it in its own units."""

    parts: tuple[Continuous | Discrete, ...]

    @property
    def size(self) -> int:
        return len(self.parts)

    @cached_property
    def discrete(self) -> dict[int, int]:
        """The number of choices, by entry."""
        return {entry: part.choices for entry, part in enumerate(self.parts) if isinstance(part, Discrete)}

    @cached_property
    def categorical(self) -> dict[int, int]:
        """Those of `discrete` whose choices have no order."""
        parts = enumerate(self.parts)
        return {
            entry: part.choices for entry, part in parts if isinstance(part, Discrete) and not part.ordered
        }

    def uniform(self, rng: np.random.Generator, count: int) -> Array:
        """Random actions in [-1, 1]. Each choice of a categorical part is as likely as another."""
        actions = rng.uniform(-1, 1, (count, self.size))
        for entry, choices in self.categorical.items():
            actions[:, entry] = 2 * rng.integers(choices, size=count) / (choices - 1) - 1
        return actions.astype(np.float32)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.array([(part.low, part.high) for part in self.parts], np.float32).T.copy()
        return low, high

    @cached_property
    def centre_and_radius(self) -> tuple[Array, Array]:
        low, high = self.bounds
        return low / 2 + high / 2, high / 2 - low / 2

    def quantise(self, unit_action: Array) -> Array:
        """Moves each discrete entry to its nearest choice. A tie goes toward zero."""
        unit_action = np.array(unit_action, np.float32)
        for entry, choices in self.discrete.items():
            value, half, offset = unit_action[..., entry], (choices - 1) / 2, (1 - choices % 2) / 2
            level = np.ceil(np.abs(value) * half - 0.5 + offset) - offset
            unit_action[..., entry] = np.copysign(np.minimum(level, half) / half, value)
        return unit_action

    def to_env_units(self, unit_action: Array) -> Array:
        (centre, radius), (low, high) = self.centre_and_radius, self.bounds
        action = np.minimum(np.maximum(centre + radius * self.quantise(unit_action), low), high)
        for entry in self.categorical:
            action[..., entry] = action[..., entry].round()
        return action

    def to_unit_range(self, action: Array) -> Array:
        return (action - self.centre_and_radius[0]) / self._nonzero_radius

    @cached_property
    def _nonzero_radius(self) -> Array:
        return np.maximum(self.centre_and_radius[1], np.finfo(np.float32).tiny)
