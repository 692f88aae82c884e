"""What the model learns from in place of drawing pictures, and what teaches it to remember."""

import math

import torch
from torch import Tensor, nn

from robotrl.nn.networks import Head
from robotrl_worldmodels.dreamer.layers import linear
from robotrl_worldmodels.dreamer.sequences import Sequences
from robotrl_worldmodels.parts import linear_scan

# R2-Dreamer sums over about a thousand features, with a weight of 0.05.
REDUNDANCY_WEIGHT, OFF_DIAGONAL_WEIGHT = 50.0, 5e-4
KL_BUDGET, FIRST_KL_WEIGHT, KL_WEIGHT_RATE, PRIOR_SHARE = 3.0, 1e-5, 2e-3, 5 / 6


def redundancy_loss(predicted: Tensor, features: Tensor) -> Tensor:
    """sum_i (1 - C_ii)^2 + alpha sum_i!=j C_ij^2, for each feature. C correlates the two over their rows."""
    first, second = ((x - x.mean(0)) * (x.var(0, correction=0) + 1e-6).rsqrt() for x in (predicted, features))
    diagonal, squares = (first * second).mean(0), (first.T @ second / len(first)).square().sum(0)
    return ((1 - diagonal).square() + OFF_DIAGONAL_WEIGHT * (squares - diagonal.square())).mean()


class FeaturePrediction(nn.Module):
    """The latent predicts the picture encoder's features: by R2-Dreamer's loss, or MWM's squared error."""

    def __init__(self, latent: int, features: int, redundancy: bool) -> None:
        super().__init__()
        self.projection, self._redundancy = linear(latent, features), redundancy

    def forward(self, latents: Tensor, embeddings: Tensor) -> Tensor:
        predicted = self.projection(latents.flatten(0, 1)).float()
        features = embeddings.flatten(0, 1)[:, : predicted.shape[1]].detach().float()
        if self._redundancy:
            return REDUNDANCY_WEIGHT * redundancy_loss(predicted, features)
        return (predicted - features).square().sum(-1).mean()


class Recollection(nn.Module):
    """The deterministic state must tell the last action, and what has been surprising in its episode.

    Where a reward depends on a cue and an action together, neither alone predicts it, so both would be lost.
    """

    def __init__(self, deter: int, stoch: int, actions: int) -> None:
        super().__init__()
        self.head = linear(deter, stoch + actions, scale=0, kind=Head)

    def forward(self, deter: Tensor, posterior: Tensor, kl: Tensor, steps: Sequences) -> Tensor:
        """The surprises are the mean of the earlier posteriors, each weighted by its squared KL."""
        with torch.no_grad():
            weights = kl.square().unsqueeze(-1)
            sums = linear_scan(steps.follows, torch.cat([weights * posterior, weights], -1))[:-1]
            target = torch.cat([sums[..., :-1] / (sums[..., -1:] + 1), steps.last_actions[1:]], -1)
        return (steps.follows[1:] * (self.head(deter[1:]) - target).square()).sum(-1).mean()


class KlBudget(nn.Module):
    """RePo (Zhu et al. 2023): beta (KL - epsilon), where beta grows while the KL is over its budget."""

    log_weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("log_weight", torch.tensor(math.log(FIRST_KL_WEIGHT)))

    def forward(self, to_prior: Tensor, to_posterior: Tensor) -> tuple[Tensor, Tensor]:
        """Both are the one KL, with its gradient going to that side. Gives L_dyn and L_rep."""
        weight = self.log_weight.exp()
        with torch.no_grad():
            excess = (to_prior.mean() - KL_BUDGET).nan_to_num(0).clamp(-1, 1)
            self.log_weight.copy_(
                (self.log_weight + KL_WEIGHT_RATE * excess).clamp(math.log(FIRST_KL_WEIGHT), 0)
            )
        return weight * PRIOR_SHARE * to_prior.mean(), weight * (1 - PRIOR_SHARE) * to_posterior.mean()
