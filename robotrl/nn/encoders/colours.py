"""Where each hue is in a picture. Nothing is learned, so a keypoint means the same before any reward."""

import torch
from torch import Tensor

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec

HUE_NAMES = (
    "red",
    "orange",
    "yellow",
    "lime",
    "green",
    "mint",
    "cyan",
    "azure",
    "blue",
    "violet",
    "magenta",
    "pink",
)
HUES = len(HUE_NAMES)
# A pixel begins to count at the first, and counts in full from the second.
SATURATIONS, CHROMAS = (0.35, 0.5), (20.0, 40.0)
NEGLIGIBLE = 1e-5  # a share of the picture that is too small to have a place
FULL_SIZE = 0.25  # of a thing that is a quarter as wide as the picture


def colour_keypoints(frames: Tensor) -> Tensor:
    """(..., height, width, 3) uint8 to (..., 3, HUES): across and down in [-1, 1], and size in [0, 1]."""
    red, green, blue = frames.float().unbind(-1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    counts = _ramp(chroma / (value + 1), *SATURATIONS) * _ramp(chroma, *CHROMAS)
    sector = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, sector) / chroma.clamp(min=1) * (HUES / 6)
    # A pixel is shared between the two nearest hues, so that a change of light moves no keypoint far.
    apart = (hue.unsqueeze(-3) - torch.arange(HUES, device=frames.device)[:, None, None]).abs()
    weights = counts.unsqueeze(-3) * (1 - apart.minimum((HUES - apart).abs())).clamp(min=0)
    y, x = (torch.linspace(-1, 1, side, device=frames.device) for side in weights.shape[-2:])
    rows, rows_x = weights.mean(-1), (weights * x).mean(-1)
    area = rows.mean(-1)
    centre = [part.mean(-1) / (area + NEGLIGIBLE) for part in (rows_x, rows * y)]
    return torch.stack([*centre, (area.sqrt() / FULL_SIZE).clamp(max=1)], -2)


def _ramp(x: Tensor, low: float, high: float) -> Tensor:
    return ((x - low) / (high - low)).clamp(0, 1)


class ColourEncoding:
    """For replay, which then keeps only each frame's keypoints."""

    shifts, strong = 1, False

    def __init__(self, spec: TaskSpec) -> None:
        for camera in spec.cameras:
            if camera.shape[2] != 3:
                raise UserError(
                    f"colour keypoints need single RGB frames, and {camera.key} has {camera.shape[2]} "
                    "channels. Use agent=dreamer."
                )
        self.shapes: dict[str, tuple[int, ...]] = {camera.key: (3, HUES) for camera in spec.cameras}

    def encode(self, frames: Array) -> Array:
        return colour_keypoints(torch.from_numpy(frames))[:, None].half().numpy()
