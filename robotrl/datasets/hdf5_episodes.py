"""HDF5 layouts with a group or a file for each episode: robomimic's, Isaac Lab's, ManiSkill's and ALOHA's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robotrl.core.errors import UserError
from robotrl.datasets.columns import overlaid, used_columns
from robotrl.datasets.hdf5_arrays import Columns, blocks, datasets, in_numbered_order, opened
from robotrl.datasets.pictures import decoded
from robotrl.datasets.source import WHERE, ColumnMap, Request, Row, Unreadable, leave_out, unreadable

_EPISODE, _SUCCESS, _ENDS = "demo", "success", "terminated"


class _Episodes:
    """An observation may have one more row than the actions. An array of any other length is no column."""

    task = None
    map: ColumnMap
    stated: tuple[int | None, int | None]
    ACTIONS = "actions"

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        first: set[str] = set()
        for name, where, group in self._groups():
            arrays = datasets(group)
            used = used_columns(self.map, arrays)
            if missing := (first := first or used) - used:
                raise UserError(
                    f"{where} has no column {min(missing)!r}, which the first one has. Remove it."
                )
            count = self._length(arrays, used, where)
            columns = {key: arrays[key] for key in used if images or not self._is_picture(key, arrays[key])}
            following = {f"next_{key}": arrays[f"next_{key}"] for key in columns if f"next_{key}" in arrays}
            # The others are named, so that a message can list them.
            constant = dict.fromkeys(arrays) | {_EPISODE: name} | self._outcome(group, arrays)
            row: dict[str, Any] = {}
            for index, row in enumerate(blocks(columns, count=count)):
                yield self._completed(constant | row | {WHERE: f"{where}, step {index}"}, where)
            last = {key: x[count] for key, x in columns.items() if len(x) > count}
            last |= {key.removeprefix("next_"): x[count - 1] for key, x in following.items() if count}
            if last and count:
                ending = constant | row | last | {WHERE: f"{where}, its end", self.ACTIONS: None}
                yield self._completed(ending, where)

    def _groups(self) -> Iterator[tuple[str, str, h5py.Group]]:
        """Each episode's name, where it is for messages, and its arrays."""
        raise NotImplementedError

    def _outcome(self, group: h5py.Group, arrays: Columns) -> dict[str, Any]:
        return {}

    def _completed(self, row: dict[str, Any], where: str) -> Row:
        return row

    def _is_picture(self, key: str, array: h5py.Dataset) -> bool:
        return bool(array.ndim >= 4)

    def _length(self, arrays: Columns, used: set[str], where: str) -> int:
        count = min(
            (len(arrays[key]) for key in used_columns(ColumnMap(action=self.map.action), arrays)), default=0
        )
        for key in sorted(used):
            if len(arrays[key]) not in (count, count + 1):
                raise UserError(
                    f"in {where}, {key} has {len(arrays[key])} rows beside {count} actions. If it is no "
                    "column of steps, name the others in --map. Otherwise it is truncated: copy it again."
                )
        return count


class Robomimic(_Episodes):
    """Isaac Lab's recorder writes this layout too."""

    def __init__(self, request: Request) -> None:
        self._path = request.path
        with opened(self._path) as file:
            data = file["data"]
            self._names = in_numbered_order(data)
            first = data[self._names[0]] if self._names else {}
            arrays = datasets(first) if self._names else {}
            self.stated = len(self._names), int(data.attrs["total"]) if "total" in data.attrs else None
            rate_hz = _rate_hz(data.attrs.get("env_args"))
            self._evidence = self._find_evidence(data, arrays)
        observations: dict[str, Any] = {name[4:]: name for name in arrays if name.startswith("obs/")}
        observations |= {"state": "obs"} if "obs" in arrays else {}
        if arrays and not observations and not request.map_file:
            raise UserError(
                f"{self._path} has no obs group. Make one with robomimic's dataset_states_to_obs.py."
            )
        own: dict[str, Any] = {"reward": "rewards"} if "rewards" in arrays else {}
        own |= {"terminated": "dones"} if "dones" in arrays else {}
        usual = ColumnMap(observations, "actions", success=_SUCCESS, episode=_EPISODE, rate_hz=rate_hz, **own)
        self.map = overlaid(usual, request.map_file)

    def _groups(self) -> Iterator[tuple[str, str, h5py.Group]]:
        with opened(self._path) as file:
            for name in self._names:
                yield name, f"{self._path}, {name}", file["data"][name]

    def _find_evidence(self, data: h5py.Group, arrays: Columns) -> str | None:
        """Which array marks success. The file does not say whether `dones` also marks each last step."""
        marks_ends, marks_earlier, sparse, rewarded = True, False, "rewards" in arrays, False
        for name in self._names:
            if (dones := data[name].get("dones")) and len(dones):
                marks_ends &= bool(dones[-1].any())
                marks_earlier |= bool(dones[:-1].any())
            if (rewards := data[name].get("rewards")) is not None:
                sparse &= bool(np.isin(rewards[:], (0, 1)).all())
                rewarded |= bool(rewards[:].any())
        if not marks_ends:
            return "dones"
        return "rewards" if sparse and rewarded else "earlier dones" if marks_earlier else None

    def _outcome(self, group: h5py.Group, arrays: Columns) -> dict[str, Any]:
        if _SUCCESS in group.attrs or not self._evidence:
            return {_SUCCESS: group.attrs.get(_SUCCESS)}
        marks = arrays["dones"][:-1] if self._evidence == "earlier dones" else arrays[self._evidence][:]
        return {_SUCCESS: bool(marks.any())}

    def _completed(self, row: dict[str, Any], where: str) -> Row:
        # A rollout that failed was only cut short.
        failed = row[_SUCCESS] is not None and not row[_SUCCESS]
        return row | {"dones": False} if failed and "dones" in row else row


