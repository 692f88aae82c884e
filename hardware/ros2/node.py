"""A ROS 2 node, as seen from robotrl. `relay.py` is the node itself. Once it has started, nothing waits."""

import json
import secrets
import select
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from robotrl.core.errors import UserError
from robotrl_hardware.ros2 import messages
from robotrl_hardware.ros2.names import FULL_TYPE
from robotrl_hardware.safety.frames import FrameReader, FrameSender

# Enough that a fast publisher does not push out a slow one's message between two polls.
QUEUE_DEPTH = 32
_START_S, _CLOSE_S = 30.0, 5.0
# The nodes of `ros2 bag record` and `ros2 topic echo`.
_ONLOOKERS = ("rosbag2_recorder", "_ros2cli_")
# By topic, the name of each node there and the type that it uses.
Ends = dict[str, list[tuple[str, str]]]


class Graph(msgspec.Struct):
    publishers: Ends = {}
    subscribers: Ends = {}
    topics: list[str] = []
    services: dict[str, list[str]] = {}
    matched: set[int] = set()  # our publishers that are heard, and our clients that are served


def ros_python(given: str | None) -> list[str]:
    """By default, the one that runs the `ros2` command. With no such command, our own."""
    if given:
        return [str(Path(given).expanduser())]
    if command := shutil.which("ros2"):
        with Path(command).open(errors="replace") as file:
            if (line := file.readline(1000)).startswith("#!") and "python" in line:
                return shlex.split(line[2:])
    return [sys.executable]


