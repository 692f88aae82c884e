"""Reset by service. It moves the robot, so the guard calls it, and only while the robot is armed."""

import math
import time
from typing import Any

import numpy as np

from robotrl.core.errors import UserError
from robotrl.robots.driver import Values
from robotrl_controllers.poses import Pose
from robotrl_hardware.ros2.actions import Reset
from robotrl_hardware.ros2.names import FULL_TYPE
from robotrl_hardware.ros2.node import Node
from robotrl_hardware.ros2.sensors import Sensors
from robotrl_hardware.safety.client import GuardClient
from robotrl_hardware.safety.robot import GuardedArm

# A message from before the reset can arrive just after its answer.
_IN_FLIGHT_S = 0.05
_FRESH_STATE_TIMEOUT_S = 5.0
_POLL_S = 0.02


class ResetCall:
    """The guard's end. A reset lasts until the service has answered and every topic has spoken since."""

    def __init__(self, node: Node, reset: Reset, sensors: Sensors) -> None:
        self._node, self._reset, self._sensors = node, reset, sensors
        self._client = node.open("client", reset.service, reset.type)
        self._started = self._ended = 0
        self._answer: dict[str, Any] | None = None
        self._deadline = self._answered_at = math.inf

    @property
    def running(self) -> bool:
        return self._started != self._ended

    def values(self) -> Values:
        return {"reset_started": np.array(self._started), "reset_ended": np.array(self._ended)}

    def not_ready(self) -> str | None:
        if self._client in self._node.graph.matched:
            return None
        service, wanted = self._reset.service, FULL_TYPE[self._reset.type]
        types = self._node.graph.services.get(service, [])
        if others := [name for name in types if name != wanted]:
            raise UserError(f"{service} is a {others[0]}, but the map says {wanted}. Correct reset.type.")
        return f"nothing serves {service}. {self._node.hint(service)}"

    def start(self, number: int) -> None:
        if number > self._started:
            self._started = number
            self._answer = None
            self._node.send("call", self._client, call=number)
            self._deadline, self._answered_at = time.monotonic() + self._reset.timeout_s, math.inf

    def poll(self) -> str | None:
        """Call it while `running`. Returns why the reset failed, once."""
        service, now = self._reset.service, time.monotonic()
        for answer, _ in self._node.take(self._client):
            if answer["call"] == self._started:  # and not one that was given up
                self._answer = answer
        failure = None
        if self._answer is None:
            if now < self._deadline:
                return None
            failure = f"{service} did not answer in {self._reset.timeout_s:g} s (reset.timeout_s in the map)"
        elif self._reset.type == "Trigger" and not self._answer["success"]:
            failure = f"{service} failed: {self._answer['message'] or 'it gave no reason'}"
        else:
            self._answered_at = min(self._answered_at, now)
            oldest = min((channel.at for channel in self._sensors.channels.values()), default=now)
            if oldest < self._answered_at + _IN_FLIGHT_S and now < self._answered_at + _FRESH_STATE_TIMEOUT_S:
                return None
        self._ended = self._started
        return failure


def run_reset(guard: GuardClient) -> None:
    """The actor's end. Returns when the reset is over, or with a fault set."""
    reading = guard.read()
    if "reset_started" not in reading.values:
        return
    number = int(reading.values["reset_started"]) + 1
    while not (reading := guard.read()).fault and reading.values["reset_ended"] < number:
        guard.check_reset()
        # A call that the operator cut short may still be running.
        if reading.values["reset_started"] == reading.values["reset_ended"]:
            guard.command({"reset": np.array(number)})
            guard.hold()  # No more commands are due, so the watchdog must not wait for one.
        time.sleep(_POLL_S)
    # Cameras are watched in this process, and their topics may have paused too.
    deadline = time.monotonic() + _FRESH_STATE_TIMEOUT_S
    while not guard.read().fault and guard.local_fault() and time.monotonic() < deadline:
        guard.check_reset()
        time.sleep(_POLL_S)


class ResettingArm(GuardedArm):
    def home(self, pose: Pose) -> None:
        # The service comes first: it may have to free the tool, and homing then decides where the arm starts.
        run_reset(self._guard)
        if not self.read().fault:
            super().home(pose)
