"""Tells from play which colour keypoints are objects. Keypoints are (..., cameras, 3, HUES)."""

import torch
from torch import Tensor, nn

from robotrl.nn.encoders.colours import HUES
from robotrl_worldmodels.parts import update_average, update_weighted_average

# In a picture's half sides: a keypoint that moves less in a step stands still, and one that is usually
# nearer than the second to its mean place is part of the room, or of the hand.
STILL, FIXED = 0.006, 0.02
# Sizes: from the first some of a thing shows, and from the second its place is trusted in any case.
VISIBLE, LARGE = 0.05, 0.25
# Of steps. A tool stands still in a wrist camera too, but what passes behind it shakes its keypoint.
SURELY_STILL = 0.6
TRUSTED_SHARE = 0.75  # of its usual size


class Scene(nn.Module):
    usual: Tensor
    mobility: Tensor
    # These are over only the steps in which a keypoint shows.
    size: Tensor
    place: Tensor
    scatter: Tensor
    stillness: Tensor

    def __init__(self, cameras: int) -> None:
        super().__init__()
        shapes = {"usual": (3,), "place": (2,), "size": (), "scatter": (), "stillness": (), "mobility": ()}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(cameras, *shape, HUES))

    def objects(self) -> Tensor:
        """(cameras, HUES). An object mostly stands still, though not always in one place. A robot seldom
        stands still, and nor does anything in the view from its wrist."""
        return (4 * self.stillness - 1).clamp(0, 1) * (self.scatter > FIXED)

    def trusted(self, points: Tensor) -> Tensor:
        """1 where enough of a thing shows to tell its place."""
        return (points[..., 2, :] > (TRUSTED_SHARE * self.size).clamp(VISIBLE, LARGE)).float()

    def nearness(self, points: Tensor) -> Tensor:
        """How large the objects look to any camera, against how they usually do."""
        weights = self.objects().amax(0) * (self.size > VISIBLE)
        areas = (points[..., 2, :] / self.size.clamp(min=VISIBLE)).square().clamp(max=4)
        return (weights * areas).sum((-2, -1)) / weights.sum().clamp(min=1)

    def moved(self, before: Tensor, after: Tensor) -> Tensor:
        """How far each object went. Hiding part of one shifts its keypoint too, but changes its size."""
        across, down, size = (after - before).unbind(-2)
        distances = ((across.square() + down.square()).sqrt() - size.abs() - STILL / 2).relu()
        return self.objects() * self.trusted(before) * self.trusted(after) * distances

    def movable(self) -> Tensor:
        """(cameras, HUES), 1 for the object that play has moved most in that view, and 0 for a mark."""
        share = self.mobility / self.mobility.amax(-1, keepdim=True).clamp(min=1e-12)
        return self.objects() * (self.stillness > SURELY_STILL) * (2.5 * share - 1).clamp(0, 1)

    def track(self, points: Tensor, valid: Tensor) -> None:
        """With time and the batch first. `valid` is of the steps between them."""
        places, sizes, trusted = points[..., :2, :], points[..., 2, :], self.trusted(points)
        still = (places[1:] - places[:-1]).abs().amax(-2) < STILL
        update_average(self.usual, points[0].mean(0))
        update_average(self.mobility, self.moved(points[:-1], points[1:]).mean((0, 1)))
        update_weighted_average(self.size, sizes, sizes > VISIBLE)
        update_weighted_average(self.place, places, trusted.unsqueeze(-2))
        update_weighted_average(self.scatter, (places - self.place).abs().amax(-2), trusted)
        update_weighted_average(self.stillness, still, valid[..., None, None] * trusted[1:] * trusted[:-1])
