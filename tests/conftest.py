import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from robotrl.config.named import remember_module

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Child processes find the test envs, and leave the second core to their neighbour.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
# For fixtures that outlive one test, and so run before `own_host_folder`.
_shared_host_folder = tempfile.TemporaryDirectory()
os.environ["ROBOTRL_HOME"] = _shared_host_folder.name
# A shell starts a background job with Ctrl-C ignored, and child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the agents' contract suite runs, such as cuda")


@pytest.fixture(autouse=True)
def own_host_folder(tmp_path_factory, monkeypatch):
    """No test sees the developer's keys or calibration, or those of another test."""
    monkeypatch.setenv("ROBOTRL_HOME", str(tmp_path_factory.mktemp("host")))
    for name in ("support.envs", "support.cues"):
        remember_module(name)


@pytest.fixture(autouse=True)
def own_builders():
    """A builder that outlived its test would take the next one's jobs, with the wrong compiler or cache."""
    yield
    if module := sys.modules.get("robotrl.compile.builders"):
        module.builders.close()
