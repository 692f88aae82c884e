"""An actor's spool, its link to the learner and the weights that come back, as one sink."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from robotrl.acting.mirror import Mirror
from robotrl.acting.sinks import patient, writer_for
from robotrl.acting.weights import WeightSwap
from robotrl.config.schema import Options
from robotrl.console.state import Link
from robotrl.core.logging import Reminder, log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.specs import TaskSpec
from robotrl.link.address import Address
from robotrl.link.client import Client
from robotrl.policies.protocols import Policy
from robotrl.storage.figures import LISTED_EPISODES
from robotrl.storage.records import Label, Record, is_label, unseal
from robotrl.storage.run_stats import RunStats
from robotrl.storage.spool import Spool

# Decisions in each of its envs that a simulated actor may run ahead of the learner's updates.
MAX_LEAD = 16
# After a stop was asked for, how long a live learner gets to take the rest.
_FAREWELL_S = 3.0
_POLL_S = 0.02


@dataclass(frozen=True)
class Source:
    """What takes the steps."""

    spec: TaskSpec
    origin: dict[str, Any]
    real: bool
    envs: int
    prepare: Callable[[Policy], None]
    # The multiplications that a policy may take at each step.
    budget: float


class Uplink:
    """The sink of a remote actor."""

    def __init__(
        self,
        address: Address,
        spool: Spool,
        source: Source,
        options: Options,
        stop: Stop,
        *,
        accept_store: bool = False,
    ) -> None:
        self._spool, self._real = spool, source.real
        self._inherited = spool.pending_steps
        self._max_lead = MAX_LEAD * source.envs
        self.weights = WeightSwap(spool.folder / "policy", source.spec, source.prepare)
        self.stats = RunStats(source.spec, keep=LISTED_EPISODES, numbered=False)
        self.mirror = Mirror(self.stats)
        self.client = Client(
            address,
            spool,
            source.spec,
            source.origin,
            self.weights.offer,
            accept_store=accept_store,
            frozen=self.weights,
            mirror=self.mirror,
            budget=source.budget,
        )
        self._writer = writer_for(self._commit, stop, source.spec, options.writer_queue_s, real=source.real)
        # Returns once the records are in the spool.
        self.commit = patient(self._commit, stop)

    def put(self, records: Sequence[Record]) -> None:
        for record in filter(is_label, records):
            self.mirror.note(cast(Label, unseal(record)))
        self._writer.put(records)

    def blocked(self) -> str | None:
        self.client.check()
        news = self.client.news
        if news is None or not self.weights.ready:
            return self.client.trouble or "waiting for the learner's first policy"
        if not self._real and news.backlog + self._spool.pending_steps >= self._max_lead:
            return self.client.trouble or "waiting for the learner to catch up with its updates"
        oldest = None if self._real else news.oldest_version
        if (
            oldest is not None
            and self.weights.version < oldest + self._spool.pending_steps * news.updates_a_step
        ):
            return self.client.trouble or "waiting for newer weights, as the learner's max_staleness asks"
        if full := self._spool.full():
            return f"paused until the learner has taken some steps: {full}"
        return self._writer.blocked()

    def link(self) -> Link:
        """Steps that an earlier start left in the spool count as sent."""
        ratio = self.client.news.update_ratio if self.client.news else None
        return Link(ratio, self._inherited + self.stats.decisions, self._spool.delivered_steps)

    def finished(self) -> bool:
        return self.client.news is not None and self.client.news.finished

    def finish(self, stop: Stop, line: ProgressLine) -> None:
        if self.finished():
            log.info("the learner has all the steps it asked for")
        delivered, spool = self.deliver(stop), self._spool
        line.finish()
        if not delivered:
            log.info(f"{spool.pending_steps} steps wait in {spool.folder}. The same command delivers them.")

    def deliver(self, stop: Stop) -> bool:
        """Waits until the learner has stored everything. False if a stop came first."""
        self._writer.close()
        reminder, pause, farewell_s = Reminder(), Stop(), _FAREWELL_S
        while self._spool.pending:
            self.client.check()
            if stop.is_set():
                farewell_s -= _POLL_S
                if self.client.trouble or farewell_s < 0:
                    return False
            reminder.update(self.client.trouble or "delivering the steps in the spool")
            pause.wait(_POLL_S)
        return True

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self.client.close()

    def _commit(self, records: Sequence[Record]) -> None:
        self._spool.append(records)
        # A real robot's steps go with the next request for news, which keeps that thread mostly asleep.
        if not self._real:
            self.client.wake()
