"""Tells HDF5 layouts apart, and reads D4RL's flat one."""

from collections.abc import Iterator
from typing import Any

import h5py

from robotrl.core.errors import UserError
from robotrl.datasets.columns import overlaid, used_columns
from robotrl.datasets.hdf5_arrays import blocks, datasets, in_numbered_order, opened
from robotrl.datasets.hdf5_episodes import Aloha, ManiSkill, Robomimic
from robotrl.datasets.source import WHERE, ColumnMap, Request, Row, Source, unreadable

_NEXT = "next_observations"


def open_hdf5(request: Request) -> Source:
    if request.path.is_dir():
        files = in_numbered_order(path for path in request.path.iterdir() if path.suffix in (".hdf5", ".h5"))
        if not (files and all(path.name.startswith("episode") for path in files)):
            raise UserError(
                f"{request.path} is no folder of ALOHA's episode_N.hdf5. Import each of its files by itself, "
                "and join them with `robotrl data merge`."
            )
        return Aloha(request, files)
    with opened(request.path) as file:
        groups = {name for name, item in file.items() if isinstance(item, h5py.Group)}
        is_aloha = "observations" in groups and "action" in file
    if is_aloha:
        return Aloha(request, [request.path])
    if "data" in groups:
        return Robomimic(request)
    return ManiSkill(request) if any(name.startswith("traj_") for name in groups) else D4rl(request)


class D4rl:
    task = None

    def __init__(self, request: Request) -> None:
        self._path = request.path
        with opened(self._path) as file:
            arrays = datasets(file)
            usual = {"reward": "rewards", "terminated": "terminals", "truncated": "timeouts"}
            own: dict[str, Any] = {key: name for key, name in usual.items() if name in arrays}
            self.map = overlaid(ColumnMap({"state": "observations"}, "actions", **own), request.map_file)
            self._used = used_columns(self.map, arrays)
            self._used |= {_NEXT} & arrays.keys() if "observations" in self._used else set()
            lengths = {name: len(arrays[name]) for name in sorted(self._used)}
        self._others = dict.fromkeys(name for name in arrays if not name.startswith("metadata/"))
        self.stated = None, (longest := max(lengths.values(), default=0))
        for name in (name for name, length in lengths.items() if length < longest):
            raise unreadable(self._path, f"{name} has {lengths[name]} rows, where others have {longest}")
        if not self._used:
            raise UserError(
                f"{self._path} has no layout that robotrl knows. Name its columns with --map. It has "
                f"{', '.join(list(arrays)[:20]) or 'no arrays of numbers'}."
            )

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        with opened(self._path) as file:
            flags, before = (self.map.terminated or "", self.map.truncated or ""), None
            columns = {name: file[name] for name in self._used if images or file[name].ndim < 4}
            for index, row in enumerate(blocks(columns)):
                row = self._others | row | {WHERE: f"{self._path}, row {index}"}
                # Some sets were cut up without marking it, and only the next observation shows where.
                if before and (any(before.get(flag) for flag in flags) or not _follows(before, row)):
                    yield from _last_observation(before)
                yield (before := row)
            yield from _last_observation(before or {})


def _follows(before: Row, row: Row) -> bool:
    expected = before.get(_NEXT)
    return expected is None or not (abs(expected - row["observations"]) > 1e-4 * (1 + abs(expected))).any()


def _last_observation(row: Row) -> Iterator[Row]:
    """A row with no action, where the file has the observation that followed `row`."""
    if row.get(_NEXT) is not None:
        yield {**row, "actions": None, "observations": row[_NEXT]}
