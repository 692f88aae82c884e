"""The terms that an equation may have: products of the observed numbers and the action."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import TaskSpec
from robotrl.nn.quantiser import Quantiser

MOST_TERMS, MOST_CUBIC_TERMS = 300, 120


class Dictionary(nn.Module):
    """Terms are in the task's own units, and in the order of their degree. The first is 1."""

    factors: Tensor  # (degree, terms): places among 1 and the variables
    angles: Tensor
    action_units: Tensor

    def __init__(self, spec: TaskSpec, degree: int | None, angles: Sequence[str]) -> None:
        super().__init__()
        self.states = [name for entry in spec.vectors("policy") for name in _names(entry.key, entry.size)]
        if not self.states:
            raise UserError(
                f"agent=sindy needs numbers, and {spec.name} has only pictures. Use agent=tdmpc2."
            )
        for name in set(angles) - set(self.states):
            raise UserError(
                f"agent.angles names {name}, which is not observed. {choices_hint(name, self.states)}"
            )
        waves = [f"{wave}({name})" for wave in ("sin", "cos") for name in angles]
        variables = [*self.states, *waves, *_names("action", spec.action_size)]
        degree = degree or (3 if math.comb(len(variables) + 3, 3) <= MOST_CUBIC_TERMS else 2)
        if (count := math.comb(len(variables) + degree, degree)) > MOST_TERMS:
            raise UserError(
                f"agent=sindy would have {count:,} terms for these {len(variables)} numbers, and the most is "
                f"{MOST_TERMS}. Use agent=tdmpc2{', or lower agent.degree' * (degree > 1)}."
            )
        terms = list(combinations_with_replacement(range(len(variables) + 1), degree))
        terms.sort(key=lambda term: -term.count(0))
        self.names = [_product([variables[place - 1] for place in term if place]) for term in terms]
        self.quantise = Quantiser(spec.action)
        buffers = {
            "factors": torch.tensor(terms).T.contiguous(),
            "angles": torch.tensor([self.states.index(name) for name in angles], dtype=torch.long),
            "action_units": torch.stack(list(map(torch.tensor, spec.action.centre_and_radius))).double(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """(terms, rows), from float64 rows of states and of actions in [-1, 1]."""
        parts = [state.new_ones(len(state), 1), state]
        if len(self.angles):
            parts += [state[:, self.angles].sin(), state[:, self.angles].cos()]
        centre, radius = self.action_units
        variables = torch.cat([part.T for part in (*parts, centre.addcmul(radius, self.quantise(action)))])
        return reduce(torch.mul, (variables.index_select(0, places) for places in self.factors))


def _names(key: str, size: int) -> list[str]:
    return [key] if size == 1 else [f"{key}.{index}" for index in range(size)]


def _product(factors: list[str]) -> str:
    return " ".join(name + f"^{power}" * (power > 1) for name, power in Counter(factors).items())
