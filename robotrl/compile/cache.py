"""Names the files that a compile leaves in the user's cache."""

import hashlib
import platform
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import filelock
import torch

from robotrl.core.files import cache_folder


def cached(identity: object, suffix: str) -> Path:
    """The name covers all that native code depends on. It is specialised to the thread count too."""
    digest = hashlib.sha256(repr((identity, _toolchain(), torch.get_num_threads())).encode()).hexdigest()
    return cache_folder() / "updates" / f"{digest[:32]}{suffix}"


@contextmanager
def only_builder(path: Path) -> Iterator[bool]:
    """Of several processes that need a file, one builds it while the others wait. True for that one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        yield not path.exists()


def explained(error: Exception) -> str:
    """One line on a failed compile, which names a file with the traceback."""
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    details = "".join(traceback.format_exception(error))
    try:
        (path := cached(details, ".log")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(details)
    except OSError:
        return text
    return f"{text} (details in {path})"


@cache
def processor() -> str:
    """Its maker and its features."""
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    kept = {line for line in lines if line.startswith(("vendor_id", "flags", "Features"))}
    return " ".join(sorted(kept)) or platform.processor()


@cache
def _toolchain() -> str:
    patterns = ("c/*.[ch]", "building/*.py", "tape.py")
    sources = [path.read_bytes() for each in patterns for path in sorted(Path(__file__).parent.glob(each))]
    return f"{torch.__version__} {processor()} {hashlib.sha256(b''.join(sources)).hexdigest()}"
