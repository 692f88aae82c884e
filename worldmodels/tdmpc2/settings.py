"""TD-MPC2's settings. The defaults are the `small` size."""

from dataclasses import dataclass, fields
from typing import Annotated, ClassVar, Literal

import msgspec

from robotrl.agents.goal_prediction import POSITIONS
from robotrl.agents.protocols import Agent, RunContext, Setup
from robotrl.agents.settings import Few
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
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

Candidates = Annotated[int, msgspec.Meta(ge=1, le=65_536)]
SIMPLEX = 8  # the latent is cut into groups of this many, and each sums to one

PRESETS: dict[str, Preset] = {
    "small pixels": {"batch_size": 32},
    "paper": {
        "hidden": (512, 512),
        "encoder_width": 256,
        "latent": 512,
        "activation": "mish",
        "critics": 5,
        "bins": 101,
        "normalise_observations": False,
        "iterations": 6,
        "samples": 488,
        "prior_samples": 24,
        "elites": 64,
        "batch_size": 256,
        "learning_rate": 3e-4,
        "encoder_rate_share": 0.3,
        "dropout": 0.01,
        "n_step": 1,
        "actor_interval": 1,
        "target_rate": 0.01,
        "warmup_steps": 1000,
    },
    "paper pixels": {
        "convolutions": ((32, 7, 2), (32, 5, 2), (32, 3, 2), (32, 3, 2)),
        "keypoints": False,
        "shift_pixels": 3,
    },
}
GENERAL_KEYPOINTS: Preset = {"moving_scene": True, "convolutions": ((16, 4, 2),), "inverse_weight": 0.1}
# An early model would lead the planner away from a clone that works.
FROM_AN_OPERATOR: Preset = {"prior_penalty": 0.1, "skip_hesitation": True}
# The arm's own readings show its motion, so one frame is enough.
FROM_CAMERAS: Preset = {"encoder_cloning_weight": 0.1, "frames": 1, "inverse_weight": 0.0}


@dataclass(frozen=True)
class Tdmpc2Networks(SharedArchitecture):
    # The widths of each network's hidden layers.
    hidden: tuple[Width, ...] = (128, 128)
    # The width of the encoder's hidden layer.
    encoder_width: Width = 128
    # The size of the latent state, a multiple of 8.
    latent: Width = 64
    # The activation of the hidden layers.
    activation: Literal["relu", "mish"] = "relu"
    # Q-functions in the ensemble. Each estimate uses two of them.
    critics: Annotated[int, msgspec.Meta(ge=2, le=100)] = 2
    # The odd number of bins over which rewards and values are predicted.
    bins: Bins = 63
    # Whether the model predicts terminations, so that a plan counts no reward after one.
    termination: bool = True
    # The image encoder's layers, each as [channels, kernel, stride].
    convolutions: tuple[Convolution, ...] = ((8, 4, 2),)
    # Whether images are read as keypoints, or as feature maps.
    keypoints: bool = True
    # Frames of each camera in an observation.
    frames: Annotated[int, msgspec.Meta(ge=1, le=16)] = 3
    # Above 0, this many models predict the observation itself, with each camera as colour keypoints.
    ensemble: Members = 0


@dataclass(frozen=True)
class Tdmpc2Architecture(Tdmpc2Networks):
    """What an actor needs: the networks' shapes, and the planner's settings."""

    # The discount for each decision. null takes it from the length of an episode.
    discount: Fraction | None = None
    # Decisions that the model is trained to predict, and that a plan looks ahead.
    horizon: Few = 3
    # MPPI iterations for each decision.
    iterations: Few = 3
    # Random candidate plans in each iteration.
    samples: Candidates = 112
    # Candidate plans from the policy prior.
    prior_samples: Candidates = 16
    # The best candidates that each iteration keeps.
    elites: Candidates = 16
    # An elite's weight is exp(temperature * return), so a higher value is greedier.
    temperature: Positive = 0.5
    # The planner's least standard deviation, for actions in [-1, 1].
    min_std: Fraction = 0.05
    # FOWM: the critics' standard deviations that a plan is charged at each step.
    uncertainty_penalty: NonNegative = 0.0
    # The charge on a planned action's squared distance from the prior's, in units of reward.
    prior_penalty: NonNegative = 0.0
    # While it explores, the pay for a step with the ensemble's usual disagreement, in units of reward.
    optimism: NonNegative = 0.0

    def __post_init__(self) -> None:
        check_shape(self.hidden, self.bins)
        check_ensemble(self.ensemble, needed=bool(self.optimism))
        if self.latent % SIMPLEX:
            raise UserError(f"agent.latent={self.latent} must be a multiple of {SIMPLEX}, such as 64.")
        if self.elites > self.samples + self.prior_samples:
            raise UserError(
                f"agent.elites={self.elites} are picked from only {self.samples + self.prior_samples} "
                "candidates. Lower it, or raise agent.samples."
            )


