"""A goal-conditioned task's reward, as data. With it a learner relabels goals, and needs no env."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# Of the difference between two goals. 0 stands for its largest entry.
Norm = Literal[0, 1, 2]


@dataclass(frozen=True)
class GoalReward:
    """A function of the distance between the achieved and the desired goal, linear between these points."""

    norm: Norm
    distances: tuple[float, ...]
    rewards: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.distances) == len(self.rewards) or not np.isfinite(self.rewards).all():
            raise ValueError("a goal's reward needs one finite value for each distance")

    @property
    def tolerance(self) -> float:
        """The distance within which a goal is reached. It is 0 for a dense reward."""
        return self.distances[self.rewards.count(self.rewards[0]) - 1]

    def __call__(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[Any]:
        """Goals are flat, along the last axis."""
        distance = np.linalg.norm(achieved - desired, self.norm or np.inf, axis=-1)
        rewards: NDArray[Any] = np.interp(distance, self.distances, self.rewards)
        return rewards
