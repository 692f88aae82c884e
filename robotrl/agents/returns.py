"""Discounted sums over sampled windows."""

import torch
from torch import Tensor, nn

from robotrl.core.specs import Array, TaskSpec
from robotrl.nn.moments import RewardMoments, note_plain_sums


def default_discount(spec: TaskSpec, spans: float = 3, most: float = 0.99) -> float:
    """The horizon 1 / (1 - discount) fits `spans` times into an episode. By default, 0.97 for 100 steps."""
    return min(most, max(0.95, 1 - spans / spec.horizon)) if spec.horizon else 0.99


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
    largest: Tensor

    def __init__(self, discount: float) -> None:
        super().__init__()
        self.steps_ahead = 1 / max(1 - discount, 1e-3)
        self.moments = RewardMoments()
        self.may_hold_spikes = False  # its moments were loaded from plain sums
        self.register_load_state_dict_pre_hook(note_plain_sums)
        self.register_buffer("factor", torch.tensor(1.0))
        self.register_buffer("largest", torch.tensor(0.0))  # in size, spikes aside

    def observe(self, rewards: Array) -> None:
        self.moments.add(rewards.tolist())
        self.refresh()

    def refresh(self) -> None:
        _, _, size, largest = self.moments.summary()
        self.largest.fill_(largest)
        # The maximum keeps a rare reward from being blown up: a success stays worth 1.
        unit = max(largest, size * self.steps_ahead / self.TYPICAL_VALUE)
        self.factor.fill_(1 / unit if largest > 1e-30 else 1.0)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.moments.state, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.moments.state = state.tolist()
