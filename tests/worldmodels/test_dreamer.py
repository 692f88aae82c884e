"""The details that implementations of DreamerV3 usually get wrong."""

import copy

import numpy as np
import pytest
import torch

from robotrl.core import registry
from robotrl_worldmodels.dreamer.agent import total_loss
from robotrl_worldmodels.dreamer.heads import enlarge, value_bins
from robotrl_worldmodels.dreamer.laprop import LaProp
from robotrl_worldmodels.dreamer.losses import lambda_returns, replay_returns
from robotrl_worldmodels.dreamer.rssm import Categoricals
from robotrl_worldmodels.dreamer.sequences import Sequences
from support.agents import build_agent, random_batch

TINY = ("agent.memory=16", "agent.variables=4", "agent.classes=3", "agent.sequence=5", "agent.horizon=3")
LATENT = 16 + 4 * 3


def build(*words):
    return build_agent("dreamer", *TINY, *words)


def fix_output(network, logits):
    with torch.no_grad():
        network.head.weight.zero_()
        network.head.bias.copy_(logits)


def fixed_world(agent, *, reward, cont, value, slow_value):
    """An imagined rollout in which every head gives one number."""
    heads = agent.policy.heads
    for network, number in ((heads.reward, reward), (agent.value, value), (agent.slow_value, slow_value)):
        fix_output(network, heads.bins.encode(torch.tensor(number)).clamp(min=1e-30).log())
    fix_output(heads.cont, torch.tensor(cont).logit())
    return torch.randn(4, 6, LATENT), torch.randn(3, 6, 3), torch.ones(6)


def test_the_actor_learns_by_the_score_function_and_not_through_the_model():
    agent = build("agent.entropy_weight=0")
    latents, actions, start = fixed_world(agent, reward=0.0, cont=0.5, value=-1.0, slow_value=0.0)
    loss = agent.imagination_losses(latents[:2], actions[:1].requires_grad_(), start)[0]["actor_loss"]
    # No head depends on the action here, so only the score function has a gradient.
    advantage = 0.5 * -1 - -1
    actor = agent.policy(latents[0])
    expected = -advantage * torch.distributions.Normal(actor.mean, actor.std).log_prob(actions[0])
    actor = list(agent.policy.actor.parameters())
    found = torch.autograd.grad(loss, actor, retain_graph=True)
    torch.testing.assert_close(
        found, torch.autograd.grad(expected.sum(-1).mean(), actor), rtol=1e-3, atol=1e-6
    )
    model = [x for name, x in agent.policy.named_parameters() if not name.startswith("actor.")]
    assert all(part is None for part in torch.autograd.grad(loss, model, allow_unused=True))


def test_imagined_returns_discount_once_and_bootstrap_from_the_online_critic():
    agent = build("agent.discount=0.5")
    # 10 is the fixed point of 1 + 0.9 v, so any further discount or the slow critic's 500 would show.
    rollout = fixed_world(agent, reward=1.0, cont=0.9, value=10.0, slow_value=500.0)
    losses, returns = agent.imagination_losses(*rollout)
    assert returns.tolist() == pytest.approx([10] * 6, rel=1e-4)
    rollout = fixed_world(agent, reward=1.0, cont=0.9, value=10.0, slow_value=10.0)
    assert agent.imagination_losses(*rollout)[0]["critic_loss"] < losses["critic_loss"]


def test_the_continue_head_learns_the_discount():
    agent = build("agent.discount=0.8")
    batch = random_batch(agent, 0)
    steps = Sequences.of(batch.replace(terminated=0 * batch.terminated), [])
    fix_output(agent.policy.heads.cont, torch.tensor(0.8).logit())
    loss = agent.model_losses(steps, torch.randn(5, 32, LATENT), torch.randn(5, 32, 12))["continue_loss"]
    assert torch.autograd.grad(loss, agent.policy.heads.cont.head.bias)[0].abs() < 1e-6


@pytest.mark.parametrize("length", [1, 2, 7, 16])
def test_lambda_returns_follow_their_recursion(length):
    rewards, cont, values = torch.rand(3, length, 2, generator=torch.Generator().manual_seed(length))
    expected = [values[-1]]
    for time in reversed(range(length)):
        expected.insert(0, rewards[time] + cont[time] * (0.05 * values[time] + 0.95 * expected[0]))
    torch.testing.assert_close(lambda_returns(rewards, cont, values), torch.stack(expected[:-1]))


def test_a_time_limit_cuts_the_replay_trace_but_bootstraps_and_a_termination_does_not():
    # The second step joins two episodes. The first ended by its time limit, or by terminating.
    rewards, valid = torch.tensor([1.0, 0, 500]), torch.tensor([1.0, 0, 1])
    imagined = torch.tensor([0.0, 10, 900, 900])
    assert replay_returns(rewards, torch.tensor([0.9, 0.9, 0.9]), valid, imagined)[0] == pytest.approx(10)
    assert replay_returns(rewards, torch.tensor([0.0, 0.9, 0.9]), valid, imagined)[0] == 1


