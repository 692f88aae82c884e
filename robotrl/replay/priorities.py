"""Prioritised replay, by drawing again from a larger uniform draw. It needs no tree, so its cost is fixed."""

import numpy as np

from robotrl.core.batch import Sampling
from robotrl.core.specs import Array

# So a step is drawn at most about this many times as often as the usual one.
CANDIDATES = 8
FADED = 0.1  # the share of its priority that the oldest step keeps


class Priorities:
    def __init__(self, slots: int) -> None:
        self._priority = np.zeros(slots, np.float32)  # 0 until a step has been trained on
        self._for_new = 1.0
        self._arrival, self._arrivals = np.zeros(slots, np.uint32), 0  # it wraps round, as differences do
        self.drawn = np.zeros(0, np.intp)

    def renew(self, slot: int) -> None:
        """For a new online step."""
        self._arrivals = (self._arrivals + 1) % 2**32
        self._priority[slot], self._arrival[slot] = 0, self._arrivals

    def choose(self, parts: list[Array], sampling: Sampling, rng: np.random.Generator) -> tuple[Array, Array]:
        """Slots, and their importance weights. Each part of the candidates keeps its share of the batch.

        Only the last part fades, which is the online one.
        """
        slots, weights = [], []
        for candidates in filter(len, parts):
            known = self._priority[candidates].astype(np.float64)
            priority = np.where(known > 0, known, self._for_new)
            if sampling.fade_steps and candidates is parts[-1]:
                ages = np.uint32(self._arrivals) - self._arrival[candidates]
                priority *= np.exp(ages / -sampling.fade_steps).clip(FADED)
            chosen = rng.choice(len(priority), len(priority) // CANDIDATES, p=priority / priority.sum())
            slots.append(candidates[chosen])
            weights.append((priority.mean() / priority[chosen]) ** sampling.importance_exponent)
        self.drawn = np.concatenate(slots)
        return self.drawn, np.concatenate(weights, dtype=np.float32)

    def update(self, errors: Array, sampling: Sampling, slots: Array) -> None:
        priority = np.maximum(np.abs(errors), sampling.priority_floor) ** sampling.priority_exponent
        if np.isfinite(priority).all():
            self._priority[slots] = priority
            self._for_new = max(float(priority.max()), 0.99 * self._for_new)
