"""Any Gymnasium env, as a task."""

import importlib
import math
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from robotrl.config.settings import PositiveCount
from robotrl.core.arrays import Misfit, exact_array
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.goals import ACHIEVED, DESIRED
from robotrl.core.protocols import StepResult
from robotrl.core.specs import REWARD_TERM, Array, Observation, ObservationSpec, TaskSpec
from robotrl.core.structures import named_parts
from robotrl.envs.gaps import Gaps
from robotrl.robots.protocols import RobotSettings
from robotrl_sim.gym_goals import goal_reward
from robotrl_sim.gym_spaces import Reading, action_space, observed_spaces, read_action, read_observation
from robotrl_sim.rendering import prepare_gl

_STEP_PARTS = ("observation", "reward", "terminated", "truncated", "info")
# Gymnasium-Robotics', Meta-World's, and HIL-SERL's and gym-hil's.
_SUCCESS_KEYS = ("is_success", "success", "succeed")


@runtime_checkable
class _Simulated(Protocol):
    """Gymnasium's MuJoCo envs have these, and so do Gymnasium-Robotics', with no common base class."""

    model: Any
    data: Any


@runtime_checkable
class _Timed(Protocol):
    dt: Any  # seconds a step


def require_simulator(task: str, robot: RobotSettings) -> None:
    if not robot.simulated:
        raise UserError(f"task={task} is a simulation of its own and cannot drive a robot. Use --robot sim.")


@dataclass(frozen=True)
class GymSettings:
    """Any Gymnasium env."""

    # A registered Gymnasium id, or MODULE:ID to import that module first.
    id: str
    # Keyword arguments that are passed to gymnasium.make.
    kwargs: dict[str, Any] = field(default_factory=dict)
    # How many env steps each action is held for.
    action_repeat: PositiveCount = 1
    # Keys of a Dict observation that only critics see.
    privileged: tuple[str, ...] = ()
    # By key, how an observation is read, if not as its shape suggests: as numbers, or as a picture's axes.
    read: dict[str, Reading] = field(default_factory=dict)
    # Keys of a step's `info` that are terms of its reward, for a curriculum.
    reward_terms: tuple[str, ...] = ()
    # Ways in which the simulator is made to differ, as a real robot would.
    gaps: Gaps = field(default_factory=Gaps)

    def build(self, robot: RobotSettings) -> "GymEnv":
        require_simulator("gym", robot)
        prepare_gl()
        return GymEnv(self._make(), self.action_repeat, self)

    def _make(self, **extra: Any) -> gymnasium.Env[Any, Any]:
        module, _, name = self.id.rpartition(":")
        with _blaming(self.id):
            if module:
                # Last on the path, so that a file in the working folder shadows nothing.
                if (folder := str(Path.cwd())) not in sys.path:
                    sys.path.append(folder)
                importlib.import_module(module)
            return gymnasium.make(name, disable_env_checker=True, **{**self.kwargs, **extra})


