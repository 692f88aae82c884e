"""Times a whole SAC step (act, env, store, sample, update) beside Stable-Baselines3, SBX and RLtools.

    make benchmark
    python benchmarks/sac_step.py --device cuda

Each library trains on Pendulum-v1 through its ordinary entry point, in a process pinned to one core, with
the same layers, batches of 256 and one update a step. The env itself reads the clock, after a warm-up.
On a GPU, where nothing is pinned, read the wall time, and give --peers a Python with a CUDA torch.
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
# Ours, by what each changes.
OURS = {
    "robotrl": {},
    "robotrl 2 threads": {"threads": 2},
    "robotrl eager": {"compile": False},
    "robotrl bf16": {"precision": "bf16"},
}
LIBRARIES = {
    "cpu": ("robotrl", "robotrl 2 threads", "stable-baselines3", "sbx", "rltools", "matmul floor"),
    "cuda": ("robotrl", "robotrl bf16", "robotrl eager", "stable-baselines3"),
}
# Hidden-layer products in one step: 8 networks run forward, 3 get both gradients and 2 only their input's.
MATMULS = 8 + 2 * 3 + 2


def measure(library: str, width: int, steps: int, device: str) -> dict[str, float]:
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
    if library in OURS:
        import robotrl

        with tempfile.TemporaryDirectory() as run:
            overrides = {"agent.hidden": [width, width], "compile": True, "device": device, **OURS[library]}
            robotrl.train(env, agent="sac", steps=total, run=run, overrides=overrides)
    elif library == "rltools":
        from rltools import SAC

        sizes = {
            f"{part}_{key}": x
            for part in ("ACTOR", "CRITIC")
            for key, x in (("BATCH_SIZE", 256), ("HIDDEN_DIM", width))
        }
        unit = gymnasium.wrappers.RescaleAction(env, -1, 1)
        state = SAC(lambda: unit, enable_evaluation=False, interface_name=f"w{width}", **sizes).State(0)
        while len(marks) < 2:
            state.step()
    elif library == "matmul floor":
        import torch

        left, right, out = torch.rand(256, width), torch.rand(width, width), torch.empty(256, width)
        for step in range(1, total + 1):
            marks += [(time.process_time(), time.perf_counter())] * (step in (WARMUP_STEPS, total))
            for _ in range(MATMULS):
                torch.mm(left, right, out=out)
    else:
        module = __import__(library.replace("-", "_"))
        module.SAC("MlpPolicy", env, policy_kwargs={"net_arch": [width, width]}, device=device).learn(total)
    cpu_ms, wall_ms = (1000 * (end - start) / steps for start, end in zip(*marks, strict=True))
    return {"cpu_ms": cpu_ms, "wall_ms": wall_ms}


def in_own_process(python: str, library: str, width: int, steps: int, device: str) -> dict[str, float]:
    command = [python, __file__, "--measure", library, "--widths", str(width), "--steps", str(steps)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [*command, "--device", device], env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    return json.loads(done.stdout[done.stdout.rindex('{"cpu_ms"') :].splitlines()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers")
    parser.add_argument("--widths", type=int, nargs="+", default=[256, 64])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=LIBRARIES, default="cpu")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        if arguments.device == "cpu" and "threads" not in arguments.measure:
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps(measure(arguments.measure, arguments.widths[0], arguments.steps, arguments.device)))
        return
    print(f"median of {arguments.rounds} interleaved rounds of {arguments.steps} steps")
    for width in arguments.widths:
        rounds: dict[str, list[dict[str, float]]] = {library: [] for library in LIBRARIES[arguments.device]}
        for _ in range(arguments.rounds):
            for library, results in rounds.items():
                python = sys.executable if library in OURS else arguments.peers
                results.append(in_own_process(python, library, width, arguments.steps, arguments.device))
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
