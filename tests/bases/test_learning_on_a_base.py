"""`base=` through the commands, in a simulator."""

import shutil

import numpy as np
import pytest

import robotrl
from robotrl.config.settings import to_values
from robotrl.config.stored import read_stored
from support import bases
from support.bases import POINT
from support.commands import TINY, Process, free_address, refusal, result_of, succeed

BIASED, CHUNKED = "base=support.bases:biased", "base=support.bases:chunked"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def success(*words):
    return result_of("eval", *words, "--episodes", 100)["success_rate"]


def actions(run, *words):
    succeed("eval", run, "--episodes", 2, "--out", f"{run}-seen", *words)
    return [(episode.actions, episode.observations) for episode in robotrl.open_episodes(f"{run}-seen")]


@pytest.mark.parametrize("method", ["residual", "ibrl"])
def test_learning_starts_at_the_base_and_mends_it(method):
    words = *POINT, BIASED, f"agent.base_method={method}", "run=run", *TINY, "agent.hidden=[32,32]"
    words += "agent.critic_warmup=200", "agent.actor_learning_rate=1e-3", "agent.update_ratio=1"
    words += "agent.batch_size=64", "agent.exploration_std=0.5", "agent.actor_interval=1"
    words += "agent.residual_bound=0.3", "agent.residual_weight=0.003"
    succeed("train", *words, "steps=200")
    for taken, observed in actions("run"):
        assert np.array_equal(taken, bases.biased(observed)[:-1])
    assert 0.4 < success(BIASED, *POINT) == success("run") < 0.6
    succeed("train", "run=run", "steps=900")
    assert success("run") > 0.8


def test_a_residual_stays_within_its_bound_and_each_step_stores_the_bases_action():
    words = "agent.critic_warmup=0", "agent.residual_bound=0.05", "agent.exploration_std=3"
    succeed("train", *POINT, BIASED, "run=run", *TINY, *words, "steps=60")
    gaps = []
    for episode in robotrl.open_episodes("run"):
        assert np.allclose(episode.observations["base_action"], bases.biased(episode.observations))
        gaps.append(abs(episode.actions - episode.observations["base_action"][0]).max())
    assert 0.045 < max(gaps) < 0.05 + 1e-6


@pytest.mark.parametrize("base", ["first", "first.onnx"])
def test_a_run_or_its_onnx_export_acts_as_it_does_alone(base):
    succeed("train", "experiment=pendulum", *TINY, "agent.action_history=2", "steps=30", "run=first")
    succeed("export", "first", "--out", "first.onnx")
    alone = result_of("eval", "first", "--episodes", 1)["return_mean"]
    based = result_of("eval", "--episodes", 1, f"base={base}", "task=gym", "task.id=Pendulum-v1")
    assert based["return_mean"] == pytest.approx(alone, rel=1e-4)


def test_a_residual_on_joint_positions_is_a_few_degrees():
    words = (
        "task=joint_reach",
        "task.action=position",
        "robot.description=so101",
        "base=support.bases:in_place",
    )
    succeed("train", *words, *TINY, "steps=30", "run=run")
    assert 0 < max(abs(episode.actions).max() for episode in robotrl.open_episodes("run")) <= 0.04


def test_a_run_needs_the_very_base_that_it_learned_on():
    succeed("train", *POINT, *TINY, "steps=20", "run=first")
    succeed("train", *POINT, *TINY, "steps=5", "base=first", "run=second")
    shutil.move("first", "moved")
    assert "first does not exist" in refusal("eval", "second")
    succeed("eval", "second", "base=moved", "--episodes", 1)
    assert "trained on the base" in refusal("eval", "second", "base=null")
    assert "a base of its own" in refusal("eval", "base=second", *POINT)
    succeed("train", "run=moved", "steps=30")
    assert "as that was then" in refusal("eval", "second", "base=moved")
    assert "base policy (mlp" in refusal("train", "run=second", "base=moved", "steps=9")
    assert "another task" in refusal("eval", "base=moved", "task=reach")


def test_a_run_on_an_env_made_in_python_needs_its_base_too():
    overrides = {"base": "support.bases:biased", "compile": False}
    robotrl.train(bases.Point(), steps=2, run="run", overrides=overrides)
    assert "trained on the base" in refusal("eval", "run", *POINT, "base=support.bases:in_degrees")


