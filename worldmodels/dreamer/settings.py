"""DreamerV3's settings. The defaults are the `small` size."""

from dataclasses import dataclass, fields
from typing import Annotated

import msgspec

from robotrl.agents.protocols import Agent, Setup
from robotrl.agents.settings import Few
from robotrl.config.settings import Count, Fraction, NonNegative
from robotrl.core import registry
from robotrl.core.batch import BatchSize
from robotrl.core.errors import UserError
from robotrl.nn.images import Convolution
from robotrl.policies.composed import Width
from robotrl_worldmodels.options import Bins, Preset, WorldModelSettings, check_shape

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


@dataclass(frozen=True)
class DreamerArchitecture:
    # The widths of each network's hidden layers.
    hidden: tuple[Width, ...] = (64, 64)
    # The sequence model: block_gru, gated_linear, or one from the entry point group robotrl.cores.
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

    def __post_init__(self) -> None:
        check_shape(self.hidden, self.bins)
        registry.load("core", self.core)
        if self.memory % BLOCKS:
            raise UserError(f"agent.memory={self.memory} must be a multiple of {BLOCKS}, such as 128.")


@dataclass(frozen=True)
class DreamerSettings(DreamerArchitecture, WorldModelSettings):
    """DreamerV3: trains a policy on rollouts of a recurrent world model."""

    # Sequences in each batch.
    batch_size: BatchSize = 16
    # Steps in each replayed sequence, and so the longest that the model learns to remember.
    sequence: Length = 16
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

    PRESETS = PRESETS
    PAPER_STEP_COST = 2e8  # with one row, each weight costs about 20 times as much
    FIXED = (*(f.name for f in fields(DreamerArchitecture)), "size", "normalise_observations")
    MAKES_CHOICES = True

    def build(self, setup: Setup) -> Agent:
        from robotrl_worldmodels.dreamer.agent import Dreamer

        return Dreamer(self, setup)
