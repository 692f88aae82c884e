"""Opens the base that the settings name. Stored settings alone never run code or send observations away."""

import dataclasses
import re
from pathlib import Path

import torch

from robotrl.bases.lerobot import LeRobotSource, find_checkpoint
from robotrl.bases.local import FunctionSource, OnnxSource, RunSource
from robotrl.bases.mapping import InputMap, checked_chunk
from robotrl.bases.protocols import BaseFailed, Request, Source
from robotrl.config import named
from robotrl.config.schema import Config
from robotrl.config.stored import with_absolute_paths
from robotrl.core.errors import UserError
from robotrl.core.specs import BASE_ACTION, BASE_POLICY, Array, Observation, ObservationSpec, TaskSpec
from robotrl.policies.folder import read_policy

REMOTE_DELAY_S = 0.2


class Base:
    """A source behind its map, whose answers are checked."""

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        options = config.options
        if any(entry.key == BASE_ACTION for entry in spec.observations):
            raise UserError(f"the task has an observation named {BASE_ACTION}, as a base has. Rename it.")
        self.inputs, self._action = InputMap(options.base_map, spec), spec.action
        self.timeout_s = options.base_timeout_s
        self._source = _open_source(config, spec)
        delay_s = (
            REMOTE_DELAY_S * self._source.is_remote if options.base_delay_s is None else options.base_delay_s
        )
        self.delay_steps = round(delay_s * (spec.rate_hz or 0) / spec.action_repeat, 6)
        trained_on = self._source.spec
        if trained_on and trained_on.has_base:
            self.close()
            raise UserError(
                f"{options.base} has a base of its own, so it cannot be one. Go on from it with init=RUN, or "
                "make one policy of the two with `robotrl distill`."
            )
        if trained_on and not options.base_map.inputs and (difference := trained_on.difference(spec)):
            self.close()
            raise UserError(
                f"the base {options.base} was trained on another task than this one: {difference}. Use its "
                "settings, or say what it sees with base_map.inputs."
            )
        # What the task becomes. Data and policies then fit it only with this very base.
        self.spec = dataclasses.replace(
            spec,
            observations=(*spec.observations, ObservationSpec(BASE_ACTION, (spec.action_size,))),
            details={**spec.details, BASE_POLICY: self._source.identity},
        )

    def request(self, observation: Observation, reset: bool, executed: Array | None) -> Request:
        return Request(self.inputs(observation), reset, None if executed is None else executed.copy())

    def ask(self, request: Request, timeout_s: float) -> Array:
        """A chunk in [-1, 1]."""
        try:
            reply = self._source.infer(request, timeout_s)
        except BaseFailed:
            raise
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}. Correct it"
            raise BaseFailed(f"the base policy failed: {str(cause).rstrip('.')}") from None
        return checked_chunk(reply, self._action)

    def close(self) -> None:
        self._source.close()


def _open_source(config: Config, spec: TaskSpec) -> Source:
    name = str(config.options.base)
    path = Path(name).expanduser()
    if name.startswith(("ws://", "wss://")):
        from robotrl.bases.client import ServerSource

        _admit(config, "base", name, "send observations to")
        return ServerSource(name)
    if not path.exists() and re.fullmatch(r"[\w.\-]+:\d+", name):
        raise UserError(f"base={name} looks like a server's address. Write base=ws://{name}.")
    if not path.exists() and re.fullmatch(r"\w[\w.\-]*:\w+", name):
        module = name.partition(":")[0]
        if module.endswith(".py"):
            raise UserError(f"base={name} names a file. Write base={name.replace('.py:', ':')}.")
        _admit(config, "base", name, "run the Python function")
        named.admit_module(module, f"base={name}", named_now="base" in config.explicit)
        return FunctionSource(name, spec)
    if not path.exists():
        raise UserError(
            f"the base {name} does not exist. Give base= a run, an ONNX file, a LeRobot checkpoint's folder, "
            "module:function or ws://HOST:PORT."
        )
    if path.is_file():
        if path.suffix == ".py":
            raise UserError(f"base={name} names a file. Name a function in it, as in base={path.stem}:act.")
        if path.suffix.lower() != ".onnx":
            raise UserError(f"the base {name} is no .onnx file. Name a run or a checkpoint by its folder.")
        return OnnxSource(path)
    if folder := find_checkpoint(path):
        if not (python := config.options.base_python):
            raise UserError(
                f"{name} is a LeRobot checkpoint, which runs in LeRobot's own install. Add base_python=PATH, "
                "with the path that `which python` prints there."
            )
        # Its processors' files can name any class to import.
        _admit(config, "base", str(path.resolve()), "run the LeRobot checkpoint")
        program = with_absolute_paths({"base_python": python})["base_python"]
        _admit(config, "base_python", program, "run the program")
        return LeRobotSource(folder.resolve(), python)
    policy = read_policy(path).policy
    policy.prepare(torch.device("cpu"))
    return RunSource(policy)


def _admit(config: Config, key: str, value: str, would: str) -> None:
    if key in config.explicit:
        named.remember(key, value)
    elif not named.recall(key, value):
        raise UserError(
            f"the stored settings would {would} {value}, which you have not named on this host. If you trust "
            f"it, add {key}={value} once."
        )
