"""Learning under a lab's conditions, through the `robotrl` command.

    python benchmarks/lab.py pick_cube:default peg_insert:default --seeds 100 101 102

Stopped at any point, the same command goes on from there, and a result that exists is kept. Each final
evaluation is unassisted, over 100 episodes, behind the default guard, and judged by the simulator's truth.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from commands import robotrl

RESULTS = Path(__file__).with_name("results") / "lab"
# With its recordings, this many steps of `peg_insert` take about 10 robot minutes.
EARLY_STEPS = 3500
# What `rlpd` does with each part of the recipe taken out.
WITHOUT = {
    "no_smooth_noise": ["agent.exploration=gaussian"],
    "no_strong_cloning": ["agent.cloning_error=squared", "agent.cloning_weight=0.3"],
    "no_skipped_hesitation": ["agent.skip_hesitation=false"],
    "no_force_cost": ["agent.soft_force_n=null"],
    "no_goal_prediction": ["agent.predict_goal=null"],
}
EXPERIMENTS = {"pick_cube": "pick_cube_lab", "peg_insert": "peg_insert_lab", "so101_pick": "so101_pick"}
WITH_CURVES = ("default", "no_takeovers", "slow_operator", "no_recipe")
VARIANTS = {
    "default": [],
    "no_takeovers": ["teleop=null"],
    "slow_operator": [],
    "bc": ["agent=bc", "agent.batch_size=64", "teleop=null", "steps=0"],
    "no_recipe": [word for words in WITHOUT.values() for word in words],
    "q_filter": ["agent.clone_if_better=true"],
    "recovery": ["agent.force_method=recovery"],
    "ibrl": ["agent.ibrl=true"],
    "actor_dropout": ["agent.actor_dropout=0.5"],
    "tdmpc2": ["agent=tdmpc2"],
    "chunks": ["agent.sequence=4"],
    **WITHOUT,
}


def prepare(task: str, words: list[str], seed: int, folder: Path) -> tuple[list[str], dict[str, Any]]:
    """Records what training needs. Returns the words that name it, and what it cost."""
    demos, misses, reward = folder / "demos", folder / "misses", folder / "reward"
    linger = ["--linger", 5] if task == "peg_insert" else []
    spent = {"demonstrations": robotrl("record", "--episodes", 20, *linger, "--out", demos, *words)}
    if task != "peg_insert":
        return [f"demos={demos}"], spent
    failing = ("teleop.miss_m=0.02", "task.episode_steps=40", f"seed={seed + 1000}")
    spent["misses"] = robotrl("record", "--episodes", 10, "--out", misses, *words, *failing)
    if not (reward / "report.json").exists():
        robotrl("reward", "train", demos, misses, "--out", reward, "--seed", seed)
    return [f"demos={demos}", f"classifier={reward}"], spent


def measure(task: str, variant: str, seed: int, runs: Path, extra: list[str]) -> dict[str, Any]:
    slow = variant == "slow_operator"
    words = [f"experiment={EXPERIMENTS[task]}", f"seed={seed}", *["teleop.delay_s=0.6"] * slow]
    inputs, spent = prepare(task, words, seed, runs / f"{task}{'-slow' * slow}-{seed}")
    if task == "pick_cube" and variant in WITH_CURVES:
        inputs += ["evaluation.interval=1000", "evaluation.episodes=100"]
    run = runs / f"{task}-{variant}-{seed}"
    training = (*words, *inputs, *VARIANTS[variant], f"compile={variant != 'bc'}", *extra, f"run={run}")

    def scored() -> dict[str, Any]:
        evaluation = robotrl("eval", run, "--episodes", 100, "--seed", seed, "classifier=null")
        return {"training": robotrl("data", "info", run), "evaluation": evaluation}

    if task == "peg_insert" and variant in ("default", "tdmpc2"):
        if not (early := run.with_suffix(".json")).exists():
            robotrl("train", *training, f"steps={EARLY_STEPS}")
            early.write_text(json.dumps(scored()))
        spent["early"] = json.loads(early.read_text())
    robotrl("train", *training)
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    curve = {row["steps"]: row["evaluation_success"] for row in rows if "evaluation_success" in row}
    return {"seed": seed, **spent, "curve": curve, **scored()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="TASK:VARIANT", help=f"variants: {', '.join(VARIANTS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks/lab"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value", help="for tuning")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    for task, variant in (case.split(":") for case in arguments.cases):
        for seed in arguments.seeds:
            path = arguments.results / f"{task}-{variant}-{seed}.json"
            if not path.exists():
                result = measure(task, variant, seed, arguments.runs, arguments.set)
                path.write_text(json.dumps(result) + "\n")
            final = json.loads(path.read_text())["evaluation"]
            print(f"{path.stem}: {final['success_rate']:.0%}, {final['protective_stops']} stops", flush=True)


if __name__ == "__main__":
    main()
