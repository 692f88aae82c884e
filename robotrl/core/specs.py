"""What a task's observations and actions mean. Data and policies fit a task only if its spec matches."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from robotrl.core.actions import MAX_CHOICES, ActionSpec, Continuous, Discrete
from robotrl.core.arrays import Misfit, exact_array
from robotrl.core.errors import UserError
from robotrl.core.goals import ACHIEVED, DESIRED, GoalReward
from robotrl.core.pictures import PictureLayout, decode_depth
from robotrl.core.structures import Leaf, flat_action, nested_action

Array = NDArray[Any]
Observation = Mapping[str, Array]

# A three-way entry within this distance of zero means "stay".
GRIPPER_THRESHOLD = 0.5
# A logged number whose key starts with this is one term of the reward for the step that led to it.
REWARD_TERM = "reward/"
# A step signal: the largest force on the tool since the last step, in newtons, at the guard's rate.
PEAK_FORCE = "peak_force_n"
# With `base=`: the last observation, which is that policy's action in [-1, 1], and the detail that names it.
BASE_ACTION, BASE_POLICY = "base_action", "base_policy"
# The detail of a task that is practised with no resets, so that its figures count the manual ones.
RESET_FREE = "reset_free"
MAX_OBSERVATION_BYTES = 32 << 20
MAX_ARRAYS = 1024
MAX_ACTIONS = 4096
# The types that an observation may have, with their sizes in bytes.
DTYPES = {np.dtype(code).name: np.dtype(code).itemsize for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class ObservationSpec:
    key: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    # "privileged" is for critics and scripted operators; "logged" is only stored.
    role: Literal["policy", "privileged", "logged"] = "policy"
    # How its source gives it, where that differs: as this picture, or as a choice counted from this number.
    layout: PictureLayout | None = None
    one_hot_from: int | None = None

    @classmethod
    def of_picture(cls, key: str, layout: PictureLayout, dtype: str, role: Any = "policy") -> Self:
        plain = layout.is_plain and dtype == "uint8"
        return cls(key, layout.stored_shape, "uint8", role, None if plain else layout)

    def stored(self, value: Any, dtype: str | None = None) -> Array:
        """A copy of what its source gave, in this shape and type, or in that `dtype`. Raises `Misfit`."""
        if self.layout:
            own = isinstance(value, np.ndarray) and value.dtype.name in DTYPES
            given = exact_array(value, self.layout.shape, value.dtype.name if own else "float32")
            try:
                return self.layout.stored(given)
            except ValueError as error:
                raise Misfit(str(error).replace("runs ", ""), "give its space its true bounds") from None
        if self.one_hot_from is not None:
            place = int(exact_array(value, (), "int64")) - self.one_hot_from
            if not 0 <= place < self.size:
                raise Misfit(f"the value {value}", f"give one of its {self.size} choices")
            return (np.arange(self.size) == place).astype(dtype or self.dtype)
        # Small grids of bytes are numbers, and flat so that nothing takes them for a picture.
        flat = len(self.shape) == 1 and _holds_bytes(value) and np.ndim(value) == 3
        return exact_array(np.ravel(value) if flat else value, self.shape, dtype or self.dtype)

    def taken(self, value: Any, dtype: str | None = None) -> Array:
        """Like `stored`, for a value that may be in the stored form already, or flat."""
        shape = tuple(length for length in np.shape(value) if length != 1)
        if self.layout and shape == tuple(length for length in self.layout.shape if length != 1):
            return self.stored(value)
        if shape == (self.size,) or shape == tuple(length for length in self.shape if length != 1):
            return exact_array(np.reshape(value, self.shape), self.shape, dtype or self.dtype)
        return self.stored(value, dtype)

    def as_given(self, stored: Array) -> Any:
        """For users' own code: depth as millimetres, and a choice as its number. It may have more axes."""
        if self.one_hot_from is not None:
            return stored.argmax(-1) + self.one_hot_from
        return decode_depth(stored) if self.layout and self.layout.depth_mm else stored.copy()

    @property
    def reading(self) -> str:
        """How agents read it, in words."""
        if self.is_image:
            return str(self.layout or PictureLayout("HWC", self.shape))
        if self.one_hot_from is not None:
            return f"one of {self.size} choices"
        return f"{self.size} number{'s' * (self.size != 1)}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) == 3

    @property
    def is_reward_term(self) -> bool:
        return self.role == "logged" and self.size == 1 and self.key.startswith(REWARD_TERM)

    @property
    def must_be_finite(self) -> bool:
        """It reaches training, and can hold NaN or infinity."""
        return "float" in self.dtype and (self.role != "logged" or self.is_reward_term)

    def __str__(self) -> str:
        role = "" if self.role == "policy" else f" ({self.role})"
        return f"{self.key}: {self.dtype}{list(self.shape)}{role}"