class ManiSkill(_Episodes):
    def __init__(self, request: Request) -> None:
        self._path = request.path
        with opened(self._path) as file:
            self._names = in_numbered_order(name for name in file if name.startswith("traj_"))
            arrays = datasets(file[self._names[0]])
        self.stated = len(self._names), None
        # Masks and the cameras' matrices are nothing for a policy to read.
        seen = [
            n
            for n in arrays
            if n.startswith("obs/") and "_param/" not in n and "segmentation" not in n.lower()
        ]
        observations: dict[str, Any] = {name[4:].removeprefix("sensor_data/"): name for name in seen}
        observations |= {"state": "obs"} if "obs" in arrays else {}
        if not observations and not request.map_file:
            raise UserError(
                f"{self._path} was recorded with no observations. Add them with `python -m "
                f"mani_skill.trajectory.replay_trajectory --traj-path {self._path} --obs-mode state "
                "--save-traj`."
            )
        usual = {"reward": "rewards", "terminated": _ENDS, "success": _SUCCESS}
        own: dict[str, Any] = {key: name for key, name in usual.items() if name in arrays}
        self.map = overlaid(ColumnMap(observations, "actions", episode=_EPISODE, **own), request.map_file)

    def _groups(self) -> Iterator[tuple[str, str, h5py.Group]]:
        with opened(self._path) as file:
            for name in self._names:
                yield name, f"{self._path}, {name}", file[name]


class Aloha(_Episodes):
    """One file for each episode. Its pictures may be JPEGs, padded to one length."""

    ACTIONS = "action"

    def __init__(self, request: Request, files: list[Path]) -> None:
        self._files = [path for path in files if not request.partial or _is_whole(path)]
        with opened((self._files or files)[0]) as file:
            arrays = datasets(file)
        self.stated = len(self._files), None
        seen = [name for name in arrays if name.startswith("observations/")]
        observations: dict[str, Any] = {
            n.removeprefix("observations/").removeprefix("images/"): n for n in seen
        }
        # Mobile ALOHA's wheels follow its arms.
        action = tuple(name for name in ("action", "base_action") if name in arrays)
        self.map = overlaid(ColumnMap(observations, action, episode=_EPISODE), request.map_file)

    def _groups(self) -> Iterator[tuple[str, str, h5py.Group]]:
        for path in self._files:
            with opened(path) as file:
                yield str(path), str(path), file

    def _is_picture(self, key: str, array: h5py.Dataset) -> bool:
        return "images/" in key

    def _completed(self, row: dict[str, Any], where: str) -> Row:
        for key, value in row.items():
            if "images/" in key and value is not None and value.ndim == 1:
                # Its recorder gives RGB to OpenCV as it is, so the channels come back in that order.
                row[key] = decoded(value)
                if row[key] is None:
                    raise unreadable(row[WHERE], f"{key} is no picture")
        return row | {"base_action": None} if row[self.ACTIONS] is None and "base_action" in row else row


def _is_whole(path: Path) -> bool:
    try:
        with opened(path) as file:
            return bool(datasets(file))
    except Unreadable as error:
        leave_out(path, error)
        return False


def _rate_hz(env_args: Any) -> float | None:
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if "sim_args" in (arguments := json.loads(env_args)):
            return round(1 / (arguments["sim_args"]["dt"] * arguments["sim_args"]["decimation"]), 6)
        return float(arguments["env_kwargs"]["control_freq"])
    return None
