"""DreamerV3's settings. The defaults are the `small` size."""

from dataclasses import dataclass, fields
from typing import Annotated, ClassVar, Literal

import msgspec

from robotrl.agents.protocols import Agent, RunContext, Setup
from robotrl.agents.settings import Few
from robotrl.config.settings import Count, Fraction, NonNegative
from robotrl.core import registry
from robotrl.core.batch import BatchSize
from robotrl.core.errors import UserError
from robotrl.nn.images import Convolution
from robotrl.policies.composed import Width
from robotrl_worldmodels.options import (
    Bins,
    Members,
    Preset,
    SharedArchitecture,
    WorldModelSettings,
    check_ensemble,
    check_shape,
)

Length = Annotated[int, msgspec.Meta(ge=2, le=4096)]
BLOCKS = 8  # the deterministic state is cut into this many

PRESETS: dict[str, Preset] = {
    "small pixels": {"update_ratio": 0.25, "reconstruction_weight": 1.0},
    # The 12M-parameter model, from which the published control curves come.
    "paper": {
        "hidden": (256, 256, 256),
        "memory": 2048,
        "variables": 32,
        "classes": 16,
        "bins": 255,
        "normalise_observations": False,
        "sequence": 64,
        "imagine_from": 32,
        "horizon": 15,
        "learning_rate": 4e-5,
        "rate_warmup_updates": 1000,
        "update_ratio": 0.5,
        "reconstruction_weight": 1.0,
        "discount": 1 - 1 / 333,
    },
    "paper pixels": {"convolutions": ((32, 4, 2), (48, 4, 2), (64, 4, 2), (64, 4, 2))},
}
LONG_MEMORY: Preset = {
    "sequence": 128,
    "batch_size": 8,
    "imagine_from": 8,
    "learning_rate": 2e-3,
    "reconstruction_weight": 1.0,
}
WITH_KEYPOINTS: Preset = {"moving_scene": True, "convolutions": ((16, 4, 2),)}


@dataclass(frozen=True)
class DreamerArchitecture(SharedArchitecture):
    # The widths of each network's hidden layers.
    hidden: tuple[Width, ...] = (64, 64)
    # The sequence model: block_gru or gated_linear; state_space, ffm or transformer for a long memory.
    core: str = "block_gru"
    # The size of the deterministic state, a multiple of 8.
    memory: Width = 128
    # Categorical variables in the stochastic state.
    variables: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
    # Classes of each variable.
    classes: Annotated[int, msgspec.Meta(ge=2, le=256)] = 8
    # The odd number of bins over which rewards and values are predicted.
    bins: Bins = 63
    # The image encoder's layers, each as [channels, kernel, stride].
    convolutions: tuple[Convolution, ...] = ((16, 4, 4), (32, 4, 2), (32, 4, 2))
    # Whether images are read as keypoints, or as feature maps.
    keypoints: bool = False
    # How it learns from pictures: by drawing them, as RePo or R2-Dreamer do, or by a masked autoencoder.
    objective: Literal["reconstruction", "repo", "r2", "masked"] = "reconstruction"

    def __post_init__(self) -> None:
        check_shape(self.hidden, self.bins)
        registry.load("core", self.core)
        if self.memory % BLOCKS:
            raise UserError(f"agent.memory={self.memory} must be a multiple of {BLOCKS}, such as 128.")
        if self.keypoints and self.objective == "masked":
            raise UserError("agent.objective=masked has an encoder of its own. Set agent.keypoints=false.")


@dataclass(frozen=True)
class DreamerSettings(DreamerArchitecture, WorldModelSettings):
    """DreamerV3: trains a policy on rollouts of a recurrent world model."""

    # Sequences in each batch.
    batch_size: BatchSize = 16
    # Steps in each replayed sequence, through which gradients pass.
    sequence: Length = 16
    # Earlier steps that only fill the memory before each sequence, so that it can outlast one.
    burn_in: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 0
    # The last steps of each sequence from which rollouts are imagined.
    imagine_from: Length = 3
    # Decisions in each imagined rollout.
    horizon: Few = 10
    # Updates over which the learning rate rises from zero.
    rate_warmup_updates: Count = 100
    # Updates for each decision.
    update_ratio: NonNegative = 0.5
    # Decisions with random actions before the first update.
    warmup_steps: Count = 1000
    # The discount for each decision. null takes it from the length of an episode.
    discount: Fraction | None = None
    # The weight of reconstruction. At the paper's 1, detail under a fifth of a deviation is never learned.
    reconstruction_weight: NonNegative = 15.0
    # The weight of the policy's entropy in its loss.
    entropy_weight: NonNegative = 3e-4
    # Further priors. Play seeks their disagreement.
    ensemble: Members = 0
    # MOTO: the most that a step is charged for that disagreement, as a share of the largest rewards.
    uncertainty_penalty: NonNegative = 0.0
    # The charge on a step whose force is twice the soft limit, in units of reward.
    force_weight: NonNegative = 0.3

    AT_PLAY: ClassVar[Preset] = {"ensemble": 5}
    OFFLINE: ClassVar[Preset] = {"ensemble": 5, "uncertainty_penalty": 0.1}
    PRESETS = PRESETS
    PAPER_STEP_COST = 2e8  # with one row, each weight costs about 20 times as much
    FIXED = (*(f.name for f in fields(DreamerArchitecture)), "size", "normalise_observations", "ensemble")
    MAKES_CHOICES = True

    def defaults(self, context: RunContext) -> Preset:
        from robotrl_worldmodels.dreamer.parallel_cores import ParallelCore

        values = super().defaults(context) | ({} if context.online else self.OFFLINE)
        if issubclass(registry.load("core", self.core), ParallelCore):
            values |= LONG_MEMORY
        return values | WITH_KEYPOINTS if self.keypoints else values

    def build(self, setup: Setup) -> Agent:
        from robotrl_worldmodels.dreamer.agent import Dreamer

        check_ensemble(self.ensemble, needed=setup.explores or bool(self.uncertainty_penalty))
        if self.objective != "reconstruction" and not setup.spec.cameras:
            raise UserError(
                f"agent.objective={self.objective} is for pictures, and there are none. Leave it out."
            )
        if self.objective == "repo" and setup.explores:
            raise UserError("agent.objective=repo learns only from rewards, which play lacks. Leave it out.")
        self.check_familiar_colours(setup, keypoints=self.keypoints)
        return Dreamer(self, setup)
