"""What a Gymnasium env reports is stored as it happened, or refused."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import robotrl
from robotrl.core.protocols import BatchResult, StepResult
from robotrl.core.specs import ObservationSpec
from robotrl.envs.gaps import Gaps
from robotrl_sim.gaps import GappedEnv
from robotrl_sim.gym import GymEnv
from support.agents import SPEC
from support.exports import policy_folder

TINY = {"compile": False, "agent.hidden": [8]}
CONVENTIONS = {
    "hil-serl": lambda took, action: {"intervene_action": action} if took else {},
    "gym-hil": lambda took, action: {"is_intervention": np.bool_(took), "teleop_action": action},
    "early gym-hil": lambda took, action: {"is_intervention": took, "action_intervention": action},
}


class Slider(gymnasium.Env):
    """Observes the sum of its actions. Its operator takes over on steps 3 to 5, out of bounds on the last."""

    action_space, observation_space = Box(-2, 2, (1,)), Box(-99, 99, (1,))

    def __init__(self, report=CONVENTIONS["hil-serl"]):
        self.report = report

    def reset(self, *, seed=None, options=None):
        self.steps, self.place = 0, np.zeros(1)
        return self.place, {}

    def step(self, action):
        self.steps += 1
        if took := 3 <= self.steps <= 5:
            action = np.array([self.steps / 2])
        self.place += action.clip(-2, 2)
        done = self.steps == 8
        return self.place, 0.0, done, False, {"succeed": done, **self.report(took, action)}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_wrappers_takeover_is_stored_as_executed(convention, tmp_path):
    run = robotrl.train(Slider(CONVENTIONS[convention]), steps=8, run=tmp_path, overrides=TINY)
    (episode,) = robotrl.open_episodes(run)
    assert episode.intervened.tolist() == [False] * 2 + [True] * 3 + [False] * 3 and episode.success
    np.testing.assert_allclose(episode.actions, np.diff(episode.observations["state"], axis=0), atol=1e-5)


def test_under_action_repeat_a_takeover_counts_for_the_steps_that_it_had():
    env = GymEnv(Slider(), action_repeat=2)
    env.reset(0)
    results = [env.step(np.float32([-1])) for _ in range(4)]
    assert [result.intervened for result in results] == [False, True, True, False]
    assert [result.executed and result.executed[0] for result in results] == [None, 1.75, 0.5, None]


def test_gaps_pass_on_a_takeover_and_a_stop_and_delay_only_the_policys_actions():
    class Stopping(GymEnv):
        def step(self, action):
            return dataclasses.replace(super().step(action), protective_stop=True)

    env = GappedEnv(Stopping(Slider()), Gaps(action_delay=1, observation_delay=1))
    env.reset(0)
    results = []
    for _ in range(7):
        results.append(result := env.step(action := np.float32([-1])))
        if result.intervened:
            action[:] = result.executed  # as the actor does
    assert [result.executed and result.executed[0] for result in results] == [
        None,
        None,
        1.5,
        2,
        2,
        None,
        None,
    ]
    assert all(result.protective_stop for result in results)
    assert results[-1].observation["state"][0] == 0 - 1 + 1.5 + 2 + 2 - 1


@pytest.mark.parametrize(
    ("info", "success"),
    [({}, False), ({"next.success": True}, True), ({"succeed": 1, "next.success": False}, True)],
)
def test_success_is_the_tasks_or_the_operators(info, success):
    env = GymEnv(Slider(lambda *_: info))
    env.reset(0)
    assert env.step(np.zeros(1)).success is success


@pytest.mark.parametrize(
    "info", [{"is_intervention": True}, {"intervene_action": [1, 2]}, {"intervene_action": np.nan}]
)
def test_a_takeover_with_no_usable_action_is_refused(info):
    env = GymEnv(Slider(lambda *_: info))
    env.reset(0)
    with pytest.raises(robotrl.UserError, match=r"info\['\w+_action'\]"):
        env.step(np.zeros(1))


def observing(shape, dtype, value):
    env = Slider()
    env.observation_space, env.reset = Box(0, 255, shape, dtype), lambda seed: (value, {})
    return GymEnv(env).reset(0)["state"]


@pytest.mark.parametrize(
    ("shape", "dtype", "value", "cure"),
    [
        ((4, 4, 3), np.uint8, np.full((4, 4, 3), 0.5), "255 \\* picture"),
        ((4, 4, 3), np.uint8, np.ones((4, 4, 3)), "255 \\* picture"),
        ((4, 4, 3), np.uint8, np.zeros((3, 4, 4), np.uint8), "channels last"),
        ((16, 16, 3), np.uint8, np.full((16, 16, 3), 0.5), "255 \\* picture"),
        ((16, 16, 3), np.uint8, np.zeros((3, 16, 16), np.uint8), "channels last"),
        ((2,), np.uint8, np.array([1, 256]), "value 256"),
        ((2,), np.int32, np.array([1, 0.9]), "value 0.9"),
        ((2,), np.int32, np.array([1, np.nan]), "value nan"),
        ((2, 3), np.float32, np.zeros((3, 2)), "that shape"),
    ],
)
def test_an_observation_that_a_cast_would_change_is_refused(shape, dtype, value, cure):
    with pytest.raises(robotrl.UserError, match=cure):
        observing(shape, dtype, value)


def test_an_observation_that_a_cast_keeps_is_taken():
    assert observing((2,), np.int32, [[3.0], [4.0]]).tolist() == [3, 4]


def test_a_loaded_policy_refuses_a_float_or_channel_first_picture(tmp_path):
    spec = dataclasses.replace(SPEC, observations=(ObservationSpec("view", (8, 8, 3), "uint8"),))
    policy = robotrl.load_policy(policy_folder(tmp_path, "rlpd", "agent.convolutions=[[4,4,4]]", spec=spec))
    picture = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    for same in ({"view": picture}, picture.ravel(), picture.astype(float)):
        assert policy.act(same).tolist() == policy.act(picture).tolist()
    for wrong, cure in ((picture / 255, "255"), (picture.transpose(2, 0, 1), "channels last")):
        for given in (wrong, {"view": wrong}):
            with pytest.raises(robotrl.UserError, match=cure):
                policy.act(given)


def test_numpy_scalars_in_a_result_become_plain_ones():
    yes, half = np.True_, np.float32(0.5)
    result = StepResult({}, half, yes, yes, yes, np.str_("x"), np.int64(2), half, half, yes, intervened=yes)
    batch = BatchResult({}, np.float32([1]), np.array([yes]), [yes], [yes], [None], np.array([2]))
    values = [*dataclasses.astuple(result)[1:-1], *(row[0] for row in dataclasses.astuple(batch)[1:7])]
    assert {type(value) for value in values} == {bool, float, int, str, type(None)}
    assert (result.success, result.reward, result.steps) == (True, 0.5, 2)
