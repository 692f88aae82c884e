"""What replay holds of each step, apart from its observations."""

from collections.abc import Sequence

import numpy as np

from robotrl.core.specs import Array


class StepTable:
    """Each array is indexed by slot, and is zero for a slot that no step leaves."""

    def __init__(self, slots: int, action_size: int, terms: int, signals: Sequence[str]) -> None:
        self.actions = np.zeros((slots, action_size), np.float32)
        self.rewards, self.terminated, self.is_expert = np.zeros((3, slots), np.float32)
        # A learned reward's score of the slot's own observation, and whether the operator vetoed its episode.
        self.scores, self.vetoed = np.zeros(slots, np.float32), np.zeros(slots, bool)
        self.reward_terms = np.zeros((slots, terms), np.float32)
        self.signals = {name: np.zeros(slots, np.float32) for name in signals}
        # The slots on either side in the episode. Where there is none, a slot links to itself.
        self.next, self.previous = np.zeros((2, slots), np.int32)

    def has_step(self, slots: Array) -> Array:
        found: Array = self.next.take(slots) != slots
        return found

    def goals(self, slots: Array) -> tuple[Array, Array]:
        """The slot after each one's next terminating step, and whether that step was rewarded: a success."""
        while True:
            following = np.where(self.terminated.take(slots) > 0, slots, self.next.take(slots))
            if (following == slots).all():
                return self.next.take(slots), self.terminated.take(slots) * (self.rewards.take(slots) > 0)
            slots = following

    def clear(self, slot: int) -> None:
        self.actions[slot] = self.reward_terms[slot] = 0
        self.rewards[slot] = self.terminated[slot] = self.is_expert[slot] = 0
        self.vetoed[slot] = False
        for values in self.signals.values():
            values[slot] = 0
        self.previous[self.next[slot]] = self.next[slot]
