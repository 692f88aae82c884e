import json
import os
import subprocess

import pytest
import torch

from robotrl.compile import stages
from support.commands import ROBOTRL, cli, refusal

SMALL = ("agent=bc", "agent.hidden=[8]", "agent.convolutions=[[4,4,4]]", "agent.features=4")
# What a bare GPU box lacks.
ABSENT = "av cv2 dm_control gymnasium h5py matplotlib minari mujoco numba onnx pyarrow rosbags scipy zmq"


def test_it_proves_a_machine_with_no_simulator_network_or_data_package(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    )
    done = subprocess.run(
        [ROBOTRL, "doctor", "--learner", *SMALL, "--rate", "20", "--json"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    state, cameras = json.loads(done.stdout)["agents"]
    assert (state["inputs"], cameras["inputs"]) == ("state", "cameras")
    for row in (state, cameras):
        assert row["compiled"] and row["difference"] < 0.05
        assert row["update_ratio"] == pytest.approx(row["updates_per_s"] / 20, abs=0.02)
    assert cameras["memory_mb"] > state["memory_mb"]


def test_a_compiled_update_that_trains_otherwise_fails(monkeypatch):
    def adopt(stage, _):
        twice = torch.no_grad()(lambda given: [stage.tape.play(*stage._state, *given) for _ in range(2)][1])
        stage._player, stage._package = twice, None

    monkeypatch.setattr(stages.builders, "submit", lambda tape: "a package")
    monkeypatch.setattr(stages.Stage, "_adopt", adopt)
    monkeypatch.setattr("robotrl_hardware.doctor.learner.TIMED_S", 0.01)
    result = cli("doctor", "--learner", *SMALL)
    assert result.status == 1 and "0 ok, 2 failed" in result.out and "cannot compile" not in result.out


def test_a_machine_with_no_compiler_fails_and_is_told_why(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("robotrl_hardware.doctor.learner.TIMED_S", 0.01)
    result = cli("doctor", "--learner", *SMALL)
    assert result.status == 1 and "apt install g++" in result.err


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("--learner --robot sim", "Leave --robot out"),
        ("--rate 30", "task.rate_hz"),
        ("--learner bc", "agent=bc"),
        ("--learner agent=sindy agent.degree=1", "no network"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(words, cure):
    assert cure in refusal("doctor", *words.split())
