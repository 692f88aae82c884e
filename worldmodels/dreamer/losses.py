"""The losses of DreamerV3 (Hafner et al., "Mastering Diverse Domains"). Time is the first axis."""

import torch
from torch import Tensor

from robotrl_worldmodels.parts import linear_scan
from robotrl_worldmodels.two_hot import TwoHot

LAMBDA = 0.95
FREE_NATS = 1.0
REPRESENTATION_WEIGHT = 0.1


def kl_losses(to_prior: Tensor, to_posterior: Tensor) -> tuple[Tensor, Tensor]:
    """L_dyn = max(1, KL[sg(q) || p]) and L_rep = 0.1 max(1, KL[q || sg(p)]), from "World model learning"."""
    dynamics, representation = (kl.clamp(min=FREE_NATS).mean() for kl in (to_prior, to_posterior))
    return dynamics, REPRESENTATION_WEIGHT * representation


def lambda_returns(rewards: Tensor, cont: Tensor, values: Tensor, trace: Tensor | float = LAMBDA) -> Tensor:
    """R_t = r_t + c_t ((1 - lambda) v_t + lambda R_t+1), from "Critic learning". c includes the discount.

    Row t of each argument describes the state that step t arrives in. The last one bootstraps.
    """
    trace = trace * torch.cat([torch.ones_like(values[:-1]), torch.zeros_like(values[-1:])])
    return linear_scan((cont * trace).flip(0), (rewards + cont * (1 - trace) * values).flip(0)).flip(0)


def replay_returns(rewards: Tensor, cont: Tensor, valid: Tensor, imagined: Tensor) -> Tensor:
    """From real rewards and each latent's `imagined` return. A time limit cuts the trace, but bootstraps."""
    next_is_valid = torch.cat([valid[1:], torch.zeros_like(valid[:1])])
    return lambda_returns(rewards, cont, imagined[1:], LAMBDA * next_is_valid)


def critic_loss(
    bins: TwoHot, logits: Tensor, returns: Tensor, slow_logits: Tensor, weights: Tensor
) -> Tensor:
    """-mean w (ln p(R) + ln p(v_slow)), from "Critic learning". The slow critic is only a regulariser."""
    with torch.no_grad():
        target = bins.encode(returns) + bins.encode(bins.decode(slow_logits))
    return -(weights * (target * logits.log_softmax(-1)).sum(-1)).mean()


def actor_loss(
    log_pi: Tensor, entropy: Tensor, advantages: Tensor, weights: Tensor, eta: Tensor | float
) -> Tensor:
    """-mean w (sg(A) ln pi(a) + eta H(pi)), with A = (R - v) / max(1, S), from "Actor learning"."""
    gain = log_pi * advantages.detach() + eta * entropy
    return -(weights * gain).mean()


def log_density(action: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Of a Gaussian, up to a constant."""
    return (-0.5 * ((action - mean) / std).square() - std.log()).sum(-1)
