"""Publish the simulated arm or car as ROS 2 topics, to rehearse with `--robot ros2`."""

import argparse
import contextlib
import dataclasses
from pathlib import Path
from typing import cast

import yaml

from robotrl.config.compose import compose
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals
from robotrl.envs.arm_env import ArmEnv
from robotrl.envs.arm_settings import ArmTaskSettings
from robotrl.envs.race import RaceSettings
from robotrl.robots.protocols import RobotSettings
from robotrl.robots.rovers import SimulatedRover
from robotrl_hardware.ros2 import sim_rover
from robotrl_hardware.ros2.node import Node
from robotrl_hardware.ros2.sim_node import PERIOD_S, SimNode
from robotrl_hardware.ros2.sim_rover import SimRoverNode
from robotrl_hardware.ros2.topic_map import read_map
from robotrl_hardware.safety.ticks import Ticks

MAP, ROVER_MAP = Path(__file__).with_name("sim_map.yaml"), Path(__file__).with_name("sim_rover_map.yaml")
_TASK_COMMENT = "# `reach` in the workspace of `robotrl ros2-sim`. It is not safe around a real arm.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--write-map", type=Path, metavar="FILE", help="write the map of its topics, and exit"
    )
    parser.add_argument(
        "--write-task", type=Path, metavar="FILE", help="write a task calibrated for its workspace, and exit"
    )
    parser.add_argument("--python", help="ROS's own Python (default: the one that runs the ros2 command)")


def run(arguments: argparse.Namespace) -> None:
    config = compose(arguments.overrides, arguments.config)
    task, robot = config.task_settings(), config.robot_settings()
    if isinstance(task, RaceSettings) and robot.simulated:
        return _publish_car(arguments, task, robot)
    if not isinstance(task, ArmTaskSettings) or not robot.simulated:
        raise UserError(
            "ros2-sim publishes a simulated arm or car. Use robot=sim, and task=reach, pick_cube or race."
        )
    if arguments.write_map or arguments.write_task:
        workspace = to_values(task.needs("reach").workspace)
        values = {"task": {"name": "reach", "workspace": workspace, "rehearsal": True}}
        task_text = _TASK_COMMENT + yaml.safe_dump(values, sort_keys=False, default_flow_style=None)
        _write(arguments.write_map, MAP.read_bytes())
        _write(arguments.write_task, task_text.encode())
        return
    with (
        stop_on_signals() as stop,
        contextlib.closing(Node("sim", arguments.python, "--python ")) as node,
        # It plays a bare robot. The guard is on the side of whoever commands it.
        contextlib.closing(config.task_settings().build(dataclasses.replace(robot, guard=False))) as env,
    ):
        assert isinstance(env, ArmEnv)
        simulator, ticks = SimNode(node, env, read_map(MAP), config.options.seed), Ticks()
        simulator.step()
        log.info(f"Publishing the simulated arm ({env.spec.name}) under /sim. Ctrl-C stops it.")
        while not stop.is_set():
            simulator.step()
            ticks.wait(PERIOD_S)


def _publish_car(arguments: argparse.Namespace, task: RaceSettings, robot: RobotSettings) -> None:
    if arguments.write_task:
        raise UserError("a race has no workspace to write. Use experiment=race, and leave --write-task out.")
    if arguments.write_map:
        return _write(arguments.write_map, ROVER_MAP.read_bytes())
    with (
        stop_on_signals() as stop,
        contextlib.closing(Node("sim", arguments.python, "--python ")) as node,
        contextlib.closing(task.build(robot)) as env,
    ):
        simulator, ticks = SimRoverNode(node, cast(SimulatedRover, env.rover), read_map(ROVER_MAP)), Ticks()
        simulator.step()
        log.info(f"Publishing the simulated car ({task.circuit}) under /sim. Ctrl-C stops it.")
        while not stop.is_set():
            simulator.step()
            ticks.wait(sim_rover.PERIOD_S)


def _write(path: Path | None, content: bytes) -> None:
    if path is None:
        return
    path = path.expanduser()
    with contextlib.suppress(OSError):  # Writing then says what is wrong with the path.
        if path.read_bytes() != content:
            raise UserError(f"{path} exists, and may hold your changes. Choose another name, or delete it.")
    write_atomically(path, content)
    log.info(f"Wrote {path}.")
