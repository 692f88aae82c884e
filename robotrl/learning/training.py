"""`robotrl.train`, and the defaults that it shares with the command."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robotrl import registry
from robotrl.acting.rig import Rig, judged, open_rig
from robotrl.config.compose import nested
from robotrl.config.schema import Config
from robotrl.errors import UserError
from robotrl.learning.lockstep import DEFAULT_STEPS, Run, train_in_lockstep, with_defaults
from robotrl.learning.offline import train_offline
from robotrl.learning.starting import compose_learning


def train(
    env: Any,
    agent: str = "rlpd",
    steps: int = DEFAULT_STEPS,
    run: str | Path | None = None,
    *,
    seed: int = 0,
    demos: str | Path | None = None,
    teleop: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train on a Gymnasium env or a named task. An existing `run` is resumed.

    `overrides` takes any other setting by its dotted key, such as {"agent.hidden": [64, 64]}.
    """
    given = {"agent": agent, "steps": steps, "run": run, "seed": seed, "demos": demos, "teleop": teleop}
    given = {key: value for key, value in given.items() if value is not None}
    # The default agent must not hide that of the run that is started from.
    if agent == "rlpd" and (overrides or {}).get("init"):
        del given["agent"]
    layers = [given, *(nested(key, value) for key, value in (overrides or {}).items())]
    if isinstance(env, str):
        is_gymnasium_id = env not in registry.names("task") and re.search(r"-v\d+$", env)
        task = {"name": "gym", "id": env} if is_gymnasium_id else env
        return train_config(compose_learning(values=[{"task": task}, *layers]))
    config = compose_learning(values=layers)
    if not config.options.online:
        return train_config(config)
    if "task" in config.given or teleop:
        raise UserError("task settings and teleop need a named task. Pass its name in place of the env.")
    if config.options.envs > 1 or config.options.evaluation.interval:
        raise UserError(
            "envs above 1 and evaluation.interval need a task that can be made again. Pass its name or "
            "Gymnasium id."
        )
    adapted = registry.load("adapter", "gymnasium")(env)
    rig = Rig(judged(adapted, config.options), None, {"task": adapted.settings(), "robot": None})
    return train_in_lockstep(with_defaults(config, rig.env.spec), rig)


def train_config(config: Config) -> Run:
    if not config.options.online:
        return train_offline(config)
    if not config.robot_settings().simulated:
        raise UserError(
            "train makes the robot wait for each update, which a real one must never do. "
            f"Use `robotrl learner` with `robotrl actor --robot {config.name('robot')}`."
        )
    config.agent_settings()
    with open_rig(config, envs=config.options.envs) as rig:
        return train_in_lockstep(with_defaults(config, rig.env.spec), rig)
