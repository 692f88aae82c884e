"""Prioritised replay, by drawing again from a larger uniform draw. It needs no tree, so its cost is fixed."""

import numpy as np

from robotrl.core.batch import Sampling
from robotrl.core.specs import Array

# So a step is drawn at most about this many times as often as the usual one.
CANDIDATES = 8


class Priorities:
    def __init__(self, slots: int) -> None:
        self._priority = np.zeros(slots, np.float32)  # 0 until a step has been trained on
        self._for_new = 1.0
        self.drawn = np.zeros(0, np.intp)

    def forget(self, slot: int) -> None:
        self._priority[slot] = 0

    def choose(self, parts: list[Array], sampling: Sampling, rng: np.random.Generator) -> tuple[Array, Array]:
        """Slots, and their importance weights. Each part of the candidates keeps its share of the batch."""
        slots, weights = [], []
        for candidates in filter(len, parts):
            known = self._priority[candidates].astype(np.float64)
            priority = np.where(known > 0, known, self._for_new)
            chosen = rng.choice(len(priority), len(priority) // CANDIDATES, p=priority / priority.sum())
            slots.append(candidates[chosen])
            weights.append((priority.mean() / priority[chosen]) ** sampling.importance_exponent)
        self.drawn = np.concatenate(slots)
        return self.drawn, np.concatenate(weights, dtype=np.float32)

    def update(self, errors: Array, sampling: Sampling, slots: Array | None = None) -> None:
        """For the batch of these slots, or else the last that was chosen."""
        priority = np.maximum(np.abs(errors), sampling.priority_floor) ** sampling.priority_exponent
        if np.isfinite(priority).all():
            self._priority[self.drawn if slots is None else slots] = priority
            self._for_new = max(float(priority.max()), 0.99 * self._for_new)
