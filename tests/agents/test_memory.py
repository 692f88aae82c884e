"""Averages and integral action, and the order in which a streaming agent is given steps."""

import numpy as np
import pytest
import torch

import robotrl
from robotrl.agents.stream_ac import StreamAc
from robotrl.agents.td3 import Td3, saturation_loss
from robotrl.core.batch import FOLLOWS
from robotrl.policies.loaded import LoadedPolicy
from support.agents import build_agent, random_batch
from support.commands import TINY, refusal, succeed

PENDULUM = ("task=gym", "task.id=Pendulum-v1", "task.kwargs.max_episode_steps=10")


def batches_of(kind, monkeypatch, *words):
    batches = []
    monkeypatch.setattr(kind, "update", lambda _, batch: batches.append(batch) or {})
    succeed("train", *PENDULUM, *words, "compile=false")
    return batches


def test_replay_gives_the_inputs_that_the_policy_had(tmp_path, monkeypatch):
    words = "agent=td3", "agent.averages=[2,7]", "agent.action_history=2"
    batches = batches_of(Td3, monkeypatch, *words, *TINY, "steps=40", "envs=2", f"run={tmp_path}")
    policy, inputs = robotrl.load_policy(tmp_path)._policy, []
    for episode in robotrl.open_episodes(tmp_path):
        state, executed = policy.initial_state(1), [np.zeros(1, np.float32), *episode.actions / 2]
        for obs, action in zip(episode.observations["state"], executed, strict=True):
            row, state = policy.encoder.step({"state": obs[None]}, action[None], state)
            inputs.append(row[0])
    sampled = torch.cat([batch.state.flatten(0, 1) for batch in batches]).numpy()
    assert sampled.shape[1] == 13 and np.abs(sampled[:, None] - inputs).max(axis=2).min(axis=1).max() < 1e-5
    normaliser = policy.normaliser
    assert torch.equal(normaliser.scale[:3], normaliser.scale[9:12]) and normaliser.scale[0] != 1


@pytest.mark.parametrize(("words", "offset"), [((), 0.3), (("agent.integral={of:goal,steps:20}",), 0)])
def test_integral_action_removes_the_offset_at_which_a_policy_settles(words, offset):
    policy = build_agent("td3", "agent.hidden=[2]", *words).policy
    for tensor in policy.parameters():
        tensor.data.zero_()
    # The first action pulls the goal's first entry toward 0.3.
    policy.network.hidden[0].weight.data[0, 3], policy.network.hidden[0].bias.data[0] = 1, 9.7
    policy.network.head.weight.data[0, 0], policy.network.head.bias.data[0] = -1, 10
    loaded, goal = LoadedPolicy(policy), np.zeros(2, np.float32)
    for _ in range(400):
        goal[0] += 0.2 * loaded.act({"joints": np.zeros(3), "goal": goal})[0]
    assert goal[0] == pytest.approx(offset, abs=1e-3)


def test_an_integral_of_an_unknown_observation_is_refused(tmp_path):
    assert "state" in refusal("train", *PENDULUM, "agent=td3", "agent.integral.of=stat", f"run={tmp_path}")


def test_the_least_reward_is_all_that_td3_sees_of_a_lower_one():
    losses = []
    for words, low in ((("agent.least_reward=0",), -9.0), ((), 0.0), ((), -9.0)):
        agent = build_agent("td3", *words)
        batch = random_batch(agent, 0)
        losses.append(
            agent.update(batch.replace(rewards=batch.rewards.where(batch.rewards > 0, low)))["critic_loss"]
        )
    assert losses[0] == losses[1] != losses[2]


def test_the_inference_loss_teaches_the_actors_first_layer_what_is_hidden():
    agent = build_agent(
        "td3", "agent.inference_weight=10", "agent.actor_learning_rate=0.01", "agent.actor_interval=1"
    )
    for seed in range(150):
        batch = random_batch(agent, seed)
        agent.update(batch := batch.replace(privileged=batch.state[..., :2] - batch.state[..., 2:4]))
    inferred = agent.inference(agent.policy.network.features(batch.state[:, 0], layers=slice(1)))
    assert (inferred - batch.privileged[:, 0]).square().mean() < 0.02 * batch.privileged.square().mean()


def test_only_a_saturated_actor_is_charged():
    assert saturation_loss(torch.tensor([[2.4, -2.4]])) == 0
    assert saturation_loss(torch.tensor([[0, -4.5]])) == pytest.approx(0.02)


def test_a_streaming_agent_gets_each_step_once_and_in_order(tmp_path, monkeypatch):
    for steps in (20, 30):
        batches = batches_of(StreamAc, monkeypatch, "agent=stream_ac", f"steps={steps}", f"run={tmp_path}")
        rewards = np.concatenate([episode.rewards for episode in robotrl.open_episodes(tmp_path)])
        assert [batch.rewards.item() for batch in batches] == pytest.approx(rewards[-len(batches) :])
        assert [batch.extras[FOLLOWS].item() for batch in batches] == [0, *[1] * 9] * (
            2 if steps == 20 else 1
        )
