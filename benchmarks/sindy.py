"""Trains `sindy` and the default agent for 1,000 steps on small tasks, and scores each over 10 episodes.

python benchmarks/sindy.py Pendulum-v1 --seeds 100 101 102
"""

import argparse
import tempfile
from functools import partial

from commands import kept, robotrl

STEPS = 1000


def measure(task: str, agent: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as run:
        robotrl(
            "train",
            f"agent={agent}",
            "task=gym",
            f"task.id={task}",
            f"steps={STEPS}",
            f"seed={seed}",
            f"run={run}",
        )
        result = {"evaluation": robotrl("eval", run, "--episodes", 10)}
        if agent == "sindy":
            result["equations"] = robotrl("imagine", run, "--episodes", 1)["equations"]
        return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for agent in ("sindy", "rlpd"):
            for seed in arguments.seeds:
                result = kept(f"sindy/{task}-{agent}-{seed}", partial(measure, task, agent, seed))
                print(task, agent, seed, result["evaluation"]["return_mean"])
