"""`task.vehicles=N`."""

import numpy as np
import pytest

import robotrl
from robotrl_sim.quadrotor.dynamics import POSITION, VELOCITY
from robotrl_sim.quadrotor.swarm import Swarm
from robotrl_sim.quadrotor.task import Quadrotors, QuadrotorSettings
from support.commands import TINY, refusal, result_of, succeed

HOVERING = np.full((4, 4), 0.334)


def started(rows=4, **settings):
    swarm = Swarm(QuadrotorSettings(vehicles=4, **settings))
    teams = swarm.teams(rows)
    return swarm, teams, [teams.reset(index, 7 + index) for index in range(teams.size)]


def places(teams):
    return teams._flying.states[:, POSITION : POSITION + 3] + teams._references(teams._flying.steps)[0]


def test_a_moving_reference_does_not_change_how_a_vehicle_flies():
    _, teams, _ = started()
    alone, first = Quadrotors(QuadrotorSettings(), 4), places(teams)
    alone.states[:], alone.disturbances[:] = teams._flying.states, teams._flying.disturbances
    origin = first - alone.states[:, :3]
    for _ in range(150):
        teams.step(HOVERING, np.ones(4, bool))
        alone.step(HOVERING, np.ones(4, bool))
    np.testing.assert_allclose(places(teams), origin + alone.states[:, :3], atol=1e-9)


def test_vehicles_that_follow_their_references_collide_once_and_end_on_the_other_side():
    swarm, teams, _ = started(disturbance=0)
    first, costs = places(teams), []
    for _ in range(teams.spec.horizon):
        teams._flying.states[:, : VELOCITY + 6] = np.eye(VELOCITY + 6)[3]
        result = teams.step(HOVERING, np.ones(4, bool))
        costs.append(result.observation["reward/nearness"][0, 0])
    np.testing.assert_allclose(places(teams), -first, atol=0.03)
    assert result.truncated == [True] * 4 and result.success == [False] * 4
    assert list(swarm.measures().values()) == pytest.approx([1, 0, 0], abs=0.01)
    assert costs[0] == 0 and np.argmin(costs) == pytest.approx(149, abs=1)


def test_a_lost_vehicle_rejoins_its_swarm_whose_flight_then_counts_as_a_loss():
    swarm, teams, _ = started(8)
    teams._flying.states[5, POSITION], teams._flying.steps[:] = 9, 298
    result = teams.step(np.zeros((8, 4)), np.ones(8, bool))
    assert np.flatnonzero(result.terminated).tolist() == [5] and not any(result.truncated)
    others = places(teams)[4]
    assert np.abs(teams.reset(5, 0)["position"]).max() < 0.03 and (places(teams)[4] == others).all()
    result = teams.step(np.zeros((8, 4)), np.ones(8, bool))
    assert all(result.truncated) and np.flatnonzero(~np.array(result.success)).tolist() == [5]
    assert swarm.measures()["flights_with_a_loss"] == 0.5


def test_what_a_vehicle_sees_points_to_its_neighbours_in_whatever_order():
    _, teams, first = started()
    seen = np.array([observation["neighbours"] for observation in first])
    assert ((seen[:, :3] * places(teams)).sum(axis=1) < 0).all()
    order = [0, 3, 1, 2]
    teams._flying.states[:], teams._homes[:] = teams._flying.states[order], teams._homes[order]
    np.testing.assert_allclose(teams._sensed()[0]["neighbours"], seen[order], atol=1e-7)
    assert not started(neighbours=False)[2][0]["neighbours"].any()


def test_one_policy_trains_on_whole_swarms_and_flies_a_larger_one(tmp_path):
    succeed(
        "train",
        "task=quadrotor",
        "task.vehicles=3",
        "envs=4",
        "agent=td3",
        *TINY,
        "agent.update_ratio=0.02",
        "steps=600",
        f"run={tmp_path}",
    )
    assert sum(map(len, robotrl.open_episodes(tmp_path))) == 600
    flown = result_of("eval", tmp_path, "--episodes", 60, "task.vehicles=5")
    assert flown["episodes"] == 60 and flown["measures"]["flights_with_a_collision"] is not None
    assert "nothing to plot" in refusal("eval", tmp_path, "--plot", tmp_path / "p.png")
    assert "no video" in refusal("eval", tmp_path, "--video", tmp_path / "v.avi")
    assert "another task" in refusal("eval", tmp_path, "task.vehicles=1")
