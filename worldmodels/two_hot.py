"""Scalars as distributions over bins, so that one loss suits rewards and values of any size."""

import torch
from torch import Tensor, nn


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    return x.sign() * x.abs().expm1()


class TwoHot(nn.Module):
    """An odd number of bins, evenly spaced over [-limit, limit] in symlog space.

    TD-MPC2 splits and averages in that space. DreamerV3 does both on the `raw` values.
    """

    positions: Tensor
    gaps: Tensor

    def __init__(self, bins: int, limit: float, *, raw: bool) -> None:
        super().__init__()
        self._raw = raw
        half = torch.linspace(0, limit, bins // 2 + 1)
        half = symexp(half) if raw else half
        positions = torch.cat([-half[1:].flip(0), half])
        steps = positions.diff()
        self.register_buffer("positions", positions, persistent=False)
        # The distance from each bin to the one below it, and to the one above.
        gaps = torch.stack([torch.cat([steps[:1], steps]), torch.cat([steps, steps[-1:]])])
        self.register_buffer("gaps", gaps, persistent=False)

    def encode(self, value: Tensor) -> Tensor:
        position = (value if self._raw else symlog(value)).clamp(self.positions[0], self.positions[-1])
        offset = position.unsqueeze(-1) - self.positions
        return (1 - torch.maximum(-offset / self.gaps[0], offset / self.gaps[1])).clamp(min=0)

    def decode(self, logits: Tensor) -> Tensor:
        weights = logits.softmax(-1)
        if not self._raw:
            return symexp((weights * self.positions).sum(-1))
        # Mirrored bins cancel in pairs. Summed in order, the huge outer ones would leave a rounding error.
        middle = len(self.positions) // 2
        balance = weights[..., middle + 1 :] - weights[..., :middle].flip(-1)
        return (balance * self.positions[middle + 1 :]).sum(-1)

    def loss(self, logits: Tensor, value: Tensor) -> Tensor:
        return -(self.encode(value.detach()) * logits.log_softmax(-1)).sum(-1)
