"""Trains `experiment=quadrotor` through the `robotrl` command, times it, and flies each policy.

Writes one result for each seed. A result that exists is kept: delete it to measure again.
"""

import argparse
import json
import resource
import shutil
import tempfile
from pathlib import Path

from learning import RESULTS, robotrl

HOVER_EPISODES, EIGHT_EPISODES = 200, 10
PERIODS_S = (15, 5.5, 3.5)
REQUIRED_SUCCESS, ALLOWED_CPU_S = 0.9, 120


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(seed: int, run: Path) -> dict:
    # Just past the warm-up, to fill the compile caches.
    with tempfile.TemporaryDirectory() as scratch:
        robotrl("train", "experiment=quadrotor", "steps=5100", "compile=true", f"run={scratch}")
    # A resumed run would be timed for only a part of its steps.
    shutil.rmtree(run, ignore_errors=True)
    began = children_cpu_s()
    trained = robotrl("train", "experiment=quadrotor", f"seed={seed}", f"run={run}")
    result = {"seed": seed, "steps": trained["steps"], "updates": trained["updates"]}
    result["cpu_s"] = round(children_cpu_s() - began, 1)
    result["hover"] = robotrl("eval", run, "--episodes", HOVER_EPISODES, "--seed", seed)
    eight = ("eval", run, "--episodes", EIGHT_EPISODES, "--seed", seed, "task.trajectory=figure_eight")
    return result | {
        f"eight in {period} s": robotrl(*eight, f"task.period_s={period}") for period in PERIODS_S
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments, passed = parser.parse_args(), True
    for seed in arguments.seeds:
        path = RESULTS / f"quadrotor-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(seed, arguments.runs / path.stem), indent=2) + "\n")
        result = json.loads(path.read_text())
        print(f"seed {seed}: {result['steps']:,} steps in {result['cpu_s']} s of CPU")
        for name, flown in result.items():
            if isinstance(flown, dict):
                error = flown["measures"]["position_rmse_m"]
                print(
                    f"  {name:<16}{flown['success_rate']:6.1%} lasted"
                    + (f", error {error:.3f} m" if error else "")
                )
        passed &= result["hover"]["success_rate"] >= REQUIRED_SUCCESS and result["cpu_s"] <= ALLOWED_CPU_S
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
