"""Soft actor-critic with prior data, a critic ensemble and a cloning term.

RLPD: Ball et al. 2023, "Efficient Online Reinforcement Learning with Offline Data".
SAC: Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications". The `sac` preset is plain SAC.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from robotrl.agents.choice_entropy import ChoiceTemperature
from robotrl.agents.force_cost import ForceConstraint
from robotrl.agents.goal_prediction import GoalPredictor
from robotrl.agents.imitation import Imitation
from robotrl.agents.losses import cloning_loss, taken_chunk
from robotrl.agents.off_policy import OffPolicyAgent
from robotrl.agents.protocols import Schedule, Setup
from robotrl.agents.recovery import Recovery
from robotrl.compile.stages import UpdateRng, staged
from robotrl.core.batch import POTENTIAL, SUCCESS_DELAY, SUCCESS_REWARD, Batch, Metrics
from robotrl.core.specs import PEAK_FORCE, Array
from robotrl.nn.dropout import DropoutMasks
from robotrl.nn.networks import Network
from robotrl.nn.optimiser import Adam, decay_weights, polyak_update, project_weights
from robotrl.nn.value_losses import HlGauss, Squared
from robotrl.policies.based import ProposalPolicy, ResidualPolicy
from robotrl.policies.choice import ChoicePolicy
from robotrl.policies.mlp import MlpPolicy

if TYPE_CHECKING:
    from robotrl.agents.rlpd_settings import RlpdSettings

IMPORTANCE_EXPONENT = 0.4
ValueLoss = Squared | HlGauss


def td_target(
    reward: Tensor, discount: Tensor, next_q: Tensor, entropy_bonus: Tensor | None = None
) -> Tensor:
    """y = r + gamma (min_i Q'_i(s', a') - alpha log pi(a' | s')), with a' ~ pi. RLPD, algorithm 1.

    `reward` and `discount` span n steps. `next_q` is (critics, batch), and `entropy_bonus` is -alpha log pi.
    """
    value = next_q.amin(0)
    return reward + discount * (value if entropy_bonus is None else value + entropy_bonus)


def bounded_target(target: Tensor, achieved: Tensor, most: Tensor) -> Tensor:
    """y <- min(max(y, R), r_max), where R > 0 is the return that followed. Wilcox et al. 2022, MCAC.

    It holds where the only positive reward ends the episode.
    """
    return torch.where(achieved > 0, target.maximum(achieved), target).minimum(most)


def critic_loss(
    value_loss: ValueLoss, outputs: Tensor, target: Tensor, weight: Tensor | None = None
) -> Tensor:
    """L = mean w (Q_i(s, a) - y)^2, or HL-Gauss in place of the square. RLPD, algorithm 1.

    `outputs` is (critics, batch, outputs). `weight` undoes the bias of prioritised replay.
    """
    losses = value_loss.loss(outputs, target)
    return (losses if weight is None else losses * weight).mean()


def actor_loss(q: Tensor, log_density: Tensor, temperature: Tensor, pessimistic: bool = False) -> Tensor:
    """L = mean(alpha log pi(a | s) - mean_i Q_i(s, a)), with a ~ pi. RLPD, algorithm 1. SAC takes min_i."""
    return (temperature * log_density - (q.min(0).values if pessimistic else q.mean(0))).mean()


def temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: Tensor) -> Tensor:
    """L = log alpha (H - H_target). SAC's automatic entropy adjustment, with log alpha in place of alpha."""
    return log_temperature * (entropy - target_entropy)


@dataclass
class Parts:
    """The options that have a state of their own."""

    critic_masks: DropoutMasks | None = None
    actor_masks: DropoutMasks | None = None
    goal: GoalPredictor | None = None
    force: ForceConstraint | None = None
    imitation: Imitation | None = None
    recovery: Recovery | None = None
    choices: ChoiceTemperature | None = None


class Rlpd(OffPolicyAgent):
    policy: MlpPolicy

    def __init__(
        self,
        settings: "RlpdSettings",
        setup: Setup,
        policy: MlpPolicy,
        critic: Network,
        value_loss: ValueLoss,
        parts: Parts,
    ) -> None:
        window = max(settings.n_step, settings.sequence)
        hyper = (
            "target_rate",
            "entropy_per_action",
            "cloning_weight",
            "encoder_cloning_weight",
            "goal_weight",
            "residual_weight",
            "force_weight",
            "weight_decay",
            "cloning_noise",
            "actor_averaging",
        )
        super().__init__(
            settings, setup, policy, window=window, use_privileged=settings.use_privileged, hyper=hyper
        )
        self.settings, self.critic, self.value_loss = settings, critic, value_loss
        self.masks, self.actor_masks, self.goal = parts.critic_masks, parts.actor_masks, parts.goal
        self.force, self.imitation, self.recovery = parts.force, parts.imitation, parts.recovery
        self.choices = parts.choices
        # With averaging, this copy is trained and the policy follows it.
        self.fast_head = copy.deepcopy(policy.head) if settings.actor_averaging else None
        trained = (self.fast_head or policy.head).network
        if settings.exploration == "smooth":
            self.pin_exploration(lambda: settings.exploration_std, policy.network, trained)
        self.normalise_rewards, self.standardise = settings.normalise_rewards, settings.normalise_observations
        policy.normaliser.shares_scale = settings.shared_scale
        self.target = copy.deepcopy(critic).requires_grad_(False)
        self.temperature = nn.ParameterDict({"log": torch.tensor(math.log(settings.initial_temperature))})
        self.critic_adam = Adam(self.with_vision(critic, *filter(None, [self.goal])), settings.learning_rate)
        self.actor_adam = Adam(trained, settings.actor_learning_rate or settings.learning_rate)
        self.temperature_adam = Adam(self.temperature, settings.learning_rate)
        self.rng = UpdateRng(setup.seed, setup.device)
        if setup.has_demonstrations and settings.pretrain_updates:
            self.schedule = Schedule(settings.update_ratio, 0, settings.pretrain_updates)
        self.sampling = replace(
            self.sampling,
            intervention_share=settings.intervention_share,
            priority_exponent=settings.priority_exponent,
            importance_exponent=IMPORTANCE_EXPONENT,
            skip_hesitation=settings.skip_hesitation,
            signals=(PEAK_FORCE,) if settings.soft_force_n else (),
            goals=bool(self.goal),
            successes=settings.bound_targets,
            self_imitation=settings.self_imitation,
        )

    def observe(self, vectors: Array, rewards: Array, signals: Mapping[str, Array] | None = None) -> None:
        super().observe(vectors, rewards)
        if self.force and signals:
            self.force.observe(signals[PEAK_FORCE])

    def update(self, batch: Batch) -> Metrics:
        settings, draws = self.settings, {}
        if self.choices:
            batch = batch._replace(actions=self.policy.coded(batch.actions))
        if settings.target_critics < settings.critics:
            draws["members"] = self.rng.subset(settings.target_critics, of=settings.critics)
        metrics = self.update_critic(self.images.augmented(batch), draws | self._draws("mask", "target_mask"))
        if settings.priority_exponent:
            self.td_errors = metrics.pop("td_errors")
        if "encoded" in metrics:
            batch = batch.replace(state=metrics.pop("encoded"), images={})
        count, proposes = self.rng.tick(), isinstance(self.policy, ProposalPolicy)
        # Behaviour must not follow critics that know nothing yet. An actor that only proposes may.
        warm = count >= settings.critic_warmup
        if count % settings.actor_interval == 0 and (warm or proposes):
            draws = self._draws("mask")
            if settings.cloning_noise:
                draws["input_noise"] = self.rng.normal((settings.batch_size, self.policy.observation_size))
            metrics |= self.update_actor(batch, draws)
        if warm and isinstance(self.policy, ProposalPolicy):
            polyak_update(self.policy.critic, self.target, 1.0)
        return metrics

    @staged
    def update_critic(self, augmented: Batch, draws: dict[str, Tensor]) -> Metrics:
        settings, batch, decode = self.settings, self.images.encoded(augmented), self.value_loss.decode
        with torch.no_grad():
            next_action, log_density, _ = self.policy.sample(
                batch.state[:, -1], draws["noise"], draws.get("actor_mask")
            )
            next_action = self.policy.chosen(batch.state[:, -1], next_action)
            next_input = self.critic_input(batch, -1, next_action)
            next_q = decode(self.target(next_input, draws.get("members"), draws.get("target_mask")))
            bonus = -self.temperature["log"].exp() * log_density if settings.entropy_in_target else None
            if bonus is not None and self.choices:
                bonus = bonus + self.choices.bonus(self._choice_entropy(next_action))
            target = td_target(*self.n_step(batch), next_q, bonus)
            if settings.bound_targets:
                scale, delay = self.reward_scale, batch.extras[SUCCESS_DELAY]
                achieved = scale.factor * batch.extras[SUCCESS_REWARD] * self.hyper["discount"] ** delay
                # The bounds are those of the task's own value.
                shift = scale.factor * batch.extras[POTENTIAL] if POTENTIAL in batch.extras else 0
                target = bounded_target(target + shift, achieved, scale.factor * scale.largest) - shift
        action, views = taken_chunk(batch, next_action.roll(1, 0)), self.images.views(augmented, batch)
        inputs = torch.cat([self.critic_input(view, 0, action) for view in views])
        outputs = self.critic(inputs, dropout_mask=draws.get("mask"))
        weight = batch.extras["weight"].repeat(len(views)) if settings.priority_exponent else None
        total = loss = critic_loss(self.value_loss, outputs, target.repeat(len(views)), weight)
        if augmented.images and settings.encoder_cloning_weight:
            cloning = self._cloning(self.policy.mode(batch.state[:, 0]), batch)
            total = loss + self.hyper["encoder_cloning_weight"] * cloning
        extra: Metrics = {}
        if self.goal:
            extra["goal_loss"] = self.goal.loss(batch, batch.state[:, 0], self.policy.normaliser)
            total = total + self.hyper["goal_weight"] * extra["goal_loss"]
        self._decay(self.critic, stepped=self.critic_adam.minimise(total))
        polyak_update(self.target, self.critic, self.hyper["target_rate"])
        q = decode(outputs)
        metrics = {"critic_loss": loss, "q": q.mean(), "refused_updates": self.critic_adam.refused, **extra}
        rate = self.hyper["target_rate"]
        if self.recovery:
            first, last = (self.policy.normaliser(batch.state[:, time]) for time in (0, -1))
            metrics |= self.recovery.fit((first, action), (last, next_action), batch, rate)
        if self.force:
            metrics["cost_loss"] = self.force.fit(inputs[: len(target)], next_input, batch, rate)
        if settings.priority_exponent:
            metrics["td_errors"] = (q[:, : len(target)] - target).abs().mean(0)
        return metrics | {"encoded": batch.state} if augmented.images else metrics

    @staged
    def update_actor(self, batch: Batch, draws: dict[str, Tensor]) -> Metrics:
        learns_noise = self.settings.exploration != "smooth"
        temperature = self.temperature["log"].detach().exp() * learns_noise
        seen = self._blurred(batch, draws["input_noise"]) if "input_noise" in draws else batch.state[:, 0]
        action, log_density, mode = self.policy.sample(
            seen, draws["noise"], draws.get("actor_mask"), self.fast_head
        )
        inputs = self.critic_input(batch, 0, action)
        q = self.value_loss.decode(self.critic(inputs, dropout_mask=draws.get("mask")))
        cloning = self._cloning(
            mode, self._preferred(batch, action, q) if self.settings.clone_if_better else batch
        )
        loss = actor_loss(q, log_density, temperature, self.settings.pessimistic_actor)
        loss = loss + self.hyper["cloning_weight"] * cloning
        if self.force:
            loss = loss + self.hyper["force_weight"] * self.force.penalty(inputs)
        if isinstance(self.policy, ResidualPolicy):
            loss = loss + self.hyper["residual_weight"] * self.policy.effort(seen, mode)
        extra: Metrics = {}
        if self.choices:
            choice_entropy = self._choice_entropy(action)
            loss, extra["choice_entropy"] = (
                loss - self.choices.bonus(choice_entropy).mean(),
                choice_entropy.mean(),
            )
        stepped = self.actor_adam.minimise(loss)
        self._decay(self.actor_adam.trained[0], stepped)
        if self.fast_head:
            # The average starts short, so that it soon forgets the first weights.
            span = self.hyper["actor_averaging"].minimum(1 + self.actor_adam.steps / 10)
            polyak_update(self.policy.head, self.fast_head, stepped / span)
        if self.choices:
            self.choices.fit(extra["choice_entropy"])
        self.end_warmup()
        sampled = (
            self.policy.head.code.ordered_size if isinstance(self.policy, ChoicePolicy) else action.shape[-1]
        )
        entropy, wanted = -log_density.detach().mean(), self.hyper["entropy_per_action"] * sampled
        if learns_noise:
            self.temperature_adam.minimise(temperature_loss(self.temperature["log"], entropy, wanted))
        metrics = {
            "actor_loss": loss,
            "cloning_loss": cloning,
            "entropy": entropy,
            "temperature": temperature,
            **extra,
        }
        if self.imitation:
            metrics |= self.imitation.fit(
                self.policy.normaliser(batch.state[:, 0]), action.detach(), batch, self.target
            )
        return metrics | {"force_multiplier": self.force.multiplier + 0} if self.force else metrics

    def _decay(self, network: nn.Module, stepped: Tensor) -> None:
        if self.settings.weight_decay:
            decay_weights(network, stepped * self.hyper["weight_decay"] * self.critic_adam.learning_rate)
        if self.settings.unit_weights:
            project_weights(network)

    def _blurred(self, batch: Batch, noise: Tensor) -> Tensor:
        """The first state, with noise in the cloned rows, so that a few demonstrations cover more states."""
        state, size = batch.state[:, 0], noise.shape[1]
        deviation = self.hyper["cloning_noise"] / self.policy.normaliser.scale[:size]
        return torch.cat(
            [state[:, :size] + batch.is_offline[:, None] * deviation * noise, state[:, size:]], 1
        )

    def _choice_entropy(self, action: Tensor) -> Tensor:
        assert isinstance(self.policy, ChoicePolicy)
        return self.policy.choice_entropy(action)

    def _cloning(self, mode: Tensor, batch: Batch) -> Tensor:
        return cloning_loss(mode, batch, self.settings.cloning_error == "absolute")

    @torch.no_grad()
    def _preferred(self, batch: Batch, action: Tensor, q: Tensor) -> Batch:
        """The Q-filter of Nair et al. 2018: an expert's step counts only where Q(s, a_expert) >= Q(s, pi)."""
        shown = self.value_loss.decode(self.critic(self.critic_input(batch, 0, taken_chunk(batch, action))))
        return batch.replace(is_expert=batch.is_expert * (shown.mean(0) >= q.mean(0))[:, None])

    def _draws(self, *masks: str) -> dict[str, Tensor]:
        draws = {"noise": self.rng.normal((self.settings.batch_size, self.policy.output_size))}
        if self.actor_masks:
            draws["actor_mask"] = self.actor_masks.draw(self.rng)
        return draws | {name: self.masks.draw(self.rng) for name in masks} if self.masks else draws
