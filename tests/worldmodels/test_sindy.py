import gymnasium
import numpy as np
import pytest
import torch

import robotrl
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl_worldmodels.sindy.equations import Rollout
from support.agents import build_agent, random_batch
from support.commands import refusal, result_of, succeed

ARM = TaskSpec("arm", (ObservationSpec("angle", ()), ObservationSpec("speed", ())), (0.0,), (4.0,))
PENDULUM = ("agent=sindy", "task=gym", "task.id=Pendulum-v1")


def fitted(*words, noise=0.0, wall=np.inf, scale=1.0):
    """To a damped arm under gravity, whose torque is from 0 to 4."""
    agent = build_agent("sindy", "agent.batch_size=1000", "agent.angles=[angle]", *words, spec=ARM)
    batch = random_batch(agent, 0)
    angle, speed = 3 * batch.state[:, 0].T
    torque = 2 + 2 * batch.actions[:, 0, 0]
    faster = (speed - 0.5 * angle.sin() - 0.05 * speed + 0.2 * torque).clamp(max=wall)
    states = torch.stack([torch.stack([angle, speed], 1), torch.stack([angle + 0.1 * speed, faster], 1)], 1)
    states[:, 1] += noise * torch.randn(1000, 2)
    states[..., 1] *= scale
    rewards, ends = -angle[:, None].square(), torch.zeros(1000, 1)
    agent.update(batch.replace(state=states, rewards=rewards, terminated=ends))
    return agent.policy


def test_it_finds_exactly_the_true_terms_in_the_tasks_units():
    assert fitted().summary().splitlines() == [
        "change in angle = 0.1 speed",
        "change in speed = -0.05 speed - 0.5 sin(angle) + 0.2 action",
        "reward = -1 angle^2",
        "chance of terminating = 0",
    ]


@pytest.mark.parametrize(
    "trouble", [{"noise": 0.002}, {"wall": 3.5}, {"scale": 1e4}, {"scale": 1e-4}], ids=str
)
def test_a_little_noise_a_rare_limit_and_other_units_leave_the_same_terms(trouble):
    clean, troubled = (fitted("agent.degree=2", **given).equations.coefficients for given in ({}, trouble))
    assert torch.equal(clean != 0, troubled != 0)


def test_a_rollout_never_leaves_the_neighbourhood_of_its_data():
    model, state = Rollout(fitted().equations), torch.tensor([[1e6, -1e6], [0, 0]], dtype=torch.float64)
    for _ in range(100):
        state, reward, _ = model.advance(state, torch.ones(2, 1))
        assert state.abs().max() < 7 and reward.abs().max() < 12


def test_it_prints_the_pendulums_equation_and_swings_it_up(tmp_path):
    said = succeed("train", *PENDULUM, "steps=400", f"run={tmp_path}").err
    # Gymnasium's is speed + (3 g / 2 l sin + 3 / m l^2 torque) dt, with g = 10 and dt = 0.05.
    equation = "change in state.2 = 0.75 state.1 + 0.15 action"
    assert equation in said.splitlines()
    checked = result_of("imagine", tmp_path, "--episodes", 1)
    errors = checked["errors"]["state"]
    assert equation in checked["equations"] and errors["model"][-1] < errors["unchanged"][-1] / 5
    env, policy = gymnasium.make("Pendulum-v1"), robotrl.load_policy(tmp_path)
    env.reset(seed=0)
    env.unwrapped.state, observation = np.array([np.pi, 0]), np.float32([-1, 0, 0])
    for _ in range(150):
        observation, *_ = env.step(policy.act(observation))
    assert observation[0] > 0.95 and abs(observation[2]) < 1
    assert "robotrl distill" in refusal("export", tmp_path, "--out", tmp_path / "policy.h")


def test_it_says_when_it_has_nothing_to_plan_by():
    agent = build_agent("sindy", spec=ARM)
    assert agent.policy.summary() == "no equation has been fitted yet"
    agent.update(random_batch(agent, 0).replace(rewards=torch.zeros(32, 1), terminated=torch.zeros(32, 1)))
    assert "plans are random" in agent.policy.summary()


def test_with_no_time_it_still_searches_once():
    policy = fitted()
    policy.prepare(torch.device("cpu"), deadline_s=0.0)
    seen, rng = {"angle": np.float32([-1]), "speed": np.float32([0])}, np.random.default_rng(0)
    _, state = policy.step(seen, np.zeros((1, 1)), policy.initial_state(1), explore=False, rng=rng)
    assert state["planned"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((*PENDULUM, "agent.angles=[stat.0]"), "state.0"),
        ((*PENDULUM, "agent.elites=200"), "agent.samples"),
        ((*PENDULUM, "agent.degree=5", "agent.angles=[state.0,state.1]"), "lower agent.degree"),
        (
            ("agent=sindy", "task=gym", "task.id=support.world_envs:Slide-v0", "task.kwargs.keys=[top.view]"),
            "only pictures",
        ),
    ],
)
def test_what_it_cannot_do_is_refused(words, cause, tmp_path):
    assert cause in refusal("train", *words, "steps=5", f"run={tmp_path}")
