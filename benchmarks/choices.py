"""CartPole-v1, whose action is a choice, in 20,000 steps with default settings, and then as a C header.

python benchmarks/choices.py rlpd dqn --seeds 100
"""

import argparse
from functools import partial
from pathlib import Path

from commands import kept, robotrl, train


def measure(agent: str, seed: int, runs: Path) -> dict:
    run, starts = runs / f"{agent}-{seed}", ("--episodes", 50, "--seed", seed)
    minutes = train(run, "task=gym", "task.id=CartPole-v1", f"agent={agent}", "steps=20000", f"seed={seed}")
    result = {"cpu_minutes": minutes, "torch": robotrl("eval", run, *starts)["return_mean"]}
    for precision in ("float32", "int8"):
        robotrl("export", run, "--out", header := run / f"{precision}.h", "--precision", precision)
        result[precision] = robotrl("eval", run, "--header", header, *starts)["return_mean"]
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks/choices"))
    arguments = parser.parse_args()
    for agent in arguments.agents:
        for seed in arguments.seeds:
            print(agent, seed, kept(f"choices/{agent}-{seed}", partial(measure, agent, seed, arguments.runs)))
