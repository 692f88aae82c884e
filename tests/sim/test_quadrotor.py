"""The simulator against the published task. Its numbers are written out here, and not imported."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import robotrl
from robotrl.policies.folder import read_policy
from robotrl_sim.quadrotor.task import QuadrotorSettings
from robotrl_sim.robot import SimRobotSettings
from support.commands import STAMP, refusal, succeed
from support.quadrotor import integration_errors, slope, steady_action

SEEN = ("position", "rotation", "velocity", "angular_velocity")


def started(size, first_seed=0, **settings):
    batch = QuadrotorSettings(**settings).build_batch(size)
    observations = [batch.reset(index, first_seed + index) for index in range(size)]
    return batch, {key: np.stack([one[key] for one in observations]) for key in observations[0]}


def step(batch, actions):
    return batch.step(np.broadcast_to(actions, (batch.size, 4)), np.ones(batch.size, bool))


def level(batch):
    batch.states[:] = [0, 0, 0, 1, *[0] * 9, *[np.sqrt(0.027 * 9.81 / 4 / 3.16e-10)] * 4]


def fly(env, seed):
    observations = [env.reset(seed)]
    while True:
        result = env.step(steady_action(observations[-1]))
        observations.append(result.observation)
        if result.terminated or result.truncated:
            return observations, result


@pytest.mark.parametrize("randomise", [0.0, 0.3])
def test_flights_agree_with_an_independent_integration(randomise):
    errors = integration_errors(flights=3, steps=50, randomise=randomise)
    assert errors["position_m"] < 1e-5 and errors["rotation"] < 1e-4 and errors["rpm"] < 0.01
    assert errors["velocity_m_s"] < 1e-4 and errors["spin_rad_s"] < 1e-3


def test_a_fast_spin_about_all_axes_precesses_as_eulers_equations_say():
    batch, _ = started(1, disturbance=0)
    level(batch)
    batch.states[0, 10:13] = 4, -3, 12
    start = np.concatenate([np.zeros(3), np.eye(3).ravel(), batch.states[0, 7:]])
    arguments = (np.full(4, 0.334), np.zeros(6), np.ones(4))
    expected = solve_ivp(slope, (0, 0.3), start, args=arguments, rtol=1e-10, atol=1e-10).y[15:18, -1]
    for _ in range(30):
        step(batch, 0.334)
    assert np.abs(expected - (4, -3, 12)).max() > 3
    np.testing.assert_allclose(batch.states[0, 10:13], expected, atol=1e-4)


def test_the_published_hover_action_hovers_and_full_throttle_lifts_two_and_a_quarter_weights():
    batch, _ = started(2, disturbance=0)
    level(batch)
    batch.states[1, 13:] = 21702
    for _ in range(20):
        step(batch, [[0.334], [7.0]])
    np.testing.assert_allclose(batch.states[:, 9] / 0.2 / 9.81 + 1, [1, 2.25], atol=0.003)


def test_starts_disturbances_and_noise_have_the_published_distributions():
    batch, observation = started(4000)
    states = batch.states
    guided = ~states[:, :3].any(1)
    assert guided.mean() == pytest.approx(0.1, abs=0.015) and (states[guided, 3] == 1).all()
    assert (states[:, 13:] == 10851).all() and (batch.vehicles == 1).all()
    turns = Rotation.from_quat(states[~guided, 3:7], scalar_first=True).as_rotvec()
    angles = np.linalg.norm(turns, axis=1)
    noise = np.concatenate([observation[key] for key in SEEN], axis=1) - observation["true_state"]
    laws = [
        (states[~guided, :3] / 0.2, stats.uniform(-1, 2).cdf),
        (states[:, 7:13], stats.uniform(-1, 2).cdf),
        # Over all rotations, the angle has a density of 1 - cos, and the axis is uniform on the sphere.
        (angles[:, None], lambda angle: (angle - np.sin(angle)) / (np.pi / 2 - 1)),
        (turns / angles[:, None], stats.uniform(-1, 2).cdf),
        (batch.disturbances / np.repeat([0.01324, 2.649e-5], 3), stats.norm.cdf),
        (noise / np.repeat([0.001, 0.002], [12, 6]), stats.norm.cdf),
    ]
    assert min(stats.kstest(column, law).pvalue for values, law in laws for column in values.T) > 1e-4
    assert angles.max() <= np.pi / 2
    assert np.abs(np.corrcoef(np.hstack([noise, batch.disturbances]).T) - np.eye(24)).max() < 0.07


def test_critics_see_the_state_without_noise_and_what_the_policy_cannot():
    batch, _ = started(5, randomise=0.2)
    observation, states = step(batch, [0.1, 0.5, -0.2, 0.9]).observation, batch.states
    rotation = Rotation.from_quat(states[:, 3:7], scalar_first=True).as_matrix().reshape(5, 9)
    inertia = [0.027] * 3 + [3.85e-6, 3.85e-6, 5.9675e-6]
    expected = {
        "true_state": np.hstack([states[:, :3], rotation, states[:, 7:13]]),
        "disturbance": batch.disturbances / inertia,
        "rotor_speeds": states[:, 13:] / 10851 - 1,
        "vehicle": batch.vehicles,
    }
    assert [entry.key for entry in batch.spec.vectors("privileged")] == list(expected)
    assert tuple(entry.key for entry in batch.spec.vectors("policy")) == SEEN
    for key, values in expected.items():
        np.testing.assert_allclose(observation[key], values, atol=1e-6)
    assert 0.15 < np.abs(batch.vehicles - 1).max() <= 0.2


def test_the_reward_is_the_published_one_of_the_state_before_the_step_and_the_sum_of_its_terms():
    batch, _ = started(20)
    before, actions = batch.states.copy(), np.random.default_rng(0).uniform(-1, 1, (20, 4))
    result = step(batch, actions)
    terms = {
        "position": -20 * np.square(before[:, :3]).sum(1),
        "orientation": -2.5 * (1 - before[:, 3] ** 2),
        "velocity": -0.5 * np.square(before[:, 7:10]).sum(1),
        "action": -0.5 * np.square(actions - 0.334).sum(1),
    }
    assert batch.spec.reward_terms == tuple(terms)
    np.testing.assert_allclose(result.rewards, 2 + sum(terms.values()), atol=1e-5)
    for name, values in terms.items():
        np.testing.assert_allclose(result.observation[f"reward/{name}"][:, 0], values, atol=1e-5)


def test_leaving_the_box_on_any_axis_terminates_and_earns_nothing():
    batch, _ = started(4, disturbance=0)
    level(batch)
    batch.states[:, :3] = [[0.601, 0, 0], [0, -0.601, 0], [0, 0, 0.601], [0.599, -0.599, 0.599]]
    batch.steps[:] = 499
    result = step(batch, 0.334)
    assert result.terminated == [True, True, True, False]
    assert result.success == result.truncated == [False, False, False, True]
    assert result.rewards[:3] == [0, 0, 0] and not result.observation["reward/position"][:3].any()


def test_an_episode_is_the_same_alone_and_among_others_that_reset_or_pause():
    env, (batch, _) = QuadrotorSettings().build(SimRobotSettings()), started(3, first_seed=6)
    env.reset(7)
    for time, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (20, 3, 4))):
        batch.reset(0, time)
        batch.step(actions, np.array([True, False, True]))
        together, alone = batch.step(actions, np.ones(3, bool)), env.step(actions[1])
        assert together.rewards[1] == alone.reward
        assert all((together.observation[key][1] == value).all() for key, value in alone.observation.items())


def test_actions_of_the_wrong_shape_never_reach_compiled_code():
    with pytest.raises(ValueError, match="shape"):
        started(3)[0].step(np.zeros((2, 4)), np.ones(3, bool))


def test_success_is_five_seconds_and_the_error_covers_the_last_three_of_those_that_lasted():
    env = QuadrotorSettings().build(SimRobotSettings())
    assert env.measures() == {"position_rmse_m": None}
    flights = [fly(env, seed) for seed in range(6)]
    lasted = [observations for observations, result in flights if result.success]
    assert 0 < len(lasted) < len(flights) and {len(observations) for observations in lasted} == {501}
    errors = np.array([[one["true_state"][:3] for one in observations[200:]] for observations in lasted])
    assert env.measures()["position_rmse_m"] == pytest.approx(np.sqrt(np.square(errors).sum(-1).mean()))


def test_the_figure_eight_has_the_published_shape_and_a_velocity_that_is_its_derivative():
    batch, _ = started(1, trajectory="figure_eight", period_s=8, noise=0, disturbance=0)
    assert batch.spec.horizon == 1800 and not batch.states[0, [0, 1, 2, 7, 8, 9]].any()
    place, speed = np.zeros((2, 1801, 3))
    for time in range(1, 1801):
        # Each step starts on the last point, and is told how far the reference has moved on.
        level(batch)
        batch.states[0, :3] = place[time - 1]
        observation = step(batch, 0.334).observation
        place[time], speed[time] = batch.states[0, :3] - observation["position"], -observation["velocity"]
    angle = 2 * np.pi * (np.arange(200, 1801) / 100 - 1) / 8 - np.pi / 2
    expected = np.column_stack([np.cos(angle), -np.sin(2 * angle) / 2, 0 * angle])
    np.testing.assert_allclose(place[200:], expected, atol=1e-5)
    np.testing.assert_allclose(np.gradient(place, 0.01, axis=0)[1:-1], speed[1:-1], atol=2e-3)


def test_on_the_figure_eight_errors_are_clipped_as_the_firmware_clips_them():
    batch, _ = started(1, trajectory="figure_eight", noise=0)
    batch.states[0, [0, 1, 7, 8]] = 1, -1, 3, -3
    result = step(batch, 0.334)
    assert result.observation["position"][0, :2] == pytest.approx([0.6, -0.6]) and not result.terminated[0]
    assert result.observation["velocity"][0, :2] == pytest.approx([2, -2])


def test_a_picture_shows_the_vehicle_where_it_is():
    env = QuadrotorSettings().build(SimRobotSettings())
    for seed in range(3):
        ahead_m = env.reset(seed)["true_state"][0]
        picture = env.render()
        columns = np.nonzero((picture == (214, 39, 40)).all(-1) | (picture == 40).all(-1))[1]
        assert picture.dtype == np.uint8
        assert (columns.min() + columns.max()) / 2 == pytest.approx(240 * (1 + ahead_m / 0.7), abs=3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    succeed("train", "experiment=quadrotor", "steps=300", "compile=false", f"run={folder}")
    return folder


def test_the_experiments_policy_is_small_and_takes_eighteen_values(run):
    network = read_policy(run).policy.network
    assert [tuple(layer.weight.shape) for layer in network.hidden] == [(64, 44), (64, 64)]
    assert robotrl.load_policy(run).act(np.zeros(18)).shape == (4,)


def test_eval_takes_a_hover_policy_to_the_figure_eight_and_other_vehicles_and_plots_it(run, tmp_path, capfd):
    words = ("task.trajectory=figure_eight", "task.randomise=0.1", "--episodes", 2, "--json")
    succeed("eval", run, *words, "--plot", tmp_path / "new/flight.svg")
    result = json.loads(capfd.readouterr().out)
    assert result["success_rate"] == 0 and result["measures"] == {"position_rmse_m": None}
    drawn = (tmp_path / "new/flight.svg").read_text()
    assert "The first 2 flights" in drawn and "lost" in drawn


def test_a_plot_that_cannot_be_made_is_refused(run, tmp_path):
    assert ".png" in refusal("eval", run, "--plot", tmp_path / "flight.gif")
    assert "cannot write" in refusal("eval", run, "--episodes", 1, "--plot", run / "config.yaml/flight.png")
    succeed("train", *STAMP, "steps=1", f"run={tmp_path}")
    assert "nothing to plot" in refusal("eval", tmp_path, "--plot", tmp_path / "flight.png")
