"""Chooses the device, the agent's size, and whether a compile is worth its time."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from robotrl.agents.protocols import RunContext
from robotrl.config.schema import Config, Options
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec

# Below this many updates, a first compile costs more time than it saves.
COMPILE_FROM_UPDATES = 8000


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise UserError(f"device cannot be {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise UserError(f"torch finds no GPU for device={name}. Use device=cpu, or install a CUDA torch.")
        # Graphs are captured on the current device.
        torch.cuda.set_device(device.index or 0)
    return device


def sized_agent(config: Config, spec: TaskSpec, device: torch.device, sparse: bool = False) -> Any:
    """The agent's settings, with its defaults for this run under those that were given or stored."""
    settings, given = config.agent_settings(), set(config.groups["agent"] or {}) - {"size"}
    options = config.options
    context = RunContext(spec, device, options.online, bool(options.demos or options.rlif), sparse)
    chosen = {
        k: x for k, x in settings.defaults(context).items() if k not in given and x != getattr(settings, k)
    }
    if chosen:
        words = (f"agent.{key}={to_values(value)}".replace(" ", "") for key, value in chosen.items())
        log.info(f"defaults for this run: {' '.join(words)}")
    return dataclasses.replace(settings, **chosen)


def should_compile(options: Options, update_ratio: float, action_repeat: int) -> bool:
    """Never depends on the cache, so that one command always gives one run."""
    if options.compile != "auto":
        return bool(options.compile)
    if not options.online:
        update_ratio = action_repeat = 1
    return options.steps is None or options.steps / action_repeat * update_ratio >= COMPILE_FROM_UPDATES


def arithmetic(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """With bf16 the matmuls use it. Weights, optimisers and losses stay in float32."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
