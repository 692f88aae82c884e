"""The project as users install it: outside the checkout, with none of its files at hand."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from support.commands import TINY

ROOT = Path(__file__).parents[2]


def call(*words, **options):
    return subprocess.run([str(word) for word in words], check=True, timeout=500, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that what is tested is what is being edited."""
    folder = tmp_path_factory.mktemp("repository")
    listed = call(
        "git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT, capture_output=True, text=True
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_robotrl_trains_beside_the_users_own_files(source, repository, tmp_path):
    pip = (sys.executable, "-m", "pip", "--quiet")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", *offline, "--wheel-dir", tmp_path, repository)
        (target,) = tmp_path.glob("*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(target).namelist()}
        assert all(top.startswith("robotrl") for top in tops)
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # The dependencies are borrowed. The editable install is not: its hook lives in a .pth file there.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    call(*pip, "--python", python, "install", "--ignore-installed", *offline, target)

    folder = tmp_path / "lab"
    (folder / "configs/agent").mkdir(parents=True)
    (folder / "configs/agent/rlpd.yaml").write_text("broken: [")
    for name in ("controllers.py", "hardware.py"):
        (folder / name).write_text("raise SystemExit('shadowed')")
    (folder / "sim.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:PendulumEnv')"
    )
    options = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": ""}}
    robotrl = tmp_path / "venv/bin/robotrl"
    call(robotrl, "train", "task=pick_cube", "steps=15", *TINY, "run=a", **options)
    call(
        robotrl,
        "train",
        "task=gym",
        "task.id=sim:Mine-v0",
        "agent=sac",
        "steps=15",
        *TINY,
        "run=b",
        **options,
    )
    script = "import robotrl; robotrl.train('reach', steps=2, run='c'); print(robotrl.__file__)"
    assert str(site) in call(python, "-c", script, capture_output=True, text=True, **options).stdout
    assert all((folder / run / "policy/policy.json").exists() for run in "abc")
