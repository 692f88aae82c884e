"""Writes a LeRobotDataset v3.0. What that layout has no place for goes under meta/robotrl."""

import json
from collections import defaultdict
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import cv2
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotrl.core.specs import Array, TaskSpec
from robotrl.datasets import so101_units
from robotrl.datasets.exporting import Export, Outgoing
from robotrl.datasets.lerobot_reading import ENDINGS_PATH, NOTE_PATH
from robotrl.datasets.source import ColumnMap
from robotrl.storage.episodes import Episode

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_A_CHUNK, FRAMES_A_FILE = 1000, 20_000
# Full colour resolution, which also allows odd sizes, and a key frame often enough for random access.
_PIXELS, _ENCODER = "yuv444p", {"crf": "12", "g": "2", "bf": "0", "preset": "veryfast"}
_DEFAULT_FPS = 30
_QUANTILES = {f"q{percent:02d}": percent / 100 for percent in (1, 10, 50, 90, 99)}
# The whole set's quantiles come from a sample of at most this many rows, or of about this many numbers.
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 20_000, 1_000_000


class _Features:
    """LeRobot's policies read one `observation.state`, so the policy's vectors are joined there.

    An SO-101's state and action are instead those that LeRobot records of it, and ours are extra columns.
    """

    def __init__(self, spec: TaskSpec, units: so101_units.Units) -> None:
        self.so101 = so101_units.Scale(units) if so101_units.has_joint_actions(spec) else None
        self.spec, self.state = spec, () if self.so101 else spec.vectors("policy")
        self.action = "extra.action" if self.so101 else "action"
        self.names = {e.key: e.key.replace("/", ".") for e in spec.observations}
        self.videos = {
            e.key: f"observation.images.{self.names[e.key]}"
            for e in spec.images
            if e.shape[2] == 3 and not (e.layout and e.layout.depth_mm)
        }
        self.columns: dict[str, Any] = dict(self.videos)
        first = 0
        for entry in self.state:
            if entry.dtype == "float32":
                self.columns[entry.key] = f"observation.state[{first}:{first + entry.size}]"
            first += entry.size
        self.extras = {
            e.key: f"extra.{self.names[e.key]}" for e in spec.observations if e.key not in self.columns
        }
        self.columns |= self.extras

    def numbers(self, episode: Episode) -> dict[str, Array]:
        """Those of actions have T rows, and the others T + 1."""
        observations, actions = episode.observations, episode.actions.reshape(len(episode), -1)
        flat = {key: rows.reshape(len(rows), -1) for key, rows in observations.items()}
        found = {name: flat[key] for key, name in self.extras.items()}
        if self.state:
            found["observation.state"] = np.concatenate(
                [flat[e.key] for e in self.state], axis=1, dtype=np.float32
            )
        if self.so101:
            found |= so101_units.lerobot_columns(self.spec, self.so101, observations, actions)
        return found | {self.action: actions}

    def names_of(self, column: str) -> list[str] | None:
        if self.so101 and column in (so101_units.STATE, so101_units.ACTION):
            return so101_units.NAMES
        if column == "observation.state":
            return [f"{entry.key}.{index}" for entry in self.state for index in range(entry.size)]
        return list(self.spec.action_names) or None if column == self.action else None


