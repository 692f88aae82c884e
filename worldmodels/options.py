"""Settings that both agents share: sizes, MoDem and DreamSmooth."""

import math
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec

from robotrl.agents.protocols import AgentSettings, RunContext, Setup
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.core.batch import UNREWARDED
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.specs import PEAK_FORCE
from robotrl.policies.composed import require_layers

Smoothing = Literal["none", "gaussian", "uniform", "causal"]
Bins = Annotated[int, msgspec.Meta(ge=3, le=1001)]
Preset = dict[str, Any]
T = TypeVar("T")
Members = Annotated[int, msgspec.Meta(ge=0, le=100)]
SOFT_FORCE_N = 20.0


def check_shape(hidden: tuple[int, ...], bins: int) -> None:
    require_layers(hidden)
    if bins % 2 == 0:
        raise UserError(f"agent.bins={bins} leaves no bin at zero. Use an odd number, such as {bins + 1}.")


@dataclass(frozen=True)
class ModemSettings:
    """Clone the demonstrations, collect the warm-up with that policy, and oversample them."""

    # Whether to use MoDem where there are demonstrations. Without it, only last_share applies.
    enabled: bool = True
    # Updates on the demonstrations alone, before the first step.
    clone_updates: Count = 500
    # The share of each batch from demonstrations and interventions, at the start.
    first_share: Fraction = 0.75
    # That share at the end.
    last_share: Fraction = 0.25
    # Updates over which the share falls from the first to the last.
    share_updates: PositiveCount = 25_000
    # The weight of cloning the operator's actions, in the policy's loss.
    cloning_weight: NonNegative = 1.0

    def share(self, updates: int) -> float:
        """Of each batch, from demonstrations and interventions."""
        if not self.enabled:
            return self.last_share
        progress = min(1.0, max(0, updates - self.clone_updates) / self.share_updates)
        return self.first_share + progress * (self.last_share - self.first_share)


@dataclass(frozen=True)
class SharedArchitecture:
    # With keypoints: they also work where the camera or the background moves. They then take one convolution.
    moving_scene: bool = False
    # With keypoints: they ignore patches in colours that many pictures lack, such as a passer-by's.
    familiar_colours: bool = False
    # The force that the agent stays under, in newtons, by its model's prediction. Unset, it ignores force.
    soft_force_n: Positive | None = None

    def check_familiar_colours(self, setup: Setup, *, keypoints: bool) -> None:
        if self.familiar_colours and not setup.spec.cameras:
            raise UserError("agent.familiar_colours is for pictures, and there are none. Leave it out.")
        if self.familiar_colours and not keypoints:
            raise UserError("agent.familiar_colours needs agent.keypoints=true. Set that, or leave it out.")


@dataclass(frozen=True)
class WorldModelSettings(AgentSettings):
    # Other defaults: small for a CPU, or the paper's. Auto is paper with a GPU and a quick actor.
    size: Literal["auto", "small", "paper"] = "auto"
    # Whether vector observations are standardised by their running mean and deviation.
    normalise_observations: bool = True
    # The learning rate of every network.
    learning_rate: Positive = 1e-3
    # DreamSmooth: spreads each reward over nearby steps, for a model that cannot time a sparse one.
    reward_smoothing: Smoothing = "none"
    # MoDem: how demonstrations are used.
    modem: ModemSettings = field(default_factory=ModemSettings)

    # What each size changes, and under "SIZE pixels" what cameras change further.
    PRESETS: ClassVar[dict[str, Preset]]
    # Of one decision at the paper's size, in multiplications of a large matmul.
    PAPER_STEP_COST: ClassVar[float]

    def defaults(self, context: RunContext) -> Preset:
        size = self.size if self.size != "auto" else self._fitting_size(context)
        for_cameras = self.PRESETS[f"{size} pixels"] if context.spec.cameras else {}
        for_force = {"soft_force_n": SOFT_FORCE_N} if context.spec.senses_force else {}
        for_play = self.AT_PLAY if context.explores else {}
        return {"size": size, **self.PRESETS.get(size, {}), **for_cameras, **for_force, **for_play}

    def _fitting_size(self, context: RunContext) -> str:
        if context.device.type != "cuda":
            return "small"
        if context.actor_budget is not None and context.actor_budget < self.PAPER_STEP_COST:
            log.info("the actor could not run agent.size=paper within its control period, so this uses small")
            return "small"
        return "paper"


def check_ensemble(members: int, *, needed: bool = False) -> None:
    if members == 1 or (needed and not members):
        raise UserError(f"agent.ensemble={members} leaves no models to disagree. Use at least 2, such as 4.")


def signals_for(soft_force_n: float | None, setup: Setup) -> tuple[str, ...]:
    return (PEAK_FORCE,) * bool(soft_force_n) + (UNREWARDED,) * setup.after_play


def architecture_of(settings: object, kind: type[T]) -> T:
    """The fields that `settings` inherit from the dataclass `kind`."""
    return kind(**{f.name: getattr(settings, f.name) for f in fields(kind)})  # type: ignore[arg-type]


def reward_spread(smoothing: Smoothing) -> tuple[float, ...]:
    """DreamSmooth's kernels, as the share of a reward that goes to each step from -n to n."""
    weights = {
        "none": [],
        "gaussian": [math.exp(-0.5 * (step / 3) ** 2) for step in range(-9, 10)],
        "uniform": [1.0] * 9,
        "causal": [0.33**step if step >= 0 else 0.0 for step in range(-8, 9)],
    }[smoothing]
    return tuple(weight / sum(weights) for weight in weights)
