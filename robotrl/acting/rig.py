"""Opens the env and the operator that a config names, and closes them whatever happens."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from robotrl.config.schema import Config
from robotrl.contracts import Env, Operator
from robotrl.messages import say

# By default another thread may keep the interpreter for 5 ms, half a period at 100 Hz.
_SWITCH_INTERVAL_S = 0.0002


@dataclass(frozen=True)
class Rig:
    env: Env
    operator: Operator | None
    # The `task` and `robot` settings, stored with data and policies so the env can be built again.
    origin: dict[str, Any]

    @property
    def real(self) -> bool:
        return self.env.interlock is not None


@contextmanager
def open_rig(config: Config, *, demonstrating: bool = False) -> Iterator[Rig]:
    """Moves nothing."""
    task, robot, teleop = config.task_settings(), config.robot_settings(), config.teleop_settings()
    with ExitStack() as stack:
        env = task.build(robot)
        stack.callback(env.close)
        operator = teleop.build(env, demonstrating=demonstrating) if teleop else None
        if operator:
            stack.callback(operator.close)
            if help_text := getattr(operator, "help_text", None):
                say(help_text)
        if env.interlock:
            stack.enter_context(punctual())
        yield Rig(env, operator, config.resolved("task", "robot"))


@contextmanager
def punctual() -> Iterator[None]:
    """Keeps other threads and the garbage collector from delaying a control step."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection over torch's objects takes longer than a control period.
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before)
