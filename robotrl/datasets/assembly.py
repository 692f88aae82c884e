"""Turns a stream of rows into records, holding one row at a time."""

import math
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, ObservationSpec, TaskSpec
from robotrl.datasets.columns import Part, pick, truth
from robotrl.datasets.pictures import resized
from robotrl.datasets.source import WHERE, ColumnMap, Row
from robotrl.storage.records import End, EndReason, Label, Record, Start, Step, seal, seal_label


@dataclass
class _Open:
    """An episode whose newest row waits for the observation that follows it."""

    id: bytes
    name: Any
    row: Row
    observation: list[bytes]
    action: Array
    position: int = 0
    success: bool | None = None


class Assembly:
    """Columns named robotrl.* are those of our own exports."""

    def __init__(self, spec: TaskSpec, columns: ColumnMap, parts: dict[str, list[Part]], action: list[Part]):
        self._spec, self._columns, self._parts, self._action = spec, columns, parts, action
        self.counts: Counter[str] = Counter()

    def records(self, rows: Iterable[Row]) -> Iterator[Record]:
        columns, episode, finished = self._columns, None, set()
        for row in rows:
            try:
                observation, action = self._observation(row), self._read_action(row)
                name = row.get(columns.episode or "")
                if columns.episode and name is None:
                    raise ValueError(f"its {columns.episode} is empty")
                if episode and (name != episode.name or (action is not None and self._is_over(episode.row))):
                    yield from self._close(episode, None, episode.row)
                    episode = None
                if episode and action is None:
                    yield from self._close(episode, observation, row)
                    episode = None
                elif action is None:
                    raise ValueError("it has no action, and is not the last row of an episode")
                elif episode:
                    yield self._step(episode, observation, row)
                    episode.row, episode.observation, episode.action = row, observation, action
                elif name in finished:
                    raise ValueError(
                        f"episode {name} ended on an earlier row, where it changed or had no action"
                    )
                else:
                    finished |= {name} - {None}
                    episode = _Open(uuid.uuid4().bytes, name, row, observation, action)
                    yield self._start(episode)
            except (ValueError, TypeError, OverflowError) as error:
                raise UserError(f"{row[WHERE]}: {error}. Fix that row, or the columns in --map.") from None
        if episode:
            try:
                yield from self._close(episode, None, episode.row)
            except (ValueError, TypeError, OverflowError) as error:
                raise UserError(f"{episode.row[WHERE]}: {error}. Fix that row.") from None

    def _is_over(self, row: Row) -> bool:
        columns = self._columns
        return not columns.episode and any(
            truth(row.get(key or "")) for key in (columns.terminated, columns.truncated)
        )

    def _start(self, episode: _Open) -> Record:
        row = episode.row
        self.counts["episodes"] += 1
        operator = row.get("robotrl.operator")
        start = Start(
            episode.observation,
            source="online" if row.get("robotrl.source") == "online" else "demonstration",
            operator=operator if operator in ("human", "scripted") else None,
            robot="imported",
            reset_s=min(max(float(row.get("robotrl.reset_s") or 0.0), 0.0), 1e6),
            captured_at=self._time(row),
        )
        return seal(episode.id, 0, start)

    def _step(self, episode: _Open, observation: list[bytes], following: Row) -> Record:
        columns, row = self._columns, episode.row
        reward = row.get(columns.reward or "")
        reward = None if reward is None or math.isnan(reward := float(reward)) else reward
        if (success := truth(row.get(columns.success or ""))) is not None:
            episode.success = success or bool(episode.success)
        episode.position += 1
        self.counts.update(steps=1, steps_with_no_reward=reward is None)
        step = Step(
            observation,
            episode.action.tobytes(),
            reward,
            terminated=bool(truth(row.get(columns.terminated or ""))),
            intervened=bool(truth(row.get(columns.intervened or ""))),
            env_steps=min(max(int(row.get("robotrl.env_steps") or self._spec.action_repeat), 1), 1_000_000),
            captured_at=self._time(following),
        )
        return seal(episode.id, episode.position, step)

    def _close(self, episode: _Open, last: list[bytes] | None, row: Row) -> Iterator[Record]:
        """With no `last` observation the one before it repeats, so that no action is dropped."""
        self.counts["last_observations_repeated"] += last is None
        yield self._step(episode, last or episode.observation, row)
        natural = "terminated" if truth(episode.row.get(self._columns.terminated or "")) else "time_limit"
        stated = episode.row.get("robotrl.end_reason")
        reason: Any = stated if stated in get_args(EndReason) and stated != "discarded" else natural
        overruled = stated in ("vetoed", "granted")
        if stated != "unfinished":
            success = not episode.success if overruled else episode.success
            yield seal(episode.id, episode.position + 1, End(reason, success))
        if overruled:
            yield seal_label(Label(episode.id, stated == "granted"))

    def _time(self, row: Row) -> float:
        return float(row.get(self._columns.time or "") or 0.0)

    def _read_action(self, row: Row) -> Array | None:
        if (value := pick(row, self._action)) is None:
            return None
        action, (low, high) = np.asarray(value, np.float32).ravel(), self._spec.action.bounds
        if action.shape != low.shape:
            raise ValueError(f"its action has {action.size} entries, and {self._spec.name}'s has {low.size}")
        if (action % 1)[list(self._spec.action.categorical)].any():
            raise ValueError(f"its action {action.tolist()} lies between two choices")
        if not ((low <= action) & (action <= high)).all():
            self.counts["actions_out_of_bounds" if np.isfinite(action).all() else "values_not_finite"] += 1
        return action

    def _observation(self, row: Row) -> list[bytes]:
        return [self._entry(row, entry).tobytes() for entry in self._spec.observations]

    def _entry(self, row: Row, entry: ObservationSpec) -> Array:
        value = pick(row, self._parts[entry.key]) if entry.key in self._parts else None
        if value is None:
            if entry.role != "logged" and "float" not in entry.dtype:
                raise ValueError(f"its {entry.key} is empty")
            value = np.full(entry.shape, np.nan if "float" in entry.dtype and not entry.is_reward_term else 0)
        if entry.is_image and self._columns.image_size:
            value = resized(entry.key, value, (entry.shape[0], entry.shape[1]))
        if entry.layout or entry.one_hot_from is not None:
            return entry.taken(value)
        if value.size != entry.size:
            raise ValueError(f"its {entry.key} has {value.size} values, where the others have {entry.size}")
        if "float" not in entry.dtype and value.dtype.kind == "f" and not (value == value.round()).all():
            raise ValueError(f"its {entry.key} is not whole numbers, as {entry} must be")
        with np.errstate(over="ignore"):
            value = np.asarray(value, entry.dtype)
        if entry.must_be_finite and not np.isfinite(value).all():
            self.counts["values_not_finite"] += 1
        return value
