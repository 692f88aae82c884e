"""The newest numbers from a robot's topics, and whether they can be steered by."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from robotrl_hardware.ros2.decoding import Channel
from robotrl_hardware.ros2.node import Inbox, Node
from robotrl_hardware.ros2.sources import Source


class Sensors:
    """Age counts from arrival. A header's stamp is on another computer's clock, or on a simulator's."""

    def __init__(self, node: Node, sources: Mapping[str, Source], stale_s: float) -> None:
        self.channels = {name: Channel(source) for name, source in sources.items()}
        self.counts = dict.fromkeys(sources, 0)
        # Each topic's newest message.
        self.newest: dict[str, Any] = {}
        self._inboxes = {name: Inbox(node, source.topic, source.type) for name, source in sources.items()}
        self._stale_s = stale_s
        # Taken before the messages are, so that a pause of this process cannot make a topic look stale.
        self.polled_at = time.monotonic()

    def poll(self) -> None:
        self.polled_at = time.monotonic()
        for name, channel in self.channels.items():
            messages = (inbox := self._inboxes[name]).take()
            self.counts[name] += len(messages)
            for message in messages if channel.source.type == "JointState" else messages[-1:]:
                channel.feed(message, inbox.arrived_at)
                self.newest[name] = message

    def fault(self) -> str | None:
        return next(filter(None, map(self.trouble, self.channels)), None)

    def trouble(self, name: str) -> str | None:
        channel = self.channels[name]
        topic, max_age_s = channel.source.topic, channel.source.max_age_s
        if channel.problem:
            return f"{topic} {channel.problem}"
        if self.polled_at - channel.at > (limit_s := max_age_s or self._stale_s):
            setting = "its max_age_s" if max_age_s else "robot.watchdog.stale_s"
            return (
                f"{topic} is stale: it has sent no new values for {name} in {limit_s:g} s ({setting}). "
                "Check its node and the network, or give a slow topic a longer max_age_s in the map"
            )
        return None

    def not_ready(self) -> Iterator[str | None]:
        for name, channel in self.channels.items():
            yield self.trouble(name) if channel.fields or channel.problem else self._inboxes[name].silence()
