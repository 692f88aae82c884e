"""The details that implementations of TD-MPC2, FOWM and MoDem usually get wrong."""

import copy

import numpy as np
import pytest
import torch

from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.nn.images import shifted_stacks
from robotrl_worldmodels.tdmpc2.imagined import dyna_loss
from robotrl_worldmodels.tdmpc2.policy import PLANNING, Rollout
from robotrl_worldmodels.two_hot import TwoHot, symlog
from support.agents import SPEC, build_agent, random_batch

OBSERVATION = {"joints": np.ones((1, 3), np.float32), "goal": np.zeros((1, 2), np.float32)}


def build(*words, demonstrations=False):
    return build_agent("tdmpc2", "agent.n_step=1", *words, has_demonstrations=demonstrations)


def fix_values(critics, bins, values):
    """Makes each critic give one value, whatever it is asked."""
    with torch.no_grad():
        critics.head.weight.zero_()
        critics.head.bias[:, 0] = bins.encode(torch.tensor(values)).clamp(min=1e-30).log()


def scramble(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))


def step(policy, state=None, explore=False, seed=0):
    state, rng = state or policy.initial_state(1), np.random.default_rng(seed)
    return policy.step(OBSERVATION, np.zeros((1, 3), np.float32), state, explore=explore, rng=rng)


def planning_policy(*words):
    policy = build(*words).policy
    scramble(policy)
    policy.phase.fill_(PLANNING)
    return policy


def test_two_hot_splits_and_averages_in_symlog_space():
    bins, values = TwoHot(101, 10, raw=False), torch.tensor([0, 0.3, -7.0, 900.0])
    weights = bins.encode(values)
    assert ((weights > 1e-4).sum(-1) <= 2).all()
    torch.testing.assert_close(weights @ bins.positions, symlog(values))
    torch.testing.assert_close(bins.decode(weights.log()), values, rtol=1e-4, atol=1e-5)
    assert bins.encode(torch.tensor(1e9))[-1] == 1


def test_the_latent_error_is_a_mean_over_entries_against_the_online_encoder():
    agent = build("agent.horizon=2")
    batch, model = random_batch(agent, 0), agent.policy.model
    latent, expected = model.encode(batch.state[:, 0], {}), 0
    for time in range(2):
        latent = model.next(latent, batch.actions[:, time])
        expected += 0.5**time * (latent - model.encode(batch.state[:, time + 1], {})).square().mean() / 2
    torch.testing.assert_close(latent.view(32, 8, -1).sum(1), torch.ones(32, 8))
    torch.testing.assert_close(agent.model_losses(batch, agent.draws())[0]["consistency_loss"], expected)


def test_the_target_takes_the_minimum_and_the_planner_and_the_prior_the_mean_of_decoded_values():
    agent = build("agent.discount=0.9", "agent.entropy_weight=0", "agent.modem.enabled=false")
    policy, batch = agent.policy, random_batch(agent, 0)
    fix_values(agent.target, policy.model.bins, [2.0, 50.0])
    fix_values(policy.model.Q, policy.model.bins, [1.0, 99.0])
    latents = torch.rand(4, 32, 64)
    targets = agent.td_targets(batch, latents[1:], agent.draws())
    torch.testing.assert_close(targets, (batch.rewards + 0.9 * (1 - batch.terminated) * 2).T)
    assert Rollout(policy, torch.zeros(32, 3)).value(latents[0]).tolist() == pytest.approx(
        [50] * 32, rel=1e-4
    )
    loss = agent.train_pi(batch, latents, torch.zeros(4, 32, 3))["actor_loss"]
    assert float(loss) == pytest.approx(-50 * (1 + 0.5 + 0.25 + 0.125) / 4, rel=1e-4)


def test_n_step_targets_sum_the_rewards_up_to_an_ending():
    agent = build("agent.discount=0.5", "agent.n_step=2", "agent.horizon=2")
    fix_values(agent.target, agent.policy.model.bins, [8.0, 8.0])
    batch = random_batch(agent, 0)
    rewards, ends = torch.tensor([1.0, 2, 4]), torch.tensor([0.0, 0, 1])
    batch = batch.replace(rewards=rewards.expand(32, 3), terminated=ends.expand(32, 3))
    targets = agent.td_targets(batch, torch.rand(3, 32, 64), agent.draws())
    assert targets[:, 0].tolist() == pytest.approx([1 + 1 + 2, 2 + 2], rel=1e-4)


