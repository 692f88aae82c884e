"""The fitted equations: as a model that a planner can step, and as text."""

import torch
from torch import Tensor, nn

from robotrl_worldmodels.sindy.dictionary import Dictionary

# Polynomials blow up outside their data, so predictions stay within this share of its range from it.
MARGIN = 0.25


class Equations(nn.Module):
    """Outputs are each number's change in one decision, then the reward, and the chance of an end."""

    coefficients: Tensor  # (outputs, terms)
    bounds: Tensor  # the least and the most that was seen of each number, and of the reward
    circles: Tensor  # 1 between two numbers that are an angle's cosine and sine
    fitted: Tensor

    def __init__(self, dictionary: Dictionary) -> None:
        super().__init__()
        self.dictionary, size = dictionary, len(dictionary.states)
        shapes = {
            "coefficients": (size + 2, len(dictionary.names)),
            "bounds": (2, size + 1),
            "circles": (size, size),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("fitted", torch.tensor(False))

    def lines(self) -> list[str]:
        states, rows = self.dictionary.states, self.coefficients.tolist()
        starts = [*(f"change in {name} =" for name in states), "reward =", "chance of terminating ="]
        return [_line(start, row, self.dictionary.names) for start, row in zip(starts, rows, strict=True)]


class Rollout:
    """The equations as they are now, for a planner. Nothing after its horizon counts."""

    def __init__(self, equations: Equations) -> None:
        self._dictionary, self._coefficients = equations.dictionary, equations.coefficients
        low, high = equations.bounds[..., None]
        self._limits = low - MARGIN * (high - low), high + MARGIN * (high - low)
        on_a_circle = equations.circles.sum(1, keepdim=True)
        self._pairs, self._others = equations.circles + on_a_circle[:, 0].diag(), 1 - on_a_circle + 1e-30

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self._coefficients @ self._dictionary(state, action.double())
        after, reward, ends = outputs[:-2].add_(state.T), outputs[-2], outputs[-1]
        outputs[:-1].clamp_(*self._limits)
        radii = self._others.addmm(self._pairs, after * after).sqrt_()
        return (after / radii).T, reward, (1 - ends).clamp_(0, 1)

    def value(self, state: Tensor) -> Tensor:
        return state.new_zeros(len(state))


def _line(start: str, coefficients: list[float], names: list[str]) -> str:
    pairs = zip(coefficients, names, strict=True)
    terms = [
        f"{'-' if value < 0 else '+'} {abs(value):.3g} {name}".rstrip() for value, name in pairs if value
    ]
    line = " ".join([start, *terms]).replace("= + ", "= ").replace("= - ", "= -")
    return f"{line} 0" if line.endswith("=") else line
