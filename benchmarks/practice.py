"""Practice with no resets: the racing car, and the reset curriculum against plain turns.

    python benchmarks/practice.py kidney hairpin
    python benchmarks/practice.py curriculum turns --seeds 100 101 102 103

A result that exists is kept: delete it, and its folder under --runs, to measure again.
"""

import argparse
from functools import partial
from pathlib import Path

from commands import kept, logged, robotrl, train


def race(circuit: str, seed: int, run: Path) -> dict:
    words, lap = ("experiment=race", f"task.circuit={circuit}", f"seed={seed}"), run.with_suffix(".lap")
    shown = robotrl("record", "--teleop", "scripted", "--episodes", 1, "--out", lap, *words)
    minutes = train(run, *words, f"demos={lap}")
    return {
        "lap_s": 60 * shown["robot_minutes"],
        "training": robotrl("data", "info", run),
        "evaluation": robotrl("eval", run, "--episodes", 50, "--seed", seed),
        "cpu_minutes": minutes,
    }


def maze(resets: str, seed: int, run: Path) -> dict:
    examined = ("evaluation.interval=1000", "evaluation.episodes=10")
    minutes = train(run, "experiment=maze", f"resets={resets}", f"seed={seed}", *examined)
    return {
        "curve": [[row["steps"], row["evaluation_success"]] for row in logged(run, "evaluation_success")],
        "training": robotrl("data", "info", run),
        "evaluation": robotrl("eval", run, "--episodes", 50, "--seed", seed),
        "cpu_minutes": minutes,
    }


def main() -> None:
    cases = {"kidney": race, "hairpin": race, "curriculum": maze, "turns": maze}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for case in arguments.cases:
            run = arguments.runs / f"practice-{case}-{seed}"
            result = kept(f"practice/{case}-{seed}", partial(cases[case], case, seed, run))
            print(f"{case}, seed {seed}: {result['evaluation']['success_rate']:.0%}", flush=True)


if __name__ == "__main__":
    main()
