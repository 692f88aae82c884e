"""A signal ends long work at once, and leaves nothing half made."""

import os
import signal
from pathlib import Path

import pytest

from robotrl.launch.jobs import free_port
from support.commands import STAMP, TINY, Process, succeed, wait_for

# Writes half of its output, and then waits for a child that never ends.
SLOW_COMPILER = """#!/bin/sh
case " $* " in *" -o "*) ;; *) exec g++ "$@";; esac
for word; do [ "$last" = -o ] && output=$word; last=$word; done
echo half > "$output"
sleep 600 &
echo "$! $output" > {note}.new && mv {note}.new {note}
wait
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.fixture
def compiler(tmp_path):
    (path := tmp_path / "g++").write_text(SLOW_COMPILER.format(note=tmp_path / "note"))
    path.chmod(0o755)
    return path


def test_ctrl_c_during_a_compile_saves_the_run_and_leaves_no_compiler_or_partial_file(compiler, tmp_path):
    caches = {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor"),
    }
    environment = {**os.environ, **caches, "CXX": str(compiler)}
    words = ("train", *STAMP, *TINY[:-1], "steps=40", "run=run")
    with Process(tmp_path, *words, "compile=true", environment=environment) as train:
        wait_for((tmp_path / "note").exists)
        train.child.send_signal(signal.SIGINT)
        assert train.wait() == 130
    assert "stopped and saved" in train.output and "cannot compile" not in train.output
    child, output = (tmp_path / "note").read_text().split()
    assert not is_running(child) and not Path(output).exists()
    assert not list((tmp_path / "cache").rglob("*.pt2"))
    assert "resuming" in succeed(*words[:-1], f"run={tmp_path / 'run'}", "compile=false").err


def test_a_learner_that_is_killed_leaves_no_compiler_and_never_waited_for_it(compiler, tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "CXX": str(compiler)}
    address = f"127.0.0.1:{free_port()}"
    words = ("learner", *TINY[:-1], "compile=true", "run=run", "--bind", address)
    with Process(tmp_path, *words, environment=environment) as learner:
        # A simulated actor goes on only while the learner keeps up with its updates.
        with Process(tmp_path, "actor", *STAMP, "steps=200", "--learner", address) as actor:
            assert actor.wait() == 0
        wait_for((tmp_path / "note").exists)
        learner.child.kill()
        learner.wait()
    child, _ = (tmp_path / "note").read_text().split()
    wait_for(lambda: not is_running(child))
    assert not list((tmp_path / "cache").rglob("*.pt2"))


def test_sigterm_during_an_import_leaves_no_partial_folder(tmp_path):
    rows = "".join(f"{step // 2},{step},0.5\n" for step in range(200_000))
    (tmp_path / "log.csv").write_text(f"episode,position,action\n{rows}")
    (tmp_path / "map.yaml").write_text(
        "observations: {state: [position]}\naction: [action]\nepisode: episode"
    )
    with Process(tmp_path, "data", "import", "log.csv", "--map", "map.yaml", "--out", "data/new") as importer:
        wait_for(lambda: list(tmp_path.glob("data/.new.partial-*/new/*")))
        importer.child.terminate()
        assert importer.wait() == 130
    assert not (tmp_path / "data").exists()
