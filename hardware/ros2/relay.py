"""All of our use of rclpy. It runs in ROS's own Python, 3.10 or later, and imports nothing of robotrl.

`node.py` starts it with one end of a socket. Each frame there is a length, a line of JSON and a message in
CDR, as ROS sends it. So this process never looks into a message, and works with any NumPy.
"""

from __future__ import annotations

import importlib
import json
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

_LENGTH = struct.Struct("<I")
_POLL_S, _GRAPH_PERIOD_S, _FLUSH_S = 0.003, 0.1, 0.5
Frame = tuple[dict[str, Any], bytes]


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._received, self._unsent = connection, bytearray(), bytearray()
        self.ended = False
        connection.setblocking(False)

    def send(self, payload: bytes = b"", **header: Any) -> None:
        frame = json.dumps(header).encode() + b"\n" + payload
        self._unsent += _LENGTH.pack(len(frame)) + frame

    def flush(self) -> bool:
        """Whether everything has gone out."""
        try:
            while self._unsent:
                del self._unsent[: self._connection.send(self._unsent)]
        except (BlockingIOError, ConnectionError):
            return False
        return True

    def receive(self, timeout_s: float) -> Iterator[Frame]:
        select.select([self._connection], [self._connection] if self._unsent else [], [], timeout_s)
        try:
            while more := self._connection.recv(1 << 18):
                self._received += more
            self.ended = True
        except BlockingIOError:
            pass
        except ConnectionError:
            self.ended = True
        received, start = self._received, _LENGTH.size
        while len(received) >= start and len(received) >= (end := start + _LENGTH.unpack_from(received)[0]):
            header, _, payload = bytes(received[start:end]).partition(b"\n")
            del received[:end]
            yield json.loads(header), payload


