"""Times what a new user waits for, with empty caches: a robot's first step, and the whole demo.

    python benchmarks/first_minute.py

Figures are wall seconds, so run it on an idle machine. A first step is timed from starting a learner and an
actor, until the actor reports that step. Caches are emptied before its 20 demonstrations are recorded, which
compiles the robot's controller, and for `cold` again after that.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import RESULTS, command, robotrl

from robotrl.launch.jobs import free_port

CACHES = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR", "MESA_SHADER_CACHE_DIR")
TASKS = {"state": "task=pick_cube", "cold": "task=pick_cube", "cameras": "experiment=peg_insert_lab"}


def empty_caches(folder: Path) -> None:
    os.environ.update({name: tempfile.mkdtemp(dir=folder) for name in CACHES})


def first_step_s(folder: Path, task: str) -> float:
    robot, address = [TASKS[task], "--robot", "sim", "--teleop", "scripted"], f"127.0.0.1:{free_port()}"
    empty_caches(folder)
    robotrl("record", *robot, "--episodes", 20, "--out", folder / "demos")
    if task == "cold":
        empty_caches(folder)
    started = time.monotonic()
    experiment = [TASKS[task]] if TASKS[task].startswith("experiment") else []
    words = *experiment, f"run={folder / 'run'}", f"demos={folder / 'demos'}", "--bind", address
    acting = command("actor", *robot, "--learner", address, "--spool", folder / "spool")
    with (
        subprocess.Popen(command("learner", *words), stdout=subprocess.DEVNULL) as learner,
        subprocess.Popen(acting, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as actor,
    ):
        try:
            while "robot min" not in actor.stderr.readline():
                if learner.poll() is not None or actor.poll() is not None:
                    sys.exit("the learner or the actor ended before a step")
            return time.monotonic() - started
        finally:
            actor.terminate(), learner.terminate(), actor.communicate()


def demo_s(folder: Path) -> float:
    empty_caches(folder)
    started = time.monotonic()
    print(robotrl("demo", f"run={folder / 'demo'}"))
    return time.monotonic() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("waits", nargs="*", default=[*TASKS, "demo"])
    parser.add_argument("--name", default="first-minute", help="of the result file")
    arguments, result = parser.parse_args(), {}
    for wait in arguments.waits:
        with tempfile.TemporaryDirectory() as scratch:
            seconds = demo_s(Path(scratch)) if wait == "demo" else first_step_s(Path(scratch), wait)
        result[wait] = round(seconds, 1)
    print(result)
    (RESULTS / f"{arguments.name}.json").write_text(json.dumps(result) + "\n")
