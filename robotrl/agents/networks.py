"""Layers that agents share."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from robotrl.errors import UserError
from robotrl.spec import Array

LAYER_NORM_EPSILON = 1e-5


class StackedLinear(nn.Module):
    """One linear layer for each member of an ensemble, run as a single batched matmul."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)  # as nn.Linear
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor, members: Tensor | slice | None = None) -> Tensor:
        weight, bias = (
            (self.weight, self.bias) if members is None else (self.weight[members], self.bias[members])
        )
        if weight.shape[-1] == 1:
            # A matmul library handles one column slowly, and this form fuses with its neighbours.
            return (x * weight.mT).sum(-1, keepdim=True) + bias
        return torch.bmm(x.expand(len(weight), -1, -1), weight) + bias


class EnsembleMlp(nn.Module):
    """(batch, inputs) to (members, batch, outputs)."""

    def __init__(
        self, members: int, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.hidden = nn.ModuleList(StackedLinear(members, *sizes) for sizes in pairwise([inputs, *hidden]))
        self.head = StackedLinear(members, hidden[-1], outputs)

    def forward(self, x: Tensor, members: Tensor | slice | None = None, kept: Tensor | None = None) -> Tensor:
        """`kept` is a dropout mask, already scaled: (layers, members, batch, widest layer)."""
        for index, layer in enumerate(self.hidden):
            x = _activate(_dropped(layer(x, members), kept, index), self.layer_norm)
        return self.head(x, members)


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([inputs, *hidden]))
        self.head = nn.Linear(hidden[-1], outputs)

    def features(self, x: Tensor, layers: slice = slice(None)) -> Tensor:
        for layer in list(self.hidden)[layers]:
            x = _activate(layer(x), self.layer_norm)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


class Simba(nn.Module):
    """Residual blocks that normalise their input and widen it four times. With `members`, an ensemble."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, members: int | None = None) -> None:
        """`hidden` has one entry for each block, all alike."""
        super().__init__()
        if len(set(hidden)) != 1:
            raise UserError("SimBa's blocks all have one width. Write agent.hidden like [128] or [256,256].")
        linear, width = partial(StackedLinear, members) if members else nn.Linear, hidden[0]
        self.embedding = linear(inputs, width)
        self.widening = nn.ModuleList(linear(width, 4 * width) for _ in hidden)
        self.narrowing = nn.ModuleList(linear(4 * width, width) for _ in hidden)
        self.head = linear(width, outputs)

    def features(self, x: Tensor, *members: Tensor | slice | None, kept: Tensor | None = None) -> Tensor:
        x = self.embedding(x, *members)
        for index, (widen, narrow) in enumerate(zip(self.widening, self.narrowing, strict=True)):
            x = x + _dropped(narrow(widen(_normalise(x), *members).relu(), *members), kept, index)
        return _normalise(x)

    def forward(self, x: Tensor, *members: Tensor | slice | None, kept: Tensor | None = None) -> Tensor:
        return self.head(self.features(x, *members, kept=kept), *members)


def _dropped(x: Tensor, kept: Tensor | None, layer: int) -> Tensor:
    return x if kept is None else x * kept[layer, : len(x), : x.shape[1], : x.shape[2]]


def _normalise(x: Tensor) -> Tensor:
    # No learned scale or shift: the next layer can express the scale, and their gradients are slow on a CPU.
    return nn.functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON)


def _activate(x: Tensor, layer_norm: bool) -> Tensor:
    return torch.relu(_normalise(x) if layer_norm else x)


class Normaliser(nn.Module):
    """Standardises by the mean and deviation of everything observed. The identity until then."""

    # Added to each deviation, so a sensor that has been constant so far is not amplified without bound.
    FLOOR = 0.01

    mean: Tensor
    scale: Tensor
    totals: Tensor

    def __init__(self, size: int, unscaled: int = 0) -> None:
        """`unscaled` more entries follow the observed ones, and pass through as they are."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(size + unscaled))
        self.register_buffer("scale", torch.ones(size + unscaled))
        # Rows: count, mean, and summed squared deviation.
        self.register_buffer("totals", torch.zeros(3, size, dtype=torch.float64))

    def observe(self, values: Array) -> None:
        if not values.shape[1]:
            return
        count, mean, squares = self.totals.cpu().numpy()
        values = values.astype("float64")
        shift = values - mean
        count += len(values)
        mean += shift.sum(0) / count
        squares += (shift * (values - mean)).sum(0)
        if self.totals.is_cuda:
            self.totals.copy_(torch.stack([torch.from_numpy(row) for row in (count, mean, squares)]))
        self.mean[: len(mean)].copy_(torch.from_numpy(mean))
        self.scale[: len(mean)].copy_(torch.from_numpy(1 / ((squares.clip(0) / count) ** 0.5 + self.FLOOR)))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale
