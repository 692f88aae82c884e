"""Behaviour cloning: the baseline that reinforcement learning has to beat."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robotrl.agents.image_pipeline import ImagePipeline
from robotrl.agents.protocols import Agent, Schedule, Setup
from robotrl.agents.settings import ModelFreeSettings
from robotrl.compile.stages import staged
from robotrl.config.settings import Count, Fraction, Positive
from robotrl.core.batch import Batch, Metrics, Sampling
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl.nn.optimiser import Adam
from robotrl.policies.composed import HistoryLength
from robotrl.policies.heads import LOG_STD_RANGE
from robotrl.policies.mlp import MlpPolicy


def actor_loss(mode: Tensor, action: Tensor) -> Tensor:
    """L = mean |pi(s) - a|^2: the likelihood of the expert's action under a Gaussian of fixed deviation.

    For a categorical part it is the Brier score of its probabilities.
    """
    return (mode - action).square().sum(-1).mean()


@dataclass(frozen=True, kw_only=True)
class BcSettings(ModelFreeSettings):
    """Behaviour cloning on demonstrations and interventions."""

    # Normalise each hidden layer.
    layer_norm: bool = True
    # How many of the last executed actions the policy sees.
    action_history: HistoryLength = 0
    # Adam's step size.
    learning_rate: Positive = 3e-4
    # Updates on the demonstrations before the first step.
    pretrain_updates: Count = 2000
    # The share of each batch from interventions. Unset, all expert steps are equally likely.
    intervention_share: Fraction | None = None

    FIXED = ("layer_norm", "action_history", *ModelFreeSettings.FIXED)
    NEEDS_REWARDS = False
    MAKES_CHOICES = True

    def build(self, setup: Setup) -> "Bc":
        if not setup.has_demonstrations:
            raise UserError(
                "agent=bc learns only from demonstrations. Run `robotrl record`, and set demos=DIR."
            )
        policy = self.mlp_policy(setup.spec, self.layer_norm, True, action_history=self.action_history)
        return Bc(self, setup, policy).to(setup.device)


class Bc(Agent):
    policy: MlpPolicy

    def __init__(self, settings: BcSettings, setup: Setup, policy: MlpPolicy) -> None:
        super().__init__(setup)
        self.policy, self.images = policy, ImagePipeline(settings, policy.encoder.vision, setup)
        # Cloning has nothing to gain from exploring, so the deviation is pinned at its floor.
        policy.explores_uniformly.fill_(False)
        policy.pin_deviation(LOG_STD_RANGE[0])
        self.adam = Adam(nn.ModuleList([policy.network, *self.images.encoders]), settings.learning_rate)
        self.schedule = Schedule(settings.update_ratio, pretrain_updates=settings.pretrain_updates)
        self.sampling = Sampling(
            settings.batch_size,
            endpoints_only=True,
            prior_share=1.0,
            experts_only=True,
            intervention_share=settings.intervention_share,
            action_history=settings.action_history,
            **self.images.sampling,
        )

    def observe(self, vectors: Array, rewards: Array) -> None:
        self.policy.normaliser.observe(vectors[:, : self.policy.observation_size])

    def update(self, batch: Batch) -> Metrics:
        return self.update_actor(self.images.augmented(batch, times=1))

    @staged
    def update_actor(self, batch: Batch) -> Metrics:
        states = torch.stack(
            [view.state[:, 0] for view in self.images.views(batch, self.images.encoded(batch))]
        )
        loss = actor_loss(self.policy.mode(states), self.policy.coded(batch.actions[:, 0]))
        self.adam.minimise(loss)
        return {"cloning_loss": loss, "refused_updates": self.adam.refused}
