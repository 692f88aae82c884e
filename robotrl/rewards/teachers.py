"""Who answers where no person does: a script that knows the task's reward, or a vision-language model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.pictures import side_by_side
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.specs import Array, TaskSpec
from robotrl.rewards.frames import Archive
from robotrl.rewards.model import Asking
from robotrl.storage.answers import Answer, AnswerLog, Clip, Pair

SCRIPTED_ERRORS = 0.1


class Judge(Protocol):
    def compare(self, first: Array, second: Array, stop: Stop) -> float | None:
        """The chance that the first picture is nearer to the description. None after a stop."""


def answer_by_script(
    pairs: Sequence[Pair], archive: Archive, log: AnswerLog, rng: np.random.Generator
) -> None:
    answers = []
    for pair in pairs:
        first, second = (sum(step.reward or 0.0 for step in archive.steps(clip)) for clip in pair)
        right = 0.5 if first == second else float(first > second)
        wrong = float(rng.integers(2)) if first == second else 1 - right
        answers.append(Answer(pair, wrong if rng.random() < SCRIPTED_ERRORS else right, "scripted"))
    log.add(*answers)


class ModelTeacher:
    """Asks about each pair in both orders (RL-VLM-F, Wang et al. 2024), and stores each reply as it comes."""

    def __init__(self, asking: Asking, inputs: TaskSpec, archive: Archive, log: AnswerLog) -> None:
        self._asking, self._archive, self._log = asking, archive, log
        self._cameras = [camera.key for camera in inputs.cameras]
        if not self._cameras:
            raise UserError(
                "a description is judged by pictures. Record with task.pixels=true, and use a camera."
            )
        self._judge: Judge | None = None

    def answer(self, pairs: Sequence[Pair], stop: Stop) -> None:
        """It first finishes the pairs that an earlier start left half asked."""
        asking = self._asking
        done = {answer.pair for answer in self._log.answers if asking.gave(answer)}
        halves = [
            (b, a) for a, b in sorted(done) if (b, a) not in done and all(map(self._archive.holds, (a, b)))
        ]
        orders = [*halves, *(order for a, b in pairs for order in ((a, b), (b, a)))]
        line = ProgressLine(
            lambda: f"{asking.model} has compared {index}/{len(orders)} pictures", len(orders)
        )
        for index, pair in enumerate(orders):
            line.refresh(index)
            self._judge = self._judge or _open_judge(asking)
            first = (
                None
                if stop.is_set()
                else self._judge.compare(self._picture(pair[0]), self._picture(pair[1]), stop)
            )
            if first is None:
                return
            self._log.add(Answer(pair, first, "model", asking.model, asking.description))

    def _picture(self, clip: Clip) -> Array:
        seen = self._archive.observations(clip)[-1]
        return side_by_side([seen[key] for key in self._cameras])


def _open_judge(asking: Asking) -> Judge:
    if asking.server:
        from robotrl.rewards.vlm_server import ServerJudge

        return ServerJudge(asking.server, asking.model, asking.description)
    try:
        from robotrl.rewards.vlm import open_model
    except ImportError as error:
        raise UserError(f'a model cannot load: {error}. Run `pip install ".[transformers]"`.') from None
    return open_model(asking.model, asking.description)
