"""The mechanism of each option of the shared actor-critic."""

import numpy as np
import pytest
import torch

import robotrl
from robotrl.agents.mrq import contrastive_errors
from robotrl.core.batch import Sampling
from robotrl.nn.networks import Simba
from robotrl.nn.value_losses import HlGauss
from robotrl.replay.buffer import Replay
from support import stamps
from support.agents import OPTIONS, SPEC, build_agent, random_batch
from support.commands import LAMP, cli, result_of, succeed
from support.cues import CUE, SMALL

STILL = {"joints": np.ones((1, 3), np.float32), "goal": np.ones((1, 2), np.float32)}


def rollout(policy, steps, *, explore, envs=1, drift=0.0, takeovers=()):
    state, rng, actions = policy.initial_state(envs), np.random.default_rng(0), []
    executed = np.zeros((envs, 3), np.float32)
    for step in range(steps):
        seen = {key: value.repeat(envs, 0) + drift * step for key, value in STILL.items()}
        action, state = policy.step(seen, executed, state, explore=explore, rng=rng)
        executed = SPEC.action.to_unit_range(SPEC.action.to_env_units(action + 0.3 * (step in takeovers)))
        actions.append(action)
    return np.array(actions)


def test_simbas_blocks_only_add_to_a_path_that_is_normalised_at_its_end():
    network, x = Simba(3, (8, 8), 2), torch.randn(5, 3)
    assert network.widening[1].weight.shape == (32, 8)
    whole = network(x)
    for layer in network.narrowing:
        layer.weight.data[:], layer.bias.data[:] = 0, 0
    direct = network.head(torch.nn.functional.layer_norm(network.embedding(x), (8,)))
    assert network(x).allclose(direct) and not whole.allclose(direct)


@pytest.mark.parametrize("target", [0.0, 0.3, -7.0, 199.0])
def test_hl_gauss_blurs_a_target_over_a_few_bins_whose_mean_it_is(target):
    bins = HlGauss()
    histogram = bins.histogram(torch.tensor(target))
    assert histogram.sum() == pytest.approx(1) and 4 <= (histogram > 1e-3).sum() <= 7
    assert bins.decode(histogram.clamp(min=1e-20).log()) == pytest.approx(target, rel=2e-3, abs=2e-3)
    assert bins.histogram(torch.tensor(1e30)).isfinite().all()


def test_droq_drops_other_units_at_each_update_and_in_each_critic():
    agent, plain = build_agent("rlpd", "agent.dropout=0.25"), build_agent("rlpd")
    first, second = (agent.masks.draw(agent.rng) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03) and first.mean() == pytest.approx(
        1, abs=0.04
    )
    assert not first.equal(second) and not first[:, 0].equal(first[:, 1])
    agent = build_agent("rlpd", "agent.dropout=0.25")
    assert agent.update(random_batch(agent, 0))["q"] != plain.update(random_batch(plain, 0))["q"]


def test_prioritised_replay_favours_large_errors_and_its_weights_undo_that():
    replay, rng = Replay(stamps.SPEC, 100), np.random.default_rng(0)
    for position in range(11):
        replay.add(stamps.episode_id(1), position, stamps.stamped(1, position))
    sampling = Sampling(20_000, priority_exponent=0.5, importance_exponent=1.0)
    errors = np.where(replay.sample(sampling, rng).state[:, 0, 1] == 3, 81, 1)
    replay.priorities.update(errors, sampling, replay.priorities.drawn)
    batch = replay.sample(sampling, rng)
    surprising = (batch.state[:, 0, 1] == 3).float()
    assert surprising.mean() == pytest.approx(9 / 18, abs=0.02)
    assert (surprising * batch.extras["weight"]).mean() == pytest.approx(1 / 10, abs=0.01)
    agent = build_agent("rlpd", "agent.priority_exponent=0.5")
    assert (
        agent.update(random_batch(agent, 0).replace(extras={"weight": torch.zeros(32)}))["critic_loss"] == 0
    )
    assert agent.td_errors.shape == (32,) and agent.td_errors.min() > 0


def test_gsde_holds_its_noise_and_spreads_as_its_density_says():
    policy = build_agent("rlpd", "agent.exploration=gsde", "agent.noise_steps=4").policy
    actions = rollout(policy, 9, explore=True, envs=3000)
    assert np.flatnonzero(np.abs(np.diff(actions[:, 0], axis=0)).max(1)).tolist() == [3, 7]
    _, log_std = policy(torch.ones(1, 5))
    assert np.arctanh(actions[0]).std(0) == pytest.approx(log_std[0].exp().detach().numpy(), rel=0.06)


def test_a_sequence_is_decided_once_taken_in_order_and_dropped_after_a_takeover():
    policy = build_agent("rlpd", "agent.sequence=3").policy
    plans = [policy(torch.ones(1, 5) + step)[0].tanh().view(3, 3).detach().numpy() for step in range(8)]
    actions = rollout(policy, 8, explore=False, drift=1.0, takeovers=[4])[:, 0]
    np.testing.assert_allclose(actions, np.concatenate([plans[0], plans[3][:2], plans[5]]), atol=1e-5)


def test_mrqs_encoder_learns_from_the_model_alone_and_its_target_moves_only_by_whole_copies():
    encoders = []
    for discount in (0, 0.9):
        agent = build_agent("mrq", f"agent.discount={discount}", "agent.target_interval=3")
        first = agent.target.critic.head.weight.clone()
        for seed in range(3):
            agent.update(random_batch(agent, seed))
        encoders.append(agent.policy.network.hidden[0].weight.clone())
        copied = agent.online.critic.head.weight.clone()
        assert agent.target.critic.head.weight.equal(first)
        agent.update(random_batch(agent, 3))
        torch.testing.assert_close(agent.target.critic.head.weight, copied)
    assert encoders[0].equal(encoders[1])


