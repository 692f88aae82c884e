import os
import signal
from pathlib import Path

import pytest

from robotrl.launch.sweep import sweep
from robotrl.learning.checkpoint import read_checkpoint
from support.commands import STAMP, TINY, Process, refusal, wait_for
from support.diaries import steps_taken, stored_steps


def test_a_preempted_submitit_job_saves_and_resumes(tmp_path):
    diary, steps = tmp_path / "diary", 600
    words = ("train", "-m", "seed=0,1", *STAMP, f"task.kwargs.diary={diary}", *TINY, f"steps={steps}")
    launcher = ("hydra/launcher=submitit_local", "hydra.launcher.timeout_min=30")
    with Process(tmp_path, *words, "run=sweep", *launcher) as launched:
        run = wait_for(lambda: next((p for p, taken in steps_taken(diary).items() if len(taken) > 30), None))
        job = int(Path(f"/proc/{run}/stat").read_text().rpartition(")")[2].split()[1])
        for process in (run, job):  # as Slurm does
            os.kill(process, signal.SIGUSR2)
        assert launched.wait() == 0
    assert len(steps_taken(diary)) == 3
    assert any("resuming" in log.read_text() for log in (tmp_path / "sweep/.submitit").glob("*/*.err"))
    for seed in (0, 1):
        folder = tmp_path / f"sweep/seed={seed}"
        assert stored_steps(folder) == steps
        assert read_checkpoint(folder / "checkpoint.safetensors")[1].updates >= 2 * (steps - 10) - 2


def test_slurm_gets_a_job_array_with_the_launchers_settings(tmp_path, monkeypatch):
    """A stand-in for sbatch keeps the script and refuses it."""
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(
            f'#!/bin/sh\ncp "$1" {tmp_path}/script; echo no such partition >&2; exit 1\n'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = ("train", "-m", "seed=0,1,2", *STAMP, f"run={tmp_path}/sweep", "hydra/launcher=submitit_slurm")
    assert "no such partition" in refusal(
        *words, "hydra.launcher.partition=gpu", "hydra.launcher.gpus_per_node=1"
    )
    script = (tmp_path / "script").read_text()
    assert all(f"#SBATCH --{part}" in script for part in ("array=0-2", "partition=gpu", "signal=USR2"))


def test_a_failed_job_leaves_the_others_to_finish(tmp_path):
    words = ("train", "-m", "task.kwargs.raise_at=3,99", *STAMP, *TINY, "steps=12", f"run={tmp_path}")
    assert "1 of 2 jobs failed" in refusal(*words)
    assert stored_steps(tmp_path / "task.kwargs.raise_at=99") == 12


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["hydra/launcher=submitit_local"], "Add -m"),
        (["-m", "hydra/launcher=slurm"], "submitit_slurm"),
        (["-m", "hydra.sweep.dir=x"], "run=DIR"),
        (["-m", "hydra/launcher=submitit_local", "hydra.launcher.timeout=5"], "timeout_min"),
        (["-m", "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=soon"], "soon"),
    ],
)
def test_a_wrong_launcher_setting_is_named(words, cause, tmp_path):
    assert cause in refusal("train", *STAMP, *words, f"run={tmp_path}")


@pytest.mark.parametrize(("visible", "expected"), [(None, ["0", "1", "0"]), ("3,5,7", ["3", "5", "3"])])
def test_each_gpu_gets_one_job_at_a_time(visible, expected, monkeypatch, tmp_path):
    gpus, running = [], []

    class Watched:
        def __init__(self, job):
            self.job, self.gpu = job, job.environment["CUDA_VISIBLE_DEVICES"]
            assert self.gpu not in running
            gpus.append(self.gpu), running.append(self.gpu)

        def result(self):
            running.remove(self.gpu)
            return 0, {}

    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("robotrl.launch.sweep.usable_cores", lambda: 8)
    monkeypatch.setattr("robotrl.launch.sweep.LocalProcess", Watched)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    sweep(["seed=0,1,2", *STAMP, f"run={tmp_path}"], None, None, None)
    assert gpus == expected


def test_a_wrong_device_is_refused_before_any_job_starts(tmp_path):
    error = refusal("train", "-m", "seed=0,1", *STAMP, "device=gpu", f"run={tmp_path}")
    assert error.startswith("error: device cannot be 'gpu'")
