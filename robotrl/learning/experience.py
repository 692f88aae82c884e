"""Keeps replay, the totals and the agent's statistics level with the stores on disk."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from robotrl.config.schema import Options
from robotrl.data.batch import Batch, Sampling
from robotrl.data.frames import Frames, frame_bytes
from robotrl.data.records import DamagedRecord, Step
from robotrl.data.replay import Replay, bytes_per_slot
from robotrl.data.store import EpisodeStore
from robotrl.data.tally import Outcome, Tally
from robotrl.errors import UserError, choices_hint
from robotrl.messages import say
from robotrl.spec import Array, TaskSpec

_OBSERVE_ROWS = 4096


def open_demonstrations(folder: str) -> EpisodeStore:
    store = EpisodeStore(folder)
    if not any(isinstance(row.event, Step) for row in store.rows()):
        store.close()
        raise UserError(f"{folder} holds no steps. Record some with `robotrl record`.")
    return store


class Experience:
    def __init__(
        self,
        spec: TaskSpec,
        options: Options,
        folder: Path,
        demonstrations: EpisodeStore | None,
        observe: Callable[[Array, Array], None],
        observed: dict[str, int],
        sampling: Sampling,
    ) -> None:
        """`observed` is kept at each store's last record that was given to `observe`."""
        self._observe, self._observed = observe, observed
        self._curriculum, self._rlif = options.curriculum, options.rlif
        curriculum, settings = options.curriculum, options.replay
        for name in curriculum:
            if name not in spec.reward_terms:
                raise UserError(
                    f"curriculum.{name} is no term of {spec.name}'s reward. "
                    f"{choices_hint(name, spec.reward_terms)} "
                    "A Gymnasium env's are named by task.reward_terms, and curriculum=null drops them all."
                )
        self._read = 0
        self.largest_reward = 0.0
        self.tally = Tally(spec)
        history, budget = sampling.action_history, settings.memory_gb * 1e9
        slot_bytes, picture_bytes = (
            bytes_per_slot(spec, history, len(curriculum)),
            frame_bytes(spec, sampling.encoding),
        )
        # Frames can go to the disk, and the rest cannot, so the rest may take half.
        capacity = min(settings.capacity, int(budget / (2 if picture_bytes else 1) / slot_bytes))
        capacity = max(16 * (1 + len(settings.sources)), capacity)
        pinned = demonstrations.record_count() if demonstrations else 0
        slots = capacity + pinned
        resident = max(0, min(slots, int((budget - slots * slot_bytes) / (picture_bytes or 1))))
        need = f"{(slots * slot_bytes + resident * picture_bytes) / 1e6:,.0f} MB"
        try:
            self._frames = Frames(spec, resident, folder, sampling.encoding)
            self.replay = Replay(
                spec,
                capacity,
                pinned,
                history,
                list(curriculum),
                frames=self._frames,
                rlif=self._rlif,
                sources=settings.sources,
            )
        except MemoryError:
            raise UserError(
                f"replay would need {need}, more than there is. Lower replay.memory_gb."
            ) from None
        if demonstrations:
            for _ in self._load(demonstrations, after=0, until=pinned):
                pass
            if not self.replay.demonstrations.size:
                raise UserError(f"every episode in {demonstrations.folder} was discarded. Record more.")
        prior = f" and {self.replay.demonstrations.size:,} demonstration steps" if demonstrations else ""
        say(f"replay keeps the last {capacity:,} steps{prior}, and will need up to {need}")
        if picture_bytes and resident < slots:
            say(f"past {resident:,} steps, it pages {picture_bytes / 1e3:,.0f} KB of each to the disk")

    def close(self) -> None:
        self._frames.close()

    def sample(self, sampling: Sampling, rng: np.random.Generator) -> Batch:
        if self._curriculum:
            steps = self.tally.env_steps
            self.replay.term_shares[:] = [ramp.share(steps) for ramp in self._curriculum.values()]
        return self.replay.sample(sampling, rng)

    def catch_up(self, store: EpisodeStore) -> Iterator[Outcome | Step]:
        """Takes in the run's new records. Yields each step, and each finished episode's outcome."""
        return self._load(store, after=self._read)

    def _load(self, store: EpisodeStore, after: int, until: int | None = None) -> Iterator[Outcome | Step]:
        own = until is None
        unseen: list[Array] = []
        rewards: list[float] = []
        for row in store.rows(after):
            if until is not None and row.seq > until:
                break
            if own:
                self._read = row.seq
            if isinstance(row.event, DamagedRecord):
                say(f"warning: skipping record {row.seq} of {store.folder}: {row.event}")
                continue
            vector = self.replay.add(row.episode, row.position, row.event, demonstration=not own)
            if isinstance(row.event, Step) and abs(row.event.reward or 0.0) > self.largest_reward:
                self.largest_reward = abs(row.event.reward or 0.0)
            if row.seq > self._observed.get(store.id, 0):
                self._observed[store.id] = row.seq
                if vector is not None:
                    unseen.append(vector)
                if isinstance(row.event, Step) and row.event.reward is not None and not self._rlif:
                    rewards.append(row.event.reward)
            if len(unseen) >= _OBSERVE_ROWS:
                self._observe(np.array(unseen), np.array(rewards))
                unseen, rewards = [], []
            if own:
                if outcome := self.tally.add(row.episode, row.event):
                    yield outcome
                elif isinstance(row.event, Step):
                    yield row.event
        if unseen:
            self._observe(np.array(unseen), np.array(rewards))
