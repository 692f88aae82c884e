"""What the model predicts from a latent: the observation, the reward, and whether the episode continues."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.nn.images import Convolution, feature_maps, padding
from robotrl_worldmodels.dreamer.layers import Network, activate, initialise, linear
from robotrl_worldmodels.dreamer.settings import DreamerArchitecture
from robotrl_worldmodels.two_hot import TwoHot

# The paper's 255 bins span 20 each way. Fewer bins span less, so that they stay as dense as they can.
_WIDEST, _NARROWEST = 20.0, 10.0
# For an encoder that has no layers to mirror.
DECODER = DreamerArchitecture.convolutions
INITIAL_FORCE_LOGIT = -4.0


def value_bins(bins: int) -> TwoHot:
    return TwoHot(bins, max(_NARROWEST, min(_WIDEST, _WIDEST * bins / 255)), raw=True)


class ImageDecoder(nn.Module):
    """The encoder in reverse. Gives (rows, height, width, colours) in [0, 1]."""

    def __init__(self, inputs: int, camera: ObservationSpec, layers: Sequence[Convolution]) -> None:
        super().__init__()
        self._sides = feature_maps(camera, layers)
        height, width = self._sides[-1]
        self.first = linear(inputs, height * width * layers[-1][0])
        self.layers = nn.ModuleList()
        outputs = [camera.shape[2], *(layer[0] for layer in layers)]
        for index, (channels, kernel, stride) in reversed(list(enumerate(layers))):
            margin = padding(kernel, stride)
            # The rows and columns that the encoder's stride left over.
            rest = [(side + 2 * margin - kernel) % stride for side in self._sides[index]]
            layer = nn.ConvTranspose2d(channels, outputs[index], kernel, stride, margin, (rest[0], rest[1]))
            initialise(layer.weight, channels * max(1, kernel // stride) ** 2)
            self.layers.append(layer)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.first(latent).unflatten(-1, (*self._sides[-1], -1))
        for layer in self.layers:
            x = enlarge(layer, activate(x))
        return x.float().sigmoid()


def enlarge(layer: Any, x: Tensor) -> Tensor:
    if layer.kernel_size != layer.stride or any(layer.output_padding):
        return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    # Patches that do not overlap are one product, which is several times faster on a CPU.
    patches = (x @ layer.weight.permute(0, 2, 3, 1).flatten(1)).unflatten(-1, (*layer.kernel_size, -1))
    return (patches + layer.bias).transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Heads(nn.Module):
    def __init__(self, spec: TaskSpec, architecture: DreamerArchitecture, size: int) -> None:
        super().__init__()
        hidden, vector_size = architecture.hidden, spec.vector_size("policy")
        self.vectors = Network(size, hidden, vector_size) if vector_size else None
        drawn = spec.cameras if architecture.objective == "reconstruction" else ()
        self.image_keys = [camera.key for camera in drawn]
        layers = DECODER if architecture.keypoints else architecture.convolutions
        self.images = nn.ModuleList(ImageDecoder(size, camera, layers) for camera in drawn)
        self.reward = Network(size, hidden[:1], architecture.bins, head_scale=0)
        self.cont = Network(size, hidden[:1], 1)
        self.bins = value_bins(architecture.bins)
        self.force = Network(size, hidden[:1], 1) if architecture.soft_force_n else None
        if self.force:
            nn.init.constant_(self.force.get_parameter("head.bias"), INITIAL_FORCE_LOGIT)

    def force_cost(self, latent: Tensor) -> Tensor | None:
        """Of the step that arrives: 0 under the soft limit, and 1 from twice that."""
        return self.force(latent).squeeze(-1).sigmoid() if self.force else None

    def reward_and_cont(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The reward on arriving, and the probability of continuing, which includes the discount."""
        return self.bins.decode(self.reward(latent)), torch.sigmoid(self.cont(latent).squeeze(-1))
