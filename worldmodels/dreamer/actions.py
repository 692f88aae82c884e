"""The actor's distribution: a Gaussian, and a categorical one for each unordered choice."""

import torch
from torch import Tensor

from robotrl.nn.choices import ChoiceCode, entropy_of
from robotrl_worldmodels.dreamer.losses import log_density

MIN_STD, MAX_STD = 0.1, 1.0
# Of uniform choices, mixed in so that none is ever ruled out.
UNIFORM_SHARE = 0.01


class ActionDistribution:
    """Samples are not squashed: the env clips them."""

    def __init__(self, outputs: Tensor, code: ChoiceCode) -> None:
        mean, spread, logits = outputs.split([code.ordered_size, code.ordered_size, code.logit_size], dim=-1)
        self.mean, self.std = mean.tanh(), MIN_STD + (MAX_STD - MIN_STD) * torch.sigmoid(spread + 2)
        self._code = code
        if code.parts:
            self._logits, uniform = code.grouped(logits), ~code.unused / code.counts[:, None]
            self._log_shares = (self._logits.softmax(-1).lerp(uniform, UNIFORM_SHARE) + 1e-12).log()

    def mode(self) -> Tensor:
        if not self._code.parts:
            return self.mean
        # A choice made from NaN must not pass for one.
        return self._code.action(self.mean, self._logits.argmax(-1) + 0 * self._logits.sum(-1))

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is normal, with an entry for each of the action's."""
        code = self._code
        if not code.parts:
            return self.mean + self.std * noise
        uniform = (1 + (noise[..., code.categorical] / 2**0.5).erf()) / 2
        chosen = code.drawn(self._log_shares, uniform) + 0 * self._logits.sum(-1)
        return code.action(self.mean + self.std * noise[..., code.ordered], chosen)

    def log_density(self, action: Tensor) -> Tensor:
        """Up to a constant."""
        if not self._code.parts:
            return log_density(action, self.mean, self.std)
        ordered, one_hot = self._code(action).tensor_split([self._code.ordered_size], dim=-1)
        return log_density(ordered, self.mean, self.std) + (one_hot * self._log_shares.flatten(-2)).sum(-1)

    def entropy(self) -> Tensor:
        """Up to a constant."""
        gaussian = self.std.log().sum(-1)
        return gaussian + entropy_of(self._log_shares) if self._code.parts else gaussian