def test_a_student_needs_no_base():
    succeed("train", *POINT, BIASED, *TINY, "steps=5", "run=run")
    succeed("distill", "run", "--labels", 200, "--episodes", 2, "--flash", "8KB", "--out", "student")
    assert robotrl.load_policy("student").act([-0.3]) == pytest.approx(-0.3, abs=0.1)
    succeed("eval", "student", "--episodes", 1)


def test_stored_settings_alone_run_no_function_and_reach_no_server(tmp_path, monkeypatch):
    requests = []
    with bases.openpi_server(lambda request: requests.append(request) or {"actions": np.zeros(3)}) as url:
        for run, base in {"called": CHUNKED, "served": f"base={url}"}.items():
            succeed("train", "task=reach", base, *TINY, "steps=1", f"run={run}")
        monkeypatch.setenv("ROBOTRL_HOME", str(tmp_path / "another host"))
        requests.clear()
        assert f"add {CHUNKED} once" in refusal("eval", "called")
        assert f"add base={url} once" in refusal("train", "run=served", "steps=2")
        assert not requests
        succeed("eval", "served", f"base={url}", "--episodes", 1)
        succeed("train", "run=served", "steps=2")


def test_demonstrations_get_the_bases_actions_and_a_takeover_drops_its_chunk():
    succeed("record", "task=reach", "--teleop", "scripted", "--episodes", 2, "--out", "demos")
    bases.seen.clear()
    words = "task=reach", CHUNKED, "demos=demos", "agent.pretrain_updates=5", "teleop=scripted", *TINY
    succeed("train", *words, "steps=40", "run=run")
    asked = {observation["tool_position"].tobytes() for observation in bases.seen}
    for episode in robotrl.open_episodes("demos"):
        assert "base_action" not in episode.observations
        assert episode.observations["tool_position"][0].tobytes() in asked
    episode = next(iter(robotrl.open_episodes("run")))
    after = episode.observations["tool_position"][1:]
    assert episode.intervened.any() and all(row.tobytes() in asked for row in after[episode.intervened])
    assert not all(row.tobytes() in asked for row in after[~episode.intervened])
    agent = to_values(read_stored("run")["agent"])
    assert (agent["soft_force_n"], agent["force_weight"], agent["residual_bound"]) == (20, 0.05, 0.15)


def test_a_learner_runs_the_base_on_its_demonstrations(tmp_path):
    succeed("record", "task=reach", "--teleop", "scripted", "--episodes", 1, "--out", "demos")
    address = free_address()
    words = "demos=demos", "agent.pretrain_updates=5", CHUNKED, "run=run", "steps=20", *TINY
    with Process(tmp_path, "learner", "--bind", address, *words) as learner:
        succeed("actor", "--learner", address, "task=reach", CHUNKED, "steps=20")
        assert learner.wait() == 0
    assert (next(iter(robotrl.open_episodes("run"))).observations["base_action"] == 0.25).all()
    succeed("eval", "run", "--episodes", 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["base=support.bases:in_degrees"], "gave 90 for the action's entry 0, which runs from -1 to 1"),
        (["base=support.bases:broken"], "KeyError: 'nothing'"),
        (["base=support.bases:bias"], "has no function bias"),
        (["base=no_such_module:act"], "there is no module 'no_such_module'"),
        (["base=policy.py:act"], "Write base=policy:act"),
        (["base=runs/nothing"], "does not exist"),
        (["base=ws://"], "Write ws://HOST:PORT"),
        (["base=ws://me:secret@127.0.0.1:1"], "ROBOTRL_API_KEY"),
        ([BIASED, "agent=td3"], "Use agent=rlpd"),
        ([BIASED, "agent.sequence=4"], "Leave those out"),
        ([BIASED, "envs=2"], "Set envs=1"),
    ],
)
def test_a_wrong_base_gets_one_message(words, cause):
    assert cause in refusal("train", *POINT, *words, "steps=5", "compile=false")


def test_a_base_alone_needs_its_task():
    assert "Add task=NAME" in refusal("eval", BIASED)
    assert "no policy is named" in refusal("run", "task=reach")
