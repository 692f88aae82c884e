import argparse
from pathlib import Path
from typing import Any

from robotrl.cli.options import add_robot_flags, positive, refuse_words, robot_config
from robotrl.errors import UserError
from robotrl.signals import stop_on_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot_flags(parser)
    parser.add_argument(
        "--episodes", type=positive, default=20, metavar="N", help="in all; default %(default)s"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the same command adds what is missing")
    parser.epilog = (
        "example: robotrl record --robot sim --teleop scripted --episodes 20 --out demos/pick task=pick_cube"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with stop_on_signals() as stop:
        from robotrl.acting.recording import record

        refuse_words(arguments, ("steps",), "Use --episodes.")
        config = robot_config(arguments, calibrated_task=True)
        if config.name("teleop") is None:
            raise UserError(
                "recording needs an operator. Pass --teleop spacemouse, gamepad, keyboard or scripted."
            )
        folder = Path(arguments.out).expanduser()
        result = record(config, arguments.episodes, folder, stop, enable_motion=arguments.enable_motion)
    if not arguments.json:
        print(
            f"{folder}: {result['episodes']} episodes ({result['successful_episodes']} successful), "
            f"{result['steps']} steps"
        )
    return result
