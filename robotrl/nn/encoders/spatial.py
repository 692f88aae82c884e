"""Keypoints that also work where the camera or the background moves."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.keypoints import CONTRAST, KeypointEncoder
from robotrl.nn.images import Convolution

GATE_GAIN = 4.0  # so that a gate can close within a few thousand updates


class Gate(nn.Module):
    """Each channel counts only where all of them together look like its object."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden, self.logits = nn.Linear(channels, channels), nn.Linear(channels, channels)
        nn.init.zeros_(self.logits.weight)
        nn.init.zeros_(self.logits.bias)

    def forward(self, responses: Tensor) -> Tensor:
        return (GATE_GAIN * self.logits(self.hidden(responses).relu()).float()).sigmoid()


class SpatialEncoder(KeypointEncoder):
    """Half of the channels see what differs from the usual picture. The rest see what differs from its mean
    colour, which holds for a camera that moves. A learned gate drops whatever is of no use."""

    def __init__(
        self, spec: TaskSpec, layers: Sequence[Convolution], depth: int, *, familiar_only: bool = False
    ) -> None:
        if len(layers) != 1:
            raise UserError("these keypoints take one convolution. Set agent.convolutions like [[16,4,2]].")
        super().__init__(spec, layers, depth, familiar_only=familiar_only)
        self.gates = nn.ModuleList(Gate(layers[0][0]) for _ in self.keys)

    def energy(self, index: int, frames: Tensor) -> Tensor:
        network = self.networks[index]
        usual = network.get_buffer("background")
        responses, expected = (
            network((x * (CONTRAST / 255)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            for x in (frames, torch.stack([usual, usual.mean((0, 1)).expand_as(usual)]))
        )
        channels = torch.arange(responses.shape[-1], device=responses.device)
        responses = responses - torch.where(2 * channels < len(channels), expected[0], expected[1])
        # One gate for each 2 by 2 places, since its cost is in the memory that it passes over.
        odd = 0, 0, 0, responses.shape[2] % 2, 0, responses.shape[1] % 2
        cells = (
            (nn.functional.pad(responses, odd) if any(odd) else responses)
            .unflatten(2, (-1, 2))
            .unflatten(1, (-1, 2))
        )
        means = (
            cells[:, :, 0, :, 0] + cells[:, :, 0, :, 1] + cells[:, :, 1, :, 0] + cells[:, :, 1, :, 1]
        ) / 4
        return (cells.square() * self.gates[index](means)[:, :, None, :, None]).flatten(3, 4).flatten(1, 2)
