"""Times a whole SAC step with two cameras, beside Stable-Baselines3 and the step's products alone.

    python benchmarks/camera_step.py
    python benchmarks/camera_step.py --device cuda

The task is Pendulum-v1 with two pictures of noise. Both libraries have the small encoder, shared by actor and
critics, two layers of 256, batches of 64 and one update a step. Only robotrl also shifts the pictures.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from torch import nn

LIBRARIES = ("robotrl", "stable-baselines3", "floor")
CAMERAS, BATCH, FEATURES, WARMUP_STEPS = ("wrist", "side"), 64, 64, 130
CONVOLUTIONS = ((3, 16, 4, 4, 0), (16, 32, 3, 2, 1), (32, 32, 3, 2, 1))


class Filmed(gymnasium.ObservationWrapper):
    """Reads the clock itself, after a warm-up."""

    def __init__(self, side: int, steps: int) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))
        picture = Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = Dict(state=self.env.observation_space, **dict.fromkeys(CAMERAS, picture))
        self.frames = np.random.default_rng(0).integers(256, size=(64, 2, side, side, 3), dtype=np.uint8)
        self.taken, self.steps, self.marks = 0, steps, []

    def observation(self, state):
        return {"state": state, **dict(zip(CAMERAS, self.frames[self.taken % 64], strict=True))}

    def step(self, action):
        self.taken += 1
        if self.taken in (WARMUP_STEPS, WARMUP_STEPS + self.steps):
            self.marks.append(time.perf_counter())
        return super().step(action)


def train_peer(env: Filmed, side: int, total: int, device: str) -> None:
    from stable_baselines3 import SAC
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    def encoder() -> nn.Module:
        layers = [layer for sizes in CONVOLUTIONS for layer in (nn.Conv2d(*sizes), nn.ReLU())]
        last = nn.Linear(32 * (side // 16) ** 2, FEATURES), nn.LayerNorm(FEATURES, elementwise_affine=False)
        return nn.Sequential(*layers, nn.Flatten(), *last, nn.Tanh())

    class Small(BaseFeaturesExtractor):
        def __init__(self, space: Dict) -> None:
            super().__init__(space, 3 + FEATURES * len(CAMERAS))
            self.encoders = nn.ModuleDict({key: encoder() for key in CAMERAS})

        def forward(self, seen: dict[str, torch.Tensor]) -> torch.Tensor:
            return torch.cat([seen["state"], *(self.encoders[key](seen[key]) for key in CAMERAS)], 1)

    policy = {"net_arch": [256, 256], "features_extractor_class": Small, "share_features_extractor": True}
    sizes = {"batch_size": BATCH, "buffer_size": total}
    SAC("MultiInputPolicy", env, policy_kwargs=policy, device=device, **sizes).learn(total)


def step_ms(library: str, side: int, steps: int, device: str) -> float:
    env, total = Filmed(side, steps), WARMUP_STEPS + steps
    if library == "floor":
        import floors

        from robotrl.learning.synthetic import synthetic_task

        spec = synthetic_task(len(CAMERAS), side, numbers=3, actions=1)
        run = floors.floor(floors.build(["agent=sac", f"agent.batch_size={BATCH}"], spec, compiled=False))
        run()
        return floors.cpu_ms(run, steps // floors.UPDATES)
    if library == "robotrl":
        import robotrl

        with tempfile.TemporaryDirectory() as run:
            overrides = {"agent.batch_size": BATCH, "compile": True, "device": device}
            robotrl.train(env, agent="sac", steps=total, run=run, overrides=overrides)
    else:
        train_peer(env, side, total, device)
    return 1000 * (env.marks[1] - env.marks[0]) / steps


def in_own_process(library: str, side: int, arguments: argparse.Namespace) -> float:
    python = arguments.peers if library == "stable-baselines3" else sys.executable
    words = ["--measure", library, "--sides", side, "--steps", arguments.steps, "--device", arguments.device]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    done = subprocess.run(
        [python, __file__, *map(str, words)], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers")
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        if arguments.device == "cpu":
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(step_ms(arguments.measure, arguments.sides[0], arguments.steps, arguments.device))
        return
    libraries = LIBRARIES if arguments.device == "cpu" else LIBRARIES[:2]
    for side in arguments.sides:
        rounds = [[in_own_process(x, side, arguments) for x in libraries] for _ in range(arguments.rounds)]
        medians = (round(statistics.median(times), 2) for times in zip(*rounds, strict=True))
        print(side, result := dict(zip(libraries, medians, strict=True)))
        path = Path(__file__).with_name("results") / f"camera-step-{arguments.device}-{side}.json"
        path.write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
