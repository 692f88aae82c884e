"""`robotrl.train`, and the defaults that it shares with the command."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from robotrl.config.compose import nested
from robotrl.config.origin import judge_origin
from robotrl.config.schema import Config
from robotrl.config.stored import is_run, read_stored
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.learning.inputs import require_present
from robotrl.learning.replay_loader import open_demonstrations
from robotrl.workflows.env_bundle import EnvBundle, for_training, judged, open_envs, with_base
from robotrl.workflows.lockstep import Run, default_run, train_in_lockstep
from robotrl.workflows.starting import compose_learning


def train(
    env: Any,
    agent: str | None = None,
    steps: int | None = None,
    run: str | Path | None = None,
    *,
    seed: int | None = None,
    demos: str | Path | None = None,
    teleop: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train on a Gymnasium env or a named task: by default with rlpd, for 10,000 steps, from seed 0.

    An existing `run` is resumed with its stored settings, and the given ones on top. `overrides` takes any
    other setting by its dotted key, such as {"agent.hidden": [64, 64]}.
    """
    given = {"agent": agent, "steps": steps, "run": run, "seed": seed, "demos": demos, "teleop": teleop}
    given = {key: value for key, value in given.items() if value is not None}
    layers = [given, *(nested(key, value) for key, value in (overrides or {}).items())]
    if isinstance(env, str):
        is_gymnasium_id = env not in registry.names("task") and re.search(r"-v\d+$", env)
        task = {"name": "gym", "id": env} if is_gymnasium_id else env
        return train_with(partial(compose_learning, values=[{"task": task}, *layers]))
    settings = partial(compose_learning, values=layers)
    config = settings()
    if not config.options.online:
        return train_with(settings)
    adapted = registry.load("adapter", "gymnasium")(env)
    config = settings(default_run=default_run(config, adapted.spec))
    if "task" in config.given or config.name("teleop"):
        raise UserError("task settings and teleop need a named task. Pass its name in place of the env.")
    if config.options.envs > 1 or config.options.evaluation.interval:
        raise UserError(
            "envs above 1 and evaluation.interval need a task that can be made again. Pass its name or "
            "Gymnasium id."
        )
    require_present(config, acts=True)
    origin = {"task": adapted.settings(), "robot": None, **judge_origin(config.options.classifier)}
    with with_base(
        EnvBundle(for_training(judged(adapted, config.options), config), None, origin), config
    ) as bundle:
        return _train_online(config, bundle)


def train_with(settings: Callable[..., Config]) -> Run:
    """`settings` is `compose_learning`, bound to all that the user gave.

    The default folder is named after the task, so only the task can tell whether it holds a run to resume.
    """
    config = settings()
    require_present(config, acts=True)
    if not config.options.online:
        return _train_offline(config, settings)
    if not config.robot_settings().simulated:
        raise UserError(
            "train makes the robot wait for each update, which a real one must never do. "
            f"Use `robotrl learner` with `robotrl actor --robot {config.name('robot')}`."
        )
    config.agent_settings()
    with open_envs(config, envs=config.options.envs, training=True) as bundle:
        folder = default_run(config, bundle.env.spec)
        if config.options.run or not is_run(folder):
            return _train_online(config, bundle)
    return train_with(partial(settings, default_run=folder))


def _train_online(config: Config, bundle: EnvBundle) -> Run:
    if config.options.rlif and not bundle.operator and not config.options.serves_console:
        raise UserError(
            "rlif=true learns from takeovers, and nobody could take over. Add teleop=NAME or --console."
        )
    return train_in_lockstep(config, bundle)


def _train_offline(config: Config, settings: Callable[..., Config]) -> Run:
    if not (demos := config.options.demos):
        raise UserError("online=false learns from stored episodes. Name them with demos=DIR.")
    with open_demonstrations(demos) as store:
        config = settings(default_run=default_run(config, store.spec))
    options, run = config.options, str(config.options.run)
    if config.name("teleop") or options.serves_console or options.classifier:
        raise UserError(
            "with online=false nothing moves, so there is no teleop, console or classifier. "
            "`robotrl reward label` gives stored episodes a classifier's reward."
        )
    has_task = (
        store.origin.get("task") or "task" in config.given or (is_run(run) and "task" in read_stored(run))
    )
    if options.evaluation.interval and not (has_task and config.robot_settings().simulated):
        raise UserError(f"evaluation.interval needs a simulator of {demos}'s task. Name it with task=.")
    return train_in_lockstep(config, store)
