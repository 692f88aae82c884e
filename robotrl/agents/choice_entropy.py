"""The entropy of a policy's unordered choices, with a temperature of its own.

As in SAC-Discrete (Christodoulou 2019), its expectations are exact. That paper's target of 98% of the most
entropy would keep a policy almost random.
"""

import math

import torch
from torch import Tensor, nn

from robotrl.nn.optimiser import Adam


class ChoiceTemperature(nn.Module):
    target: Tensor

    def __init__(self, counts: list[int], share: float, initial: float, learning_rate: float) -> None:
        """It steers toward that `share` of the entropy of uniform choices."""
        super().__init__()
        self.temperature = nn.ParameterDict({"log": torch.tensor(math.log(initial))})
        self.adam = Adam(self.temperature, learning_rate)
        self.register_buffer("target", torch.tensor(share * sum(map(math.log, counts))), persistent=False)

    def bonus(self, entropy: Tensor) -> Tensor:
        bonus: Tensor = self.temperature["log"].detach().exp() * entropy
        return bonus

    def fit(self, entropy: Tensor) -> None:
        self.adam.minimise(self.temperature["log"] * (entropy.detach().mean() - self.target))
