"""Keeps replay, the totals and the agent's statistics level with the stores on disk."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice, repeat, takewhile
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import torch

from robotrl.config.schema import Options
from robotrl.core.batch import PREFERENCE, UNREWARDED, Batch, Sampling
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.logging import log
from robotrl.core.specs import Array, TaskSpec
from robotrl.learning.devices import CPU
from robotrl.learning.learned_reward import Comparisons, LearnedReward
from robotrl.learning.spikes import SpikeWatch
from robotrl.replay import transforms
from robotrl.replay.buffer import Replay, bytes_per_slot
from robotrl.replay.frames import Frames, frame_bytes
from robotrl.replay.hindsight import Hindsight
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import Codec, DamagedRecord, Event, Start, Step
from robotrl.storage.run_stats import RECENT_EPISODES, RunStats
from robotrl.storage.store import EpisodeStore, Row, relabelled

_OBSERVE_ROWS, _SCORED_ROWS = 4096, 128
# Among the recent episodes. From this many, progress is a potential alone.
_ENOUGH_SUCCESSES = RECENT_EPISODES // 2


def open_demonstrations(folder: str) -> EpisodeStore:
    store = EpisodeStore(folder)
    if not any(isinstance(row.event, Step) for row in store.rows()):
        store.close()
        raise UserError(f"{folder} holds no steps. Record some with `robotrl record`.")
    return store


def rewards_only_success(store: EpisodeStore) -> bool:
    """Whether its first steps have a reward, and each one is positive and ends its episode."""
    steps = (row.event for row in islice(store.rows(), _OBSERVE_ROWS) if isinstance(row.event, Step))
    return {step.terminated and step.reward > 0 for step in steps if step.reward} == {True}


class ReplayLoader:
    def __init__(
        self,
        spec: TaskSpec,
        options: Options,
        folder: Path,
        demonstrations: EpisodeStore | None,
        observe: Callable[..., None],
        observed: dict[str, int],
        sampling: Sampling,
        earlier: EpisodeStore | None = None,
        device: torch.device = CPU,
        learned: LearnedReward | None = None,
        discount: float = 1.0,
    ) -> None:
        """`observed` is kept at each store's last record that was given to `observe`.

        An `earlier` run's steps count as old online ones, which no agent imitates. `discount` is the
        agent's, for a `learned` reward.
        """
        self._observe, self._observed, self._signals = observe, observed, sampling.signals
        self._curriculum, self._rlif, settings = options.curriculum, options.rlif, options.replay
        for name in (terms := list(options.curriculum)):
            if name not in spec.reward_terms:
                raise UserError(
                    f"curriculum.{name} is no term of {spec.name}'s reward. "
                    f"{choices_hint(name, spec.reward_terms)} "
                    "A Gymnasium env's are named by task.reward_terms, and curriculum=null drops them all."
                )
        self._read = self.unrewarded = 0
        self.learned, self._discount = learned, discount
        self._replaces_reward = bool(options.preferences or (learned and not learned.shapes))
        # A goal's reward must be the one that training sees.
        own_reward = not (sampling.experts_only or options.rlif or options.classifier or options.demos_reward)
        relabels = (
            spec.goal_reward
            and settings.hindsight
            and own_reward
            and not (learned or options.preferences)
            and not (sampling.in_order or sampling.averages)
        )
        self._hindsight = Hindsight(spec, settings.hindsight, settings.goal_bonus) if relabels else None
        self.spikes, self.stats = SpikeWatch(spec), RunStats(spec)
        slot_bytes = bytes_per_slot(
            spec, sampling.action_history, len(terms) + len(sampling.signals), len(sampling.averages)
        )
        picture_bytes, budget = frame_bytes(spec, sampling.encoding), settings.memory_gb * 1e9
        # Frames can go to the disk, and the rest cannot, so the rest may take half.
        capacity = min(settings.capacity, int(budget / (2 if picture_bytes else 1) / slot_bytes))
        capacity = max(16 * (1 + len(settings.sources)), capacity if options.online or earlier else 0)
        pinned = demonstrations.record_count() if demonstrations else 0
        slots = capacity + pinned
        resident = max(0, min(slots, int((budget - slots * slot_bytes) / (picture_bytes or 1))))
        need = f"{max(1, (slots * slot_bytes + resident * picture_bytes) / 1e6):,.0f} MB"
        # Half of a GPU's free memory is left for the updates.
        room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" and picture_bytes else 0
        if on_gpu := min(slots, room // (picture_bytes or 1)):
            log.info(f"the first {on_gpu:,} steps' frames stay on the GPU")
        try:
            self._frames = Frames(spec, resident, folder, sampling.encoding, on_gpu, device)
            history, signals, sources = sampling.action_history, sampling.signals, settings.sources
            self.buffer = Replay(
                spec,
                capacity,
                pinned,
                history,
                terms,
                signals,
                self._frames,
                sources,
                self._hindsight,
                sampling.averages,
                sampling.in_order,
            )
        except MemoryError:
            raise UserError(f"replay needs {need}, more than there is. Lower replay.memory_gb.") from None
        if demonstrations:
            rows = _sound(demonstrations, takewhile(lambda row: row.seq <= pinned, demonstrations.rows()))
            if layer := options.demos_reward:
                demonstrations.require_layer(layer)
                labels = lru_cache(maxsize=1024)(partial(demonstrations.layer, layer))
                rows = (relabelled(row, labels(row.episode)) for row in rows)
            deque(self._load(demonstrations, _finite(demonstrations, rows), demonstration=True), maxlen=0)
            if not self.buffer.demonstrations.size:
                raise UserError(f"every episode in {demonstrations.folder} was discarded. Record more.")
            if left_out := self.buffer.demonstrations.size - self.buffer.good_demonstrations.size:
                if sampling.experts_only and not self.buffer.good_demonstrations.size:
                    raise UserError(
                        f"every episode in {demonstrations.folder} failed or was cut short, so there is none "
                        "to clone. Record more, or mark the good ones with `robotrl data grant`."
                    )
                log.info(f"{left_out:,} demonstration steps failed or were cut short, and are not cloned")
            if self.unrewarded and options.online:
                log.warning(
                    f"warning: {self.unrewarded:,} steps of {demonstrations.folder} have no reward, and "
                    "count as 0. `robotrl reward label` gives them one."
                )
        if earlier and not (demonstrations and demonstrations.id == earlier.id):
            rows = _sound(earlier, earlier.rows())
            deque(self._load(earlier, map(_as_play, rows) if UNREWARDED in signals else rows), maxlen=0)
        self._comparisons = Comparisons(options.preferences, self.buffer) if options.preferences else None
        prior = f" and {self.buffer.demonstrations.size:,} demonstration steps" if demonstrations else ""
        held = f"the last {capacity:,} steps{prior}" if options.online else prior.removeprefix(" and ")
        log.info(f"replay keeps {held}, and will need up to {need}")
        if self._hindsight:
            log.info(f"{settings.hindsight:.0%} of each batch gets a goal in hindsight (replay.hindsight)")
        if self._rlif:
            log.info("rlif: takeovers are the only reward that training sees")
        if picture_bytes and resident < slots:
            log.info(f"past {resident:,} steps, it pages {picture_bytes / 1e3:,.0f} KB of each to the disk")

    @property
    def largest_reward(self) -> float:
        """In size, of those that training sees."""
        return self.spikes.rewards.summary()[3]

    def close(self) -> None:
        self.spikes.look(last=True)
        self._frames.close()

    def sample(self, sampling: Sampling, rng: np.random.Generator, behind: int = 1) -> Batch:
        chain: list[transforms.Transform] = [transforms.rlif] if self._rlif else []
        if self._comparisons:
            chain.append(transforms.without_reward)
        elif self._replaces_reward:
            chain.append(partial(transforms.learned_reward, self._discount))
        if self._curriculum:
            shares = [ramp.share(self.stats.env_steps) for ramp in self._curriculum.values()]
            chain.append(partial(transforms.weigh_terms, shares))
        if not self._replaces_reward and (replacement := self.spikes.rewards.replacement()):
            chain.append(partial(transforms.replace_spikes, *replacement))
        if self.learned and self.learned.shapes:
            size, successes = self.largest_reward or 1.0, sum(o.autonomous_success for o in self.stats.recent)
            judged = any(outcome.success is not None for outcome in self.stats.recent)
            bonus = judged * max(0.0, 1 - successes / _ENOUGH_SUCCESSES)
            chain.append(partial(transforms.shape_reward, self._discount, size, bonus))
        if sampling.skip_hesitation:
            chain.append(transforms.skip_hesitation)
        if sampling.reward_spread:
            chain = [*chain, partial(transforms.smooth_rewards, sampling.reward_spread, chain)]
        if not self._comparisons:
            return self.buffer.sample(sampling, rng, chain, behind)
        slots, preferred = self._comparisons.draw(sampling.compared_pairs, rng)
        batch = self.buffer.sample(sampling, rng, chain, leading=slots)
        return batch._replace(extras=batch.extras | {PREFERENCE: torch.from_numpy(preferred)})

    def refit_if_due(self) -> None:
        """A learned reward that has changed scores all of replay again."""
        if self.learned and self.learned.refit_if_due(self.stats):
            scores = defaultdict[bytes, dict[int, float]](dict)
            for store in self.learned.stores:
                for row, score in self._scored(_sound(store, store.rows())):
                    scores[row.episode][row.position] = score
            self.buffer.rescore(scores)

    def _scored(self, rows: Iterator[Row]) -> Iterator[tuple[Row, float]]:
        if not self.learned:
            yield from zip(rows, repeat(0.0))
            return
        while page := list(islice(rows, _SCORED_ROWS)):
            scores = iter(self.learned.scores(list(filter(_observes, page))).tolist())
            yield from ((row, next(scores) if _observes(row) else 0.0) for row in page)

    def catch_up(self, store: EpisodeStore) -> Iterator[Outcome | Step]:
        """Takes in the run's new records. Yields each step, and each finished episode's outcome."""
        for row, event in self._load(store, _sound(store, store.rows(self._read))):
            self._read = row.seq
            if outcome := self.stats.add(row.episode, event):
                yield outcome
            elif isinstance(event, Step):
                yield event

    def _load(
        self, store: EpisodeStore, rows: Iterable[Row], *, demonstration: bool = False
    ) -> Iterator[tuple[Row, Event]]:
        unseen: list[Array] = []
        steps: list[Step] = []
        for row, score in self._scored(iter(rows)):
            event = cast(Event, row.event)
            vector = self.buffer.add(
                row.episode, row.position, event, demonstration=demonstration, score=score
            )
            if self._replaces_reward and isinstance(event, Step):
                event = msgspec.structs.replace(event, reward=score)
            reward = event.reward if isinstance(event, Step) else None
            if reward is None:
                self.unrewarded += demonstration and isinstance(event, Step)
            elif not self._rlif:
                self.spikes.rewards.add([reward])
            if vector is not None:
                self.spikes.add(vector)
            if row.seq > self._observed.get(store.id, 0):
                self._observed[store.id] = row.seq
                if vector is not None:
                    unseen.append(vector)
                if isinstance(event, Step):
                    steps.append(event)
            if len(unseen) >= _OBSERVE_ROWS:
                self._show(unseen, steps)
                unseen, steps = [], []
            yield row, cast(Event, row.event)
        if unseen:
            self._show(unseen, steps)

    def _show(self, vectors: list[Array], steps: list[Step]) -> None:
        """Only an agent that names signals takes them, as a third argument."""
        rewards = [step.reward for step in steps if step.reward is not None and not self._rlif]
        signals = {name: np.array([step.signals.get(name, 0.0) for step in steps]) for name in self._signals}
        seen = self._hindsight.with_goals_reached(np.array(vectors)) if self._hindsight else np.array(vectors)
        self._observe(seen, np.array(rewards), *[signals] if signals else [])


def _sound(store: EpisodeStore, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if isinstance(row.event, DamagedRecord):
            _warn_once(f"warning: skipping record {row.seq} of {store.folder}: {row.event}")
        else:
            yield row


def _observes(row: Row) -> bool:
    return isinstance(row.event, Start | Step)


def _as_play(row: Row) -> Row:
    """Whatever judged a play, or nothing did, was not the task that is learned now."""
    if not isinstance(step := row.event, Step):
        return row
    step = msgspec.structs.replace(step, reward=None, signals=step.signals | {UNREWARDED: 1.0})
    return Row(row.seq, row.episode, row.position, step)


def _finite(store: EpisodeStore, rows: Iterator[Row]) -> Iterator[Row]:
    """An import keeps what a sensor logged. Such a step is a gap here, since one NaN would spoil them all."""
    codec = Codec(store.spec)
    while page := list(islice(rows, 64)):
        if not codec.finite([cast(Event, row.event) for row in page]):
            _warn_once(
                f"warning: skipping steps of {store.folder} that are not finite. See `robotrl data check`."
            )
            page = [row for row in page if codec.finite([cast(Event, row.event)])]
        yield from page


_warn_once = lru_cache(maxsize=64)(log.info)
