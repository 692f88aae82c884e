"""Puts a learner together from a command's settings, for a new run or one that resumes."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, cast

import torch

from robotrl.agents.protocols import Agent, Setup
from robotrl.config.origin import task_words
from robotrl.config.schema import Config
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.progress import ProgressLine
from robotrl.core.specs import TaskSpec
from robotrl.learning.checkpoint import Progress, resume
from robotrl.learning.checkpointer import Checkpointer
from robotrl.learning.compute import should_compile, sized_agent
from robotrl.learning.devices import choose_device
from robotrl.learning.learner import Learner
from robotrl.learning.metrics import MetricsLog, start_wandb
from robotrl.learning.replay_loader import ReplayLoader, open_demonstrations, rewards_only_success
from robotrl.learning.run_folder import RunFolder
from robotrl.rewards.live import LiveReward, reward_of
from robotrl.storage.run_files import earlier_steps
from robotrl.storage.store import EpisodeStore
from robotrl.workflows import initial
from robotrl.workflows.readings import log_readings
from robotrl.workflows.settings_log import SettingsLog
from robotrl.workflows.starting import was_play

PRETRAINING = "pretraining on the demonstrations"


@contextmanager
def open_learner(
    config: Config,
    run: RunFolder,
    spec: TaskSpec,
    origin: dict[str, Any],
    *,
    durable: bool = True,
    actor_budget: float | None = None,
) -> Iterator[Learner]:
    """Nothing in `run` changes unless the settings and the data all fit.

    A `durable` run's steps outlive a power cut, which those of a simulator in this process need not.
    """
    options, resumed = config.options, run.checkpoint.exists()
    if options.base and not spec.has_base:
        raise UserError(
            "base= is for a policy that acts, and none does here. Give it to the actor too, or leave it out."
        )
    with ExitStack() as resources:
        stored = _stored_steps(run, spec)
        with ExitStack() as loading:
            demos = _demonstrations(config, run, spec, origin, loading)
            reads_init = not resumed or options.finetune.method == "jsrl" or "init" in config.explicit
            first = initial.read_init(options.init, run.path, spec) if options.init and reads_init else None
            log_readings(spec)
            device = choose_device(options.device)
            reward = LiveReward(config, *found, spec, device) if (found := reward_of(config)) else None
            replaced = bool(options.preferences or (reward and not reward.shapes))
            agent, progress = _agent(config, run, spec, device, demos, actor_budget, replaced)
            settings = SettingsLog(config, run, progress.agent, origin, stored)
            kept = earlier_steps(options.init) if options.init and progress.finetune == "rlpd" else None
            earlier = loading.enter_context(EpisodeStore(kept)) if kept else None
            replay = ReplayLoader(
                spec,
                options,
                run.path,
                demos,
                agent.observe,
                progress.observed,
                agent.sampling,
                earlier,
                device,
                reward,
                agent.discount,
            )
            resources.enter_context(closing(replay))
        if first and progress.from_clone and not resumed:
            # After the demonstrations are read, so that it keeps the statistics that it was cloned with.
            initial.take_over_clone(str(options.init), first, agent.policy)
        if not options.online and replay.unrewarded and config.agent_settings().NEEDS_REWARDS:
            raise UserError(
                f"{options.demos} has steps with no reward. Give it rewards with `robotrl reward "
                "label` and set demos_reward=NAME, or use agent=bc."
            )
        if (
            demos
            and not (options.online or replay.largest_reward or replaced)
            and config.agent_settings().NEEDS_REWARDS
        ):
            log.warning(
                f"warning: no reward in {options.demos} differs from 0, so no action is better than another. "
                "Give it rewards with `robotrl reward label` and set demos_reward=NAME, or use agent=bc."
            )
        if not stored:  # without its settings, a new store would be taken for a recording
            settings.write_config()
        store = resources.enter_context(EpisodeStore.for_writing(run.path, spec, origin, durable=durable))
        if reward:
            others = [other.folder for other in (demos, earlier) if other]
            resources.enter_context(closing(reward)).start(run.path, others, waits=not durable)
        if store.id in progress.observed:  # a repair can leave it shorter
            progress.observed[store.id] = min(progress.observed[store.id], store.record_count())
        # Steps from before a restart earn no updates again. Only what is left of a warm-up's burst is owed,
        # as the agent does not act by its model before that is done.
        deque(replay.catch_up(store), maxlen=0)
        schedule, stats = initial.schedule_for(options, progress, agent.schedule), replay.stats
        burst = schedule.warmup_updates - progress.online_updates
        progress.credit = max(progress.credit % 1, min(progress.credit, burst))
        replay.spikes.mend(agent)
        settings.was_classified = any(outcome.by_classifier for outcome in list(stats.recent)[-1:])
        if stats.decisions:
            log.info(f"resuming {run.path} at {stats.env_steps:,} steps and {progress.updates:,} updates")
        wandb = start_wandb(run.path, options.wandb, store.id, settings.values())
        logger = MetricsLog(run.metrics, stats, progress, options.log_interval, wandb)
        learner = Learner(
            agent,
            replay,
            schedule,
            Checkpointer(run, store, progress, settings, options.checkpoint_interval_s),
            resources.enter_context(closing(logger)),
            behaviour=initial.behaviour_for(options, progress, first, agent.policy),
            device=device,
            precision=options.precision,
            borrows_a_core=options.threads == 1 and "threads" not in config.explicit,
            # New critics would mislead a cloned policy, so they first learn its value.
            pretrains_policy=not progress.from_clone,
        )
        learner.save()
        yield learner


def live_reward(learner: Learner) -> LiveReward | None:
    return cast(LiveReward | None, learner.replay.learned)


def pretraining_line(learner: Learner) -> ProgressLine:
    total = learner.schedule.pretrain_updates
    return ProgressLine(lambda: f"{learner.updates}/{total} updates", total)


def _agent(
    config: Config,
    run: RunFolder,
    spec: TaskSpec,
    device: torch.device,
    demos: EpisodeStore | None,
    actor_budget: float | None,
    reward_replaced: bool,
) -> tuple[Agent, Progress]:
    """As the run's checkpoint or its `init` left it, or else new."""
    options = config.options
    as_stored = not (
        reward_replaced or options.rlif or options.curriculum or options.demos_reward or spec.goal_reward
    )
    sparse = bool(demos and as_stored and not options.init and rewards_only_success(demos))
    explores = options.reward == "explore"
    after_play = not explores and options.finetune.method != "jsrl" and was_play(options.init)
    settings = sized_agent(
        config,
        spec,
        device,
        sparse,
        actor_budget=actor_budget,
        after_play=after_play,
        learned_reward=reward_replaced,
    )
    if explores and not settings.AT_PLAY:
        raise UserError(
            f"reward=explore needs a world model, which agent={config.name('agent')} lacks. "
            "Use agent=tdmpc2 or agent=dreamer."
        )
    if options.preferences and not settings.LEARNS_FROM_PREFERENCES:
        raise UserError(
            f"agent={config.name('agent')} needs a reward. Use agent=iql, or reward_model= for preferences=."
        )
    if spec.has_base and options.online and not settings.LEARNS_ON_A_BASE:
        raise UserError(f"agent={config.name('agent')} cannot learn on top of a base. Use agent=rlpd.")
    if spec.action.categorical and not settings.MAKES_CHOICES:
        raise UserError(
            f"{spec.name} has discrete actions, which agent={config.name('agent')} cannot take. "
            "Use agent=rlpd, sac, dqn, bc or dreamer."
        )
    compiled = should_compile(options, settings.update_ratio, spec.action_repeat)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        setup = Setup(
            spec,
            options.seed,
            device,
            compiled,
            bool(options.demos),
            explores,
            after_play,
            bool(options.preferences),
        )
        agent: Agent = settings.build(setup)
    progress = Progress.starting(options, {"name": config.name("agent"), **to_values(settings)})
    if run.checkpoint.exists():
        progress = resume(run.checkpoint, agent, progress, settings.FIXED)
    elif options.init:
        initial.take_over(options.init, agent, progress, settings.FIXED)
    return agent, progress


