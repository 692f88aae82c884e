"""The recurrent state-space model. A latent is its deterministic state, then its stochastic one.

Between steps, a parallel core's cache follows them. No head reads that.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robotrl.core import registry
from robotrl.core.specs import TaskSpec
from robotrl.nn.choices import ChoiceCode
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.encoders.spatial import SpatialEncoder
from robotrl.nn.images import ImageEncoder
from robotrl.nn.normaliser import Normaliser
from robotrl.nn.quantiser import Quantiser
from robotrl_worldmodels.dreamer.layers import Network, activate, keep_magnitude
from robotrl_worldmodels.dreamer.masked import MaskedEncoder
from robotrl_worldmodels.dreamer.parallel_cores import ParallelCore
from robotrl_worldmodels.dreamer.settings import DreamerArchitecture
from robotrl_worldmodels.two_hot import symlog

UNIFORM_SHARE = 0.01


class Categoricals:
    """Logits are flat, with class c of variable v at c * variables + v, which vectorises well."""

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def probabilities(self, logits: Tensor) -> Tensor:
        """(..., classes, variables)"""
        softmax = logits.unflatten(-1, (self.classes, -1)).softmax(-2)
        return (1 - UNIFORM_SHARE) * softmax + UNIFORM_SHARE / self.classes

    def sample(self, logits: Tensor, noise: Tensor | None) -> Tensor:
        """One-hot, with straight-through gradients. `noise` is uniform, or None for the likeliest class."""
        probabilities = self.probabilities(logits)
        classes = torch.arange(self.classes, device=logits.device)[:, None]
        if noise is None:
            chosen = logits.unflatten(-1, (self.classes, -1)).argmax(-2)
        else:
            # A cumulative sum in a form that fuses with its neighbours.
            upto = (probabilities.detach().unsqueeze(-3) * (classes <= classes[:-1, None])).sum(-2)
            chosen = (upto <= noise.unsqueeze(-2)).sum(-2, dtype=torch.float32)
        one_hot = (chosen.unsqueeze(-2) == classes).float()
        if logits.requires_grad:
            one_hot = one_hot + (probabilities - probabilities.detach())
        return one_hot.flatten(-2)

    def kl(self, logits: Tensor, other: Tensor) -> Tensor:
        """KL[logits || other], summed over the variables."""
        first, second = self.probabilities(logits), self.probabilities(other)
        return (first * (first.log() - second.log())).sum((-2, -1))


class Encoder(nn.Module):
    def __init__(self, spec: TaskSpec, architecture: DreamerArchitecture) -> None:
        super().__init__()
        self.vector_size = spec.vector_size("policy")
        self.normaliser = Normaliser(self.vector_size)
        self.vectors = Network(self.vector_size, architecture.hidden) if self.vector_size else None
        if self.vectors is not None:
            keep_magnitude(self.vectors.hidden[0])
        self.images: ImageEncoder
        if architecture.keypoints:
            kind = SpatialEncoder if architecture.moving_scene else KeypointEncoder
            self.images = kind(
                spec, architecture.convolutions, 1, familiar_only=architecture.familiar_colours
            )
        else:
            maps = MaskedEncoder if architecture.objective == "masked" else ImageEncoder
            self.images = maps(spec, architecture.convolutions)
        self.size = self.images.size + (architecture.hidden[-1] if self.vector_size else 0)

    def squash(self, vector: Tensor) -> Tensor:
        """The form in which a vector is both read and reconstructed."""
        return symlog(self.normaliser(vector))

    def pictures(self, images: Mapping[str, Tensor]) -> Tensor:
        return torch.cat(self._of_cameras(images), dim=-1)

    def _of_cameras(self, images: Mapping[str, Tensor]) -> list[Tensor]:
        if isinstance(self.images, KeypointEncoder):
            return [symlog(part) for part in self.images({key: x[:, None] for key, x in images.items()})]
        return [activate(part) for part in self.images(images)]

    def forward(self, vector: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        features = self._of_cameras(images)
        if self.vectors is not None:
            features.append(self.vectors(self.squash(vector)))
        return torch.cat(features, dim=-1)


class RSSM(nn.Module):
    """deter_t = core(deter_t-1, stoch_t-1, a_t-1), and stoch_t is drawn from the posterior or the prior."""

    def __init__(self, spec: TaskSpec, architecture: DreamerArchitecture, embedding_size: int) -> None:
        super().__init__()
        width, self.deter_size = architecture.hidden[0], architecture.memory
        self.stoch_size = architecture.variables * architecture.classes
        self.size = self.deter_size + self.stoch_size
        self.stoch, self.quantise = Categoricals(architecture.classes), Quantiser(spec.action)
        self.code = ChoiceCode(spec.action)
        core = registry.load("core", architecture.core)
        self.core = core(self.deter_size, self.stoch_size, self.code.size, width)
        self.parallel = isinstance(self.core, ParallelCore)
        self.carried_size = self.size + (self.core.cache_size if self.parallel else 0)
        self.posterior = Network(
            self.deter_size * (not self.parallel) + embedding_size, [width], self.stoch_size
        )
        self.prior = Network(self.deter_size, [width] * 2, self.stoch_size)

    def observe(
        self, latent: Tensor, action: Tensor, follows: Tensor, embedding: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The next latent and its logits. `follows` is (rows, 1), and zero at a first observation."""
        deter, *cache = self._advance(follows * latent, follows * action)
        logits = self.posterior(embedding if self.parallel else torch.cat([deter, embedding], dim=-1))
        return torch.cat([deter, self.stoch.sample(logits, noise), *cache], dim=-1), logits

    def imagine(self, latent: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        """The next latent, with no observation."""
        deter, *cache = self._advance(latent, action)
        return torch.cat([deter, self.stoch.sample(self.prior(deter), noise), *cache], dim=-1)

    def scan(
        self, start: Tensor, actions: Tensor, follows: Tensor, embeddings: Tensor, noise: Tensor, last: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`observe` at all times at once: the latents, their logits, and the `last` ones with caches."""
        logits = self.posterior(embeddings)
        stoch = self.stoch.sample(logits, noise)
        before = follows * torch.cat([start[None, :, self.deter_size : self.size], stoch[:-1]])
        coded = self._coded((follows * actions).flatten(0, 1)).unflatten(0, actions.shape[:2])
        deter, caches = self.core.scan(start[:, self.size :], before, coded, follows, last)
        latents = torch.cat([deter, stoch], dim=-1)
        return latents, logits, torch.cat([latents[-last:], caches], dim=-1)

    def _advance(self, latent: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        """The next deterministic state, and the cache if there is one."""
        stoch, coded = latent[:, self.deter_size : self.size], self._coded(action)
        if self.parallel:
            return tuple(self.core(latent[:, self.size :], stoch, coded))
        return (self.core(latent[:, : self.deter_size], stoch, coded),)

    def _coded(self, action: Tensor) -> Tensor:
        """Clipped and quantised as the env would. An episode's first, all zeros, stays so."""
        return self.code(self.quantise(action.clamp(-1, 1)) * (action != 0))
