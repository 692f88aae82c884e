import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robotrl.cli.options import add_console_flag, settings_words
from robotrl.errors import UserError
from robotrl.messages import say

if TYPE_CHECKING:
    from robotrl.config.schema import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in seed=0,1,2")
    add_console_flag(parser)
    parser.epilog = (
        "example: robotrl train task=gym task.id=Pendulum-v1 agent=rlpd steps=5000 seed=0 run=runs/p"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.config.compose import compose

    if arguments.multirun:
        return {"runs": [_train(config) for config in _sweep(arguments)]}
    try:
        config = compose(settings_words(arguments), arguments.config)
        config.resolved("task", "agent", "robot", "teleop")
    except UserError as error:
        if any(re.fullmatch(r"[^=]+=[\w.\-]+(,[\w.\-]+)+", word) for word in arguments.overrides):
            raise UserError(f"{error} To sweep over several values, add -m.") from None
        raise
    return _train(config)


def _train(config: "Config") -> dict[str, Any]:
    from robotrl.learning.training import train_config

    result = train_config(config)
    say(f"saved {result.path}")
    return {"run": str(result.path), "steps": result.steps, "updates": result.updates}


def _sweep(arguments: argparse.Namespace) -> list["Config"]:
    """Every job is checked before the first starts. Jobs that would share a folder get one each inside it."""
    from robotrl.config.compose import compose
    from robotrl.config.overrides import expand_sweep

    jobs = [
        (compose(words, arguments.config), varying)
        for words, varying in expand_sweep(settings_words(arguments))
    ]
    for config, _ in jobs:
        config.resolved("task", "agent", "robot", "teleop")
    folders = {config.options.run for config, _ in jobs}
    if None not in folders and len(folders) == len(jobs):
        return [config for config, _ in jobs]
    configs = []
    for config, varying in jobs:
        name = re.sub(r"[^\w.=+\-]+", "_", "_".join(varying)) or "job"
        options = dataclasses.replace(
            config.options, run=str(Path(config.options.run or "runs/sweep") / name)
        )
        configs.append(dataclasses.replace(config, options=options))
    return configs
