"""What a board says of its task, and of the policies that it has room for."""

import re
import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from robotrl.boards.line import PIECE_BYTES
from robotrl.core.errors import UserError
from robotrl.core.specs import MAX_ACTIONS, ObservationSpec, TaskSpec

PROTOCOL = 1
_HEAD = struct.Struct("<10If4x32s")
_CURE = "Fix its firmware."


@dataclass(frozen=True)
class Description:
    spec: TaskSpec
    history: int
    weights: int
    widest: int
    layers: int
    buffered_steps: int
    simulated: bool

    @staticmethod
    def pieces(first: bytes) -> int:
        """How many a description has that begins with this one."""
        protocol, _, actions = struct.unpack_from("<3I", first)
        if protocol != PROTOCOL:
            raise UserError(
                "the board has another release's client. Build it with `robotrl export --client`."
            )
        return -(-(_HEAD.size + 12 * min(actions, MAX_ACTIONS)) // PIECE_BYTES)

    @classmethod
    def read(cls, data: bytes) -> Self:
        _, obs, actions, history, weights, widest, layers, buffered, steps, simulated, rate, name = (
            _HEAD.unpack_from(data)
        )
        name = name.rstrip(b"\0").decode("latin-1")
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and 0 < actions <= MAX_ACTIONS and 0 < rate < 1e6):
            raise UserError(
                f"the board's task needs a name of letters and digits, and a rate above 0. {_CURE}"
            )
        if not 0 < steps < 1 << 28:
            raise UserError(f"the board's task needs episode_steps above 0, and below 268 million. {_CURE}")
        low, high, safe = map(
            tuple, np.frombuffer(data, "<f4", 3 * actions, _HEAD.size).reshape(3, -1).tolist()
        )
        observations = (ObservationSpec("state", (obs,)),)
        spec = TaskSpec(
            f"board/{name}", observations, low, high, rate_hz=rate, horizon=steps, safe_action=safe
        )
        return cls(spec, history, weights, widest, layers, buffered, bool(simulated))

    @property
    def record_pieces(self) -> int:
        return -(-4 * (4 + self.spec.action_size + self.spec.vector_size("policy")) // PIECE_BYTES)

    def require_fit(self, spec: TaskSpec) -> None:
        """For a board that runs a task which also has a simulator."""
        own, kinds = self.spec, {(entry.role, entry.dtype) for entry in spec.observations}
        if spec.action.discrete or not kinds <= {("policy", "float32"), ("policy", "float64")}:
            raise UserError(
                f"{spec.name} has discrete actions, or observations that a board cannot give. Leave task "
                "out, and the board's own is used."
            )
        facts = {
            "observations": (own.vector_size("policy"), spec.vector_size("policy")),
            "action bounds": (np.array(own.action.bounds).tolist(), np.array(spec.action.bounds).tolist()),
            "rate": (
                f"{own.rate_hz:.4g} Hz",
                f"{(spec.rate_hz or own.rate_hz or 0) / spec.action_repeat:.4g} Hz",
            ),
        }
        for name, (ours, theirs) in facts.items():
            if ours != theirs:
                raise UserError(
                    f"the board and {spec.name} differ in their {name}: {ours} against {theirs}. "
                    "Fix its firmware, or leave task out."
                )
