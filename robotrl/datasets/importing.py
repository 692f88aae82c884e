"""`data import`: streams a source into a new store, which appears only if all of it was read."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.files import new_folder
from robotrl.core.logging import log
from robotrl.core.progress import ProgressLine
from robotrl.datasets import layout
from robotrl.datasets.assembly import Assembly
from robotrl.datasets.columns import resolve, used_columns
from robotrl.datasets.so101_units import Units, has_joint_actions
from robotrl.datasets.source import Request, Source, Task, Unreadable, is_lfs_pointer, unreadable
from robotrl.storage.records import in_batches
from robotrl.storage.store import EpisodeStore

PICKLE_RECIPE = """If you trust the file, convert it in your own Python:

    import pickle, robotrl
    with robotrl.EpisodeWriter("data/mine", action_low=-1, action_high=1, rate_hz=10) as writer:
        for episode in pickle.load(open("FILE", "rb")):
            writer.add(episode["observations"], episode["actions"], episode["rewards"])"""
_FOLDER_MARKS = {"meta/info.json": "lerobot", "data/metadata.json": "minari", "metadata.yaml": "rosbag"}
_FOLDER_MARKS |= {"episodes.csv": "csv", "episode*.hdf5": "hdf5"}
_FOLDER_MARKS |= dict.fromkeys(("*.mcap", "*.db3", "*/metadata.yaml", "*/*.mcap", "*/*.db3"), "rosbag")
# These can hold whole episodes beside a damaged file.
_IN_SEVERAL_FILES = ("lerobot", "rosbag", "hdf5")
# Columns that only count, or that follow from others.
_BOOKKEEPING = re.compile(
    r"\0|robotrl\.|next_obs|next\.done|(frame_|task_)?index$|timestamp$|truncated$|compress_len"
)
_SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt", ".log", ".dat"),
    "hdf5": (".hdf5", ".h5"),
    "rosbag": (".mcap", ".db3"),
}
_WARNINGS = {
    "steps_with_no_reward": "steps have no reward. `robotrl reward label` gives them one",
    "actions_out_of_bounds": "actions lie outside the task's bounds. Check their units",
    "values_not_finite": "values are not finite, and training skips their steps. See `robotrl data check`",
}


def import_source(
    request: Request,
    kind: str | None,
    out: str,
    like: str | None,
    named_task: Callable[[list[str]], Task],
    units: Units,
) -> dict[str, Any]:
    """`named_task` builds the task that the request's words name."""
    if not request.path.exists():
        raise UserError(f"{request.path} does not exist. Check the path.")
    _refuse_pickle(request.path, kind)
    if is_lfs_pointer(request.path):
        raise unreadable(request.path, "")
    kind = kind or _guess_format(request.path)
    with new_folder(out) as new, _offering_partial(request, kind):
        source: Source = registry.load("importer", kind)(request)
        if like and kind == "rosbag":
            raise UserError("a bag's task is its topic map. Leave --like out.")
        if like and request.words:
            raise UserError("--like and task= both name the task. Give one.")
        # A bag's words describe its own task.
        named = request.words and kind != "rosbag"
        given = named_task(list(request.words)) if named else stored_task(like) if like else None
        if (
            kind == "lerobot"
            and given
            and has_joint_actions(given.spec)
            and not _exported_from(source, given)
        ):
            source = registry.load("adapter", "so101_data").So101Source(source, given, units)
        elif units != Units():
            raise UserError(
                "--units and --calibration are for an SO-101's data that LeRobot recorded. "
                "Add --robot so101, or leave them out."
            )
        counts = write_rows(source, given, new, request.path)
        found = counts["episodes"], counts["steps"]
        for noun, stated, read in zip(("episodes", "steps"), source.stated, found, strict=True):
            if stated not in (None, read):
                raise UserError(
                    f"{request.path} says that it has {stated:,} {noun}, but holds {read:,}. It may be "
                    "truncated; copy or download it again."
                )
    for key, text in _WARNINGS.items():
        if counts.get(key):
            log.warning(f"warning: {counts[key]:,} {text}.")
    stated_counts = dict(zip(("source_episodes", "source_steps"), source.stated, strict=True))
    return {**counts, **stated_counts, "out": out}


@contextmanager
def _offering_partial(request: Request, kind: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        if kind in _IN_SEVERAL_FILES and request.path.is_dir() and not request.partial:
            raise UserError(f"{error} If its recorder was killed, --partial takes what is whole.") from None
        raise


def write_rows(source: Source, given: Task | None, folder: Path, name: object) -> dict[str, int]:
    with closing(source.rows()) as rows:  # type: ignore[type-var]
        if (first := next(rows, None)) is None:
            raise UserError(f"{name} holds no rows. Check that it is the right one.")
    columns, task = source.map, given or source.task
    samples = layout.sample_observations(first, columns, name)
    action = resolve(columns.action, first, name)
    resolve(tuple(columns.single_columns().values()), first, name)
    unused = [key for key in first.keys() - used_columns(columns, first) if not _BOOKKEEPING.match(key)]
    if unused and not source.task:
        log.info(f"not imported: {_listed(sorted(unused))}. --map can name them.")
    if given:
        layout.require_rate(given.spec, source)
    task = task or Task(layout.inferred_spec(source, samples, action), {})
    assembly = Assembly(task.spec, columns, layout.fitted_parts(task.spec, samples), action)
    for entry in task.spec.images if not given else ():
        log.info(f"{entry.key} is read as {entry.reading}")
    line = ProgressLine(lambda: f"imported {assembly.counts['steps']:,} steps", total=source.stated[1])
    with EpisodeStore.for_writing(folder, task.spec, task.origin, durable=False) as store:
        for batch in in_batches(assembly.records(source.rows())):
            store.append(batch)
            line.refresh(assembly.counts["steps"])
        store.sync()
    line.finish()
    return {"episodes": 0, "steps": 0, **{key: count for key, count in assembly.counts.items() if count}}


def _listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def stored_task(folder: str | Path) -> Task:
    with EpisodeStore(folder) as store:
        return Task(store.spec, store.origin)


def _exported_from(source: Source, task: Task) -> bool:
    return source.task is not None and source.task.spec.difference(task.spec) is None


def _refuse_pickle(path: Path, kind: str | None) -> None:
    pickled = kind in ("pickle", "pkl") or path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth")
    if not pickled and path.is_file():
        with path.open("rb") as file:
            pickled = file.read(2) in [bytes([0x80, protocol]) for protocol in range(2, 6)]
    if pickled:
        raise UserError(f"{path} is a pickle, and opening one runs whatever code it holds. {PICKLE_RECIPE}")


def _guess_format(path: Path) -> str:
    marked = (kind for mark, kind in _FOLDER_MARKS.items() if path.is_dir() and any(path.glob(mark)))
    suffixed = (kind for kind, suffixes in _SUFFIXES.items() if path.suffix.lower() in suffixes)
    found = next(marked, None) or next(suffixed, None)
    if found is None:
        raise UserError(f"cannot tell what {path} is. Pass --format {'|'.join(registry.names('importer'))}.")
    return found
