"""Flags and checks that several commands share."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from robotrl.core.errors import UserError

if TYPE_CHECKING:
    from robotrl.config.schema import Config

_FOR_LEARNERS = "Give it to `robotrl learner` or `robotrl train`."
_LEARNING = (
    "agent",
    "run",
    "demos_reward",
    "online",
    "precision",
    "init",
    "finetune",
    "checkpoint_interval_s",
    "log_interval",
    "replay",
    "wandb",
    "rlif",
    "reward",
    "reward_model",
    "refit",
    "preferences",
    "evaluation",
    "max_staleness",
)


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)


def whole(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"needs a whole number, not {text!r}")
    return int(text)


def add_console_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--console", action="store_true", help="serve the operator's web page on this host")


def settings_words(arguments: argparse.Namespace) -> list[str]:
    return [*arguments.overrides, *(["console=true"] if vars(arguments).get("console") else [])]


def add_robot_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--robot", metavar="NAME", help="sim (the default), franka, so101, ros2, serial, or your own"
    )
    parser.add_argument(
        "--teleop", metavar="NAME", help="spacemouse, gamepad, keyboard, scripted, or module:function"
    )
    parser.add_argument(
        "--enable-motion", action="store_true", help="arm a real robot at the start, with no button press"
    )


def robot_config(
    arguments: argparse.Namespace, *, base: Mapping[str, Any] | None = None, calibrated_task: bool = False
) -> "Config":
    """For commands that drive a robot and learn nothing."""
    from robotrl.config.compose import compose
    from robotrl.core.specs import flatten_keys
    from robotrl.envs.protocols import IsShown

    flags = [f"{key}={value}" for key in ("robot", "teleop", "seed") if (value := vars(arguments).get(key))]
    refuse_words(arguments, _LEARNING, _FOR_LEARNERS)
    config = compose(
        [*settings_words(arguments), *flags], arguments.config, base=base, calibrated_task=calibrated_task
    )
    robot = config.name("robot")
    if robot != "sim" and "robot.name" not in config.explicit and not config.robot_settings().simulated:
        raise UserError(f"stored settings never choose a real robot. Add --robot {robot} to move this one.")
    # Also that of an arm in a pair.
    for key in flatten_keys({"robot": config.groups["robot"]}):
        if key.endswith("/python") and (word := key.replace("/", ".")) not in config.explicit:
            raise UserError(f"stored settings never choose a program to run. Add {word}=PATH, with your own.")
    config.admit_task()
    config.admit_call()
    if config.options.demos and not isinstance(config.task_settings(), IsShown):
        refuse_words(arguments, ("demos",), _FOR_LEARNERS)
    return config


def refuse_words(arguments: argparse.Namespace, keys: tuple[str, ...], cure: str) -> None:
    """A typed setting that would do nothing is an error. A file may hold the settings of both sides."""
    from robotrl.config.overrides import split_word

    for word in arguments.overrides:
        if split_word(word)[0].partition(".")[0] in keys:
            raise UserError(f"{word} has no effect on this command. {cure}")
