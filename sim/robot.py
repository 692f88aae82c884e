"""`--robot sim`: a Franka FR3, an SO-101 or any other arm in MuJoCo."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from robotrl.config.settings import NonNegative, Positive
from robotrl.core.errors import UserError
from robotrl.envs.arm_settings import BUILT_IN_WORKSPACE
from robotrl.robots.group import GroupRequirements
from robotrl.robots.requirements import JointRequirements, RobotRequirements
from robotrl.robots.rovers import Rover, RoverRequirements
from robotrl.robots.settings import ArmLimits, Joint, Spring
from robotrl_sim.description import read_description
from robotrl_sim.rendering import prepare_gl

if TYPE_CHECKING:
    from robotrl_sim.servo_robots import SimGroup, SimJointRobot, SimToolRobot
    from robotrl_sim.world import SimRobot

_POSTURE_STIFFNESS_NM_PER_RAD = 5.0


@dataclass(frozen=True)
class ControllerSettings:
    # The stiffness of the spring that pulls the tool to its target, in newtons per metre.
    stiffness_n_per_m: Positive = 2000.0
    # The damping of the tool's velocity, in newton seconds per metre.
    damping_ns_per_m: Positive = 89.0
    # The stiffness of the spring that turns the tool, in newton metres per radian.
    rotation_stiffness_nm_per_rad: Positive = 150.0
    # The damping of the tool's rotation, in newton metre seconds per radian.
    rotation_damping_nms_per_rad: Positive = 7.0
    # The most that the controller's spring pulls, in newtons. robot.limits.force_n applies as well.
    force_limit_n: Positive = 30.0
    # The most that the controller's spring twists, in newton metres. robot.limits.torque_nm applies as well.
    torque_limit_nm: Positive = 10.0
    # The time constant with which the target follows a command, in seconds.
    smoothing_s: NonNegative = 0.02


@dataclass(frozen=True)
class SimRobotSettings:
    """An arm in MuJoCo, behind the same guard as a real arm."""

    # The path of your own MJCF scene, in place of the built-in one.
    mjcf: str | None = None
    # "fr3", "so101", or a YAML file that names an arm's model, joints, tool site and gripper. Null is the
    # arm that the task was made for, which is usually the FR3.
    description: str | None = None
    # Show a live window, in real time.
    viewer: bool = False
    # Keep to the wall clock, with no window.
    realtime: bool = False
    # The arm's impedance controller.
    controller: ControllerSettings = ControllerSettings()
    # Run the arm behind the guard. Without it there are no limits but the workspace, and no protective stops.
    # Position control always has the guard.
    guard: bool = True
    # The guard's limits, with a real arm's defaults.
    limits: ArmLimits = field(default_factory=ArmLimits)
    # In a task with two arms, the least distance between the centre lines of their links, in metres.
    separation_m: Positive = 0.06

    @property
    def simulated(self) -> bool:
        return True

    @property
    def joints(self) -> dict[str, Joint]:
        prepare_gl()
        from robotrl_sim.scene import joint_ranges

        return joint_ranges(read_description(self.description), self.mjcf)

    @property
    def home(self) -> dict[str, float]:
        return read_description(self.description).posture

    def open(self, needs: RobotRequirements) -> "SimRobot | SimToolRobot":
        prepare_gl()
        from robotrl_sim.servo_robots import SimToolRobot

        settings = self._with_arm_for(needs)
        if read_description(settings.description).control == "position":
            return SimToolRobot(settings, needs)
        return settings._open_with_impedance(needs)

    def open_joints(self, needs: JointRequirements) -> "SimJointRobot":
        prepare_gl()
        from robotrl_sim.servo_robots import SimJointRobot

        workspace = needs.workspace or BUILT_IN_WORKSPACE
        whole = RobotRequirements(
            "the task", needs.rate_hz, workspace, False, needs.cameras, gripper=needs.gripper
        )
        return SimJointRobot(self, whole, boxed=needs.workspace is not None)

    def open_group(self, needs: GroupRequirements) -> "SimGroup":
        prepare_gl()
        from robotrl_sim.servo_robots import SimGroup

        return SimGroup(self._with_arm_for(needs.shared), needs)

    def open_rover(self, needs: RoverRequirements) -> Rover:
        prepare_gl()
        from robotrl_sim.car.car import SimCar

        if self.viewer or self.realtime or self.mjcf:
            raise UserError(
                "the car takes no robot.viewer, realtime or mjcf. Watch it with --console or --video."
            )
        return SimCar(needs)

    def _with_arm_for(self, needs: RobotRequirements) -> "SimRobotSettings":
        return replace(self, description=needs.simulated_arm) if self.description is None else self

    def _open_with_impedance(self, needs: RobotRequirements) -> "SimRobot":
        from robotrl_controllers.impedance import Gains
        from robotrl_sim.arm import GuardedSimArm, MujocoDriver, SimArm
        from robotrl_sim.scene import load_scene
        from robotrl_sim.world import SimRobot

        description = read_description(self.description)
        gains = Gains(
            **asdict(self.controller),
            posture_stiffness_nm_per_rad=_POSTURE_STIFFNESS_NM_PER_RAD,
            posture_damping_nms_per_rad=2 * math.sqrt(_POSTURE_STIFFNESS_NM_PER_RAD),
            torque_rate_limit_nm_per_s=description.torque_rate_limit_nm_per_s,
        )
        model, box = load_scene(description, self.mjcf, needs), needs.workspace.box()
        if self.guard:
            # As on a Franka, it is the guard that smooths the target.
            spring = Spring(gains.stiffness_n_per_m, gains.rotation_stiffness_nm_per_rad, gains.smoothing_s)
            driver = MujocoDriver(model, description, gains._replace(smoothing_s=0.0))
            arm: SimArm = GuardedSimArm(driver, box, self.limits, spring, 1 / needs.rate_hz)
        else:
            arm = SimArm(MujocoDriver(model, description, gains), box)
        return SimRobot(arm, needs, viewer=self.viewer, realtime=self.realtime)
