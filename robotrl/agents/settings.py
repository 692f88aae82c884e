"""The settings that model-free agents share."""

import dataclasses
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import msgspec

from robotrl.agents.protocols import AgentSettings, RunContext
from robotrl.config.settings import Count, Fraction, NonNegative, Positive
from robotrl.core import registry
from robotrl.core.batch import BatchSize
from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.trunk import Trunk
from robotrl.nn.encoders.vision import EncoderArchitecture, EncoderSettings
from robotrl.policies.choice import policy_for
from robotrl.policies.composed import Width
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy

Few = Annotated[int, msgspec.Meta(ge=1, le=100)]
_ENCODER_FIELDS = tuple(field.name for field in dataclasses.fields(EncoderSettings))
_SMALL_WIDTHS = (128, 96, 64, 48, 32, 16)
_WEIGHTS = "agent.encoder_weights"


@dataclass(frozen=True, kw_only=True)
class ModelFreeSettings(EncoderSettings, AgentSettings):
    # A frozen encoder's weights: a Hugging Face id, a folder or a run. Unset, that encoder's usual ones.
    encoder_weights: str | None = None
    # The largest random shift of a frame, in pixels. Unset, one pixel in 32, and none for keypoints.
    shift_pixels: Annotated[int, msgspec.Meta(ge=0, le=64)] | None = None
    # The shifted copies of each frame that a frozen encoder encodes on arrival. With 0 it encodes each batch.
    cached_shifts: Annotated[int, msgspec.Meta(ge=0, le=64)] = 3
    # Also train on randomly recoloured frames (SVEA).
    strong_augmentation: bool = False
    # The width of each hidden layer.
    hidden: tuple[Width, ...] = (256, 256)
    # Samples in each update.
    batch_size: BatchSize = 256
    # Adam's step size.
    learning_rate: Positive = 1e-3
    # Updates for each decision.
    update_ratio: NonNegative = 1.0

    FIXED = ("hidden", *_ENCODER_FIELDS)

    def defaults(self, context: RunContext) -> dict[str, Any]:
        """An actor on a microcontroller has room for only a small network."""
        spec, budget = context.spec, context.actor_budget or math.inf
        inputs = spec.vector_size("policy") + vars(self).get("action_history", 0) * spec.action_size

        def fits(hidden: tuple[int, ...]) -> bool:
            return sum((a + 1) * b for a, b in pairwise([inputs, *hidden, 2 * spec.action_size])) <= budget

        if spec.cameras or fits(self.hidden):
            return {}
        return {
            "hidden": next((h for h in ((width, width) for width in _SMALL_WIDTHS) if fits(h)), self.hidden)
        }

    def vision(self, spec: TaskSpec) -> EncoderArchitecture:
        kind: Any = registry.load("encoder", self.encoder) if spec.cameras else object
        source = self.encoder_weights
        sizes = kind.read_sizes(source or kind.DEFAULT_WEIGHTS, _WEIGHTS) if issubclass(kind, Trunk) else {}
        return EncoderArchitecture(**{name: vars(self)[name] for name in _ENCODER_FIELDS}, trunk_sizes=sizes)

    def mlp_policy(
        self, spec: TaskSpec, layer_norm: bool = True, epsilon_greedy: bool = False, **options: Any
    ) -> MlpPolicy:
        """`options` are other fields of `MlpArchitecture`."""
        values: dict[str, Any] = {"hidden": self.hidden, "vision": self.vision(spec), **options}
        return policy_for(
            spec, MlpArchitecture(layer_norm=layer_norm, **values), epsilon_greedy=epsilon_greedy
        )

    def load_trunk(self, trunk: Trunk) -> None:
        trunk.load(self.encoder_weights or trunk.DEFAULT_WEIGHTS, _WEIGHTS)


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(ModelFreeSettings):
    # Decisions with uniform actions before the first update.
    warmup_steps: Count = 100
    # The weight of the next step's value. Unset, it looks about a third of an episode ahead.
    discount: Fraction | None = None
    # The share of each batch that comes from demonstrations and interventions, once there are any.
    prior_share: Fraction = 0.5
