"""`task=topics`: any ROS 2 robot as an env, straight from its map."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from robotrl.config.settings import Positive, PositiveCount, to_values
from robotrl.core.actions import ActionSpec, Continuous, Discrete
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.protocols import MotionStopped, StepResult
from robotrl.core.specs import PEAK_FORCE, Array, Observation, ObservationSpec, TaskSpec
from robotrl.robots.arms import command_values, state_of
from robotrl.robots.protocols import NOT_FOLLOWING, Gripper, RobotSettings, is_protective_stop
from robotrl.robots.requirements import Workspace
from robotrl.robots.settings import slowed
from robotrl.robots.terms import Command, ToolStep
from robotrl_controllers.poses import Pose
from robotrl_hardware.cameras import open_cameras
from robotrl_hardware.devices.inputs import AXES
from robotrl_hardware.ros2.actions import (
    Action,
    GripperAction,
    JointsAction,
    PoseAction,
    RateAction,
    TwistAction,
)
from robotrl_hardware.ros2.camera import open_task_camera
from robotrl_hardware.ros2.reset import run_reset
from robotrl_hardware.ros2.rewards import verdict_since
from robotrl_hardware.ros2.settings import Ros2Settings
from robotrl_hardware.ros2.topic_map import ACTION, OBSERVATION, TopicMap
from robotrl_hardware.safety.robot import RobotProxy


@dataclass(frozen=True)
class TopicsSettings:
    """The observations, actions and rewards of a ROS 2 robot's map."""

    # Decisions a second.
    rate_hz: Positive = 10.0
    # Steps after which an episode is truncated.
    episode_steps: PositiveCount = 100
    # Observe the map's images too.
    pixels: bool = False
    # Where an action of kind pose may send the tool. `robotrl calibrate` captures it.
    workspace: Workspace | None = None
    # How far a pose action of 1 moves the tool on each axis, in metres.
    step_m: Positive = 0.025
    # How far a pose action of 1 turns the tool about each axis, in radians.
    step_rad: Positive = 0.1
    # Add rx, ry and rz to a pose action. Without them the tool keeps the workspace's orientation.
    rotation: bool = False

    def build(self, robot: RobotSettings) -> "TopicsEnv":
        if not isinstance(robot, Ros2Settings):
            raise UserError("task=topics is a ROS 2 robot's map. Add --robot ros2 robot.map=FILE.")
        topics = robot.topic_map()
        self._check(robot, topics)
        if topics.images and not self.pixels:
            log.info(
                f"The map's images ({', '.join(topics.images)}) are observed only with task.pixels=true."
            )
        return TopicsEnv(self, robot, topics)

    def _check(self, robot: Ros2Settings, topics: TopicMap) -> None:
        if not topics.actions:
            raise UserError(f"{robot.map} has no actions, so there is nothing to learn. Add one.")
        if self.pixels and not topics.images:
            raise UserError(
                f"task.pixels is true, but {robot.map} has no image. Add one, or set it to false."
            )
        if not self.pixels and not topics.observations:
            raise UserError(f"{robot.map} observes only images. Set task.pixels=true.")
        if topics.action(PoseAction) and self.workspace is None:
            raise UserError(
                f"{robot.map} has an action of kind pose, which needs task.workspace. Run "
                "`robotrl calibrate`, and copy the workspace that it writes."
            )
        if self.workspace and not topics.action(PoseAction):
            raise UserError(
                f"task.workspace bounds only an action of kind pose, and {robot.map} has none. Remove it, "
                "and keep the robot in bounds by other means."
            )
        for name, action in topics.actions.items():
            if isinstance(action, RateAction) and action.follow_s and not topics.showing_motion:
                raise UserError(
                    f"{robot.map}, actions.{name}: no observation shows whether the robot follows it. Add "
                    "an Odometry, TwistStamped, PoseStamped or JointState (role: logged keeps it from the "
                    "policy). If the robot has none, add `follow_s: null` to the action."
                )
            for axis, speed in action.max.items() if isinstance(action, TwistAction) else ():
                key = "speed_m_per_s" if axis in AXES[:3] else "speed_rad_per_s"
                if speed > (limit := getattr(robot.limits, key)):
                    raise UserError(
                        f"{robot.map}, actions.{name}: max.{axis} is {speed:g}, above robot.limits.{key}="
                        f"{limit:g}. Lower the first or raise the second."
                    )


