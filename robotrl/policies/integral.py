"""Integral action: a policy that settles beside its target sees a larger error, until that is gone."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import Array, TaskSpec

# In the observation's deviations: the most that one step's error counts, and the most that is added.
LARGEST_ERROR, LARGEST_SUM = 0.5, 2.0


@dataclass(frozen=True)
class Integral:
    # An observation that should be zero, such as a position error. Its running sum is added to it.
    of: str
    # The steps in which a constant error is added once more.
    steps: Annotated[float, msgspec.Meta(ge=1, le=100_000)] = 100.0

    def entries(self, spec: TaskSpec) -> slice:
        """Among the policy's vector observations."""
        first, seen = 0, spec.vectors("policy")
        for entry in seen:
            if entry.key == self.of:
                return slice(first, first + entry.size)
            first += entry.size
        hint = choices_hint(self.of, [entry.key for entry in seen])
        raise UserError(f"agent.integral.of={self.of} is no vector that the policy sees. {hint}")

    def added(self, total: Array, error: Array) -> Array:
        """Both are in deviations. Bounding the error keeps a hard start from winding the sum up."""
        return np.clip(
            total + error.clip(-LARGEST_ERROR, LARGEST_ERROR) / self.steps, -LARGEST_SUM, LARGEST_SUM
        )
