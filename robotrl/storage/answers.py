"""Which of two clips is better, as a person, a script or a model said. See docs/reference/formats.md."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from robotrl.core.errors import NewerFormat, UserError
from robotrl.core.files import write_atomically

FILE_NAME, FORMAT = "answers.json", 1
# A run keeps its own reward, with the answers that were given during it, in this folder.
IN_A_RUN = "reward"
Labeller = Literal["human", "scripted", "model"]


class Clip(msgspec.Struct, frozen=True, order=True):
    """The observations at positions `first` and on."""

    episode: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]
    first: Annotated[int, msgspec.Meta(ge=1, lt=2**62)]
    steps: Annotated[int, msgspec.Meta(ge=1, le=1000)]

    @property
    def id(self) -> bytes:
        return bytes.fromhex(self.episode)

    def positions(self, count: int) -> list[int]:
        """That many, evenly spread."""
        return [self.first + (2 * index + 1) * self.steps // (2 * count) for index in range(count)]


Pair = tuple[Clip, Clip]


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    pair: Pair  # in the order shown
    # 1 prefers the first clip, 0 the second, and 0.5 neither. A model may say anything between.
    first: Annotated[float, msgspec.Meta(ge=0, le=1)]
    labelled_by: Labeller
    # Only for a model: its name, and the sentence that it was given.
    model: str = ""
    description: str = ""


class _File(msgspec.Struct):
    format: int
    answers: msgspec.Raw


def read_answers(folder: Path) -> list[Answer]:
    if not (path := folder / FILE_NAME).is_file():
        return []
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_File)
        if stored.format > FORMAT:
            raise NewerFormat(f"{path} has format {stored.format}. Upgrade robotrl.")
        return msgspec.json.decode(stored.answers, type=list[Answer])
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read {path}: {error}. Restore a copy, or move it away.") from None


class AnswerLog:
    """The caller holds the folder's lock. Any thread may add."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / FILE_NAME, threading.Lock()
        self.answers = read_answers(folder)

    def add(self, *answers: Answer) -> None:
        """They are on the disk when this returns."""
        with self._lock:
            whole = [*self.answers, *answers]
            write_atomically(self._path, msgspec.json.encode({"format": FORMAT, "answers": whole}))
            self.answers = whole


def preferences(answers: Iterable[Answer]) -> dict[Pair, float]:
    """For each pair: 1 if its first clip is better, 0 if its second is, and 0.5 for neither.

    A model favours a position, so its pair counts only once both orders are in, and they do not cancel.
    """
    given = defaultdict[Pair, list[Answer]](list)
    for answer in answers:
        given[min(answer.pair), max(answer.pair)].append(answer)
    found = {}
    for pair, group in given.items():
        own = [answer for answer in group if answer.labelled_by != "model"]
        counted = own or group
        lean = sum((a.first - 0.5) * (1 if a.pair == pair else -1) for a in counted)
        if own or (abs(lean) > 1e-6 and len({answer.pair for answer in group}) == 2):
            found[pair] = 1.0 if lean > 0 else 0.0 if lean < 0 else 0.5
    return found
