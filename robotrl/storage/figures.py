"""The figures of a store, as the console, `data info` and `report` show them."""

from typing import Protocol

import msgspec

from robotrl.storage.outcome import Outcome

# A `Ledger` lists at most this many of the newest episodes.
LISTED_EPISODES = 500


class Figures(msgspec.Struct, frozen=True):
    """Counts leave out discarded episodes. Minutes include them, since that time was spent."""

    revision: int = 0  # grows whenever an episode ends or is labelled
    episodes: int = 0  # those with a step, running or ended
    finished_episodes: int = 0  # by the task or its time limit
    successful_episodes: int = 0
    discarded_episodes: int = 0
    invalid_episodes: int = 0
    protective_stops: int = 0
    peak_force_n: float | None = None  # over all steps, discarded ones too; None if none sensed force
    takeovers: int = 0  # ended episodes with one
    corrections: int = 0  # episodes whose outcome the operator has vetoed or granted
    labels: int = 0
    steps: int = 0  # decisions
    intervened_steps: int = 0
    env_steps: int = 0  # all that were taken, discarded ones too, as `steps=N` counts them
    late_steps: int = 0
    robot_minutes: float | None = None
    operator_minutes: float | None = None
    manual_resets: int | None = None  # None for a task that is always reset
    # Over the policy's latest episodes.
    recent_episodes: int = 0
    recent_successes: int = 0
    recent_success: float | None = None  # None where the task's measure is its return
    recent_return: float | None = None

    @property
    def reported_stops(self) -> int | None:
        """The protective stops, which are worth showing even as 0 if the task senses force."""
        return None if self.peak_force_n is None and not self.protective_stops else self.protective_stops

    @property
    def intervention_share(self) -> float:
        return self.intervened_steps / max(self.steps, 1)


class Ledger(Protocol):
    """The figures and episodes of one store. Any thread may read it."""

    def figures(self) -> Figures: ...

    def latest(self, count: int) -> list[Outcome]:
        """The episodes that ended last, oldest first, discarded ones too."""

    def outcome(self, episode: bytes) -> Outcome | None:
        """That of an episode that has ended."""
