"""DreamerV3's layers: linear, RMS norm, SiLU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from robotrl.nn.networks import Head

RMS_EPSILON = 1e-4
# The deviation of a unit normal that is cut at two deviations.
_TRUNCATED_STD = 0.8796


def rms_norm(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + RMS_EPSILON).rsqrt()


def activate(x: Tensor) -> Tensor:
    return nn.functional.silu(rms_norm(x))


def initialise(weight: Tensor, fan_in: int, scale: float = 1.0) -> None:
    with torch.no_grad():
        nn.init.trunc_normal_(weight).mul_(scale / _TRUNCATED_STD / fan_in**0.5)


def linear(inputs: int, outputs: int, scale: float = 1.0, kind: type[nn.Linear] = nn.Linear) -> nn.Linear:
    layer = kind(inputs, outputs)
    initialise(layer.weight, inputs, scale)
    nn.init.zeros_(layer.bias)
    return layer


def keep_magnitude(layer: nn.Module) -> None:
    """With no bias, the norm after a first layer would keep only a short input's direction, or its sign."""
    nn.init.normal_(layer.get_parameter("bias"))


class Network(nn.Module):
    """With no `outputs`, it ends in its last hidden layer."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int | None = None, head_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(linear(*sizes) for sizes in pairwise([inputs, *hidden]))
        self.head = nn.Identity() if outputs is None else linear(hidden[-1], outputs, head_scale, Head)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = activate(layer(x))
        return self.head(x)