@pytest.mark.parametrize(("consistency", "ignores_length"), [("mse", False), ("cosine", True)])
def test_tcrls_loss_sees_only_an_embeddings_direction(consistency, ignores_length):
    agent = build_agent("mrq", f"agent.consistency={consistency}")
    batch, embedding, later = random_batch(agent, 0), torch.rand(32, 128), torch.rand(32, 3, 128)
    short, long = (
        agent.model_losses(batch, embedding, scale * later)["consistency_loss"] for scale in (1, 9)
    )
    assert short.allclose(long) == ignores_length


def test_cqn_zooms_in_on_an_action_to_a_bin_of_a_bin_of_a_bin():
    critic, state = build_agent("cqn").policy.head, torch.randn(64, 5)
    action = torch.cat([torch.rand(62, 3) * 2 - 1, torch.ones(1, 3), -torch.ones(1, 3)])
    _, bins = critic(state, action)
    finest = (bins[:, :, 0] * torch.tensor([25, 5, 1])[:, None, None]).sum(0)
    assert ((2 * finest + 1) / 125 - 1 - action).abs().max() <= 1 / 125 + 1e-6
    scores, bins = critic(state, critic.best(state))
    assert scores.argmax(-2, keepdim=True).equal(bins)


def test_cqn_as_takes_the_mean_of_all_that_was_predicted_for_a_step():
    policy = build_agent("cqn", "agent.sequence=2").policy
    plans = [policy.head.best(torch.ones(1, 5) - 2 * step).view(2, 3).numpy() for step in range(3)]
    expected = [plans[0][0], (plans[0][1] + plans[1][0]) / 2, (plans[1][1] + plans[2][0]) / 2]
    np.testing.assert_allclose(rollout(policy, 3, explore=False, drift=-2.0)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("method", [name for name in ("mrq", "cqn", *OPTIONS) if "tdmpc2" not in name])
def test_each_learns_from_a_last_reward_and_exports_or_says_why_not(method, tmp_path):
    succeed(
        "train",
        *CUE,
        *f"agent={method}".split(),
        *SMALL,
        "agent.warmup_steps=150",
        "agent.update_ratio=1",
        # Values never train mrq's encoder, so its model has to learn the reward first.
        f"steps={600 if method == 'mrq' else 450}",
        f"run={tmp_path}",
    )
    assert result_of("eval", tmp_path, "--episodes", 10)["success_rate"] == 1
    exported = cli("export", tmp_path, "--out", tmp_path / "policy.h")
    refused = "cqn" in method or "sequence" in method
    assert (exported.status, "robotrl distill" in exported.err) == (2 * refused, refused), exported.err


@pytest.mark.parametrize("agent", ["mrq", "cqn", "iql", "rebrac"])
def test_each_new_agent_trains_its_vision_encoder(agent, tmp_path):
    words = (
        "train",
        *LAMP,
        f"agent={agent}",
        *SMALL,
        "agent.batch_size=4",
        "agent.warmup_steps=4",
        "agent.frames=2",
    )
    weights = []
    for steps in (4, 8):
        succeed(*words, f"steps={steps}", f"run={tmp_path}")
        weights.append(robotrl.load_policy(tmp_path)._policy.encoder.vision.bottlenecks[0].weight)
    assert not weights[0].equal(weights[1])
    succeed("eval", tmp_path, "--episodes", 1)


def test_an_online_steps_priority_fades_with_its_age_and_a_demonstrations_never():
    replay, rng = Replay(stamps.SPEC, 100, pinned=11), np.random.default_rng(0)
    for episode in (1, 2):
        for position in range(11):
            event = stamps.stamped(episode, position)
            replay.add(stamps.episode_id(episode), position, event, demonstration=episode == 1)
    batch = replay.sample(Sampling(60_000, priority_exponent=0.4, fade_steps=3), rng)
    shown, online = (part[:, 0, 1].long().bincount() / 30_000 for part in batch.state.chunk(2))
    faded = np.exp(-np.arange(10, 0, -1) / 3).clip(0.1)
    np.testing.assert_allclose(shown, 0.1, atol=0.01)
    np.testing.assert_allclose(online, faded / faded.sum(), atol=0.01)


def test_the_contrastive_error_is_low_only_where_a_prediction_is_nearest_to_its_own_embedding():
    actual = torch.eye(4)[:, None]
    errors = contrastive_errors(7 * actual[[0, 1, 3, 2]], actual)
    assert errors.flatten().tolist() == pytest.approx([0, 0, 10, 10], abs=1e-3)


@pytest.mark.parametrize("name", ["rlpd", "tdmpc2"])
def test_unit_weights_give_each_hidden_units_inputs_length_one(name):
    agent = build_agent(name, "agent.unit_weights=true", has_demonstrations=False)
    agent.update(random_batch(agent, 0))
    critic = agent.critic if name == "rlpd" else agent.policy.model.Q
    plain = agent.policy.network if name == "rlpd" else agent.policy.model.reward
    torch.testing.assert_close(critic.hidden[0].weight.norm(dim=1), torch.ones(2, 32))
    torch.testing.assert_close(plain.hidden[0].weight.norm(dim=1), torch.ones(32))
    assert not torch.allclose(plain.head.weight.norm(dim=1), torch.ones(1))
