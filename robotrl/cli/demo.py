"""Runs the commands that a user would, each as its own process, and shows them as it goes."""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.signals import Stop, stop_on_signals
from robotrl.launch.jobs import free_port

DEFAULT_RUN = "runs/demo"
DEFAULT_STEPS = 4000
DEMONSTRATIONS = 20
EVALUATION_EPISODES = 50
Child = subprocess.Popen[bytes]
_ROBOT_SIDE = ("task", "robot")
_SHARED = ("seed", "threads", "config_dir")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"defaults: run={DEFAULT_RUN} steps={DEFAULT_STEPS}. The same command resumes."


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.cli.options import refuse_words
    from robotrl.config.compose import compose
    from robotrl.config.overrides import split_word

    refuse_words(arguments, ("demos", "teleop"), "The demo records its own, with the scripted operator.")
    defaults = {"task": "pick_cube", "run": DEFAULT_RUN, "steps": DEFAULT_STEPS}
    config = compose(arguments.overrides, arguments.config, base=defaults)
    if arguments.overrides or arguments.config:
        config.resolved("task", "agent")
    if not config.robot_settings().simulated:
        raise UserError("the demo runs in simulation only. For a real robot, start with `robotrl doctor`.")

    def words(*, robot_side: bool) -> list[str]:
        keys = {word: split_word(word)[0].partition(".")[0] for word in arguments.overrides}
        chosen = [word for word, key in keys.items() if key in _SHARED or (key in _ROBOT_SIDE) == robot_side]
        return chosen + (["--config", arguments.config] if arguments.config else [])

    folder = Path(config.options.run or DEFAULT_RUN).expanduser()
    demos, address, video = folder / "demos", f"127.0.0.1:{free_port()}", folder / "eval.mp4"
    robot = ["--robot", "sim", "--teleop", "scripted", *words(robot_side=True)]
    robot += {f"task={config.name('task')}"} - set(robot)
    own = [f"run={folder}", f"demos={demos}", f"steps={config.options.steps}"]
    learner = list(dict.fromkeys([*words(robot_side=False), *own]))
    started = time.monotonic()
    with stop_on_signals() as stop:
        log.info(f"\n[1/3] recording {DEMONSTRATIONS} scripted demonstrations")
        with _started(["record", "--episodes", DEMONSTRATIONS, "--out", demos, *robot]) as recorder:
            # These take seconds, for which there is now a free core.
            from robotrl.export.exporting import describe as describe_export
            from robotrl.workflows.evaluate import describe as describe_evaluation

            _result(stop, recorder)
        log.info("\n[2/3] training, with a learner process and an actor process")
        with (
            _started(["learner", "--bind", address, *learner]) as training,
            _started(["actor", "--learner", address, "--spool", folder / "spool", *robot]) as acting,
        ):
            _result(stop, training, acting)
        log.info("\n[3/3] exporting, and evaluating with no operator")
        with (
            _started(["export", folder, "--out", folder / "policy.h"]) as exporting,
            _started(["eval", folder, "--episodes", EVALUATION_EPISODES, "--video", video]) as evaluating,
        ):
            exported, evaluation = _result(stop, exporting, evaluating), _result(stop, evaluating)
    seconds = time.monotonic() - started
    if not arguments.json:
        print(f"\n{describe_evaluation(evaluation)}\nvideo: {video}\n{describe_export(exported)}")
        print(f"done in {seconds / 60:.1f} minutes")
    return {
        **evaluation,
        "run": str(folder),
        "video": str(video),
        "header": exported["header"],
        "seconds": seconds,
    }


def _result(stop: Stop, main: Child, beside: Child | None = None) -> dict[str, Any]:
    """Raises if either process fails."""
    assert main.stdout is not None
    while main.poll() is None and not (beside and beside.poll()):
        if stop.wait(0.1):
            raise KeyboardInterrupt
    if stop.is_set():
        raise KeyboardInterrupt
    if main.poll() != 0:
        raise UserError(
            "the demo cannot go on after the error above. Fix it, and run the same command again."
        )
    result: dict[str, Any] = json.load(main.stdout)
    return result


@contextmanager
def _started(words: list[Any]) -> Iterator[Child]:
    texts = list(map(str, words))
    log.info(f"$ robotrl {shlex.join(texts)}")
    # -P keeps the working folder off the import path, as the installed command does.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "robotrl", *texts, "--json"], stdout=subprocess.PIPE
    ) as child:
        try:
            yield child
        finally:
            try:
                # After a Ctrl-C it is already saving, and a second signal would cut that short.
                child.wait(timeout=3)
            except subprocess.TimeoutExpired:
                child.terminate()
