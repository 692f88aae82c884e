"""Cloning demonstrations that pass an obstacle on either side, with pauses.

    python benchmarks/two_ways.py --seeds 100 101 102

A point must get round a wall, which it may not touch. The scripted operator thinks before setting off, picks
a side at random, trembles and pauses. With friction, a push under a quarter of the full one moves nothing.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from commands import kept

import robotrl
from robotrl.cli.main import run_command

STEP, WALL_Y, WALL_HALF_WIDTH, GOAL, TOLERANCE = 0.05, (0.3, 0.4), 0.2, np.array([0, 0.8]), 0.06
DEMONSTRATIONS, EPISODES = 50, 100
VARIANTS = {"bc": {}, "bc_trimmed": {}, "flow": {"agent.method": "clone"}}


class TwoWays(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, friction: float) -> None:
        self.friction = friction

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.02, 0.02, 2)
        return np.float32(self.place), {}

    def step(self, action):
        self.place = self.place + STEP * action * (np.linalg.norm(action) > self.friction)
        hit = abs(self.place[0]) < WALL_HALF_WIDTH and WALL_Y[0] < self.place[1] < WALL_Y[1]
        won = bool(np.linalg.norm(self.place - GOAL) < TOLERANCE)
        return np.float32(self.place), float(won), won or hit, False, {"is_success": won}


gymnasium.register("TwoWays-v0", TwoWays, max_episode_steps=150)


def demonstrate(env: gymnasium.Env, writer: robotrl.EpisodeWriter, rng: np.random.Generator) -> None:
    seen, actions, rewards = [env.reset(seed=int(rng.integers(2**31)))[0]], [], []
    side, pause, over = rng.choice([-0.32, 0.32]), rng.integers(3, 12), False
    waypoints = [np.array([side, 0.25]), np.array([side, 0.47]), GOAL]
    while not over:
        if len(waypoints) > 1 and np.linalg.norm(waypoints[0] - seen[-1]) < STEP:
            waypoints.pop(0)
        way, pause = waypoints[0] - seen[-1], max(0, pause - 1) or rng.integers(3, 8) * (rng.random() < 0.05)
        push = 0.8 * way / np.linalg.norm(way) + rng.normal(0, 0.1, 2)
        actions.append(np.float32(push.clip(-1, 1) * (not pause)))
        place, reward, ended, cut, info = env.step(actions[-1])
        seen, rewards, over = [*seen, place], [*rewards, reward], ended or cut
    writer.add(seen, actions, rewards, terminated=ended, success=info["is_success"])


def measure(variant: str, friction: float, seed: int) -> dict:
    env, rng = gymnasium.make("TwoWays-v0", friction=friction), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as name:
        demos, run = Path(name, "demos"), Path(name, "run")
        with robotrl.EpisodeWriter(demos, like=env) as writer:
            for _ in range(DEMONSTRATIONS):
                demonstrate(env, writer, rng)
        if variant == "bc_trimmed":
            run_command(
                "data", ["filter", str(demos), "--trim-pauses", "--out", str(demos := Path(name, "trimmed"))]
            )
        agent = variant.partition("_")[0]
        robotrl.train(env, agent, 0, run, seed=seed, demos=demos, overrides=VARIANTS[variant])
        words = [str(run), "--episodes", str(EPISODES), "--seed", str(seed), "--json"]
        return {"success": run_command("eval", words)[1]["success_rate"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--frictions", type=float, nargs="+", default=[0.25, 0.0])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for friction in arguments.frictions:
            for variant in VARIANTS:
                name = f"two_ways/{variant}-{friction:g}-{seed}"
                print(name, kept(name, partial(measure, variant, friction, seed)), flush=True)
