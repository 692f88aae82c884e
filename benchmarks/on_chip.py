"""Learning with a microcontroller, on the pendulum: on the chip itself, and over a noisy serial line.

    PYTHONPATH=tests python benchmarks/on_chip.py td3 serial
    PYTHONPATH=tests python benchmarks/on_chip.py stream_ac --seeds 103 104 105

A result that exists is kept: delete it to measure again.
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from commands import command, kept, robotrl

from robotrl import open_episodes
from support.boards import EXAMPLE, NoisyBoard, firmware, lost_steps
from support.commands import free_address

PENDULUM = ("task=gym", "task.id=Pendulum-v1")
# The settings of each, and its episodes of 200 steps.
LEARNERS = {
    "td3": (("experiment=pendulum_on_chip",), 50),
    "stream_ac": ((*PENDULUM, "agent=stream_ac", "steps=0"), 1500),
}
HEAVIER = 1.5
SERIAL_STEPS = 6000


def on_the_chip(name: str, seed: int, folder: Path) -> dict:
    """A step is measured in QEMU. The same header then learns on this host, which is far quicker."""
    words, episodes = LEARNERS[name]
    robotrl("train", *words, f"seed={seed}", f"run={folder / 'run'}")
    result = robotrl(
        "export", folder / "run", "--learn", "--target", "cortex-m4", "--out", folder / "learner.h"
    )
    source, library = Path(__file__).with_suffix(".c"), folder / "learner.so"
    subprocess.run(
        ["gcc", "-O3", "-shared", "-fPIC", f"-I{folder}", f"-I{EXAMPLE}", source, "-o", library, "-lm"],
        check=True,
    )
    chip, mass = ctypes.CDLL(str(library)), ctypes.c_float
    chip.evaluate.restype = ctypes.c_float
    chip.start(seed)
    chip.learn(episodes, mass(1))
    result |= {"header": None, "steps": 200 * episodes, "return": chip.evaluate(mass(1))}
    result["frozen"] = chip.evaluate(mass(HEAVIER))
    chip.learn(episodes, mass(HEAVIER))
    return result | {"adapted": chip.evaluate(mass(HEAVIER))}


def over_a_line(seed: int, folder: Path) -> dict:
    address, run, began = free_address(), folder / "run", time.monotonic()
    learner = command("learner", "--bind", address, f"run={run}", f"steps={SERIAL_STEPS}", f"seed={seed}")
    with (
        NoisyBoard(firmware(folder / "firmware", emulated=True), corrupted=0.01) as board,
        subprocess.Popen(learner, stdout=subprocess.PIPE) as learning,
    ):
        try:
            words = (
                "--robot=serial",
                f"robot.port={board.port}",
                "--enable-motion",
                "--spool",
                folder / "spool",
            )
            acted = robotrl("actor", "--learner", address, *words, *PENDULUM)
            learned = json.loads(learning.communicate(timeout=600)[0])
        finally:
            learning.terminate()
    return {
        "actor": acted,
        "learner": learned,
        "minutes": round((time.monotonic() - began) / 60, 1),
        "lost_steps": lost_steps(board, open_episodes(run)),
        "return": robotrl("eval", run, "--episodes", 100, "--seed", seed)["return_mean"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=[*LEARNERS, "serial"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                measure = over_a_line if name == "serial" else partial(on_the_chip, name)
                print(
                    name,
                    seed,
                    kept(f"on_chip/{name}-{seed}", partial(measure, seed, Path(folder))),
                    flush=True,
                )


if __name__ == "__main__":
    main()
