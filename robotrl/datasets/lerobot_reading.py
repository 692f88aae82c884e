"""Reads LeRobotDataset folders, v2.0 to v3.0, with pyarrow and PyAV."""

import json
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotrl.core.errors import UserError
from robotrl.core.specs import DTYPES
from robotrl.datasets.columns import names_in, overlaid
from robotrl.datasets.lerobot_videos import DepthScale, Video
from robotrl.datasets.pictures import decoded
from robotrl.datasets.source import WHERE, ColumnMap, Request, Row, Unreadable, leave_out, note_at, unreadable

NOTE_PATH, ENDINGS_PATH = "meta/robotrl/note.json", "meta/robotrl/endings.parquet"
# LeRobot's `next.done` is also true where time ran out.
_REWARDED_END = "next.done with a reward"
_PICTURES = ("video", "image", "depth")


class LeRobotSource:
    def __init__(self, request: Request) -> None:
        root = self._root = request.path
        file = root / "meta/info.json"
        if not file.is_file():
            raise UserError(f"{root} has no meta/info.json. Name the folder of one LeRobot data set.")
        try:
            info = self._info = json.loads(file.read_bytes())
            if (version := info["codebase_version"]) not in ("v3.0", "v2.1", "v2.0"):
                raise UserError(
                    f"{root} is LeRobotDataset {version}, and robotrl reads v2.0 to v3.0. Convert it."
                )
            self._dtypes = {name: str(feature["dtype"]) for name, feature in info["features"].items()}
            self.fps, self._old = float(info["fps"]), version != "v3.0"
            self._depths = {name: DepthScale.of(feature) for name, feature in info["features"].items()}
            self.stated: tuple[int | None, int | None] = (
                int(info["total_episodes"]),
                int(info["total_frames"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise unreadable(file, repr(error)) from None
        self.task, self._partial = note_at(root / NOTE_PATH), request.partial
        self.stated = (None, None) if request.partial else self.stated
        self.map = overlaid(self.task.map if self.task else self._usual_map(), request.map_file)
        self.decode_only({name for given in self.map.observations.values() for name in names_in(given)})

    @property
    def cameras(self) -> list[str]:
        """The map's observations that are pictures."""
        pictures = {name for name, dtype in self._dtypes.items() if dtype in _PICTURES}
        return [key for key, given in self.map.observations.items() if pictures & set(names_in(given))]

    def names_of(self, feature: str) -> list[str]:
        """Of a vector's entries. Some data sets keep the list under a heading, such as "motors"."""
        names = self._info["features"].get(feature, {}).get("names")
        names = next(iter(names.values()), None) if isinstance(names, dict) else names
        return [str(name) for name in names] if isinstance(names, list) else []

    def decode_only(self, wanted: Collection[str]) -> None:
        self._videos = [name for name, dtype in self._dtypes.items() if dtype == "video" and name in wanted]

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        try:
            yield from self._rows(images)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise unreadable(self._root / "meta", repr(error)) from None

    def _usual_map(self) -> ColumnMap:
        dtypes = self._dtypes
        seen = [
            n
            for n, dtype in dtypes.items()
            if n.startswith("observation.") and dtype in (*DTYPES, *_PICTURES)
        ]
        keys: dict[str, Any] = {
            name.removeprefix("observation.").removeprefix("images."): name for name in seen
        }
        usual = {"reward": "next.reward", "success": "next.success", "terminated": "next.success"}
        own: dict[str, Any] = {key: name for key, name in usual.items() if name in dtypes}
        if "terminated" not in own and {"next.done", "next.reward"} <= dtypes.keys():
            own["terminated"] = _REWARDED_END
        return ColumnMap(keys, "action", episode="episode_index", time="timestamp", rate_hz=self.fps, **own)

    def _rows(self, images: bool) -> Iterator[Row]:
        endings = _parquet_rows(self._root / ENDINGS_PATH) if self.task else None
        reader = _Frames()
        for episode in self._whole_episodes if self._partial else self._episodes():
            number = episode["episode_index"]
            ending = next(endings, {}) if endings else {}
            if endings and ending.get("episode_index") != number:
                raise UserError(f"{self._root} was edited after its export. Delete its meta/robotrl folder.")
            paths = self._data_files(episode)
            yield from self._episode_rows(episode, reader.of(number, paths), ending, paths[0], images)

    @cached_property
    def _whole_episodes(self) -> list[Row]:
        """Those that can be read to their end. A killed recorder may not have listed some."""
        listed: dict[int, Row] = {}
        try:
            for episode in self._episodes():
                listed[episode["episode_index"]] = episode
        except Unreadable as error:
            leave_out("the rest of the list of episodes", error)
        for number, lengths in ({} if self._old else self._places).items():
            listed.setdefault(number, {"episode_index": number, "length": lengths.total()})
        whole, reader = [], _Frames()
        for number, episode in sorted(listed.items()):
            try:
                paths = self._data_files(episode)
                deque(self._episode_rows(episode, reader.of(number, paths), {}, paths[0], True), maxlen=0)
                whole.append(episode)
            except Unreadable as error:
                leave_out(f"episode {number}", error)
                reader = _Frames()
        return whole

    @cached_property
    def _places(self) -> dict[int, Counter[Path]]:
        """By episode, its rows in each data file. Some data sets list an episode under the wrong one."""
        places: dict[int, Counter[Path]] = {}
        for path in sorted(self._root.glob("data/*/*.parquet")):
            with suppress(Unreadable):  # said when an episode needs it
                for row in _parquet_rows(path, only="episode_index"):
                    places.setdefault(row["episode_index"], Counter())[path] += 1
        return places

    def _episode_rows(
        self, episode: Row, frames: Iterator[Row], ending: Row, path: Path, images: bool
    ) -> Iterator[Row]:
        number, count = episode["episode_index"], 0
        constant = json.loads(ending.get("constant", "{}"))
        with ExitStack() as stack:
            videos = {
                name: stack.enter_context(closing(self._video(episode, name)))
                for name in self._videos
                if images
            }
            for count, frame in enumerate(frames, 1):
                row = {name: self._typed(name, value, images) for name, value in frame.items()}
                row |= {
                    name: video.at(count - 1, float(frame["timestamp"])) for name, video in videos.items()
                }
                row[_REWARDED_END] = bool(frame.get("next.done")) and (frame.get("next.reward") or 0) > 0
                yield {**constant, **row, WHERE: f"{path}, episode {number}, frame {count - 1}"}
        if count != episode["length"]:
            raise unreadable(path, f"episode {number} has {count} of its {episode['length']} frames")
        if ending:
            last = {name: self._typed(name, value, images) for name, value in ending.items()}
            yield {**last, WHERE: f"{self._root / ENDINGS_PATH}, episode {number}"}

    def _typed(self, name: str, value: Any, images: bool) -> Any:
        if isinstance(value, dict) and isinstance(value.get("bytes"), bytes):
            picture = decoded(value["bytes"]) if images else None
            return None if picture is None else np.ascontiguousarray(picture[..., ::-1])
        if self._dtypes.get(name) not in DTYPES or value is None:
            return value
        observed = name.startswith(("observation.", "extra.", "action"))
        if not observed and isinstance(value, list) and len(value) == 1:
            return value[0]
        return np.array(value, self._dtypes[name], ndmin=1) if observed or isinstance(value, list) else value

    def _episodes(self) -> Iterator[Row]:
        if self._old:
            if not (path := self._root / "meta/episodes.jsonl").is_file():
                raise UserError(f"{path} is missing. Download the whole data set.")
            with path.open(encoding="utf-8") as file:
                yield from (json.loads(line) for line in file if line.strip())
        for path in [] if self._old else sorted(self._root.glob("meta/episodes/*/*.parquet")):
            yield from _parquet_rows(path, without="stats/")

    def _data_files(self, episode: Row) -> list[Path]:
        if not self._old and (found := self._places.get(episode["episode_index"])):
            return list(found)
        if not (path := self._file("data_path", episode, "data")).is_file():
            raise Unreadable(path, "it is missing")
        return [path]

    def _video(self, episode: Row, name: str) -> Video:
        prefix = f"videos/{name}"
        listed = self._old or f"{prefix}/file_index" in episode
        path = self._file("video_path", episode, prefix, video_key=name) if listed else None
        if path is None or not path.is_file():
            if self._root.joinpath("videos").is_dir() and any(self._root.glob(f"videos/**/{name}")):
                raise Unreadable(path or f"{name} of episode {episode['episode_index']}", "it is missing")
            others = {key: given for key, given in self.map.observations.items() if given != name}
            raise UserError(
                f"{self._root} has no videos of {name}. Download them, or leave that camera out with "
                f"--map FILE, where FILE holds `observations: {json.dumps(others)}`."
            )
        span = (
            (0.0, None)
            if self._old
            else (episode[f"{prefix}/from_timestamp"], episode[f"{prefix}/to_timestamp"])
        )
        return Video(path, span, episode["length"], self.fps, self._depths[name])

    def _file(self, template: str, episode: Row, prefix: str, **more: str) -> Path:
        number = episode["episode_index"]
        if self._old:
            place = {"episode_chunk": number // self._info["chunks_size"], "episode_index": number}
        else:
            place = {key: episode[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}
        inside = PurePosixPath(self._info[template].format(**place, **more))
        if inside.is_absolute() or ".." in inside.parts:
            raise UserError(f"{self._root}'s {template} leads outside the data set. Fix meta/info.json.")
        return self._root / inside


class _Frames:
    """Reads on through a data file, for as long as its episodes are asked for in order."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._episodes: Iterator[tuple[int, Iterator[Row]]] = iter(())

    def of(self, number: int, paths: list[Path]) -> Iterator[Row]:
        for path in paths:
            rows = self._next(number) if path == self._path else None
            if rows is None:
                self._path = path
                self._episodes = groupby(_parquet_rows(path), key=lambda row: row["episode_index"])
                rows = self._next(number)
            yield from rows or ()

    def _next(self, number: int) -> Iterator[Row] | None:
        return next((rows for index, rows in self._episodes if index == number), None)


def _parquet_rows(path: Path, without: str = "\0", only: str = "") -> Iterator[dict[str, Any]]:
    try:
        # With a buffer it reads page by page, however large a row group is.
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            names = [
                name
                for name in file.schema_arrow.names
                if not name.startswith(without) and name.startswith(only)
            ]
            for batch in file.iter_batches(64, columns=names, use_threads=False):
                yield from batch.to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise unreadable(path, error) from None
