"""Losses that teach the picture encoder what a reward would show only late."""

from torch import Tensor, nn

from robotrl.agents.goal_prediction import GoalPredictor
from robotrl.compile.stages import HyperParams
from robotrl.core.batch import Batch, Metrics
from robotrl.core.specs import TaskSpec
from robotrl.nn.normaliser import Normaliser
from robotrl_worldmodels.parts import masked_mean
from robotrl_worldmodels.tdmpc2.model import Network, WorldModel
from robotrl_worldmodels.tdmpc2.settings import Tdmpc2Settings

GOAL_WEIGHT = 0.1


class PictureLosses(nn.Module):
    def __init__(self, settings: Tdmpc2Settings, spec: TaskSpec, model: WorldModel) -> None:
        super().__init__()
        size = 0 if settings.ensemble else model.encoder.picture_size
        self.hyper = HyperParams(inverse=settings.inverse_weight)
        self.goal = (
            GoalPredictor(spec, settings.predict_goal, size) if size and settings.predict_goal else None
        )
        self.inverse = None
        if size and settings.inverse_weight:
            self.inverse = Network(2 * size, settings.hidden[:1], spec.action_size, settings.activation)
        # How many of a window's first observations it reads.
        self.observations = 2 if self.inverse else 1 if self.goal else 0

    def forward(self, batch: Batch, features: Tensor, normaliser: Normaliser) -> Metrics:
        """`features` is (batch, observations, size). Each term has its weight."""
        terms = {}
        if self.goal:
            terms["goal_loss"] = GOAL_WEIGHT * self.goal.loss(batch, features[:, 0], normaliser)
        if self.inverse:
            errors = (self.inverse(features.flatten(1)) - batch.actions[:, 0]).square().mean(-1)
            terms["inverse_loss"] = self.hyper["inverse"] * masked_mean(errors, batch.valid[:, 0])
        return terms
