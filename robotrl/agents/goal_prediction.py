"""A supervised signal for the image encoder, from episodes that succeeded.

In hindsight, each of their frames has an exact label: how far the robot still had to move. A sparse reward
and a person's actions say the same only roughly, and after many more episodes.
"""

import torch
from torch import Tensor, nn

from robotrl.core.batch import GOAL_STATE, REACHES_GOAL, Batch
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import TaskSpec
from robotrl.nn.networks import Head
from robotrl.nn.normaliser import Normaliser

# An offset counts in proportion up to this share of a deviation, and by its logarithm beyond.
FINE_RANGE = 0.125
# The observations that are predicted by default, where a task has one.
POSITIONS = ("tool_position", "joints")


def goal_loss(predicted: Tensor, offset: Tensor, reaches_goal: Tensor) -> Tensor:
    """mean |f(s) - asinh((s_goal - s) / FINE_RANGE)|, over the rows whose episode succeeded."""
    errors = nn.functional.smooth_l1_loss(
        predicted, torch.asinh(offset / FINE_RANGE), reduction="none", beta=0.1
    )
    return (errors.mean(-1) * reaches_goal).sum() / reaches_goal.sum().clamp(min=1)


class GoalPredictor(nn.Module):
    def __init__(self, spec: TaskSpec, key: str, features: int) -> None:
        super().__init__()
        sizes = {entry.key: entry.size for entry in spec.vectors("policy")}
        if key not in sizes:
            raise UserError(
                f"agent.predict_goal={key} is not among the numbers that the policy sees. "
                f"{choices_hint(key, sizes)}"
            )
        first = sum(list(sizes.values())[: list(sizes).index(key)])
        self._entries = slice(first, first + sizes[key])
        self.head = Head(features, sizes[key])

    def loss(self, batch: Batch, features: Tensor, normaliser: Normaliser) -> Tensor:
        """It sees only the pictures' features, which end `features`, so that they must hold the answer."""
        entries = self._entries
        offset = (batch.extras[GOAL_STATE][:, entries] - batch.state[:, 0, entries]).detach().float()
        predicted = self.head(features[:, -self.head.in_features :].float())
        return goal_loss(predicted, offset * normaliser.scale[entries], batch.extras[REACHES_GOAL])
