"""Chooses the device, the agent's size, and whether a compile is worth its time."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from robotrl.config.schema import Config, Options
from robotrl.config.settings import parse_named, to_values
from robotrl.errors import UserError
from robotrl.spec import TaskSpec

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


def sized_agent(
    config: Config, spec: TaskSpec, device: torch.device, stored: Mapping[str, Any] | None = None
) -> Any:
    """The agent's settings, with its preset for this task and device under what the user gave.

    A resumed run keeps those of its `stored` settings that cannot change, unless the user gave others.
    """
    chosen = config.groups["agent"] or {}
    if stored and stored.get("name") == chosen["name"]:
        chosen = {key: stored[key] for key in config.agent_settings().FIXED if key in stored} | chosen
    settings, given = parse_named("agent", chosen, "agent"), set(chosen) - {"size"}
    preset = settings.preset(spec, device) if hasattr(settings, "preset") else {}
    if hasattr(settings, "from_scratch") and not (config.options.demos or config.options.rlif):
        # A run that began without these goes on without them.
        began, plain = stored or {}, to_values(settings)
        recipe = settings.from_scratch(spec).items()
        preset |= {key: value for key, value in recipe if key not in began or began[key] != plain[key]}
    preset |= {} if config.options.online else getattr(settings, "OFFLINE", {})
    return dataclasses.replace(settings, **{key: preset[key] for key in preset.keys() - given})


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
