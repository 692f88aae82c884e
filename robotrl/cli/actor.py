import argparse
import json
import os
from typing import Any

from robotrl.cli.options import add_console_flag, add_robot_flags, robot_config
from robotrl.core.signals import stop_on_signals
from robotrl.launch.jobs import SETTINGS_VARIABLE
from robotrl.link.address import DEFAULT_ADDRESS, Address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot_flags(parser)
    add_console_flag(parser)
    parser.add_argument("--learner", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default %(default)s")
    parser.add_argument(
        "--spool", metavar="DIR", help="where steps wait for the learner; default spools/TASK-N"
    )
    parser.add_argument(
        "--accept-store",
        action="store_true",
        help="go on although the learner has another run, or an older copy",
    )
    parser.epilog = "example: robotrl actor --robot sim --teleop scripted task=pick_cube steps=6000"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with stop_on_signals() as stop:
        from robotrl.link.connection import keys_for

        from_fleet = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))
        config = robot_config(arguments, base=from_fleet, calibrated_task=not from_fleet)
        address = Address.parse(arguments.learner)
        keys_for(address)
        config.resolved("task", "robot", "teleop")

        if config.name("robot") == "serial":
            from robotrl.workflows.board_actor import act_through_board as act_for_learner
        else:
            from robotrl.workflows.act import act_for_learner

        flags = {"accept_store": arguments.accept_store, "enable_motion": arguments.enable_motion}
        return act_for_learner(config, address, arguments.spool, stop, **flags)
