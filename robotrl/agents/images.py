"""Camera frames as network inputs: stacking, random shifts, and a small convolutional encoder."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from robotrl.errors import UserError
from robotrl.spec import ObservationSpec, TaskSpec

# Channels, kernel and stride.
Convolution = tuple[
    Annotated[int, msgspec.Meta(ge=1, le=1024)],
    Annotated[int, msgspec.Meta(ge=1, le=16)],
    Annotated[int, msgspec.Meta(ge=1, le=16)],
]
MAX_CONVOLUTIONS = 8


def cameras(spec: TaskSpec) -> list[ObservationSpec]:
    """The images that a policy may see."""
    return [entry for entry in spec.images if entry.role == "policy"]


def stack_frames(frames: Tensor, depth: int) -> Tensor:
    """(batch, time + depth - 1, height, width, colours) to (batch, time, height, width, depth * colours)."""
    times = frames.shape[1] - depth + 1
    return torch.cat([frames[:, age : age + times] for age in range(depth)], dim=-1)


def shift(pictures: Tensor, noise: Tensor, pixels: int) -> Tensor:
    """Moves each of (count, height, width, channels) by whole pixels, repeating its edge.

    `noise` is (count, 2), uniform in [0, 1). All channels, and so all frames of a stack, move together.
    """
    count, height, width, _ = pictures.shape
    offsets = (noise * (2 * pixels + 1)).long() - pixels
    rows = (torch.arange(height, device=noise.device) + offsets[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=noise.device) + offsets[:, 1:]).clamp(0, width - 1)
    which = torch.arange(count, device=noise.device)
    return pictures[which[:, None, None], rows[:, :, None], columns[:, None, :]]


def padding(kernel: int, stride: int) -> int:
    """With it, a convolution divides a side by its stride."""
    return max(0, (kernel - stride + 1) // 2)


def feature_maps(camera: ObservationSpec, layers: Sequence[Convolution]) -> list[tuple[int, int]]:
    """Height and width before each layer, and after the last."""
    if not 1 <= len(layers) <= MAX_CONVOLUTIONS:
        raise UserError(f"agent.convolutions needs 1 to {MAX_CONVOLUTIONS} of [channels,kernel,stride].")
    sides = [(camera.shape[0], camera.shape[1])]
    for _, kernel, stride in layers:
        height, width = ((side + 2 * padding(kernel, stride) - kernel) // stride + 1 for side in sides[-1])
        if min(height, width) < 1:
            raise UserError(
                f"the image {camera} is too small for agent.convolutions. Use fewer or smaller strides."
            )
        sides.append((height, width))
    return sides


class ImageEncoder(nn.Module):
    """One network for each camera. Gives a list of (count, features), which is empty with no camera."""

    def __init__(self, spec: TaskSpec, layers: Sequence[Convolution], depth: int = 1) -> None:
        super().__init__()
        self.keys = [camera.key for camera in cameras(spec)]
        self.networks = nn.ModuleList()
        self.size = 0
        for camera in cameras(spec):
            height, width = feature_maps(camera, layers)[-1]
            network, inputs = nn.Sequential(), depth * camera.shape[2]
            for channels, kernel, stride in layers:
                convolution = nn.Conv2d(inputs, channels, kernel, stride, padding(kernel, stride))
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                network.extend([convolution, nn.ReLU()])
                inputs = channels
            self.networks.append(network)
            self.size += inputs * height * width

    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        """Each image is (count, height, width, channels) uint8."""
        return [
            network((images[key] / 255 - 0.5).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
            for key, network in zip(self.keys, self.networks, strict=True)
        ]