class TopicsEnv(RobotProxy):
    def __init__(self, settings: TopicsSettings, robot: Ros2Settings, topics: TopicMap) -> None:
        self._settings, self._topics, self._limits = settings, topics, robot.limits
        self._ends = np.cumsum([len(parts) for parts in action_parts(topics, settings.rotation).values()])
        self.reset_seconds = 0.0
        step_rad = settings.step_rad if settings.rotation else None
        self._tool = ToolStep(settings.step_m, step_rad, self._slowed_step, to_base=None)
        wanted: dict[str, dict[str, Any]] = {name: {} for name in topics.images if settings.pixels}
        opener = partial(open_task_camera, topics.images, robot.connect_s, robot.python)
        setup = {"workspace": to_values(settings.workspace)}
        super().__init__(robot, setup, settings.rate_hz, lambda guard: open_cameras(wanted, opener))
        try:
            self._mark_start()
            self.spec = describe_topics(topics, settings, self._observe()[0])
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> Observation:
        began = time.monotonic()
        self.interlock.hold()
        run_reset(self.interlock)
        self.reset_seconds = time.monotonic() - began
        observation, fault = self._observe()
        if fault:
            raise MotionStopped(fault)
        self._mark_start()
        self.take_peak_force_n()  # The reset's forces belong to no step.
        self.interlock.start_episode()
        return observation

    def step(self, action: Array) -> StepResult:
        parts = np.split(np.clip(action, -1.0, 1.0, dtype=np.float64), self._ends[:-1])
        # Not clipped, so that the guard sees an entry that is not finite.
        command, executed = {"action": np.asarray(action)}, []
        for (name, entry), unit in zip(self._topics.actions.items(), parts, strict=True):
            if isinstance(entry, PoseAction):
                state = state_of(self.interlock.read())
                done = self._tool.apply(unit, tool := Command(state.origin or state.pose))
                command |= command_values(tool.target, Gripper.STAY)
                executed.append(unit if done is None else done)
            else:
                command[ACTION + name] = unit  # The guard slows these by itself.
                executed.append(self._slowed(entry, unit))
        self.interlock.command(command)
        late_s = self.advance(self._period_s)
        observation, fault = self._observe()
        verdict = verdict_since(self._start, self.interlock.read().values)
        self._steps += 1
        protective_stop = is_protective_stop(fault)
        terminated = protective_stop or ((verdict.success or verdict.failure) and not fault)
        truncated = not terminated and (bool(fault) or self._steps >= self._settings.episode_steps)
        if terminated or truncated:
            self.interlock.hold()
        feels = "tool_wrench" in self._topics.observations
        return StepResult(
            observation,
            reward=0.0 if fault else verdict.reward,
            terminated=terminated,
            truncated=truncated,
            success=verdict.success and not fault if self._topics.success else None,
            fault=fault,
            late_s=late_s,
            protective_stop=protective_stop,
            executed=np.concatenate(executed).astype(np.float32) if self.interlock.speed < 1 else None,
            # It takes a while to notice, so earlier steps did not run either.
            discard=bool(fault and fault.startswith(NOT_FOLLOWING)),
            signals={PEAK_FORCE: self.take_peak_force_n()} if feels else {},
        )

    def preview(self) -> Observation:
        """What the sensors show between episodes. Moves nothing."""
        return self._observe()[0]

    def render(self) -> Array:
        if not self.cameras:
            raise UserError("there is no picture without a camera. Set task.pixels=true, or drop the video.")
        return super().render()

    def _mark_start(self) -> None:
        self._steps, self._start = 0, self.interlock.read().values
        if workspace := self._settings.workspace:  # With no rotation, the tool keeps its orientation.
            self._tool.start(Pose.of(workspace.low_m, workspace.quaternion), sags="origin" in self._start)

    def _slowed_step(self, step: Array) -> Array:
        return slowed(step, self.interlock.speed, self._limits, self._period_s)

    def _slowed(self, action: Action, unit: Array) -> Array:
        """The entries that ask at full speed for the motion that `unit` gives in this episode."""
        speed, period_s = self.interlock.speed, self._period_s
        if speed == 1 or isinstance(action, GripperAction):
            return unit
        if isinstance(action, TwistAction):
            twist = action.values(unit, self._limits)
            return speed * np.array([twist[AXES.index(axis)] / action.max[axis] for axis in action.axes])
        reach = action.speed_per_s * period_s / action.step if isinstance(action, JointsAction) else 1.0
        return speed * np.clip(unit, -reach, reach)

    def _observe(self) -> tuple[Observation, str | None]:
        reading = self.interlock.read()
        observation = {name: reading.values[OBSERVATION + name].copy() for name in self._topics.observations}
        observation |= {name: camera.read().image for name, camera in self.cameras.items()}
        if camera_fault := self._camera_fault():
            self.interlock.stop(camera_fault)
        return observation, reading.fault or camera_fault


def describe_topics(topics: TopicMap, settings: TopicsSettings, observation: Observation) -> TaskSpec:
    sources: dict[str, Any] = {**topics.observations, **topics.images}
    parts = [part for parts in action_parts(topics, settings.rotation).values() for part in parts]
    details = {f"map.observations.{key}": sources[key].meaning() for key in observation}
    details |= {f"map.actions.{key}": action.meaning() for key, action in topics.actions.items()}
    details["map.actions"] = [part.name for part in parts]
    if topics.action(PoseAction):
        details |= {"step_m": settings.step_m, "step_rad": settings.step_rad}
    arrays = [
        ObservationSpec(key, v.shape, v.dtype.name, sources[key].role) for key, v in observation.items()
    ]
    rest = {"rate_hz": settings.rate_hz, "horizon": settings.episode_steps, "details": details}
    return TaskSpec.of("topics", arrays, ActionSpec(tuple(parts)), **rest)


def action_parts(topics: TopicMap, rotation: bool) -> dict[str, list[Continuous | Discrete]]:
    """Input devices steer parts by their names, so only the first pose or twist gets plain axes."""
    parts: dict[str, list[Continuous | Discrete]] = {}
    prefixed = False
    for name, action in topics.actions.items():
        if isinstance(action, GripperAction):
            parts[name] = [Discrete("gripper")]
        elif isinstance(action, PoseAction | TwistAction):
            axes = action.axes if isinstance(action, TwistAction) else AXES[: 6 if rotation else 3]
            parts[name] = [Continuous(f"{name}.{axis}" if prefixed else axis) for axis in axes]
            prefixed = True
        else:
            entries = action.range if isinstance(action, JointsAction) else range(len(action.low))
            parts[name] = [Continuous(f"{name}.{entry}") for entry in entries]
    return parts
