"""The model-free policy for an action with unordered choices, beside any other entries.

Its network gives the means and log deviations of those others, and then the logits of the choices.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robotrl.core.specs import Array, TaskSpec
from robotrl.nn.choices import ChoiceCode, entropy_of
from robotrl.nn.networks import Network
from robotrl.nn.quantiser import Quantiser
from robotrl.policies.heads import LOG_STD_RANGE, GaussianHead, squashed_sample
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy
from robotrl.policies.protocols import State


@dataclass(frozen=True)
class ChoiceArchitecture(MlpArchitecture):
    # It explores by a random choice, with the probability `epsilon`, and not by its logits.
    epsilon_greedy: bool = False


class ChoiceHead(GaussianHead):
    epsilon: Tensor

    def __init__(self, network: Network, code: ChoiceCode, epsilon_greedy: bool) -> None:
        super().__init__(network)
        self.code, self._epsilon_greedy = code, epsilon_greedy
        # It rests among the weights, so that it reaches remote actors.
        self.register_buffer("epsilon", torch.tensor(0.0))

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means and log deviations, and the logits as (batch, parts, width)."""
        size = self.code.ordered_size
        mean, log_std, logits = outputs.split([size, size, self.code.logit_size], dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE), self.code.grouped(logits)

    @torch.inference_mode()
    def decide(self, inputs: Array, state: State, rng: np.random.Generator | None) -> Array:
        code, device = self.code, self.epsilon.device
        mean, log_std, logits = self.split(self.network(torch.from_numpy(inputs).to(device)))
        # A choice made from NaN must not pass for one.
        chosen = logits.argmax(-1) + 0 * logits.sum(-1)
        if rng is not None:
            uniform, explores = torch.from_numpy(rng.random((2, *chosen.shape), np.float32)).to(device)
            mean = mean + log_std.exp() * torch.from_numpy(rng.standard_normal(mean.shape, np.float32)).to(
                device
            )
            if self._epsilon_greedy:
                chosen = torch.where(explores < self.epsilon, (uniform * code.counts).floor(), chosen)
            else:
                chosen = code.drawn(logits.log_softmax(-1), uniform) + 0 * chosen
        return code.action(mean.tanh(), chosen).cpu().numpy()


class ChoicePolicy(MlpPolicy):
    """For learning, its actions are in `ChoiceCode`, with probabilities in place of choices."""

    kind = "choice"
    Architecture = ChoiceArchitecture
    head: ChoiceHead

    def __init__(self, spec: TaskSpec, architecture: ChoiceArchitecture) -> None:
        super().__init__(spec, architecture)
        code = self.head.code
        self.quantise, self.output_size = Quantiser(code.ordered_action), code.size

    @staticmethod
    def new_head(spec: TaskSpec, architecture: MlpArchitecture, inputs: int) -> GaussianHead:
        assert isinstance(architecture, ChoiceArchitecture)
        code = ChoiceCode(spec.action)
        network = architecture.network(inputs, code.size + code.ordered_size)
        return ChoiceHead(network, code, architecture.epsilon_greedy)

    def coded(self, actions: Tensor) -> Tensor:
        coded: Tensor = self.head.code(actions)
        return coded

    def outputs(
        self, state: Tensor, dropout_mask: Tensor | None = None, network: Network | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.head.split((network or self.network)(self.normaliser(state), dropout_mask=dropout_mask))

    def mode(self, state: Tensor, network: Network | None = None) -> Tensor:
        mean, _, logits = self.outputs(state)
        return torch.cat([mean.tanh(), logits.softmax(-1).flatten(-2)], dim=-1)

    def sample(
        self,
        state: Tensor,
        noise: Tensor,
        dropout_mask: Tensor | None = None,
        head: GaussianHead | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The log density is that of the other entries alone."""
        mean, log_std, logits = self.outputs(state, dropout_mask, head.network if head else None)
        action, log_density = squashed_sample(mean, log_std, noise[..., : mean.shape[-1]])
        shares = logits.softmax(-1).flatten(-2)
        return (
            torch.cat([self.quantise(action), shares], -1),
            log_density,
            torch.cat([mean.tanh(), shares], -1),
        )

    def choice_entropy(self, coded: Tensor) -> Tensor:
        shares = coded[..., self.head.code.ordered_size :]
        return entropy_of((shares + 1e-8).log()[..., None])

    def pin_deviation(self, log_std: float) -> None:
        last, size = self.network.head, self.head.code.ordered_size
        last.weight.data[size : 2 * size] = 0
        last.bias.data[size : 2 * size] = log_std


def policy_for(spec: TaskSpec, architecture: MlpArchitecture, *, epsilon_greedy: bool = False) -> MlpPolicy:
    if not spec.action.categorical:
        return MlpPolicy(spec, architecture)
    return ChoicePolicy(spec, ChoiceArchitecture(**vars(architecture), epsilon_greedy=epsilon_greedy))
