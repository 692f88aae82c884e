"""The racing car: its lap, its reward, and how it frees itself."""

import numpy as np
import pytest

import robotrl
from robotrl.acting.seeds import Seeds
from robotrl.config.compose import compose
from robotrl.envs.race import FAILURE_COST
from robotrl.workflows.acting import make_actor
from robotrl.workflows.env_bundle import open_envs
from robotrl_sim.car.circuits import SlowLapOperator
from support.commands import TINY, refusal, result_of, succeed

BLIND = ("task=race", "task.pixels=false")


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("race") / "lap"
    succeed("record", *BLIND, "--teleop", "scripted", "--episodes", 1, "--out", folder)
    return folder


@pytest.fixture
def bundle(lap):
    with open_envs(compose([*BLIND, f"demos={lap}"])) as bundle:
        yield bundle


def drive(env, choose):
    observation, results = env.reset(0), []
    while not (results and (results[-1].terminated or results[-1].truncated)):
        results.append(env.step(np.float32(choose(observation))))
        observation = results[-1].observation
    return results


def follow_the_line(env):
    script = SlowLapOperator(env, demonstrating=True)
    return drive(env, lambda observation: script.poll(observation).action)


def test_the_circuit_and_its_slow_lap_are_frozen(lap):
    (episode,) = robotrl.open_episodes(lap)
    assert episode.success and len(episode) == pytest.approx(227, abs=2)


def test_after_a_crash_it_frees_itself_and_a_whole_lap_from_there_is_a_success(bundle):
    crash = drive(bundle.env, lambda _: [1, 0])[-1]
    assert (crash.success, crash.reward) == (False, -FAILURE_COST) and crash.signals
    lap = follow_the_line(bundle.env)
    assert bundle.env.reset_seconds > 0.5 and bundle.env.stuck is None
    assert lap[-1].success and not lap[-1].terminated and len(lap) > 210
    assert np.linalg.norm(lap[0].observation["position"] - crash.observation["position"]) < 1.5


def test_the_wrong_way_costs_and_standing_still_ends_the_episode(bundle):
    assert max(result.reward for result in drive(bundle.env, lambda _: [-0.3, 0])) < 0
    idle = drive(bundle.env, lambda _: [0, 0])
    assert len(idle) < 40 and idle[-1].truncated and idle[-1].signals == {"stuck": 1}


def test_a_car_on_its_roof_counts_one_manual_reset(bundle):
    actor = make_actor(bundle, None, None, Seeds(0, "test"))
    actor.run(3)
    bundle.env.rover._data.qpos[2:7] = 0.1, 0, 1, 0, 0
    actor.run(8)
    assert (actor.stats.figures().manual_resets, actor.supervisor.unattended.stops) == (1, 1)


def test_a_policy_carries_its_course_and_none_drives_without_one(lap, tmp_path):
    run = tmp_path / "run"
    assert "one slow lap" in refusal("train", *BLIND, f"run={run}")
    assert "one slow lap" in refusal("actor", *BLIND)
    assert "circuit" in refusal("train", *BLIND, "task.circuit=hairpin", f"demos={lap}", f"run={run}")
    succeed("train", *BLIND, *TINY, "agent.pretrain_updates=1", f"demos={lap}", "steps=5", f"run={run}")
    assert result_of("eval", run, "--episodes", 1, "task.episode_steps=5")["measures"] == {"manual_resets": 0}
