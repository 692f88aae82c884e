"""`train -m`: one job for each combination of values, each in its own folder."""

import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from robotrl.config.overrides import expand_sweep, quoted
from robotrl.config.schema import Config
from robotrl.config.stored import is_run
from robotrl.core.cores import usable_cores
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.filesystem import require_locks
from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals
from robotrl.launch import on_ray
from robotrl.launch.jobs import Job, LocalProcess, Result, Started, end_all, failure
from robotrl.workflows.starting import compose_learning, named_run

LAUNCHERS = ("basic", "submitit_local", "submitit_slurm", "ray")
DEFAULT_FOLDER = "runs/sweep"
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def is_launcher_word(word: str) -> bool:
    return word.lstrip("+").startswith(("hydra/", "hydra."))


def sweep(words: Sequence[str], config_file: str | None, ray: str | None, at_once: int | None) -> list[Any]:
    """Every job is checked before the first starts. One that fails leaves the others running."""
    launcher, settings = _launcher([word for word in words if is_launcher_word(word)], ray)
    planned = _plan([word for word in words if not is_launcher_word(word)], config_file)
    jobs, configs = [job for job, _ in planned], [config for _, config in planned]
    if launcher == "basic":
        from robotrl.learning.devices import choose_device

        for name in {config.options.device for config in configs} - {"auto"}:
            choose_device(name)  # so that a wrong one is refused before any job starts
        gpu_names = _gpus(configs)
        results = _run_all(jobs, LocalProcess, at_once or _fitting(configs, len(gpu_names)), gpu_names)
    elif launcher == "ray":
        with on_ray.connect(ray or "auto") as cluster:
            gpus = int(cluster.has_gpus and any(config.options.device != "cpu" for config in configs))
            cpus = max(config.options.threads for config in configs)
            results = _run_all(
                jobs, lambda job: cluster.start(job, gpus=gpus, cpus=cpus, shared_folder=True), at_once
            )
    else:
        try:
            from robotrl.launch.on_slurm import submit
        except ImportError:
            raise UserError(
                f'{launcher} needs submitit. Run `pip install ".[slurm]"` in the robotrl folder.'
            ) from None
        folder = Path(os.path.commonpath([Path(job.name).expanduser().resolve().parent for job in jobs]))
        log.info(f"submitting {len(jobs)} jobs, which log to {folder / '.submitit'}")
        results = submit(jobs, launcher, settings, folder)
    failed = [(job, result) for job, result in zip(jobs, results, strict=True) if result[0]]
    if failed:
        job, (status, values) = failed[0]
        raise failure(
            status, f"{len(failed)} of {len(jobs)} jobs failed, first {job.name}: {values.get('error')}"
        )
    return [values for _, values in results]


def _gpus(configs: list[Config]) -> list[str]:
    """Those that the jobs are spread over, as CUDA names them. There are none if a job names its own."""
    import torch

    if any(config.options.device not in ("auto", "cuda") for config in configs):
        return []
    visible = os.environ.get(VISIBLE_GPUS)
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def _fitting(configs: list[Config], gpus: int) -> int:
    """How many run at once. Jobs that would share a GPU, a person or a port take turns."""
    for config in configs:
        attended = config.options.serves_console or config.name("teleop") not in (None, "scripted")
        if attended or (not gpus and config.options.device.startswith("cuda")):
            return 1
    on_cores = max(1, usable_cores() // max(config.options.threads for config in configs))
    return min(gpus, on_cores) or on_cores


def _launcher(words: list[str], ray: str | None) -> tuple[str, list[str]]:
    chosen = [word.partition("=")[2] for word in words if word.lstrip("+").startswith("hydra/launcher=")]
    settings = [word for word in words if word.lstrip("+").startswith("hydra.launcher.")]
    launcher = chosen[-1] if chosen else "ray" if ray else "basic"
    if launcher not in LAUNCHERS:
        raise UserError(f"there is no launcher named {launcher!r}. {choices_hint(launcher, LAUNCHERS)}")
    if len(chosen) + len(settings) < len(words) or (settings and not launcher.startswith("submitit")):
        raise UserError(
            "of Hydra's own settings, a sweep takes hydra/launcher=NAME, and hydra.launcher.KEY=VALUE with "
            "submitit_slurm or submitit_local. Name the folder with run=DIR."
        )
    if ray and launcher != "ray":
        raise UserError(f"--ray and hydra/launcher={launcher} are two places to run. Choose one.")
    return launcher, settings


def _plan(words: list[str], config_file: str | None) -> list[tuple[Job, Config]]:
    """Jobs that would share a folder get one each inside it. With nothing to vary, all runs in it resume."""
    combinations = expand_sweep(words)
    folders = [named_run(own, config_file) for own, _ in combinations]
    apart = None not in folders and len(set(folders)) == len(folders)
    planned: dict[str, list[str]] = {}
    for (own, varying), given in zip(combinations, folders, strict=True):
        name = re.sub(r"[^\w.=+\-]+", "_", "_".join(varying)) or "job"
        parent = Path(given or DEFAULT_FOLDER)
        inside = [] if varying or is_run(parent) else sorted(filter(is_run, parent.expanduser().glob("*")))
        for folder in map(str, inside or [parent if apart else parent / name]):
            planned[folder] = [*own, f"run={quoted(folder)}"]
    jobs = []
    for folder, own in planned.items():
        config = compose_learning(own, config_file)
        config.resolved("task", "agent", "robot", "teleop")
        require_locks(Path(folder).expanduser())
        jobs.append(
            (Job(folder, ["train", *own, *(["--config", config_file] if config_file else [])]), config)
        )
    return jobs


def _run_all(
    jobs: list[Job], start: Callable[[Job], Started], at_once: int | None, gpus: Sequence[str] = ()
) -> list[Result]:
    waiting, running = deque(jobs), list[Started]()
    results: dict[str, Result] = {}
    with stop_on_signals() as stop:
        try:
            while waiting or running:
                while waiting and len(running) < (at_once or len(jobs)):
                    if gpus:
                        busy = [started.job.environment[VISIBLE_GPUS] for started in running]
                        waiting[0].environment[VISIBLE_GPUS] = min(gpus, key=busy.count)
                    running.append(start(waiting.popleft()))
                if stop.wait(0.1):
                    raise KeyboardInterrupt
                for started in list(running):
                    if result := started.result():
                        results[started.job.name] = result
                        running.remove(started)
        finally:
            end_all(running)
    return [results[job.name] for job in jobs]
