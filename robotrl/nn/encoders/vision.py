"""From each camera to a short vector: a small trained encoder, or learned pooling over a frozen one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor, nn

from robotrl.core import registry
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.trunk import Trunk
from robotrl.nn.images import Convolution, ImageEncoder
from robotrl.nn.networks import LAYER_NORM_EPSILON

POOLINGS = 8  # learned spatial averages of each frozen channel


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    # What reads each camera. small and keypoints are trained; resnet18, dinov2 and siglip are frozen.
    encoder: str = "small"
    # The layers of a trained encoder, each as [channels, kernel, stride].
    convolutions: tuple[Convolution, ...] = ((16, 4, 4), (32, 3, 2), (32, 3, 2))
    # The size of the vector that each camera is reduced to.
    features: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 64
    # How many of a camera's newest frames the policy sees at once.
    frames: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1

    def __post_init__(self) -> None:
        if self.encoder not in (known := registry.names("encoder")):
            raise UserError(f"agent.encoder cannot be {self.encoder!r}. {choices_hint(self.encoder, known)}")


@dataclass(frozen=True, kw_only=True)
class EncoderArchitecture(EncoderSettings):
    # Of a frozen encoder that comes in several sizes.
    trunk_sizes: dict[str, Any] = field(default_factory=dict)


class SpatialPooling(nn.Module):
    """Several weighted sums of each channel over the picture. Unlike an average, they keep places."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        places = shape[0] * shape[1]
        self.weight = nn.Parameter(torch.randn(shape[2], places, POOLINGS) / math.sqrt(places))

    def forward(self, maps: Tensor) -> Tensor:
        by_channel = maps.flatten(1, -2).permute(2, 0, 1).contiguous().float()
        return torch.bmm(by_channel, self.weight).transpose(0, 1).flatten(1)


class VisionEncoder(nn.Module):
    def __init__(self, spec: TaskSpec, architecture: EncoderArchitecture) -> None:
        super().__init__()
        seen = spec.cameras
        self.keys = [camera.key for camera in seen]
        self.size = architecture.features * len(seen)
        self.trunk: Trunk | None = None
        self.encoder: ImageEncoder | None = None
        # A `Trunk`, or else a class that is made and called as `ImageEncoder` is.
        kind = registry.load("encoder", architecture.encoder)
        if issubclass(kind, Trunk):
            if architecture.frames > 1 or any(camera.shape[2] != 3 for camera in seen):
                raise UserError(
                    f"{architecture.encoder} takes single RGB frames. Set agent.frames=1, or another encoder."
                )
            self.trunk = trunk = kind(architecture.trunk_sizes)
            self.poolings = nn.ModuleList(SpatialPooling(trunk.feature_shape(camera)) for camera in seen)
            sizes = [trunk.channels * POOLINGS] * len(seen)
        else:
            self.encoder = encoder = kind(spec, architecture.convolutions, architecture.frames)
            sizes = encoder.sizes
        self.bottlenecks = nn.ModuleList(nn.Linear(size, architecture.features) for size in sizes)

    def through_trunk(self, frames: Tensor) -> Tensor:
        """What `forward` takes: the frozen features of raw frames, or with no trunk the frames."""
        return self.trunk(frames) if self.trunk and frames.dtype == torch.uint8 else frames

    def of_frames(self, images: Mapping[str, Tensor]) -> Tensor:
        """`forward` for raw frames, whatever the encoder."""
        features: Tensor = self({key: self.through_trunk(images[key]) for key in self.keys})
        return features

    def forward(self, images: Mapping[str, Tensor]) -> Tensor:
        """Each is (count, frames, height, width, channels). Gives (count, size) in [-1, 1]."""
        if self.encoder:
            parts = self.encoder(images)
        else:
            parts = [pool(images[key]) for key, pool in zip(self.keys, self.poolings, strict=True)]
        parts = [layer(part) for layer, part in zip(self.bottlenecks, parts, strict=True)]
        parts = [nn.functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON) for x in parts]
        return torch.cat(parts, dim=-1).float().tanh()
