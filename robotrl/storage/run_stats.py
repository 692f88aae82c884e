"""Turns a stream of events into each episode's outcome, and running totals."""

import math
import struct
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from robotrl.core.specs import PEAK_FORCE, RESET_FREE, TaskSpec
from robotrl.storage.figures import LISTED_EPISODES, Figures
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import End, Event, Label, Start, Step
from robotrl.storage.scoring import Scores

RECENT_EPISODES = 20
# After a protective stop, the robot stands while a person checks it and enables it again.
PROTECTIVE_STOP_S = 10.0
_FORCE = struct.Struct("<3f")


class RunStats:
    def __init__(self, spec: TaskSpec, *, keep: int | None = None, numbered: bool = True) -> None:
        """It keeps the newest `keep` outcomes, or all. Only those of a whole store can be `numbered`."""
        self._rate_hz, self.horizon = spec.rate_hz, spec.horizon
        self._keep, self._numbered = keep, numbered
        self.unfinished: dict[bytes, Outcome] = {}  # running, or cut by a crash
        self.ended: dict[bytes, Outcome] = {}  # those with a step, and invalid ones
        self._latest: deque[Outcome] = deque(maxlen=LISTED_EPISODES)
        self.recent: deque[Outcome] = deque(maxlen=RECENT_EPISODES)
        # Over all events, whatever became of their episodes.
        self.starts = self.episodes = self.decisions = self.env_steps = self.intervened = 0
        self.labels = self.late_steps = self.manual_resets = self.revision = 0
        self.plans = self.plans_cut_short = self.plans_skipped = 0
        self.robot_s = self.operator_s = 0.0
        self.peak_force_n: float | None = None
        # What labels can change. Each is replaced whole, so that another thread never reads half a change.
        self._counts = Counter[str]()
        self._scores: dict[str, Any] = {}
        entries = [(entry.key, entry.dtype, entry.size) for entry in spec.observations]
        wrench = ("tool_wrench", "float32", 6)
        self._wrench = entries.index(wrench) if wrench in entries else None
        takes_turns = ("direction", "float32", 1) in entries and self._wrench is not None
        self._reset_free = takes_turns or RESET_FREE in spec.details
        # Told of each event, after its episode's outcome has taken it in.
        self.listener: Callable[[Outcome, Event], None] | None = None

    def add(self, episode: bytes, event: Event) -> Outcome | None:
        """Returns the episode's outcome when this event ends it."""
        if isinstance(event, Label):
            self._add_label(event)
            return None
        # A record that damage took can arrive again after its episode's end.
        late = self.ended.get(episode)
        outcome = (
            late or self.unfinished.get(episode) or self.unfinished.setdefault(episode, Outcome(episode))
        )
        before = _counts_of(outcome) if late or outcome.discarded or outcome.labelled else None
        if isinstance(event, Start):
            self._add_start(outcome, event)
        elif isinstance(event, Step):
            self._add_step(outcome, event)
        elif not late:
            self._add_end(self.unfinished.pop(episode), event)
        if before is not None or isinstance(event, End):
            self._recount(outcome, before or {})
        if self.listener:
            self.listener(outcome, event)
        return outcome if outcome.stored_end and not late else None

    def figures(self) -> Figures:
        counts = dict(self._counts)
        return Figures(
            revision=self.revision,
            episodes=self.episodes - counts.get("discarded_episodes", 0),
            steps=self.decisions - counts.pop("discarded_steps", 0),
            intervened_steps=self.intervened - counts.pop("discarded_intervened_steps", 0),
            env_steps=self.env_steps,
            labels=self.labels,
            late_steps=self.late_steps,
            peak_force_n=self.peak_force_n,
            robot_minutes=self.robot_minutes,
            operator_minutes=self.operator_minutes,
            manual_resets=self.manual_resets if self.counts_resets else None,
            **counts,
            **self._recent_scores(),
        )

    def latest(self, count: int) -> list[Outcome]:
        return list(self._latest)[-count:]

    def outcome(self, episode: bytes) -> Outcome | None:
        return self.ended.get(episode)

    def stepped(self) -> list[Outcome]:
        """Every episode that has a step, ended or not, by its number."""
        outcomes = [*self.ended.values(), *self.unfinished.values()]
        return sorted((outcome for outcome in outcomes if outcome.number), key=lambda o: o.number or 0)

    def recent_at(self, ended: int) -> list[Outcome]:
        """The policy's latest episodes as of when that many had ended, with today's labels."""
        earlier = islice(reversed(self.ended.values()), max(0, len(self.ended) - ended), None)
        return list(islice(filter(_is_scored, earlier), RECENT_EPISODES))[::-1]

    def force_n(self, event: Start | Step) -> float | None:
        """The step's peak, where it has that signal, or else the force that was observed at its end."""
        if isinstance(event, Step) and PEAK_FORCE in event.signals:
            return event.signals[PEAK_FORCE]
        if self._wrench is None:
            return None
        force_n = math.hypot(*_FORCE.unpack_from(event.observation[self._wrench]))
        return force_n if math.isfinite(force_n) else None

    @property
    def counts_resets(self) -> bool:
        return self._reset_free or self.manual_resets > 0

    @property
    def finished_episodes(self) -> int:
        return self._counts["finished_episodes"]

    @property
    def robot_minutes(self) -> float | None:
        return self.robot_s / 60 if self._rate_hz else None

    @property
    def operator_minutes(self) -> float | None:
        """Those in which the operator was steering, or recovering the robot from a protective stop."""
        return self.operator_s / 60 if self._rate_hz else None

    @property
    def planning(self) -> dict[str, float]:
        """How often the deadline cut a plan short, or left the step to the policy prior."""
        counts = {"plans_cut_short": self.plans_cut_short, "plans_skipped": self.plans_skipped}
        return {name: count / self.plans for name, count in counts.items()} if self.plans else {}

    def _add_start(self, outcome: Outcome, start: Start) -> None:
        outcome.demonstration = start.source == "demonstration"
        outcome.policy, outcome.seed = start.policy, start.seed
        self.starts += 1
        self.manual_resets += start.manual_reset
        self.robot_s += start.reset_s

    def _add_step(self, outcome: Outcome, step: Step) -> None:
        if outcome.decisions == 0:
            self.episodes += 1
            outcome.number = self.episodes if self._numbered else None
        self.decisions += 1
        self.env_steps += step.env_steps
        self.intervened += step.intervened
        self.late_steps += step.late
        if step.planned is not None:
            self.plans += 1
            self.plans_cut_short += 0 < step.planned < 1
            self.plans_skipped += step.planned == 0
        if self._rate_hz:
            self.robot_s += step.env_steps / self._rate_hz
            if step.intervened or outcome.demonstration:
                self.operator_s += step.env_steps / self._rate_hz
        outcome.decisions += 1
        outcome.env_steps += step.env_steps
        outcome.intervened += step.intervened
        outcome.stored_return += (reward := step.reward or 0.0)
        outcome.by_classifier = step.success_probability is not None
        if not outcome.stored_end:
            outcome.note_reward(reward, rewarded_end=step.terminated and reward > 0)
        if (force_n := self.force_n(step)) is not None:
            outcome.peak_force_n = max(outcome.peak_force_n or 0.0, force_n)
            self.peak_force_n = max(self.peak_force_n or 0.0, force_n)

    def _add_end(self, outcome: Outcome, end: End) -> None:
        outcome.stored_end = end
        outcome.discarded |= end.reason == "discarded"
        if end.reason == "protective_stop":
            self.robot_s += PROTECTIVE_STOP_S
            self.operator_s += PROTECTIVE_STOP_S
        if outcome.decisions or outcome.counts:
            self.ended[outcome.episode] = outcome
        if outcome.decisions:
            self._latest.append(outcome)
        if _is_scored(outcome):
            self.recent.append(outcome)
        if self._keep and len(self.ended) > self._keep:
            del self.ended[next(iter(self.ended))]

    def _add_label(self, label: Label) -> None:
        if outcome := self.ended.get(label.episode) or self.unfinished.get(label.episode):
            before = _counts_of(outcome)
            outcome.apply(label)
            self.labels += 1
            self.recent = deque(self.recent_at(len(self.ended)), maxlen=RECENT_EPISODES)
            self._recount(outcome, before)

    def _recount(self, outcome: Outcome, before: dict[str, int]) -> None:
        counts = self._counts.copy()
        for name, count in _counts_of(outcome).items():
            counts[name] += count
        counts.subtract(before)
        self._counts, self._scores = counts, {}
        # The outcome first: a reader that sees the new revision must find all that belongs to it.
        outcome.revision = self.revision + 1
        self.revision += 1

    def _recent_scores(self) -> dict[str, Any]:
        if not (scores := self._scores):
            recent = Scores(list(self.recent), self.horizon)
            scores.update(
                recent_episodes=recent.episodes,
                recent_successes=recent.successes,
                recent_success=recent.success_rate,
                recent_return=recent.return_mean,
            )
        return scores


def _is_scored(outcome: Outcome) -> bool:
    return outcome.counts and not outcome.demonstration


def _counts_of(outcome: Outcome) -> dict[str, int]:
    """What one episode adds to the counts that a label can change."""
    stepped, end = outcome.decisions > 0, outcome.stored_end
    if outcome.discarded:
        return {
            "discarded_episodes": stepped,
            "discarded_steps": outcome.decisions,
            "discarded_intervened_steps": outcome.intervened,
        }
    return {
        "finished_episodes": stepped and outcome.finished,
        "successful_episodes": stepped and bool(outcome.success),
        "invalid_episodes": outcome.reason == "invalid",
        "protective_stops": outcome.reason == "protective_stop",
        "takeovers": end is not None and outcome.intervened > 0,
        "corrections": bool(outcome.success) != bool(end and end.success),
    }
