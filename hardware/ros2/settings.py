"""The settings of `--robot ros2`."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import msgspec

from robotrl.core.errors import UserError
from robotrl.robots.driver import LimitedDriver
from robotrl.robots.protocols import Camera
from robotrl.robots.requirements import RobotRequirements
from robotrl.robots.rovers import Rover, RoverRequirements
from robotrl_controllers.limits import SafetyBox
from robotrl_hardware.cameras import open_cameras
from robotrl_hardware.ros2.actions import PoseAction
from robotrl_hardware.ros2.camera import open_task_camera
from robotrl_hardware.ros2.node import Node
from robotrl_hardware.ros2.reset import ResettingArm
from robotrl_hardware.ros2.rewards import RewardingArm
from robotrl_hardware.ros2.topic_map import TopicMap, read_map
from robotrl_hardware.safety.client import GuardClient
from robotrl_hardware.safety.robot import GuardedRobot, GuardedRobotSettings, ReadOnlyArm

# Where `robotrl ros2-sim` listens. Only there is a simulator's workspace accepted.
SIMULATOR_TOPICS = "/sim/"


@dataclass(frozen=True, kw_only=True)
class Ros2Settings(GuardedRobotSettings):
    """Any ROS 2 robot, described by a YAML map of its topics."""

    # The YAML file that says what the robot's topics mean.
    map: str | None = None
    # How many seconds the topics and the service of the map may take to appear.
    connect_s: Annotated[float, msgspec.Meta(gt=0, le=100)] = 10.0
    # ROS's own Python, 3.10 to 3.14. Unset, it is the one that runs the `ros2` command.
    python: str | None = None

    def topic_map(self) -> TopicMap:
        if not self.map:
            raise UserError(
                "--robot ros2 needs a map of the robot's topics. Add robot.map=FILE; "
                "`robotrl ros2-sim --write-map FILE` writes one to start from."
            )
        return read_map(self.map)

    def open(self, needs: RobotRequirements) -> GuardedRobot:
        topics = self.topic_map()
        if not (pose := topics.action(PoseAction)):
            raise UserError(
                f"{needs.task} steers an arm by its pose, but {self.map} has no action of kind pose. "
                "Add one, or set task=topics to drive the map's own actions."
            )
        if needs.rehearsal and pose.topic.startswith(SIMULATOR_TOPICS):
            needs = replace(needs, calibrated=True)
        robot = super().open(needs)
        robot.arm = (RewardingArm if topics.gives_rewards else ResettingArm)(robot.interlock, needs)
        return robot

    def open_rover(self, needs: RoverRequirements) -> Rover:
        from robotrl_hardware.ros2.rover import Ros2Rover  # It imports this module.

        return Ros2Rover(self, needs)

    def open_read_only(self) -> ReadOnlyArm:
        if "tool_pose" not in self.topic_map().observations:
            raise UserError(f"{self.map} is not an arm's map. Add an observation named tool_pose.")
        return super().open_read_only()

    def open_cameras(self, needs: RobotRequirements, guard: GuardClient) -> Mapping[str, Camera]:
        opener = partial(open_task_camera, self.topic_map().images, self.connect_s, self.python)
        return open_cameras(needs.cameras, opener)

    def driver(self, setup: Mapping[str, Any], *, read_only: bool) -> LimitedDriver:
        # Only the guard process needs these, and they load numba.
        from robotrl_hardware.ros2.driver import ArmTaskDriver, TopicsDriver

        topics = self.topic_map()
        if read_only:
            # It publishes nothing, and works while the robot's controller is switched off.
            topics = TopicMap(topics.observations, topics.images)
        # An arm task sends its workspace. `task=topics` sends {"workspace": ...}, which may hold None.
        kind = TopicsDriver if "workspace" in setup else ArmTaskDriver
        workspace = setup.get("workspace", setup)
        box: Any = workspace and SafetyBox.of(**workspace)
        with ExitStack() as undo:
            node = undo.enter_context(closing(Node("guard", self.python)))
            driver = kind(node, topics, self.limits, self.watchdog.stale_s, box)
            driver.connect(self.connect_s)
            undo.pop_all()
        return driver
