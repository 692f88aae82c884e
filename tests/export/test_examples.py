"""The examples build around a stateless and a stateful header, and print the policy's actions."""

import io
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.library import library_bytes
from support.exports import STRICT, built, lively_policy

EXAMPLES = Path(__file__).parents[2] / "examples"
# The part of Arduino's API that the sketch uses, with a clock that gains a millisecond on each reading.
ARDUINO = """
#include <iostream>
static struct {
    void begin(long) {}
    template <class T> void print(T value) { std::cout << value; }
    void println(const char *text) { std::cout << text << "\\n"; }
} Serial;
static unsigned long micros() { static unsigned long now = -25000UL; return now += 1000; }
#include "policy/examples/act/act.ino"
int main() { setup(); for (int i = 0; i < 105; i++) loop(); }
"""


@pytest.mark.parametrize(("history", "precision"), [(0, "float32"), (3, "int8")])
@pytest.mark.parametrize("example", ["bare_metal", "arduino"])
def test_an_example_passes_its_self_test_and_acts_ten_times(example, history, precision, tmp_path):
    folder = shutil.copytree(EXAMPLES / "bare_metal", tmp_path / "example")
    _, program, _, build = built(lively_policy("td3", f"agent.action_history={history}"), precision)
    (folder / "policy.h").write_text(build.header)
    command = ["make", "--silent", "--no-print-directory", "run"]
    if example != "bare_metal":
        zipfile.ZipFile(io.BytesIO(library_bytes(program, build.header, "policy"))).extractall(folder)
        (folder / "sketch.cpp").write_text(ARDUINO)
        subprocess.run(
            ["g++", "-std=gnu++11", "-Os", "-Ipolicy/src", *STRICT, "sketch.cpp"], cwd=folder, check=True
        )
        command = ["./a.out"]
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=300,
    )
    first, *lines = done.stdout.splitlines()
    assert (first, len(lines)) == ("self-test passed", 10)
    state = np.zeros((1, program.state_size), np.float32)
    for line in lines:
        outputs = interpret(program, Inputs(np.zeros((1, 5)), state))
        state = outputs.state
        np.testing.assert_allclose([int(word) for word in line.split()], 1000 * outputs.action[0], atol=0.51)
