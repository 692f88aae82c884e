import argparse
import re
from functools import partial
from typing import Any

from robotrl.cli.options import add_console_flag, positive, refuse_words, settings_words
from robotrl.core.errors import UserError
from robotrl.core.logging import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in seed=0,1,2")
    parser.add_argument("--jobs", type=positive, metavar="N", help="of a sweep at once; default one a core")
    parser.add_argument("--ray", metavar="ADDRESS", help="run a sweep on this Ray cluster, or on `auto`")
    add_console_flag(parser)
    parser.epilog = (
        "example: robotrl train task=gym task.id=Pendulum-v1 agent=rlpd steps=5000 seed=0 run=runs/p"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.launch.sweep import is_launcher_word, sweep
    from robotrl.workflows.starting import compose_learning

    words = settings_words(arguments)
    if arguments.multirun:
        return {"runs": sweep(words, arguments.config, arguments.ray, arguments.jobs)}
    if arguments.ray or arguments.jobs or any(map(is_launcher_word, words)):
        raise UserError("--ray, --jobs and Hydra's launchers run a sweep. Add -m.")
    refuse_words(arguments, ("max_staleness", "spool_gb", "writer_queue_s"), "`train` has no link.")
    settings = partial(compose_learning, words, arguments.config)
    try:
        settings().resolved("task", "agent", "robot", "teleop")
    except UserError as error:
        if any(re.fullmatch(r"[^=]+=[\w.\-]+(,[\w.\-]+)+", word) for word in arguments.overrides):
            raise UserError(f"{error} To sweep over several values, add -m.") from None
        raise
    from robotrl.workflows.train import train_with

    result = train_with(settings)
    log.info(f"saved {result.path}")
    limit = {"limit": result.limit} if result.limit else {}
    return {"run": str(result.path), "steps": result.steps, "updates": result.updates, **limit}
