"""What replay and `rlpd` make of episodes in which only a success is rewarded."""

import gymnasium
import numpy as np
import pytest
import torch
from msgspec.structs import replace

import robotrl
from robotrl.agents.rlpd import bounded_target
from robotrl.core.batch import SUCCESS_DELAY, SUCCESS_REWARD, Sampling
from robotrl.learning.checkpoint import read_checkpoint
from robotrl.nn.normaliser import Normaliser
from robotrl.replay.buffer import Replay
from robotrl.storage.records import End, Label
from support.agents import build_agent, random_batch
from support.stamps import SPEC, episode_id, stamped

DEMONSTRATION, WON, LOST = 1, 2, 3


def add(replay, number, rewards, takeovers=()):
    shown = number == DEMONSTRATION
    replay.add(episode_id(number), 0, stamped(number, 0), demonstration=shown)
    for position, reward in enumerate(rewards, 1):
        step = stamped(
            number, position, terminated=position == len(rewards), intervened=position in takeovers
        )
        replay.add(episode_id(number), position, replace(step, reward=reward), demonstration=shown)
    end = End("terminated", success=rewards[-1] > 0)
    replay.add(episode_id(number), len(rewards) + 1, end, demonstration=shown)


def filled(rewards=(0, 0, 0, 5), takeovers=(), capacity=100):
    replay = Replay(SPEC, capacity, pinned=3)
    add(replay, DEMONSTRATION, [0, 1])
    add(replay, WON, rewards, takeovers)
    add(replay, LOST, [0, 0])
    return replay


def seen(replay):
    """By episode and step, the reward ahead and its delay. Then the steps that are cloned."""
    batch = replay.sample(Sampling(512, successes=True, self_imitation=0.8), np.random.default_rng(0))
    steps = [(int(number), int(position) + 1) for number, position in batch.state[:, 0]]
    ahead = zip(batch.extras[SUCCESS_REWARD].tolist(), batch.extras[SUCCESS_DELAY].tolist(), strict=True)
    cloned = (batch.is_offline * batch.is_expert[:, 0]).tolist()
    return (
        {step: pair for step, pair in zip(steps, ahead, strict=True) if pair[0]},
        {
            step
            for step, is_cloned in zip(steps, cloned, strict=True)
            if is_cloned and step[0] != DEMONSTRATION
        },
    )


def test_each_step_knows_the_success_that_it_led_to():
    ahead, cloned = seen(filled())
    assert ahead == {(1, 1): (1, 1), (1, 2): (1, 0), **{(WON, step): (5, 4 - step) for step in range(1, 5)}}
    assert cloned == {(WON, step) for step in range(1, 5)}


def test_a_step_with_a_penalty_ahead_is_promised_nothing():
    assert [step for number, step in sorted(seen(filled([0, -1, 0, 5]))[0]) if number == WON] == [3, 4]


def test_what_led_to_a_takeover_is_not_cloned():
    assert seen(filled(takeovers=[2]))[1] == {(WON, 2), (WON, 3), (WON, 4)}


def test_vetoes_grants_and_discards_reach_the_successes():
    replay = filled()

    def cloned_after(number, *verdict, **fields):
        replay.add(b"", 0, Label(episode_id(number), *verdict, **fields))
        ahead, cloned = seen(replay)
        assert {step for step in ahead if step[0] != DEMONSTRATION} == cloned
        return {number for number, _ in cloned}

    assert cloned_after(WON, False, (4,)) == set()
    assert cloned_after(LOST, True, (2,)) == {LOST}
    assert cloned_after(WON, None, discarded=True) == {LOST}
    assert cloned_after(WON, True, (), as_stored=True) == {LOST}
    assert cloned_after(WON, None, discarded=False) == {WON, LOST}


def test_an_evicted_success_is_forgotten():
    replay = filled(capacity=8)
    add(replay, 4, [0] * 6)
    ahead, cloned = seen(replay)
    assert {number for number, _ in ahead} == {DEMONSTRATION} and not cloned


def test_a_target_lies_between_the_return_that_followed_and_the_largest_reward():
    target, achieved = torch.tensor([0.25, 0.75, 3, -2]), torch.tensor([0.5, 0.5, 0.5, 0])
    assert bounded_target(target, achieved, torch.tensor(1.0)).tolist() == [0.5, 0.75, 1, -2]


def test_a_shared_scale_keeps_a_tremor_small_and_a_tiny_unit_readable():
    values = np.random.default_rng(0).normal(size=(1000, 3)) * [0.1, 0.002, 1e-8]
    sizes = []
    for shared in (False, True):
        normaliser = Normaliser(3)
        normaliser.shares_scale = shared
        normaliser.observe(values)
        sizes.append(normaliser.of_array(values).std(0))
    assert sizes[1][1] / sizes[1][0] < 0.4 * sizes[0][1] / sizes[0][0]
    assert sizes[1][2] > 0.005


def test_an_averaged_policy_moves_less_than_its_actor_and_follows_it():
    agent = build_agent("rlpd", "agent.actor_averaging=20", "agent.actor_interval=1")
    for seed in range(100):
        before = [head.network.head.weight.clone() for head in (agent.policy.head, agent.fast_head)]
        agent.update(random_batch(agent, seed))
    slow, fast = (head.network.head.weight for head in (agent.policy.head, agent.fast_head))
    assert torch.allclose(slow, before[0] + (fast - before[0]) / 11, atol=1e-6)
    assert not torch.equal(fast, before[1])


@pytest.mark.parametrize(
    ("rewards", "sparse"), [([0, 0, 1], True), ([0.1, 0, 1], False), ([0, 0, -1], False)]
)
def test_only_demonstrations_with_a_sparse_reward_get_these_defaults(rewards, sparse, tmp_path):
    env, demos = gymnasium.make("Pendulum-v1"), tmp_path / "demos"
    with robotrl.EpisodeWriter(demos, like=env) as writer:
        writer.add(np.eye(4, 3), np.zeros((3, 1)), rewards, terminated=True, success=True)
    small = {"agent.hidden": [8], "agent.pretrain_updates": 2, "compile": False}
    robotrl.train(env, steps=2, run=tmp_path / "run", demos=demos, overrides=small)
    assert read_checkpoint(tmp_path / "run/checkpoint.safetensors")[1].agent["bound_targets"] is sparse