def test_the_free_nat_is_for_each_steps_sum_over_the_variables():
    agent = build()
    fix_output(agent.policy.rssm.prior, torch.zeros(12))
    logits = torch.zeros(5, 32, 12)
    logits[0, :, :4] = 2.5  # four variables, each about 0.6 nats from the prior
    summed = agent.policy.rssm.stoch.kl(logits[0, 0], torch.zeros(12))
    assert summed / 4 < 1 < summed and summed / 5 < 1
    steps = Sequences.of(random_batch(agent, 0), [])
    losses = agent.model_losses(steps, torch.randn(5, 32, LATENT), logits.requires_grad_())
    torch.testing.assert_close(losses["dynamics_loss"], (summed + 4) / 5)
    torch.testing.assert_close(losses["representation_loss"], 0.1 * (summed + 4) / 5)
    prior = agent.policy.rssm.prior.head.bias
    for name, reaches in (("dynamics_loss", [False, True]), ("representation_loss", [True, False])):
        gradients = torch.autograd.grad(losses[name], [logits, prior], allow_unused=True)
        assert [gradient is not None for gradient in gradients] == reaches


def test_two_hot_works_in_raw_space_and_starts_at_exactly_zero():
    bins, values = value_bins(255), torch.tensor([0, 0.3, -7.0, 12345.0])
    assert bins.positions[-1] > 4e8 and bins.decode(torch.zeros(255)) == 0
    torch.testing.assert_close(bins.encode(values) @ bins.positions, values)
    half_each = torch.full((255,), -1e4).index_fill(0, torch.tensor([127, 160]), 0)
    assert bins.decode(half_each) == pytest.approx(float(bins.positions[160]) / 2)
    agent, latents = build(), torch.randn(9, LATENT)
    assert not agent.policy.heads.reward_and_cont(latents)[0].any()
    assert not agent.policy.heads.bins.decode(agent.value(latents)).any()


def test_samples_are_one_hot_with_a_uniform_share_and_straight_through_gradients():
    categoricals, logits = Categoricals(3), torch.tensor([0.0, 1, -99], requires_grad=True)
    samples = categoricals.sample(logits.expand(30_000, 3), torch.linspace(0, 1, 30_001)[:-1, None])
    expected = 0.99 * logits.softmax(0) + 0.01 / 3
    assert set(samples.flatten().tolist()) == {0, 1} and (samples.sum(-1) == 1).all()
    torch.testing.assert_close(samples.mean(0), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(x[0], logits)[0] for x in (samples[0], expected)))


def test_a_row_holds_the_observation_with_the_reward_and_the_action_that_led_to_it():
    agent = build()
    batch = random_batch(agent, 0)
    steps, noise = Sequences.of(batch, []), torch.rand(5, 32, 4)
    assert torch.equal(steps.rewards[3], batch.rewards[:, 2]) and torch.equal(
        steps.terminated[3], batch.terminated[:, 2]
    )
    changed = copy.deepcopy(batch)
    changed.actions[:, 2] *= -1
    first, second = (agent.loops.observe(Sequences.of(each, []), noise).latents for each in (batch, changed))
    assert [torch.equal(first[time], second[time]) for time in range(5)] == [True] * 3 + [False] * 2


def test_nothing_is_remembered_across_an_episodes_end():
    agent = build()
    batch = random_batch(agent, 0).replace(valid=torch.tensor([1.0, 0, 1, 1]).expand(32, 4))
    other, noise = copy.deepcopy(batch), torch.rand(5, 32, 4)
    other.state[:, :2], other.actions[:, :2] = 2, 1
    first, second = (agent.loops.observe(Sequences.of(each, []), noise).latents for each in (batch, other))
    assert [torch.equal(first[time], second[time]) for time in range(5)] == [False] * 2 + [True] * 3


def test_acting_follows_the_executed_actions_as_training_does_across_a_weight_swap():
    agent = build()
    batch = random_batch(agent, 0)
    steps, state, rng = Sequences.of(batch, []), agent.policy.initial_state(32), np.random.default_rng(0)
    for time in range(5):
        swapped = build().policy
        vectors = steps.state[time].numpy()
        observation = {"joints": vectors[:, :3], "goal": vectors[:, 3:]}
        _, state = swapped.step(observation, steps.last_actions[time].numpy(), state, explore=False, rng=rng)
    latent, policy = torch.zeros(32, LATENT), agent.policy
    for action, follows, vector in zip(steps.last_actions, steps.follows, steps.state, strict=True):
        latent = policy.rssm.observe(latent, action, follows, policy.encoder(vector, {}), None)[0]
    np.testing.assert_allclose(state["latent"], latent.detach(), atol=1e-6)


