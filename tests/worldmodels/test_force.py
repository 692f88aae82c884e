"""A robot that earns more the harder it presses: 60 N at an action of 1."""

import dataclasses

import numpy as np
import pytest
import torch

from robotrl.core.specs import PEAK_FORCE, ObservationSpec, TaskSpec
from support.agents import agent_settings, build_agent, random_batch

WALL = TaskSpec("wall", (ObservationSpec("tool_wrench", (1,)),), (-1.0,), (1.0,))
OBSERVATION = {"tool_wrench": np.zeros((1, 1), np.float32)}


def trained(name, *words, updates):
    agent = build_agent(name, "agent.learning_rate=1e-2", *words, spec=WALL, has_demonstrations=False)
    for seed in range(updates):
        batch = random_batch(agent, seed)
        pressed = batch.actions[..., 0]
        batch = batch.replace(state=0 * batch.state, rewards=pressed, terminated=0 * pressed)
        if PEAK_FORCE in batch.extras:
            batch.extras[PEAK_FORCE] = 60 * pressed.relu()
        agent.update(batch)
    return agent


def forces(policy, explore):
    given = OBSERVATION, np.zeros((1, 1), np.float32), policy.initial_state(1)
    return [
        60 * policy.step(*given, explore=explore, rng=np.random.default_rng(s))[0].item() for s in range(12)
    ]


@pytest.mark.parametrize("name", ["tdmpc2", "dreamer"])
def test_an_arm_that_senses_force_has_a_soft_limit_by_default(name):
    blind = dataclasses.replace(WALL, observations=(ObservationSpec("joints", (1,)),))
    assert [agent_settings(name, spec=spec).soft_force_n for spec in (WALL, blind)] == [20, None]


def test_plans_their_exploration_and_the_prior_stay_under_the_soft_limit():
    words = (
        "agent.warmup_steps=0",
        "agent.horizon=1",
        "agent.n_step=1",
        "agent.min_std=0.3",
        "agent.discount=0.5",
    )
    careful, free = (
        trained("tdmpc2", *words, *more, updates=150).policy for more in ([], ["agent.soft_force_n=null"])
    )
    assert np.median(forces(free, False)) > 45
    assert np.median(forces(careful, False)) > 5 and max(forces(careful, False) + forces(careful, True)) < 23
    careful.time_limit_s = 0
    assert max(forces(careful, False)) < 23


def test_dreamer_predicts_force_and_is_charged_for_it():
    words = ("agent.memory=16", "agent.variables=2", "agent.sequence=3", "agent.horizon=1")
    agent = trained("dreamer", *words, "agent.rate_warmup_updates=0", "agent.force_weight=2", updates=100)
    rssm, follows = agent.policy.rssm, torch.zeros(2, 1)
    start = rssm.observe(
        torch.zeros(2, rssm.size), follows, follows, agent.policy.encoder(follows, {}), None
    )[0]
    arrived = rssm.imagine(start, torch.tensor([[0.0], [0.9]]), None)
    assert agent.paid(torch.zeros(2), arrived).tolist() == pytest.approx([0, -2], abs=0.3)
