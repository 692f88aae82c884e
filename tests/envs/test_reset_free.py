"""`resets=curriculum` and `resets=turns`, in the maze."""

import numpy as np
import pytest

from robotrl.envs.reset_free import IDLE_EPISODES, ResetFreeEnv
from robotrl_sim.maze import GOAL_M, START_M, MazeSettings
from robotrl_sim.robot import SimRobotSettings
from support.commands import TINY, refusal, result_of, succeed


def practising(*, curriculum, steps=120):
    return ResetFreeEnv(MazeSettings(steps).build(SimRobotSettings()), curriculum=curriculum)


def round_the_wall(seen):
    """A policy that already reaches any goal."""
    place, goal = seen["achieved_goal"], seen["desired_goal"]
    here, there = (np.digitize(point[1], (1, 2)) for point in (place, goal))
    if here != there:
        goal = np.array([3.6, 0.5 + (there if place[0] > 3.3 else here)])
    return (5 * (goal - place)).clip(-1, 1)


def episodes(env, policy, count):
    for seed in range(count):
        seen = first = env.reset(seed)
        while not ((result := env.step(policy(seen))).terminated or result.truncated):
            seen = result.observation
        yield first, result


def is_forward(seen):
    return seen["desired_goal"].tolist() == list(GOAL_M)


def test_plain_turns_go_there_and_back_and_only_the_way_there_is_a_success():
    done = list(episodes(practising(curriculum=False), round_the_wall, 4))
    assert [(is_forward(first), last.terminated, last.success) for first, last in done] == [
        (True, True, True),
        (False, True, False),
    ] * 2
    assert done[1][0]["achieved_goal"].tolist() == done[0][1].observation["achieved_goal"].tolist()
    assert done[1][1].reward == 0


def test_the_curriculum_finds_the_goal_and_then_moves_its_starts_back_to_the_tasks_own():
    done = list(episodes(practising(curriculum=True), round_the_wall, 120))
    starts = [first["achieved_goal"] for first, last in done if last.success]
    assert np.linalg.norm(starts[0] - GOAL_M) < 2.5
    assert starts[-1] == pytest.approx(START_M, abs=0.4)


def test_after_one_failure_it_tries_again_from_there_and_after_two_it_goes_back():
    env = practising(curriculum=True)
    next(
        first
        for first, last in episodes(env, round_the_wall, 120)
        if last.success and first["achieved_goal"][1] < 1
    )
    ((back, _),) = episodes(env, round_the_wall, 1)
    strays = [is_forward(first) for first, _ in episodes(env, lambda seen: np.array([1.0, 0]), 3)]
    assert [is_forward(back), *strays] == [False, True, True, False]


def test_a_scene_in_which_nothing_moves_gets_a_manual_reset():
    env = practising(curriculum=False, steps=3)
    stuck = [env.stuck for _ in episodes(env, lambda seen: np.zeros(2), IDLE_EPISODES + 1)]
    assert list(map(bool, stuck)) == [False] * (IDLE_EPISODES - 1) + [True, False] and env.reset_seconds == 30


def test_a_reading_that_is_not_finite_gets_a_manual_reset():
    env = practising(curriculum=True)
    env.reset(0)
    env.env._observe, sound = lambda: {key: x * np.nan for key, x in sound().items()}, env.env._observe
    assert env.step(np.zeros(2)).truncated and env.stuck


def test_only_training_does_without_resets(tmp_path):
    succeed("train", "experiment=maze", *TINY, "steps=40", f"run={tmp_path}", "agent.update_ratio=0.1")
    assert result_of("data", "info", tmp_path)["manual_resets"] == 0
    assert result_of("eval", tmp_path, "--episodes", 1)["steps_mean"] == 120
    assert "task=maze" in refusal(
        "train", "task=gym", "task.id=Pendulum-v1", "resets=turns", f"run={tmp_path}/b"
    )
