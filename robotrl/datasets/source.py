"""What a format's reader gives: rows of named columns, and a map that says what they mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from robotrl.config.settings import Count, Positive, PositiveCount
from robotrl.core.errors import NewerFormat, UserError
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec

# A column, a part of one as `name[0:3]`, a pattern as `joint_*`, or a list of those, joined in order.
Columns = str | tuple[str, ...]
# An observation, and the action taken from it. A row with no action is its episode's last observation.
Row = Mapping[str, Any]
# Every row has this column, for messages.
WHERE = "\0where"
NOTE_FORMAT = 1


@dataclass(frozen=True)
class ColumnMap:
    observations: dict[str, Columns] = field(default_factory=dict)
    action: Columns = ()
    reward: str | None = None
    terminated: str | None = None
    success: str | None = None
    intervened: str | None = None
    # An episode ends where this changes. Without it, one ends where `terminated` or `truncated` is true.
    episode: str | None = None
    truncated: str | None = None
    time: str | None = None  # in seconds
    # These five describe the task, where nothing else does.
    rate_hz: Positive | None = None
    action_low: float | tuple[float, ...] | None = None
    action_high: float | tuple[float, ...] | None = None
    privileged: tuple[str, ...] = ()
    choices: tuple[Count, ...] = ()  # the action's entries that are the number of a choice
    image_size: tuple[PositiveCount, PositiveCount] | None = None  # height and width
    decimal: Literal[".", ","] | None = None

    def single_columns(self) -> dict[str, str]:
        """The keys that name one column each, where they are set."""
        keys = ("reward", "terminated", "truncated", "success", "intervened", "episode", "time")
        return {key: name for key in keys if (name := vars(self)[key])}


@dataclass(frozen=True)
class Request:
    path: Path
    map_file: str | None
    words: Sequence[str] = ()  # `key=value` settings
    partial: bool = False  # leave out what cannot be read


class Task(msgspec.Struct):
    spec: TaskSpec
    origin: dict[str, Any]


class Note(Task):
    """Left with an export, so that importing it restores the task and every column."""

    map: ColumnMap
    episodes: int
    steps: int
    format: int = NOTE_FORMAT


class Source(Protocol):
    """Listed under the entry point group `robotrl.importers`, and made from a `Request`."""

    map: ColumnMap

    @property
    def task(self) -> Task | None: ...

    @property
    def stated(self) -> tuple[int | None, int | None]:
        """The episodes and steps that the source says it has, where it does."""

    def rows(self, *, images: bool = True) -> Iterator[Row]: ...


def array_rows(
    where: str, observed: Mapping[str, Any], steps: Mapping[str, Any], constant: Row
) -> Iterator[Row]:
    """One episode's arrays as rows. Those in `observed` may have one more, which is the last observation."""
    count = min(map(len, steps.values()))
    for index in range(min(map(len, observed.values()), default=count)):
        row = {key: values[index] for key, values in observed.items()}
        if index < count:
            row |= {key: values[index] for key, values in steps.items()}
        yield {**constant, **row, WHERE: f"{where}, step {index}"}


def note_at(path: Path) -> Note | None:
    return read_note(path.read_bytes(), path) if path.exists() else None


def read_note(text: str | bytes, where: object) -> Note:
    try:
        if (version := msgspec.json.decode(text, type=dict[str, Any]).get("format", 1)) != NOTE_FORMAT:
            raise NewerFormat(f"{where} has export format {version}, not {NOTE_FORMAT}. Upgrade robotrl.")
        return msgspec.json.decode(text, type=Note)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{where} is damaged: {error}. Export it again, or delete that and use --map."
        ) from None


class Unreadable(UserError):
    """A file lacks some of its bytes."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"cannot read {path}: {cause}. It may be truncated; copy or download it again.")
        self.cause = cause


def unreadable(path: object, error: object) -> UserError:
    if isinstance(path, Path) and is_lfs_pointer(path):
        return UserError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its repository.")
    return Unreadable(path, " ".join(str(error).split()).rstrip("."))


def is_lfs_pointer(path: Path) -> bool:
    small = path.is_file() and path.stat().st_size < 1024
    return small and path.read_bytes().startswith(b"version https://git-lfs")


def leave_out(what: object, error: Unreadable) -> None:
    log.warning(f"warning: {what} is left out: {error.cause}.")
