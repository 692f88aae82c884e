"""Picks the pairs of clips that are worth asking about, and holds them for the console."""

import secrets
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from robotrl.core.specs import Observation
from robotrl.rewards.frames import Archive, Trajectory
from robotrl.rewards.model import RewardModel
from robotrl.storage.answers import Answer, AnswerLog, Clip, Pair

CLIP_STEPS = 16
CANDIDATES = 20  # for each pair that is asked about
# An episode's end shows most of how it went.
AT_THE_END = 0.3


def choose_pairs(
    model: RewardModel,
    trajectories: Sequence[Trajectory],
    count: int,
    asked: Iterable[Pair],
    rng: np.random.Generator,
    *,
    at_random: bool = False,
) -> list[Pair]:
    """Those on which the ensemble disagrees most. There may be fewer than `count`."""
    episodes = [(t.outcome.episode.hex(), t.frames) for t in trajectories if t.outcome]
    if not episodes or count <= 0:
        return []
    lengths = [len(frames) - 1 for _, frames in episodes]
    steps = 1 if model.note.by == "description" else min(CLIP_STEPS, max(1, int(np.median(lengths)) // 2))
    scores = {name: model.member_scores(frames) for name, frames in episodes if len(frames) > steps}
    names = list(scores)

    def draw() -> Clip:
        last = scores[name := names[rng.integers(len(names))]].shape[1] - steps
        return Clip(name, last if rng.random() < AT_THE_END else int(rng.integers(last)) + 1, steps)

    def disagreement(pair: Pair) -> float:
        first, second = (scores[c.episode][:, c.first : c.first + steps].mean(1) for c in pair)
        return float((first - second).std())

    candidates = [(draw(), draw()) for _ in range(CANDIDATES * count)]
    seen, used, chosen = set(map(frozenset, asked)), set[Clip](), list[Pair]()
    for pair in candidates if at_random else sorted(candidates, key=disagreement, reverse=True):
        # One doubtful clip must not take up a whole round.
        if (
            len(chosen) < count
            and pair[0] != pair[1]
            and frozenset(pair) not in seen
            and used.isdisjoint(pair)
        ):
            chosen.append(pair)
            used.update(pair)
    return chosen


class Questions:
    """What waits for a person. The console's threads read it and answer."""

    def __init__(self, log: AnswerLog, archive: Archive) -> None:
        self._log, self._archive, self._lock = log, archive, threading.Lock()
        self._waiting: dict[str, Pair] = {}

    @property
    def waiting(self) -> list[Pair]:
        with self._lock:
            return list(self._waiting.values())

    @property
    def answered(self) -> int:
        return len(self._log.answers)

    def ask(self, pairs: Iterable[Pair]) -> None:
        with self._lock:
            self._waiting |= {secrets.token_hex(8): pair for pair in pairs}

    def current(self) -> str | None:
        with self._lock:
            return next(iter(self._waiting), None)

    def clips(self, question: str) -> list[list[Observation]] | None:
        with self._lock:
            pair = self._waiting.get(question)
            return list(map(self._archive.observations, pair)) if pair else None

    def answer(self, question: str, first: float) -> bool:
        """True once it is on the disk. False for a question that no longer waits."""
        with self._lock:
            if pair := self._waiting.get(question):
                self._log.add(Answer(pair, first, "human"))
                del self._waiting[question]
            return pair is not None

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
