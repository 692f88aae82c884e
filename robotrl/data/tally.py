"""Running totals over a stream of events: what the progress line and `data info` report."""

import math
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from robotrl.data.records import End, Event, Label, Start, Step
from robotrl.spec import TaskSpec

RECENT_EPISODES = 20
_FORCE = struct.Struct("<3f")


@dataclass(slots=True)
class Outcome:
    decisions: int = 0
    env_steps: int = 0
    intervened: int = 0
    total_reward: float = 0.0
    demonstration: bool = False
    end: End | None = None  # its `success` follows the operator's labels
    episode: bytes = b""
    policy: str | None = None
    seed: int = 0
    peak_force_n: float | None = None
    # The steps that ended it with a reward.
    rewarded: list[int] = field(default_factory=list)
    by_classifier: bool = False
    labelled: bool = False

    def label(self, success: bool) -> Label:
        changes = self.end is not None and bool(self.end.success) != success
        return Label(self.episode, success, tuple(self.rewarded or [self.decisions]) if changes else ())

    @property
    def autonomous_success(self) -> bool:
        """An episode in which the operator acted even once is no success of the policy's."""
        return bool(self.end and self.end.success) and not self.intervened and not self.demonstration


class Tally:
    def __init__(self, spec: TaskSpec) -> None:
        self._rate_hz, self._horizon = spec.rate_hz, spec.horizon or 0
        self._open: dict[bytes, Outcome] = {}
        self.starts = 0
        self.episodes = 0  # those with a step
        self.finished_episodes = 0  # by the task or its time limit
        self.decisions = 0
        self.env_steps = 0
        self.intervened = 0
        self.plans = self.plans_cut_short = self.plans_skipped = 0
        self.robot_s = self.operator_s = 0.0
        self.successes = 0
        self.discarded_episodes = 0
        self.discarded_decisions = 0
        self.discarded_intervened = 0
        self.recent: deque[Outcome] = deque(maxlen=RECENT_EPISODES)
        self.ended: dict[bytes, Outcome] = {}  # those with a step
        self.labels = self.late_steps = self.manual_resets = 0
        entries = [(entry.key, entry.dtype, entry.size) for entry in spec.observations]
        wrench = ("tool_wrench", "float32", 6)
        self._wrench = entries.index(wrench) if wrench in entries else None
        self.takes_turns = ("direction", "float32", 1) in entries and self._wrench is not None
        # Told of each event, after its episode's outcome has taken it in.
        self.listener: Callable[[Outcome, Event], None] | None = None

    def add(self, episode: bytes, event: Event) -> Outcome | None:
        """Returns the episode's outcome when this event ends it."""
        if isinstance(event, Label):
            self._add_label(event)
            return None
        # A record that damage took can arrive again after its episode's end.
        late = self.ended.get(episode)
        outcome = late or self._open.get(episode) or self._open.setdefault(episode, Outcome(episode=episode))
        if isinstance(event, Start):
            outcome.demonstration = event.source == "demonstration"
            outcome.policy, outcome.seed = event.policy, event.seed
            self.starts += 1
            self.manual_resets += event.manual_reset
            self.robot_s += event.reset_s
        elif isinstance(event, Step):
            self._add_step(outcome, event)
        elif not late:
            self._add_end(self._open.pop(episode), event)
        if self.listener:
            self.listener(outcome, event)
        return outcome if outcome.end and not late else None

    def force_n(self, event: Start | Step) -> float | None:
        if self._wrench is None:
            return None
        force_n = math.hypot(*_FORCE.unpack_from(event.observation[self._wrench]))
        return force_n if math.isfinite(force_n) else None

    def _add_end(self, outcome: Outcome, end: End) -> None:
        outcome.end = end
        if outcome.decisions:
            self.ended[outcome.episode] = outcome
        if end.reason == "discarded":
            self.discarded_episodes += outcome.decisions > 0
            self.discarded_decisions += outcome.decisions
            self.discarded_intervened += outcome.intervened
        elif outcome.decisions:
            self.finished_episodes += end.reason in ("terminated", "time_limit")
            self.successes += bool(end.success)
            # An episode cut short by a stop says nothing about the policy.
            if end.reason not in ("stopped", "paused"):
                self.recent.append(outcome)

    def _add_label(self, label: Label) -> None:
        outcome = self.ended.get(label.episode)
        if outcome and outcome.end and outcome.end.reason != "discarded":
            change = label.success - bool(outcome.end.success)
            self.labels += 1
            self.successes += change
            outcome.total_reward += change * len(label.positions)
            outcome.end, outcome.labelled = replace(outcome.end, success=label.success), True

    def _add_step(self, outcome: Outcome, step: Step) -> None:
        self.episodes += outcome.decisions == 0
        self.decisions += 1
        self.env_steps += step.env_steps
        self.intervened += step.intervened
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
        outcome.total_reward += step.reward or 0.0
        self.late_steps += step.late
        outcome.by_classifier = step.success_probability is not None
        if step.terminated and (step.reward or 0.0) > 0:
            outcome.rewarded.append(outcome.decisions)
        if (force_n := self.force_n(step)) is not None:
            outcome.peak_force_n = max(outcome.peak_force_n or 0.0, force_n)

    @property
    def robot_minutes(self) -> float | None:
        return self.robot_s / 60 if self._rate_hz else None

    @property
    def operator_minutes(self) -> float | None:
        """Those in which the operator was steering."""
        return self.operator_s / 60 if self._rate_hz else None

    @property
    def intervention_share(self) -> float:
        return self.intervened / max(self.decisions, 1)

    @property
    def planning(self) -> dict[str, float]:
        """How often the deadline cut a plan short, or left the step to the policy prior."""
        counts = {"plans_cut_short": self.plans_cut_short, "plans_skipped": self.plans_skipped}
        return {name: count / self.plans for name, count in counts.items()} if self.plans else {}

    @property
    def autonomous_success(self) -> float | None:
        """Over recent episodes; None where the task has no notion of success, or no time to reach it."""
        recent = list(self.recent)
        if any(outcome.end == End("time_limit") and outcome.decisions < self._horizon for outcome in recent):
            return None
        if all(outcome.end is None or outcome.end.success is None for outcome in recent):
            return None
        return sum(outcome.autonomous_success for outcome in recent) / len(recent)

    @property
    def recent_return(self) -> float | None:
        recent = list(self.recent)
        return sum(outcome.total_reward for outcome in recent) / len(recent) if recent else None