def test_heads_train_on_rolled_out_latents_and_targets_use_encoded_ones():
    agent = build()
    scramble(agent)
    batch = random_batch(agent, 0)
    draws, later_changed = agent.draws(), batch.state.clone()
    later_changed[:, 1:] += 1
    before = agent.model_losses(batch, draws)[0]
    other = agent.model_losses(batch.replace(state=later_changed), draws)[0]
    assert other["reward_loss"] == before["reward_loss"] and other["q"] != before["q"]
    for name in ("reward_loss", "value_loss"):
        weight = agent.policy.model.dynamics[0].head.weight
        assert torch.autograd.grad(before[name], weight, retain_graph=True)[0].any()
    scramble(agent.policy.model.dynamics)
    assert agent.model_losses(batch, draws)[0]["q"] == before["q"]


def test_only_the_critics_have_a_target():
    agent = build()
    frozen = {name for name, parameter in agent.named_parameters() if not parameter.requires_grad}
    assert frozen == {f"target.{name}" for name, _ in agent.policy.model.Q.named_parameters()}
    batch = random_batch(agent, 0)
    scramble(agent.target)
    draws, encoded = agent.draws(), torch.rand(3, 32, 64)
    before = agent.td_targets(batch, encoded, draws)
    scramble(agent.policy.model.pi)
    assert not torch.equal(agent.td_targets(batch, encoded, draws), before)


def test_the_initialiser_reaches_every_member_of_the_ensemble():
    model = build("agent.critics=5").policy.model
    for layer in model.Q.hidden:
        assert layer.weight.flatten(1).std(1).tolist() == pytest.approx([0.02] * 5, rel=0.1)
        assert not layer.bias.any() and not torch.equal(layer.weight[0], layer.weight[1])
    assert not model.Q.head.weight.any() and not model.reward.head.weight.any()


def test_padding_after_a_short_episode_teaches_nothing():
    agent = build()
    scramble(agent)
    batch = random_batch(agent, 0).replace(valid=torch.tensor([1.0, 0, 0]).expand(32, 3))
    draws, other = agent.draws(), copy.deepcopy(batch)
    other.state[:, 2:], other.actions[:, 1:], other.rewards[:, 1:], other.terminated[:, 1:] = 3, 0, 9, 1
    first, second = (agent.model_losses(each, draws)[0] for each in (batch, other))
    assert all(first[name] == second[name] > 0 for name in first if name != "q")


def test_the_action_is_a_sampled_elite_even_in_evaluation():
    policy, plans = planning_policy(), []
    refine = policy.refine_stage
    policy.refine_stage = lambda *arguments: plans.append(refine(*arguments)) or plans[-1]
    ranks = set()
    for seed in range(8):
        action, state = step(policy, seed=seed)
        (rank, *_), _ = np.nonzero((plans[-1]["first_actions"].numpy() == action).all(1, keepdims=True))
        ranks.add(rank)
        assert np.array_equal(state["plan"][0], plans[-1]["mean"]) and not np.allclose(
            action, state["plan"][0, 0]
        )
    assert len(ranks) > 1
    assert not np.array_equal(step(policy, explore=True)[0], step(policy)[0])


def test_the_next_step_starts_from_the_last_plan_whichever_weights_made_it():
    policy = planning_policy()
    _, state = step(policy)
    swapped = planning_policy()
    swapped.time_limit_s = 0
    assert np.array_equal(step(swapped, state)[1]["plan"][0], [*state["plan"][0, 1:], np.zeros(3)])


def test_a_deadline_cuts_the_search_and_then_leaves_the_step_to_the_prior():
    policy, now, cost = planning_policy("agent.iterations=4"), [0.0], [1.0]
    refine = policy.refine_stage

    def slow_refine(*arguments):
        now[0] += cost[0]
        return refine(*arguments)

    policy.refine_stage, policy.deadline.clock = slow_refine, lambda: now[0]
    for policy.time_limit_s, share in ((None, 1), (2.5, 0.5), (0.5, 0)):
        action, state = step(policy)
        assert state["planned"] == share
    latent = policy.model.encode(torch.tensor([[1.0, 1, 1, 0, 0]]), {})
    np.testing.assert_allclose(action, policy.model.pi(latent, torch.zeros(1, 3))[2].detach(), atol=1e-5)
    cost[0] = 0.01
    assert step(policy)[1]["planned"] == 1, "a new episode notices that the stall has passed"


