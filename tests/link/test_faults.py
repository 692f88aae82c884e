"""A short round of the fault suite, and proof that it can fail. `make faults` runs the long round."""

import json
import subprocess
import sys

import pytest

from support.faults.injections import FAULTS


def suite(*words):
    command = [sys.executable, "-m", "support.faults", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=550)


def test_each_kind_of_fault_loses_repeats_and_reorders_nothing():
    done = suite("--faults", len(FAULTS), "--seed", 1)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["faults"].keys() == FAULTS.keys() and report["stored"] > 500


@pytest.mark.parametrize(
    ("part", "fault", "finding"),
    [
        ("acknowledgement", "torn_checkpoint", "lost steps"),
        ("unique-key", "learner_stopped_in_a_checkpoint", "duplicated steps"),
    ],
)
def test_it_fails_without(part, fault, finding):
    done = suite("--faults", 3, "--only", fault, "--without", part)
    assert done.returncode and f"AssertionError: {finding}" in done.stderr, done.stderr
