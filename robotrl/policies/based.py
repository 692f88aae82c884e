"""Policies on top of a frozen base, whose action is one of their observations."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
import torch
from torch import Tensor

from robotrl.core.specs import BASE_ACTION, Array, Observation, TaskSpec
from robotrl.nn.networks import Mlp, Network
from robotrl.policies.heads import GaussianHead
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy
from robotrl.policies.protocols import Policy, State

Bound = Annotated[float, msgspec.Meta(gt=0, le=2)]


class BaseAlone(Policy):
    """Does what the base does. It has no weights, and is never stored."""

    kind = "base"

    def step(
        self, observation: Observation, executed: Array, state: State, **_: object
    ) -> tuple[Array, State]:
        return observation[BASE_ACTION], state


class _OnBase(MlpPolicy):
    def __init__(self, spec: TaskSpec, architecture: MlpArchitecture) -> None:
        super().__init__(spec, architecture)
        self.explores_uniformly.fill_(False)
        # The base's action is the last of the vector observations.
        self._base_entries = slice(self.observation_size - self.output_size, self.observation_size)

    def base_action(self, state: Tensor) -> Tensor:
        return state[..., self._base_entries].float()


@dataclass(frozen=True)
class ResidualArchitecture(MlpArchitecture):
    bound: Bound = 0.15


class ResidualPolicy(_OnBase):
    """ResFiT (Ankile et al. 2025): a = clip(b + rho pi(s, b)), where pi starts at zero."""

    kind = "residual"
    Architecture = ResidualArchitecture

    def __init__(self, spec: TaskSpec, architecture: ResidualArchitecture) -> None:
        super().__init__(spec, architecture)
        self._bound = architecture.bound
        for weights in self.network.head.parameters():
            weights.data[: self.output_size] = 0

    def amend(self, inputs: Array, actions: Array) -> Array:
        return np.clip(inputs[:, self._base_entries].astype(np.float32) + self._bound * actions, -1, 1)

    def mode(self, state: Tensor, network: Network | None = None) -> Tensor:
        return self._corrected(state, super().mode(state, network))

    def sample(
        self,
        state: Tensor,
        noise: Tensor,
        dropout_mask: Tensor | None = None,
        head: GaussianHead | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        residual, log_density, mode = (head or self.head).sample(self.normaliser(state), noise, dropout_mask)
        return self.quantise(self._corrected(state, residual)), log_density, self._corrected(state, mode)

    def effort(self, state: Tensor, action: Tensor) -> Tensor:
        """mean |(a - b) / rho|^2."""
        return ((action - self.base_action(state)) / self._bound).square().sum(-1).mean()

    def _corrected(self, state: Tensor, residual: Tensor) -> Tensor:
        """A gradient passes through the clip, so that an action at its bound can come back."""
        action = self.base_action(state) + self._bound * residual
        return action + (action.clamp(-1, 1) - action).detach()


@dataclass(frozen=True)
class ProposalArchitecture(MlpArchitecture):
    critics: int = 2


class ProposalPolicy(_OnBase):
    """IBRL (Hu et al. 2023): a = argmax over {b, pi(s)} of min_i Q'_i(s, a). A tie goes to the base."""

    kind = "proposal"
    Architecture = ProposalArchitecture

    def __init__(self, spec: TaskSpec, architecture: ProposalArchitecture) -> None:
        super().__init__(spec, architecture)
        sizes = self.input_size + self.output_size, architecture.hidden, 1
        # A copy of the agent's target critics. Until it gets one, every choice is a tie.
        self.critic = Mlp(*sizes, architecture.layer_norm, architecture.critics).requires_grad_(False)
        self.critic.head.weight.data.zero_()

    @torch.inference_mode()
    def amend(self, inputs: Array, actions: Array) -> Array:
        tensors = (torch.from_numpy(array).to(self.normaliser.mean.device) for array in (inputs, actions))
        return self.chosen(*tensors).cpu().numpy()

    def chosen(self, state: Tensor, action: Tensor) -> Tensor:
        inputs, base, action = self.normaliser(state), self.base_action(state), self.quantise(action)
        own, other = (self.critic(torch.cat([inputs, a], -1)).amin(0) for a in (action, base))
        return torch.where(own > other, action, base)
