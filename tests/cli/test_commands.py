import json
import subprocess
import sys

import cv2
import pytest

from robotrl.cli.main import COMMANDS
from support.commands import NOT_LINUX, ROBOTRL, STAMP, TINY


def as_json(folder, *words, status=0):
    done = subprocess.run([ROBOTRL, *map(str, words), "--json"], cwd=folder, capture_output=True, timeout=500)
    assert done.returncode == status, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_answers_without_loading_torch_or_mujoco(command):
    words = [sys.executable, "-X", "importtime", "-m", "robotrl", *command, "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(" ".join(["usage: robotrl", *command]))
    assert not {"torch", "mujoco"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_with_json_stdout_is_one_object_whatever_the_env_prints_and_also_on_an_error(tmp_path):
    words = ("train", *STAMP, *TINY, "task.kwargs.chatty=true", "steps=5", "run=mes données (2)")
    assert as_json(tmp_path, *words) == {"run": "mes données (2)", "steps": 5, "updates": 0}
    result = as_json(tmp_path, "eval", "mes données (2)", "--episodes", 2, "--seed", 1)
    assert (result["episodes"], result["return_mean"], result["success_rate"]) == (2, 325, None)
    assert as_json(tmp_path, "run", "mes données (2)/policy", "steps=30")["episodes"] == 1
    assert "holds no episodes" in as_json(tmp_path, "data", "info", "nowhere", status=2)["error"]


def test_what_only_linux_has_can_be_hidden_from_robotrl(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", NOT_LINUX)
    code = "from robotrl_hardware.doctor import host; import robotrl.core.filesystem as f; "
    code += "print(f._mount(f.Path())[0] or 'hidden'); host._require_need = id; host.check_priority(0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "hidden\n" and "macOS has no os.sched_setscheduler" in done.stderr


def test_the_demo_runs_from_recording_to_header_and_resumes_with_nothing_of_linux(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", NOT_LINUX)
    result = as_json(tmp_path, "demo", "task=reach", "steps=150", *TINY, "run=out")
    assert result["episodes"] == 50
    assert result["success_interval"][0] <= result["success_rate"] <= result["success_interval"][1]
    assert "void policy_act(" in (tmp_path / "out/policy.h").read_text()
    found, picture = cv2.VideoCapture(str(tmp_path / "out/eval.mp4")).read()
    assert found and picture.std() > 10
    info = as_json(tmp_path, "data", "info", "out")
    assert info["steps"] >= 150 and 0 < info["intervened_steps"] < info["steps"]
    assert as_json(tmp_path, "data", "info", "out/demos")["episodes"] == 20

    again = as_json(tmp_path, "demo", "task=reach", "steps=150", *TINY, "run=out")
    assert again["return_mean"] == result["return_mean"]
    assert as_json(tmp_path, "data", "info", "out") == info
