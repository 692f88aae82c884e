"""SINDy's update: each one fits all the equations afresh, to one batch."""

import torch
from torch import Tensor

from robotrl.agents.protocols import Agent, Schedule, Setup
from robotrl.compile.stages import UpdateRng
from robotrl.core.batch import Batch, Metrics, Sampling
from robotrl.core.logging import log
from robotrl_worldmodels.options import architecture_of
from robotrl_worldmodels.sindy.policy import SindyPolicy
from robotrl_worldmodels.sindy.regression import sparse_fit
from robotrl_worldmodels.sindy.settings import SindyArchitecture, SindySettings

ON_THE_CIRCLE = 1e-3


class Sindy(Agent):
    policy: SindyPolicy
    refused: Tensor

    def __init__(self, settings: SindySettings, setup: Setup) -> None:
        super().__init__(setup)
        self.compiled = False  # it has no stage
        self.settings, self.rng = settings, UpdateRng(setup.seed, setup.device)
        self.policy = SindyPolicy(setup.spec, architecture_of(settings, SindyArchitecture))
        if setup.spec.cameras:
            log.info("agent=sindy reads only the numbers, and not the pictures")
        self.schedule = Schedule(settings.update_ratio, settings.warmup_steps, warmup_updates=1)
        self.sampling = Sampling(settings.batch_size, exact_vectors=True)
        self.register_buffer("refused", torch.tensor(0.0))
        self.to(setup.device)

    @torch.no_grad()
    def update(self, batch: Batch) -> Metrics:
        equations, (state, after) = self.policy.equations, batch.state.double().unbind(1)
        terms = equations.dictionary(state, batch.actions[:, 0].double())
        targets = torch.cat([after - state, batch.rewards, batch.terminated], 1).T
        # Exponential weights are the bootstrap, with no step ever missing.
        resampling = -(1 - self.rng.uniform((self.settings.ensemble, len(state))).double()).log()
        coefficients = sparse_fit(terms, targets, resampling, self.settings.threshold, state.shape[1])

        seen = torch.cat([after, batch.rewards], 1)
        low, high = torch.where(equations.fitted, equations.bounds, seen[0])
        bounds = torch.stack([low.minimum(seen.amin(0)), high.maximum(seen.amax(0))])
        finite = (terms.sum() + targets.sum() + coefficients.sum()).isfinite()
        for old, new in zip(
            (equations.coefficients, equations.bounds, equations.circles),
            (coefficients, bounds, circles(after)),
            strict=True,
        ):
            old.copy_(torch.where(finite, new, old))
        equations.fitted.logical_or_(finite)
        self.refused.add_(~finite)

        unexplained = (targets - coefficients @ terms).square().mean(1) / targets.var(1).clamp(min=1e-30)
        return {
            "dynamics_error": unexplained[:-2].clamp(max=1).mean(),
            "reward_error": unexplained[-2].clamp(max=1),
            "terms": (coefficients != 0).sum().float(),
            "refused_updates": self.refused.clone(),
        }


def circles(states: Tensor) -> Tensor:
    """1 between two numbers that vary, and whose squares always add up to 1."""
    squares = states.square()
    pairs = ((squares[:, :, None] + squares[:, None] - 1).abs() < ON_THE_CIRCLE).all(0)
    pairs &= squares.std(0, correction=0) > ON_THE_CIRCLE
    return (pairs & (pairs.sum(0) == 1) & (pairs.sum(1, keepdim=True) == 1)).double()
