"""`actor`: steps go to the spool and on to a learner, and weights come back."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import cast

from robotrl.acting.mirror import Mirror
from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import writer_for
from robotrl.acting.weights import WeightSwap
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config, Options
from robotrl.console.state import Link
from robotrl.core.logging import Reminder, log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.link.address import Address
from robotrl.link.client import Client
from robotrl.storage.figures import LISTED_EPISODES
from robotrl.storage.progress_text import progress_text
from robotrl.storage.records import Label, Record, is_label, unseal
from robotrl.storage.run_stats import RunStats
from robotrl.storage.spool import Spool
from robotrl.workflows.acting import open_actor
from robotrl.workflows.env_bundle import EnvBundle, open_envs
from robotrl.workflows.planning import prepare_to_act, step_budget
from robotrl.workflows.spools import open_spool

# Decisions in each of its envs that a simulated actor may run ahead of the learner's updates.
MAX_LEAD = 16
# After a stop was asked for, how long a live learner gets to take the rest.
_FAREWELL_S = 3.0
_POLL_S = 0.02


class Uplink:
    """The sink of a remote actor."""

    def __init__(
        self,
        address: Address,
        spool: Spool,
        bundle: EnvBundle,
        options: Options,
        stop: Stop,
        *,
        accept_store: bool = False,
    ) -> None:
        self._spool, self._real = spool, bundle.real
        self._max_lead = MAX_LEAD * (bundle.batch.size if bundle.batch else 1)
        self.weights = WeightSwap(
            spool.folder / "policy",
            bundle.env.spec,
            lambda policy: prepare_to_act(policy, options, bundle, options.steps),
        )
        self.stats = RunStats(bundle.env.spec, keep=LISTED_EPISODES, numbered=False)
        self.mirror = Mirror(self.stats)
        self.client = Client(
            address,
            spool,
            bundle.env.spec,
            bundle.origin,
            self.weights.offer,
            accept_store=accept_store,
            frozen=self.weights,
            mirror=self.mirror,
            budget=step_budget(options, bundle),
        )
        self._writer = writer_for(
            self._commit, stop, bundle.env.spec, options.writer_queue_s, real=bundle.real
        )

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

    def finished(self) -> bool:
        return self.client.news is not None and self.client.news.finished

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


def act_for_learner(
    config: Config,
    address: Address,
    folder: str | None,
    stop: Stop,
    *,
    accept_store: bool,
    enable_motion: bool,
) -> dict[str, float]:
    """`folder` is the spool's."""
    options, steps = config.options, config.options.steps
    with torch_threads(options.threads), open_envs(config, envs=options.envs) as bundle, ExitStack() as stack:
        spool = open_spool(
            folder, bundle, address, stop, limit_gb=options.spool_gb, accept_store=accept_store
        )
        stack.callback(spool.close)
        inherited = spool.pending_steps
        log.info(
            f"spooling to {spool.folder}" + (f", which still holds {inherited} steps" if inherited else "")
        )
        uplink = Uplink(address, spool, bundle, options, stop, accept_store=accept_store)
        stack.callback(uplink.close)
        stats = uplink.stats

        def link() -> Link:
            news = uplink.client.news
            return Link(
                news.update_ratio if news else None, inherited + stats.decisions, spool.delivered_steps
            )

        def text() -> str:
            line = progress_text(stats, steps, *link(), uplink.mirror.figures())
            return f"{line} | late {stats.late_steps}" if bundle.real else line

        line = ProgressLine(text, total=steps)
        with open_actor(
            "actor",
            options,
            bundle,
            uplink.weights.current,
            uplink,
            # Actors with one seed must still differ from each other, and from their own last life.
            Seeds(options.seed, f"actor {spool.id}", first=spool.records_ever()),
            stop,
            identity=lambda: Identity(str(config.name("robot")), spool.id, uplink.weights.agent),
            enable_motion=enable_motion,
            after_step=lambda: line.refresh(stats.env_steps),
            episode_steps=options.episode_steps,
            stats=stats,
            link=link,
            ledger=uplink.mirror,
        ) as actor:
            actor.run(steps)
        if uplink.finished():
            log.info("the learner has all the steps it asked for")
        delivered = uplink.deliver(stop)
        line.finish()
        if not delivered:
            log.info(f"{spool.pending_steps} steps wait in {spool.folder}. The same command delivers them.")
        return {
            "steps": stats.env_steps,
            "late_steps": stats.late_steps,
            "unsent_steps": spool.pending_steps,
            **stats.planning,
        }
