"""A stand-in Franka on 127.0.0.1 of its own network namespace. It speaks libfranka's wire protocol."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from robotrl.config.settings import parse_named
from support.namespaces import Namespace

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / ".venv-franka" / "bin" / "python"
# The stand-in and the tests share a busy computer, so only a long silence is a fault.
SETTINGS = {
    "host": "127.0.0.1",
    "realtime_kernel": False,
    "watchdog": {"late_s": 0.5, "silent_s": 3.0, "stale_s": 3.0},
}
OVERRIDES = [
    "writer_queue_s=20",
    "robot.host=127.0.0.1",
    "robot.realtime_kernel=false",
    *(f"robot.watchdog.{key}={value}" for key, value in SETTINGS["watchdog"].items()),
]


def wait_for(condition, what, timeout_s=60.0):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


class StandIn:
    def __init__(self):
        assert PYTHON.exists(), "the stand-in robot is missing: run scripts/setup-franka-standin"
        self.namespace = Namespace()
        self.process = subprocess.Popen(
            self.namespace.command(PYTHON, "-P", Path(__file__).with_name("franka_standin_server.py")),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"PATH": os.environ["PATH"], "MUJOCO_GL": "disable", "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self.ask()

    def ask(self, **changes):
        """The robot's own state, after `changes`. `Robot.answer` in the server lists both."""
        print(json.dumps(changes), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply, "the stand-in robot died: see stderr"
        return SimpleNamespace(**json.loads(reply))

    def open(self, needs=None, **settings):
        """`--robot franka` in this process, with its guard in the namespace. Read-only with no `needs`."""
        robot = parse_named("robot", {"name": "franka", **SETTINGS, **settings}, "robot")
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(sys, "executable", self.namespace.python(folder)),
        ):
            return robot.open(needs) if needs else robot.open_read_only()

    def trace(self, since_s):
        """Rows of the robot's time, the tool's position and its rotation matrix, for each millisecond."""
        return np.array(self.ask(trace_since=since_s).trace)

    def let_pass(self, seconds):
        """Waits by the robot's clock, and returns the trace of that time."""
        start = self.ask().time_s
        wait_for(lambda: self.ask().time_s >= start + seconds, f"{seconds} s on the robot's clock")
        return self.trace(start)

    def travel_m(self, seconds):
        """The furthest that the tool gets from where it is now."""
        positions = self.let_pass(seconds)[:, 1:4]
        return np.linalg.norm(positions - positions[0], axis=1).max()

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.namespace.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
