"""MR.Q: TD3 on embeddings that are trained to predict the next one and the reward. TCRL is an option.

MR.Q: Fujimoto et al. 2025, "Towards General-Purpose Model-Free Reinforcement Learning".
The policy is an ordinary one, whose first layers are the state's encoder, so it exports as any other.
"""

import copy
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from robotrl.agents.losses import cloning_loss, smoothed
from robotrl.agents.off_policy import OffPolicyAgent
from robotrl.agents.protocols import Schedule, Setup
from robotrl.agents.settings import Few, OffPolicySettings
from robotrl.agents.td3 import td_target
from robotrl.compile.stages import UpdateRng, staged
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.core.batch import Batch, BatchSize, Metrics
from robotrl.core.errors import UserError
from robotrl.nn.networks import EnsembleMlp, Head, Mlp
from robotrl.nn.optimiser import Adam, polyak_update
from robotrl.nn.value_losses import HlGauss
from robotrl.policies.composed import Width
from robotrl.policies.mlp import MlpPolicy

REWARD_WEIGHT = TERMINATION_WEIGHT = 0.1
REWARD_BINS, LARGEST_REWARD = 33, 10.0  # the largest reward so far is scaled to this
TARGET_NOISE, TARGET_NOISE_CLIP = 0.2, 0.3
# A young critic drives the actor into tanh's flat ends, and the paper's 1e-5 is too weak to bring it back.
RAW_ACTION_WEIGHT = 1e-2
# The paper's 1, for values that are a twentieth the size of its own. It is also the priorities' floor.
HUBER_THRESHOLD = 0.05
CONTRASTIVE_WEIGHT = CONTRASTIVE_TEMPERATURE = 0.1


def consistency_errors(predicted: Tensor, actual: Tensor, cosine: bool) -> Tensor:
    """mean (z - z')^2 to the target encoder's next embedding: MR.Q's dynamics loss. TCRL's is 2 - 2 cos."""
    if cosine:
        return 2 - 2 * nn.functional.cosine_similarity(predicted, actual, dim=-1)
    return (predicted - actual).square().mean(-1)


def contrastive_errors(predicted: Tensor, actual: Tensor) -> Tensor:
    """DR.Q's InfoNCE: a prediction must pick its embedding out of the batch. Both: (batch, time, size)."""
    first, second = (nn.functional.normalize(x, dim=-1).transpose(0, 1) for x in (predicted, actual))
    scores = first @ second.mT / CONTRASTIVE_TEMPERATURE
    return (scores.logsumexp(-1) - (first * second).sum(-1) / CONTRASTIVE_TEMPERATURE).T


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """L = mean Huber(Q_i(z_sa) - y), where y is TD3's target: MR.Q's value loss."""
    errors = (q - target).abs()
    near = errors.clamp(max=HUBER_THRESHOLD)
    return (near * (errors - near / 2)).mean()


def actor_loss(q: Tensor, raw_action: Tensor) -> Tensor:
    """L = -mean_i Q_i(z_sa) + lambda mean u^2, at the action a = tanh(u): MR.Q's policy loss."""
    return RAW_ACTION_WEIGHT * raw_action.square().mean() - q.mean()


@dataclass(frozen=True, kw_only=True)
class MrqSettings(OffPolicySettings):
    """TD3 on features that a one-step model shapes."""

    # The widths of the state's encoder. The last is the embedding's size.
    embedding: tuple[Width, ...] = (128, 128)
    # The width of each layer on top of an embedding.
    hidden: tuple[Width, ...] = (128, 128)
    # Samples in each update.
    batch_size: BatchSize = 128
    # Adam's step size for the encoder and the model.
    encoder_learning_rate: Positive = 3e-4
    # Decisions with uniform actions before the first update, if there are no demonstrations.
    warmup_steps: Count = 500
    # Steps that the model is unrolled, and that a return spans.
    horizon: Few = 3
    # How a predicted embedding is compared with the real one. cosine is TCRL.
    consistency: Literal["mse", "cosine"] = "mse"
    # DR.Q: a predicted embedding must also be told apart from the others in its batch.
    contrastive: bool = False
    # DR.Q: a step's priority falls by a factor e in this many steps, down to a tenth. With 0 it stays.
    fade_steps: Count = 0
    # Updates between copies of all networks to their targets.
    target_interval: PositiveCount = 50
    # Steps are replayed in proportion to their error to this power.
    priority_exponent: Fraction = 0.4
    # The deviation of the noise on an exploring action, whose range is -1 to 1.
    exploration_noise: Fraction = 0.3
    # The weight of cloning the expert's actions, in the actor's loss.
    cloning_weight: NonNegative = 0.3

    FIXED = ("embedding", *OffPolicySettings.FIXED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.embedding and self.hidden) or self.strong_augmentation:
            raise UserError(
                "mrq needs a width in agent.embedding and in agent.hidden, and has no strong_augmentation. "
                "Set them as in [128,128]."
            )
        if self.fade_steps and not self.priority_exponent:
            raise UserError(
                "agent.fade_steps changes priorities, so it needs an agent.priority_exponent above 0."
            )

    def build(self, setup: Setup) -> "Mrq":
        policy = self.mlp_policy(setup.spec, hidden=(*self.embedding, *self.hidden), noise_after_tanh=True)
        return Mrq(self, setup, policy).to(setup.device)


