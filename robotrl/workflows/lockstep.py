"""`train`: an actor and a learner that take turns in one process, so that a seed decides the run."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.bases.protocols import BaseFailed
from robotrl.compile.cpu import torch_threads
from robotrl.compile.stages import without_waiting
from robotrl.config.schema import Config, Options
from robotrl.console.state import Link
from robotrl.core.logging import log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop, stop_on_signals
from robotrl.core.specs import TaskSpec
from robotrl.learning.devices import choose_device
from robotrl.learning.learner import Learner
from robotrl.learning.run_folder import RunFolder
from robotrl.storage.progress_text import progress_text
from robotrl.storage.records import Record
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.acting import make_actor
from robotrl.workflows.console import console_input_for, open_console
from robotrl.workflows.env_bundle import EnvBundle
from robotrl.workflows.evaluator import Evaluator, evaluation_envs
from robotrl.workflows.learning import PRETRAINING, live_reward, open_learner, pretraining_line
from robotrl.workflows.planning import time_limit_s

DEFAULT_STEPS = 10_000


@dataclass(frozen=True)
class Run:
    """A finished run. It is also a path, so it can be given to `load_policy` and `open_episodes`."""

    path: Path
    steps: int
    updates: int
    # The limit of `alone` that ended it, if one did.
    limit: str | None = None

    def __fspath__(self) -> str:
        return str(self.path)


def train_in_lockstep(config: Config, source: EnvBundle | EpisodeStore) -> Run:
    """Offline, the `source` is the demonstrations. Ctrl-C saves, then raises KeyboardInterrupt."""
    config.admit_call()
    options = config.options
    spec = source.env.spec if isinstance(source, EnvBundle) else source.spec
    folder = options.run or default_run(config, spec)
    steps = DEFAULT_STEPS if options.steps is None else options.steps
    config = dataclasses.replace(config, options=dataclasses.replace(options, run=folder, steps=steps))
    with torch_threads(options.threads), evaluation_envs(config) as evaluation, ExitStack() as stack:
        if evaluation and isinstance(source, EpisodeStore):
            source.require(evaluation.env.spec, "Evaluate with the settings that it was recorded with.")
        run = stack.enter_context(RunFolder(folder))
        learner = stack.enter_context(open_learner(config, run, spec, source.origin, durable=False))
        stats, stop = learner.stats, stack.enter_context(stop_on_signals())
        evaluator = Evaluator(evaluation, options, learner, stop)
        limit = None
        if isinstance(source, EnvBundle):
            try:
                limit = _take_turns(config, source, steps, learner, evaluator, stop, stack)
            except BaseFailed:
                learner.finish()
                log.info(f"stopped and saved. The same command resumes {run.path}.")
                raise
        else:
            _pretrain(learner, stop, partial(_after_offline_update, options, learner, evaluator))
        done = stats.env_steps if options.online else learner.updates
        evaluator.evaluate_if_due(done, last=True)
        learner.finish()
        if stop.is_set() and (done < steps or learner.pretraining):
            log.info(f"stopped and saved. The same command resumes {run.path}.")
            raise KeyboardInterrupt
        if 0 < stats.decisions <= (warmup := learner.schedule.warmup_steps) and not (
            learner.updates or limit
        ):
            steps = warmup * spec.action_repeat
            log.warning(f"warning: nothing was learned. Updates start after {steps:,} steps, so raise steps.")
        return Run(run.path, stats.env_steps, learner.updates, limit)


def default_run(config: Config, spec: TaskSpec) -> str:
    options = config.options
    kind = "-offline" if not options.online else "-finetuned" if options.init else ""
    return f"runs/{spec.slug}-{config.name('agent')}{kind}-seed{options.seed}"


def _pretrain(learner: Learner, stop: Stop, after_update: Callable[[], None] = lambda: None) -> None:
    line = pretraining_line(learner)
    while not stop.is_set() and learner.pretraining and learner.update_if_due():
        after_update()
        learner.save_if_due()
        line.refresh(learner.updates)
    line.finish()


def _after_offline_update(options: Options, learner: Learner, evaluator: Evaluator) -> None:
    if learner.updates % options.log_interval == 0:
        learner.log_training()
    if learner.updates >= (options.evaluation.interval or 0):
        evaluator.evaluate_if_due(learner.updates)


def _take_turns(
    config: Config,
    bundle: EnvBundle,
    steps: int,
    learner: Learner,
    evaluator: Evaluator,
    stop: Stop,
    stack: ExitStack,
) -> str | None:
    """Gives the limit that ended it. The console goes on `stack`, to stay open until the run is saved."""
    options, stats, store = config.options, learner.stats, learner.store

    def link() -> Link:
        return Link(learner.logger.update_ratio, stats.decisions, stats.decisions)

    def commit(records: Sequence[Record]) -> None:
        store.append(records)
        learner.ingest()

    def learn() -> None:
        while not stop.is_set() and learner.update_if_due():
            pass
        evaluator.evaluate_if_due(stats.env_steps)
        learner.save_if_due()
        line.refresh(stats.env_steps)

    console = console_input_for(options, bundle)
    stack.enter_context(
        open_console(
            options,
            "train",
            bundle.env.spec,
            stats,
            console,
            link=link,
            store=store,
            reward=live_reward(learner),
        )
    )
    if (policy := learner.agent.policy).plans:
        if learner.agent.compiled and options.planning_ms is None:
            with without_waiting():  # its parts then compile beside the update's
                policy.prepare(choose_device(options.device), compiled=True)
        policy.time_limit_s = time_limit_s(options, bundle)
    if learner.pretraining:
        log.info(PRETRAINING)
        if console:
            console.waiting = PRETRAINING
        _pretrain(learner, stop)
    line = ProgressLine(lambda: progress_text(stats, steps, *link()), steps)
    learn()
    actor = make_actor(
        bundle,
        lambda: (learner.behaviour.policy, learner.updates),
        DirectWriter(commit),
        Seeds(options.seed, "train", first=stats.starts),
        identity=lambda: Identity(policy=config.name("agent")),
        stop=stop,
        after_step=learn,
        episode_steps=options.episode_steps,
        console_input=console,
        alone=options.alone,
    )
    stack.callback(actor.supervisor.unattended.close)
    actor.run(steps - stats.env_steps)
    line.finish()
    return actor.supervisor.unattended.reached
