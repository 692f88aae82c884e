"""ROS 2 bags as episodes of `task=topics`, resampled to the control rate. It needs no ROS."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from robotrl.config.compose import compose
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.specs import Array
from robotrl.datasets.source import WHERE, ColumnMap, Request, Row, Task
from robotrl_hardware.cameras.framing import crop_and_resize
from robotrl_hardware.ros2.bag_commands import Command
from robotrl_hardware.ros2.bag_files import NANOSECONDS, Bag, Message, bags_in
from robotrl_hardware.ros2.decoding import BadMessage, Channel
from robotrl_hardware.ros2.images import decode_image
from robotrl_hardware.ros2.topic_map import TopicMap, read_map
from robotrl_hardware.ros2.topics_task import TopicsSettings, action_parts, describe_topics

# An observation that is older than this, unless its entry says otherwise, ends the episode.
STALE_S = 1.0


class BagSource:
    stated = (None, None)

    def __init__(self, request: Request) -> None:
        if request.map_file is None:
            raise UserError("a bag needs the robot's topic map, as `--robot ros2` does. Pass --map FILE.")
        topics = self._topics = read_map(request.map_file)
        config = compose(request.words, base={"task": "topics"})
        if config.name("task") != "topics" or config.given - {"task"} or not topics.actions:
            raise UserError(
                "a bag becomes task=topics, whose map needs an action. Give only task.* settings."
            )
        self._settings: TopicsSettings = config.task_settings()
        stamped = [source.topic for source in topics.observations.values() if source.stamped]
        clock = next(iter(stamped or [source.topic for source in topics.images.values()]), None)
        self._bags = [Bag(path, clock, partial=request.partial) for path in bags_in(request.path)]
        if (first := next(self.rows(), None)) is None:
            raise UserError(
                f"in {request.path}, no command comes while every observation is fresh. Check the map."
            )
        names = [*topics.observations, *(topics.images if self._settings.pixels else ())]
        spec = describe_topics(topics, self._settings, {name: first[f"observation/{name}"] for name in names})
        robot = {"name": "ros2", "map": request.map_file}
        self.task = Task(spec, {"task": {"name": "topics", **to_values(self._settings)}, "robot": robot})
        singles: dict[str, Any] = {key: key for key in ("reward", "terminated", "success", "episode", "time")}
        self.map = ColumnMap({name: f"observation/{name}" for name in names}, "action", **singles)

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        clipped = stale = 0
        for bag in self._bags:
            resampler = _Resampler(bag, self._topics, self._settings)
            yield from resampler.rows()
            clipped, stale = clipped + resampler.clipped, stale + resampler.unused
        if stale:
            log.warning(
                f"warning: {stale:,} steps with a command are left out, for want of a fresh observation"
            )
        if clipped:
            log.warning(
                f"warning: {clipped:,} commands were larger than an action of 1, and were clipped to that"
            )


class _Resampler:
    """A step sees the newest messages at its tick. Its action is the last command before the next tick."""

    def __init__(self, bag: Bag, topics: TopicMap, settings: TopicsSettings) -> None:
        self._bag, self._path, self._topics = bag, bag.path, topics
        self._period = round(NANOSECONDS / settings.rate_hz)
        self._channels = {name: Channel(source) for name, source in topics.observations.items()}
        self._reward = Channel(topics.reward.source()) if topics.reward else None
        self._cameras = topics.images if settings.pixels else {}
        self._pictures: dict[str, tuple[Any, float]] = {}
        sizes = action_parts(topics, settings.rotation)
        self._commands = {
            a.topic: Command(a, len(sizes[name]), topics, settings) for name, a in topics.actions.items()
        }
        self._outcomes = topics.outcomes
        self._heard: set[str] = set()  # the commands and true outcomes of this step
        self._before: dict[str, Any] | None = None
        self._measured: dict[str, dict[str, Array]] = {}
        self._running, self._episodes, self.clipped, self.unused = False, 0, 0, 0

    def rows(self) -> Iterator[Row]:
        tick = None
        at_once = (list(same) for _, same in groupby(self._messages(), key=lambda item: item[1]))
        ordered = (sorted(same, key=lambda item: item[0] in self._commands) for same in at_once)
        for topic, at, message in chain.from_iterable(ordered):
            tick = at if tick is None else tick
            # A command that is sent on a tick belongs to the step that begins there.
            while at > tick or (at == tick and topic in self._commands):
                yield from self._tick(tick / NANOSECONDS)
                # Across a long silence there is nothing to resample.
                tick += self._period * (1 if self._before else max(1, (at - tick) // self._period))
            self._take(topic, at / NANOSECONDS, message)
            last = at
        if tick is not None and (tick == last or self._heard & set(self._outcomes.values())):
            yield from self._tick(tick / NANOSECONDS)
        if self._running and self._before:
            yield self._before

    def _take(self, topic: str, at: float, message: Any) -> None:
        for channel in chain(self._channels.values(), filter(None, [self._reward])):
            if channel.source.topic == topic:
                channel.feed(message, at)
        self._pictures |= {
            name: (message, at) for name, source in self._cameras.items() if source.topic == topic
        }
        if topic in self._commands:
            self._commands[topic].feed(message, at, {name: c.fields for name, c in self._channels.items()})
        if topic in self._commands or (topic in self._outcomes.values() and message.data):
            self._heard.add(topic)

    def _tick(self, now: float) -> Iterator[Row]:
        heard, self._heard = self._heard, set()
        won, lost = (self._outcomes.get(key) in heard for key in ("success", "failure"))
        before, row = self._before, self._observe(now)
        if not self._running and before and row and heard & self._commands.keys() and not (won or lost):
            self._running, self._episodes = True, self._episodes + 1
        self.unused += bool(heard & self._commands.keys()) and not (before and row) and bool(self._episodes)
        for own in filter(None, (before, row)):
            own["episode"] = f"{self._path}, {self._episodes}"
        if self._running and before and not row:
            yield before
        elif self._running and before and row:
            success = won and not lost
            reward = float(self._reward.fields["data"][0]) if self._reward and self._reward.fields else None
            reward = float(success) if self._outcomes and not self._reward else reward
            step = {"action": self._action(before["time"]), "reward": reward, "terminated": won or lost}
            yield {**before, **step, "success": success if "success" in self._outcomes else None}
            if won or lost:
                yield dict(row)
        self._running &= bool(row) and not (won or lost)
        for command in self._commands.values():
            command.begin_step(now, continues=self._running)
        self._before, self._measured = row, {name: channel.fields for name, channel in self._channels.items()}

    def _action(self, since: float) -> Array:
        parts = []
        for topic, command in self._commands.items():
            try:
                parts.append(command.unit(self._measured, since))
            except BadMessage as bad:
                raise UserError(f"in {self._path}, {topic} {bad}. Check the map.") from None
        action = np.concatenate(parts)
        self.clipped += bool((np.abs(action) > 1.001).any())
        return action.clip(-1, 1)

    def _observe(self, now: float) -> dict[str, Any] | None:
        """None while any observation is missing or stale."""
        fresh = [now - c.at <= (c.source.max_age_s or STALE_S) for c in self._channels.values()]
        if not all(fresh) or any(
            now - self._pictures.get(name, (0, -np.inf))[1] > STALE_S for name in self._cameras
        ):
            return None
        row: dict[str, Any] = {
            f"observation/{name}": channel.vector() for name, channel in self._channels.items()
        }
        for name, source in self._cameras.items():
            try:
                picture = decode_image(self._pictures[name][0], source.type)
                row[f"observation/{name}"] = crop_and_resize(picture, source.crop, source.size)
            except BadMessage as bad:
                raise UserError(f"in {self._path}, {source.topic} {bad}.") from None
        return row | {"time": now, WHERE: f"{self._path}, at {now:.3f} s"}

    def _messages(self) -> Iterator[Message]:
        topics = self._topics
        entries: list[Any] = [
            *topics.observations.values(),
            *self._cameras.values(),
            *topics.actions.values(),
        ]
        required = {entry.topic: entry.type for entry in (*entries, *filter(None, [topics.reward]))}
        yield from self._bag.messages(required | dict.fromkeys(self._outcomes.values(), "Bool"), required)
        for channel in (c for c in self._channels.values() if not (c.fields or self._bag.is_lost)):
            raise UserError(f"in {self._path}, {channel.source.topic} {channel.problem or 'is empty'}.")
