"""The steps that led to a success: a terminating step with a positive reward, and none before it."""

from collections.abc import Iterator

import numpy as np

from robotrl.core.specs import Array
from robotrl.replay.slots import SlotSet
from robotrl.replay.steps import StepTable


class Successes:
    def __init__(self, steps: StepTable, first_online: int) -> None:
        self._steps, self._first_online, slots = steps, first_online, len(steps.rewards)
        self._reward, self._delay = np.zeros((2, slots), np.float32)
        self._unaided = np.zeros(slots, bool)
        self.own = SlotSet(slots)  # online steps that no takeover follows

    def note(self, last: int) -> None:
        """Marks the steps up to this one, if it is a success."""
        steps, unaided = self._steps, last >= self._first_online
        if not (steps.terminated[last] and steps.rewards[last] > 0):
            return
        for delay, slot in enumerate(self._leading_to(last)):
            unaided &= not steps.is_expert[slot]
            self._reward[slot], self._delay[slot], self._unaided[slot] = steps.rewards[last], delay, unaided
            self.offer(slot)

    def offer(self, slot: int) -> None:
        if self._unaided[slot]:
            self.own.add(slot)

    def clear(self, slot: int) -> None:
        self._reward[slot] = self._delay[slot] = self._unaided[slot] = 0
        self.own.discard(slot)

    def ahead(self, slots: Array) -> tuple[Array, Array]:
        """Each one's coming reward, or 0, and the steps until the one that earns it."""
        return self._reward.take(slots), self._delay.take(slots)

    def _leading_to(self, slot: int) -> Iterator[int]:
        steps = self._steps
        yield slot
        while (earlier := int(steps.previous[slot])) != slot and not steps.rewards[earlier]:
            yield (slot := earlier)
