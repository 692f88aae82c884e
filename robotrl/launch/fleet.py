"""`fleet`: one learner on this host, and simulated actors here or on Ray. Steps still cross our own link."""

import hashlib
import json
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from robotrl.config.overrides import quoted
from robotrl.config.schema import AloneSettings, Config
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.files import is_claimed
from robotrl.core.logging import count, log
from robotrl.core.signals import Stop
from robotrl.launch import on_ray
from robotrl.launch.jobs import SETTINGS_VARIABLE, Job, LocalProcess, Started, end_all, failure, free_port
from robotrl.link import keys
from robotrl.link.address import Address
from robotrl.workflows.shown import as_shown

# The settings that are an actor's business. All the others are the learner's.
ACTOR_KEYS = (
    "task",
    "robot",
    "teleop",
    "envs",
    "episode_steps",
    "planning_ms",
    "classifier",
    "spool_gb",
    "resets",
)
_NODE_SPOOLS = "~/.cache/robotrl/spools"


def run_fleet(
    config: Config, learner_words: Sequence[str], actors: int, bind: str | None, ray: str | None, stop: Stop
) -> dict[str, Any]:
    """`config.options.run` is set."""
    if config.options.alone != AloneSettings():
        raise UserError("alone is for one robot, and a fleet has many. Give it steps=N in its place.")
    config = as_shown(config)
    folder = Path(str(config.options.run)).expanduser()
    if is_claimed(folder):
        raise UserError(f"{folder} is in use by another robotrl process. Stop it, or set run=DIR.")
    # The same after a restart, so that actors find their spools, and keys left by a kill are replaced.
    fleet = "fleet-" + hashlib.sha256(f"{socket.gethostname()}:{folder.resolve()}".encode()).hexdigest()[:12]
    # Checked here, so that an actor on another node may import the task's module.
    task = config.task_settings()
    named = [f"task.id={quoted(task.id)}" if config.name("task") == "gym" else f"task={config.name('task')}"]
    with ExitStack() as stack:
        cluster = stack.enter_context(on_ray.connect(ray)) if ray else None
        host = cluster.own_host if cluster else "127.0.0.1"
        listening = Address.parse(bind) if bind else Address(host, free_port(host))
        address = Address(host, listening.port) if listening.host in ("0.0.0.0", "::") else listening
        if cluster and cluster.cpus < actors:
            log.warning(
                f"warning: the cluster has {count(cluster.cpus, 'CPU')}, so the other actors wait for more"
            )
        jobs = []
        for number in range(1, actors + 1):
            spool = f"{_NODE_SPOOLS}/{fleet}/{number}" if cluster else folder / "spools" / str(number)
            environment = {SETTINGS_VARIABLE: _actor_settings(config)}
            if cluster or not listening.is_loopback:
                environment[keys.TOKEN_VARIABLE] = keys.issue_token(f"{fleet}-{number}")
                stack.callback(_revoke, f"{fleet}-{number}")
            words = ["actor", "--learner", str(address), "--spool", str(spool), *named]
            jobs.append(Job(f"actor {number}", words, environment))
        words = ["learner", "--bind", str(listening), *learner_words]
        learner = LocalProcess(Job("the learner", words, {SETTINGS_VARIABLE: _settings_to_store(config)}))
        stack.callback(end_all, [learner])
        started: list[Started] = []
        # Actors end first, so that the learner is there to take their last steps.
        stack.callback(end_all, started)
        started.extend(cluster.start(job) if cluster else LocalProcess(job) for job in jobs)
        _watch(learner, started, stop)
    status, values = learner.result() or (1, {})
    if status and not stop.is_set():
        raise _failure(learner, status, values)
    return {**values, "actors": actors}


def _watch(learner: Started, actors: list[Started], stop: Stop) -> None:
    while learner.result() is None and not stop.wait(0.1):
        for actor in actors:
            if (result := actor.result()) and result[0] and not stop.is_set():
                raise _failure(actor, *result)


def _failure(started: Started, status: int, values: dict[str, Any]) -> Exception:
    return failure(status, f"the fleet stopped, because {started.job.name} failed: {values.get('error')}")


def _revoke(name: str) -> None:
    with suppress(UserError):
        keys.revoke(name)


def _settings_to_store(config: Config) -> str:
    """Those of the actors' settings that their handshake does not carry."""
    options = {key: value for key, value in to_values(config.options).items() if key in ACTOR_KEYS}
    return json.dumps(options | config.resolved("teleop"))


def _actor_settings(config: Config) -> str:
    """Whole, since another node has neither the user's file nor this host's calibration."""
    options = to_values(config.options)
    shared = {key: options[key] for key in (*ACTOR_KEYS, "seed", "compile") if key in options}
    # A GPU is the learner's.
    return json.dumps({**shared, "device": "cpu", **config.resolved("task", "robot", "teleop")})
