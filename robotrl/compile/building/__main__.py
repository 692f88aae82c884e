"""A builder: compiles the jobs in a folder until none is left, or until the process that started it ends."""

import gc
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

NICENESS = 3  # a control loop and a learner come first, but a busy machine must not starve a compile


def main(folder: Path) -> None:
    os.nice(NICENESS)
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    # A killed compiler leaves partial files, which torch's own cache would take for whole ones.
    scratch = folder / str(os.getpid())
    scratch.mkdir()
    os.environ.update(TMPDIR=str(scratch), AOT_INDUCTOR_ENABLE_LINE_TABLES="0")
    gc.disable()  # collecting once between jobs is enough
    from robotrl.compile.building.packages import build
    from robotrl.compile.cache import explained
    from robotrl.core.files import write_atomically

    while jobs := sorted(folder.glob("*.job")):
        job, claimed = jobs[0], jobs[0].with_suffix(f".{os.getpid()}")
        try:
            job.rename(claimed)
        except FileNotFoundError:
            continue
        package, threads, tape = json.loads(claimed.read_text())
        try:
            build(tape, threads, Path(package), scratch)
        except Exception as error:  # Inductor has no common error type
            write_atomically(job.with_suffix(".error"), explained(error).encode(), durable=False)
        if any(folder.glob("*.job")):
            gc.collect()
    shutil.rmtree(scratch)


def _end_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # Shutting torch down takes a second, in which no new job would be taken.
    os._exit(0)