def test_the_planner_stops_counting_where_the_model_predicts_an_ending():
    policy = build("agent.discount=0.9").policy
    rollout, given = Rollout(policy, torch.zeros(1, 3)), (torch.rand(1, 64), torch.zeros(1, 3))
    assert rollout.advance(*given)[2].item() == pytest.approx(0.9)
    torch.nn.init.constant_(policy.model.termination.head.bias, 5)
    assert rollout.advance(*given)[2].item() == 0


def test_disagreement_is_charged_at_each_planned_step_and_never_in_the_target():
    results = []
    for penalty in (0, 2):
        agent = build(f"agent.uncertainty_penalty={penalty}")
        for critics in (agent.target, agent.policy.model.Q):
            fix_values(critics, agent.policy.model.bins, [1.0, 3.0])
        rollout, latent, batch = (
            Rollout(agent.policy, torch.zeros(1, 3)),
            torch.ones(1, 64),
            random_batch(agent, 0),
        )
        targets = agent.td_targets(batch, torch.ones(3, 32, 64), agent.draws())
        results.append(
            [rollout.advance(latent, torch.zeros(1, 3))[1][0], rollout.value(latent)[0], targets.mean()]
        )
    charges = [float((plain - penalised).detach()) for plain, penalised in zip(*results, strict=True)]
    assert charges == pytest.approx([2 * 2**0.5, 2 * 2**0.5, 0], abs=1e-3)


def test_the_prior_penalty_charges_the_squared_distance_from_the_priors_action():
    latent, rewards = torch.rand(1, 64), []
    for penalty in (0, 0.5):
        policy = build(f"agent.prior_penalty={penalty}").policy
        likeliest = policy.model.pi(latent, torch.zeros(1, 3))[2]
        actions = likeliest + torch.tensor([[0, 0, 0], [0.3, -0.4, 0]])
        rewards.append(Rollout(policy, torch.zeros(2, 3)).advance(latent.repeat(2, 1), actions)[1])
    assert (rewards[0] - rewards[1]).tolist() == pytest.approx([0, 0.5 * 0.25], abs=1e-6)


def test_modem_clones_then_seeds_with_that_policy_and_only_then_plans():
    words = ("agent.modem.clone_updates=60", "agent.warmup_steps=3", "agent.modem.share_updates=4")
    agent = build(*words, "agent.learning_rate=3e-3", demonstrations=True)
    assert (agent.schedule.pretrain_updates, agent.schedule.warmup_updates) == (60, 3)
    shown, dynamics = torch.tensor([0.6, -0.4, 0]), copy.deepcopy(agent.policy.model.dynamics.state_dict())
    batch = random_batch(agent, 0)
    batch = batch.replace(actions=torch.where(batch.is_expert[..., None] > 0, shown, -shown))
    for _ in range(60):
        agent.update(batch)
    torch.testing.assert_close(agent.policy.model.dynamics.state_dict(), dynamics, rtol=0, atol=0)
    seeded = np.concatenate([step(agent.policy, explore=True, seed=seed)[0] for seed in range(40)])
    np.testing.assert_allclose(seeded.mean(0), shown, atol=0.15)
    assert seeded.std(0).min() > 0.1
    shares, plans = [], []
    for _ in range(6):
        shares.append(agent.sampling.prior_share)
        plans.append("planned" in step(agent.policy)[1])
        agent.update(batch)
    assert shares == [0.75, 0.625, 0.5, 0.375, 0.25, 0.25] and plans == [False] * 3 + [True] * 3


def test_modem_is_on_only_with_demonstrations_and_can_be_switched_off():
    off = build("agent.modem.enabled=false", demonstrations=True)
    assert build().schedule.pretrain_updates == off.schedule.pretrain_updates == 0
    assert build(demonstrations=True).schedule.pretrain_updates > 0
    assert off.sampling.prior_share == 0.25 and off.hyper["cloning"] == 0


