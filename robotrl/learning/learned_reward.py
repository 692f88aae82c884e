"""What a learner needs from a reward that is itself learned, or from preferences with no reward at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from robotrl.core.batch import COMPARED_STEPS
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl.replay.buffer import Replay
from robotrl.storage.answers import IN_A_RUN, preferences, read_answers
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore, Row


class LearnedReward(Protocol):
    # Its scores are a potential beside the task's reward. Otherwise they take that reward's place.
    shapes: bool

    @property
    def stores(self) -> Sequence[EpisodeStore]:
        """All whose steps replay may hold."""

    def scores(self, rows: Sequence[Row]) -> Array:
        """From 0 to 1, for the observation of each."""

    def refit_if_due(self, stats: RunStats) -> bool:
        """True if its scores have changed."""


class Comparisons:
    """The answers in a folder, as slots of replay."""

    def __init__(self, folder: str, replay: Replay) -> None:
        path = Path(folder).expanduser()
        found = []
        for pair, first in preferences([*read_answers(path), *read_answers(path / IN_A_RUN)]).items():
            slots = [replay.steps_to(clip.id, clip.positions(COMPARED_STEPS)) for clip in pair]
            if all(slots):
                found.append((slots, first))
        if not found:
            raise UserError(
                f"{folder} holds no answers about the episodes in demos. Give some with `robotrl reward "
                f"train DEMOS --by preferences --out {folder}`."
            )
        self._slots = np.array([slots for slots, _ in found])
        self._first = np.array([first for _, first in found], np.float32)

    def draw(self, pairs: int, rng: np.random.Generator) -> tuple[Array, Array]:
        drawn = rng.integers(len(self._first), size=pairs)
        return self._slots[drawn].ravel(), self._first[drawn]
