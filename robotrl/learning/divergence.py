"""Keeps a copy of the agent's last sound state, and goes back to it when training blows up."""

from collections.abc import Mapping

import torch
from torch import Tensor

from robotrl.agents.protocols import Agent
from robotrl.core.batch import Metrics
from robotrl.core.errors import CheckFailed

CHECK_INTERVAL = 100  # updates
# Against the largest that was ever sound. Ordinary training stays orders of magnitude below both.
WEIGHT_GROWTH, LOSS_GROWTH = 100.0, 1e6
# This many, with no long sound stretch between them, end the run.
MAX_ROLLBACKS, LONG_STRETCH = 5, 2000


class Rollback:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._sound = {name: tensor.clone() for name, tensor in agent.state_dict().items()}
        # Statistics of the data, such as a normaliser's, may grow as fast as they like.
        trained = dict(agent.named_parameters())
        self._floats = [name for name, x in self._sound.items() if x.is_floating_point() and x.numel()]
        self._trained = torch.tensor([name in trained for name in self._floats])
        self._largest_weight = max(1.0, self._extremes(self._sound)[1])
        self._largest_loss: float | None = None
        self._rollbacks, self._rolled_back_at = 0, 0

    def check(self, metrics: Metrics, largest_reward: float, updates: int) -> str | None:
        """Keeps the present state if it is sound. If not, restores the last that was, and says why."""
        state = self._agent.state_dict()
        finite, weight = self._extremes(state)
        # A loss that is not finite had its update refused, which left the agent as it was.
        losses = _on_host([x for name, x in metrics.items() if name.endswith("loss")])
        loss = max(losses[losses.isfinite()].abs().tolist(), default=None)
        usual = max(1.0, largest_reward**2, self._largest_loss or 0.0)
        if not finite:
            fault = "the agent holds values that are not finite"
        elif weight > WEIGHT_GROWTH * self._largest_weight:
            fault = f"a weight grew from {self._largest_weight:.3g} to {weight:.3g}"
        elif loss is not None and self._largest_loss is not None and loss > LOSS_GROWTH * usual:
            fault = f"a loss grew from {self._largest_loss:.3g} to {loss:.3g}"
        else:
            self._largest_weight = max(self._largest_weight, weight)
            self._largest_loss = self._largest_loss if loss is None else max(self._largest_loss or 0.0, loss)
            for name, tensor in state.items():
                self._sound[name].copy_(tensor)
            return None
        self._agent.load_state_dict(self._sound)
        self._rollbacks = 1 + self._rollbacks * (updates - self._rolled_back_at < LONG_STRETCH)
        self._rolled_back_at = updates
        if self._rollbacks >= MAX_ROLLBACKS:
            raise CheckFailed(
                f"training diverged {MAX_ROLLBACKS} times in a row: {fault}. The last good checkpoint is "
                "kept. Lower agent.learning_rate, or scale the rewards down."
            )
        return fault

    def _extremes(self, state: Mapping[str, Tensor]) -> tuple[bool, float]:
        """Whether all is finite, and the largest trained weight."""
        sizes = _on_host([state[name].abs().max() for name in self._floats])
        return bool(sizes.isfinite().all()), float((sizes * self._trained).max())


def _on_host(scalars: list[Tensor]) -> Tensor:
    """Those on a GPU come in one copy, since each copy waits for it."""
    values = torch.zeros(len(scalars), dtype=torch.float64)
    for device in {scalar.device for scalar in scalars}:
        there = [index for index, scalar in enumerate(scalars) if scalar.device == device]
        values[there] = torch.stack([scalars[index].double() for index in there]).cpu()
    return values