def _stored_steps(run: RunFolder, spec: TaskSpec) -> EpisodeStore | None:
    """The run's own store, checked and closed. A new run has none."""
    if not EpisodeStore.exists(run.path):
        return None
    with EpisodeStore(run.path) as store:
        store.require(spec, "To resume it, keep its task. Or choose another run=DIR.")
        store.require_sound()
    return store


def _demonstrations(
    config: Config, run: RunFolder, spec: TaskSpec, origin: dict[str, Any], stack: ExitStack
) -> EpisodeStore | None:
    if not config.options.demos:
        if config.options.demos_reward:
            raise UserError("demos_reward names a layer of the demonstrations. Add demos=DIR.")
        return None
    store = stack.enter_context(open_demonstrations(config.options.demos))
    if store.folder.samefile(run.path):
        raise UserError(f"{run.path} cannot be its own demonstrations. Give run=DIR another folder.")
    if spec.has_base and not store.spec.has_base:
        from robotrl.bases.demonstrations import BasedDemonstrations

        _require_same_task(store, spec.without_base(), origin)
        if not config.options.base:
            raise UserError(
                "the actor has a base policy, which the learner must run on the demonstrations. Give the "
                "learner the same base settings."
            )
        store = stack.enter_context(BasedDemonstrations(config, spec))
        store.require(spec, "Give the learner the base that its actor has.")
    _require_same_task(store, spec, origin)
    return store


def _require_same_task(store: EpisodeStore, spec: TaskSpec, origin: dict[str, Any]) -> None:
    words = task_words(store.origin, origin)
    cure = "Record again, or use the settings that it was recorded with"
    store.require(spec, f"{cure}: the same experiment, or {words}" if words else f"{cure}.")
