"""Chooses the agent's size, and whether a compile is worth its time."""

import dataclasses
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from robotrl.agents.protocols import RunContext
from robotrl.config.schema import Config, Options
from robotrl.config.settings import to_values
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec

# Below this many updates, a first compile costs more time than it saves.
COMPILE_FROM_UPDATES = 3000


def sized_agent(
    config: Config,
    spec: TaskSpec,
    device: torch.device,
    sparse: bool = False,
    *,
    actor_budget: float | None = None,
    after_play: bool = False,
    learned_reward: bool = False,
    quiet: bool = False,
) -> Any:
    """The agent's settings, with its defaults for this run under those that were given or stored."""
    settings, given = config.agent_settings(), set(config.groups["agent"] or {}) - {"size"}
    options = config.options
    prior, explores = bool(options.demos or options.rlif), options.reward == "explore"
    context = RunContext(
        spec,
        device,
        options.online,
        prior,
        sparse,
        actor_budget,
        explores,
        after_play,
        bool(options.preferences),
        learned_reward,
    )
    chosen = {
        k: x for k, x in settings.defaults(context).items() if k not in given and x != getattr(settings, k)
    }
    if chosen and not quiet:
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
