"""Envs that need an older MuJoCo, in an install that has one."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import robotrl
from robotrl.storage.store import EpisodeStore
from support.commands import TINY, result_of

ROBOTRL = Path(__file__).resolve().parents[2] / ".venv-lowest/bin/robotrl"


def train(folder, env, steps):
    assert ROBOTRL.exists(), "run scripts/setup-lowest-venv"
    words = [ROBOTRL, "train", "task=gym", f"task.id={env}", *TINY, f"steps={steps}", "run=run"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_gym_hils_takeovers_and_successes_are_stored_as_it_reports_them(tmp_path):
    train(tmp_path, "support.hil:ScriptedPick-v0", 100)
    picked, pressed, *_ = robotrl.open_episodes(tmp_path / "run")
    reports = list(map(json.loads, (tmp_path / "reported.jsonl").read_text().splitlines()))
    taken, actions, succeeded = zip(*reports[: len(picked)], strict=True)
    assert picked.intervened.tolist() == list(taken) == [False] * 2 + [True] * (len(picked) - 2)
    assert picked.actions == pytest.approx(np.array(actions))
    assert picked.success and succeeded[-1] and picked.rewards[-1] == 1
    assert (len(pressed), pressed.success, pressed.rewards[-1], pressed.intervened.any()) == (
        5,
        True,
        1,
        False,
    )
    assert result_of("data", "info", tmp_path / "run")["discarded_episodes"] == 1


def test_fetch_gets_goals_in_hindsight_with_its_own_tolerance(tmp_path):
    assert "gets a goal in hindsight" in train(tmp_path, "gymnasium_robotics:FetchPush-v4", 60)
    with EpisodeStore(tmp_path / "run") as store:
        offsets = np.array([[0.03, 0.039, 0], [0.03, 0.041, 0]])
        assert store.spec.goal_reward(offsets, np.zeros(3)).tolist() == [0, -1]
