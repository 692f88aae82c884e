"""Soft actor-critic with prior data (RLPD), a critic ensemble (REDQ) and a cloning term.

With the extras switched off, as the `sac` preset does, this is plain SAC.
"""

import copy
import math
from dataclasses import dataclass
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from robotrl.agents.contracts import Metrics, Schedule, Setup
from robotrl.agents.mlp_policy import HistoryLength, MlpArchitecture, Width
from robotrl.agents.networks import EnsembleMlp, Normaliser
from robotrl.agents.optimiser import Adam, follow
from robotrl.agents.returns import RewardScale, default_discount, n_step_return
from robotrl.agents.sight import FIXED_BY_EYES, Sight, SightSettings, build_policy
from robotrl.agents.stages import Clockwork, Stage
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.data.batch import Batch, BatchSize, Sampling
from robotrl.errors import UserError
from robotrl.spec import Array

Few = Annotated[int, msgspec.Meta(ge=1, le=100)]


@dataclass(frozen=True)
class RlpdSettings(SightSettings):
    hidden: tuple[Width, ...] = (256, 256)
    layer_norm: bool = True
    action_history: HistoryLength = 0
    critics: Few = 2
    target_critics: Few = 2
    use_privileged: bool = True
    normalise_observations: bool = True
    normalise_rewards: bool = True
    batch_size: BatchSize = 256
    learning_rate: Positive = 1e-3
    update_ratio: NonNegative = 2.0
    actor_interval: PositiveCount = 2
    warmup_steps: Count = 100
    pretrain_updates: Count = 500
    n_step: Few = 3
    discount: Fraction | None = None
    target_rate: Fraction = 0.01
    initial_temperature: Positive = 0.01
    entropy_per_action: float = -0.5
    entropy_in_target: bool = False
    pessimistic_actor: bool = False
    prior_share: Fraction = 0.5
    intervention_share: Fraction | None = None
    cloning_weight: NonNegative = 0.3
    # Of cloning, in the loss that trains the image encoder. With 0 only the critic trains it.
    encoder_cloning_weight: NonNegative = 0.0

    FIXED = (
        "hidden",
        "layer_norm",
        "action_history",
        "critics",
        "normalise_observations",
        "normalise_rewards",
        "initial_temperature",
        "use_privileged",
        *FIXED_BY_EYES,
    )

    def __post_init__(self) -> None:
        if self.target_critics > self.critics:
            raise UserError(
                f"agent.target_critics={self.target_critics} are drawn from only agent.critics="
                f"{self.critics}. Lower the first or raise the second."
            )

    def build(self, setup: Setup) -> "Rlpd":
        return Rlpd(self, setup)


