"""`reward check`: how well a reward tells successes from failures that it was not fitted on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.stats import mannwhitneyu

from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.rewards.examples import FAILURE, IN_DOUBT, SUCCESS, Example
from robotrl.rewards.frames import Trajectory
from robotrl.rewards.mistakes import draw_mistakes, worst_mistakes
from robotrl.rewards.model import RewardModel

FILE_NAME, PICTURE = "check.json", "check.png"
# With fewer of each, even a perfect reward could be luck.
LEAST = 4
SIGNIFICANCE = 0.05


class _Verdict(msgspec.Struct):
    reward_id: str
    ok: bool


def judged(trajectories: Sequence[Trajectory]) -> tuple[list[Trajectory], list[Trajectory]]:
    """The episodes that succeeded, and those that ran their course and failed."""
    episodes = [(t, t.outcome) for t in trajectories if t.outcome and t.outcome.counts]
    return [t for t, _ in episodes if len(t.successes)], [t for t, o in episodes if o.success is False]


def check_reward(
    model: RewardModel, trajectories: Sequence[Trajectory], folder: Path, *, keeps_refusal: bool = True
) -> dict[str, Any]:
    """Ranks episodes by the score of their last frame. The result is kept in the reward's `folder`."""
    unseen = [t for t in trajectories if t.outcome and t.outcome.episode.hex() not in model.note.fitted]
    successes, failures = judged(unseen)
    if min(len(successes), len(failures)) < LEAST:
        raise UserError(
            f"a check needs {LEAST} successes and {LEAST} failures that the reward was not fitted on, and "
            f"these folders hold {len(successes)} and {len(failures)}. Record more, into a new folder."
        )
    scored = [(_example(t), model.scores(t.frames[1:])) for t in (*successes, *failures)]
    last = np.array([scores[-1] for _, scores in scored])
    won, lost = last[: len(successes)], last[len(successes) :]
    test, mistakes = mannwhitneyu(won, lost, alternative="greater"), worst_mistakes(scored)
    report = {
        "reward": str(folder),
        "reward_id": model.note.id,
        "ok": bool(test.pvalue < SIGNIFICANCE),
        "successes": len(won),
        "failures": len(lost),
        "auc": float(test.statistic / len(won) / len(lost)),
        "p_value": float(test.pvalue),
        "success_score": float(np.median(won)),
        "failure_score": float(np.median(lost)),
        # A policy will look for the best frame, wherever it is.
        "failures_that_peak_as_high": int(sum(s.max() >= np.median(won) for _, s in scored[len(won) :])),
        "worst_frames": [mistake.values() for mistake in mistakes],
        "picture": str(folder / PICTURE) if model.spec.cameras else None,
    }
    if not (report["ok"] or keeps_refusal):
        return report | {"picture": None}
    write_atomically(folder / FILE_NAME, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if model.spec.cameras:
        draw_mistakes(mistakes, float(np.median(won) + np.median(lost)) / 2, folder / PICTURE)
    return report


def is_refused(model: RewardModel, folder: Path) -> bool:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=_Verdict) == _Verdict(
            model.note.id, False
        )
    return False


def _example(trajectory: Trajectory) -> Example:
    assert trajectory.outcome
    frames = trajectory.frames[1:]
    truth = np.full(len(frames), IN_DOUBT if len(trajectory.successes) else FAILURE)
    truth[trajectory.successes - 1] = SUCCESS
    return Example(trajectory.source, trajectory.outcome.number or 0, frames.vectors, frames.images, truth)
