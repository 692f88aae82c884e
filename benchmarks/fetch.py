"""FetchPush with no demonstrations: the default agent, and Stable-Baselines3's SAC with hindsight replay.

    scripts/setup-lowest-venv && pip install --no-deps stable-baselines3==2.9.2
    .venv-lowest/bin/python benchmarks/fetch.py --seeds 100

Ours runs until it succeeds in 80% of 50 episodes. The peer then runs for as many steps, with its defaults
and the discount, rate and goals of the RL Zoo's settings for Fetch.
"""

import argparse
from functools import partial
from pathlib import Path

from commands import kept, logged, train

ENV, INTERVAL, EPISODES, WANTED = "FetchPush-v4", 5000, 50, 0.8


def ours(seed: int, runs: Path, most: int) -> dict:
    words = "task=gym", f"task.id=gymnasium_robotics:{ENV}", f"seed={seed}"
    scoring = f"evaluation.interval={INTERVAL}", f"evaluation.episodes={EPISODES}"
    for steps in range(2 * INTERVAL, most + 1, 2 * INTERVAL):
        minutes = train(run := runs / f"push-{seed}", *words, *scoring, f"steps={steps}")
        curve = {row["steps"]: row["evaluation_success"] for row in logged(run, "evaluation_success")}
        if max(curve.values()) >= WANTED:
            break
    return {"curve": curve, "cpu_minutes": minutes}


def peer(seed: int, steps: int) -> dict:
    import gymnasium
    import gymnasium_robotics
    import torch
    from stable_baselines3 import SAC, HerReplayBuffer

    gymnasium.register_envs(gymnasium_robotics)
    torch.set_num_threads(1)
    settings = {"gamma": 0.95, "learning_rate": 1e-3, "learning_starts": 1000, "seed": seed}
    model = SAC("MultiInputPolicy", gymnasium.make(ENV), replay_buffer_class=HerReplayBuffer, **settings)
    env, curve = gymnasium.make(ENV), {}

    def succeeds(start: int) -> bool:
        seen, over = env.reset(seed=start)[0], False
        while not over:
            seen, _, _, over, info = env.step(model.predict(seen, deterministic=True)[0])
        return bool(info["is_success"])

    for done in range(INTERVAL, steps + 1, INTERVAL):
        model.learn(INTERVAL, reset_num_timesteps=False)
        curve[done] = sum(map(succeeds, range(EPISODES))) / EPISODES
    return {"curve": curve}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--most", type=int, default=200_000, help="steps")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks/fetch"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        curve = kept(f"fetch/ours-{seed}", partial(ours, seed, arguments.runs, arguments.most))["curve"]
        needed = min(
            (int(steps) for steps, share in curve.items() if share >= WANTED), default=arguments.most
        )
        print(seed, curve, kept(f"fetch/peer-{seed}", partial(peer, seed, needed)), flush=True)
