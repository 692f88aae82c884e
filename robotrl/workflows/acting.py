"""Puts an actor together from its parts, for every command that acts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from robotrl.acting.actor import Actor
from robotrl.acting.console_input import ConsoleInput
from robotrl.acting.policy_rows import PolicyRows, PolicySource
from robotrl.acting.recorder import Identity, Recorder
from robotrl.acting.review import Review
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter, Sink, writer_for
from robotrl.acting.supervisor import MotionSupervisor
from robotrl.acting.unattended import Unattended
from robotrl.config.schema import AloneSettings, Options
from robotrl.console.state import Link
from robotrl.core.signals import Stop
from robotrl.envs.vector import SyncVectorEnv
from robotrl.storage.figures import LISTED_EPISODES, Ledger
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.console import console_input_for, open_console
from robotrl.workflows.env_bundle import EnvBundle


def make_actor(
    bundle: EnvBundle,
    policy: PolicySource | None,
    sink: Sink | None,
    seeds: Seeds,
    *,
    explore: bool = True,
    identity: Callable[[], Identity] = Identity,
    stop: Stop | None = None,
    enable_motion: bool = False,
    after_step: Callable[[], None] | None = None,
    episode_steps: int | None = None,
    console_input: ConsoleInput | None = None,
    linger: int = 0,
    stats: RunStats | None = None,
    alone: AloneSettings | None = None,
) -> Actor:
    """With no policy the operator demonstrates, and with no sink nothing is stored.

    A `stats` that is given goes on counting. The actor's own keeps only the newest outcomes.
    """
    env, operator = bundle.env, bundle.operator
    if bundle.batch and (bundle.real or operator):
        raise ValueError("a real robot or an operator works with one env, never with a batch")
    envs, sink = bundle.batch or SyncVectorEnv([env]), sink or DirectWriter(lambda records: None)
    stats = stats or RunStats(env.spec, keep=LISTED_EPISODES)
    review = Review(sink, stats, console_input, person=bundle.has_person)
    operator_kind = operator.kind if operator else "human" if console_input else None
    unattended = Unattended(alone or AloneSettings(), stats, real=bundle.real)
    return Actor(
        envs,
        PolicyRows(policy, envs.size, env.spec.action_size, explore=explore),
        Recorder(env, sink, stats, review, identity, operator_kind, episode_steps, linger),
        MotionSupervisor(
            env, operator, sink, review, stop or Stop(), console_input, enable_motion, unattended
        ),
        seeds,
        after_step,
        bundle.base,
    )


@contextmanager
def open_actor(
    command: str,
    options: Options,
    bundle: EnvBundle,
    policy: PolicySource | None,
    sink: Sink | EpisodeStore | None,
    seeds: Seeds,
    stop: Stop,
    *,
    stats: RunStats | None = None,
    link: Callable[[], Link] | None = None,
    ledger: Ledger | None = None,
    goal: int | None = None,
    **parts: Any,
) -> Iterator[Actor]:
    """An actor with its console, if that was asked for. `parts` go to `make_actor`.

    A store has every step and verdict on its disk before the console says that the run is over.
    """
    spec, console_input = bundle.env.spec, console_input_for(options, bundle)
    stats, store = stats or RunStats(spec, keep=LISTED_EPISODES), None
    if console_input and not policy and not bundle.operator:
        console_input.only_operator()
    with ExitStack() as console:
        with ExitStack() as writing:
            if isinstance(sink, EpisodeStore):
                store = sink
                writer = writer_for(store.append, stop, spec, options.writer_queue_s, real=bundle.real)
                sink = writing.enter_context(closing(writer))
            actor = make_actor(
                bundle,
                policy,
                sink,
                seeds,
                stop=stop,
                console_input=console_input,
                stats=stats,
                alone=options.alone,
                **parts,
            )
            console.callback(actor.supervisor.unattended.close)
            console.enter_context(
                open_console(
                    options,
                    command,
                    spec,
                    stats,
                    console_input,
                    link=link,
                    store=store,
                    ledger=ledger,
                    goal=goal,
                )
            )
            yield actor
            actor.recorder.review.close()
        if store:
            store.sync()
