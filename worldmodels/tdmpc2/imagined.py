"""What the model tells the critics: the rewards of play, and steps that were never taken."""

import torch
from torch import Tensor

from robotrl.agents.force_cost import force_cost
from robotrl.core.batch import UNREWARDED, Batch
from robotrl.core.specs import PEAK_FORCE
from robotrl_worldmodels.tdmpc2.ensemble import EnsembleModel
from robotrl_worldmodels.tdmpc2.model import Critics, WorldModel

PLAY_FORCE_COST = 3.0
DYNA_WEIGHT, DYNA_NOISE = 0.25, 0.3


def at_play(model: EnsembleModel, batch: Batch, z: Tensor, soft_force_n: Tensor) -> Batch:
    """With what is of interest as the reward. `z` is each observation's latent, as (time, batch, latent)."""
    actions = batch.actions.transpose(0, 1).flatten(0, 1)
    rewards = model.interest(z[:-1].flatten(0, 1), actions, z[1:].flatten(0, 1)).view(len(z) - 1, -1).T
    if model.force is not None:
        # The planner sees only a few steps ahead, and would still steer toward where it must then stop.
        rewards = rewards - PLAY_FORCE_COST * force_cost(batch.extras[PEAK_FORCE], soft_force_n)
    return batch._replace(rewards=rewards * batch.valid)


def after_play(model: WorldModel, batch: Batch, z: Tensor) -> Batch:
    """The steps of that play get the reward that the model predicts for them."""
    predicted = model.bins.decode(model.reward(z[:-1], batch.actions.transpose(0, 1))).T
    return batch._replace(rewards=batch.rewards.lerp(predicted * batch.valid, batch.extras[UNREWARDED]))


def dyna_loss(model: WorldModel, target: Critics, z: Tensor, noise: Tensor, discount: Tensor) -> Tensor:
    """CE(Q(z, a), R(z, a) + gamma Q_target(z', pi(z'))), with z' = next(z, a) and a near the prior's."""
    with torch.no_grad():
        action = model.pi.quantise((model.pi(z, noise[0]).action + DYNA_NOISE * noise[1]).clamp(-1, 1))
        arrived = model.next(z, action)
        value = model.bins.decode(target(arrived, model.pi(arrived, noise[2]).action)).amin(0)
        if model.termination is not None:
            value = value * (-model.termination(arrived).squeeze(-1)).sigmoid()
        returns = model.bins.decode(model.reward(z, action)) + discount * value
    return DYNA_WEIGHT * model.bins.loss(model.Q(z, action), returns).mean()
