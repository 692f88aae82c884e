"""TD-MPC2's world model and its networks."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.encoders.spatial import SpatialEncoder
from robotrl.nn.images import ImageEncoder
from robotrl.nn.networks import LAYER_NORM_EPSILON, Head, StackedHead, StackedLinear
from robotrl.nn.normaliser import Normaliser
from robotrl.nn.quantiser import Quantiser
from robotrl_worldmodels.tdmpc2.losses import consistency_loss
from robotrl_worldmodels.tdmpc2.settings import SIMPLEX, Tdmpc2Architecture
from robotrl_worldmodels.two_hot import TwoHot

LOG_STD_RANGE = (-10.0, 2.0)
BIN_LIMIT = 10.0
INITIAL_STD = 0.02
# Most steps end nothing, and a planner that believed otherwise would ignore all later rewards.
INITIAL_TERMINATION_LOGIT = -5.0
# So large that a plan over the soft limit wins only where all plans are.
FORCE_CHARGE = 1e3


def activate(x: Tensor, activation: str) -> Tensor:
    x = nn.functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON)
    return torch.relu(x) if activation == "relu" else nn.functional.mish(x)


def _linear(
    inputs: int, outputs: int, std: float = INITIAL_STD, kind: type[nn.Linear] = nn.Linear
) -> nn.Linear:
    layer = kind(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


class Network(nn.Module):
    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, activation: str, head_std: float = INITIAL_STD
    ) -> None:
        super().__init__()
        self.activation = activation
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(_linear(*sizes) for sizes in pairwise(widths))
        self.head = _linear(widths[-1], outputs, head_std, Head)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat(inputs, dim=-1)
        for layer in self.hidden:
            x = activate(layer(x), self.activation)
        return self.head(x)


class Critics(nn.Module):
    """From rows of latents and actions to logits, (members, rows, bins)."""

    def __init__(self, inputs: int, architecture: Tdmpc2Architecture) -> None:
        super().__init__()
        self.activation = architecture.activation
        widths = [inputs, *architecture.hidden]
        layers = [StackedLinear(architecture.critics, *sizes) for sizes in pairwise(widths)]
        layers.append(StackedHead(architecture.critics, widths[-1], architecture.bins))
        for layer in layers:
            nn.init.normal_(layer.weight, std=0 if layer is layers[-1] else INITIAL_STD)
            nn.init.zeros_(layer.bias)
        self.hidden, self.head = nn.ModuleList(layers[:-1]), layers[-1]

    def forward(
        self, z: Tensor, action: Tensor, members: Tensor | None = None, dropout_mask: Tensor | None = None
    ) -> Tensor:
        """`dropout_mask` is the first layer's, already scaled."""
        x = torch.cat([z, action], dim=-1)
        for index, layer in enumerate(self.hidden):
            x = layer(x, members)
            x = activate(x * dropout_mask if index == 0 and dropout_mask is not None else x, self.activation)
        return self.head(x, members)


