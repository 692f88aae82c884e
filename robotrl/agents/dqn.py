"""Q-learning for actions that are all choices: double, duelling and distributional.

Double: van Hasselt et al. 2016. Duelling: Wang et al. 2016. Quantiles: Dabney et al. 2018, QR-DQN.
Several parts add their advantages, as in DecQN (Seyde et al. 2023). The policy's logits are the mean
advantages, and the agent adds a value and a spread for each quantile, so the policy is small and exports.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robotrl.agents.off_policy import OffPolicyAgent
from robotrl.agents.protocols import Schedule, Setup
from robotrl.agents.settings import Few, OffPolicySettings
from robotrl.compile.stages import UpdateRng, staged
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.core.batch import Batch, BatchSize, Metrics
from robotrl.core.errors import UserError
from robotrl.nn.networks import Head, Network
from robotrl.nn.optimiser import Adam, polyak_update
from robotrl.policies.choice import ChoicePolicy

# Within this distance the quantile loss is quadratic. Values are a few units.
HUBER = 0.1


def td_target(reward: Tensor, discount: Tensor, next_quantiles: Tensor) -> Tensor:
    """y_j = r + gamma Z'_j(s', a'), where the online network picks a'."""
    return reward[:, None] + discount[:, None] * next_quantiles


def critic_loss(quantiles: Tensor, target: Tensor) -> Tensor:
    """L = mean_ij |tau_i - [y_j < Z_i]| huber(y_j - Z_i): QR-DQN's quantile Huber loss."""
    count, errors = quantiles.shape[1], target[:, None] - quantiles[:, :, None]
    levels = (torch.arange(count, device=errors.device)[:, None] + 0.5) / count
    huber = torch.where(errors.abs() < HUBER, errors.square() / (2 * HUBER), errors.abs() - HUBER / 2)
    return ((levels - (errors < 0).float()).abs() * huber).mean()


def margin_loss(advantages: Tensor, taken: Tensor, margin: Tensor, expert: Tensor) -> Tensor:
    """L = max_a (Q(s, a) + margin [a != a_E]) - Q(s, a_E), on an expert's rows: DQfD's large-margin loss."""
    gaps = (advantages + margin * (1 - taken)).amax(-1) - (advantages * taken.round()).sum(-1)
    return (gaps.sum(-1) * expert).mean()


@dataclass(frozen=True, kw_only=True)
class DqnSettings(OffPolicySettings):
    """Double, duelling, distributional Q-learning, for discrete actions."""

    # How many quantiles of the return it learns.
    quantiles: Few = 16
    # Samples in each update.
    batch_size: BatchSize = 128
    # Adam's step size.
    learning_rate: Positive = 3e-4
    # Decisions with uniform actions before the first update, if there are no demonstrations.
    warmup_steps: Count = 500
    # Updates on the demonstrations before the first step.
    pretrain_updates: Count = 1000
    # Steps of real reward in each target.
    n_step: Few = 3
    # How far the target network moves toward the network at each update.
    target_rate: Fraction = 0.01
    # The probability of a random choice, once it has fallen.
    epsilon: Fraction = 0.05
    # The updates over which it falls from 1. With demonstrations it starts at its end.
    epsilon_updates: PositiveCount = 5000
    # On the prior data, the choice that was made must score this much above each other one.
    margin: NonNegative = 0.05

    FIXED = ("quantiles", *OffPolicySettings.FIXED)
    MAKES_CHOICES = True

    def build(self, setup: Setup) -> "Dqn":
        action = setup.spec.action
        if len(action.categorical) < action.size:
            raise UserError(
                f"agent=dqn only makes choices, and {setup.spec.name} has other actions. Use rlpd."
            )
        policy = self.mlp_policy(setup.spec, epsilon_greedy=True)
        assert isinstance(policy, ChoicePolicy)
        return Dqn(self, setup, policy).to(setup.device)


class Quantiles(nn.Module):
    """What turns a policy's network into the quantiles of a return."""

    def __init__(self, features: int, logit_size: int, count: int) -> None:
        super().__init__()
        self.head, self._count = Head(features, (1 + logit_size) * count), count
        self.head.weight.data.mul_(0.1)

    def forward(self, network: Network, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, count), and the logits. `weights` is the choices' code, less that of uniform ones."""
        features = network.features(inputs)
        logits, outputs = network.head(features), self.head(features).unflatten(-1, (-1, self._count))
        value, spread = outputs[:, 0], outputs[:, 1:]
        advantages = logits[..., None] + spread - spread.mean(-1, keepdim=True)
        return value + (advantages * weights[..., None]).sum(1), logits


class Dqn(OffPolicyAgent):
    policy: ChoicePolicy

    def __init__(self, settings: DqnSettings, setup: Setup, policy: ChoicePolicy) -> None:
        super().__init__(settings, setup, policy, window=settings.n_step, hyper=("target_rate", "margin"))
        self.settings, self.rng = settings, UpdateRng(setup.seed, setup.device)
        self.quantiles = Quantiles(settings.hidden[-1], policy.output_size, settings.quantiles)
        self.target_network, self.target_quantiles = (
            copy.deepcopy(part).requires_grad_(False) for part in (policy.network, self.quantiles)
        )
        self.adam = Adam(self.with_vision(policy.network, self.quantiles), settings.learning_rate)
        self._falls = not setup.has_demonstrations
        if setup.has_demonstrations:
            self.schedule = Schedule(settings.update_ratio, 0, settings.pretrain_updates)

    def update(self, batch: Batch) -> Metrics:
        settings = self.settings
        falling = self._falls * (1 - self.rng.tick() / settings.epsilon_updates)
        self.policy.head.epsilon.fill_(max(settings.epsilon, falling))
        return self.update_critic(self.images.augmented(batch))

    @staged
    def update_critic(self, augmented: Batch) -> Metrics:
        batch, network, code = self.images.encoded(augmented), self.policy.network, self.policy.head.code
        uniform = (~code.unused / code.counts[:, None]).flatten()
        with torch.no_grad():
            following = self.critic_input(batch, -1)
            best = code(code.action(following[:, :0], code.grouped(network(following)).argmax(-1)))
            next_quantiles, _ = self.target_quantiles(self.target_network, following, best - uniform)
            target = td_target(*self.n_step(batch), next_quantiles)
        taken, expert, losses = code(batch.actions[:, 0]), batch.is_offline * batch.is_expert[:, 0], []
        for view in self.images.views(augmented, batch):
            quantiles, logits = self.quantiles(network, self.critic_input(view, 0), taken - uniform)
            grouped = code.grouped(logits), taken.unflatten(-1, code.unused.shape)
            margin = margin_loss(*grouped, self.hyper["margin"], expert)
            losses.append(torch.stack([critic_loss(quantiles, target), margin]))
        loss, margin = torch.stack(losses).mean(0)
        self.adam.minimise(loss + margin)
        polyak_update(self.target_network, network, self.hyper["target_rate"])
        polyak_update(self.target_quantiles, self.quantiles, self.hyper["target_rate"])
        self.end_warmup()
        return {
            "critic_loss": loss,
            "margin_loss": margin,
            "q": quantiles.mean(),
            "refused_updates": self.adam.refused,
        }
