"""Publish the simulated arm as ROS 2 topics, to rehearse with `--robot ros2`."""

import argparse
import contextlib
import dataclasses
from pathlib import Path

import yaml

from robotrl.config.compose import compose
from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals
from robotrl.envs.arm_env import ArmEnv
from robotrl.envs.arm_settings import ArmTaskSettings
from robotrl_hardware.ros2.node import Node
from robotrl_hardware.ros2.sim_node import PERIOD_S, SimNode
from robotrl_hardware.ros2.topic_map import read_map
from robotrl_hardware.safety.ticks import Ticks

MAP = Path(__file__).with_name("sim_map.yaml")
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
    if not isinstance(task, ArmTaskSettings) or not robot.simulated:
        raise UserError(
            "ros2-sim publishes a simulated arm. Use robot=sim, and task=reach or task=pick_cube."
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


def _write(path: Path | None, content: bytes) -> None:
    if path is None:
        return
    path = path.expanduser()
    with contextlib.suppress(OSError):  # Writing then says what is wrong with the path.
        if path.read_bytes() != content:
            raise UserError(f"{path} exists, and may hold your changes. Choose another name, or delete it.")
    write_atomically(path, content)
    log.info(f"Wrote {path}.")
