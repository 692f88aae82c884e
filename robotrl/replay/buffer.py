"""Replay: a view of stored episodes in memory, from which windows of steps are sampled."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from robotrl.core.averages import Averages
from robotrl.core.batch import (
    FOLLOWS,
    GOAL_STATE,
    REACHES_GOAL,
    SUCCESS_DELAY,
    SUCCESS_REWARD,
    Batch,
    Sampling,
    name_observations,
)
from robotrl.core.specs import REWARD_TERM, Array, TaskSpec
from robotrl.replay import hindsight
from robotrl.replay.frames import Frames
from robotrl.replay.hindsight import Hindsight
from robotrl.replay.priorities import CANDIDATES, Priorities
from robotrl.replay.slots import Online, Ring, SlotSet
from robotrl.replay.steps import StepTable
from robotrl.replay.successes import Successes
from robotrl.replay.transforms import Transform
from robotrl.storage.records import Codec, End, Event, Label, Start, Step, unpack_action

_BOOKKEEPING_BYTES = 110
_POSITIONS = 2**31


def bytes_per_slot(spec: TaskSpec, action_history: int = 0, extras: int = 0, averages: int = 0) -> int:
    """Without its frames. `extras` counts the reward terms and signals that are kept."""
    numbers = spec.vector_size("policy") + spec.vector_size("privileged") + action_history * spec.action_size
    numbers += averages * (spec.vector_size("policy") + spec.action_size)
    return spec.vector_dtype.itemsize * numbers + 4 * (spec.action_size + extras) + _BOOKKEEPING_BYTES


@dataclass(slots=True)
class _Tail:
    slot: int
    position: int
    ring: Ring | None  # a demonstration has none


@dataclass(slots=True)
class _Demonstration:
    slots: list[int] = field(default_factory=list)  # those that a step leaves
    good: bool = False  # worth cloning, which is known only at its end
    discarded: bool = False


class Replay:
    """A slot holds one observation and the step that leaves it, and links to the slot of the next.

    Links let actors interleave and keep a window inside its episode. The oldest slot is evicted first,
    and the link back to it is cut, so no link ever dangles. Pinned slots are never evicted.
    """

    def __init__(
        self,
        spec: TaskSpec,
        capacity: int,
        pinned: int = 0,
        action_history: int = 0,
        terms: Sequence[str] = (),
        signals: Sequence[str] = (),
        frames: Frames | None = None,
        sources: Mapping[str, float] | None = None,
        hindsight: Hindsight | None = None,
        averages: tuple[float, ...] = (),
        in_order: bool = False,
    ) -> None:
        """It keeps these `terms` of the reward and these `signals` of each step."""
        self._spec, self._hindsight = spec, hindsight
        self._codec = Codec(spec)
        self._pinned, self._pinned_used = pinned, 0
        slots = pinned + capacity
        keys = [entry.key for role in ("policy", "privileged") for entry in spec.vectors(role)]
        self._read_vector = self._codec.reader(keys, dtype := spec.vector_dtype)
        self._read_terms = self._codec.reader([REWARD_TERM + name for name in terms], np.dtype(np.float32))
        self._action_history = action_history
        self._state_size = spec.vector_size("policy")
        # A slot has its own copy of the history: following links would slow every sample, and fail at the
        # oldest slots.
        self._history_end = self._state_size + action_history * spec.action_size
        self._averages = Averages(averages, self._state_size, spec.action_size)
        self._states = np.zeros((slots, self._history_end + self._averages.size), dtype)
        # The slots that the newest online steps leave.
        self._arrivals = deque[int](maxlen=capacity // 2 * in_order)
        self._privileged = np.zeros((slots, spec.vector_size("privileged")), dtype)
        self._frames = (frames or Frames(spec, slots)) if spec.images else None
        self._steps = StepTable(slots, spec.action_size, len(terms), signals)
        self._episode_number = np.zeros(slots, np.int64)
        self._position = np.zeros(slots, np.int32)
        self._tails: dict[int, _Tail] = {}
        self.demonstrations, self.interventions = SlotSet(slots), SlotSet(slots)
        # The steps of the good demonstrations. The others still teach a critic, but are never cloned.
        self.good_demonstrations = SlotSet(slots)
        self._demonstrations: dict[int, _Demonstration] = {}
        # By episode and position, the stored reward and termination of the steps that a label has revised.
        self._unrevised: dict[int, dict[int, tuple[float, float]]] = {}
        self.priorities, self._successes = Priorities(slots), Successes(self._steps, pinned)
        self.online = Online(pinned, capacity, sources or {})
        self._demonstration_starts, self._online_starts = SlotSet(slots), SlotSet(slots)

    @property
    def is_empty(self) -> bool:
        return not (self.demonstrations.size or self.interventions.size or self.online.size)

    def add(
        self, episode: bytes, position: int, event: Event, *, demonstration: bool = False, score: float = 0.0
    ) -> Array | None:
        """Returns the event's vector observation, if it has one. A step can be sampled at once."""
        if isinstance(event, Label):
            self._relabel(event)
            return None
        number = hash(episode)
        if isinstance(event, End):
            self._tails.pop(number, None)
            finished = event.reason in ("terminated", "time_limit")
            self._judge(number, good=finished if event.success is None else event.success)
            if event.reason == "discarded":
                self._set_discarded(number, True)
            return None
        tail = self._tails.get(number)
        source = event.robot if isinstance(event, Start) else None
        ring = tail.ring if tail else None if demonstration else self.online.ring(source)
        slot = self._claim_slot(ring)
        vector = self._write_observation(slot, number, event)
        self._position[slot], self._steps.scores[slot] = position % _POSITIONS, score
        # After a gap, a step only gives the observation from which the next one leaves.
        if isinstance(event, Step) and tail and tail.position == position - 1 and tail.slot != slot:
            self._link(tail.slot, slot, event, ring)
        elif self._averages.size:
            self._states[slot, self._history_end :] = self._averages.first(vector[: self._state_size])
        self._tails[number] = _Tail(slot, position, ring)
        return vector

    def sample(
        self,
        sampling: Sampling,
        rng: np.random.Generator,
        transforms: Sequence[Transform] = (),
        behind: int = 1,
        leading: Array | None = None,
    ) -> Batch:
        """With `in_order`, it gives the step that is `behind` from the end. `leading` slots come first."""
        assert sampling.action_history == self._action_history
        steps, extras = self._steps, {}
        parts = self._draw(sampling, CANDIDATES if sampling.priority_exponent else 1, rng)
        if sampling.in_order:
            behind = min(behind, len(self._arrivals))
            starts = np.array([self._arrivals[-behind]])
            before = self._arrivals[-behind - 1] if behind < len(self._arrivals) else -1
            extras[FOLLOWS] = torch.tensor([float(before == steps.previous[starts[0]] != starts[0])])
        elif sampling.priority_exponent:
            starts, weight = self.priorities.choose(parts, sampling, rng)
            extras["weight"] = torch.from_numpy(weight)
        else:
            starts = np.concatenate(parts)
        if leading is not None:
            starts[: len(leading)] = leading
        prior_count = len(starts) - len(parts[-1]) * len(starts) // sum(map(len, parts))
        path = np.empty((len(starts), sampling.window + 1), np.intp)
        path[:, 0] = starts
        for step in range(sampling.window):
            path[:, step + 1] = steps.next.take(path[:, step])
        valid = path[:, 1:] != path[:, :-1]
        if sampling.chained:
            self._chain(path, valid, rng)
        left = path[:, :-1]
        observed = path[:, :: sampling.window] if sampling.endpoints_only else path
        filmed = observed.reshape(-1, 1) if sampling.endpoints_only else observed
        for _ in range(sampling.image_history):
            filmed = np.column_stack([steps.previous.take(filmed[:, 0]), filmed])
        filmed = filmed.reshape(len(starts), -1)
        images, tensor = self._frames.take(filmed, rng) if self._frames else {}, torch.from_numpy
        if sampling.next_action:
            valid = np.column_stack([valid, steps.has_step(path[:, -1])])
        dtype = self._states.dtype if sampling.exact_vectors else np.float32
        if sampling.goals:
            goals, reached = steps.goals(starts)
            extras[GOAL_STATE], extras[REACHES_GOAL] = (
                tensor(self._states.take(goals, axis=0)),
                tensor(reached),
            )
        if sampling.successes:
            extras[SUCCESS_REWARD], extras[SUCCESS_DELAY] = map(tensor, self._successes.ahead(starts))
        is_expert, own = steps.is_expert.take(left), len(parts[-2]) * len(starts) // sum(map(len, parts))
        is_expert[prior_count - own : prior_count] = 1
        batch = Batch(
            observations=name_observations(
                state=tensor(self._states.take(observed, axis=0).astype(dtype, copy=False)),
                privileged=tensor(self._privileged.take(observed, axis=0).astype(dtype, copy=False)),
                images={key: tensor(x) if isinstance(x, np.ndarray) else x for key, x in images.items()},
            ),
            actions=tensor(steps.actions.take(path if sampling.next_action else left, axis=0)),
            rewards=tensor(steps.rewards.take(left)),
            terminated=tensor(steps.terminated.take(left)),
            valid=tensor(valid.astype(np.float32)),
            is_offline=tensor((np.arange(len(starts)) < prior_count).astype(np.float32)),
            is_expert=tensor(is_expert),
            extras=extras | {name: tensor(steps.signals[name].take(left)) for name in sampling.signals},
        )
        if self._hindsight:
            batch = self._hindsight.relabel(batch, steps, self._states, path, rng)
        for transform in transforms:
            batch = transform(batch, steps, left)
        return batch

    def rescore(self, scores: Mapping[bytes, Mapping[int, float]]) -> None:
        """By episode and position."""
        by_number = {hash(episode): own for episode, own in scores.items()}
        for slot in np.flatnonzero(self._episode_number).tolist():
            own = by_number.get(int(self._episode_number[slot]), {})
            self._steps.scores[slot] = own.get(int(self._position[slot]), self._steps.scores[slot])

    def steps_to(self, episode: bytes, positions: Sequence[int]) -> list[int]:
        """The slots of the steps that led to these positions, or none unless it holds them all."""
        slots = {int(self._position[slot]) + 1: slot for slot in self._steps_of(hash(episode))}
        return [slots[position] for position in positions] if slots.keys() >= set(positions) else []

    def _chain(self, path: Array, valid: Array, rng: np.random.Generator) -> None:
        """Replaces each window's padding with further episodes from the same source."""
        for row in np.flatnonzero(~valid.all(1)).tolist():
            slot = path[row, 0]
            starts = self._demonstration_starts if slot < self._pinned else self._online_starts
            for step in range(valid.shape[1]):
                following = self._steps.next[slot]
                valid[row, step] = following != slot
                slot = starts.draw(1, rng)[0] if following == slot and starts.size else following
                path[row, step + 1] = slot

    def _draw(self, sampling: Sampling, times: int, rng: np.random.Generator) -> list[Array]:
        """From demonstrations, interventions, own successes and all online steps, for that many batches."""
        demonstrations = self.good_demonstrations if sampling.experts_only else self.demonstrations
        prior_steps = demonstrations.size + self.interventions.size
        successes = self._successes.own
        imitated = successes.size if sampling.self_imitation else 0
        share = 0.0 if not prior_steps + imitated else sampling.prior_share if self.online.size else 1.0
        own = prior = round(sampling.batch_size * share)
        if prior_steps:
            own = int(prior * min(sampling.self_imitation, imitated / (imitated + prior_steps)))
        online, prior = sampling.batch_size - prior, prior - own
        if sampling.intervention_share is None or not (demonstrations.size and self.interventions.size):
            taken_over = int(rng.binomial(prior, self.interventions.size / prior_steps)) if prior else 0
        else:
            taken_over = round(prior * sampling.intervention_share)
        return [
            demonstrations.draw(times * (prior - taken_over), rng),
            self.interventions.draw(times * taken_over, rng),
            successes.draw(times * own, rng),
            self._draw_online(times * online, rng),
        ]

    def _draw_online(self, count: int, rng: np.random.Generator) -> Array:
        if not (self._hindsight and count):
            return self.online.draw(count, rng)
        candidates = self.online.draw(hindsight.CANDIDATES * count, rng)
        return self._hindsight.informative(candidates, self._steps, self._states, rng)

    def _claim_slot(self, ring: Ring | None) -> int:
        if ring is None:
            assert self._pinned_used < self._pinned, "more demonstration steps than were announced"
            self._pinned_used += 1
            return self._pinned_used - 1
        slot = ring.first + ring.used % ring.capacity
        ring.used += 1
        self.priorities.renew(slot)
        if ring.used > ring.capacity:
            self._forget(slot)
            self._successes.clear(slot)
            self._steps.clear(slot)
            self._states[slot] = 0
            owner = int(self._episode_number[slot])
            if owner in self._tails and self._tails[owner].slot == slot:
                del self._tails[owner]
        return slot

    def _relabel(self, label: Label) -> None:
        number = hash(label.episode)
        if label.discarded is not None:
            self._set_discarded(number, label.discarded)
        if label.success is None:
            return
        self._judge(number, good=label.success)
        steps, unrevised = self._steps, self._unrevised.setdefault(number, {})
        slots = self._steps_of(number)
        steps.vetoed[slots] = not label.success
        for slot in slots:
            position = int(self._position[slot]) + 1
            if position in label.positions:
                unrevised.setdefault(position, (steps.rewards[slot], steps.terminated[slot]))
                steps.rewards[slot] = steps.terminated[slot] = label.success
            elif label.as_stored and position in unrevised:
                steps.rewards[slot], steps.terminated[slot] = unrevised[position]
            self._successes.clear(slot)
        for slot in slots:
            self._successes.note(slot)
        for slot in slots:
            if (ring := self.online.ring_of(slot)) and slot not in ring.steps:  # it is discarded
                self._forget(slot)

    def _steps_of(self, number: int) -> list[int]:
        slots = np.flatnonzero(self._episode_number == number)
        return list(slots[self._steps.has_step(slots)].tolist())

    def _judge(self, number: int, *, good: bool) -> None:
        if demonstration := self._demonstrations.get(number):
            demonstration.good = good
            self._steps.is_expert[demonstration.slots] = good
            for slot in demonstration.slots:
                self.good_demonstrations.discard(slot)
                if good and not demonstration.discarded:
                    self.good_demonstrations.add(slot)

    def _set_discarded(self, number: int, discarded: bool) -> None:
        for slot in self._steps_of(number):
            self._forget(slot)
            if not discarded:
                self._offer(slot, self.online.ring_of(slot))
        if demonstration := self._demonstrations.get(number):
            demonstration.discarded = discarded
            self._judge(number, good=demonstration.good)

    def _offer(self, slot: int, ring: Ring | None) -> None:
        """Lets the step that leaves this slot be sampled."""
        (ring.steps if ring else self.demonstrations).add(slot)
        if ring and self._steps.is_expert[slot]:
            self.interventions.add(slot)
        self._successes.offer(slot)
        if self._position[slot] == 0:
            (self._online_starts if ring else self._demonstration_starts).add(slot)

    def _forget(self, slot: int) -> None:
        self.online.discard(slot)
        self._successes.own.discard(slot)
        for slots in self.demonstrations, self.interventions, self._demonstration_starts, self._online_starts:
            slots.discard(slot)

    def _write_observation(self, slot: int, number: int, event: Start | Step) -> Array:
        vector, size = self._read_vector(event.observation), self._state_size
        self._states[slot, :size] = vector[:size]
        if len(vector) > size:
            self._privileged[slot] = vector[size:]
        if self._frames:
            self._frames.put(slot, self._codec.unpack(event.observation))
        self._steps.next[slot] = self._steps.previous[slot] = slot
        self._episode_number[slot] = number
        return vector

    def _link(self, slot: int, following: int, step: Step, ring: Ring | None) -> None:
        steps = self._steps
        action = steps.actions[slot] = self._spec.action.to_unit_range(unpack_action(step.action))
        before, after, first, end = (
            self._states[slot],
            self._states[following],
            self._state_size,
            self._history_end,
        )
        if self._action_history:
            after[first : end - len(action)] = before[first + len(action) : end]
            after[end - len(action) : end] = action
        if self._averages.size:
            after[end:] = self._averages.next(before[end:], after[:first], action)
        if steps.reward_terms.size:
            steps.reward_terms[slot] = self._read_terms(step.observation)
        for name, values in steps.signals.items():
            values[slot] = step.signals.get(name, 0.0)
        steps.rewards[slot], steps.terminated[slot] = step.reward or 0.0, step.terminated
        if step.terminated and self._hindsight:
            self._hindsight.note_end(self._states[following])
        steps.is_expert[slot] = ring is not None and step.intervened
        steps.next[slot], steps.previous[following] = following, slot
        self._offer(slot, ring)
        self._successes.note(slot)
        if ring:
            self._arrivals.append(slot)
        else:
            number = int(self._episode_number[slot])
            self._demonstrations.setdefault(number, _Demonstration()).slots.append(slot)
