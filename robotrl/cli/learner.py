import argparse
import dataclasses
import json
import os
from typing import Any

from robotrl.cli.options import add_console_flag, refuse_words, settings_words
from robotrl.core.errors import UserError
from robotrl.core.signals import stop_on_signals
from robotrl.launch.jobs import SETTINGS_VARIABLE
from robotrl.link.address import DEFAULT_ADDRESS, Address

DEFAULT_RUN = "runs/learner"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bind",
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="default %(default)s; beyond loopback, run `robotrl pair` first",
    )
    add_console_flag(parser)
    parser.epilog = "example: robotrl learner agent=rlpd run=runs/pick demos=demos/pick steps=6000"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with stop_on_signals() as stop:
        from robotrl.learning.run_folder import RunFolder
        from robotrl.link.server import Server
        from robotrl.workflows.starting import compose_learning

        refuse_words(
            arguments,
            (
                "task",
                "robot",
                "teleop",
                "planning_ms",
                "classifier",
                "spool_gb",
                "writer_queue_s",
                "resets",
                "alone",
            ),
            "Give it to `robotrl actor`, which runs the task.",
        )
        refuse_words(arguments, ("evaluation",), "A learner has no env. Use `robotrl eval RUN` beside it.")
        # A fleet's learner stores what its actors were given, so that the fleet resumes as a whole.
        of_actors = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))
        words = settings_words(arguments)
        config = compose_learning(words, arguments.config, [of_actors], default_run=DEFAULT_RUN)
        if not config.options.online:
            raise UserError("online=false needs no actors. Use `robotrl train`.")
        folder = str(config.options.run)
        if "teleop" in config.given and not of_actors:
            config = dataclasses.replace(config, groups={**config.groups, "teleop": None})
        config.agent_settings()
        with Server(Address.parse(arguments.bind)) as server, RunFolder(folder) as run_folder:
            from robotrl.workflows.serve import serve_actors

            return {"run": folder, **serve_actors(config, server, run_folder, stop)}