class _Files:
    """One data file, and its videos and its episodes' metadata."""

    def __init__(self, folder: Path, number: int, fps: int, stack: ExitStack) -> None:
        self.place = {"chunk_index": number // FILES_A_CHUNK, "file_index": number % FILES_A_CHUNK}
        self._folder, self._fps, self._stack = folder, fps, stack
        self._tables: dict[str, pq.ParquetWriter] = {}
        self._videos: dict[str, Any] = {}
        self.frames = 0

    def add_table(self, template: str, table: pa.Table) -> None:
        if template not in self._tables:
            self._tables[template] = self._stack.enter_context(
                pq.ParquetWriter(self._path(template), table.schema)
            )
        self._tables[template].write_table(table)

    def add_video(self, name: str, frames: Array) -> None:
        if name not in self._videos:
            container = self._stack.enter_context(
                closing(av.open(str(self._path(VIDEO_PATH, video_key=name)), "w"))
            )
            stream: Any = container.add_stream("libx264", self._fps, _ENCODER)
            stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], _PIXELS
            self._stack.callback(lambda: container.mux(stream.encode()))
            self._videos[name] = container, stream
        container, stream = self._videos[name]
        for index, picture in enumerate(frames, self.frames):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = index, Fraction(1, self._fps)
            container.mux(stream.encode(frame))

    def _path(self, template: str, **more: str) -> Path:
        path = self._folder / template.format(**self.place, **more)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class _Sample:
    """Rows drawn evenly from all that it is shown. A mean of each episode's quantiles would be too narrow."""

    def __init__(self) -> None:
        self._rng, self._keys = np.random.default_rng(0), np.zeros(0)
        self._rows: Array | None = None

    def add(self, rows: Array) -> None:
        rows = rows if self._rows is None else np.concatenate([self._rows, rows])
        keys = np.concatenate([self._keys, self._rng.random(len(rows) - len(self._keys))])
        kept = keys.argsort()[: max(1, min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // rows[0].size))]
        self._rows, self._keys = rows[kept], keys[kept]

    def quantiles(self) -> dict[str, Array]:
        assert self._rows is not None
        return {name: value for name, value in _stats(self._rows, 0).items() if name in _QUANTILES}


def write(export: Export, folder: Path) -> None:
    spec, features = export.spec, _Features(export.spec, export.units)
    fps = max(1, round(spec.rate_hz / spec.action_repeat)) if spec.rate_hz else _DEFAULT_FPS
    totals: dict[str, dict[str, Array]] = {}
    columns: dict[str, Array] = {}
    samples: defaultdict[str, _Sample] = defaultdict(_Sample)
    with ExitStack() as whole:
        endings = _Files(folder, 0, fps, whole)
        by_file = groupby(
            export, key=lambda outgoing: (export.steps - len(outgoing.episode)) // FRAMES_A_FILE
        )
        for number, (_, group) in enumerate(by_file):
            with ExitStack() as stack:
                files = _Files(folder, number, fps, stack)
                for outgoing in group:
                    columns = _columns(features, outgoing, export, fps)
                    stats = _add_episode(files, features, outgoing, columns, fps, samples)
                    totals = {name: _joined(totals.get(name), own) for name, own in stats.items()}
                    endings.add_table(ENDINGS_PATH, _ending(features, outgoing, export.episodes - 1))
    if not export.episodes:
        return
    own = ColumnMap(
        features.columns,
        features.action,
        reward="next.reward",
        terminated="next.terminated",
        success="robotrl.success",
        intervened="intervened",
        episode="episode_index",
    )
    (folder / NOTE_PATH).write_bytes(msgspec.json.format(msgspec.json.encode(export.note(own))))
    totals = {name: one | samples[name].quantiles() for name, one in totals.items()}
    stats_text = {name: {key: x.tolist() for key, x in one.items()} for name, one in totals.items()}
    (folder / "meta/stats.json").write_text(json.dumps(stats_text, indent=2))
    (folder / "meta/info.json").write_text(json.dumps(_info(export, features, columns, fps), indent=2))
    _write_task(folder, spec.name)


def _columns(features: _Features, outgoing: Outgoing, export: Export, fps: int) -> dict[str, Array]:
    episode, steps = outgoing.episode, np.arange(len(outgoing.episode))
    return {
        **{name: rows[: len(episode)] for name, rows in features.numbers(episode).items()},
        "next.reward": episode.rewards,
        "next.done": steps == steps[-1],
        "next.terminated": outgoing.terminated,
        "intervened": episode.intervened,
        "robotrl.env_steps": outgoing.env_steps,
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full_like(steps, export.episodes - 1),
        "index": steps + export.steps - len(episode),
        "task_index": np.zeros_like(steps),
    }


def _add_episode(
    files: _Files,
    features: _Features,
    outgoing: Outgoing,
    columns: dict[str, Array],
    fps: int,
    samples: dict[str, _Sample],
) -> dict[str, dict[str, Array]]:
    length, first = len(outgoing.episode), int(columns["index"][0])
    files.add_table(DATA_PATH, _table(columns))
    values = {name: rows.reshape(length, -1) for name, rows in columns.items()}
    row: dict[str, Any] = {"episode_index": int(columns["episode_index"][0]), "tasks": [features.spec.name]}
    row |= {"length": length, "dataset_from_index": first, "dataset_to_index": first + length}
    for prefix in ("data", "meta/episodes", *(f"videos/{name}" for name in features.videos.values())):
        row |= {f"{prefix}/{key}": index for key, index in files.place.items()}
    for key, name in features.videos.items():
        frames = outgoing.episode.observations[key][:-1]
        files.add_video(name, frames)
        row[f"videos/{name}/from_timestamp"] = files.frames / fps
        row[f"videos/{name}/to_timestamp"] = (files.frames + length) / fps
        # For each colour, in [0, 1], from a sample of the pixels.
        values[name] = frames[:, ::4, ::4].reshape(-1, 3, 1, 1) / 255
    stats = {name: _stats(rows, length) for name, rows in values.items()}
    for name, rows in values.items():
        samples[name].add(rows)
    files.frames += length
    row |= {f"stats/{name}/{key}": x.tolist() for name, one in stats.items() for key, x in one.items()}
    files.add_table(EPISODES_PATH, pa.Table.from_pylist([row]))
    return stats


def _ending(features: _Features, outgoing: Outgoing, number: int) -> pa.Table:
    """The observation after the last action, which a LeRobot episode does not have."""
    episode = outgoing.episode
    table = _table(
        {name: rows[-1:] for name, rows in features.numbers(episode).items() if len(rows) > len(episode)}
    )
    more: dict[str, Any] = {"episode_index": number}
    more["constant"] = json.dumps({**outgoing.constant, "robotrl.success": episode.success})
    for key, name in features.videos.items():
        picture = cv2.cvtColor(episode.observations[key][-1], cv2.COLOR_RGB2BGR)
        more[name] = {"bytes": cv2.imencode(".png", picture)[1].tobytes()}
    return pa.table(
        {**dict(zip(table.column_names, table.columns, strict=True)), **{k: [v] for k, v in more.items()}}
    )


def _table(columns: dict[str, Array]) -> pa.Table:
    """A feature of one number is a plain column, and a longer one a list."""
    arrays = {}
    for name, rows in columns.items():
        flat, size = pa.array(rows.ravel()), rows.size // len(rows)
        arrays[name] = flat if size == 1 else pa.FixedSizeListArray.from_arrays(flat, size)
    return pa.table(arrays)


def _stats(values: Array, count: int) -> dict[str, Array]:
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    found |= dict(zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=0), strict=True))
    return found | {"count": np.array([count])}


