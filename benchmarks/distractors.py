"""What moving distractors cost each way of learning from pictures, on cartpole-balance.

    python benchmarks/distractors.py tdmpc2 feature_maps reconstruction keypoints repo r2 masked

A result that exists is kept: delete it, and its folder under --runs, to measure again.
"""

import argparse
from functools import partial
from pathlib import Path

from commands import kept, logged, robotrl, train

STEPS, DISTRACTORS = 24_000, 4
VARIANTS = {
    "tdmpc2": ("experiment=pixels_tdmpc2",),
    "feature_maps": ("experiment=pixels_tdmpc2", "agent.keypoints=false"),
    "keypoints": ("experiment=pixels_dreamer", "agent.keypoints=true"),
    **{
        name: ("experiment=pixels_dreamer", f"agent.objective={name}")
        for name in ("reconstruction", "repo", "r2", "masked")
    },
}


def measure(variant: str, distractors: int, seed: int, run: Path) -> dict:
    words = *VARIANTS[variant], f"steps={STEPS}", f"task.gaps.distractors={distractors}", f"seed={seed}"
    minutes, evaluation = train(run, *words), robotrl("eval", run, "--episodes", 10, "--seed", seed)
    returns = [round(row["episode_return"]) for row in logged(run, "episode_return")]
    return {"cpu_minutes": minutes, "return_mean": evaluation["return_mean"], "training_returns": returns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--distractors", type=int, nargs="+", default=[DISTRACTORS])
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for variant in arguments.variants:
        for count in arguments.distractors:
            name = f"{variant}-{count}-{arguments.seed}"
            run = arguments.runs / f"distractors-{name}"
            result = kept(f"distractors/{name}", partial(measure, variant, count, arguments.seed, run))
            print(f"{name}: {result['return_mean']:.0f}", flush=True)


if __name__ == "__main__":
    main()
