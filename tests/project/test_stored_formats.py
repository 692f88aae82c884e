"""Files that a release wrote must open in every later one. Add samples, and never rewrite one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import robotrl
from robotrl.rewards.classifier import read_classifier
from robotrl.rewards.frames import Frames
from robotrl.rewards.model import read_reward
from robotrl.storage.answers import preferences, read_answers
from robotrl.storage.records import unseal
from robotrl.storage.spool import Spool
from support.commands import TINY, succeed
from support.stamps import SPEC, stamped


@pytest.fixture(params=sorted((Path(__file__).parents[1] / "fixtures").glob("format*")), ids=lambda p: p.name)
def expected(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_episodes_and_the_policy_read_as_they_did(expected):
    (episode,) = robotrl.open_episodes("run")
    assert len(episode) == 40
    assert np.flatnonzero(episode.intervened).tolist() == expected["intervened"]
    assert episode.actions[-1].tolist() == expected["last_action"]
    assert episode.observations["cube_offset"][-1].tolist() == expected["last_cube_offset"]
    action = robotrl.load_policy("run").act({key: rows[-1] for key, rows in episode.observations.items()})
    assert action.tolist() == pytest.approx(expected["policy_action"], abs=1e-5)


def test_the_run_verifies_evaluates_exports_and_resumes(expected):
    succeed("data", "verify", "run")
    succeed("eval", "run", "--episodes", 1)
    succeed("export", "run")
    assert "at 40 steps and 85 updates" in succeed("train", "--config", "run/config.yaml", "steps=45").err


KINDS = Path(__file__).parents[1] / "fixtures/kinds1"
ACTIONS = {
    path.parent / agent: actions
    for path in sorted(KINDS.parent.glob("kinds*/actions.json"))
    for agent, actions in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("run", ACTIONS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_every_kind_of_run_acts_as_it_did_and_resumes(run, tmp_path, monkeypatch):
    shutil.copytree(run, tmp_path / (agent := run.name))
    monkeypatch.chdir(tmp_path)
    policy, episode = robotrl.load_policy(agent), next(robotrl.open_episodes(agent))
    # To a planner this young all plans look alike, so rounding would pick one. Its prior acts instead.
    policy._policy.time_limit_s = 0
    actions = [
        policy.act({key: rows[step] for key, rows in episode.observations.items()}) for step in range(3)
    ]
    assert np.ravel(actions) == pytest.approx(ACTIONS[run], abs=2e-5)
    assert "at 12 steps" in succeed("train", "--config", f"{agent}/config.yaml", "steps=14").err


def test_a_classifier_and_a_veto_read_as_they_did(tmp_path):
    shutil.copytree(KINDS / "vetoed", tmp_path / "run")
    (episode,) = robotrl.open_episodes(tmp_path / "run")
    assert (episode.end_reason, episode.rewards.sum()) == ("vetoed", 0)
    classifier, frames = read_classifier(KINDS / "classifier"), episode.observations["view"]
    assert classifier.probability({"view": frames[0]}) < 0.5 < classifier.probability({"view": frames[-1]})


def test_a_learned_reward_scores_as_it_did_and_a_run_fits_it_again(tmp_path):
    reward = shutil.copytree(KINDS.with_name("reward1"), tmp_path / "reward")
    model, expected = read_reward(reward), json.loads((reward / "expected.json").read_text())
    frames = Frames(np.array(expected["vectors"], np.float32), {})
    assert model.scores(frames) == pytest.approx(expected["scores"], abs=1e-5)
    assert list(preferences(read_answers(reward)).values()) == expected["preferences"]
    words = "task=reach", "task.episode_steps=6", "steps=14", "refit.interval=12", "refit.updates=1"
    succeed("train", *words, *TINY, f"reward_model={reward}", f"run={tmp_path / 'run'}")
    assert read_reward(tmp_path / "run/reward").note.fitted_at == 12


def test_the_spool_still_holds_its_steps(expected):
    with closing(Spool(Path("spool"), SPEC, durable=False)) as spool:
        assert [unseal(record) for record in spool.oldest(3, 1 << 20)] == [
            stamped(1, step) for step in range(3)
        ]
