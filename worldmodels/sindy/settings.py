"""SINDy's settings."""

from dataclasses import dataclass, fields
from typing import Annotated

import msgspec

from robotrl.agents.protocols import Agent, AgentSettings, Setup
from robotrl.agents.settings import Few
from robotrl.config.settings import Count, Fraction, NonNegative
from robotrl.core.batch import BatchSize
from robotrl.core.errors import UserError


@dataclass(frozen=True)
class SindyArchitecture:
    # The most factors in one term. null is 3 where that gives at most 120 terms, and else 2.
    degree: Annotated[int, msgspec.Meta(ge=1, le=5)] | None = None
    # Observed numbers whose sine and cosine are factors too, named as in the printed equations.
    angles: tuple[str, ...] = ()
    # Decisions in each plan. Nothing after them counts.
    horizon: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
    # Plans that are tried in each iteration of the search.
    samples: Annotated[int, msgspec.Meta(ge=1, le=16_384)] = 128
    # The best plans, which the next iteration is drawn around.
    elites: Annotated[int, msgspec.Meta(ge=1, le=16_384)] = 16
    # Iterations of the search at each step.
    iterations: Few = 3

    def __post_init__(self) -> None:
        if self.elites > self.samples:
            raise UserError(f"agent.elites={self.elites} is above agent.samples={self.samples}. Lower it.")


@dataclass(frozen=True)
class SindySettings(SindyArchitecture, AgentSettings):
    """SINDy: fits sparse equations to the dynamics and the reward, and plans in them."""

    # A term is dropped if it varies less than this share of what it helps to predict.
    threshold: Fraction = 0.01
    # Fits to resampled steps. A term stays if most of them keep it.
    ensemble: Few = 9
    # Steps in each fit.
    batch_size: BatchSize = 2048
    # Fits for each decision.
    update_ratio: NonNegative = 0.05
    # Decisions with random actions before the first fit.
    warmup_steps: Count = 200

    FIXED = tuple(field.name for field in fields(SindyArchitecture))

    def build(self, setup: Setup) -> Agent:
        from robotrl_worldmodels.sindy.agent import Sindy

        return Sindy(self, setup)
