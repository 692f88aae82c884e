import argparse
from pathlib import Path
from typing import Any

from robotrl.cli.options import add_console_flag, add_robot_flags, positive, refuse_words, robot_config, whole
from robotrl.core.errors import UserError
from robotrl.core.signals import stop_on_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot_flags(parser)
    add_console_flag(parser)
    parser.add_argument(
        "--episodes", type=positive, default=20, metavar="N", help="in all; default %(default)s"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the same command adds what is missing")
    parser.add_argument(
        "--linger",
        type=whole,
        default=0,
        metavar="N",
        help="go on for N steps after a success, for a classifier to learn from",
    )
    parser.epilog = (
        "example: robotrl record --robot sim --teleop scripted --episodes 20 --out demos/pick task=pick_cube"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with stop_on_signals() as stop:
        from robotrl.workflows.record import record

        refuse_words(arguments, ("steps",), "Use --episodes.")
        refuse_words(arguments, ("base",), "Record without it. Training runs the base on the demonstrations.")
        config = robot_config(arguments, calibrated_task=True)
        if config.name("teleop") is None and not config.options.serves_console:
            raise UserError(
                "recording needs an operator. Pass --teleop spacemouse, gamepad, keyboard, scripted or "
                "module:function, or --console."
            )
        folder = Path(arguments.out).expanduser()
        flags = {"enable_motion": arguments.enable_motion, "linger": arguments.linger}
        result = record(config, arguments.episodes, folder, stop, **flags)
    if not arguments.json:
        print(
            f"{folder}: {result['episodes']} episodes ({result['successful_episodes']} successful), "
            f"{result['steps']} steps"
        )
    return result
