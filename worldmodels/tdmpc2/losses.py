"""The losses of TD-MPC2 (Hansen et al., 2024). Tensors are (time, batch, ...) unless they say otherwise."""

import torch
from torch import Tensor

from robotrl.agents.in_sample import expectile_loss
from robotrl.agents.returns import n_step_return
from robotrl_worldmodels.parts import masked_mean
from robotrl_worldmodels.two_hot import TwoHot

RHO = 0.5  # the weight of each predicted step against the one before
FORCE_EXPECTILE, LARGEST_FORCE = 0.9, 4.0


def step_weights(like: Tensor) -> Tensor:
    """rho^t, as a column with a row for each step of `like`."""
    return RHO ** torch.arange(len(like), dtype=torch.float32, device=like.device)[:, None]


def td_target(
    rewards: Tensor, terminated: Tensor, valid: Tensor, next_values: Tensor, discount: Tensor
) -> Tensor:
    """q_t = r_t + gamma Q_target(z'_t, pi(z'_t)), from the model objective, here over n steps.

    The first three are (batch, horizon + n - 1). Row t of `next_values` is of the state n steps after t.
    """
    horizon = len(next_values)
    n = rewards.shape[1] - horizon + 1
    rewards, terminated, valid = (
        torch.cat([x[:, t : t + n] for t in range(horizon)]) for x in (rewards, terminated, valid)
    )
    n_step_reward, bootstrap_discount = n_step_return(rewards, terminated, valid, discount)
    return (n_step_reward + bootstrap_discount * next_values.flatten()).view(horizon, -1)


def consistency_loss(predicted: Tensor, encoded: Tensor, valid: Tensor) -> Tensor:
    """mean_t rho^t |z'_t - sg(h(s'_t))|^2, the model objective's joint-embedding prediction.

    The square is averaged over the latent's entries, as in the authors' code.
    """
    return (step_weights(valid) * valid * (predicted - encoded.detach()).square().mean(-1)).mean()


def prediction_loss(bins: TwoHot, logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """mean_t rho^t CE(logits_t, twohot(target_t)), the model objective's reward and value prediction."""
    return (step_weights(valid) * valid * bins.loss(logits, targets)).mean()


def force_loss(predicted: Tensor, force: Tensor, valid: Tensor) -> Tensor:
    """An upper expectile of the peak force, in soft limits. A rare hard impact counts only as a firm one."""
    errors = expectile_loss(force.clamp(max=LARGEST_FORCE) - predicted, FORCE_EXPECTILE)
    return (step_weights(valid) * valid * errors).mean()


def policy_loss(q: Tensor, entropy: Tensor, scale: Tensor, entropy_weight: Tensor | float) -> Tensor:
    """-mean_t rho^t (Q(z_t, pi(z_t)) / S + beta H(pi(z_t))), the policy objective. S is the range of Q."""
    return -(step_weights(q) * (q / scale + entropy_weight * entropy)).mean()


def cloning_loss(predicted: Tensor, actions: Tensor, weights: Tensor) -> Tensor:
    """sum w |pi(z) - a|^2 / sum w: MoDem's pretraining (Hansen et al., 2023), and FOWM's policy loss."""
    return masked_mean((predicted - actions).square().sum(-1), weights)
