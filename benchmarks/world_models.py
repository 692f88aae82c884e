"""Trains and evaluates the world models through the `robotrl` command, and writes one result for each run.

    python benchmarks/world_models.py dmc_tdmpc2 dmc_dreamer

Stopped at any point, the same command goes on from there. A result that exists is kept: delete it, and its
folder under --runs, to measure again.
"""

import argparse
import json
import socket
import statistics
import subprocess
from pathlib import Path

from commands import command, logged, robotrl, train

RESULTS = Path(__file__).with_name("results") / "world_models"
FOUR_TASKS = ("cartpole-swingup", "cup-catch", "reacher-easy", "walker-walk")
# Tasks and seeds.
EXPERIMENTS = {
    "dmc_tdmpc2": (FOUR_TASKS, (100, 101)),
    "dmc_dreamer": (FOUR_TASKS, (100, 101)),
    "pixels_tdmpc2": (("cup-catch", "reacher-easy"), (100,)),
    "pixels_dreamer": (("cartpole-balance",), (100,)),
    "pick_cube_tdmpc2": (("pick_cube",), (101,)),
}
EARLY_STEPS = 8000


def evaluate(run: Path, seed: int, episodes: int, *words: str) -> dict:
    return robotrl("eval", run, "--episodes", episodes, "--seed", seed, *words)


def training_returns(run: Path) -> list[int]:
    return [round(row["episode_return"]) for row in logged(run, "episode_return")]


def measure_control(experiment: str, task: str, seed: int, run: Path) -> dict:
    words, result = (f"experiment={experiment}", f"task.id={task}", f"seed={seed}"), {}
    if experiment == "dmc_tdmpc2":
        early = run.with_suffix(".early")
        if not early.exists():
            train(run, *words, f"steps={EARLY_STEPS}")
            ways = {"planner": "compile=true", "prior": "planning_ms=0"}
            returns = {name: evaluate(run, seed, 5, word)["return_mean"] for name, word in ways.items()}
            early.write_text(json.dumps({"steps": EARLY_STEPS, **returns}))
        result["early"] = json.loads(early.read_text())
    result["cpu_minutes"] = train(run, *words)
    return result | {"evaluation": evaluate(run, seed, 10), "training_returns": training_returns(run)}


def measure_pick(experiment: str, seed: int, run: Path) -> dict:
    """With a learner process and an actor process."""
    demos, words = run.with_suffix(".demos"), (f"experiment={experiment}", f"seed={seed}")
    recorded = robotrl("record", "--episodes", 5, "--out", demos, *words)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    actor = command("actor", "--learner", address, "--spool", run.with_suffix(".spool"), *words)
    with subprocess.Popen(actor, stdout=subprocess.DEVNULL) as acting:
        try:
            robotrl("learner", "--bind", address, f"run={run}", f"demos={demos}", *words)
        finally:
            acting.terminate()
    return {
        "demonstrations": recorded,
        "training": robotrl("data", "info", run),
        "evaluation": evaluate(run, seed, 100),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--tasks", nargs="+", help="dm_control ids, in place of the experiment's own")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for folder in (RESULTS, arguments.runs):
        folder.mkdir(parents=True, exist_ok=True)
    for experiment in arguments.experiments:
        (tasks, seeds), returns = EXPERIMENTS[experiment], []
        for task in arguments.tasks or tasks:
            for seed in arguments.seeds or seeds:
                run = arguments.runs / f"{experiment}-{task}-{seed}"
                path = RESULTS / f"{run.name}.json"
                if not path.exists():
                    picks = experiment.startswith("pick_cube")
                    result = (
                        measure_pick(experiment, seed, run)
                        if picks
                        else measure_control(experiment, task, seed, run)
                    )
                    path.write_text(json.dumps({"task": task, "seed": seed, **result}) + "\n")
                returns.append(json.loads(path.read_text())["evaluation"]["return_mean"])
        print(
            f"{experiment}: mean return {statistics.fmean(returns):.2f} over {len(returns)} runs", flush=True
        )


if __name__ == "__main__":
    main()
