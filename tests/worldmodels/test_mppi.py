import numpy as np
import pytest
import torch

from robotrl_worldmodels.deadline import Deadline
from robotrl_worldmodels.mppi import Mppi, score

A = torch.tensor([[1.0, 0.2], [0.0, 1.0]])
B = torch.tensor([[0.1, 0.0], [0.4, 0.3]])
EFFORT = 0.5


class LinearQuadratic:
    def advance(self, state, action):
        return state @ A.T + action @ B.T, -state.square().sum(-1) - EFFORT * action.square().sum(-1), 1.0

    def value(self, state):
        return -state.square().sum(-1)


class Scored:
    """Pays the action's first entry, and ends when the second is positive."""

    def advance(self, state, action):
        return state, action[:, 0], 0.5 * (action[:, 1] <= 0)

    def value(self, state):
        return state[:, 0]


def riccati_actions(state, horizon):
    cost, gains = torch.eye(2), []
    for _ in range(horizon):
        gains.insert(0, torch.linalg.solve(EFFORT * torch.eye(2) + B.T @ cost @ B, B.T @ cost @ A))
        cost = torch.eye(2) + A.T @ cost @ (A - B @ gains[0])
    actions = []
    for gain in gains:
        actions.append(-gain @ state)
        state = A @ state + B @ actions[-1]
    return torch.stack(actions)


@pytest.mark.parametrize("start", [(1.0, 0.3), (-0.5, 0.8), (0.0, -0.7)])
def test_it_finds_the_optimum_of_a_linear_quadratic_problem(start):
    state, generator = torch.tensor(start), torch.Generator().manual_seed(0)
    best = riccati_actions(state, 4)
    assert 0.3 < best.abs().max() < 1, "the bounds must not bind, and doing nothing must be wrong"
    planner = Mppi(elites=64, min_std=0.005)
    mean, std = planner.start(torch.zeros(4, 2))
    for _ in range(20):
        noise = torch.randn(4, 512, 2, generator=generator)
        mean, std, *_ = planner.refine(LinearQuadratic(), state, mean, std, noise, torch.zeros(4, 0, 2))
    torch.testing.assert_close(mean, best, atol=0.01, rtol=0)


def test_the_mean_is_warm_started_and_the_deviation_never_is():
    mean, std = Mppi(elites=1).start(torch.tensor([[0.1], [0.2], [0.3]]))
    assert mean.flatten().tolist() == pytest.approx([0.2, 0.3, 0]) and std.flatten().tolist() == [2, 2, 2]


def test_an_ending_steps_reward_counts_and_nothing_after_it():
    goes_on, ends = [[1.0, 0], [2, 0]], [[1.0, 1], [2, 0]]
    scores = score(Scored(), torch.tensor([8.0]), torch.tensor([goes_on, ends]).transpose(0, 1))
    assert scores.tolist() == [1 + 0.5 * 2 + 0.25 * 8, 1]


def test_a_score_that_is_not_finite_is_zero():
    candidates = torch.tensor([[[torch.nan, 0], [torch.inf, 0], [-1, 0]]])
    assert score(Scored(), torch.zeros(1), candidates).tolist() == [0, 0, -1]


def test_the_temperature_multiplies_the_score_and_proposals_compete():
    proposals, noise = torch.tensor([[[0.9, 0], [0.5, 0]]]), torch.full((1, 5, 2), -9.0)
    plan = Mppi(2, temperature=3).refine(
        Scored(), torch.zeros(1), torch.zeros(1, 2), torch.ones(1, 2), noise, proposals
    )
    assert plan.weights[0] / plan.weights[1] == pytest.approx(np.exp(3 * 0.4), rel=1e-5)
    assert plan.mean[0, 0] == pytest.approx(float(plan.weights @ proposals[0, :, 0]))
    assert plan.std[0, 1] == pytest.approx(0.05)


def test_only_the_iterations_that_fit_are_run_and_one_stall_is_forgiven():
    now = [0.0]
    deadline = Deadline(lambda: now[0])

    def search(limit, seconds=1.0):
        done = 0
        for _ in deadline.iterations(6, None if limit is None else now[0] + limit):
            now[0] += seconds
            done += 1
        return done

    assert [search(limit) for limit in (None, 3.5, 1.1, 0)] == [6, 3, 0, 0]
    assert (search(3.5, seconds=50), search(3.5)) == (1, 3)
