"""Minari data sets, through Minari's own storage."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minari
import msgspec
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from robotrl.core.errors import UserError
from robotrl.core.specs import ObservationSpec, flatten_keys
from robotrl.datasets.columns import overlaid
from robotrl.datasets.exporting import Export
from robotrl.datasets.source import ColumnMap, Request, Row, array_rows, read_note, unreadable

_STEPS = {"action": "actions", "reward": "rewards", "terminated": "terminations", "episode": "id"}
_ERRORS = (OSError, KeyError, ValueError, TypeError, AssertionError, RuntimeError)


class MinariSource:
    def __init__(self, request: Request) -> None:
        self._path = request.path / "data" if (request.path / "data").is_dir() else request.path
        file = self._path / "metadata.json"
        if not file.is_file():
            raise UserError(
                f"{request.path} has no data/metadata.json. Name the folder of one Minari data set."
            )
        try:
            metadata = json.loads(file.read_bytes())
            # Without them, Minari would import and run whatever env the file names.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise UserError(f"{file} does not state its spaces. Save it again with a newer Minari.")
            self._storage = MinariStorage.read(self._path)
            self.stated = int(metadata["total_episodes"]), int(metadata["total_steps"])
        except _ERRORS as error:
            raise unreadable(file, error) from None
        actions, observed = self._storage.action_space, self._storage.observation_space
        if not isinstance(actions, spaces.Box | spaces.Discrete):
            raise UserError(
                f"{request.path} has the actions {actions}, and this reads a Box or a Discrete. Give its "
                "episodes to robotrl.EpisodeWriter(folder, like=env)."
            )
        self.task = read_note(metadata["robotrl"], file) if "robotrl" in metadata else None
        names: dict[str, Any] = {key: f"observations/{key}" for key in _by_key(observed)}
        known: dict[str, Any] = dict(_STEPS)
        if isinstance(actions, spaces.Discrete):
            first = float(actions.start)
            known |= {"action_low": first, "action_high": first + int(actions.n) - 1, "choices": (0,)}
        elif actions.is_bounded():
            known |= {"action_low": tuple(actions.low.ravel()), "action_high": tuple(actions.high.ravel())}
        self.map = overlaid(self.task.map if self.task else ColumnMap(names, **known), request.map_file)

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        for number in range(self.stated[0]):
            where = f"{self._path}, episode {number}"
            try:
                # One at a time, since an open file caches each episode's metadata.
                (episode,) = self._storage.get_episodes([number])
                (metadata,) = self._storage.get_episode_metadata([number])
                constant = json.loads(metadata.get("robotrl", "{}"))
            except _ERRORS as error:
                raise unreadable(where, error) from None
            observed = {f"observations/{key}": x for key, x in _by_key(episode["observations"]).items()}
            steps = {key: episode[key] for key in ("actions", "rewards", "terminations")}
            # An info comes with each observation, so the first is from before any step.
            for key, values in flatten_keys(episode["infos"] or {}).items():
                if np.ndim(values) and len(values) >= len(steps["actions"]):
                    name = (
                        key.replace("robotrl_", "robotrl.") if key.startswith("robotrl_") else f"infos/{key}"
                    )
                    steps[name] = values[len(values) - len(steps["actions"]) :]
            yield from array_rows(where, observed, steps, {"id": number, "success": None, **constant})


def write(export: Export, folder: Path) -> None:
    spec = export.spec
    # HDF5 would take a slash for a group.
    names = {entry.key: entry.key.replace("/", ".") for entry in spec.observations}
    boxes = {names[entry.key]: _box(entry) for entry in spec.observations}
    plain, shape = list(boxes) == ["state"], spec.action_shape or (spec.action_size,)
    low, high = (bound.reshape(shape) for bound in spec.action.bounds)
    observed = boxes["state"] if plain else spaces.Dict(list(boxes.items()))
    storage = MinariStorage.new(folder / "data", observed, spaces.Box(low, high), jpeg_encoding=False)
    for number, outgoing in enumerate(export):
        episode = outgoing.episode
        observations = {names[key]: rows for key, rows in episode.observations.items()}
        extra = {"intervened": episode.intervened, "robotrl_env_steps": outgoing.env_steps}
        buffer = EpisodeBuffer(
            observations=observations["state"] if plain else observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=outgoing.terminated,
            truncations=(np.arange(len(episode)) == len(episode) - 1) & episode.truncated,
            infos={key: np.insert(values, 0, 0) for key, values in extra.items()},
        )
        storage.update_episodes([buffer])
        constant = json.dumps({**outgoing.constant, "success": episode.success})
        storage.update_episode_metadata([{"robotrl": constant}], [number])
    paths = {key: f"observations/{name}" for key, name in names.items()}
    columns = ColumnMap(paths, success="success", intervened="infos/intervened", **_STEPS)  # type: ignore[arg-type]
    name = re.sub(r"[^\w\-]+", "-", export.name, flags=re.ASCII)
    storage.update_metadata(
        {
            "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "robotrl": msgspec.json.encode(export.note(columns)).decode(),
        }
    )


def _by_key(value: Any) -> dict[str, Any]:
    """For a space, or for its values."""
    if isinstance(value, tuple | spaces.Tuple):
        value = dict(enumerate(value))
    return flatten_keys(value) if isinstance(value, dict | spaces.Dict) else {"state": value}


def _box(entry: ObservationSpec) -> spaces.Box:
    dtype = np.dtype(entry.dtype)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, entry.shape, dtype.type)
