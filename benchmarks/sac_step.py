"""Times a whole SAC step (act, env, store, sample, update) beside Stable-Baselines3 and SBX.

    make benchmark

Each library trains on Pendulum-v1 through its ordinary entry point, in a process pinned to one core, with
the same layers, batches of 256 and one update a step. The env itself reads the clock, after a warm-up.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

WARMUP_STEPS = 300
LIBRARIES = ("robotrl", "stable-baselines3", "sbx")


def measure(library: str, width: int, steps: int) -> dict[str, float]:
    import gymnasium

    marks = []

    class Clocked(gymnasium.Wrapper):
        taken = 0

        def step(self, action):
            self.taken += 1
            if self.taken in (WARMUP_STEPS, WARMUP_STEPS + steps):
                marks.append((time.process_time(), time.perf_counter()))
            return super().step(action)

    env, total = Clocked(gymnasium.make("Pendulum-v1")), WARMUP_STEPS + steps
    if library == "robotrl":
        import robotrl

        with tempfile.TemporaryDirectory() as run:
            overrides = {"agent.hidden": [width, width], "compile": True, "device": "cpu"}
            robotrl.train(env, agent="sac", steps=total, run=run, overrides=overrides)
    else:
        import torch

        torch.set_num_threads(1)
        module = __import__(library.replace("-", "_"))
        module.SAC("MlpPolicy", env, policy_kwargs={"net_arch": [width, width]}, device="cpu").learn(total)
    cpu_ms, wall_ms = (1000 * (end - start) / steps for start, end in zip(*marks, strict=True))
    return {"cpu_ms": cpu_ms, "wall_ms": wall_ms}


def in_own_process(python: str, library: str, width: int, steps: int) -> dict[str, float]:
    command = [python, __file__, "--measure", library, "--widths", str(width), "--steps", str(steps)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has both peers")
    parser.add_argument("--widths", type=int, nargs="+", default=[256, 64])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", choices=LIBRARIES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.widths[0], arguments.steps)))
        return
    print(f"median of {arguments.rounds} interleaved rounds of {arguments.steps} steps")
    for width in arguments.widths:
        rounds: dict[str, list[dict[str, float]]] = {library: [] for library in LIBRARIES}
        for _ in range(arguments.rounds):
            for library, results in rounds.items():
                python = sys.executable if library == "robotrl" else arguments.peers
                results.append(in_own_process(python, library, width, arguments.steps))
        ours = statistics.median(result["cpu_ms"] for result in rounds["robotrl"])
        for library, results in rounds.items():
            cpu, wall = (
                statistics.median(result[key] for result in results) for key in ("cpu_ms", "wall_ms")
            )
            print(
                f"2 x {width:<4}{library:<18}{cpu:6.2f} CPU ms {wall:6.2f} wall ms {cpu / ours:5.2f} x ours"
            )


if __name__ == "__main__":
    main()
