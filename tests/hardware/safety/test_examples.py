"""examples/new_task and examples/joint_arm, installed by pip and used through the `robotrl` command."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import robotrl
from support.commands import TINY, Process, free_address

EXAMPLES = Path(__file__).parents[3] / "examples"
NAMES = ("new_task", "joint_arm")
SERVOS = [
    "--robot",
    "servo_arm",
    "--enable-motion",
    "robot.watchdog.silent_s=10",
    "robot.watchdog.stale_s=10",
    "writer_queue_s=20",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    sources = [shutil.copytree(EXAMPLES / name, folder / "sources" / name) for name in NAMES]
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site"]
    subprocess.run([*install, *sources], check=True)
    return folder


def environment(folder):
    return {**os.environ, "PYTHONPATH": str(folder / "site"), "ROBOTRL_HOME": str(folder / "home")}


def run(folder, *words, status=0):
    command = [Path(sys.executable).with_name("robotrl"), *words]
    done = subprocess.run(command, cwd=folder, env=environment(folder), text=True, capture_output=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("name", NAMES)
def test_each_is_one_module_that_uses_only_top_level_names(name):
    (module,) = (EXAMPLES / name).glob("*.py")
    imports = [node for node in ast.walk(ast.parse(module.read_text())) if isinstance(node, ast.ImportFrom)]
    assert {node.module for node in imports if node.module.startswith("robotrl")} == {"robotrl"}


def test_the_new_task_trains_and_is_evaluated(folder):
    run(folder, "train", "task=press", *TINY, "steps=12", "task.episode_steps=5", "run=press")
    assert json.loads(run(folder, "eval", "press", "--episodes", "2", "--json").stdout)["episodes"] == 2


def test_the_new_task_is_won_by_the_right_force_only(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "new_task")
    from press_task import PressSettings

    from robotrl_sim.robot import SimRobotSettings

    env = PressSettings().build(SimRobotSettings())
    goal_n = env.reset(0)["goal_force"][0]
    results = [env.step(np.array([0, 0, -goal_n / 20], np.float32))]
    while not (results[-1].terminated or results[-1].truncated):
        results.append(env.step(np.array([0, 0, -goal_n / 20], np.float32)))
    assert len(results) > 3 and results[-1].success
    assert results[-1].observation["tool_wrench"][2] == pytest.approx(goal_n, abs=3)


def test_the_joint_arm_records_and_its_policy_runs(folder):
    record = ["record", "task=joint_reach", *SERVOS, "--teleop", "scripted", "robot.slow_episodes=1"]
    run(folder, *record, "--episodes", "2", "--out", "demos")
    slow, full = robotrl.open_episodes(folder / "demos")
    assert slow.success and full.success
    assert np.linalg.norm(slow.actions[0]) <= 0.3 < np.linalg.norm(full.actions[0])
    for episode in (slow, full):
        assert episode.observations["joints"][0] == pytest.approx([0, 0.2, -0.1], abs=0.02)
        assert np.abs(episode.observations["goal_offset"][-1]).max() <= 0.05
    address = free_address()
    words = ["--bind", address, *TINY, "demos=demos", "run=joints"]
    with Process(folder, "learner", *words, environment=environment(folder)) as learner:
        run(folder, "actor", "--learner", address, "task=joint_reach", *SERVOS, "steps=4")
        learner.child.terminate()
        assert learner.wait() == 0
    evaluation = run(folder, "eval", "joints", *SERVOS, "--episodes", "1", "task.episode_steps=3", "--json")
    assert json.loads(evaluation.stdout)["episodes"] == 1


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["task=reach", *SERVOS], "Use task=joint_reach"),
        (["task=joint_reach", *SERVOS, "task.gripper=true"], "task.gripper=false"),
        (
            ["task=joint_reach", *SERVOS, "robot.home={base: 2, shoulder: 0, elbow: 0}"],
            "between -1.5 and 1.5",
        ),
    ],
)
def test_a_task_and_an_arm_that_do_not_fit_are_refused(folder, words, cure):
    assert cure in run(folder, "record", *words, "--teleop", "scripted", "--out", "none", status=2).stderr
