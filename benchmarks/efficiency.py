"""How few steps and robot minutes learning takes, and whether each option learns.

    python benchmarks/efficiency.py score hard default more_updates pick_cube options

Stopped at any point, the same command goes on from there. A result that exists is kept: delete it, and its
folder under --runs, to measure again.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from commands import kept, logged, robotrl, train

from robotrl import open_episodes
from robotrl.reports.statistics import with_interval

FOUR_TASKS = ("cartpole-swingup", "cup-catch", "reacher-easy", "walker-walk")
HARD_TASKS = ("walker-run", "quadruped-walk", "finger-turn-hard", "reacher-hard")
MORE_UPDATES = (
    "agent.update_ratio=4",
    "agent.discount=0.95",
    "agent.weight_decay=0.1",
    "agent.entropy_per_action=-1",
)
# The settings, tasks and seeds of each.
SCORES = {
    "score": (("experiment=dmc_few_steps",), FOUR_TASKS, (101, 102, 103, 104)),
    "hard": (("experiment=dmc_few_steps", "steps=50000"), HARD_TASKS, (100, 101)),
    "default": (("task=dmc", "steps=25000"), FOUR_TASKS, (100,)),
    "more_updates": (("task=dmc", "steps=25000", *MORE_UPDATES), FOUR_TASKS, (100,)),
}
OPTIONS = {
    "default": (),
    "simba": ("agent.network=simba",),
    "hl_gauss": ("agent.value_loss=hl_gauss",),
    "droq": ("agent.dropout=0.01",),
    "prioritised": ("agent.priority_exponent=0.6",),
    "gsde": ("agent.exploration=gsde",),
    "sequence": ("agent.sequence=3",),
    "mrq": ("agent=mrq",),
    "tcrl": ("agent=mrq", "agent.consistency=cosine"),
    "unit_weights": ("agent.unit_weights=true",),
    "dr_q": ("agent=mrq", "agent.contrastive=true", "agent.fade_steps=2000"),
    "tdmpc2": ("agent=tdmpc2",),
    "td_mpc_squared": ("agent=tdmpc2", "agent.imitation_weight=0.3"),
    "bmpc": ("agent=tdmpc2", "agent.imitation_weight=1", "agent.value_weight=0"),
    "optimism": ("agent=tdmpc2", "agent.ensemble=4", "agent.optimism=0.1"),
    "dyna": ("agent=tdmpc2", "agent.dyna=true"),
    "cqn": ("agent=cqn",),
    "cqn_as": ("agent=cqn", "agent.sequence=3"),
}


def scored(
    name: str, words: tuple[str, ...], tasks: tuple[str, ...], usual_seeds: tuple[int, ...],
    runs: Path, seeds: list[int] | None, only: list[str] | None,
) -> str:  # fmt: skip
    def measure(task: str, seed: int) -> dict:
        run = runs / f"{name}-{task}-{seed}"
        minutes = train(run, *words, f"task.id={task}", f"seed={seed}")
        evaluation = robotrl("eval", run, "--episodes", 10, "--seed", seed)
        returns = [round(row["episode_return"]) for row in logged(run, "episode_return")]
        return {"cpu_minutes": minutes, "return_mean": evaluation["return_mean"], "training_returns": returns}

    by_task = [
        [
            kept(f"efficiency/{name}-{task}-{seed}", partial(measure, task, seed))["return_mean"]
            for seed in seeds or usual_seeds
        ]
        for task in only or tasks
    ]
    return f"{with_interval(by_task, partial(np.mean, axis=-1))} from {np.round(by_task).tolist()}"


def pick_cube(runs: Path, seeds: list[int] | None, only: list[str] | None) -> str:
    """The defaults, for 1,250 steps: with their resets, that is about 3 robot minutes."""

    def measure(seed: int) -> dict:
        run, demos = runs / f"first-minutes-{seed}", runs / f"demos-{seed}"
        shown = robotrl(
            "record",
            "--teleop",
            "scripted",
            "--episodes",
            20,
            "--out",
            demos,
            "task=pick_cube",
            f"seed={seed}",
        )
        examined = ("evaluation.interval=625", "evaluation.episodes=100", "steps=1250")
        minutes = train(run, "experiment=pick_cube", f"demos={demos}", f"seed={seed}", *examined)
        curve = [
            [round(row["robot_minutes"], 2), row["evaluation_success"]]
            for row in logged(run, "evaluation_success")
        ]
        return {"demonstration_minutes": shown["robot_minutes"], "cpu_minutes": minutes, "curve": curve}

    curves = [
        kept(f"efficiency/pick_cube-{seed}", partial(measure, seed))["curve"]
        for seed in seeds or range(100, 105)
    ]
    reached = [
        next((minutes for minutes, success in curve if success >= 0.9), float("inf")) for curve in curves
    ]
    return f"90% after a median of {statistics.median(reached)} robot minutes, from {curves}"


def options(runs: Path, seeds: list[int] | None, only: list[str] | None) -> str:
    """On the pendulum, eagerly. Jerk is the second difference of the executed actions."""

    def measure(name: str, seed: int) -> dict:
        run, shared = (
            runs / f"option-{name}-{seed}",
            ("compile=false", "agent.update_ratio=1", "agent.batch_size=128"),
        )
        minutes = train(run, "experiment=pendulum", f"seed={seed}", *OPTIONS[name], *shared)
        jerks = [np.diff(episode.actions, 2, axis=0) for episode in open_episodes(run)]
        evaluation = robotrl("eval", run, "--episodes", 50, "--seed", seed)
        jerk = float(np.sqrt(np.mean(np.square(jerks))))
        return {"return_mean": evaluation["return_mean"], "jerk": jerk, "cpu_minutes": minutes}

    pairs = [(name, seed) for name in only or OPTIONS for seed in seeds or [100]]
    return "".join(
        f"\n{n}, seed {s}: {kept(f'efficiency/option-{n}-{s}', partial(measure, n, s))}" for n, s in pairs
    )


def main() -> None:
    parts = {name: partial(scored, name, *case) for name, case in SCORES.items()}
    parts |= {"pick_cube": pick_cube, "options": options}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--only", nargs="+", help="these tasks or options")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"{name}: {parts[name](arguments.runs, arguments.seeds, arguments.only)}", flush=True)


if __name__ == "__main__":
    main()
