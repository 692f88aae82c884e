"""The commands on an arm behind the guard, which is a real robot as far as they can tell."""

import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import robotrl
from robotrl.config.compose import calibration_file
from robotrl.storage.store import EpisodeStore
from support.commands import TINY, Process, free_address, refusal, succeed, wait_for
from support.toy_arm import Toy

TASK = Path(__file__).parents[2] / "examples/lab_plugin/task.yaml"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path, monkeypatch)
    toy.words = (*toy.robot, "--config", TASK)
    return toy


def spooled_steps(folder):
    with closing(sqlite3.connect(folder / "spool.sqlite")) as connection:
        settled = "(SELECT value ->> 'settled' FROM meta WHERE key = 'receipt')"
        return connection.execute(f"SELECT total(is_step) FROM records WHERE seq > {settled}").fetchone()[0]


def test_a_real_robot_keeps_stepping_while_its_learner_is_frozen(toy, tmp_path):
    address = free_address()
    words = ("--learner", address, "--spool", "spool", "--enable-motion", "task.rate_hz=20", "steps=120")
    with (
        Process(tmp_path, "learner", "--bind", address, "run=run", "steps=120", *TINY) as learner,
        Process(tmp_path, "actor", *toy.words, *words) as actor,
    ):
        wait_for(lambda: "steps |" in actor.output)
        learner.child.send_signal(signal.SIGSTOP)
        wait_for(lambda: spooled_steps(tmp_path / "spool") > 60)
        learner.child.send_signal(signal.SIGCONT)
        assert (actor.wait(), learner.wait()) == (0, 0)
    assert sum(map(len, robotrl.open_episodes(tmp_path / "run"))) == 120


@pytest.mark.parametrize("command", ["record", "eval"])
def test_a_stalled_flush_ends_no_episode(toy, tmp_path, command):
    source, library = TASK.parents[2] / "tests/support/stalled_flush.c", tmp_path / "stalled_flush.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    stall = tmp_path / "stall"
    environment = {**os.environ, "LD_PRELOAD": str(library), "STALLED_FLUSH": str(stall)}
    words = ["record", "--teleop", "scripted"]
    if command == "eval":
        succeed("train", "task=reach", *TINY, "steps=1", f"run={tmp_path / 'run'}")
        words = ["eval", "run"]
    words += ["--episodes", 1, "--out", "out", "--enable-motion", *toy.words, "task.episode_steps=40"]
    # The robot may run ten steps ahead of its commits.
    with Process(tmp_path, *words, "task.rate_hz=10", "writer_queue_s=1", environment=environment) as actor:
        wait_for(lambda: (toy.folder / "calls").exists() and "command" in toy.names())
        stall.touch()
        with EpisodeStore(tmp_path / "out") as store:
            wait_for(lambda: store.record_count() > 12 or "ended early" in actor.output)
        stall.unlink()
        assert actor.wait() == 0 and "ended early" not in actor.output
    assert len(list(robotrl.open_episodes(tmp_path / "out"))) == 1


def test_a_simulators_workspace_is_refused_even_from_a_file(toy, tmp_path):
    rehearsal = TASK.parents[1] / "ros2/sim_reach.yaml"
    words = ("record", "--teleop", "scripted", "--enable-motion", "--out", "demos", *toy.words)
    with Process(tmp_path, *words, "--config", rehearsal) as recorder:
        assert recorder.wait() == 2
    assert "simulator's workspace" in recorder.output


def test_eval_keeps_a_real_robot_to_this_hosts_calibration_and_survives_an_echoed_ctrl_c(toy, tmp_path):
    succeed("train", "task=reach", "task.rehearsal=true", *TINY, "steps=1", f"run={tmp_path / 'run'}")
    calibration_file().write_text(TASK.read_text() + "  episode_steps: 2\n")
    words = [word for word in toy.words if word not in ("--config", TASK)]
    with Process(tmp_path, "eval", "run", "--episodes", 999, *words, "--enable-motion") as evaluation:
        wait_for(lambda: re.search("finished [1-9]", evaluation.output))
        for number in (signal.SIGINT, signal.SIGTERM):
            evaluation.child.send_signal(number)
        assert evaluation.wait() == 1
    assert float(re.search(r"([\d.]+) steps each", evaluation.output)[1]) <= 2


def test_run_deploys_a_policy_from_simulation_only_once_armed_and_sigterm_stops_it(toy, tmp_path):
    succeed("train", "task=reach", *TINY, "steps=1", f"run={tmp_path / 'run'}")
    assert "calibrate" in refusal("run", tmp_path / "run", "--robot", "franka", "robot.host=127.0.0.1")
    with Process(tmp_path, "run", "run", *toy.words) as unarmed:
        assert unarmed.wait() == 2
    assert "--enable-motion" in unarmed.output
    assert not {"recover", "command"} & set(toy.names())

    with Process(tmp_path, "run", "run", *toy.words, "--enable-motion") as deployed:
        wait_for(lambda: "finished 0 episodes" in deployed.output or "finished 1" in deployed.output)
        deployed.child.terminate()
        assert deployed.wait() == 0
    names = toy.names()
    assert names[-1] == "close" and "hold" in names[len(names) - names[::-1].index("command") :]
