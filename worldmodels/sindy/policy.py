"""Plans in the equations with MPPI. There is no value function, so a plan is worth only its own rewards."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor

from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.policies.protocols import Policy, State
from robotrl_worldmodels.deadline import Deadline
from robotrl_worldmodels.mppi import Mppi
from robotrl_worldmodels.sindy.dictionary import Dictionary
from robotrl_worldmodels.sindy.equations import Equations, Rollout
from robotrl_worldmodels.sindy.settings import SindyArchitecture

# Each draw is held this many decisions, since white noise moves a mass nowhere.
HELD = 4
# Without it the action would be a function of the state, and no fit could tell their effects apart.
EXPLORATION_STD = 0.1
TEMPERATURE = 5.0  # on returns in units of the rewards' range


class SindyPolicy(Policy):
    kind = "sindy"
    Architecture = SindyArchitecture
    plans = True

    def __init__(self, spec: TaskSpec, architecture: SindyArchitecture) -> None:
        super().__init__(spec, architecture)
        self.equations = Equations(Dictionary(spec, architecture.degree, architecture.angles))
        self.deadline = Deadline()

    def summary(self) -> str | None:
        if not self.equations.fitted:
            return "no equation has been fitted yet"
        aimless = not self.equations.coefficients[-2:, 1:].any()
        warning = (
            "warning: no term predicts the reward, so plans are random. Use agent=rlpd for a sparse one."
        )
        return "\n".join(self.equations.lines() + [warning] * aimless)

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        """It stays where it is, since its many small steps would be slower on a GPU."""
        self.time_limit_s = deadline_s
        previous = np.zeros((self.architecture.horizon, self.spec.action_size))
        self._search(np.zeros(self.spec.vector_size("policy")), previous, None, np.random.default_rng(0))

    def initial_state(self, envs: int) -> State:
        return {"plan": np.zeros((envs, self.architecture.horizon, self.spec.action_size))}

    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        started, envs = self.deadline.clock(), len(executed)
        if not self.equations.fitted:
            return self.spec.action.uniform(rng, envs) if explore else np.zeros_like(executed), state
        plans, planned = state["plan"].copy(), np.zeros(envs)
        for env, vector in enumerate(policy_vector(self.spec, observation, envs)):
            due = None if self.time_limit_s is None else started + self.time_limit_s * (env + 1) / envs
            plans[env], planned[env] = self._search(vector, plans[env], due, rng)
        actions = plans[:, 0] + (EXPLORATION_STD * rng.standard_normal(executed.shape) if explore else 0)
        searched = {"plan": plans, "planned": planned / self.architecture.iterations}
        return actions.clip(-1, 1).astype(np.float32), searched

    @torch.no_grad()
    def _search(
        self, vector: Array, previous: Array, due: float | None, rng: np.random.Generator
    ) -> tuple[Array, int]:
        shape, (low, high) = self.architecture, self.equations.bounds[:, -1]
        planner = Mppi(shape.elites, TEMPERATURE / (high - low).clamp(min=1e-12), max_std=1.0)
        model, (mean, std) = Rollout(self.equations), planner.start(self._tensor(previous))
        state, plan, done = self._tensor(vector[None]), previous, 0
        # One iteration runs however late it is, since there is no other policy to fall back on.
        for _ in chain(
            self.deadline.iterations(1, None), self.deadline.iterations(shape.iterations - 1, due)
        ):
            noise = rng.standard_normal((shape.horizon // HELD + 2, shape.samples, self.spec.action_size))
            held = noise.repeat(HELD, 0)[rng.integers(HELD) :][: shape.horizon]
            found = planner.refine(model, state, mean, std, self._tensor(held), mean[:, None])
            mean, std, plan, done = found.mean, found.std, found.mean.cpu().numpy(), done + 1
        return plan, done

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.equations.fitted.device)
