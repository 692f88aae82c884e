"""The cores that train on all steps at once, and memory that outlasts a sequence."""

import copy

import numpy as np
import pytest
import torch

from robotrl_worldmodels.dreamer.parallel_cores import CONTEXT
from robotrl_worldmodels.dreamer.sequences import Sequences
from support.agents import build_agent, random_batch

PARALLEL = ("state_space", "ffm", "transformer")
TINY = ("agent.memory=16", "agent.variables=4", "agent.classes=3", "agent.horizon=2", "agent.batch_size=6")


def scrambled(core, *words):
    agent = build_agent("dreamer", f"agent.core={core}", *TINY, *words)
    with torch.no_grad():
        for parameter in agent.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return agent


@pytest.mark.parametrize("core", PARALLEL)
@torch.no_grad()
def test_stepwise_and_parallel_forms_agree_across_resets_and_past_the_context(core):
    rssm, length = scrambled(core).policy.rssm, CONTEXT + 30
    actions, embeddings, noise = (
        torch.rand(length, 4, 3),
        torch.randn(length, 4, 32),
        torch.rand(length, 4, 4),
    )
    # The first row never resets, and the others do at the scan's start, in its middle and at its end.
    follows = torch.ones(length, 4, 1)
    follows[9, 1] = follows[[20, 21, 77], 2] = follows[-2, 3] = 0
    latent, expected = torch.zeros(4, rssm.carried_size), []
    for step in zip(actions, follows, embeddings, noise, strict=True):
        expected.append(latent := rssm.observe(latent, *step)[0])
    expected = torch.stack(expected)
    latents, _, carried = rssm.scan(expected[8], actions[9:], follows[9:], embeddings[9:], noise[9:], 3)
    torch.testing.assert_close(latents, expected[9:, :, : rssm.size], atol=2e-4, rtol=1e-3)
    torch.testing.assert_close(carried, expected[-3:], atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("core", PARALLEL)
def test_a_cue_reaches_100_steps_on_but_neither_backward_nor_past_a_reset(core):
    agent = scrambled(core, "agent.sequence=110")
    batch, noise = random_batch(agent, 0), torch.rand(110, 6, 4)
    batch.valid[3:, 50] = 0
    other = copy.deepcopy(batch)
    other.actions[:, 4] *= -1
    first, second = (agent.loops.observe(Sequences.of(each, []), noise).latents for each in (batch, other))
    differs = (first != second).any(-1)
    assert not differs[:5].any() and differs[5].all()
    assert differs[105].tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("core", ["block_gru", "state_space", "transformer"])
def test_burning_in_gives_the_latents_of_one_long_sequence_and_trains_only_on_the_rest(core):
    agent = scrambled(core, "agent.sequence=4", "agent.burn_in=7")
    batch, seen = random_batch(agent, 0), []
    noise = copy.deepcopy(agent.rng).uniform((11, 6, 4))
    whole = agent.loops.observe(Sequences.of(batch, []), noise).latents
    train = agent._train_heads
    agent._train_heads = lambda steps, latents, *rest: seen.append(latents) or train(steps, latents, *rest)
    agent.update(batch)
    torch.testing.assert_close(seen, [whole[7:]], atol=1e-4, rtol=1e-3)


def test_the_transformers_cache_outlives_a_weight_swap_and_ends_with_the_episode():
    policy, rng = scrambled("transformer").policy, np.random.default_rng(0)
    given = {"joints": np.ones((1, 3), np.float32), "goal": np.ones((1, 2), np.float32)}, np.ones((1, 3))
    first, state = policy.step(*given, policy.initial_state(1), explore=False, rng=rng)
    later = [each.step(*given, state, explore=False, rng=rng)[0] for each in (policy, copy.deepcopy(policy))]
    assert np.array_equal(*later) and not np.array_equal(first, later[0])
    assert np.array_equal(policy.step(*given, policy.initial_state(1), explore=False, rng=rng)[0], first)
