"""`robotrl ros2-sim`, and the whole loop against it."""

import contextlib
import json
import signal

import numpy as np
import pytest

import robotrl
from robotrl.config.settings import to_values
from robotrl.config.yaml_files import read_yaml
from robotrl_hardware.ros2.sim_command import MAP
from support.arm_conformance import NEEDS, WORKSPACE, ArmConformance
from support.ros2 import EXAMPLES, OVERRIDES, Network

ROBOT = ["--robot", "ros2", "--enable-motion", *OVERRIDES]


class TestRos2Arm(ArmConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def robot(cls, tmp_path_factory):
        with contextlib.closing(Network(tmp_path_factory.mktemp("ros2"))) as network:
            # A wider box than the tests', so that only the guard keeps the arm in theirs.
            wide = {"low_m": "[0.3,-0.2,0.15]", "high_m": "[0.66,0.2,0.45]", "max_rotation_rad": 1.5}
            wide["quaternion"] = str(list(WORKSPACE.quaternion)).replace(" ", "")
            network.simulator(*(f"task.workspace.{key}={value}" for key, value in wide.items()))
            topics = to_values(read_yaml(MAP))
            del topics["reset"]  # It would do homing's work for it.
            with network.guards():
                robot = network.robot(topics).open(NEEDS)
            with contextlib.closing(robot):
                yield robot


def test_the_written_files_are_the_examples_and_nothing_is_overwritten(network):
    words = ("ros2-sim", "--write-map", "sim_map.yaml", "--write-task", "sim_reach.yaml")
    assert network.robotrl(*words).finish() == 0
    for name in ("sim_map.yaml", "sim_reach.yaml"):
        assert (network.folder / name).read_text() == (EXAMPLES / name).read_text()
    (network.folder / "sim_map.yaml").write_text("mine")
    again = network.robotrl(*words)
    assert again.finish() == 2 and "sim_map.yaml exists" in again.output
    assert (network.folder / "sim_map.yaml").read_text() == "mine"


def test_an_actor_drives_it_while_a_learner_trains_on_its_steps(network):
    steps = 120
    learner = network.robotrl(
        "learner", "compile=false", "run=run", "agent.warmup_steps=40", f"steps={steps}"
    )
    simulator = network.simulator()
    actor = network.robotrl(
        *("actor", *ROBOT, "--teleop", "scripted", "--config", EXAMPLES / "sim_reach.yaml"),
        *(f"robot.map={EXAMPLES / 'sim_map.yaml'}", "robot.slow_episodes=1", f"steps={steps}"),
    )
    assert actor.finish() == 0, actor.output
    assert learner.finish() == 0, learner.output
    assert simulator.finish(signal.SIGTERM) == 0, simulator.output

    episodes = list(robotrl.open_episodes(network.folder / "run"))
    assert sum(len(episode.actions) for episode in episodes) == steps
    moves = np.concatenate([np.diff(episode.observations["tool_position"], axis=0) for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    assert np.corrcoef(moves.ravel(), actions.ravel())[0, 1] > 0.2, "the arm did not follow the actions"
    rows = [json.loads(line) for line in (network.folder / "run" / "metrics.jsonl").read_text().splitlines()]
    assert max(row.get("updates", 0) for row in rows) > 0


CAMERAS = """
import sys, numpy
from robotrl.config.compose import compose
config = compose(sys.argv[2:], sys.argv[1])
env = config.task_settings().build(config.robot_settings())
env.interlock.enable()
numpy.savez("seen.npz", **env.reset(0))
print("watching", flush=True)
while not (fault := env.step(numpy.zeros(3)).fault):
    pass
print(fault)
env.close()
"""


def test_its_pictures_reach_an_arm_task_and_their_end_is_a_fault(network):
    simulator = network.simulator("task.pixels=true")
    topics = to_values(read_yaml(MAP))
    actor = network.python(
        *("-c", CAMERAS, EXAMPLES / "sim_reach.yaml", "robot=ros2", f"robot.map={network.write_map(topics)}"),
        *(*OVERRIDES, "task.pixels=true", "task.cameras.side.size=[32,48]", "task.cameras.side.max_age_s=3"),
    )
    actor.wait_until(lambda: "watching" in actor.output, "the first observation")
    picture = np.load(network.folder / "seen.npz")["side"]
    assert picture.shape == (32, 48, 3) and picture.dtype == np.uint8 and picture.std() > 5
    simulator.popen.send_signal(signal.SIGSTOP)
    assert actor.finish() == 0, actor.output
    assert "camera side" in actor.output and "/sim/side/image_raw" in actor.output