def test_a_shift_moves_a_whole_stack_by_whole_pixels_and_repeats_the_edge():
    frames = torch.randint(255, (1, 4, 5, 5, 3), dtype=torch.uint8)
    first, second = shifted_stacks(frames, 3, torch.tensor([[[0.0, 0.5], [0.5, 0.999]]]), 2)[0]
    assert torch.equal(first, frames[0, :3][:, [0, 0, 0, 1, 2]])
    assert torch.equal(second, frames[0, 1:][:, :, [2, 3, 4, 4, 4]])


@pytest.mark.parametrize("keypoints", [True, False])
def test_acting_and_training_see_the_same_stack_of_frames(keypoints):
    spec = TaskSpec("camera", (ObservationSpec("view", (16, 20, 3), "uint8"),), (-1.0,), (1.0,))
    agent = build_agent("tdmpc2", f"agent.keypoints={keypoints}", "agent.shift_pixels=0", spec=spec)
    batch, policy = random_batch(agent, 0), agent.policy
    state, rng = policy.initial_state(32), np.random.default_rng(0)
    for frames in batch.images["view"][:, :5].unbind(1):
        _, state = policy.step({"view": frames.numpy()}, np.zeros((32, 1)), state, explore=True, rng=rng)
    acting = policy.model.encode(batch.state[:, 0], {"view": torch.from_numpy(state["frames/view"])})
    training = agent.encode(agent.augmented(batch), 1, 3)
    torch.testing.assert_close(acting, training[1])
    assert not torch.allclose(acting, training[2], atol=1e-3)
    shifting = build_agent("tdmpc2", f"agent.keypoints={keypoints}", "agent.shift_pixels=2", spec=spec)
    plain, moved = (each.augmented(batch).images["view"] for each in (agent, shifting))
    assert plain.shape == moved.shape and not torch.equal(plain, moved)


def test_the_model_only_ever_sees_a_rounded_gripper():
    policy, latent = planning_policy(), torch.rand(1, 64)
    assert SPEC.gripper_entries == (2,)
    rollout = Rollout(policy, torch.zeros(1, 3))
    almost, whole = (rollout.advance(latent, torch.tensor([[0, 0, grip]]))[0] for grip in (0.7, 1.0))
    torch.testing.assert_close(almost, whole)


def test_with_no_weight_on_values_the_prior_imitates_every_replayed_action():
    agent = build("agent.value_weight=0", "agent.imitation_weight=1", "agent.learning_rate=1e-2")
    batch, planned = random_batch(agent, 0), torch.tensor([0.6, -0.4, 0])
    batch = batch.replace(actions=planned.expand_as(batch.actions), is_expert=0 * batch.is_expert)
    for _ in range(40):
        agent.update(batch)
    model = agent.policy.model
    mode = model.pi(model.encode(batch.state[:, 0], {}), torch.zeros(32, 3)).mode
    torch.testing.assert_close(mode.mean(0), planned, atol=0.1, rtol=0)


def test_dyna_trains_only_the_critics_on_the_models_reward_and_the_targets_value():
    agent = build("agent.termination=false")
    model, given = agent.policy.model, (torch.rand(32, 64), torch.randn(3, 32, 3))
    fix_values(agent.target, model.bins, [8.0, 20.0])
    losses = {}
    for value in (2.0, 4.0, 7.0):
        fix_values(model.Q, model.bins, [value, value])
        losses[value] = dyna_loss(model, agent.target, *given, torch.tensor(0.5))
    assert min(losses, key=losses.get) == 0 + 0.5 * 8
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(losses[7.0], parameters, allow_unused=True)
    assert {name[:2] for name, x in zip(names, gradients, strict=True) if x is not None} == {"Q."}


def test_optimism_pays_for_disagreement_only_while_exploring():
    policy, paid = planning_policy("agent.ensemble=3", "agent.optimism=2", "agent.iterations=1"), []
    refine = policy.refine_stage
    policy.refine_stage = lambda *arguments: paid.append(arguments[-1]) or refine(*arguments)
    step(policy, explore=True), step(policy)
    assert paid == [2, 0]
    given = torch.rand(1, 5), torch.zeros(1, 3)
    keen, plain = (Rollout(policy, torch.zeros(1, 3), None, pay).advance(*given)[1] for pay in paid)
    torch.testing.assert_close(keen - plain, 2 * policy.model.next_and_disagreement(*given)[1])
