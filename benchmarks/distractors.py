"""What moving distractors cost each way of learning from pictures.

    python benchmarks/distractors.py tdmpc2 familiar feature_maps reconstruction keypoints repo r2 masked
    python benchmarks/distractors.py tdmpc2 --task cup-catch --distractors 0

A result that exists is kept: delete it, and its folder under --runs, to measure again.
"""

import argparse
from functools import partial
from pathlib import Path

from commands import kept, logged, robotrl, train

STEPS, DISTRACTORS = 24_000, 4
VARIANTS = {
    "tdmpc2": ("experiment=pixels_tdmpc2",),
    "familiar": ("experiment=pixels_tdmpc2", "agent.familiar_colours=true"),
    "feature_maps": ("experiment=pixels_tdmpc2", "agent.keypoints=false"),
    "keypoints": ("experiment=pixels_dreamer", "agent.keypoints=true"),
    **{
        name: ("experiment=pixels_dreamer", f"agent.objective={name}")
        for name in ("reconstruction", "repo", "r2", "masked")
    },
}


def measure(words: tuple[str, ...], seed: int, run: Path) -> dict:
    minutes = train(run, *words, f"seed={seed}")
    evaluation = robotrl("eval", run, "--episodes", 10, "--seed", seed)
    returns = [round(row["episode_return"]) for row in logged(run, "episode_return")]
    return {"cpu_minutes": minutes, "return_mean": evaluation["return_mean"], "training_returns": returns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--task", default="cartpole-balance")
    parser.add_argument("--distractors", type=int, nargs="+", default=[DISTRACTORS])
    parser.add_argument("--steps", type=int, default=STEPS, help="a shorter run under --runs goes on")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    task, steps, seed = arguments.task, arguments.steps, arguments.seed
    for variant in arguments.variants:
        for count in arguments.distractors:
            words = *VARIANTS[variant], f"task.id={task}", f"task.gaps.distractors={count}", f"steps={steps}"
            name = f"{task}/{variant}-{count}-{steps}-{seed}"
            run = arguments.runs / f"distractors-{task}-{variant}-{count}-{seed}"
            result = kept(f"distractors/{name}", partial(measure, words, seed, run))
            print(f"{name}: {result['return_mean']:.0f}", flush=True)


if __name__ == "__main__":
    main()
