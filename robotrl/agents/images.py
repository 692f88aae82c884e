"""Camera frames as network inputs: stacking, random shifts, and small convolutional encoders."""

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
MOTION_GAIN = 4.0
KEYPOINT_CONTRAST, KEYPOINT_SHARPNESS, KEYPOINT_MOTION_GAIN = 4.0, 2.0, 10.0


def cameras(spec: TaskSpec) -> list[ObservationSpec]:
    """The images that a policy may see."""
    return [entry for entry in spec.images if entry.role == "policy"]


def stack_frames(frames: Tensor, depth: int) -> Tensor:
    """(time + depth - 1, ...) to (time, depth, ...), oldest first."""
    return frames.unfold(0, depth, 1).movedim(-1, 1)


def shifted_stacks(frames: Tensor, depth: int, noise: Tensor, pixels: int) -> Tensor:
    """Stacks each window's frames, and moves each stack as one by whole pixels, repeating its edge.

    `frames` is (batch, time + depth - 1, height, width, colours), and `noise` (batch, time, 2) in [0, 1).
    Gives (batch, time, depth, height, width, colours).
    """
    height, width, colours = frames.shape[2:]
    # torch's own edge padding takes several times as long on bytes.
    for axis in (3, 2):
        first, last = frames.narrow(axis, 0, 1), frames.narrow(axis, -1, 1)
        frames = torch.cat([*[first] * pixels, frames, *[last] * pixels], dim=axis)
    padded = frames.flatten(-2)
    crops = padded.unfold(1, depth, 1).unfold(2, height, 1).unfold(3, width * colours, colours)
    windows, times = (torch.arange(size, device=frames.device) for size in noise.shape[:2])
    chosen = windows[:, None], times, *(noise * (2 * pixels + 1)).long().unbind(-1)
    # numpy copies whole rows, which is many times faster than torch's single bytes.
    stacks = (
        crops[chosen] if crops.is_cuda else torch.from_numpy(crops.numpy()[tuple(map(Tensor.numpy, chosen))])
    )
    return stacks.unflatten(-1, (width, colours))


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
            # In a stack, frames are the channels and a row's colours are columns, so nothing is reordered.
            inputs, columns = (depth, camera.shape[2]) if depth > 1 else (camera.shape[2], 1)
            network = nn.Sequential()
            for channels, kernel, stride in layers:
                sides = [(size, size * columns) for size in (kernel, stride, padding(kernel, stride))]
                convolution = nn.Conv2d(inputs, channels, sides[0], sides[1], sides[2])
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                network.extend([convolution, nn.ReLU()])
                inputs, columns = channels, 1
            self.networks.append(network)
            self.size += inputs * height * width

    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        """Each image is (count, depth, height, width, colours) uint8, with no `depth` for single frames."""
        pairs = zip(self.keys, self.networks, strict=True)
        return [network(_planes(images[key])).permute(0, 2, 3, 1).flatten(1) for key, network in pairs]


class KeypointEncoder(ImageEncoder):
    """Says where each channel of the last layer fires (a spatial softmax), and how those points have moved.

    Positions are easy to learn control from, and each frame is encoded once, however many stacks it is in.
    """

    def __init__(self, spec: TaskSpec, layers: Sequence[Convolution], depth: int) -> None:
        super().__init__(spec, layers)
        self._depth = depth
        self.networks = nn.ModuleList(nn.Sequential(*list(net.children())[:-1]) for net in self.networks)
        self.size = len(self.keys) * depth * 2 * layers[-1][0] if self.keys else 0

    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        """Each image is (count, frames, height, width, colours). Gives a row for each stack in the frames."""
        features = []
        for key, network in zip(self.keys, self.networks, strict=True):
            maps = network(KEYPOINT_CONTRAST * _planes(images[key].flatten(0, 1)))
            weights = (KEYPOINT_SHARPNESS * maps).permute(0, 2, 3, 1).flatten(1, 2).softmax(1)
            sides = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
            places = [
                (weights * grid.reshape(-1, 1)).sum(1) for grid in torch.meshgrid(*sides, indexing="ij")
            ]
            points = torch.cat(places, dim=-1).unflatten(0, images[key].shape[:2])
            moves = KEYPOINT_MOTION_GAIN * (points[:, 1:] - points[:, :-1])
            newest = points[:, self._depth - 1 :]
            earlier = [moves[:, age : age + newest.shape[1]] for age in range(self._depth - 1)]
            features.append(torch.cat([newest, *earlier], dim=-1).flatten(0, 1))
        return features


def _planes(stacks: Tensor) -> Tensor:
    """The newest frame in [-0.5, 0.5], after the changes that led to it: they show motion, and are faint."""
    if stacks.ndim == 4 or stacks.shape[1] == 1:
        return (stacks.reshape(-1, *stacks.shape[-3:]) * (1 / 255) - 0.5).permute(0, 3, 1, 2)
    frames = stacks.flatten(-2) * (1 / 255)
    return torch.cat([MOTION_GAIN * (frames[:, 1:] - frames[:, :-1]), frames[:, -1:] - 0.5], dim=1)