class Rlpd(nn.Module):
    def __init__(self, settings: RlpdSettings, setup: Setup) -> None:
        super().__init__()
        spec = setup.spec
        self.settings = settings
        self.discount = default_discount(spec) if settings.discount is None else settings.discount
        self.schedule = (
            Schedule(settings.update_ratio, 0, settings.pretrain_updates)
            if setup.has_demonstrations and settings.pretrain_updates
            else Schedule(settings.update_ratio, settings.warmup_steps)
        )

        architecture = MlpArchitecture(settings.hidden, settings.layer_norm, settings.action_history)
        self.policy = build_policy(spec, architecture, settings)
        self._privileged = spec.vector_size("privileged") * settings.use_privileged
        self.privileged_normaliser = Normaliser(self._privileged)
        self.reward_scale = RewardScale(self.discount)
        inputs = self.policy.input_size + self._privileged + spec.action_size
        self.critic = EnsembleMlp(settings.critics, inputs, settings.hidden, 1, settings.layer_norm)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.temperature = nn.ParameterDict({"log": torch.tensor(math.log(settings.initial_temperature))})
        self.critic_adam = Adam(self._critic_and_eyes(), settings.learning_rate)
        self.actor_adam = Adam(self.policy.network, settings.learning_rate)
        self.temperature_adam = Adam(self.temperature, settings.learning_rate)
        self.to(setup.device)

        self.clockwork = Clockwork(setup.seed, setup.device)
        self.sight = Sight(settings, self.policy, setup)
        self.sampling = Sampling(
            settings.batch_size,
            settings.n_step,
            True,
            settings.prior_share,
            settings.intervention_share,
            action_history=settings.action_history,
            **self.sight.sampling,
        )
        self._critic_stage = Stage(self, self._train_critic, setup.compiled)
        self._actor_stage = Stage(self, self._train_actor, setup.compiled)

    def observe(self, vectors: Array, rewards: Array) -> None:
        if self.settings.normalise_rewards:
            self.reward_scale.observe(rewards)
        if self.settings.normalise_observations:
            size = self.policy.observation_size
            self.policy.normaliser.observe(vectors[:, :size])
            self.privileged_normaliser.observe(vectors[:, size : size + self._privileged])

    def update(self, batch: Batch) -> Metrics:
        settings, clockwork = self.settings, self.clockwork
        shape = (settings.batch_size, self.policy.spec.action_size)
        some = settings.target_critics < settings.critics
        subset = [clockwork.subset(settings.target_critics, of=settings.critics)] if some else []
        metrics = self._critic_stage(self.sight.augmented(batch), clockwork.normal(shape), *subset)
        batch = batch._replace(state=metrics.pop("seen", batch.state), images={})
        if clockwork.tick() % settings.actor_interval == 0:
            metrics |= self._actor_stage(batch, clockwork.normal(shape))
        return metrics

    def _critic_and_eyes(self) -> nn.Module:
        return nn.ModuleList([self.critic, *self.policy.eyes_if_any()])

    def _critic_input(self, batch: Batch, time: int, action: Tensor) -> Tensor:
        state = self.policy.normaliser(batch.state[:, time])
        privileged = self.privileged_normaliser(batch.privileged[:, time, : self._privileged])
        return torch.cat([state, privileged, action], dim=-1)

    def _train_critic(self, augmented: Batch, noise: Tensor, members: Tensor | None = None) -> Metrics:
        settings, batch = self.settings, self.sight.seen(augmented)
        with torch.no_grad():
            action, log_density, _ = self.policy.sample(batch.state[:, -1], noise)
            value = self.target(self._critic_input(batch, -1, action), members).amin(0).squeeze(-1)
            if settings.entropy_in_target:
                value = value - self.temperature["log"].exp() * log_density
            reward, weight = n_step_return(batch.rewards, batch.terminated, batch.valid, self.discount)
            goal = self.reward_scale.factor * reward + weight * value
        inputs = [self._critic_input(x, 0, batch.actions[:, 0]) for x in self.sight.views(augmented, batch)]
        q = self.critic(torch.cat(inputs)).squeeze(-1)
        total = loss = (q - goal.repeat(len(inputs))).square().mean()
        if augmented.images and settings.encoder_cloning_weight:
            mode = self.policy(batch.state[:, 0])[0].tanh()
            total = loss + settings.encoder_cloning_weight * cloning_loss(mode, batch)
        self.critic_adam.minimise(total, self._critic_and_eyes())
        follow(self.target, self.critic, settings.target_rate)
        metrics = {"critic_loss": loss, "q": q.mean(), "refused_updates": self.critic_adam.refused}
        return metrics | {"seen": batch.state} if augmented.images else metrics

    def _train_actor(self, batch: Batch, noise: Tensor) -> Metrics:
        settings = self.settings
        temperature = self.temperature["log"].detach().exp()
        action, log_density, mode = self.policy.sample(batch.state[:, 0], noise)
        q = self.critic(self._critic_input(batch, 0, action)).squeeze(-1)
        q = q.min(0).values if settings.pessimistic_actor else q.mean(0)
        cloning = cloning_loss(mode, batch)
        loss = (temperature * log_density - q).mean() + settings.cloning_weight * cloning
        self.actor_adam.minimise(loss, self.policy.network)

        entropy = -log_density.detach().mean()
        surplus = entropy - settings.entropy_per_action * action.shape[-1]
        self.temperature_adam.minimise(self.temperature["log"] * surplus, self.temperature)
        self.policy.explores_uniformly.fill_(False)
        return {"actor_loss": loss, "cloning_loss": cloning, "entropy": entropy, "temperature": temperature}


def cloning_loss(mode: Tensor, batch: Batch) -> Tensor:
    errors = (mode - batch.actions[:, 0]).square().sum(-1)
    return (errors * batch.prior).sum() / batch.prior.sum().clamp(min=1)
