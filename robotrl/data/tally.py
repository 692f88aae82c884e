"""Running totals over a stream of events: what the progress line and `data info` report."""

from collections import deque
from dataclasses import dataclass

from robotrl.data.records import End, Event, Start, Step
from robotrl.spec import TaskSpec

RECENT_EPISODES = 20


@dataclass
class Outcome:
    decisions: int = 0
    env_steps: int = 0
    intervened: int = 0
    total_reward: float = 0.0
    demonstration: bool = False
    end: End | None = None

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
        self.robot_s = 0.0
        self.successes = 0
        self.discarded_episodes = 0
        self.discarded_decisions = 0
        self.discarded_intervened = 0
        self.recent: deque[Outcome] = deque(maxlen=RECENT_EPISODES)

    def add(self, episode: bytes, event: Event) -> Outcome | None:
        """Returns the episode's outcome when this event ends it."""
        outcome = self._open.setdefault(episode, Outcome())
        if isinstance(event, Start):
            outcome.demonstration = event.source == "demonstration"
            self.starts += 1
            self.robot_s += event.reset_s
        elif isinstance(event, Step):
            self._add_step(outcome, event)
        else:
            outcome.end = event
            del self._open[episode]
            if event.reason == "discarded":
                self.discarded_episodes += outcome.decisions > 0
                self.discarded_decisions += outcome.decisions
                self.discarded_intervened += outcome.intervened
            elif outcome.decisions:
                self.finished_episodes += event.reason in ("terminated", "time_limit")
                self.successes += bool(event.success)
                # An episode cut short by a stop says nothing about the policy.
                if event.reason not in ("stopped", "paused"):
                    self.recent.append(outcome)
            return outcome
        return None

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
        outcome.decisions += 1
        outcome.env_steps += step.env_steps
        outcome.intervened += step.intervened
        outcome.total_reward += step.reward or 0.0

    @property
    def robot_minutes(self) -> float | None:
        return self.robot_s / 60 if self._rate_hz else None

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
