"""IQL's two losses, which value only the actions that the data holds."""

import torch
from torch import Tensor

MAX_WEIGHT = 100.0


def expectile_loss(advantage: Tensor, expectile: float | Tensor) -> Tensor:
    """For each entry. Above 0.5, the fitted value leans toward the best actions in the data."""
    return torch.where(advantage > 0, expectile, 1 - expectile) * advantage.square()


def advantage_weights(advantage: Tensor, sharpness: float | Tensor) -> Tensor:
    """They average 1. Advantages count in their own deviations, so one sharpness suits any reward."""
    scaled = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    weights = (sharpness * scaled).exp().clamp(max=MAX_WEIGHT)
    return (weights / weights.mean()).detach()
