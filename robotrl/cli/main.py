"""Picks the subcommand, and turns its result or its error into output and an exit status."""

import argparse
import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TextIO

from robotrl.core.errors import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    EXIT_USER_ERROR,
    CheckFailed,
    UserError,
    choices_hint,
)
from robotrl.core.logging import log
from robotrl.core.signals import interrupt_on_sigterm

COMMANDS = {
    "demo": "the whole story in simulation: record, train, evaluate, export",
    "list": "name the tasks, agents, robots, devices, cameras and experiments",
    "settings": "show each setting with its default and meaning",
    "train": "train in one process, reproducibly",
    "learner": "store and train on the steps that actors send",
    "actor": "run a robot or a simulator for a learner",
    "fleet": "run a learner and many simulated actors, here or on Ray",
    "record": "record demonstrations",
    "reward": "learn a reward or a success classifier, check it, or label episodes",
    "eval": "measure a policy unassisted, or compare several",
    "report": "draw runs' learning curves and scores, as one page",
    "imagine": "show a world model's predictions beside the truth",
    "run": "deploy a policy with no learner",
    "serve": "answer other hosts' observations with a policy's actions",
    "export": "write a policy as one C header, or as ONNX",
    "distill": "train a small policy to act like any other, within a flash budget",
    "data": "inspect, repair, convert and filter stored episodes",
    "pair": "set up keys for a link between two hosts",
    "doctor": "check a robot, its devices and the link, moving nothing; or a learner's machine",
    "calibrate": "capture a real task's goal, reset pose and workspace",
    "ros2-sim": "publish the simulator as ROS 2 topics",
    "so101-sim": "serve a simulated SO-101 as a servo bus",
}
# These live with the drivers and world models, which the core reaches only through entry points.
_PLUGGED_IN = ("doctor", "calibrate", "ros2-sim", "so101-sim", "imagine")
_WITHOUT_SETTINGS = ("export", "data", "pair", "reward", "report", "list", "settings", "serve", "so101-sim")
# These compose their settings from the command line alone, with no policy to read first.
_WITH_CFG = ("train", "learner", "fleet", "actor", "record")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if (
            message.startswith("unrecognized")
            and "--robot" in message
            and self.prog.split()[-1] in ("train", "learner")
        ):
            message = "--robot is a flag of `robotrl actor`. For a real robot, run that beside a learner"
        elif message.startswith("unrecognized"):
            message += ". Settings are written as key=value"
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if words[0] == "--version":
        print(import_module("importlib.metadata").version("robotrl"))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A result may hold the user's own text, which the locale may have no bytes for.
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in words and not {"-h", "--help"} & set(words)
    with _reserved_stdout(as_json) as stdout:
        status, result = run_command(words[0], words[1:])
        if as_json:
            print(json.dumps(result or {}), file=stdout)
    return status


def build_parser(name: str) -> argparse.ArgumentParser:
    if name not in COMMANDS:
        raise UserError(f"there is no command {name!r}. {choices_hint(name, COMMANDS)}")
    parser = _Parser(prog=f"robotrl {name}", description=COMMANDS[name], allow_abbrev=False)
    _load(name).add_arguments(parser)
    if name not in _WITHOUT_SETTINGS:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings, such as seed=1")
        parser.add_argument("--config", metavar="FILE", help="your own YAML file of settings")
        parser.add_argument("--config-dir", metavar="DIR", help="your own groups, such as DIR/agent/big.yaml")
    if name in _WITH_CFG:
        parser.add_argument("--cfg", action="store_true", help="print the composed settings, and exit")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def run_command(name: str, words: list[str]) -> tuple[int, dict[str, Any] | None]:
    try:
        with interrupt_on_sigterm():
            arguments = build_parser(name).parse_intermixed_args(words)
            if folder := vars(arguments).get("config_dir"):
                # As a word, it reaches the jobs of a sweep or a fleet like any other setting.
                arguments.overrides.append(f"config_dir={Path(folder).expanduser().resolve()}")
            if vars(arguments).get("cfg"):
                return 0, _load("settings").print_composed(name, arguments)
            result = _load(name).run(arguments)
        return EXIT_FAILED if result and result.get("ok") is False else 0, result
    except KeyboardInterrupt:
        log.info("interrupted")
        return EXIT_INTERRUPTED, {"error": "interrupted"}
    except (UserError, CheckFailed, OSError) as error:
        cure = ". Check the path, its permissions and free space." if isinstance(error, OSError) else ""
        log.error(f"error: {error}{cure}")
        return EXIT_FAILED if isinstance(error, CheckFailed) else EXIT_USER_ERROR, {"error": str(error)}


def _load(name: str) -> Any:
    if name in _PLUGGED_IN:
        return import_module("robotrl.core.registry").load("command", name)
    return import_module(f"robotrl.cli.{name}")


def _overview() -> str:
    listing = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return f"usage: robotrl COMMAND [options] [key=value ...]\n\n{listing}\n\nEach command takes --help."


@contextmanager
def _reserved_stdout(reserve: bool) -> Iterator[TextIO]:
    """While reserved, whatever an env, a C library or a child process prints goes to stderr."""
    if not reserve:
        yield sys.stdout
        return
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as reserved:
        os.dup2(2, 1)
        yield reserved