def test_exploring_samples_and_evaluation_takes_the_likeliest():
    policy = build().policy
    policy.explores_uniformly.fill_(False)
    observation = {"joints": np.ones((1, 3), np.float32), "goal": np.ones((1, 2), np.float32)}

    def outcomes(explore):
        given = observation, np.zeros((1, 3), np.float32), policy.initial_state(1)
        steps = [policy.step(*given, explore=explore, rng=np.random.default_rng(seed)) for seed in range(6)]
        return len({action.tobytes() for action, _ in steps}), len({s["latent"].tobytes() for _, s in steps})

    assert outcomes(False) == (1, 1) and min(outcomes(True)) > 1


@pytest.mark.parametrize("core", registry.names("core"))
def test_the_staged_update_has_the_gradient_of_one_pass_through_time(core):
    agent = build(f"agent.core={core}", "agent.imagine_from=3")
    with torch.no_grad():
        for parameter in agent.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    batch = random_batch(agent, 0).replace(valid=(torch.rand(32, 4) > 0.2).float())
    whole, found = copy.deepcopy(agent), []
    agent.rssm_optimiser.step = lambda parameters, gradients: found.extend(gradients)
    agent.update(batch)

    steps, policy = Sequences.of(batch, []), whole.policy
    latents, logits = [torch.zeros(32, policy.rssm.carried_size)], []
    for time, noise in enumerate(whole.rng.uniform((5, 32, 4))):
        embedding = policy.encoder(steps.state[time], {})
        latent, logit = policy.rssm.observe(
            latents[-1], steps.last_actions[time], steps.follows[time], embedding, noise
        )
        latents.append(latent)
        logits.append(logit)
    latents = torch.stack(latents[1:])
    imagined = whole.imagine(latents[-3:].flatten(0, 1).detach())
    latents = latents[..., :LATENT]
    behaviour = total_loss(whole.behaviour_losses(steps, latents, *imagined))
    assert torch.autograd.grad(behaviour, latents, retain_graph=True)[0].any(), (
        "the replay critic reaches the model"
    )
    loss = behaviour + total_loss(whole.model_losses(steps, latents, torch.stack(logits)))
    torch.testing.assert_close(
        found,
        list(torch.autograd.grad(loss, list(whole.rssm_optimiser.trained[0].parameters()))),
        atol=1e-5,
        rtol=1e-3,
    )


def test_the_optimiser_clips_then_normalises_then_averages_and_warms_up():
    trained = torch.nn.ParameterList([torch.tensor([10.0])])
    optimiser, weight, variance, momentum = LaProp(trained, 0.1, 2), 10.0, 0.0, 0.0
    for count, gradient in enumerate([1.0, 1e6, -0.5], 1):
        optimiser.minimise(gradient * trained[0].sum())
        clipped = np.clip(gradient, -0.3 * weight, 0.3 * weight)
        variance = 0.999 * variance + 0.001 * clipped**2
        momentum = 0.9 * momentum + 0.1 * clipped / (variance / (1 - 0.999**count)) ** 0.5
        weight -= 0.1 * min(1, count / 2) * momentum / (1 - 0.9**count)
        assert trained[0].item() == pytest.approx(weight, abs=1e-4)


def test_the_decoders_shortcut_for_patches_is_the_transposed_convolution():
    layer, x = torch.nn.ConvTranspose2d(5, 3, 4, 4), torch.randn(2, 3, 6, 5)
    torch.testing.assert_close(enlarge(layer, x), layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


def test_the_actor_clones_only_what_the_operator_did():
    agent = build("agent.learning_rate=3e-3", "agent.rate_warmup_updates=0", "agent.horizon=1")
    shown, batch = torch.tensor([0.6, -0.4, 0]), random_batch(agent, 0)
    batch = batch.replace(
        actions=torch.where(batch.is_expert[..., None] > 0, shown, -shown), rewards=0 * batch.rewards
    )
    for _ in range(40):
        agent.update(batch)
    latents = agent.loops.observe(Sequences.of(batch, []), torch.rand(5, 32, 4)).latents
    torch.testing.assert_close(agent.policy(latents).mode().mean((0, 1)), shown, atol=0.15, rtol=0)


def test_preparing_takes_a_first_step_and_changes_no_weight():
    policy, calls = build().policy, []
    before = copy.deepcopy(policy.state_dict())
    policy.actor.register_forward_hook(lambda *arguments: calls.append(arguments))
    policy.prepare(torch.device("cpu"))
    assert len(calls) == 1
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)
