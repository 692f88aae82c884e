"""Builds and loads the C kernels that a compiled stage calls on a CPU."""

import ctypes
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from robotrl.compile.cache import cached, only_builder
from robotrl.core.files import write_atomically

SOURCES = sorted(Path(__file__).with_name("c").glob("*.c"))
FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
MOST_THREADS = 2
_loaded: list[ctypes.CDLL] = []


def suit_this_process() -> bool:
    """With more threads, or on other platforms, torch's libraries may use the hardware better."""
    machine = platform.system(), platform.machine()
    return torch.get_num_threads() <= MOST_THREADS and machine == ("Linux", "x86_64")


def find_compiler() -> str:
    compiler = shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++"))
    if not compiler:
        raise FileNotFoundError("no C++ compiler. Install one (apt install g++).")
    return compiler


def use_threads(count: int) -> None:
    """From the next call on. No result depends on it."""
    for library in _loaded:
        ctypes.c_int.in_dll(library, "robotrl_threads").value = count


def build() -> Path:
    library = cached(FLAGS, ".so")
    with only_builder(library) as missing:
        if missing:
            with tempfile.TemporaryDirectory() as scratch:
                # g++ goes back to C++ after each file.
                sources = [word for source in SOURCES for word in ("-x", "c", source)]
                command = [find_compiler(), *sources, "-o", built := Path(scratch, library.name), *FLAGS]
                command += [f"-L{Path(torch.__file__).parent / 'lib'}", "-ltorch_cpu"]
                subprocess.run(list(map(str, command)), check=True, capture_output=True)
                write_atomically(library, built.read_bytes())
    return library


def load() -> None:
    """Globally, so that a package that is loaded later finds the kernels by their names."""
    if not _loaded:
        try:
            _loaded.append(ctypes.CDLL(str(build()), ctypes.RTLD_GLOBAL))
        except OSError:
            cached(FLAGS, ".so").unlink(missing_ok=True)  # so that the next run builds it again
            raise
    use_threads(torch.get_num_threads())