@dataclass(frozen=True)
class Tdmpc2Settings(Tdmpc2Architecture, WorldModelSettings):
    """TD-MPC2: plans each action in a learned latent model."""

    # Sequences in each batch.
    batch_size: BatchSize = 128
    # The encoder's share of the learning rate.
    encoder_rate_share: Fraction = 1.0
    # The dropout rate in each critic's first layer.
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    # Updates for each decision.
    update_ratio: NonNegative = 1.0
    # Updates of the model for each update of the policy prior.
    actor_interval: PositiveCount = 2
    # Decisions before planning starts. As many updates then follow at once.
    warmup_steps: Count = 500
    # Rewards that a TD target sums before it bootstraps.
    n_step: Few = 3
    # The share by which the target critics move toward the online ones in each update.
    target_rate: Fraction = 0.02
    # The weight of the latent prediction error in the model's loss.
    consistency_weight: NonNegative = 20.0
    # The weight of the policy's entropy in its loss.
    entropy_weight: NonNegative = 1e-4
    # TD-M(PC)²: the weight of imitating the planner's replayed actions, in the prior's loss.
    imitation_weight: NonNegative = 0.0
    # The weight of the critics' values in that loss. With 0 the prior only imitates, as in BMPC.
    value_weight: NonNegative = 1.0
    # Dyna: the critics also learn from a step that the model imagines from each replayed one.
    dyna: bool = False
    # After each update, each hidden unit's weights are scaled to length 1 (SimbaV2, XQC).
    unit_weights: bool = False
    # The weight of telling the last action from the pictures, which draws keypoints to what the robot moves.
    inverse_weight: NonNegative = 0.0
    # The image encoder learns to predict how much this observation will change until the episode succeeds.
    predict_goal: str | None = None
    # The weight of cloning in the loss that trains the encoder.
    encoder_cloning_weight: NonNegative = 0.0
    # Do not clone steps with a zero action, or the first three steps of a takeover.
    skip_hesitation: bool = False
    # The largest random shift of a training image, in pixels.
    shift_pixels: Annotated[int, msgspec.Meta(ge=0, le=64)] = 0
    # FOWM: values and the prior learn only from the actions in the data, as in IQL.
    in_sample: bool = False
    # With in_sample, the expectile of Q that the state value fits.
    expectile: Fraction = 0.8
    # With in_sample, how strongly cloning prefers actions with a high advantage.
    sharpness: NonNegative = 1.5

    OFFLINE: ClassVar[Preset] = {"in_sample": True, "uncertainty_penalty": 1.0, "prior_penalty": 1.0}
    AT_PLAY: ClassVar[Preset] = {
        "ensemble": 4,
        "optimism": 0.1,
        "discount": 0.95,
        "iterations": 2,
        "update_ratio": 2.0,
    }
    PRESETS = PRESETS
    PAPER_STEP_COST = 2e10
    FIXED = (
        *(f.name for f in fields(Tdmpc2Networks)),
        "size",
        "normalise_observations",
        "in_sample",
        "predict_goal",
        "inverse_weight",
    )

    def defaults(self, context: RunContext) -> Preset:
        values, spec = super().defaults(context), context.spec
        seen = [entry.key for entry in spec.vectors("policy")]
        if context.has_prior_data and context.online and spec.senses_force:
            values |= FROM_AN_OPERATOR
        if self.ensemble or context.explores:
            values |= {"consistency_weight": 1.0, "frames": 1 if seen else 2, "batch_size": 64}
        elif spec.cameras:
            if self.keypoints and values["size"] == "small" and len(self.convolutions) == 1:
                values |= GENERAL_KEYPOINTS
            position = next((key for key in POSITIONS if key in seen), None)
            if context.has_prior_data and context.online and position:
                values |= FROM_CAMERAS | {"predict_goal": position}
        values |= {"dyna": True} if context.after_play else {}
        return values if context.online else values | self.OFFLINE

    def build(self, setup: Setup) -> Agent:
        from robotrl_worldmodels.tdmpc2.agent import Tdmpc2

        check_ensemble(self.ensemble, needed=setup.explores)
        if self.familiar_colours and self.ensemble:
            raise UserError(
                "agent.familiar_colours needs learned keypoints, which tdmpc2 lacks at play or with "
                "agent.ensemble. Leave it out."
            )
        self.check_familiar_colours(setup, keypoints=self.keypoints)
        return Tdmpc2(self, setup)
