"""Chooses the torch device, and only a GPU that has run a kernel."""

import re
import time
import warnings
from functools import cache

import torch

from robotrl.core.errors import UserError
from robotrl.core.logging import log

CPU = torch.device("cpu")
_CURE = "Update NVIDIA's driver, or install a torch from pytorch.org that is built for this driver and card"


@cache
def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise UserError(f"device cannot be {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if name == "cpu":
        return CPU
    device = torch.device("cuda", int(name.partition(":")[2] or 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = torch.cuda.is_available() and device.index < torch.cuda.device_count()
        # With a driver that is too old, torch only warns, and then finds no GPU.
        fault = _first_kernel(device) if found else next((str(w.message) for w in caught), None)
    if found and not fault:
        log.info(f"device: {device} ({torch.cuda.get_device_name(device)})")
        return device
    problem = fault and f"the GPU cannot be used: {fault.strip().partition(chr(10))[0].rstrip('.')}. {_CURE}"
    if name != "auto":
        raise UserError(
            f"{problem}, or use device=cpu."
            if problem
            else f"torch finds no GPU for device={name}. Use device=cpu, or install a CUDA torch."
        )
    if problem:
        log.warning(f"warning: {problem}. This runs on the CPU.")
    return CPU


def _first_kernel(device: torch.device) -> str | None:
    """What went wrong, if anything did."""
    try:
        # Graphs are captured on the current device.
        torch.cuda.set_device(device)
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        return str(error)
    torch.backends.cuda.matmul.allow_tf32 = True
    return None


def multiplications_per_s(device: torch.device) -> float:
    """In a matmul of a planner's size. The best of a few tries, since the first is slow."""
    side = 256 if device.type == "cpu" else 2048
    matrix, times = torch.ones(side, side, device=device), []
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return side**3 / min(times)
