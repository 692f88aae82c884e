"""Discounted sums over sampled windows."""

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.spec import Array, TaskSpec


def default_discount(spec: TaskSpec) -> float:
    """Look about a third of an episode ahead: 0.97 for 100 steps, and never past 0.99."""
    return min(0.99, max(0.95, 1 - 3 / spec.horizon)) if spec.horizon else 0.99


def n_step_return(
    rewards: Tensor, terminated: Tensor, valid: Tensor, discount: float | Tensor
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


class RewardScale(nn.Module):
    """Brings values into a range that a critic reaches in few updates, whatever the reward's units.

    A LayerNorm critic's output grows by a bounded amount each update, so large returns take long to fit.
    """

    TYPICAL_VALUE = 5.0

    factor: Tensor
    totals: Tensor

    def __init__(self, discount: float) -> None:
        super().__init__()
        self._steps_ahead = 1 / max(1 - discount, 1e-3)
        self.register_buffer("factor", torch.tensor(1.0))
        # Count, sum and maximum of the absolute rewards.
        self.register_buffer("totals", torch.zeros(3, dtype=torch.float64))

    def observe(self, rewards: Array) -> None:
        count, total, largest = self.totals.tolist()
        sizes = np.abs(rewards).tolist()
        count, total, largest = count + len(sizes), total + sum(sizes), max([largest, *sizes])
        self.totals.copy_(torch.tensor([count, total, largest], dtype=torch.float64))
        if largest > 1e-30:
            # The maximum keeps a rare reward from being blown up: a success stays worth 1.
            self.factor.fill_(1 / max(largest, total / count * self._steps_ahead / self.TYPICAL_VALUE))
