"""`task=maze`: a puck goes round a wall to its goal. It is frozen, so that results compare."""

from dataclasses import dataclass

import numpy as np

from robotrl.config.settings import PositiveCount
from robotrl.core.goals import ACHIEVED, DESIRED, GoalReward
from robotrl.core.protocols import StepResult
from robotrl.core.specs import RESET_FREE, Array, Observation, ObservationSpec, TaskSpec
from robotrl.robots.protocols import RobotSettings
from robotrl_sim.gym import require_simulator
from robotrl_sim.rendering import prepare_gl

START_M, GOAL_M, SPREAD_M, TOLERANCE_M = (0.5, 0.5), (0.5, 2.5), 0.1, 0.25
RATE_HZ, SPEED_M_PER_S, _SUBSTEPS, _VIDEO = 10.0, 1.0, 10, (300, 400)
_REWARD = GoalReward(2, (0.0, TOLERANCE_M, TOLERANCE_M + 1e-6), (0.0, 0.0, -1.0))
# A U of corridors that are 1 m wide, in a room of 4 by 3 m.
_MODEL = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <default><geom type="box" condim="1" rgba=".5 .5 .55 1"/></default>
  <worldbody>
    <camera name="top" pos="2 1.5 4.4"/>
    <geom type="plane" size="9 9 1" pos="0 0 -.2" rgba=".9 .9 .9 1"/>
    <geom pos="2 -.25 0" size="2.5 .25 .1"/><geom pos="2 3.25 0" size="2.5 .25 .1"/>
    <geom pos="-.25 1.5 0" size=".25 1.5 .1"/><geom pos="4.25 1.5 0" size=".25 1.5 .1"/>
    <geom pos="1.5 1.5 0" size="1.5 .5 .1"/>
    <site pos=".5 2.5 -.1" type="cylinder" size=".25 .01" rgba=".2 .8 .3 1"/>
    <body>
      <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
      <geom type="sphere" size=".1" mass="1" rgba="1 .6 .1 1"/>
    </body>
  </worldbody>
  <actuator><velocity joint="x" kv="15"/><velocity joint="y" kv="15"/></actuator>
</mujoco>"""


@dataclass(frozen=True)
class MazeSettings:
    """Move a puck to the other end of a U-shaped corridor."""

    # The longest episode, in steps.
    episode_steps: PositiveCount = 120

    def build(self, robot: RobotSettings) -> "MazeEnv":
        require_simulator("maze", robot)
        prepare_gl()
        return MazeEnv(self)


class MazeEnv:
    interlock = None
    reset_seconds = 0.0

    def __init__(self, settings: MazeSettings) -> None:
        import mujoco  # It must follow `prepare_gl`.

        from robotrl_sim.cameras import Painter

        self._mujoco, self._model = mujoco, mujoco.MjModel.from_xml_string(_MODEL)
        self._data, self._steps = mujoco.MjData(self._model), 0
        self._painter = Painter(self._model, self._data, [_VIDEO])
        self.spec = TaskSpec(
            "maze",
            tuple(ObservationSpec(key, (2,)) for key in ("velocity", ACHIEVED, DESIRED)),
            action_low=(-1.0, -1.0),
            action_high=(1.0, 1.0),
            action_names=("x", "y"),
            rate_hz=RATE_HZ,
            horizon=settings.episode_steps,
            details={RESET_FREE: True},
            goal_reward=_REWARD,
        )

    def reset(self, seed: int) -> Observation:
        self._mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:] = START_M + np.random.default_rng(seed).uniform(-SPREAD_M, SPREAD_M, 2)
        self._steps = 0
        return self._observe()

    def step(self, action: Array) -> StepResult:
        self._data.ctrl[:] = SPEED_M_PER_S * action
        self._mujoco.mj_step(self._model, self._data, _SUBSTEPS)
        self._steps += 1
        observation = self._observe()
        reward = float(_REWARD(observation[ACHIEVED], observation[DESIRED]))
        arrived = reward == 0
        return StepResult(
            observation, reward, arrived, not arrived and self._steps == self.spec.horizon, arrived
        )

    def render(self) -> Array:
        self._mujoco.mj_forward(self._model, self._data)
        return self._painter.paint("top", _VIDEO)

    def close(self) -> None:
        self._painter.close()

    def _observe(self) -> Observation:
        values = {"velocity": self._data.qvel, ACHIEVED: self._data.qpos, DESIRED: GOAL_M}
        return {key: np.array(value, np.float32) for key, value in values.items()}
