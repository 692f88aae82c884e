"""Stream AC(lambda): one update from each step, in order, with no replay, batch or target network.

Elsayed, Vasan and Mahmood 2024, "Streaming Deep Reinforcement Learning Finally Works". It is the twin of
`export --learn`. Unlike the paper's, its networks use ReLU, and its policy is squashed, with fixed noise.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robotrl.agents.protocols import Agent, AgentSettings, RunContext, Schedule, Setup
from robotrl.agents.returns import RewardScale, default_discount
from robotrl.compile.stages import HyperParams, staged
from robotrl.config.settings import Fraction, Positive
from robotrl.core.batch import FOLLOWS, Batch, Metrics, Sampling
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl.nn.networks import Mlp
from robotrl.nn.optimiser import NEGLIGIBLE
from robotrl.policies.composed import Width
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy

# An action is taken to lie within this, so that it has a finite value before the tanh.
LARGEST_ACTION = 0.999999


def td_error(reward: Tensor, discount: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
    """delta = r + gamma V(s') - V(s)"""
    return reward + discount * next_value - value


def log_likelihood(mean: Tensor, std: Tensor, action: Tensor) -> Tensor:
    """log pi(a | s), less what no weight changes."""
    return -0.5 * ((action.clamp(-LARGEST_ACTION, LARGEST_ACTION).atanh() - mean) / std).square().sum()


class BoundedTrace(nn.Module):
    """ObGD: w += delta e alpha / max(1, alpha kappa max(1, |delta|) |e|_1), so |change|_1 <= 1 / kappa."""

    trace: Tensor
    refused: Tensor

    def __init__(self, trained: nn.Module) -> None:
        super().__init__()
        self.trained = (trained,)  # in a tuple, so that its weights are not stored a second time
        self.register_buffer("trace", torch.zeros(sum(x.numel() for x in trained.parameters())))
        self.register_buffer("refused", torch.tensor(0.0))

    def ascend(self, objective: Tensor, error: Tensor, kept: Tensor, rate: Tensor, caution: Tensor) -> None:
        """`kept` is the share of the trace that stays. A step that is not finite only clears the trace."""
        parameters = list(self.trained[0].parameters())
        gradient = torch.cat([part.reshape(-1) for part in torch.autograd.grad(objective, parameters)])
        with torch.no_grad():
            trace = kept * self.trace + gradient
            bound = rate * caution * error.abs().clamp(min=1) * trace.abs().sum()
            finite = bound < torch.inf
            change = torch.where(finite, rate * error / bound.clamp(min=1) * trace, 0)
            for parameter, part in zip(
                parameters, change.split([x.numel() for x in parameters]), strict=True
            ):
                parameter.add_(part.view_as(parameter))
            self.trace.copy_(torch.where(finite, trace.hardshrink(NEGLIGIBLE), 0))
            self.refused.add_(~finite)


@dataclass(frozen=True, kw_only=True)
class StreamAcSettings(AgentSettings):
    """Stream AC: learns from each step once, so it needs little memory and many steps."""

    # The width of each hidden layer.
    hidden: tuple[Width, ...] = (64, 64)
    # The weight of the next step's value. Unset, it looks about a sixth of an episode ahead.
    discount: Fraction | None = None
    # Lambda: how much of each trace is kept for the next step, beside the discount.
    trace_decay: Fraction = 0.5
    # The step size, where the bound allows it.
    learning_rate: Positive = 1.0
    # An update changes the actor's weights by at most 1 / this in all.
    actor_caution: Positive = 3.0
    # The same for the critic.
    critic_caution: Positive = 2.0
    # The deviation of the noise before the tanh. A learned one made long runs fall apart.
    exploration_std: Positive = 0.75

    update_ratio = 1.0
    FIXED = ("hidden", "exploration_std")

    def defaults(self, context: RunContext) -> dict[str, Any]:
        if context.has_prior_data or not context.online:
            raise UserError(
                "agent=stream_ac learns only from its own steps. Leave demos out, or use agent=rlpd."
            )
        return {}

    def build(self, setup: Setup) -> "StreamAc":
        if setup.spec.cameras:
            raise UserError("agent=stream_ac learns from numbers, and this task has cameras. Use agent=rlpd.")
        return StreamAc(self, setup).to(setup.device)


class StreamAc(Agent):
    policy: MlpPolicy

    def __init__(self, settings: StreamAcSettings, setup: Setup) -> None:
        super().__init__(setup)
        self.settings, self.policy = settings, MlpPolicy(setup.spec, MlpArchitecture(settings.hidden, True))
        self.policy.explores_uniformly.fill_(False)
        self.policy.pin_deviation(math.log(settings.exploration_std))
        self.critic = Mlp(self.policy.input_size, settings.hidden, 1, layer_norm=True)
        self.discount = (
            default_discount(setup.spec, spans=6) if settings.discount is None else settings.discount
        )
        names = "trace_decay", "learning_rate", "actor_caution", "critic_caution", "exploration_std"
        self.hyper = HyperParams(discount=self.discount, **{name: vars(settings)[name] for name in names})
        self.reward_scale = RewardScale(self.discount)
        self.actor_trace, self.critic_trace = BoundedTrace(self.policy.network), BoundedTrace(self.critic)
        self.schedule, self.sampling = Schedule(1.0), Sampling(1, exact_vectors=True, in_order=True)

    def observe(self, vectors: Array, rewards: Array) -> None:
        self.reward_scale.observe(rewards)
        self.policy.normaliser.observe(vectors[:, : self.policy.observation_size])

    def update(self, batch: Batch) -> Metrics:
        return self.update_both(batch)

    @staged
    def update_both(self, batch: Batch) -> Metrics:
        hyper, policy = self.hyper, self.policy
        value, next_value = self.critic(policy.normaliser(batch.state[0])).squeeze(-1)
        reward, discount = (
            self.reward_scale.factor * batch.rewards[0, 0],
            hyper["discount"] * (1 - batch.terminated[0, 0]),
        )
        error = td_error(reward, discount, value, next_value).detach()
        kept, rate = (
            hyper["discount"] * hyper["trace_decay"] * batch.extras[FOLLOWS][0],
            hyper["learning_rate"],
        )
        objective = log_likelihood(
            policy(batch.state[:, 0])[0], hyper["exploration_std"], batch.actions[:, 0]
        )
        self.critic_trace.ascend(value, error, kept, rate, hyper["critic_caution"])
        # An operator's action says nothing of the policy's own.
        self.actor_trace.ascend(
            objective * (1 - batch.is_expert[0, 0]), error, kept, rate, hyper["actor_caution"]
        )
        return {"td_error": error, "value": value, "refused_updates": self.critic_trace.refused}
