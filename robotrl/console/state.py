"""What the console shows. The loop only hands over references: all work happens when a page asks."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from robotrl.acting.console_input import ConsoleInput
from robotrl.console.comparing import Asker, shown_values
from robotrl.core.pictures import side_by_side
from robotrl.core.specs import Observation, TaskSpec
from robotrl.core.stats import wilson_interval
from robotrl.storage.figures import LISTED_EPISODES, Ledger
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import Codec, Event, Start, Step
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore

TRACE_STEPS = 200
MAX_TIMELINE_STEPS = 1000
MEMORY_BYTES = 128 << 20  # of episodes, where there is no store
_EVENT_OVERHEAD_BYTES = 600
# Beyond two decisions, how long steps may be missing before a learner's page says so.
SILENCE_S = 2.0
# Around each step, while a real robot is observed and its next command is chosen.
_BUSY_BEFORE_S, _BUSY_AFTER_S = 0.003, 0.0035


class Link(NamedTuple):
    update_ratio: float | None
    sent: int
    stored: int


class ConsoleState:
    def __init__(
        self,
        command: str,
        spec: TaskSpec,
        stats: RunStats,
        console_input: ConsoleInput,
        *,
        link: Callable[[], Link] | None = None,
        store: EpisodeStore | None = None,
        ledger: Ledger | None = None,
        goal: int | None = None,
        questions: Asker | None = None,
        is_suspect: Callable[[bytes], bool] | None = None,
    ) -> None:
        """`is_suspect` is given where a learned reward is in use."""
        self.questions, self._is_suspect = questions, is_suspect
        self.command, self.spec = command, spec
        self._stats, self._link, self._store, self._codec = stats, link, store, Codec(spec)
        self.ledger: Ledger = ledger or stats
        self.failed = False
        self._console_input, self._goal, self._cameras = console_input, goal, spec.cameras
        self._newest: Start | Step | None = None
        self._trace: deque[tuple[float | None, float | None, bool]] = deque(maxlen=TRACE_STEPS)
        self._version: int | None = None
        self._version_at = self._stepped_at = 0.0
        self._kept: dict[bytes, list[Start | Step]] = {}
        event_bytes = sum(e.size * np.dtype(e.dtype).itemsize for e in spec.observations)
        self._room = MEMORY_BYTES // (event_bytes + _EVENT_OVERHEAD_BYTES)
        wilson_interval(0, 1)  # imports scipy.stats now, and not while the robot moves
        stats.listener = self._note

    def until_quiet_s(self) -> float:
        """How long a request should wait, so as not to hold the interpreter when a command is due."""
        period_s, since_s = 1 / (self.spec.rate_hz or 1), time.monotonic() - self._stepped_at
        if since_s < _BUSY_AFTER_S:
            return _BUSY_AFTER_S - since_s
        due_s = period_s - since_s
        return due_s + _BUSY_AFTER_S if -_BUSY_AFTER_S < due_s < _BUSY_BEFORE_S else 0.0

    def description(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "task": spec.name,
            "command": self.command,
            "cameras": [{"name": c.key, "height": c.shape[0], "width": c.shape[1]} for c in self._cameras],
            "action_names": spec.action_names or [""] * spec.action_size,
            "grippers": spec.gripper_entries,
            "goal": self._goal,
            "learned_reward": self._is_suspect is not None,
            "horizon": spec.horizon,
            "decision_hz": (spec.rate_hz or 30) / spec.action_repeat,
        }

    def steps_arrive(self) -> bool:
        decision_s = self.spec.action_repeat / (self.spec.rate_hz or 30)
        return time.monotonic() - self._stepped_at < SILENCE_S + 2 * decision_s

    def state(self) -> dict[str, Any]:
        figures, link = self.ledger.figures(), self._link() if self._link else None
        interval = None
        if figures.recent_success is not None:
            interval = wilson_interval(figures.recent_successes, figures.recent_episodes)
        focus, preview = self._console_input.focus, self._console_input.preview
        running, meant = self.own_outcome(focus.running), self.own_outcome(focus.episode())
        return {
            "figures": msgspec.structs.asdict(figures),
            "success_interval": interval,
            "intervention_share": figures.intervention_share,
            "running": running and _summary(running),
            # The episode that the page's buttons are for.
            "focus": _summary(self.ledger.outcome(meant.episode) or meant) if meant else None,
            "seen_at": max(self._stepped_at, preview[0] if preview else 0.0),
            "weights": self._version,
            "weight_age_s": None if self._version is None else time.monotonic() - self._version_at,
            "values": self._values(),
            "comparing": self.questions
            and {"question": self.questions.current(), "answered": self.questions.answered},
            "trace": list(self._trace),
            **(link._asdict() if link else dict.fromkeys(Link._fields)),
        }

    def episodes(self) -> list[dict[str, Any]]:
        suspect = self._is_suspect or (lambda episode: False)
        return [_summary(o) | {"suspect": suspect(o.episode)} for o in self.ledger.latest(LISTED_EPISODES)]

    def own_outcome(self, episode: bytes | None) -> Outcome | None:
        """That of an episode of this process, running or ended."""
        if episode is None:
            return None
        return self._stats.unfinished.get(episode) or self._stats.outcome(episode)

    def timeline(self, outcome: Outcome) -> list[dict[str, Any]]:
        """Empty for an episode that is no longer in memory."""
        positions = range(outcome.decisions, -1, -(outcome.decisions // MAX_TIMELINE_STEPS + 1))
        events = ((position, self._event(outcome, position)) for position in reversed(positions))
        return [
            {
                "step": position,
                "force": self._stats.force_n(event),
                "probability": event.success_probability if isinstance(event, Step) else None,
                "reward": event.reward if isinstance(event, Step) else None,
                "intervened": isinstance(event, Step) and event.intervened,
            }
            for position, event in events
            if event
        ]

    def picture(self, outcome: Outcome | None = None, position: int = 0) -> bytes | None:
        """The cameras side by side, as a PNG: that step's, or the newest."""
        import cv2

        observation = self._unpacked(self._event(outcome, position)) if outcome else self._live()
        if not self._cameras or any(camera.key not in observation for camera in self._cameras):
            return None
        strip = side_by_side([observation[camera.key] for camera in self._cameras])
        return cv2.imencode(".png", strip[..., ::-1])[1].tobytes()

    def _values(self) -> dict[str, list[float]]:
        """What a policy with no camera sees."""
        return shown_values(self.spec, {} if self._cameras else self._live())

    def _live(self) -> Observation:
        preview = self._console_input.preview
        return preview[1] if preview and preview[0] > self._stepped_at else self._unpacked(self._newest)

    def _unpacked(self, event: Start | Step | None) -> Observation:
        return self._codec.unpack(event.observation) if event else {}

    def _event(self, outcome: Outcome, position: int) -> Start | Step | None:
        if self._store is None:
            kept = self._kept.get(outcome.episode, [])
            return kept[position] if position < len(kept) else None
        row = self._store.row(outcome.episode, position)
        return row.event if row and isinstance(row.event, Start | Step) else None

    def _note(self, outcome: Outcome, event: Event) -> None:
        if not isinstance(event, Start | Step):
            return
        self._stepped_at = time.monotonic()
        if watched := self._console_input.focus.running in (None, outcome.episode):
            self._newest = event
        if watched and isinstance(event, Step):
            self._trace.append((event.success_probability, self._stats.force_n(event), event.intervened))
            if event.policy_version != self._version:
                self._version, self._version_at = event.policy_version, time.monotonic()
        if self._store is None and (isinstance(event, Start) or outcome.episode in self._kept):
            self._kept.setdefault(outcome.episode, []).append(event)
            self._room -= 1
            while self._room < 0:
                self._room += len(self._kept.pop(next(iter(self._kept))))


def _summary(outcome: Outcome) -> dict[str, Any]:
    return {
        "id": outcome.episode.hex(),
        "number": outcome.number,
        "steps": outcome.decisions,
        "env_steps": outcome.env_steps,
        "intervened": outcome.intervened,
        "return": outcome.total_reward,
        "success": outcome.success,
        "reason": outcome.reason,
        "detail": outcome.stored_end.detail if outcome.stored_end else "",
        "demonstration": outcome.demonstration,
        "counts": outcome.counts,
        "autonomous": outcome.autonomous_success,
        "by_classifier": outcome.by_classifier,
        "labelled": outcome.labelled,
        "peak_force": outcome.peak_force_n,
    }
