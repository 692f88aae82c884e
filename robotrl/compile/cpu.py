"""Runs stages on a CPU. It imports no compiler, which would take seconds."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from robotrl.compile import kernels
from robotrl.compile.tape import Player

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def load(package: Path, state: list[Tensor]) -> Player:
    """A call then has no Python between its kernels."""
    if kernels.suit_this_process():
        kernels.load()
    loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return lambda tensors: loader.run(state + [tensor.contiguous() for tensor in tensors])


def keep_freed_memory() -> None:
    """glibc hands large buffers back after each update, and faulting them in again takes a third of it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
