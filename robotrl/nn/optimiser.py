"""Adam and target averaging as plain tensor code, so that they compile with the loss."""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor, nn

BETAS = (0.9, 0.999)
EPSILON = 1e-8
# Moments of dead units decay into denormal numbers, on which CPUs are many times slower.
NEGLIGIBLE = 1e-30


class Optimiser(nn.Module):
    """Two flat moments. A step whose gradient is not finite changes nothing, and is counted in `refused`."""

    steps: Tensor
    refused: Tensor
    momentum: Tensor
    variance: Tensor

    def __init__(self, trained: nn.Module) -> None:
        super().__init__()
        self.trained = (trained,)  # in a tuple, so that its weights are not stored a second time
        size = sum(parameter.numel() for parameter in trained.parameters())
        for name, shape in {"steps": (), "refused": (), "momentum": (size,), "variance": (size,)}.items():
            self.register_buffer(name, torch.zeros(shape))

    def bias_corrections(self, rate: Tensor) -> Tensor:
        """The next step's size, and the factor on the root of its variance."""
        steps = self.steps + 1
        # Stacked, so that the compiler works them out once and not again for each element.
        return torch.stack([rate / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps).rsqrt()])

    def step_if(
        self,
        finite: Tensor,
        parameters: Sequence[Tensor],
        change: Tensor,
        momentum: Tensor,
        variance: Tensor,
        shares: Sequence[Tensor] = (),
    ) -> None:
        """Subtracts the flat `change`, and keeps the new moments. `shares` scale the first parameters'."""
        parts = torch.where(finite, change, 0).split([parameter.numel() for parameter in parameters])
        for parameter, part, share in zip_longest(parameters, parts, shares):
            parameter.sub_((part if share is None else share * part).view_as(parameter))
        for moment, new in ((self.momentum, momentum), (self.variance, variance)):
            moment.copy_(torch.where(finite, new.hardshrink(NEGLIGIBLE), moment))
        self.steps.add_(finite)
        self.refused.add_(~finite)


class Adam(Optimiser):
    learning_rate: Tensor

    def __init__(
        self,
        trained: nn.Module,
        learning_rate: float,
        epsilon: float = EPSILON,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(trained)
        self._epsilon, self._clip_norm = epsilon, clip_norm
        # A tensor, so that another rate needs no other compile.
        self.register_buffer("learning_rate", torch.tensor(learning_rate), persistent=False)

    def minimise(self, loss: Tensor, shares: Sequence[Tensor] = ()) -> Tensor:
        """Returns whether it took the step. `shares` scale the learning rate of the first parameters."""
        parameters = list(self.trained[0].parameters())
        gradient = torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, parameters)])
        with torch.no_grad():
            squared_norm = gradient.square().sum()
            if self._clip_norm is not None:
                gradient = gradient * (self._clip_norm * squared_norm.rsqrt()).clamp(max=1)
            momentum = self.momentum.lerp(gradient, 1 - BETAS[0])
            variance = self.variance.lerp(gradient.square(), 1 - BETAS[1])
            step_size, unbias = self.bias_corrections(self.learning_rate)
            change = step_size * momentum / (variance.sqrt() * unbias + self._epsilon)
            self.step_if(finite := squared_norm < torch.inf, parameters, change, momentum, variance, shares)
        return finite


@torch.no_grad()
def decay_weights(network: nn.Module, share: Tensor) -> None:
    """w <- (1 - share) w, as in AdamW. Biases and the head are left alone."""
    for name, parameter in network.named_parameters():
        if name.endswith("weight") and "head" not in name:
            parameter.mul_(1 - share)


@torch.no_grad()
def project_weights(network: nn.Module) -> None:
    """Each hidden unit's weights get length 1, so that their growth cannot slow learning (SimbaV2, XQC)."""
    for name, parameter in network.named_parameters():
        if name.endswith("weight") and "hidden" in name:
            # The inputs are the second axis, both of a layer and of an ensemble's.
            parameter.mul_((parameter.square().sum(1, keepdim=True) + 1e-12).rsqrt())


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, rate: float | Tensor) -> None:
    """target <- (1 - rate) target + rate online"""
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.add_(rate * (fast - slow))
