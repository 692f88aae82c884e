import argparse
from typing import Any

from robotrl.cli import eval as evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    evaluation.add_policy_arguments(parser, episodes=None)
    parser.add_argument("--out", metavar="DIR", help="add the episodes to this folder, for a later demos=DIR")
    parser.add_argument(
        "--goal",
        action="append",
        metavar="[CAMERA=]PICTURE",
        help="after reward=explore: plan toward this, or a recording's last frames; one for each camera",
    )
    parser.epilog = "Runs until it is stopped, or for --episodes or steps=N."


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    evaluation.find_policy_word(arguments)
    return evaluation.run_one(arguments, "run")
