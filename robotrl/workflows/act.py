"""`actor`: steps go to the spool and on to a learner, and weights come back."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config
from robotrl.core.logging import log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.link.address import Address
from robotrl.storage.progress_text import progress_text
from robotrl.workflows.acting import open_actor
from robotrl.workflows.env_bundle import open_envs
from robotrl.workflows.planning import prepare_to_act, step_budget
from robotrl.workflows.spools import open_spool
from robotrl.workflows.uplink import Source, Uplink


def act_for_learner(
    config: Config,
    address: Address,
    folder: str | None,
    stop: Stop,
    *,
    accept_store: bool,
    enable_motion: bool,
) -> dict[str, Any]:
    """`folder` is the spool's."""
    options, steps = config.options, config.options.steps
    with (
        torch_threads(options.threads),
        open_envs(config, envs=options.envs, training=True) as bundle,
        ExitStack() as stack,
    ):
        prepare = partial(prepare_to_act, options=options, bundle=bundle, decisions=steps)
        envs, budget = bundle.batch.size if bundle.batch else 1, step_budget(options, bundle)
        source = Source(bundle.env.spec, bundle.origin, bundle.real, envs, prepare, budget)
        spool = open_spool(
            folder, source, address, stop, limit_gb=options.spool_gb, accept_store=accept_store
        )
        stack.callback(spool.close)
        inherited = spool.pending_steps
        log.info(
            f"spooling to {spool.folder}" + (f", which still holds {inherited} steps" if inherited else "")
        )
        uplink = Uplink(address, spool, source, options, stop, accept_store=accept_store)
        stack.callback(uplink.close)
        stats = uplink.stats

        def text() -> str:
            line = progress_text(stats, steps, *uplink.link(), uplink.mirror.figures())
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
            link=uplink.link,
            ledger=uplink.mirror,
        ) as actor:
            actor.run(steps)
        uplink.finish(stop, line)
        return {
            "steps": stats.env_steps,
            "late_steps": stats.late_steps,
            "unsent_steps": spool.pending_steps,
            **stats.planning,
            **({"limit": limit} if (limit := actor.supervisor.unattended.reached) else {}),
        }
