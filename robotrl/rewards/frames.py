"""Observations as a learned reward takes them, and the stored episodes that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.storage.answers import Clip
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import Codec, Start, Step
from robotrl.storage.store import EpisodeStore


@dataclass(frozen=True, eq=False)
class Frames:
    vectors: Array
    images: dict[str, Array]

    @classmethod
    def of(cls, spec: TaskSpec, observations: Sequence[Observation]) -> Self:
        count = len(observations)
        stacked = {
            e.key: np.array([seen[e.key] for seen in observations], e.dtype).reshape(count, *e.shape)
            for e in spec.observations
        }
        empty = np.zeros((0, spec.vector_size("policy")), spec.vector_dtype)
        vectors = policy_vector(spec, stacked, count) if count else empty
        return cls(vectors, {camera.key: stacked[camera.key] for camera in spec.cameras})

    @classmethod
    def joined(cls, spec: TaskSpec, parts: Sequence["Frames"]) -> Self:
        parts = [cls.of(spec, []), *parts]
        images = {key: np.concatenate([part.images[key] for part in parts]) for key in parts[0].images}
        return cls(np.concatenate([part.vectors for part in parts]), images)

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Array | slice) -> "Frames":
        return Frames(self.vectors[rows], {key: images[rows] for key, images in self.images.items()})


@dataclass(frozen=True, eq=False)
class Trajectory:
    """An episode, a video or a picture. Row t is the observation at position t."""

    source: str
    frames: Frames
    successes: Array  # the rows that show one
    # Only for an episode.
    outcome: Outcome | None = None

    @property
    def vetoed(self) -> bool:
        return self.outcome is not None and self.outcome.verdict is False

    @property
    def vouched_for(self) -> bool:
        """The operator, and not the task, has said that it succeeded."""
        outcome = self.outcome
        return bool(
            outcome and outcome.success and (outcome.verdict or (outcome.end and outcome.end.by_button))
        )


class Archive:
    """The episodes of several stores, by their ids."""

    def __init__(self, stores: Sequence[EpisodeStore]) -> None:
        self.stores = stores

    def holds(self, clip: Clip) -> bool:
        return len(self.steps(clip)) == clip.steps

    def steps(self, clip: Clip) -> list[Step]:
        for store in self.stores:
            if rows := list(store.stream_episode(clip.id, clip.first, clip.first + clip.steps - 1)):
                return [row.event for row in rows if isinstance(row.event, Step)]
        return []

    def observations(self, clip: Clip) -> list[Observation]:
        store = next(store for store in self.stores if store.row(clip.id, clip.first))
        return [Codec(store.spec).unpack(step.observation) for step in self.steps(clip)]

    def trajectory(self, outcome: Outcome, spec: TaskSpec) -> Trajectory | None:
        """Up to its first gap, or reading that is not finite. None if that leaves no step."""
        store = next((store for store in self.stores if store.row(outcome.episode, 0)), None)
        events: list[Start | Step] = []
        for row in store.episode_rows(outcome.episode) if store else ():
            if row.position != len(events) or not isinstance(row.event, Start | Step):
                break
            events.append(row.event)
        if store is None or len(events) < 2:
            return None
        codec = Codec(store.spec)
        frames = Frames.of(spec, [codec.unpack(event.observation) for event in events])
        kept = int(np.append(np.isfinite(frames.vectors).all(1), False).argmin())
        won = np.array([isinstance(e, Step) and e.terminated and (e.reward or 0) > 0 for e in events])
        won[-1] |= len(events) > outcome.decisions  # a success with no reward shows in its last frame
        successes = np.flatnonzero(won[:kept] & bool(outcome.success))
        return Trajectory(str(store.folder), frames[:kept], successes, outcome) if kept > 1 else None
