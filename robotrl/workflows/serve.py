"""`learner`: one thread stores and acknowledges, so that training, compiling and saving never delay that."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from robotrl.acting.console_input import ConsoleInput
from robotrl.compile.cpu import torch_threads
from robotrl.compile.stages import without_waiting
from robotrl.config.schema import Config, Options
from robotrl.console.state import Link
from robotrl.core.errors import UserError
from robotrl.core.logging import Reminder, log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.specs import TaskSpec
from robotrl.learning.devices import choose_device
from robotrl.learning.history import read_history
from robotrl.learning.inputs import require_present
from robotrl.learning.learner import Learner
from robotrl.learning.replay_loader import open_demonstrations
from robotrl.learning.run_folder import RunFolder
from robotrl.link import wire
from robotrl.link.server import SILENT_S, News, Server
from robotrl.policies.folder import find_policy, read_description
from robotrl.rewards.live import reward_of
from robotrl.storage.progress_text import progress_text
from robotrl.storage.records import seal_label
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.console import open_console
from robotrl.workflows.learning import PRETRAINING, live_reward, open_learner, pretraining_line
from robotrl.workflows.trained_limits import require_not_loosened

PUBLISH_INTERVAL_S = 0.5
_IDLE_S = 0.005
_REFUSING_S = 5.0
_SERVE_S = 0.05
_SWITCH_INTERVAL_S = 0.0005


def serve_actors(config: Config, server: Server, run: RunFolder, stop: Stop) -> dict[str, int]:
    options = config.options
    # What can be checked without a task is checked before an actor is started.
    choose_device(options.device)
    require_present(config)
    reward_of(config)
    if options.demos:
        open_demonstrations(options.demos).close()
    with torch_threads(options.threads), without_waiting(), ExitStack() as stack:
        learner = _start(config, server, run, stop, stack)
        if learner is None:
            return {"steps": 0, "updates": 0}
        console, store, link = ConsoleInput(may_steer=False), learner.store, partial(_link, learner, server)
        console.on_close = partial(_store_labels, learner, console)
        page = open_console(
            options,
            "learner",
            store.spec,
            learner.stats,
            console,
            link=link,
            store=store,
            reward=live_reward(learner),
        )
        with page, _serving(server) as failures:
            _train(learner, server, console, options, stop, failures)
            console.close()
        learner.finish()
        if failures:
            raise failures[0]
        ProgressLine(lambda: _progress(learner, server, options.steps)).finish()
        log.info(f"saved {run.path}")
        return {"steps": learner.stats.env_steps, "updates": learner.updates}


def _waiting_text(server: Server) -> str:
    address = server.address
    where = str(address) if address.host not in ("0.0.0.0", "::") else f"THIS_HOST:{address.port}"
    return f"waiting for an actor on {address}. Start one with `robotrl actor --learner {where}`"


def _start(config: Config, server: Server, run: RunFolder, stop: Stop, stack: ExitStack) -> Learner | None:
    """Resumes the run, or waits for a first actor to bring its task."""
    started: list[Learner] = []
    refusals: list[UserError] = []

    def start(spec: TaskSpec, origin: dict[str, Any], budget: float | None = None) -> None:
        try:
            learner = stack.enter_context(open_learner(config, run, spec, origin, actor_budget=budget))
        except UserError as error:
            refusals.append(error)
            raise
        server.attach(stack.enter_context(EpisodeStore(run.path, writable=True)), learner.stats.decisions)
        server.news, server.ledger = _news(learner, config.options), learner.stats
        server.admit = learner.checkpointer.settings.admit
        started.append(learner)

    def start_for(hello: wire.Hello) -> None:
        if init := config.options.init:
            # Only the actor can be wrong here, so the learner waits for its next try.
            require_not_loosened(read_description(find_policy(init)).origin, hello.origin)
        start(hello.spec, hello.origin, hello.budget)

    if EpisodeStore.exists(run.path):
        with EpisodeStore(run.path) as store:
            start(store.spec, read_history(run.path).origin or store.origin)
    reminder = Reminder(patience_s=0)
    while not started and not stop.is_set():
        reminder.update(_waiting_text(server))
        server.serve(_SERVE_S, start_for)
        if refusals:
            # The actor is told as well. Which of the two commands is wrong is for the user to say.
            _keep_refusing(server, refusals[0], stop)
            raise refusals[0]
    return started[0] if started else None


def _keep_refusing(server: Server, refusal: UserError, stop: Stop) -> None:
    """An actor that gave up on a slow answer asks again, and would wait for good on a learner that left."""

    def refuse(hello: wire.Hello) -> None:
        raise refusal

    deadline = time.monotonic() + _REFUSING_S
    while time.monotonic() < deadline and not stop.is_set():
        server.serve(_SERVE_S, refuse)


@contextmanager
def _serving(server: Server) -> Iterator[list[Exception]]:
    failures: list[Exception] = []
    done = threading.Event()

    def serve() -> None:
        try:
            while not done.is_set():
                server.serve(_SERVE_S)
        except Exception as error:
            failures.append(error)

    # The link's thread lets go of the interpreter at each query, and must not wait 5 ms to get it back.
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    thread = threading.Thread(target=serve, name="link", daemon=True)
    thread.start()
    try:
        yield failures
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval_s)


def _train(
    learner: Learner,
    server: Server,
    console_input: ConsoleInput,
    options: Options,
    stop: Stop,
    failures: list[Exception],
) -> None:
    steps, bound = options.steps, options.max_staleness
    line = ProgressLine(lambda: _progress(learner, server, steps), steps)
    pretraining, reminder = pretraining_line(learner), Reminder()
    published, publish_at = None, 0.0
    # Killed at its very end, a learner may still owe an acknowledgement, so its actors get time to return.
    open_until = time.monotonic() + (SILENT_S if _news(learner, options).finished else 0)
    if learner.pretraining:
        log.info(PRETRAINING)
    while not stop.is_set() and not failures:
        _store_labels(learner, console_input)
        learner.ingest()
        updated = learner.update_if_due()
        news = server.news = _news(learner, options)
        overdue = bound is not None and published is not None and learner.updates - published > bound // 2
        is_new = not learner.pretraining and published != learner.updates
        if is_new and (overdue or time.monotonic() >= publish_at):
            server.publish(learner.packed_policy())
            published, publish_at = learner.updates, time.monotonic() + PUBLISH_INTERVAL_S
        learner.save_if_due()
        actors = server.waiting_steps()
        waiting = None if actors else "waiting for an actor"
        console_input.waiting = PRETRAINING if learner.pretraining else waiting
        if learner.pretraining:
            pretraining.refresh(learner.updates)
        elif actors or updated:
            line.refresh(learner.stats.env_steps)
        if not updated:
            # Actors leave once they have heard that the run is over and delivered their last steps.
            idle = not actors and server.stored_steps <= learner.stats.decisions
            if news.finished and idle and time.monotonic() >= open_until:
                return
            full = server.trouble and f"steps wait in the actors' spools: {server.trouble}"
            reminder.update(full or (None if actors else _waiting_text(server)))
            time.sleep(_IDLE_S)


def _store_labels(learner: Learner, console_input: ConsoleInput) -> None:
    if labels := [console_input.reviews.popleft() for _ in range(len(console_input.reviews))]:
        learner.store.append([seal_label(label) for label in labels])


def _news(learner: Learner, options: Options) -> News:
    finished = options.steps is not None and learner.stats.env_steps >= options.steps
    oldest = None if options.max_staleness is None else learner.updates - options.max_staleness
    trained, ratio = learner.stats.decisions - learner.backlog, learner.schedule.update_ratio
    return News(trained, learner.logger.update_ratio, finished, oldest, ratio)


def _link(learner: Learner, server: Server) -> Link:
    stored = server.stored_steps
    return Link(learner.logger.update_ratio, stored + sum(server.waiting_steps().values()), stored)


def _progress(learner: Learner, server: Server, steps: int | None) -> str:
    line, staleness = progress_text(learner.stats, steps, *_link(learner, server)), learner.logger.staleness
    return line if staleness is None else f"{line} | staleness {staleness:.0f}"
