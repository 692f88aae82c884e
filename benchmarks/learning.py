"""Trains and evaluates named experiments through the `robotrl` command, and writes one result for each seed.

    python benchmarks/learning.py pick_cube pick_cube_bc pendulum cartpole_swingup

Stopped at any point, the same command goes on from there. A result that exists is kept: delete it, and its
folder under --runs, to measure again.
"""

import argparse
import json
import statistics
from pathlib import Path

from commands import RESULTS, robotrl

EVALUATION_EPISODES = {"pick_cube": 100, "pick_cube_bc": 100, "pendulum": 100, "cartpole_swingup": 10}


def measure(experiment: str, seed: int, runs: Path) -> dict:
    run, result, demos = runs / f"{experiment}-{seed}", {"seed": seed}, []
    if experiment.startswith("pick_cube"):
        folder = runs / f"demos-{seed}"
        words = ("--teleop", "scripted", "--episodes", 20, "--out", folder, "task=pick_cube", f"seed={seed}")
        result["demonstrations"], demos = robotrl("record", *words), [f"demos={folder}"]
    robotrl("train", f"experiment={experiment}", f"seed={seed}", f"run={run}", *demos)
    result["training"] = robotrl("data", "info", run)
    result["evaluation"] = robotrl("eval", run, "--episodes", EVALUATION_EPISODES[experiment], "--seed", seed)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EVALUATION_EPISODES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    RESULTS.mkdir(exist_ok=True)
    for experiment in arguments.experiments:
        returns = []
        for seed in arguments.seeds:
            path = RESULTS / f"{experiment}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(measure(experiment, seed, arguments.runs), indent=2) + "\n")
            returns.append(json.loads(path.read_text())["evaluation"]["return_mean"])
        print(f"{experiment}: mean return {statistics.fmean(returns):.2f}, by seed {returns}", flush=True)


if __name__ == "__main__":
    main()
