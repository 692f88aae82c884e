"""Stored episodes as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec import structs

from robotrl.core.errors import UserError
from robotrl.core.protocols import PROTECTIVE_STOP
from robotrl.core.specs import Array, ObservationSpec, TaskSpec
from robotrl.storage.records import DamagedRecord, End, Start, Step, unpack_action
from robotrl.storage.store import OPERATOR_LAYER, EpisodeStore, Row, relabelled


@dataclass(frozen=True, eq=False)
class Episode:
    observations: dict[str, Array]  # T + 1 rows
    actions: Array  # T rows, as executed, in the env's own units
    rewards: Array  # T rows; NaN where there is none
    intervened: Array  # T rows
    terminated: bool
    truncated: bool
    success: bool | None
    # An `EndReason`; "vetoed" or "granted" where the operator changed the outcome; or "unfinished" for an
    # episode that is still running or was cut by a crash.
    end_reason: str
    # T rows for each signal that any step has. A step without it has NaN, or 0 for "protective_stop".
    signals: dict[str, Array]

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True)
class Located:
    """An episode, and the records that it was made from."""

    episode: Episode
    id: bytes
    rows: list[Row]
    number: int  # as the console and `data show` count

    @property
    def first(self) -> int:
        return self.rows[0].position

    @property
    def last(self) -> int:
        return self.rows[-1].position


def open_episodes(path: str | Path, *, reward: str | None = None) -> Iterator[Episode]:
    """The episodes of a run or a recording, oldest first. Discarded ones are left out.

    Rewards and outcomes are those that the operator's vetoes and grants have left. `reward` names a
    layer of `robotrl reward label` to take their place.
    """
    store = EpisodeStore(path)
    if reward is not None:
        store.require_layer(reward)
    return _episodes(store, reward)


def unit_actions(spec: TaskSpec, episode: Episode) -> Array:
    """One flat row for each step, in [-1, 1]."""
    return spec.action.to_unit_range(episode.actions.reshape(len(episode), -1))


def located_episodes(
    store: EpisodeStore, layer: str | None = None, *, discarded: bool = False, images: bool = True
) -> Iterator[Located]:
    """Discarded ones are left out unless asked for, and keep their numbers either way.

    Without `images`, neither an episode nor its rows hold any picture, so a long one needs little memory.
    """
    number = 0
    kept = [images or not entry.is_image for entry in store.spec.observations]
    for episode_id in store.episode_ids():
        labels = store.layer(layer or OPERATOR_LAYER, episode_id)
        rows = [relabelled(_keeping(kept, row), labels) for row in store.stream_episode(episode_id)]
        if any(isinstance(row.event, DamagedRecord) for row in rows):
            raise UserError(f"{store.folder} is damaged. `robotrl data verify` lists where.")
        number += any(isinstance(row.event, Step) for row in rows)
        if (dropped := _is_discarded(store, episode_id, rows[-1].event)) and not discarded:
            continue
        for stretch in _unbroken(rows):
            if episode := _episode(store.spec, list(compress(store.spec.observations, kept)), stretch):
                verdict = store.verdict(episode_id) if stretch[-1] is rows[-1] else None
                episode = _reviewed(episode, verdict)
                episode = replace(episode, end_reason="discarded") if dropped else episode
                yield Located(episode, episode_id, stretch, number)


def _keeping(kept: list[bool], row: Row) -> Row:
    """With only those parts of its observation."""
    if all(kept) or not isinstance(row.event, Start | Step):
        return row
    parts = list(compress(row.event.observation, kept))
    return structs.replace(row, event=structs.replace(row.event, observation=parts))


def _is_discarded(store: EpisodeStore, episode_id: bytes, last_event: object) -> bool:
    if (labelled := store.discarded(episode_id)) is not None:
        return labelled
    return isinstance(last_event, End) and last_event.reason == "discarded"


def _episodes(store: EpisodeStore, layer: str | None) -> Iterator[Episode]:
    with store:
        entries = [e for e in store.spec.observations if e.layout or e.one_hot_from is not None]
        for episode in (located.episode for located in located_episodes(store, layer)):
            given = {entry.key: entry.as_given(episode.observations[entry.key]) for entry in entries}
            yield replace(episode, observations=episode.observations | given)


def _reviewed(episode: Episode, verdict: bool | None) -> Episode:
    if verdict in (None, episode.success):
        return episode
    if verdict == bool(episode.success):  # the task gave none, and the operator saw no success either
        return replace(episode, success=verdict)
    return replace(episode, success=verdict, end_reason="granted" if verdict else "vetoed")


def _unbroken(rows: list[Row]) -> Iterator[list[Row]]:
    """A spool handed to another store leaves a gap; each side of it is an episode of its own."""
    first = 0
    for index in range(1, len(rows) + 1):
        if index == len(rows) or rows[index].position != rows[index - 1].position + 1:
            yield rows[first:index]
            first = index


def _episode(spec: TaskSpec, entries: list[ObservationSpec], rows: list[Row]) -> Episode | None:
    observed = [row.event for row in rows if isinstance(row.event, Start | Step)]
    steps = [event for event in observed[1:] if isinstance(event, Step)]
    if not steps:
        return None
    end = rows[-1].event if isinstance(rows[-1].event, End) else None
    observations = {
        entry.key: np.stack(
            [np.frombuffer(event.observation[index], entry.dtype).reshape(entry.shape) for event in observed]
        )
        for index, entry in enumerate(entries)
    }
    actions = np.stack([unpack_action(step.action) for step in steps])
    return Episode(
        observations=observations,
        actions=actions if spec.action_shape is None else actions.reshape(len(steps), *spec.action_shape),
        rewards=np.array([np.nan if step.reward is None else step.reward for step in steps]),
        intervened=np.array([step.intervened for step in steps]),
        terminated=steps[-1].terminated,
        truncated=not steps[-1].terminated,
        success=end.success if end else None,
        # One that was discarded in mid-episode gets here only once it is restored.
        end_reason=end.reason.replace("discarded", "stopped") if end else "unfinished",
        signals={
            name: np.array(
                [step.signals.get(name, 0.0 if name == PROTECTIVE_STOP else np.nan) for step in steps]
            )
            for name in sorted({name for step in steps for name in step.signals})
        },
    )