class Networks(nn.Module):
    """All that has a target copy."""

    def __init__(self, policy: Mlp, settings: MrqSettings, actions: int) -> None:
        super().__init__()
        self.policy, self._split, self._actions = policy, len(settings.embedding), actions
        size = settings.embedding[-1]
        self.state_action = Mlp(size + actions, settings.hidden[:1], size, layer_norm=True)
        self.critic = EnsembleMlp(2, size, settings.hidden, 1, layer_norm=True)

    def encoder(self) -> nn.Module:
        return nn.ModuleList([*list(self.policy.hidden)[: self._split], self.state_action])

    def actor(self) -> nn.Module:
        return nn.ModuleList([*list(self.policy.hidden)[self._split :], self.policy.head])

    def embed(self, state: Tensor) -> Tensor:
        embedding: Tensor = self.policy.features(state, layers=slice(self._split))
        return embedding

    def join(self, embedding: Tensor, action: Tensor) -> Tensor:
        return self.state_action(torch.cat([embedding, action], dim=-1))

    def raw_action(self, embedding: Tensor) -> Tensor:
        features = self.policy.features(embedding, layers=slice(self._split, None))
        return self.policy.head(features)[:, : self._actions]


class Mrq(OffPolicyAgent):
    policy: MlpPolicy

    def __init__(self, settings: MrqSettings, setup: Setup, policy: MlpPolicy) -> None:
        super().__init__(settings, setup, policy, window=settings.horizon, hyper=("cloning_weight",))
        assert isinstance(policy.network, Mlp)
        self.settings, self.online = settings, Networks(policy.network, settings, policy.output_size)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        # Linear, so that what it predicts is linear in the embedding that the critics see.
        self.model = Head(settings.embedding[-1], settings.embedding[-1] + REWARD_BINS + 1)
        self.reward_bins = HlGauss(REWARD_BINS, LARGEST_REWARD)
        representation = self.with_vision(self.online.encoder(), self.model)
        self.encoder_adam = Adam(representation, settings.encoder_learning_rate)
        self.critic_adam = Adam(self.online.critic, settings.learning_rate, clip_norm=20.0)
        self.actor_adam = Adam(self.online.actor(), settings.learning_rate)
        self.rng = UpdateRng(setup.seed, setup.device)
        self.pin_exploration(lambda: settings.exploration_noise, policy.network)
        if setup.has_demonstrations:
            self.schedule = Schedule(settings.update_ratio)
        self.sampling = replace(
            self.sampling,
            # Encoding every frame of a window would cost several times as much.
            endpoints_only=bool(setup.spec.cameras),
            priority_exponent=settings.priority_exponent,
            priority_floor=HUBER_THRESHOLD,
            fade_steps=settings.fade_steps,
        )

    def update(self, batch: Batch) -> Metrics:
        if self.rng.tick() % self.settings.target_interval == 0:
            polyak_update(self.target, self.online, 1.0)
        noise = self.rng.normal((self.settings.batch_size, self.policy.output_size))
        metrics = self.update_networks(self.images.augmented(batch), noise)
        self.td_errors = metrics.pop("td_errors")
        return metrics

    def model_losses(self, batch: Batch, embedding: Tensor, later: Tensor) -> Metrics:
        """`later` has the target's embeddings of the window's last observations, as (batch, time, size)."""
        predictions = []
        for action in batch.actions.unbind(1):
            predictions.append(self.model(self.online.join(embedding, action)))
            embedding = predictions[-1][:, : later.shape[2]]
        predicted, logits, ending = torch.stack(predictions, 1).split([later.shape[2], REWARD_BINS, 1], -1)
        predicted, valid = predicted[:, -later.shape[1] :], batch.valid
        errors = consistency_errors(predicted, later, self.settings.consistency == "cosine")
        if self.settings.contrastive:
            errors = errors + CONTRASTIVE_WEIGHT * contrastive_errors(predicted, later)
        scaled = batch.rewards * LARGEST_REWARD / self.reward_scale.largest.clamp(min=1e-8)
        return {
            "consistency_loss": (errors * valid[:, -later.shape[1] :]).sum(1).mean(),
            "reward_loss": (self.reward_bins.loss(logits, scaled) * valid).sum(1).mean(),
            "termination_loss": ((ending.squeeze(-1) - batch.terminated).square() * valid).sum(1).mean(),
        }

    @staged
    def update_networks(self, augmented: Batch, noise: Tensor) -> Metrics:
        batch, online, slow = self.images.encoded(augmented), self.online, self.target
        states, quantise = self.policy.normaliser(batch.state), self.policy.quantise
        embedding = online.embed(states[:, 0])
        with torch.no_grad():
            later = slow.embed(states[:, 1:])
            action = smoothed(slow.raw_action(later[:, -1]).tanh(), TARGET_NOISE * noise, TARGET_NOISE_CLIP)
            next_q = slow.critic(slow.join(later[:, -1], quantise(action))).squeeze(-1)
            target = td_target(*self.n_step(batch), next_q)
        losses = self.model_losses(batch, embedding, later)
        total = losses["consistency_loss"] + REWARD_WEIGHT * losses["reward_loss"]
        self.encoder_adam.minimise(total + TERMINATION_WEIGHT * losses["termination_loss"])

        embedding = embedding.detach()  # values never train the encoder
        q = online.critic(online.join(embedding, batch.actions[:, 0]).detach()).squeeze(-1)
        losses["critic_loss"] = critic_loss(q, target)
        self.critic_adam.minimise(losses["critic_loss"])

        raw = online.raw_action(embedding)
        loss = actor_loss(online.critic(online.join(embedding, quantise(raw.tanh()))), raw)
        losses["actor_loss"] = loss + self.hyper["cloning_weight"] * cloning_loss(raw.tanh(), batch)
        self.actor_adam.minimise(losses["actor_loss"])
        self.end_warmup()
        errors = (q - target).abs().amax(0)
        return losses | {"q": q.mean(), "refused_updates": self.critic_adam.refused, "td_errors": errors}
