"""Which of replay's slots are in use, and by whom."""

from collections.abc import Mapping

import numpy as np

from robotrl.core.specs import Array


class SlotSet:
    """A set of slots with constant-time add, remove and draw."""

    def __init__(self, slots: int) -> None:
        self._members = np.zeros(slots, np.int32)
        self._rank = np.zeros(slots, np.int32)  # index in `_members` plus one; 0 for a non-member
        self.size = 0

    def __contains__(self, slot: int) -> bool:
        return bool(self._rank[slot])

    def add(self, slot: int) -> None:
        self._members[self.size] = slot
        self.size += 1
        self._rank[slot] = self.size

    def discard(self, slot: int) -> None:
        if rank := self._rank[slot]:
            self.size -= 1
            last = self._members[self.size]
            self._members[rank - 1], self._rank[last] = last, rank
            self._rank[slot] = 0

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._members[rng.integers(self.size, size=count)] if count else self._members[:0]


class Ring:
    """The slots of one source. Its oldest is reused first, so no source can push another's steps out."""

    def __init__(self, first: int, capacity: int, weight: float, slots: int) -> None:
        self.first, self.capacity, self.weight = first, capacity, weight
        self.used = 0
        self.steps = SlotSet(slots)


class Online:
    """The online steps, from one ring for each named source and one for all the others."""

    def __init__(self, first: int, capacity: int, weights: Mapping[str, float]) -> None:
        each, slots = capacity // (len(weights) + 1), first + capacity
        self._first, self._each = first, each
        self._rings = [Ring(first + i * each, each, w, slots) for i, w in enumerate([1.0, *weights.values()])]
        self._named = dict(zip(weights, self._rings[1:], strict=True))

    @property
    def size(self) -> int:
        """Of those that can be drawn."""
        return sum(ring.steps.size for ring in self._rings if ring.weight)

    def ring(self, source: str | None) -> Ring:
        return self._named.get(source or "", self._rings[0])

    def ring_of(self, slot: int) -> Ring | None:
        """None for a demonstration's slot."""
        return self._rings[(slot - self._first) // self._each] if slot >= self._first else None

    def discard(self, slot: int) -> None:
        if ring := self.ring_of(slot):
            ring.steps.discard(slot)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if not (self._named and count):
            return self._rings[0].steps.draw(count, rng)
        weights = np.array([ring.weight * bool(ring.steps.size) for ring in self._rings])
        counts = rng.multinomial(count, weights / weights.sum())
        return np.concatenate([ring.steps.draw(n, rng) for ring, n in zip(self._rings, counts, strict=True)])
