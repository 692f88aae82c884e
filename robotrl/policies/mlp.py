"""The policy of the actor-critic agents: one network, whose output is squashed by tanh."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.nn.networks import Mlp, Network, Simba
from robotrl.nn.quantiser import Quantiser
from robotrl.policies.chunkers import Chunker, ChunkQueue
from robotrl.policies.composed import (
    ComposedPolicy,
    HistoryLength,
    SequenceLength,
    Spans,
    Width,
    require_layers,
)
from robotrl.policies.encoder import ObservationEncoder
from robotrl.policies.heads import (
    DeterministicHead,
    GaussianHead,
    GsdeHead,
    MixedNoiseHead,
    SmoothHead,
    pin_log_std,
)
from robotrl.policies.integral import Integral


@dataclass(frozen=True)
class MlpArchitecture:
    hidden: tuple[Width, ...]
    layer_norm: bool
    action_history: HistoryLength = 0
    noise_after_tanh: bool = False  # a `DeterministicHead`
    smooth_noise: bool = False  # a `SmoothHead`
    simba: bool = False
    noise_steps: HistoryLength = 0  # above 0, a `GsdeHead`
    sequence: SequenceLength = 1  # above 1, a `ChunkQueue`
    vision: EncoderArchitecture = field(default_factory=EncoderArchitecture)
    averages: Spans = ()
    integral: Integral | None = None
    mixed_noise: bool = False  # a `MixedNoiseHead`

    def network(self, inputs: int, outputs: int) -> Network:
        sizes = inputs, self.hidden, outputs
        return Simba(*sizes) if self.simba else Mlp(*sizes, self.layer_norm)


class MlpPolicy(ComposedPolicy[GaussianHead]):
    kind = "mlp"
    Architecture: ClassVar[type[MlpArchitecture]] = MlpArchitecture

    def __init__(self, spec: TaskSpec, architecture: MlpArchitecture) -> None:
        require_layers(architecture.hidden)
        encoder = ObservationEncoder(
            spec,
            architecture.vision,
            architecture.action_history,
            architecture.averages,
            architecture.integral,
        )
        length = architecture.sequence
        head = self.new_head(spec, architecture, encoder.size)
        chunker = ChunkQueue(spec.action, length) if length > 1 else Chunker(spec.action)
        super().__init__(spec, architecture, encoder, head, chunker)
        self.quantise = Quantiser(spec.action, length)

    @staticmethod
    def new_head(spec: TaskSpec, architecture: MlpArchitecture, inputs: int) -> GaussianHead:
        network = architecture.network(inputs, 2 * architecture.sequence * spec.action_size)
        if architecture.noise_steps:
            return GsdeHead(network, architecture.noise_steps)
        if architecture.mixed_noise:
            return MixedNoiseHead(network)
        if architecture.smooth_noise:
            return SmoothHead(network)
        return DeterministicHead(network) if architecture.noise_after_tanh else GaussianHead(network)

    def coded(self, actions: Tensor) -> Tensor:
        """Actions in [-1, 1], in the form that `mode` and `sample` give."""
        return actions

    @property
    def network(self) -> Network:
        return self.head.network

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log deviation before the tanh."""
        mean, log_std = self.head(self.normaliser(state))
        return mean, log_std

    def mode(self, state: Tensor, network: Network | None = None) -> Tensor:
        """The deterministic action. `network` is a copy to use in place of its own, such as a target."""
        outputs: Tensor = (network or self.network)(self.normaliser(state))
        return outputs[..., : self.output_size].tanh()

    def sample(
        self,
        state: Tensor,
        noise: Tensor,
        dropout_mask: Tensor | None = None,
        head: GaussianHead | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """An action as the env would execute it, its log density, and the deterministic action.

        `head` is a copy to use in place of its own.
        """
        action, log_density, mode = (head or self.head).sample(self.normaliser(state), noise, dropout_mask)
        return self.quantise(action), log_density, mode

    def chosen(self, state: Tensor, action: Tensor) -> Tensor:
        """What is executed when the network proposes `action`. A policy with a second actor may differ."""
        return action

    def pin_deviation(self, log_std: float) -> None:
        pin_log_std(self.network, log_std)
