"""How fast the quadrotor simulator steps on one core, and how closely it follows an independent integration.

Times are CPU time. They include noise, rewards and the resets after each crash, under random actions.
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from robotrl_sim.quadrotor.task import QuadrotorSettings

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.quadrotor import integration_errors

REQUIRED_STEPS_PER_S = 1_000_000
SIZES, ROUNDS, SECONDS = (1, 128, 1024), 7, 0.3


def steps_per_s(size: int) -> float:
    batch, seeds, active = QuadrotorSettings().build_batch(size), itertools.count(), np.ones(size, bool)
    actions = itertools.cycle(np.random.default_rng(0).uniform(-1, 1, (97, size, 4)).astype(np.float32))
    for index in range(size):
        batch.reset(index, next(seeds))
    batch.step(next(actions), active)
    steps, began = 0, time.process_time()
    while time.process_time() - began < SECONDS:
        result = batch.step(next(actions), active)
        for ended in (result.terminated, result.truncated):
            for index in itertools.compress(range(size), ended):
                batch.reset(index, next(seeds))
        steps += size
    return steps / (time.process_time() - began)


def main() -> int:
    # In turns, so that a busy moment of the machine does not fall on one size.
    rounds = [[steps_per_s(size) for size in SIZES] for _ in range(ROUNDS)]
    rates = {}
    for size, found in zip(SIZES, zip(*rounds, strict=True), strict=True):
        rates[size] = statistics.median(found)
        print(f"{size:5} envs: median {rates[size]:,.0f} steps/s ({min(found):,.0f} to {max(found):,.0f})")
    print("largest gap to SciPy's DOP853, over 20 tumbling flights of 0.5 s with randomised vehicles:")
    for name, error in integration_errors(flights=20, steps=50, randomise=0.3).items():
        print(f"  {name:<14}{error:.1e}")
    return 0 if max(rates.values()) >= REQUIRED_STEPS_PER_S else 1


if __name__ == "__main__":
    raise SystemExit(main())
