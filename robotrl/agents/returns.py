"""Discounted sums over sampled windows."""

import torch
from torch import Tensor

from robotrl.spec import TaskSpec


def default_discount(spec: TaskSpec) -> float:
    """Look about a third of an episode ahead: 0.97 for 100 steps, and never past 0.99."""
    return min(0.99, max(0.95, 1 - 3 / spec.horizon)) if spec.horizon else 0.99


def n_step_return(
    rewards: Tensor, terminated: Tensor, valid: Tensor, discount: float
) -> tuple[Tensor, Tensor]:
    """The discounted reward of each window, and the weight of the value at its last observation.

    A terminating step's own reward counts. A window cut by a time limit still bootstraps.
    """
    total = torch.zeros_like(rewards[:, 0])
    weight = torch.ones_like(total)
    for step in range(rewards.shape[1]):
        total = total + weight * rewards[:, step]
        weight = weight * torch.where(valid[:, step] > 0, discount * (1 - terminated[:, step]), 1)
    return total, weight
