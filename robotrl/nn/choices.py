"""An action with unordered choices, as networks take it: its other entries, and then each choice one-hot.

In that code a policy's probabilities can stand where a one-hot choice does.
"""

import torch
from torch import Tensor, nn

from robotrl.core.actions import ActionSpec
from robotrl.nn.networks import Network

_NEVER = -1e9


class ChoiceCode(nn.Module):
    """Each categorical part has `width` places, of which it may use only the first."""

    ordered: Tensor
    categorical: Tensor
    order: Tensor
    counts: Tensor
    unused: Tensor

    def __init__(self, action: ActionSpec) -> None:
        super().__init__()
        counts = action.categorical
        ordered = [entry for entry in range(action.size) if entry not in counts]
        self.parts, self.width = len(counts), max(counts.values(), default=0)
        self.ordered_size, self.logit_size = len(ordered), self.parts * self.width
        self.size = self.ordered_size + self.logit_size
        self.ordered_action = ActionSpec(tuple(action.parts[entry] for entry in ordered))
        sizes = torch.tensor(list(counts.values()), dtype=torch.long)
        buffers = {
            "ordered": torch.tensor(ordered, dtype=torch.long),
            "categorical": torch.tensor(list(counts), dtype=torch.long),
            "order": torch.tensor([*ordered, *counts]).argsort(),
            "counts": sizes.float(),
            "unused": torch.arange(self.width) >= sizes[:, None],
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        """From actions in [-1, 1]. One between two choices has a share of each."""
        if not self.parts:
            return action
        place = (action[..., self.categorical] + 1) * (self.counts - 1) / 2
        one_hot = (1 - (place[..., None] - torch.arange(self.width, device=action.device)).abs()).relu()
        return torch.cat([action[..., self.ordered], one_hot.flatten(-2)], dim=-1)

    def action(self, ordered: Tensor, chosen: Tensor) -> Tensor:
        """In [-1, 1], from the other entries and the number of each part's choice."""
        if not self.parts:
            return ordered
        return torch.cat([ordered, 2 * chosen / (self.counts - 1) - 1], dim=-1)[..., self.order]

    def grouped(self, logits: Tensor) -> Tensor:
        """(..., parts, width), where an unused place is never chosen."""
        return logits.unflatten(-1, (self.parts, self.width)).masked_fill(self.unused, _NEVER)

    def drawn(self, log_shares: Tensor, uniform: Tensor) -> Tensor:
        """The number of each part's choice, by the inverse of its distribution function."""
        passed = (log_shares.exp().cumsum(-1) < uniform[..., None]).sum(-1)
        return torch.minimum(passed, self.counts - 1)


def entropy_of(log_shares: Tensor) -> Tensor:
    """Summed over the parts."""
    return -(log_shares.exp() * log_shares).sum((-2, -1))


class ChoiceCritic(Network):
    """Q = f(s, a) + sum over the parts of f_choice(s, a), where a is the ordered entries (DecQN's sum).

    It is linear in the code of the choices, so with probabilities there it gives their exact expectation.
    """

    def __init__(self, network: Network, logit_size: int) -> None:
        """`network` has 1 + `logit_size` outputs."""
        super().__init__()
        self.network, self._size = network, logit_size

    def forward(
        self, x: Tensor, members: Tensor | slice | None = None, dropout_mask: Tensor | None = None
    ) -> Tensor:
        outputs: Tensor = self.network(x[..., : -self._size], members, dropout_mask)
        return outputs[..., :1] + (outputs[..., 1:] * x[..., -self._size :]).sum(-1, keepdim=True)
