"""`--teleop scripted`: a stand-in for a person. It is frozen, so that results compare across releases."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from robotrl.config.settings import NonNegative
from robotrl.core.errors import UserError
from robotrl.core.protocols import Env, Operator, OperatorInput
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.envs.race import RaceEnv
from robotrl.envs.wrappers import unwrapped
from robotrl_sim import metaworld
from robotrl_sim.car.circuits import SlowLapOperator
from robotrl_sim.contact_scripts import BinRelocateScript, PegInsertScript, PushCubeScript
from robotrl_sim.person import PersonLikeOperator
from robotrl_sim.scripts import PickCubeScript, Plan, ReachScript, TaskScript
from robotrl_sim.so101_scripts import HandoverScript, So101PickScript

TOP_SPEED = 0.6  # of a full action, by norm and so on every axis
GAIN = 0.7  # the share of the way to a waypoint that one step asks for
NOISE_AT_REST, NOISE_PER_SPEED = 0.04, 0.12  # standard deviations, in actions
PATIENCE_STEPS = (7, 9)
TAKEOVER_STEPS = (8, 12)
PROGRESS_STEPS = 0.4  # getting this many full steps nearer than ever before counts as progress

_SCRIPTS = {
    "bin_relocate": TaskScript(BinRelocateScript, "cube_offset"),
    "handover": TaskScript(HandoverScript, "left/bar_offset"),
    "peg_insert": TaskScript(PegInsertScript, "hole_offset"),
    "pick_cube": TaskScript(PickCubeScript, "cube_offset"),
    "push_cube": TaskScript(PushCubeScript, "cube_offset"),
    "reach": TaskScript(ReachScript, "goal_offset"),
    "so101_pick": TaskScript(So101PickScript, "cube_offset"),
}


@dataclass(frozen=True)
class ScriptedSettings:
    """A script that stands in for a person."""

    # Aim up to this far beside the object, to record the failures that a classifier must know.
    miss_m: NonNegative = 0.0
    # "person" sees late and a little off, pauses, trembles, and sometimes fails.
    style: Literal["oracle", "person"] = "oracle"
    # How late the person sees, on average. Each episode draws from 2/3 to 4/3 of it.
    delay_s: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.3

    def build(self, env: Env, *, demonstrating: bool) -> Operator:
        spec = env.spec
        if spec.name == "joint_reach":
            return JointReachOperator(spec, demonstrating)
        if isinstance(inner := unwrapped(env), RaceEnv):
            return SlowLapOperator(inner, demonstrating)
        if spec.name.startswith(metaworld.PREFIX):
            if self != ScriptedSettings():
                raise UserError("Meta-World's experts take no teleop settings. Leave them out.")
            return metaworld.ExpertOperator(spec, demonstrating)
        if spec.name not in _SCRIPTS or "step_m" not in spec.details:
            raise UserError(
                f"the scripted operator has no script for the task {spec.name}, only for "
                f"{', '.join(_SCRIPTS)}, joint_reach, race and metaworld. Use one, or another teleop."
            )
        steers_by = _SCRIPTS[spec.name].steers_by
        if all(entry.key != steers_by for entry in spec.observations):
            raise UserError("the scripted operator has no goal to steer to. Set task.goal, or use a device.")
        if env.interlock and all(entry.key != steers_by for entry in spec.vectors("policy")):
            raise UserError(
                f"the scripted operator steers by {steers_by}, which only a simulator knows. "
                "Pass --teleop spacemouse, gamepad or keyboard."
            )
        if self.style == "person" and spec.name == "handover":
            raise UserError("teleop.style=person steers one arm, and handover has two. Leave it out.")
        if self.style == "person":
            return PersonLikeOperator(spec, _SCRIPTS[spec.name], demonstrating, self.delay_s, self.miss_m)
        return ScriptedOperator(spec, demonstrating, self.miss_m)


class ScriptedOperator:
    """Counts polls as steps, so poll it once a step."""

    kind = "scripted"

    def __init__(self, spec: TaskSpec, demonstrating: bool, miss_m: float) -> None:
        self._spec, self._demonstrating, self._miss_m = spec, demonstrating, miss_m
        self._new_script, self._steers_by = _SCRIPTS[spec.name]
        self.reset(0)

    def reset(self, seed: int) -> None:
        # The env gets the same seed, and the noise must not repeat the draws that placed the cube.
        self._rng = np.random.default_rng([seed, 1])
        self._script = self._new_script(self._spec)
        self._best_m = math.inf
        self._patience = self._takeover = 0
        angle, share = np.random.default_rng([seed, 2]).uniform([-math.pi, 0.4], [math.pi, 1])
        self._miss = self._miss_m * share * np.array([math.cos(angle), math.sin(angle), 0])

    def poll(self, observation: Observation) -> OperatorInput:
        if not observation:
            return OperatorInput()
        if self._miss_m:
            observation = {**observation, self._steers_by: observation[self._steers_by] + self._miss}
        plan = self._script.plan(observation)
        acts = self._demonstrating or self._takes_over(plan.remaining_m)
        return OperatorInput(action=self._action(plan) if acts else None, success=plan.press_success)

    def close(self) -> None:
        pass

    def _takes_over(self, remaining_m: float) -> bool:
        if self._takeover == 0:
            if remaining_m < self._best_m - PROGRESS_STEPS * self._spec.details["step_m"]:
                self._best_m, self._patience = remaining_m, self._draw(PATIENCE_STEPS)
                return False
            self._patience -= 1
            if self._patience > 0:
                return False
            # Afterwards the policy is judged from wherever the takeover leaves it.
            self._best_m, self._takeover = math.inf, self._draw(TAKEOVER_STEPS)
        self._takeover -= 1
        return True

    def _draw(self, bounds: tuple[int, int]) -> int:
        return int(self._rng.integers(*bounds, endpoint=True))

    def _action(self, plan: Plan) -> Array:
        details = self._spec.details
        parts = [self._unsteady(plan.shift_m / details["step_m"])]
        if "rx" in self._spec.action_names:
            parts.append(self._unsteady(plan.turn_rad / details["step_rad"]))
        if self._spec.gripper_entries:
            parts.append(np.array([plan.gripper]))
        if plan.partner:
            parts.append(self._action(plan.partner))
        return np.concatenate(parts).astype(np.float32)

    def _unsteady(self, steps: Array) -> Array:
        intended = _slowed(GAIN * steps)
        spread = NOISE_AT_REST + NOISE_PER_SPEED * math.hypot(*intended)
        return _slowed(intended + self._rng.normal(0, spread, 3))


class JointReachOperator:
    """Steps every joint towards its goal."""

    kind = "scripted"

    def __init__(self, spec: TaskSpec, demonstrating: bool) -> None:
        if not demonstrating or spec.details["reward"] != "goal" or spec.details["action"] != "step":
            raise UserError(
                "the scripted operator can only record joint_reach, with task.reward=goal and "
                "task.action=step. Use those, another teleop, or none."
            )
        self._steps, self._size = np.array(spec.details["steps"]), spec.action.size

    def reset(self, seed: int) -> None:
        pass

    def poll(self, observation: Observation) -> OperatorInput:
        if not observation:
            return OperatorInput()
        action = np.zeros(self._size, np.float32)
        action[: len(self._steps)] = _slowed(GAIN * observation["goal_offset"] / self._steps)
        return OperatorInput(action=action)

    def close(self) -> None:
        pass


def _slowed(action: Array) -> Array:
    limit = TOP_SPEED - 1e-6  # still within the top speed after rounding to float32
    return action * (limit / max(math.hypot(*action), limit))
