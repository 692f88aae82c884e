"""The best checkpoint so far, in a folder beside the latest."""

from pathlib import Path
from typing import Literal

import msgspec

from robotrl.data.tally import Tally
from robotrl.files import write_atomically
from robotrl.policies.folder import PackedPolicy


class Score(msgspec.Struct, frozen=True):
    judged_by: Literal["evaluation", "training"]
    episodes: int
    success_rate: float | None
    return_mean: float
    steps: int
    updates: int

    def rank(self) -> tuple[float, ...]:
        """An evaluation counts for more than training episodes, and more of those for more than fewer."""
        evidence = float("inf") if self.judged_by == "evaluation" else self.episodes
        return evidence, self.success_rate or 0.0, self.return_mean


def training_score(tally: Tally, updates: int) -> Score | None:
    """From the latest episodes, for a learner that has no env to evaluate in."""
    if (recent := tally.recent_return) is None:
        return None
    return Score("training", len(tally.recent), tally.autonomous_success, recent, tally.env_steps, updates)


class Best:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.score: Score | None
        try:
            self.score = msgspec.json.decode((folder / "score.json").read_bytes(), type=Score)
        except (OSError, ValueError):
            self.score = None

    def is_beaten_by(self, score: Score) -> bool:
        """Of two that are level, the newer has trained for longer."""
        return self.score is None or (score != self.score and score.rank() >= self.score.rank())

    def keep(self, score: Score, checkpoint: bytes, policy: PackedPolicy) -> None:
        write_atomically(self._folder / "checkpoint.safetensors", checkpoint)
        policy.write(self._folder / "policy")
        write_atomically(self._folder / "score.json", msgspec.json.format(msgspec.json.encode(score)) + b"\n")
        self.score = score
