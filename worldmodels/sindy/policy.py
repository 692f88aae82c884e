"""Plans in the equations with MPPI."""

import numpy as np
import torch
from torch import Tensor

from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.policies.protocols import State
from robotrl_worldmodels.mppi import Mppi
from robotrl_worldmodels.shooting import ShootingPolicy
from robotrl_worldmodels.sindy.dictionary import Dictionary
from robotrl_worldmodels.sindy.equations import Equations, Rollout
from robotrl_worldmodels.sindy.settings import SindyArchitecture

# Without it the action would be a function of the state, and no fit could tell their effects apart.
EXPLORATION_STD = 0.1
TEMPERATURE = 5.0  # on returns in units of the rewards' range


class SindyPolicy(ShootingPolicy):
    kind = "sindy"
    Architecture = SindyArchitecture

    def __init__(self, spec: TaskSpec, architecture: SindyArchitecture) -> None:
        super().__init__(spec, architecture)
        self.equations = Equations(Dictionary(spec, architecture.degree, architecture.angles))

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
        self.time_limit_s = None
        blank = self._tensor(np.zeros((1, self.spec.vector_size("policy"))))
        self.plan(blank, self.initial_state(1)["plan"], 0, np.random.default_rng(0))
        self.time_limit_s = deadline_s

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
        found = self.plan(
            self._tensor(policy_vector(self.spec, observation, envs)), state["plan"], started, rng
        )
        noise = EXPLORATION_STD * rng.standard_normal(executed.shape) if explore else 0
        return (found["plan"][:, 0] + noise).clip(-1, 1).astype(np.float32), found

    def planner(self) -> Mppi:
        low, high = self.equations.bounds[:, -1]
        return Mppi(self.architecture.elites, TEMPERATURE / (high - low).clamp(min=1e-12), max_std=1.0)

    def refine(self, state: Tensor, mean: Tensor, std: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return (
            self.planner().refine(Rollout(self.equations), state, mean, std, noise, mean[:, None])._asdict()
        )

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.equations.fitted.device)