@dataclass(frozen=True)
class TaskSpec:
    """Its fields are what files and the link store. Make one with `of`, and read its action from `action`."""

    name: str
    observations: tuple[ObservationSpec, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    # Entries of the flat action that are three-way: -1 closes, 0 stays, 1 opens.
    gripper_entries: tuple[int, ...] = ()
    # Names of the flat action's entries, where they have any. Input devices know x, y, z, rx, ry, rz.
    action_names: tuple[str, ...] = ()
    # Only for an env whose action is not a flat vector.
    action_shape: tuple[int, ...] | None = None
    # Environment steps a second, before action repeat. None where the env does not say.
    rate_hz: float | None = None
    action_repeat: int = 1
    # Decisions in the longest episode. A hint for agents, so no part of the fingerprint.
    horizon: int | None = None
    # Other task settings that change what the numbers mean (step sizes, crops), by their config key.
    details: dict[str, Any] = field(default_factory=dict)
    # What an export does when it cannot act, if not the action nearest to zero. No part of the fingerprint.
    safe_action: tuple[float, ...] | None = None

    # The other discrete entries, each with its number of choices.
    discrete_entries: tuple[tuple[int, int], ...] = ()
    # Those of them whose choices have no order.
    categorical_entries: tuple[int, ...] = ()
    # Only for an env whose action is not one array of floats: its arrays, in the order of the flat action.
    action_leaves: tuple[Leaf, ...] = ()
    # For a task that observes an achieved and a desired goal. No part of the fingerprint.
    goal_reward: GoalReward | None = None

    @classmethod
    def of(cls, name: str, observations: Iterable[ObservationSpec], action: ActionSpec, **rest: Any) -> Self:
        names = tuple(part.name for part in action.parts)
        grippers = [
            e for e, choices in action.discrete.items() if choices == 3 and e not in action.categorical
        ]
        return cls(
            name,
            tuple(observations),
            action_low=tuple(float(part.low) for part in action.parts),
            action_high=tuple(float(part.high) for part in action.parts),
            action_names=names if any(names) else (),
            gripper_entries=tuple(grippers),
            discrete_entries=tuple(item for item in action.discrete.items() if item[0] not in grippers),
            categorical_entries=tuple(action.categorical),
            **rest,
        )

    @cached_property
    def action(self) -> ActionSpec:
        choices = dict.fromkeys(self.gripper_entries, 3) | dict(self.discrete_entries)
        names = dict(enumerate(self.action_names))
        return ActionSpec(
            tuple(
                Discrete(
                    names.get(entry, ""), choices[entry], low, high, entry not in self.categorical_entries
                )
                if entry in choices
                else Continuous(names.get(entry, ""), low, high)
                for entry, (low, high) in enumerate(zip(self.action_low, self.action_high, strict=True))
            )
        )

    def __post_init__(self) -> None:
        """A spec also arrives from files and other hosts, so it is checked before arrays are made from it."""
        if self.safe_action is None and self.name == "quadrotor":
            # Its stored specs may lack the field, and zero would be half throttle.
            object.__setattr__(self, "safe_action", self.action_low)
        size, keys = len(self.action_low), [entry.key for entry in self.observations]
        bounds = zip(self.action_low, self.action_high, strict=False)
        entries = self.observations
        problem = None
        if len(keys) > MAX_ARRAYS or size > MAX_ACTIONS:
            problem = f"has more than {MAX_ARRAYS} arrays in an observation, or {MAX_ACTIONS} actions"
        elif len(set(keys)) < len(keys) or not any(
            entry.role == "policy" and entry.size for entry in entries
        ):
            problem = "needs distinct observations, at least one for the policy"
        elif any(entry.dtype not in DTYPES or not _is_shape(entry.shape) for entry in entries):
            problem = "has an observation that is not an array of numbers"
        elif sum(entry.size * DTYPES[entry.dtype] for entry in entries) > MAX_OBSERVATION_BYTES:
            problem = f"observes more than {MAX_OBSERVATION_BYTES >> 20} MB a step"
        elif not 0 < size == len(self.action_high) or not all(-1e38 < lo <= hi < 1e38 for lo, hi in bounds):
            problem = "needs finite bounds, low to high, for at least one action"
        elif self.action_shape is not None and not (
            _is_shape(self.action_shape) and math.prod(self.action_shape) == size
        ):
            problem = "has an action shape that does not fit its bounds"
        elif self.safe_action is not None and not (
            len(self.safe_action) == size and np.isfinite(self.safe_action).all()
        ):
            problem = "needs one finite number in its safe action for each entry"
        elif not {*self.gripper_entries, *dict(self.discrete_entries)} <= set(range(size)):
            problem = "marks a discrete entry outside its action"
        elif any(choices < 2 for _, choices in self.discrete_entries):
            problem = "needs at least two choices in a discrete action"
        elif not all(
            dict(self.discrete_entries).get(e, math.inf) <= MAX_CHOICES for e in self.categorical_entries
        ):
            problem = f"needs at most {MAX_CHOICES} choices in a categorical action"
        elif self.action_leaves and not (
            all(_is_shape(leaf.shape) and leaf.dtype in DTYPES for leaf in self.action_leaves)
            and sum(leaf.size for leaf in self.action_leaves) == size
        ):
            problem = "has action arrays that do not fit its bounds"
        elif any(entry.layout and entry.layout.stored_shape != entry.shape for entry in entries):
            problem = "has a picture that does not fit its layout"
        elif self.goal_reward and not self._observes_goals:
            problem = "has a goal's reward, and no goals of one size that the policy sees"
        elif not all(
            value is None or value > 0 for value in (self.rate_hz, self.horizon, self.action_repeat)
        ):
            problem = "needs a positive rate, repeat and horizon"
        if problem:
            raise UserError(f"the task {self.name} {problem}. Fix its spaces.")

    @property
    def _observes_goals(self) -> bool:
        sizes = {entry.key: entry.size for entry in self.vectors("policy")}
        return sizes.get(ACHIEVED, -1) == sizes.get(DESIRED)

    def for_env(self, action: Array) -> Any:
        """A flat action in the env's own units, as its action space has it."""
        if self.action_leaves:
            return nested_action(self.action_leaves, action)
        return action.reshape(self.action_shape or -1)

    def from_env(self, action: Any) -> Array:
        """The reverse, as float64. Raises `Misfit`."""
        whole = Leaf((), self.action_shape or (self.action_size,), "float32")
        return flat_action(self.action_leaves or (whole,), action)

    @property
    def slug(self) -> str:
        """The name, fit for a folder."""
        return re.sub(r"[^\w\-]+", "-", self.name)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def vectors(self, role: str) -> tuple[ObservationSpec, ...]:
        return tuple(entry for entry in self.observations if entry.role == role and not entry.is_image)

    def vector_size(self, role: str) -> int:
        return sum(entry.size for entry in self.vectors(role))

    @cached_property
    def vector_dtype(self) -> np.dtype[Any]:
        """What holds every vector observation exactly until it is normalised: float32, or else float64."""
        entries = (*self.vectors("policy"), *self.vectors("privileged"))
        return np.result_type(np.float32, *{entry.dtype for entry in entries})

    @property
    def senses_force(self) -> bool:
        """As every arm task does. Its steps then carry their peak force."""
        return any(is_wrench(entry.key) for entry in self.observations)

    @property
    def has_base(self) -> bool:
        return BASE_POLICY in self.details

    def without_base(self) -> Self:
        return replace(
            self,
            observations=tuple(e for e in self.observations if not (self.has_base and e.key == BASE_ACTION)),
            details={key: value for key, value in self.details.items() if key != BASE_POLICY},
        )

    @property
    def reward_terms(self) -> tuple[str, ...]:
        """Names of the parts of the reward that a curriculum can weigh anew."""
        return tuple(e.key.removeprefix(REWARD_TERM) for e in self.observations if e.is_reward_term)

    @property
    def images(self) -> tuple[ObservationSpec, ...]:
        return tuple(entry for entry in self.observations if entry.is_image and entry.role != "logged")

    @property
    def cameras(self) -> tuple[ObservationSpec, ...]:
        """The images that the policy sees."""
        return tuple(entry for entry in self.images if entry.role == "policy")

    @property
    def fallback_action(self) -> Array:
        """The safe action, or else the one nearest to zero."""
        wanted = self.safe_action or (0.0,) * self.action_size
        return np.clip(wanted, *self.action.bounds).astype(np.float32)

    def difference(self, other: "TaskSpec") -> str | None:
        """How this spec differs from `other`, as "KEY OURS against THEIRS"; None if data carries over."""
        ours, theirs = self._fingerprint(), other._fingerprint()
        bases = [spec.details.get(BASE_POLICY, "none") for spec in (self, other)]
        if bases[0] != bases[1] and self.name == other.name:
            return f"base policy ({bases[0]}) against ({bases[1]})"
        if (
            bool(self.images) != bool(other.images)
            and self.name == other.name
            and not self.name.startswith("gym/")
        ):
            return f"task.pixels {bool(self.images)} against {bool(other.images)}"
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                return f"{key} {ours.get(key)} against {theirs.get(key)}"
        return None

    def _fingerprint(self) -> dict[str, Any]:
        return {
            "task": self.name,
            **{f"task.{key}": _listed(value) for key, value in self.details.items()},
            "task.rate_hz": self.rate_hz,
            "task.action_repeat": self.action_repeat,
            "action size": self.action_shape or self.action_size,
            **{f"observation {entry.key}": str(entry).partition(": ")[2] for entry in self.observations},
            **{f"layout of {entry.key}": str(entry.layout) for entry in self.observations if entry.layout},
            "order of observations": [entry.key for entry in self.observations],
            "action bounds": (self.action_low, self.action_high),
            "discrete actions": self.action.discrete,
            "categorical actions": self.action.categorical,
        }


def is_wrench(key: str) -> bool:
    """The tool's, or that of one of several arms, as in "left/tool_wrench"."""
    return key.rpartition("/")[2] == "tool_wrench"


def _holds_bytes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8


def _is_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 32 and all(0 <= length <= MAX_OBSERVATION_BYTES for length in shape)


def flatten_keys(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Nested observations get keys such as "arm/joints"."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}/{inner}": item for inner, item in flatten_keys(value).items()}
        else:
            flat[str(key)] = value
    return flat


def _listed(value: Any) -> Any:
    """JSON turns tuples into lists, and a stored spec must still equal the live one."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value
