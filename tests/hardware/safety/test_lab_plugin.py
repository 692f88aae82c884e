"""examples/lab_plugin, installed by pip and used through the `robotrl` command."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import robotrl
from robotrl.storage.store import EpisodeStore
from support.commands import TINY, Process, free_address
from support.franka_standin import ROOT, wait_for

ROBOTRL = Path(sys.executable).with_name("robotrl")
PATIENT = ["robot.watchdog.silent_s=10", "robot.watchdog.stale_s=10", "writer_queue_s=20"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Options for `subprocess` under which the plugin is installed."""
    folder = tmp_path_factory.mktemp("lab")
    source = shutil.copytree(ROOT / "examples" / "lab_plugin", folder / "examples" / "lab_plugin")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True
    )
    environment = {**os.environ, "PYTHONPATH": str(folder / "site"), "ROBOTRL_HOME": str(folder / "home")}
    return {"cwd": folder, "env": environment, "text": True}


def test_the_documented_command_records_on_the_labs_arm_with_its_camera(lab):
    (line,) = re.findall(
        r"^robotrl (record --robot gantry .*)$",
        (ROOT / "docs/how-to/add-a-robot.md").read_text(),
        re.MULTILINE,
    )
    cv2.imwrite(str(lab["cwd"] / "view.png"), np.full((90, 120, 3), (0, 0, 200), np.uint8))
    camera = ["task.pixels=true", "task.cameras={top: {name: snapshot, path: view.png, max_age_s: 600}}"]
    subprocess.run([ROBOTRL, *shlex.split(line), *camera, *PATIENT], check=True, **lab)
    episodes = list(robotrl.open_episodes(lab["cwd"] / "demos" / "gantry"))
    assert [episode.success for episode in episodes] == [True, True]
    assert episodes[0].observations["top"].shape[1:] == (64, 64, 3)
    assert (episodes[0].observations["top"] == (200, 0, 0)).all()


def test_the_labs_pedals_arm_the_robot_and_judge_an_episode(lab):
    task = ["--config", "examples/lab_plugin/task.yaml", "task.reward=button", "task.episode_steps=5000"]
    untrained = [ROBOTRL, "train", *task, "steps=2", "compile=false", "run=run"]
    subprocess.run(untrained, check=True, **lab)
    pedals, port = pty.openpty()
    robot = ["--robot", "gantry", "--teleop", "pedals", f"teleop.port={os.ttyname(port)}", *PATIENT]
    log = lab["cwd"] / "eval.log"
    with log.open("w") as errors:
        command = [ROBOTRL, "eval", "run", "--episodes", "1", "--json", *robot]
        evaluation = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **lab)
    try:
        wait_for(lambda: "not armed" in log.read_text() or evaluation.poll() is not None, "the robot", 120)
        os.write(pedals, b"e")
        wait_for(lambda: os.write(pedals, b"s") and evaluation.poll() is not None, "the verdict")
        assert evaluation.returncode == 0, log.read_text()
        assert json.loads(evaluation.stdout.read())["success_rate"] == 1
    finally:
        evaluation.kill()
        evaluation.communicate()
        os.close(pedals)
        os.close(port)


def test_a_policy_keeps_the_limits_that_it_was_last_trained_under(lab):
    address = free_address()
    robot = ["--robot", "gantry", "--enable-motion", *PATIENT]
    actor = [ROBOTRL, "actor", "--learner", address, *robot, "--config", "examples/lab_plugin/task.yaml"]
    slow, small = "robot.limits.speed_m_per_s=0.05", "task.workspace.high_m=[0.56,0.1,0.3]"
    with Process(
        lab["cwd"], "learner", "--bind", address, *TINY, "run=slow", environment=lab["env"]
    ) as learner:
        for words in ([], [slow, small]):
            subprocess.run([*actor, "steps=2", *words], check=True, **lab)
        forgetful = subprocess.run([*actor, "steps=2"], capture_output=True, **lab)
        assert forgetful.returncode == 2 and slow in forgetful.stderr and small in forgetful.stderr
        learner.child.terminate()
        assert learner.wait() == 0

    def used(*words):
        """The speed limit and the box that an evaluation stored with its episodes."""
        out = lab["cwd"] / f"eval{len(words)}"
        command = [ROBOTRL, "eval", "slow/policy", *robot, "--episodes", "1", "task.episode_steps=2"]
        subprocess.run([*command, "--out", out, *words], check=True, **lab)
        with EpisodeStore(out) as store:
            return store.origin["robot"]["limits"]["speed_m_per_s"], store.origin["task"]["workspace"][
                "high_m"
            ]

    assert used() == (0.05, [0.56, 0.1, 0.3])
    assert used("robot.limits.speed_m_per_s=0.2") == (0.2, [0.56, 0.1, 0.3])
