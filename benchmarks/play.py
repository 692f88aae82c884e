"""Play on `push_cube` from cameras with no reward, and then goal pictures and fine-tuning from that play.

    python benchmarks/play.py goals finetuning with_operator

Stopped at any point, the same command goes on from there. A result that exists is kept: delete it, and its
folder under --runs, to measure again.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from commands import kept, logged, robotrl, train

from robotrl.config.compose import compose
from robotrl.policies.folder import read_policy
from robotrl_controllers.poses import Pose

TASK = ("task=push_cube", "task.pixels=true")
PLAY_STEPS = 8500  # with their resets, under 20 robot minutes
NEAR_M = 0.03
SCORED_EVERY = 1000


def played(runs: Path, seed: int) -> Path:
    run = runs / f"play-{seed}"
    train(run, *TASK, "reward=explore", f"steps={PLAY_STEPS}", f"seed={seed}")
    return run


def goal_picture(env, seed: int) -> np.ndarray:
    """The side camera's view of that episode's start, with the cube set down on its target."""
    env.reset(seed)
    height = env.robot.object_pose("cube").position[2]
    env.robot.place_object("cube", Pose.of([*env.robot.object_pose("target").position[:2], height]))
    return env.preview()["side"]


def seek_goals(run: Path, episodes: int, seed: int) -> dict:
    """Each episode has its own picture, so this calls the policy as `robotrl run --goal` would."""
    torch.set_num_threads(1)
    config, rng = compose(TASK), np.random.default_rng(seed)
    env, policy = config.task_settings().build(config.robot_settings()), None
    distances, stops = [], 0
    for start in rng.integers(2**31, size=episodes).tolist():
        pictures = {"side": goal_picture(env, start)}
        if policy is None:
            policy = read_policy(run).policy.toward(pictures)
            policy.prepare(torch.device("cpu"), compiled=True)
        policy.aim(pictures)
        observation, state, over = env.reset(start), policy.initial_state(1), False
        action = np.zeros((1, env.spec.action_size), np.float32)
        while not over:
            seen = {key: value[None] for key, value in observation.items()}
            action, state = policy.step(seen, action, state, explore=False, rng=rng)
            result = env.step(env.spec.action.to_env_units(action)[0])
            observation, over = result.observation, result.terminated or result.truncated
        distances.append(round(float(np.linalg.norm(observation["target_offset"])), 4))
        stops += result.protective_stop
    env.close()
    near = float(np.mean(np.array(distances) < NEAR_M))
    return {"near": near, "protective_stops": stops, "distances_m": distances}


def goals(runs: Path, seed: int) -> dict:
    run = played(runs, seed)
    return {"play": robotrl("data", "info", run), **seek_goals(run, 50, seed)}


def both_starts(runs: Path, seed: int, demonstrations: int, *more: str) -> dict:
    """Both get the same scripted demonstrations, and only a success is rewarded."""
    demos, curves = runs / f"push-demos-{demonstrations}-{seed}", {}
    robotrl(
        "record", "--teleop", "scripted", "--episodes", demonstrations, "--out", demos, *TASK, f"seed={seed}"
    )
    words = (*TASK, "agent=tdmpc2", f"demos={demos}", f"seed={seed}", *more)
    scored = (f"evaluation.interval={SCORED_EVERY}", "evaluation.episodes=20")
    for name, start in {"from_play": [f"init={played(runs, seed)}"], "fresh": []}.items():
        train(run := runs / f"push-{name}-{demonstrations}-{seed}", *words, *scored, *start)
        curves[name] = {row["steps"]: row["evaluation_success"] for row in logged(run, "evaluation_success")}
    return curves


def finetuning(runs: Path, seed: int) -> dict:
    return both_starts(runs, seed, 5, "steps=4000")


def with_operator(runs: Path, seed: int) -> dict:
    return both_starts(runs, seed, 20, "steps=8000", "teleop=scripted")


def main() -> None:
    parts = {part.__name__: part for part in (goals, finetuning, with_operator)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        for seed in arguments.seeds:
            print(kept(f"play/{name}-{seed}", partial(parts[name], arguments.runs, seed)), flush=True)


if __name__ == "__main__":
    main()
