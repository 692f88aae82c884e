"""Has tapes compiled by other processes, side by side, so that this one can go on."""

import atexit
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from robotrl.compile.cache import cached
from robotrl.compile.tape import Tape
from robotrl.core.cores import usable_cores
from robotrl.core.files import write_atomically
from robotrl.core.logging import log

MOST_BUILDERS = 6  # each takes about 1 GB


class CompileFailed(Exception):
    pass


class Builders:
    """A job is a file. A builder claims it by giving it its pid as a suffix, and ends when none is left."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._processes: list[subprocess.Popen[bytes]] = []
        self._jobs: dict[Path, Path] = {}  # by package
        self._started = 0.0
        atexit.register(self.close)

    def submit(self, tape: Tape) -> Path:
        """Returns where the package will be."""
        package = cached(tape, ".pt2")
        if package not in self._jobs and not package.exists():
            if not self._jobs:
                log.info(
                    "compiling the agent in another process. Later runs with these sizes reuse the result"
                )
                self._started = time.monotonic()
            self._folder = self._folder or tempfile.TemporaryDirectory(
                prefix="robotrl-compile-", ignore_cleanup_errors=True
            )
            job = self._jobs[package] = Path(self._folder.name, f"{time.monotonic_ns():020}.job")
            fields = [str(package), torch.get_num_threads(), tape]
            write_atomically(job, json.dumps(fields).encode(), durable=False)
            self._start_builders(usable_cores() - 1)
        return package

    def is_built(self, package: Path, busy: bool) -> bool:
        """Never waits. If this process is `busy` in the meantime, the builders leave it a core."""
        job = self._jobs.get(package)
        # In this order, so that a builder that ends in between is not taken for a failure.
        ended = [process for process in self._processes if process.poll() is not None]
        if package.exists():
            if self._jobs.pop(package, None) and not self._jobs:
                log.info(f"compiled in {time.monotonic() - self._started:.0f} s")
            return True
        if job and job.with_suffix(".error").exists():
            del self._jobs[package]
            raise CompileFailed(job.with_suffix(".error").read_text())
        for process in ended:
            if job and (job.with_suffix(f".{process.pid}").exists() or (process.returncode and job.exists())):
                del self._jobs[package]
                job.unlink(missing_ok=True)
                raise CompileFailed(f"the compiling process ended with status {process.returncode}")
        if not job:
            raise CompileFailed("an earlier try failed")
        self._start_builders(usable_cores() - busy)
        return False

    def close(self) -> None:
        """A builder ends itself and its compilers when its input closes, so also if this one is killed."""
        for process in self._processes:
            with suppress(OSError):
                process.communicate()
        if self._folder:
            self._folder.cleanup()
        self._folder, self._processes, self._jobs = None, [], {}

    def _start_builders(self, cores: int) -> None:
        running = sum(process.poll() is None for process in self._processes)
        waiting = [job for job in self._jobs.values() if job.exists()]
        unbuilt = sum(not package.exists() for package in self._jobs)
        if waiting and running < min(unbuilt, max(1, cores), MOST_BUILDERS):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "robotrl.compile.building", waiting[0].parent],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Ctrl-C must not reach a compiler, and the builder can end them all as a group.
                process_group=0,
            )
            self._processes.append(process)


builders = Builders()
