"""Files that a release wrote must open in every later one. Add samples, and never rewrite one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import robotrl
from robotrl.data.records import unseal
from robotrl.data.spool import Spool
from support.commands import succeed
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


def test_the_spool_still_holds_its_steps(expected):
    with closing(Spool(Path("spool"), SPEC, durable=False)) as spool:
        assert [unseal(record) for record in spool.oldest(3, 1 << 20)] == [
            stamped(1, step) for step in range(3)
        ]
