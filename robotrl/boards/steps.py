"""A board's records as the events of its episodes."""

import struct
import time
from collections.abc import Iterator

import numpy as np

from robotrl.core.protocols import PROTECTIVE_STOP
from robotrl.core.specs import TaskSpec
from robotrl.storage.records import Codec, End, Event, Start, Step, pack_action

_HEAD = struct.Struct("<IIIf")
# By the client's number for each, from 1.
_ENDS = (
    End("time_limit"),
    End("terminated"),
    End("terminated", True),
    End("terminated", False),
    End("protective_stop", None, "the board's own limits stopped it"),
    End("paused", None, "the board had to wait for its actor"),
    End("invalid", None, "an observation, reward or action was not finite"),
)


def events_in(
    record: bytes, session: bytes, spec: TaskSpec, actor: str, agent: str | None
) -> Iterator[tuple[bytes, int, Event]]:
    """Each after its episode and position, which are the same whenever the record is read."""
    number, place, version, reward = _HEAD.unpack_from(record)
    episode, position = session + number.to_bytes(8, "little"), place >> 4
    end = _ENDS[min(place & 15, len(_ENDS)) - 1] if place & 15 else None
    if end and end.reason == "invalid":
        yield episode, position, end
        return
    sizes = [spec.action_size, *(entry.size for entry in spec.observations)]
    action, *parts = np.split(np.frombuffer(record, "<f4", sum(sizes), _HEAD.size), np.cumsum(sizes[:-1]))
    observation = Codec(spec).pack({entry.key: x for entry, x in zip(spec.observations, parts, strict=True)})
    now, stopped = time.time(), bool(end and end.reason == "protective_stop")
    if not position:
        yield (
            episode,
            0,
            Start(observation, "online", policy=agent, robot="serial", actor=actor, captured_at=now),
        )
        return
    step = Step(
        observation,
        pack_action(action),
        reward,
        terminated=stopped or bool(end and end.reason == "terminated"),
        proposal=pack_action(action),
        policy_version=version,
        env_steps=spec.action_repeat,
        commanded_at=now,
        captured_at=now,
        signals={PROTECTIVE_STOP: 1.0} if stopped else {},
    )
    yield episode, position, step
    if end:
        yield episode, position + 1, end
