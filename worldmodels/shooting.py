"""A policy that is only MPPI in a model. With no value function, a plan is worth only its own rewards."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robotrl.core.specs import Array, TaskSpec
from robotrl.policies.protocols import Policy, State
from robotrl_worldmodels.deadline import Deadline
from robotrl_worldmodels.mppi import Mppi

# Each draw is held this many decisions, since white noise moves a mass nowhere.
HELD = 4


class ShootingPolicy(Policy):
    """Its architecture has a `horizon`, `samples` and `iterations`."""

    plans = True

    def __init__(self, spec: TaskSpec, architecture: Any) -> None:
        super().__init__(spec, architecture)
        self.deadline = Deadline()

    def planner(self) -> Mppi:
        raise NotImplementedError

    def refine(self, state: Tensor, mean: Tensor, std: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """One iteration's "mean" and "std"."""
        raise NotImplementedError

    def initial_state(self, envs: int) -> State:
        return {"plan": np.zeros((envs, self.architecture.horizon, self.spec.action_size))}

    def plan(self, states: Tensor, previous: Array, started: float, rng: np.random.Generator) -> State:
        """For each env, within the time limit from `started`."""
        plans, planned = previous.copy(), np.zeros(len(previous))
        for env, state in enumerate(states):
            due = None if self.time_limit_s is None else started + self.time_limit_s * (env + 1) / len(states)
            plans[env], planned[env] = self._search(state[None], plans[env], due, rng)
        return {"plan": plans, "planned": planned / self.architecture.iterations}

    @torch.no_grad()
    def _search(
        self, state: Tensor, plan: Array, due: float | None, rng: np.random.Generator
    ) -> tuple[Array, int]:
        shape, done = self.architecture, 0
        mean, std = self.planner().start(state.new_tensor(plan))
        # One iteration runs however late it is, since there is no other policy to fall back on.
        for _ in chain(
            self.deadline.iterations(1, None), self.deadline.iterations(shape.iterations - 1, due)
        ):
            noise = rng.standard_normal((shape.horizon // HELD + 2, shape.samples, self.spec.action_size))
            held = noise.repeat(HELD, 0)[rng.integers(HELD) :][: shape.horizon]
            found = self.refine(state, mean, std, state.new_tensor(held))
            mean, std, plan, done = found["mean"], found["std"], found["mean"].cpu().numpy(), done + 1
        return plan, done
