"""Paints over what only passes through the view. A robot and its objects are in most pictures."""

import torch
from torch import Tensor, nn

LEVELS = 32  # of each of a pixel's first three channels
LEAST_SHARE = 0.6  # of pictures, so that two episodes are enough to tell
RATE = 0.05


class FamiliarColours(nn.Module):
    share: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("share", torch.ones(LEVELS**3))

    def forward(self, frames: Tensor, usual: Tensor) -> Tensor:
        """`frames`, with the `usual` picture over each patch in colours that many pictures lack.

        An edge blends two colours into a rare one, so a patch must be at least 3 by 3 pixels.
        """
        # A patch may lie mostly outside the picture.
        familiar = nn.functional.pad((self.share > LEAST_SHARE)[_bins(frames)], (2, 2, 2, 2))
        return torch.where(_any_near(~_any_near(familiar))[..., None], usual, frames)

    def track(self, frames: Tensor, rate: Tensor) -> None:
        """`frames` is (count, height, width, colours), from many episodes."""
        present = self.share.new_zeros(len(frames), len(self.share))
        present = present.scatter_(1, _bins(frames).flatten(1), 1.0).unflatten(1, (LEVELS,) * 3)
        # A thing's shade changes a little as it moves.
        nearly = nn.functional.max_pool3d(present, 3, stride=1, padding=1)
        self.share.lerp_(nearly.mean(0).flatten(), rate.clamp(min=RATE))


def _any_near(mask: Tensor) -> Tensor:
    """Of each 3 by 3 pixels, so the result lacks the outermost ones."""
    mask = mask[..., :-2] | mask[..., 1:-1] | mask[..., 2:]
    return mask[..., :-2, :] | mask[..., 1:-1, :] | mask[..., 2:, :]


def _bins(frames: Tensor) -> Tensor:
    bins, *others = (frames[..., :3].int() // (256 // LEVELS)).unbind(-1)
    for levels in others:
        bins = bins * LEVELS + levels
    return bins.long()
