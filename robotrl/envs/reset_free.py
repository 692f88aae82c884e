"""`resets=turns` and `resets=curriculum`: a task with goals is practised with no reset between episodes."""

import dataclasses

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.goals import ACHIEVED, DESIRED
from robotrl.core.protocols import Env, StepResult
from robotrl.core.specs import Array, Observation
from robotrl.envs.arm_env import MANUAL_RESET_S
from robotrl.envs.reset_curriculum import PlainTurns, ResetCurriculum
from robotrl.envs.wrappers import EnvWrapper

# After this many whole episodes in which nothing moves, a person must put the scene back.
IDLE_EPISODES = 10


class ResetFreeEnv(EnvWrapper):
    """The task's first reset gives the start and the goal. Later ones change only the goal shown."""

    def __init__(self, env: Env, *, curriculum: bool) -> None:
        super().__init__(env)
        reward, horizon = env.spec.goal_reward, env.spec.horizon
        if not (reward and reward.tolerance and horizon) or env.interlock:
            raise UserError(
                f"resets= is for a simulated task with a time limit and a sparse reward for a goal, which "
                f"{env.spec.name} is not. Leave it out, or try task=maze."
            )
        self._reward, self._horizon, self._curriculum = reward, horizon, curriculum
        self.stuck: str | None = None
        self._chooser: PlainTurns | ResetCurriculum | None = None
        self._observation: Observation = {}
        self._goal = self._task_goal = self._rested_at = np.zeros(0)
        self._steps = self._idle_steps = 0
        self._arrived = False

    def reset(self, seed: int) -> Observation:
        self.reset_seconds = MANUAL_RESET_S if self.stuck else 0.0
        if self.stuck or self._chooser is None:
            self._observation, self.stuck, self._idle_steps = self.env.reset(seed), None, 0
            self._rested_at = self._place
            if self._chooser is None:
                self._task_goal = self._observation[DESIRED].ravel()
                ends = self._place, self._task_goal
                self._chooser = (
                    ResetCurriculum(*ends, self._reward.tolerance) if self._curriculum else PlainTurns(*ends)
                )
            self._chooser.visit(self._place, None)
        self._goal = self._chooser.next_goal(self._place, self._arrived, np.random.default_rng(seed))
        if self._reaches(self._goal):  # so that turn has nothing to do
            self._goal = self._chooser.next_goal(self._place, True, np.random.default_rng(seed))
        self._steps, self._arrived = 0, False
        return self._shown()

    def step(self, action: Array) -> StepResult:
        assert self._chooser
        before, result = self._place, self.env.step(action)
        self._observation, self._steps = result.observation, self._steps + 1
        if sound := all(
            np.isfinite(self._observation[e.key]).all() for e in self.spec.observations if e.must_be_finite
        ):
            self._chooser.visit(self._place, before)
        self._idle_steps += 1
        if not self._reaches(self._rested_at):
            self._rested_at, self._idle_steps = self._place, 0
        own_goal = self._observation[DESIRED].ravel()
        failed = result.terminated and not self._reaches(own_goal)
        if failed or result.fault or not sound or self._idle_steps >= IDLE_EPISODES * self._horizon:
            self.stuck = "the task cannot go on from here. Put the scene back to where it begins"
        self._arrived = self._reaches(self._goal) and not failed
        # Only the change, so that other terms of the reward stay.
        change = self._reward(self._place, self._goal) - self._reward(self._place, own_goal)
        terminated = self._arrived or failed
        return dataclasses.replace(
            result,
            observation=self._shown(),
            reward=result.reward + result.steps * float(change),
            terminated=terminated,
            truncated=not terminated
            and (self._steps >= self._horizon or self._chooser.gives_up or bool(self.stuck)),
            # A goal on the way is no success of the task's.
            success=self._arrived and np.array_equal(self._goal, self._task_goal),
        )

    @property
    def _place(self) -> Array:
        return self._observation[ACHIEVED].ravel()

    def _reaches(self, goal: Array) -> bool:
        return bool(self._reward(self._place, goal) == self._reward.rewards[0])

    def _shown(self) -> Observation:
        desired = self._observation[DESIRED]
        return {**self._observation, DESIRED: self._goal.reshape(desired.shape).astype(desired.dtype)}