class Node:
    def __init__(self, role: str, python: str | None = None, setting: str = "robot.python=") -> None:
        """`setting` is how the user names the `python`."""
        self._role, self._setting = f"robotrl_{role}_", setting
        self._name = self._role + secrets.token_hex(4)
        self.graph, self._started = Graph(), False
        self._queues: list[deque[tuple[dict[str, Any], bytes]]] = []
        self._ours: set[str] = set()
        self._connection, theirs = socket.socketpair()
        self._sender, self._reader = FrameSender(self._connection), FrameReader(self._connection)
        words = [*ros_python(python), str(Path(__file__).with_name("relay.py")), str(theirs.fileno())]
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [*words, self._name],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                self._connection.close()
                raise UserError(f"cannot run {words[0]}: {error.strerror}. {self._python_cure}") from None
        try:
            self._wait_for_start()
        except BaseException:
            self.close()
            raise

    def open(self, order: str, name: str, type_name: str, *, depth: int = 1, **options: Any) -> int:
        """Makes a subscription, publisher, client or service, and returns the number of that end."""
        if "/msg/" in FULL_TYPE[type_name]:
            messages.warm_up(type_name)
        self._queues.append(deque(maxlen=depth))
        self._ours.add(name)
        end = len(self._queues) - 1
        self.send(order, end, name=name, type=FULL_TYPE[type_name], depth=depth, **options)
        return end

    def send(self, order: str, end: int, payload: bytes = b"", **more: Any) -> None:
        self._sender.send(json.dumps({"order": order, "end": end, **more}).encode() + b"\n" + payload)

    def take(self, end: int) -> list[tuple[dict[str, Any], bytes]]:
        """What has arrived there since the last call, oldest first."""
        self.poll()
        arrived = list(self._queues[end])
        self._queues[end].clear()
        return arrived

    def poll(self) -> None:
        self._sender.flush()
        for frame in self._reader.frames(wait=False):
            line, _, payload = frame.partition(b"\n")
            if "end" in (header := msgspec.json.decode(line)):
                self._queues[header["end"]].append((header, payload))
            elif "graph" in header:
                self.graph = msgspec.convert(header["graph"], Graph)
            elif "failed" in header:
                raise self._failure(**header)
            self._started = True
        if self._reader.ended:
            cure = "Start again." if self._started else self._python_cure
            raise UserError(f"the process that speaks to ROS 2 has ended, so nothing is commanded. {cure}")

    def publishers(self, topic: str, type_name: str) -> list[str]:
        return _of_type(self.graph.publishers.get(topic, []), topic, type_name, "published")

    def subscribers(self, topic: str, type_name: str) -> list[str]:
        """Those that might act on a command."""
        ends = [end for end in self.graph.subscribers.get(topic, []) if not end[0].startswith(_ONLOOKERS)]
        return _of_type(ends, topic, type_name, "read")

    def has_rival(self, topic: str) -> bool:
        """Whether another node of this role publishes there."""
        names = {name for name, _ in self.graph.publishers.get(topic, [])}
        return any(name.startswith(self._role) for name in names - {self._name})

    def hint(self, name: str) -> str:
        """What to try when nothing answers at `name`."""
        # Our own ends put their names in the graph too.
        others = {*self.graph.topics, *self.graph.services} - self._ours - {name}
        close = get_close_matches(name, others, n=1, cutoff=0.7)
        guess = f"Did you mean {close[0]}? " if close else ""
        return f"{guess}Start its node, and check the name and ROS_DOMAIN_ID"

    def close(self) -> None:
        """The relay first publishes what was sent, which may be a stop."""
        if self._connection.fileno() < 0:
            return
        self._sender.finish(_CLOSE_S)
        self._connection.close()
        try:
            self._process.wait(_CLOSE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _wait_for_start(self) -> None:
        messages.typestore()  # while the other process imports rclpy
        if select.select([self._connection], [], [], _START_S)[0]:
            self.poll()
        if not self._started:
            raise UserError(f"ROS 2 did not start in {_START_S:g} s. Check that `ros2 topic list` works.")

    @property
    def _python_cure(self) -> str:
        return (
            "Run `source /opt/ros/DISTRO/setup.bash` first, or name a Python that can import rclpy, as in "
            f"{self._setting}/usr/bin/python3."
        )

    def _failure(self, failed: str, missing: bool, python: str) -> UserError:
        if missing:
            return UserError(f"cannot import ROS 2's packages in {python}: {failed}. {self._python_cure}")
        return UserError(
            f"ROS 2 failed: {failed}. Check ROS_DOMAIN_ID and RMW_IMPLEMENTATION, and that "
            "`ros2 topic list` works in this shell."
        )


class Publisher:
    """Reliable reaches every subscriber. It is volatile, so that a restarted robot gets no old command."""

    def __init__(self, node: Node, topic: str, type_name: str, *, reliable: bool = True) -> None:
        self._node, self._end = node, node.open("advertise", topic, type_name, reliable=reliable)

    @property
    def heard(self) -> bool:
        return self._end in self._node.graph.matched

    def publish(self, message: Any) -> None:
        self._node.send("publish", self._end, messages.encode(message))


class Inbox:
    """Messages from one topic. Best effort hears every publisher. Reliable loses nothing, but hears only
    reliable ones. With `reliable=None` it waits to see the publishers, and matches them."""

    def __init__(
        self,
        node: Node,
        topic: str,
        type_name: str,
        *,
        reliable: bool | None = False,
        depth: int = QUEUE_DEPTH,
    ) -> None:
        self._node, self._topic, self._type, self._matches = node, topic, type_name, reliable is None
        self._end = node.open("subscribe", topic, type_name, reliable=reliable, depth=depth)
        self.arrived_at = 0.0  # of the newest, by the monotonic clock

    def take(self) -> list[Any]:
        """What has arrived since the last call, oldest first."""
        if arrived := self._node.take(self._end):
            self.arrived_at = arrived[-1][0]["at"]
        elif self._matches and not self.arrived_at:
            self._node.publishers(self._topic, self._type)
        return [messages.decode(raw, self._type) for _, raw in arrived]

    def absence(self) -> str | None:
        """Set while nothing publishes. Raises UserError if the topic has another type."""
        if self._node.publishers(self._topic, self._type):
            return None
        return f"nothing publishes {self._topic}. {self._node.hint(self._topic)}"

    def silence(self) -> str:
        """Why no message has come."""
        return self.absence() or (
            f"{self._topic} has a publisher, but it is silent. Check it with `ros2 topic hz {self._topic}`"
        )


def wait_until_ready(troubles: Callable[[], Iterable[str | None]], timeout_s: float) -> None:
    """ROS nodes take a moment to find each other."""
    deadline = time.monotonic() + timeout_s
    while found := list(dict.fromkeys(filter(None, troubles()))):
        if time.monotonic() > deadline:
            lines = "".join(f"\n  {trouble}." for trouble in found)
            raise UserError(f"the ROS 2 robot is not ready after {timeout_s:g} s (robot.connect_s):{lines}")
        time.sleep(0.02)


def _of_type(ends: list[tuple[str, str]], topic: str, type_name: str, verb: str) -> list[str]:
    matching = [name for name, kind in ends if kind == FULL_TYPE[type_name]]
    if ends and not matching:
        raise UserError(
            f"{topic} is {verb} as {ends[0][1]}, but the map says {FULL_TYPE[type_name]}. "
            "Correct the entry's type, or its topic."
        )
    return matching
