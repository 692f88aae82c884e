"""Camera frames as network inputs: stacking, random shifts, and a small convolutional encoder."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, ObservationSpec, TaskSpec

# Channels, kernel and stride.
Convolution = tuple[
    Annotated[int, msgspec.Meta(ge=1, le=1024)],
    Annotated[int, msgspec.Meta(ge=1, le=16)],
    Annotated[int, msgspec.Meta(ge=1, le=16)],
]
MAX_CONVOLUTIONS = 8
MOTION_GAIN = 4.0


def stack_frames(frames: Tensor, depth: int) -> Tensor:
    """(time + depth - 1, ...) to (time, depth, ...), oldest first."""
    return frames.unfold(0, depth, 1).movedim(-1, 1)


def push_frames(stacks: Array | None, newest: Array, filled: Array, depth: int) -> Array:
    """Each env's stack with `newest` at its end. Where it is not yet `filled`, that frame repeats."""
    pushed = np.repeat(newest[:, None], depth, axis=1)
    if stacks is not None:
        pushed[filled, :-1] = stacks[filled, 1:]
    return pushed


def shifted_stacks(frames: Tensor, depth: int, noise: Tensor, pixels: int) -> Tensor:
    """Stacks each window's frames, and moves each stack as one by whole pixels, repeating its edge.

    `frames` is (batch, time + depth - 1, height, width, colours), and `noise` (batch, time, 2) in [0, 1).
    Gives (batch, time, depth, height, width, colours).
    """
    batch, count, height, width, _ = frames.shape
    moves: Any = (noise * (2 * pixels + 1)).long().clamp(max=2 * pixels) - pixels
    # On a CPU, numpy's small steps and its copies of whole rows are many times faster than torch's.
    counting: Any = partial(torch.arange, device=frames.device) if frames.is_cuda else np.arange
    moves = moves if frames.is_cuda else moves.numpy()
    chosen = count * counting(batch)[:, None, None] + counting(noise.shape[1])[:, None] + counting(depth)
    rows = height * chosen[..., None] + (counting(height) + moves[..., :1]).clip(0, height - 1)[:, :, None]
    if frames.is_cuda:
        columns = (counting(width) + moves[..., 1:]).clip(0, width - 1)
        return frames.flatten(0, 2)[rows[..., None], columns[:, :, None, None]]
    return torch.from_numpy(_moved_rows(frames.flatten(0, 2).numpy(), rows, moves[..., 1]))


def _moved_rows(source: Array, rows: Array, moves: Array) -> Array:
    """A row is read early or late, into its neighbour, and then its edge is mended."""
    _, width, colours = source.shape
    moves, spare = moves.clip(1 - width, width - 1), np.zeros_like(source[:1])
    padded = np.concatenate([spare, source, spare]).ravel()
    # A row, as one item, starts at each pixel.
    pixel = colours * source.itemsize
    items = np.ndarray((len(source) + 1) * width, f"V{width * pixel}", padded, strides=pixel)
    out = items[(rows + 1) * width + moves[..., None, None]].view(f"V{pixel}").reshape(*rows.shape, width)
    for move in set(moves.ravel().tolist()) - {0}:
        stacks, edge = moves == move, width - 1 - move if move > 0 else -move
        repeated = out[stacks, ..., edge]
        for column in range(edge + 1, width) if move > 0 else range(edge):
            out[stacks, ..., column] = repeated
    return out.view(source.dtype).reshape(*rows.shape, width, colours)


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
        self.keys = [camera.key for camera in spec.cameras]
        self.networks = nn.ModuleList()
        self.sizes: list[int] = []
        for camera in spec.cameras:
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
            self.sizes.append(inputs * height * width)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        """Each image is (count, depth, height, width, colours) uint8, with no `depth` for single frames."""
        pairs = zip(self.keys, self.networks, strict=True)
        return [network(_planes(images[key])).permute(0, 2, 3, 1).flatten(1) for key, network in pairs]


def _planes(stacks: Tensor) -> Tensor:
    """The newest frame in [-0.5, 0.5], after the changes that led to it: they show motion, and are faint."""
    if stacks.ndim == 4 or stacks.shape[1] == 1:
        return (stacks.reshape(-1, *stacks.shape[-3:]) * (1 / 255) - 0.5).permute(0, 3, 1, 2)
    frames = stacks.flatten(-2) * (1 / 255)
    return torch.cat([MOTION_GAIN * (frames[:, 1:] - frames[:, :-1]), frames[:, -1:] - 0.5], dim=1)
