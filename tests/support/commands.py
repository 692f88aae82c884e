"""Runs `robotrl` as a user would, in this process or in its own."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from robotrl.cli.main import main, run_command

ROBOTRL = str(Path(sys.executable).with_name("robotrl"))
# A PYTHONPATH that hides from robotrl what only Linux has.
NOT_LINUX = os.pathsep.join([str(Path(__file__).with_name("not_linux")), str(Path(__file__).parents[1])])
STAMP = ("task=gym", "task.id=support.envs:Stamp-v0")
LAMP = ("task=gym", "task.id=support.envs:Lamp-v0")
TINY = ("agent.hidden=[16,16]", "agent.batch_size=16", "agent.warmup_steps=10", "compile=false")


@dataclass
class Result:
    status: int
    out: str
    err: str


def cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return Result(status, out.getvalue(), err.getvalue())


def succeed(*words):
    result = cli(*words)
    assert result.status == 0, result.err
    return result


def refusal(*words):
    """The one error line of a command that must exit 2."""
    result = cli(*words)
    errors = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert (result.status, len(errors)) == (2, 1), result.err
    return errors[0]


class Process:
    def __init__(self, folder, *words, prefix=(), environment=None):
        self.words = [*prefix, ROBOTRL, *map(str, words)]
        self._folder, self._environment = folder, environment
        self._log = folder / f"{words[0]}-{time.monotonic_ns()}.log"
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.child = subprocess.Popen(
                self.words, cwd=self._folder, env=self._environment, stdout=log, stderr=log
            )

    def kill(self):
        self.child.kill()
        self.child.wait()

    def wait(self):
        return self.child.wait(timeout=180)

    @property
    def output(self):
        return self._log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        print(self.output)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def result_of(*words):
    """What a command prints with --json, without taking this process's stdout away."""
    status, result = run_command(words[0], [*map(str, words[1:]), "--json"])
    assert status == 0, result
    return result


def metrics(run, key):
    """The logged rows that have `key`."""
    return [
        row for line in (run / "metrics.jsonl").read_text().splitlines() if key in (row := json.loads(line))
    ]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"
