"""Implicit Q-learning: an expectile of the data's own values, and cloning that favours its better actions.

IQL: Kostrikov et al. 2021, "Offline Reinforcement Learning with Implicit Q-Learning".
IPL: Hejna and Sadigh 2023, "Inverse Preference Learning", which fits its critics to preferences instead.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from robotrl.agents.in_sample import advantage_weights, expectile_loss
from robotrl.agents.off_policy import OffPolicyAgent
from robotrl.agents.protocols import RunContext, Setup
from robotrl.agents.settings import Few, OffPolicySettings
from robotrl.compile.stages import staged
from robotrl.config.settings import Fraction, NonNegative, Positive
from robotrl.core.batch import COMPARED_STEPS, PREFERENCE, Batch, Metrics
from robotrl.core.errors import UserError
from robotrl.nn.networks import EnsembleMlp
from robotrl.nn.optimiser import Adam, polyak_update
from robotrl.policies.composed import HistoryLength
from robotrl.policies.mlp import MlpPolicy


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """y = r + gamma V(s'). IQL, algorithm 1."""
    return reward + discount * next_value


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """L_Q = mean (Q_i(s, a) - y)^2. IQL, algorithm 1."""
    return (q - target).square().mean()


def preference_loss(reward: Tensor, preferred: Tensor, penalty: Tensor) -> Tensor:
    """L_Q = CE(sigmoid(sum r(first) - sum r(second)), y) + lambda mean r^2, where r = Q(s, a) - gamma V(s').

    `reward` is (critics, batch), and starts with the pairs' clips. The penalty is half theirs.
    """
    rows = 2 * COMPARED_STEPS * len(preferred)
    compared, others = reward[:, :rows], reward[:, rows:]
    returns = compared.unflatten(1, (-1, 2, COMPARED_STEPS)).sum(-1)
    logits = returns[..., 0] - returns[..., 1]
    mistakes = (softplus(logits) - preferred * logits).mean()
    return mistakes + penalty * (compared.square().mean() + others.square().mean()) / 2


def value_loss(advantage: Tensor, expectile: Tensor) -> Tensor:
    """L_V = mean |tau - [A < 0]| A^2, where A = min_i Q'_i(s, a) - V(s). IQL, algorithm 1."""
    return expectile_loss(advantage, expectile).mean()


def actor_loss(mode: Tensor, action: Tensor, advantage: Tensor, sharpness: Tensor) -> Tensor:
    """L_pi = mean exp(beta A) |pi(s) - a|^2. IQL, algorithm 1, with a fixed deviation and A standardised."""
    return (advantage_weights(advantage, sharpness) * (mode - action).square().sum(-1)).mean()


@dataclass(frozen=True, kw_only=True)
class IqlSettings(OffPolicySettings):
    """Implicit Q-learning, which never asks the value of an action that is not in the data."""

    # How many of the last executed actions the policy sees.
    action_history: HistoryLength = 0
    # Steps of real reward in each target.
    n_step: Few = 3
    # How far the target critics move toward the critics at each update.
    target_rate: Fraction = 0.02
    # How far the policy that acts moves toward the one that is trained, which is too jumpy to rely on.
    policy_rate: Fraction = 0.002
    # Above 0.5, a state's value leans toward the best actions in the data.
    expectile: Fraction = 0.8
    # How strongly cloning favours better actions. With 0 it clones all alike.
    sharpness: NonNegative = 1.5
    # The deviation of the noise on an exploring action, whose range is -1 to 1.
    exploration_noise: Fraction = 0.1
    # With `preferences`: the weight that keeps the reward which the critics imply small.
    reward_penalty: Positive = 2.0

    FIXED = ("action_history", *OffPolicySettings.FIXED)
    LEARNS_FROM_PREFERENCES = True

    def defaults(self, context: RunContext) -> dict[str, Any]:
        return super().defaults(context) | ({"n_step": 1, "batch_size": 512} if context.compares else {})

    def build(self, setup: Setup) -> "Iql":
        if setup.compares and (self.n_step > 1 or self.batch_size < 4 * COMPARED_STEPS):
            raise UserError(
                f"IPL needs agent.n_step=1, and agent.batch_size={4 * COMPARED_STEPS} or more. Set those."
            )
        policy = self.mlp_policy(setup.spec, action_history=self.action_history, noise_after_tanh=True)
        return Iql(self, setup, policy).to(setup.device)


class Iql(OffPolicyAgent):
    policy: MlpPolicy

    def __init__(self, settings: IqlSettings, setup: Setup, policy: MlpPolicy) -> None:
        hyper = "target_rate", "policy_rate", "expectile", "sharpness", "reward_penalty"
        super().__init__(settings, setup, policy, window=settings.n_step, use_privileged=True, hyper=hyper)
        inputs = self.critic_input_size
        self.critic = EnsembleMlp(2, inputs + policy.output_size, settings.hidden, 1, layer_norm=True)
        self.value = EnsembleMlp(1, inputs, settings.hidden, 1, layer_norm=True)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor = copy.deepcopy(policy.network)
        self.adam = Adam(self.with_vision(self.critic, self.value, self.actor), settings.learning_rate)
        pairs = settings.batch_size // (4 * COMPARED_STEPS) * setup.compares
        self.sampling = replace(self.sampling, compared_pairs=pairs)
        self.pin_exploration(lambda: settings.exploration_noise, policy.network, self.actor)

    def update(self, batch: Batch) -> Metrics:
        return self.update_networks(self.images.augmented(batch))

    @staged
    def update_networks(self, augmented: Batch) -> Metrics:
        hyper, batch, action = self.hyper, self.images.encoded(augmented), augmented.actions[:, 0]
        with torch.no_grad():
            next_value = self.value(self.critic_input(batch, -1)).flatten()
            if self.sampling.compared_pairs:
                most = 1 / (hyper["reward_penalty"] * (1 - hyper["discount"]))
                next_value = next_value.minimum(most).maximum(-most)
            target = td_target(*self.n_step(batch), next_value)
            target_q = self.target(self.critic_input(batch, 0, action)).amin(0).flatten()
        views = self.images.views(augmented, batch)
        q = self.critic(torch.cat([self.critic_input(view, 0, action) for view in views])).squeeze(-1)
        advantage = target_q - self.value(self.critic_input(batch, 0)).flatten()
        mode = self.policy.mode(batch.state[:, 0], self.actor)
        if self.sampling.compared_pairs:  # no step has a reward, so the target is gamma V(s')
            implied = q.reshape(-1, len(target)) - target
            of_critics = preference_loss(implied, batch.extras[PREFERENCE], hyper["reward_penalty"])
        else:
            of_critics = critic_loss(q, target.repeat(len(views)))
        losses = {
            "critic_loss": of_critics,
            "value_loss": value_loss(advantage, hyper["expectile"]),
            "actor_loss": actor_loss(mode, action, advantage, hyper["sharpness"]),
        }
        before = self.adam.steps.clone()
        self.adam.minimise(torch.stack(list(losses.values())).sum())
        polyak_update(self.target, self.critic, hyper["target_rate"])
        # At first it follows faster, so that it never looks back over more than a fifth of the updates.
        rate = torch.maximum(hyper["policy_rate"], 5 / (5 + before))
        polyak_update(self.policy.network, self.actor, rate * (self.adam.steps - before))
        self.end_warmup()
        return losses | {"q": q.mean(), "refused_updates": self.adam.refused}
