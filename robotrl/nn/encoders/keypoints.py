"""An image encoder that gives positions, which control is learned from far sooner than from feature maps."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.familiar import FamiliarColours
from robotrl.nn.images import Convolution, ImageEncoder

CONTRAST = 4.0
MOMENTS = 5  # a centre, and the three entries of a covariance
# The background and the statistics follow each of the first updates, and then one in this many.
TRACKING_INTERVAL = 16
SLOWEST_RATE = 0.005
LEAST_MASS, LEAST_DEVIATION = 1e-2, 1e-3


class KeypointEncoder(ImageEncoder):
    """Where each channel responds to what differs from the usual picture, how widely, and how that moves.

    Each frame is encoded once, however many stacks it is in.
    """

    mean: Tensor
    variance: Tensor
    tracked: Tensor

    def __init__(
        self, spec: TaskSpec, layers: Sequence[Convolution], depth: int, *, familiar_only: bool = False
    ) -> None:
        super().__init__(spec, layers)
        self.familiar = nn.ModuleList(FamiliarColours() for _ in self.keys) if familiar_only else None
        self._depth = depth
        self.networks = nn.ModuleList(nn.Sequential(*list(net.children())[:-1]) for net in self.networks)
        for network, camera in zip(self.networks, spec.cameras, strict=True):
            network.register_buffer("background", torch.zeros(camera.shape))
            for layer in network.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.bias = None  # so that the background gives no response
        features = depth * MOMENTS * layers[-1][0]
        self.sizes = [features] * len(self.keys)
        if self.keys:
            self.register_buffer("mean", torch.zeros(len(self.keys), features))
            self.register_buffer("variance", torch.ones(len(self.keys), features))
            self.register_buffer("tracked", torch.tensor(0.0))

    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        """Each image is (count, frames, height, width, colours). Gives a row for each stack in the frames."""
        return [
            (self._moments(index, images[key]) - self.mean[index])
            / (self.variance[index].sqrt() + LEAST_DEVIATION)
            for index, key in enumerate(self.keys)
        ]

    @torch.no_grad()
    def track(self, images: Mapping[str, Tensor], updates: int) -> None:
        """Call before each update, with its frames."""
        if not self.keys or (updates > TRACKING_INTERVAL and updates % TRACKING_INTERVAL):
            return
        rate = self.tracked.add_(1).reciprocal().clamp(min=SLOWEST_RATE)
        for index, key in enumerate(self.keys):
            self.networks[index].get_buffer("background").lerp_(
                images[key][:, 0].median(0).values.float(), rate
            )
            if self.familiar:
                cast(FamiliarColours, self.familiar[index]).track(images[key][:, 0], rate)
            moments = self._moments(index, images[key][:, : self._depth])
            self.mean[index].lerp_(moments.mean(0), rate)
            self.variance[index].lerp_((moments - self.mean[index]).square().mean(0), rate)

    def energy(self, index: int, frames: Tensor) -> Tensor:
        """How strongly each channel responds at each place, as (count, height, width, channels)."""
        network = self.networks[index]
        foreground = (frames - network.get_buffer("background")) * (CONTRAST / 255)
        return network(foreground.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).square()

    def _moments(self, index: int, frames: Tensor) -> Tensor:
        if self.familiar:
            frames = self.familiar[index](frames, self.networks[index].get_buffer("background"))
        energy = self.energy(index, frames.flatten(0, 1))
        y, x = (torch.linspace(-1, 1, side, device=energy.device)[:, None] for side in energy.shape[1:3])
        # Along each row first, which leaves little for the sums down the columns.
        rows, rows_x, rows_xx = ((energy * weight).sum(2) for weight in (1, x, x * x))
        mass = rows.sum(1) + LEAST_MASS
        across, down, xx, xy, yy = (
            part.sum(1) / mass for part in (rows_x, rows * y, rows_xx, rows_x * y, rows * y * y)
        )
        points = torch.cat([across, down, xx - across**2, xy - across * down, yy - down**2], dim=-1)
        points = points.unflatten(0, frames.shape[:2])
        moves, newest = points[:, 1:] - points[:, :-1], points[:, self._depth - 1 :]
        earlier = [moves[:, age : age + newest.shape[1]] for age in range(self._depth - 1)]
        return torch.cat([newest, *earlier], dim=-1).flatten(0, 1)
