"""The model-free agents' policy: an encoder, a head and a chunker."""

from typing import Annotated, Any, Generic, TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.chunkers import Chunker, ChunkQueue
from robotrl.policies.encoder import ObservationEncoder
from robotrl.policies.heads import PolicyHead
from robotrl.policies.protocols import Policy, State

Width = Annotated[int, msgspec.Meta(ge=1, le=8192)]
HistoryLength = Annotated[int, msgspec.Meta(ge=0, le=256)]
Spans = Annotated[tuple[Annotated[float, msgspec.Meta(ge=1, le=100_000)], ...], msgspec.Meta(max_length=8)]
SequenceLength = Annotated[int, msgspec.Meta(ge=1, le=64)]
MAX_LAYERS = 16
HeadT = TypeVar("HeadT", bound=PolicyHead)


def require_layers(hidden: tuple[int, ...]) -> None:
    if not 1 <= len(hidden) <= MAX_LAYERS:
        raise UserError(f"agent.hidden needs 1 to {MAX_LAYERS} widths, such as [256,256].")


class ComposedPolicy(Policy, Generic[HeadT]):
    """A kind of policy only chooses these parts, from its architecture."""

    explores_uniformly: Tensor

    def __init__(
        self, spec: TaskSpec, architecture: Any, encoder: ObservationEncoder, head: HeadT, chunker: Chunker
    ) -> None:
        super().__init__(spec, architecture)
        self.encoder, self.head, self.chunker = encoder, head, chunker
        self.observation_size, self.history_size = encoder.normaliser.size, encoder.history_size
        self.input_size, self.output_size = encoder.size, chunker.length * spec.action_size
        # On until the first update. It travels with the weights, so a remote actor warms up the same way.
        self.register_buffer("explores_uniformly", torch.tensor(True))

    @property
    def normaliser(self) -> Normaliser:
        return self.encoder.normaliser

    @property
    def frozen(self) -> nn.Module | None:
        return self.encoder.vision.trunk if self.encoder.vision else None

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        """Only cameras are worth the trip to a GPU. A first step is slow, so it is made before any motion."""
        if self.encoder.vision:
            self.to(device)
        self.step_on_nothing()

    def initial_state(self, envs: int) -> State:
        parts = self.encoder, self.head, self.chunker
        return {key: value for part in parts for key, value in part.initial_state(envs).items()}

    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        encoder, head = self.encoder, self.head
        inputs, state = encoder.step(observation, executed, state)
        if explore:
            if head.warms_up and self.explores_uniformly:
                return self.spec.action.uniform(rng, len(executed)), state
            state = head.advance_noise(state, rng)
        state = head.draw(state, rng)

        def decide() -> Array:
            with np.errstate(all="ignore"):  # callers check the result
                return self.decide(encoder.normaliser.of_array(inputs), state, rng if explore else None)

        actions, following = self.chunker.step(decide, executed, state)
        return self.amend(inputs, head.add_noise(actions, rng) if explore else actions), following

    def amend(self, inputs: Array, actions: Array) -> Array:
        """The last word on a step's actions, for a policy on a base. `inputs` are not normalised."""
        return actions

    def chunk(self, observation: Observation, rng: np.random.Generator) -> Array | None:
        if not isinstance(self.chunker, ChunkQueue) or self.encoder.remembers:
            return None
        envs = len(next(iter(observation.values())))
        still = np.zeros((envs, self.spec.action_size), np.float32)
        return self.step(observation, still, self.initial_state(envs), explore=False, rng=rng)[1]["plan"]

    def decide(self, inputs: Array, state: State, rng: np.random.Generator | None) -> Array:
        return self.head.decide(inputs, state, rng)
