"""A batch as DreamerV3 reads it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from robotrl.core.batch import UNREWARDED, Batch


class Sequences(NamedTuple):
    """Time is the first axis. Row t holds an observation, with the action and the reward that led to it."""

    state: Tensor
    images: dict[str, Tensor]
    last_actions: Tensor
    rewards: Tensor
    terminated: Tensor  # 1 where arriving terminated the episode
    follows: Tensor  # (time, batch, 1) 0 at the first observation of a window or of an episode
    is_expert: Tensor  # one row fewer: 1 where the operator chose the next action
    signals: dict[str, Tensor]  # of the step that arrives

    @classmethod
    def of(cls, batch: Batch, cameras: list[str]) -> "Sequences":
        def by_time(x: Tensor) -> Tensor:
            return x.transpose(0, 1).contiguous()

        def on_arrival(x: Tensor) -> Tensor:
            return by_time(torch.cat([torch.zeros_like(x[:, :1]), x], dim=1))

        return cls(
            by_time(batch.state),
            {key: by_time(batch.images[key]) for key in cameras},
            on_arrival(batch.actions),
            on_arrival(batch.rewards),
            on_arrival(batch.terminated),
            on_arrival(batch.valid).unsqueeze(-1),
            by_time(batch.is_expert),
            {name: on_arrival(x) for name, x in batch.extras.items()},
        )

    def rows(self, times: slice) -> "Sequences":
        parts: list[Any] = [
            {key: x[times] for key, x in part.items()} if isinstance(part, dict) else part[times]
            for part in self
        ]
        return Sequences(*parts)

    def without_rewards(self) -> "Sequences":
        """For play, which must not see the task's."""
        signals = self.signals | {UNREWARDED: torch.ones_like(self.rewards)}
        return self._replace(rewards=torch.zeros_like(self.rewards), signals=signals)

    def rewarded(self) -> Tensor:
        """1 where the reward is known. What led to a window's first observation is not."""
        return self.follows.squeeze(-1) * (1 - self.signals.get(UNREWARDED, 0))
