"""Stored episodes of `LastStepReward-v0`, whose best policy is known."""

import numpy as np

import robotrl
from support.commands import TINY, succeed
from support.envs import LastStepReward

CUE = ("task=gym", "task.id=support.envs:LastStepReward-v0")
SMALL = ("agent.hidden=[32,32]", "agent.batch_size=64", "compile=false")


def cue_data(folder, act, episodes=150, rewarded=True):
    """`act` is given the cue and a random generator."""
    like = folder.with_name(f"{folder.name}-like")
    succeed("train", *CUE, *TINY, "steps=1", f"run={like}")
    env, rng = LastStepReward(), np.random.default_rng(0)
    with robotrl.EpisodeWriter(folder, like=like) as writer:
        for seed in range(episodes):
            states, actions, rewards = [env.reset(seed=seed)[0]], [], []
            for _ in range(3):
                actions.append([act(states[0][1], rng)])
                state, reward, *_ = env.step(actions[-1])
                states.append(state)
                rewards.append(reward)
            writer.add(states, actions, rewards if rewarded else None, terminated=True)
    return folder


def mostly_wrong(cue, rng):
    """Right in 3 episodes of 10, so that its average action is wrong."""
    return cue * rng.uniform(0.4, 1) * rng.choice([1, -1], p=[0.3, 0.7])


def right(cue, rng):
    return cue * rng.uniform(0.5, 0.9)
