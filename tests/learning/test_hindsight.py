"""Goals are relabelled with the env's own reward."""

import numpy as np
import pytest

import robotrl
from robotrl.core.batch import Sampling
from robotrl.replay.buffer import Replay
from robotrl.replay.hindsight import Hindsight
from robotrl.storage.records import Codec, Start, Step, pack_action
from robotrl_sim.gym import GymEnv
from support.commands import result_of, succeed
from support.spaces import Walker


def filled(walker):
    """Every other episode heads for its goal."""
    env, rng = GymEnv(walker), np.random.default_rng(0)
    replay, codec = Replay(env.spec, 1000, hindsight=Hindsight(env.spec, 0.8)), Codec(env.spec)
    for episode in range(20):
        replay.add(bytes([episode]), 0, Start(codec.pack(env.reset(episode)), "online"))
        for position in range(1, 11):
            action = (5 * (walker.goal - walker.place)).clip(-1, 1) if episode % 2 else rng.uniform(-1, 1, 3)
            result = env.step(action)
            step = Step(codec.pack(result.observation), pack_action(action), result.reward, result.terminated)
            replay.add(bytes([episode]), position, step)
            if result.terminated:
                break
    return replay.sample(Sampling(2000, 3), rng)


@pytest.mark.parametrize(
    ("reward", "ends"), [("sparse", False), ("sparse", True), ("box", False), ("dense", False)]
)
def test_each_step_has_the_reward_and_the_ending_that_the_env_gives_for_its_new_goal(reward, ends):
    batch = filled(walker := Walker(reward, ends))
    achieved, desired = np.split(batch.state.numpy(), 2, axis=-1)
    expected, valid = walker.compute_reward(achieved[:, 1:], desired[:, 1:], None), batch.valid.numpy()
    assert (desired == desired[:, :1]).all()
    assert batch.rewards.numpy() == pytest.approx(expected * valid, abs=0.005)
    assert np.array_equal(batch.terminated, (expected == 0) * valid * ends)
    assert 0.1 < (achieved[:, 1] == desired[:, 1]).all(-1).mean() < 0.8


def test_a_reward_that_is_no_function_of_distance_is_not_guessed(capsys):
    assert GymEnv(Walker("weighted")).spec.goal_reward is None
    assert "goals are not relabelled" in capsys.readouterr().err


def test_by_default_it_learns_a_goal_that_chance_never_reaches(tmp_path):
    task = "task=gym", "task.id=support.spaces:Walker-v0"
    small = "agent.hidden=[64,64]", "agent.batch_size=64", "agent.update_ratio=1", "compile=false"
    succeed("train", *task, *small, "steps=1800", f"run={tmp_path}")
    assert sum(episode.success for episode in list(robotrl.open_episodes(tmp_path))[:20]) <= 1
    assert result_of("eval", tmp_path, "--episodes", "100")["success_rate"] >= 0.75


@pytest.mark.parametrize(("moving", "earns"), [(1, True), (20, False)])
def test_rare_moves_are_replayed_more_and_earn_a_bonus_until_they_are_common(moving, earns):
    walker, rng = Walker("sparse", False), np.random.default_rng(0)
    env = GymEnv(walker)
    replay, codec = Replay(env.spec, 1000, hindsight=Hindsight(env.spec, 0.8, 0.5)), Codec(env.spec)
    for episode in range(40):
        replay.add(bytes([episode]), 0, Start(codec.pack(env.reset(episode)), "online"))
        for position in range(1, 11):
            result = env.step(action := np.full(3, float(episode < moving)))
            step = Step(codec.pack(result.observation), pack_action(action), result.reward)
            replay.add(bytes([episode]), position, step)
    batch = replay.sample(Sampling(2000), rng)
    achieved, desired = np.split(batch.state.numpy(), 2, axis=-1)
    bonus = batch.rewards.numpy() - walker.compute_reward(achieved[:, 1:], desired[:, 1:], None)
    moved = (achieved[:, 0] != achieved[:, 1]).any(-1)
    assert moved.mean() > 0.2
    assert not bonus[~moved].any() and 0 <= bonus.min() <= bonus.max() <= 0.5
    assert bonus.any() == earns