class GymEnv:
    interlock = None
    reset_seconds = 0.0

    def __init__(
        self, env: gymnasium.Env[Any, Any], action_repeat: int = 1, made_by: GymSettings | None = None
    ):
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"env must be a task name or a single Gymnasium env, not {type(env).__name__}.")
        self._env, self._made_by = env, made_by
        registered = env.spec
        self._name = registered.id if registered else type(env.unwrapped).__name__
        actions, leaves = read_action(self._name, space := action_space(env))
        plain = isinstance(space, gymnasium.spaces.Box) and "float" in leaves[0].dtype
        self._box = space if isinstance(space, gymnasium.spaces.Box) and plain else None
        limit = registered.max_episode_steps if registered else None
        period_s = env.unwrapped.dt if isinstance(env.unwrapped, _Timed) else None
        given = made_by or GymSettings(self._name)
        sensed = read_observation(self._name, env.observation_space, given.privileged, given.read)
        self._shapes = {key: part.shape or () for key, part in observed_spaces(env.observation_space).items()}
        goals = {entry.key: entry.size for entry in sensed if entry.role == "policy" and not entry.is_image}
        self._terms = tuple(dict.fromkeys(given.reward_terms))
        logged = (ObservationSpec(REWARD_TERM + term, (), role="logged") for term in self._terms)
        self.spec = TaskSpec.of(
            f"gym/{self._name}",
            (*sensed, *logged),
            actions,
            action_shape=leaves[0].shape if plain and len(leaves[0].shape) != 1 else None,
            action_leaves=() if plain else leaves,
            goal_reward=goal_reward(self._name, env)
            if goals.get(ACHIEVED, -1) == goals.get(DESIRED)
            else None,
            rate_hz=round(1 / period_s, 6) if isinstance(period_s, float) and period_s > 0 else None,
            action_repeat=action_repeat,
            horizon=-(-limit // action_repeat) if limit else None,
            details={
                f"kwargs.{key}": value for key, value in _own_kwargs(registered).items() if _plain(value)
            },
        )

    def physics(self) -> tuple[Any, Any] | None:
        import mujoco

        env = self._env.unwrapped
        return (
            (env.model, env.data)
            if isinstance(env, _Simulated) and isinstance(env.model, mujoco.MjModel)
            else None
        )

    def settings(self) -> dict[str, Any] | None:
        """The task settings that make this env again, if its id alone does."""
        registered = self._env.spec
        known = gymnasium.registry.get(registered.id) if registered else None
        if not (registered and known) or registered.additional_wrappers != known.additional_wrappers:
            return None
        kwargs = _own_kwargs(registered)
        if registered.max_episode_steps != known.max_episode_steps:
            kwargs["max_episode_steps"] = registered.max_episode_steps
        if not all(map(_plain, kwargs.values())):
            return None
        return {"name": "gym", "id": registered.id, "kwargs": kwargs}

    def prepare_rendering(self) -> None:
        """Gymnasium fixes the render mode when an env is made, and not every env takes one."""
        if "rgb_array" not in self._env.metadata.get("render_modes", ()):
            raise UserError(f"{self._name} has no rgb_array render mode. Leave --video out.")
        if self._made_by and self._env.render_mode != "rgb_array":
            self._env.close()
            self._env = self._made_by._make(render_mode="rgb_array")

    def reset(self, seed: int) -> Observation:
        with _blaming(self._name):
            answer = self._env.reset(seed=seed)
        return self._observe(
            self._unpack(answer, "reset", ("observation", "info"))[0], [0.0] * len(self._terms)
        )

    def step(self, action: Array) -> StepResult:
        total, steps = 0.0, 0
        terminated = truncated = False
        terms = [0.0] * len(self._terms)
        takeovers = []
        while steps < self.spec.action_repeat and not (terminated or truncated):
            with _blaming(self._name):
                answer = self._env.step(self._for_env(action))
            raw, reward, terminated, truncated, info = self._unpack(answer, "step", _STEP_PARTS)
            total += self._number("a reward", reward)
            terms = [so_far + self._term(key, info) for key, so_far in zip(self._terms, terms, strict=True)]
            if (takeover := self._takeover(info)) is not None:
                takeovers.append(takeover)
            steps += 1
        executed = None
        if takeovers:
            # A decision stores one action: the mean of those that its steps executed, and the last choices.
            executed = np.mean([*takeovers, *[action] * (steps - len(takeovers))], axis=0).astype(np.float32)
            choices = list(self.spec.action.categorical)
            executed[choices] = takeovers[-1][choices]
        return StepResult(
            self._observe(raw, terms),
            total,
            bool(terminated),
            bool(truncated),
            self._success(info),
            steps=steps,
            executed=executed,
            intervened=bool(takeovers),
            discard=bool(self._flag(info, "rerecord_episode")),
        )

    def render(self) -> Array:
        with _blaming(self._name):
            picture = self._env.render()
        if not isinstance(picture, np.ndarray):
            raise UserError(f"{self._name} draws no pictures. Leave the video out.")
        return picture

    def close(self) -> None:
        self._env.close()

    def _takeover(self, info: Mapping[str, Any]) -> Array | None:
        """The action of an operator inside the env, if one took over on this step.

        HIL-SERL's wrappers set `intervene_action` only then. gym-hil's always set `is_intervention` and the
        executed action, which is `teleop_action` or, in its earlier versions, `action_intervention`.
        """
        key = "intervene_action"
        if info.get(key) is None:
            if not self._flag(info, "is_intervention"):
                return None
            key = "action_intervention" if "action_intervention" in info else "teleop_action"
        with self._fitting(f"the takeover's action info[{key!r}]", "as its action space says"):
            action = self.spec.from_env(info.get(key))
        if not np.isfinite(action).all():
            raise UserError(f"{self._name} returned an info[{key!r}] that is not finite. Fix the env.")
        # HIL-SERL reports an action before its env clips it.
        return np.clip(action, *self.spec.action.bounds)

    def _for_env(self, action: Array) -> Any:
        if not (box := self._box):
            return self.spec.for_env(action)
        # Rounding the bounds to float32 may have widened them.
        return np.minimum(np.maximum(action.astype(box.dtype).reshape(box.shape), box.low), box.high)

    def _success(self, info: Mapping[str, Any]) -> bool | None:
        own = next((self._flag(info, key) for key in _SUCCESS_KEYS if key in info), None)
        # gym-hil's Success button. It is also False when the task has succeeded by itself.
        pressed = self._flag(info, "next.success")
        return pressed if own is None else own or bool(pressed)

    def _flag(self, info: Mapping[str, Any], key: str) -> bool | None:
        value = info.get(key)
        return None if value is None else bool(self._number(f"the flag {key}", value))

    def _term(self, key: str, info: Mapping[str, Any]) -> float:
        if key not in info:
            hint = choices_hint(key, map(str, info)) if info else "Its info is empty, so leave that out."
            raise UserError(f"task.reward_terms names {key}, which is not in {self._name}'s info. {hint}")
        return self._number(f"the reward term {key}", info[key])

    def _observe(self, raw: Any, terms: list[float]) -> Observation:
        values = named_parts(raw) | {REWARD_TERM + k: x for k, x in zip(self._terms, terms, strict=True)}
        observation = {}
        for entry in self.spec.observations:
            shape, value = self._shapes.get(entry.key, ()), values.get(entry.key)
            kind = "" if entry.layout else entry.dtype
            wanted = f"{kind}{list(shape)}, as its space says" if shape else "one number"
            with self._fitting(f"the observation {entry.key}", wanted):
                if entry.layout is None and len(shape) != len(entry.shape) and shape:
                    # A small grid is stored flat, which would hide axes in the wrong order.
                    value = exact_array(value, shape, entry.dtype).ravel()
                # A copy, since an env may write into the same array on its next step.
                observation[entry.key] = entry.stored(value)
        return observation

    def _number(self, what: str, value: Any) -> float:
        with self._fitting(what, "one number"):
            return float(exact_array(value, (), "float64"))

    @contextmanager
    def _fitting(self, what: str, wanted: str) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            raise UserError(
                f"{self._name} returned {misfit.found} for {what}, which must be {wanted}. "
                f"Fix the env: {misfit.cure}."
            ) from None

    def _unpack(self, answer: Any, method: str, parts: tuple[str, ...]) -> tuple[Any, ...]:
        if not (isinstance(answer, tuple) and len(answer) == len(parts) and isinstance(answer[-1], Mapping)):
            raise UserError(
                f"{self._name}.{method} must return ({', '.join(parts)}), with a dict last. Fix the env."
            )
        return answer


def _own_kwargs(registered: EnvSpec | None) -> dict[str, Any]:
    """Those that differ from what the env's id gives by itself."""
    known = gymnasium.registry.get(registered.id) if registered else None
    defaults = known.kwargs if known else {}
    return {
        key: value
        for key, value in (registered.kwargs if registered else {}).items()
        if key != "render_mode" and not (key in defaults and repr(value) == repr(defaults[key]))
    }


def _plain(value: Any) -> bool:
    """Whether JSON holds it unchanged."""
    if isinstance(value, list | tuple | dict):
        return all(map(_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in (bool, int, str, type(None)) or (type(value) is float and math.isfinite(value))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """An env's own exception becomes one line that says where it was raised."""
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"the env {name} needs another package: {error}") from error
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot load the env {name}: {error}. Check task.id, or pip install that package."
        ) from error
    except gymnasium.error.Error as error:
        raise UserError(f"cannot use the env {name}: {error} Check task.id.") from error
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"the env {name} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno}). "
            "Fix the env, or the task.kwargs that it is given."
        ) from error
