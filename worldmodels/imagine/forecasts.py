"""Open-loop predictions: a model sees an episode up to one step, and after that only its actions."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from robotrl.core.observations import policy_vector
from robotrl.nn.images import stack_frames
from robotrl.policies.protocols import Policy
from robotrl.storage.episodes import Episode, unit_actions
from robotrl_worldmodels.dreamer.policy import DreamerPolicy
from robotrl_worldmodels.sindy.equations import Rollout
from robotrl_worldmodels.sindy.policy import SindyPolicy
from robotrl_worldmodels.tdmpc2.policy import Tdmpc2Policy
from robotrl_worldmodels.two_hot import symexp

# A recurrent model needs a few frames to tell how things move.
CONTEXT = 5
STARTS_PER_EPISODE = 64
Quantities = dict[str, Tensor]


class Forecaster(Protocol):
    def observe(self, vectors: Tensor, images: Quantities, actions: Tensor) -> tuple[Tensor, Quantities]:
        """The latent at each observation of an episode, and the truth of all that `imagine` predicts."""

    def imagine(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Quantities]: ...


class Tdmpc2Forecaster:
    """There is no decoder, so the truth is the encoder's latent."""

    def __init__(self, policy: Tdmpc2Policy) -> None:
        self._model, self._frames = policy.model, policy.architecture.frames

    def observe(self, vectors: Tensor, images: Quantities, actions: Tensor) -> tuple[Tensor, Quantities]:
        times = torch.arange(1 - self._frames, len(vectors)).clamp(min=0)
        stacks = {key: stack_frames(frames[times], self._frames) for key, frames in images.items()}
        latents = self._model.encode(vectors, stacks)
        return latents, {"latent": latents}

    def imagine(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Quantities]:
        model, z = self._model, self._model.next(latent, action)
        return z, {"latent": z, "reward": model.bins.decode(model.reward(latent, action))}


class DreamerForecaster:
    def __init__(self, policy: DreamerPolicy) -> None:
        self._policy, self._encoder = policy, policy.encoder

    def observe(self, vectors: Tensor, images: Quantities, actions: Tensor) -> tuple[Tensor, Quantities]:
        rssm, follows = self._policy.rssm, torch.ones(1, 1)
        latents, executed = (
            [torch.zeros(1, rssm.carried_size)],
            torch.cat([torch.zeros_like(actions[:1]), actions]),
        )
        for action, embedding in zip(executed, self._encoder(vectors, images), strict=True):
            latents.append(rssm.observe(latents[-1], action[None], follows, embedding[None], None)[0])
        truth = {f"camera {key}": images[key] / 255 for key in self._policy.heads.image_keys}
        if self._encoder.vector_size:
            truth["state"] = self._encoder.normaliser(vectors)
        return torch.cat(latents[1:]), truth

    def imagine(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Quantities]:
        heads, carried = self._policy.heads, self._policy.rssm.imagine(latent, action, None)
        latent, decoders = (
            carried[:, : self._policy.rssm.size],
            zip(heads.image_keys, heads.images, strict=True),
        )
        predicted = {f"camera {key}": decoder(latent) for key, decoder in decoders}
        if heads.vectors is not None:
            predicted["state"] = symexp(heads.vectors(latent))
        return carried, predicted | {"reward": heads.reward_and_cont(latent)[0]}


class SindyForecaster:
    def __init__(self, policy: SindyPolicy) -> None:
        self._model = Rollout(policy.equations)

    def observe(self, vectors: Tensor, images: Quantities, actions: Tensor) -> tuple[Tensor, Quantities]:
        return vectors.double(), {"state": vectors}

    def imagine(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Quantities]:
        state, reward, _ = self._model.advance(latent, action)
        return state, {"state": state, "reward": reward}


def forecaster(policy: Policy) -> Forecaster | None:
    if isinstance(policy, SindyPolicy):
        return SindyForecaster(policy)
    if isinstance(policy, Tdmpc2Policy):
        return Tdmpc2Forecaster(policy)
    return DreamerForecaster(policy) if isinstance(policy, DreamerPolicy) else None


class Forecast:
    """Of one episode."""

    @torch.no_grad()
    def __init__(self, model: Forecaster, policy: Policy, episode: Episode) -> None:
        spec, observed = policy.spec, episode.observations
        self._model, self.steps = model, len(episode)
        self.first = max(1, min(CONTEXT, self.steps // 2))
        self._actions = torch.tensor(unit_actions(spec, episode))
        vectors = torch.from_numpy(policy_vector(spec, observed, self.steps + 1))
        images = {camera.key: torch.from_numpy(observed[camera.key]) for camera in spec.cameras}
        self._latents, truth = model.observe(vectors, images, self._actions)
        rewards = torch.tensor(np.nan_to_num(episode.rewards), dtype=torch.float32)
        self.truth = truth | {"reward": torch.cat([rewards[:1], rewards])}

    @torch.no_grad()
    def open_loop(self, starts: Tensor, horizon: int) -> Iterator[tuple[Tensor, Quantities]]:
        """For each step ahead, the starts that the episode lasts long enough for, and their predictions."""
        latent = self._latents[starts]
        for ahead in range(horizon):
            lasts = starts + ahead < self.steps
            if not lasts.any():
                return
            starts = starts[lasts]
            latent, predicted = self._model.imagine(latent[lasts], self._actions[starts + ahead])
            yield starts, predicted


def errors_by_horizon(forecasts: Iterable[Forecast], horizon: int) -> dict[str, dict[str, list[float]]]:
    """Root mean square errors of the model, and of a baseline which says that nothing changes."""
    squares: dict[str, np.ndarray] = {}
    counts = np.zeros(horizon)
    for forecast in forecasts:
        stride = -(-forecast.steps // STARTS_PER_EPISODE)
        spaced = torch.arange(forecast.first, forecast.steps, stride)
        for ahead, (starts, predicted) in enumerate(forecast.open_loop(spaced, horizon)):
            counts[ahead] += len(starts)
            for name, truth in forecast.truth.items():
                later = truth[starts + ahead + 1]
                means = [float((guess - later).square().mean()) for guess in (predicted[name], truth[starts])]
                squares.setdefault(name, np.zeros((horizon, 2)))[ahead] += len(starts) * np.array(means)
    reached = counts > 0
    roots = {name: np.sqrt(total[reached] / counts[reached, None]) for name, total in squares.items()}
    return {
        name: {"model": rms[:, 0].tolist(), "unchanged": rms[:, 1].tolist()} for name, rms in roots.items()
    }