def _joined(a: dict[str, Array] | None, b: dict[str, Array]) -> dict[str, Array]:
    if a is None:
        return b
    count = a["count"] + b["count"]
    mean = (a["count"] * a["mean"] + b["count"] * b["mean"]) / count
    variance = sum(x["count"] * (x["std"] ** 2 + (x["mean"] - mean) ** 2) for x in (a, b)) / count
    bounds = {"min": np.minimum(a["min"], b["min"]), "max": np.maximum(a["max"], b["max"])}
    return {**bounds, "mean": mean, "std": np.sqrt(variance), "count": count}


def _info(export: Export, features: _Features, columns: dict[str, Array], fps: int) -> dict[str, Any]:
    described: dict[str, Any] = {
        name: {"dtype": rows.dtype.name, "shape": [rows.size // len(rows)], "names": features.names_of(name)}
        for name, rows in columns.items()
    }
    for entry in (entry for entry in export.spec.images if entry.key in features.videos):
        video = {"height": entry.shape[0], "width": entry.shape[1], "codec": "h264", "pix_fmt": _PIXELS}
        video |= {"is_depth_map": False, "fps": fps, "channels": 3}
        described[features.videos[entry.key]] = {
            "dtype": "video",
            "shape": list(entry.shape),
            "names": ["height", "width", "channels"],
            "info": {**{f"video.{key}": value for key, value in video.items()}, "has_audio": False},
        }
    return {
        "codebase_version": "v3.0",
        "robot_type": "so_follower" if features.so101 else None,
        "total_episodes": export.episodes,
        "total_frames": export.steps,
        "total_tasks": 1,
        "chunks_size": FILES_A_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{export.episodes}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if features.videos else None,
        "features": described,
    }


def _write_task(folder: Path, task: str) -> None:
    """LeRobot reads this with pandas, and needs the task's text to be the index."""
    kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, (kind, dtype) in kinds.items()
    ]
    pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
    table = pa.table({"task_index": [0], "task": [task]}, metadata={"pandas": pandas})
    pq.write_table(table, folder / "meta/tasks.parquet")
