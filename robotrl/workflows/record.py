"""`record`: the operator demonstrates, and every step is stored as it is taken."""

import dataclasses
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from robotrl.acting.actor import Actor
from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.config.schema import Config
from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import log
from robotrl.core.signals import Stop
from robotrl.envs.protocols import GoesOn
from robotrl.envs.wrappers import unwrapped
from robotrl.storage.inspection import store_stats, summarise
from robotrl.storage.outcome import Outcome
from robotrl.workflows.acting import open_actor
from robotrl.workflows.env_bundle import open_envs
from robotrl.workflows.readings import log_readings

# How long a person has to discard the last episode, before the recording ends.
LAST_LOOK_S = 3.0


def record(
    config: Config, episodes: int, folder: Path, stop: Stop, *, enable_motion: bool = False, linger: int = 0
) -> dict[str, Any]:
    """Records until `folder` holds that many finished episodes, so the same command resumes."""
    if (folder / "checkpoint.safetensors").exists():
        raise UserError(f"{folder} is a training run. Record into another folder.")
    # Demonstrations serve any base, so a file that names one for training changes nothing here.
    config = dataclasses.replace(config, options=dataclasses.replace(config.options, base=None))
    with ExitStack() as stack:
        bundle = stack.enter_context(open_envs(config, demonstrating=True))
        if linger and not isinstance(unwrapped(bundle.env), GoesOn):
            raise UserError(
                f"{bundle.env.spec.name} cannot go on after its end, as an arm can. Leave --linger out."
            )
        log_readings(bundle.env.spec)
        stack.enter_context(lock_folder(folder, "pass another --out"))
        store = stack.enter_context(bundle.open_store(folder))
        store.require_sound()
        stats = store_stats(store)
        if stats.finished_episodes:
            log.info(f"{folder} already holds {stats.finished_episodes} finished episodes")
        with open_actor(
            "record",
            config.options,
            bundle,
            None,
            store,
            Seeds(config.options.seed, "record", first=stats.starts),
            stop,
            identity=lambda: Identity(str(config.name("robot"))),
            enable_motion=enable_motion,
            linger=linger,
            stats=stats,
            goal=episodes,
        ) as actor:
            _record(actor, episodes, person=bundle.has_person or not bundle.operator)
            if console_input := actor.supervisor.console_input:
                console_input.close()
                console_input.farewell = f"saved {stats.finished_episodes} of {episodes} episodes in {folder}"
        return summarise(store, stats)


def _record(actor: Actor, episodes: int, *, person: bool) -> None:
    stats = actor.stats
    while stats.finished_episodes < episodes and (outcome := actor.episode()):
        if outcome.decisions:
            count = f"{stats.finished_episodes}/{episodes} episodes"
            log.info(f"{count}: {_ending(outcome)} after {outcome.decisions} steps")
        if person and stats.finished_episodes >= episodes:
            _last_look(actor, episodes)


def _ending(outcome: Outcome) -> str:
    if outcome.success and not outcome.discarded:
        return "success"
    if outcome.reason == "terminated" and outcome.success is False:
        return "failure"
    return str(outcome.reason).replace("_", " ")


def _last_look(actor: Actor, episodes: int) -> None:
    until = time.monotonic() + LAST_LOOK_S
    actor.supervisor.wait_until(
        lambda: actor.stats.finished_episodes < episodes or time.monotonic() >= until,
        f"that was the last episode. Discard it within {LAST_LOOK_S:.0f} s to record it again.",
    )
