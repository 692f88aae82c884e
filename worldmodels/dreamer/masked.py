"""A masked autoencoder that reads the pictures for the world model (Seo et al. 2022, MWM)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.nn.images import Convolution, ImageEncoder, feature_maps
from robotrl_worldmodels.dreamer.layers import Network, activate, linear
from robotrl_worldmodels.two_hot import symlog

MASKED_SHARE = 0.75


class Block(nn.Module):
    """Self-attention with one head, and then an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.mlp = linear(width, 3 * width), Network(width, [2 * width], width)

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = self.attention(activate(tokens)).chunk(3, -1)
        tokens = tokens + (queries @ keys.mT * tokens.shape[-1] ** -0.5).float().softmax(-1) @ values
        return tokens + self.mlp(tokens)


class Autoencoder(nn.Module):
    """Of one camera. Each place of the convolutions' last feature map is a token."""

    def __init__(self, camera: ObservationSpec, layers: Sequence[Convolution]) -> None:
        super().__init__()
        (rows, columns), width = feature_maps(camera, layers)[-1], layers[-1][0]
        self._grid = rows, camera.shape[0] // rows, columns, camera.shape[1] // columns
        self.places, self.blank = (nn.Parameter(0.5 * torch.randn(n, width)) for n in (rows * columns, 1))
        self.encoder, self.decoder = Block(width), Block(width)
        self.pixels = linear(width, self._grid[1] * self._grid[3] * camera.shape[2])
        self.reward = linear(width, 1, scale=0)

    def forward(self, features: Tensor, masked: Tensor | None = None) -> Tensor:
        tokens = features.unflatten(-1, self.places.shape)
        tokens = tokens if masked is None else torch.where(masked[..., None], self.blank, tokens)
        return self.encoder(tokens + self.places)

    def errors(self, features: Tensor, masked: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels' squared error, and the predicted symlog of the reward."""
        tokens, (rows, high, columns, wide) = self.decoder(self(features, masked)), self._grid
        patches = frames[:, : rows * high, : columns * wide].reshape(len(frames), rows, high, columns, -1)
        error = self.pixels(tokens) - (patches.transpose(2, 3).reshape(*tokens.shape[:2], -1) / 255 - 0.5)
        return error.square().mean(), self.reward(tokens.mean(1)).squeeze(-1)


class MaskedEncoder(ImageEncoder):
    """Only its own loss trains it. The world model reads and reconstructs its features."""

    def __init__(self, spec: TaskSpec, layers: Sequence[Convolution]) -> None:
        super().__init__(spec, layers)
        self._autoencoders = [Autoencoder(camera, layers) for camera in spec.cameras]
        self.autoencoders = nn.ModuleList(self._autoencoders)
        self.most_tokens = max(self.sizes) // layers[-1][0]

    @torch.no_grad()
    def forward(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        pairs = zip(self._autoencoders, super().forward(images), strict=True)
        return [autoencoder(features).flatten(1) for autoencoder, features in pairs]

    def loss(self, images: Mapping[str, Tensor], rewards: Tensor, known: Tensor, noise: Tensor) -> Tensor:
        """Convolutional features are masked, not pixels. `noise` is uniform, (count, most_tokens)."""
        terms = []
        for key, part, features in zip(self.keys, self._autoencoders, super().forward(images), strict=True):
            error, reward = part.errors(features, noise[:, : len(part.places)] < MASKED_SHARE, images[key])
            terms.append(error + 0.01 * (known * (reward - symlog(rewards)).square()).mean())
        return torch.stack(terms).sum()
