"""How much closed-loop return an int8 header keeps, and a planner that is distilled into 16 KB.

    python benchmarks/export_returns.py quadrotor pick_cube planner peg_insert

It trains each experiment under --runs, where learning.py keeps them too, and a finished run is not trained
again. Every comparison is on the same starts.
"""

import argparse
import json
import tempfile
from pathlib import Path

from lab import prepare
from learning import RESULTS, robotrl

EXPERIMENTS = {
    "quadrotor": "quadrotor",
    "pick_cube": "pick_cube",
    "planner": "dmc_tdmpc2",
    "peg_insert": "peg_insert_lab",
}
EPISODES = {"quadrotor": 200, "pick_cube": 100, "planner": 10, "peg_insert": 100}
# Under 16 KB, whether that means 16,000 bytes or 16,384.
STUDENT_FLASH_BYTES = 16_000


def train(experiment: str, seed: int, runs: Path) -> Path:
    run, demos = runs / f"{experiment}-{seed}", []
    if experiment == "pick_cube":
        folder = runs / f"demos-{seed}"
        robotrl(
            "record",
            "--teleop",
            "scripted",
            "--episodes",
            20,
            "--out",
            folder,
            "task=pick_cube",
            f"seed={seed}",
        )
        demos = [f"demos={folder}"]
    if experiment == "peg_insert_lab":
        demos = prepare(
            "peg_insert", [f"experiment={experiment}", f"seed={seed}"], seed, runs / f"peg_insert-{seed}"
        )[0]
    robotrl("train", f"experiment={experiment}", f"seed={seed}", f"run={run}", *demos)
    return run


def quantised(run: Path, episodes: int, seed: int, scratch: Path) -> dict:
    header = scratch / "policy.h"

    def evaluate(count: int, *words: object) -> dict:
        return robotrl("eval", run, "--episodes", count, "--seed", seed, "classifier=null", *words)

    result = {
        "export": robotrl("export", run, "--out", header, "--precision", "int8", "--target", "cortex-m4"),
        "torch": evaluate(episodes),
        "int8": evaluate(episodes, "--header", header),
        "one_episode_on_host": evaluate(1, "--header", header),
        "one_episode_in_qemu": evaluate(1, "--header", header, "--target", "cortex-m4"),
    }
    if result["export"]["cameras"]:
        result["onnx"] = robotrl("export", run, "--out", scratch / "policy.onnx") | {"onnx": None}
    return result | {"return_kept": result["int8"]["return_mean"] / result["torch"]["return_mean"]}


def distilled(run: Path, episodes: int, seed: int, scratch: Path) -> dict:
    student, header, prior = scratch / "student", scratch / "student.h", scratch / "prior.h"
    budget, starts = ("--flash", STUDENT_FLASH_BYTES), ("--episodes", episodes, "--seed", seed)
    result = {
        "distill": robotrl("distill", run, "--out", student, *budget, *starts),
        "export": robotrl("export", student, "--out", header, *budget, "--target", "cortex-m4"),
        "header": robotrl("eval", student, "--header", header, *starts),
        "prior_export": robotrl("export", run, "--out", prior),
        "prior": robotrl("eval", run, "--header", prior, *starts),
    }
    del result["distill"]["run"], result["prior_export"]["header"]
    return result | {
        "return_kept": result["header"]["return_mean"] / result["distill"]["teacher"]["return_mean"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--run", type=Path, help="measure this run, and train nothing")
    arguments = parser.parse_args()
    for name in arguments.names:
        run = arguments.run or train(EXPERIMENTS[name], arguments.seed, arguments.runs)
        with tempfile.TemporaryDirectory() as scratch:
            measure = distilled if name == "planner" else quantised
            result = measure(run, EPISODES[name], arguments.seed, Path(scratch))
        del result["export"]["header"]
        result = {"seed": arguments.seed, "training": robotrl("data", "info", run), **result}
        (RESULTS / f"export_{name}-{arguments.seed}.json").write_text(json.dumps(result, indent=2) + "\n")
        print(f"{name}: the header keeps {result['return_kept']:.2%} of the return", flush=True)


if __name__ == "__main__":
    main()