class SimNorm(nn.Module):
    """LayerNorm, then a softmax in each group. Entry i belongs to group i % groups, which vectorises well."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size, eps=LAYER_NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x).unflatten(-1, (SIMPLEX, -1)).softmax(-2).flatten(-2)


class Encoder(nn.Module):
    def __init__(self, spec: TaskSpec, architecture: Tdmpc2Architecture) -> None:
        super().__init__()
        self.activation, self.vector_size = architecture.activation, spec.vector_size("policy")
        self.normaliser = Normaliser(self.vector_size)
        self.vectors = _linear(self.vector_size, architecture.encoder_width) if self.vector_size else None
        points = SpatialEncoder if architecture.moving_scene else KeypointEncoder
        given = spec, architecture.convolutions, architecture.frames
        self.images = (
            points(*given, familiar_only=architecture.familiar_colours)
            if architecture.keypoints
            else ImageEncoder(*given)
        )
        # Keypoints are like a state, and get a hidden layer as one does.
        pointed = architecture.keypoints and self.images.size
        self.points = _linear(self.images.size, architecture.encoder_width) if pointed else None
        self.keys = self.images.keys
        self.picture_size = features = architecture.encoder_width if pointed else self.images.size
        features += architecture.encoder_width if self.vector_size else 0
        self.head = _linear(features, architecture.latent, kind=Head)
        self.simplices = SimNorm(architecture.latent)

    def forward(self, vector: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        return self.join(vector, self.pictures(images) if self.keys else None)

    def pictures(self, images: Mapping[str, Tensor]) -> Tensor:
        features = torch.cat(self.images(images), dim=-1)
        return features if self.points is None else activate(self.points(features), self.activation)

    def join(self, vector: Tensor, pictures: Tensor | None) -> Tensor:
        features = [] if pictures is None else [pictures]
        if self.vectors is not None:
            features.append(activate(self.vectors(self.normaliser(vector)), self.activation))
        return self.simplices(self.head(torch.cat(features, dim=-1)))


class Sample(NamedTuple):
    action: Tensor  # as the env would execute it
    log_density: Tensor  # before the tanh
    mode: Tensor  # the action without noise


class Prior(nn.Module):
    """The policy that proposes actions to the planner, and acts when there is no time to plan."""

    def __init__(self, spec: TaskSpec, architecture: Tdmpc2Architecture, latent: int) -> None:
        super().__init__()
        size = 2 * spec.action_size
        self.network = Network(latent, architecture.hidden, size, architecture.activation)
        self.quantise = Quantiser(spec.action)

    def forward(self, z: Tensor, noise: Tensor) -> Sample:
        (mean, spread), (low, high) = self.network(z).chunk(2, dim=-1), LOG_STD_RANGE
        log_std = low + (high - low) / 2 * (spread.tanh() + 1)
        log_density = (-0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
        return Sample(self.quantise((mean + log_std.exp() * noise).tanh()), log_density, mean.tanh())


class WorldModel(nn.Module):
    """The paper's five components: z = encode(s), z' = next(z, a), reward(z, a), Q(z, a) and pi(z).

    `reward` and `Q` give logits over `bins`.
    """

    def __init__(self, spec: TaskSpec, architecture: Tdmpc2Architecture) -> None:
        super().__init__()
        self.latent_size = latent = self.latent_parts(spec, architecture)
        inputs, hidden, activation = latent + spec.action_size, architecture.hidden, architecture.activation
        self.reward = Network(inputs, hidden, architecture.bins, activation, head_std=0)
        self.Q = Critics(inputs, architecture)
        self.termination = None
        if architecture.termination:
            self.termination = Network(latent, [max(1, hidden[0] // 2)], 1, activation)
            nn.init.constant_(self.termination.head.bias, INITIAL_TERMINATION_LOGIT)
        self.pi = Prior(spec, architecture, latent)
        self.bins = TwoHot(architecture.bins, BIN_LIMIT, raw=False)
        # The peak force of a step, in soft limits. It is fitted to lean high.
        self.force = (
            Network(inputs, hidden[:1], 1, activation, head_std=0) if architecture.soft_force_n else None
        )

    def latent_parts(self, spec: TaskSpec, architecture: Tdmpc2Architecture) -> int:
        """Makes the encoder and the dynamics, and gives the latent's size."""
        latent = architecture.latent
        self.encoder = Encoder(spec, architecture)
        network = Network(latent + spec.action_size, architecture.hidden, latent, architecture.activation)
        self.dynamics = nn.Sequential(network, SimNorm(latent))
        return latent

    def encode(self, vector: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        return self.encoder(vector, images)

    def next(self, z: Tensor, action: Tensor) -> Tensor:
        return self.dynamics(torch.cat([z, action], dim=-1))

    def roll_out(
        self, first: Tensor, actions: Tensor, encoded: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The latents that the heads learn from, `first` among them, and the consistency loss."""
        rollout = [first]
        for action in actions.unbind():
            rollout.append(self.next(rollout[-1], action))
        z = torch.stack(rollout)
        return z, consistency_loss(z[1:], encoded, valid)

    def excess_force(self, z: Tensor, action: Tensor, allowed: float = 1.0) -> Tensor:
        """By how much the step is predicted to pass what is allowed, both in soft limits."""
        assert self.force is not None
        return (self.force(z, action).squeeze(-1) - allowed).relu()

    def force_charge(self, z: Tensor, action: Tensor, allowed: float = 1.0) -> Tensor | float:
        """For a planner."""
        return 0.0 if self.force is None else FORCE_CHARGE * self.excess_force(z, action, allowed)