class Relay:
    """Has a context of its own, and leaves signals alone: rclpy's handlers would end it before it stops."""

    def __init__(self, link: Link, name: str) -> None:
        import rclpy
        from rclpy.executors import SingleThreadedExecutor
        from rclpy.signals import SignalHandlerOptions

        self._link, self._context = link, rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        options = {"context": self._context, "enable_rosout": False, "start_parameter_services": False}
        self._node = rclpy.create_node(name, **options)
        # Services need an executor, which would also take the messages of any node that it served.
        self._services = rclpy.create_node(f"{name}_services", **options)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self._services)
        # Each by the number that the other side gave it.
        self._subscriptions: dict[int, Any] = {}
        self._publishers: dict[int, Any] = {}
        self._clients: dict[int, Any] = {}
        self._calls: dict[int, tuple[int, Any]] = {}
        self._asked: dict[int, Any] = {}
        self._topics: set[str] = set()
        self._unmatched: dict[int, dict[str, Any]] = {}
        self._graph: dict[str, Any] = {}
        self._serves = False

    def run(self) -> None:
        link, graph_due = self._link, 0.0
        while not link.ended:
            frames = list(link.receive(_POLL_S))
            newest = {header["end"]: header for header, _ in frames if header["order"] == "publish"}
            for header, payload in frames:
                # After a pause, a robot must not be sent through every command that it has missed.
                if header["order"] != "publish" or header is newest[header["end"]]:
                    self._obey(header, payload)
            if self._calls or self._serves:
                self._serve()
            # While the other side does not read, ROS's own queues keep the newest messages.
            if link.flush():
                self._take()
                if time.monotonic() > graph_due:
                    graph_due = time.monotonic() + _GRAPH_PERIOD_S
                    self._survey()
                link.flush()

    def close(self) -> None:
        from rclpy.duration import Duration

        # The last command is the one that stops the robot.
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=_FLUSH_S))
        self._executor.shutdown()
        self._services.destroy_node()
        self._node.destroy_node()
        self._context.try_shutdown()

    def _obey(self, header: dict[str, Any], payload: bytes) -> None:
        order, end = header["order"], header["end"]
        if order == "publish":
            self._publishers[end].publish(payload)
        elif order == "advertise":
            self._topics.add(header["name"])
            self._publishers[end] = self._node.create_publisher(_type(header), header["name"], _qos(header))
        elif order == "subscribe" and header["reliable"] is None:
            self._topics.add(header["name"])
            self._unmatched[end] = header
        elif order == "subscribe":
            self._topics.add(header["name"])
            self._subscriptions[end] = self._node.create_subscription(
                _type(header), header["name"], lambda _: None, _qos(header)
            )
        elif order == "client":
            self._clients[end] = self._services.create_client(_type(header), header["name"])
        elif order == "call":
            client = self._clients[end]
            if end in self._calls:
                client.remove_pending_request(self._calls[end][1])
            self._calls[end] = header["call"], client.call_async(client.srv_type.Request())
        elif order == "offer":
            self._offer(end, header)
        elif order == "answer":
            self._asked.pop(end).set_result(header["answer"])

    def _offer(self, end: int, header: dict[str, Any]) -> None:
        from rclpy.task import Future

        async def answer(request: Any, response: Any) -> Any:
            self._asked[end] = waiting = Future(executor=self._executor)
            self._link.send(end=end)
            response.success, response.message = await waiting
            return response

        self._services.create_service(_type(header), header["name"], answer)
        self._serves = True

    def _serve(self) -> None:
        self._executor.spin_once(timeout_sec=0)
        for end, (call, future) in list(self._calls.items()):
            if future.done():
                response = self._calls.pop(end)[1].result()
                fields = {name: getattr(response, name) for name in response.get_fields_and_field_types()}
                self._link.send(end=end, call=call, **fields)

    def _take(self) -> None:
        for end, subscription in self._subscriptions.items():
            with subscription.handle:
                for _ in range(subscription.qos_profile.depth):
                    if (taken := subscription.handle.take_message(subscription.msg_type, True)) is None:
                        break
                    # Every process of a computer has the same monotonic clock.
                    self._link.send(taken[0], end=end, at=time.monotonic())

    def _survey(self) -> None:
        from rclpy.qos import ReliabilityPolicy

        node = self._node
        publishers = {topic: node.get_publishers_info_by_topic(topic) for topic in self._topics}
        for end, header in list(self._unmatched.items()):
            if ends := [e for e in publishers[header["name"]] if e.topic_type == header["type"]]:
                reliable = all(e.qos_profile.reliability == ReliabilityPolicy.RELIABLE for e in ends)
                self._obey(self._unmatched.pop(end) | {"reliable": reliable}, b"")
        graph = {
            "publishers": {topic: _described(ends) for topic, ends in publishers.items()},
            "subscribers": {t: _described(node.get_subscriptions_info_by_topic(t)) for t in self._topics},
            "topics": [name for name, _ in node.get_topic_names_and_types()],
            "services": dict(node.get_service_names_and_types()),
            "matched": [
                *(end for end, publisher in self._publishers.items() if publisher.get_subscription_count()),
                *(end for end, client in self._clients.items() if client.service_is_ready()),
            ],
        }
        if graph != self._graph:
            self._graph = graph
            self._link.send(graph=graph)


def _described(ends: list[Any]) -> list[tuple[str, str]]:
    return [(end.node_name, end.topic_type) for end in ends]


def _type(header: dict[str, Any]) -> Any:
    module, _, name = header["type"].replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module), name)


def _qos(header: dict[str, Any]) -> Any:
    from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

    reliability = ReliabilityPolicy.RELIABLE if header["reliable"] else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=header["depth"], reliability=reliability, durability=DurabilityPolicy.VOLATILE)


def main() -> None:
    del sys.path[0]  # this folder, whose modules are not for ROS to find
    # It ends when its socket does, so that the command that stops the robot still goes out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link = Link(socket.socket(fileno=int(sys.argv[1])))
    try:
        relay = Relay(link, sys.argv[2])
        try:
            link.send(started=True)
            relay.run()
        finally:
            relay.close()
    except (ImportError, RuntimeError) as error:
        python = f"{sys.executable} (Python {sys.version_info.major}.{sys.version_info.minor})"
        cause = (str(error).splitlines() or [repr(error)])[0]
        link.send(failed=cause, missing=isinstance(error, ImportError), python=python)
        link.flush()


if __name__ == "__main__":
    main()
