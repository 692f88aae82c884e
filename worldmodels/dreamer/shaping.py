"""What the actor is paid besides the task's reward: disagreement, or charges for that and for force."""

import torch
from torch import Tensor, nn

from robotrl.compile.stages import HyperParams
from robotrl.nn.networks import EnsembleMlp
from robotrl_worldmodels.dreamer.settings import DreamerSettings
from robotrl_worldmodels.parts import update_average

PLAY_REWARD = 0.1  # of a step with the usual disagreement


class Disagreement(nn.Module):
    """Several priors. They differ where there has been no data (Plan2Explore, MOTO)."""

    usual: Tensor

    def __init__(self, settings: DreamerSettings) -> None:
        super().__init__()
        stoch, self._deter = settings.variables * settings.classes, settings.memory
        self.members = EnsembleMlp(
            settings.ensemble, self._deter, settings.hidden[:1], stoch, layer_norm=True
        )
        self.register_buffer("usual", torch.tensor(1.0))

    def forward(self, latents: Tensor) -> Tensor:
        """As a multiple of that on replayed steps."""
        return (_spread(self._predict(latents)) / self.usual).view(latents.shape[:-1])

    def loss(self, latents: Tensor, probabilities: Tensor) -> Tensor:
        predicted = self._predict(latents)
        update_average(self.usual, _spread(predicted).mean())
        errors = (predicted - probabilities.detach().reshape(predicted.shape[1:])).square().sum(-1)
        # Each member leaves out other sequences, since members that share their data come to agree.
        members, rows = (torch.arange(size, device=errors.device) for size in errors.shape)
        return (errors * (rows % len(members) != members[:, None])).mean()

    def _predict(self, latents: Tensor) -> Tensor:
        return self.members(latents.detach().flatten(0, -2)[:, : self._deter])


def _spread(predicted: Tensor) -> Tensor:
    return predicted.detach().var(0).mean(-1).sqrt()


class Shaping(nn.Module):
    reward_size: Tensor

    def __init__(self, settings: DreamerSettings, explores: bool) -> None:
        super().__init__()
        self._explores = explores
        self.hyper = HyperParams(penalty=settings.uncertainty_penalty, force=settings.force_weight)
        self.disagreement = Disagreement(settings) if settings.ensemble else None
        if self.disagreement:
            self.register_buffer("reward_size", torch.tensor(0.0))

    def note(self, rewards: Tensor) -> None:
        if self.disagreement:
            update_average(self.reward_size, rewards.abs().amax())

    def forward(self, rewards: Tensor, latents: Tensor, force_cost: Tensor | None) -> Tensor:
        if self.disagreement and self._explores:
            rewards = PLAY_REWARD * self.disagreement(latents)
        elif self.disagreement:
            excess = (self.disagreement(latents) - 1).clamp(0, 1)
            rewards = rewards - self.hyper["penalty"] * self.reward_size * excess
        return rewards if force_cost is None else rewards - self.hyper["force"] * force_cost
