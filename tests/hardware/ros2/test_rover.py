"""`task=race` on the car of `robotrl ros2-sim`, behind the guard."""

import numpy as np
import pytest

import robotrl
from robotrl_hardware.ros2.sim_command import ROVER_MAP
from support.commands import TINY, succeed
from support.ros2 import OVERRIDES

ROVER = ("--robot", "ros2", "--enable-motion", f"robot.map={ROVER_MAP}", *OVERRIDES)
ALLOWED = ("robot.limits.speed_m_per_s=3", "robot.limits.speed_rad_per_s=4.5", "robot.slow_episodes=0")


def test_it_drives_into_a_wall_and_frees_itself_while_a_learner_trains(network):
    lap = network.folder / "lap"
    succeed("record", "task=race", "--teleop", "scripted", "--episodes", 1, "--out", lap)
    racing = "task=race", f"demos={lap}"
    too_fast = network.robotrl("actor", *ROVER, *racing)
    assert too_fast.finish() == 2 and "robot.limits.speed_m_per_s" in too_fast.output

    learning = *TINY, "agent.pretrain_updates=1", "agent.update_ratio=0.1", "steps=80"
    learner = network.robotrl("learner", "run=run", f"demos={lap}", *learning)
    network.simulator("task=race")
    (network.folder / "flat_out.py").write_text("def steer(observation):\n    return [0.6, 0.0]\n")
    actor = network.robotrl("actor", *ROVER, *ALLOWED, *racing, "--teleop", "flat_out:steer", "steps=80")
    assert actor.finish() == 0, actor.output
    assert learner.finish() == 0, learner.output

    first, second, *_ = episodes = list(robotrl.open_episodes(network.folder / "run"))
    assert sum(map(len, episodes)) == 80 and first.signals.keys() & {"crash", "stuck"}
    assert first.observations["position"][-1, 0] > 2 and first.observations["front"].std() > 20
    assert first.observations["velocity"][12] == pytest.approx([1.8, 0, 0], abs=0.2)
    assert first.observations["heading"][12] == pytest.approx([1, 0], abs=0.05)
    assert np.linalg.norm(second.observations["position"][0] - first.observations["position"][-1]) > 0.2
    assert "protective_stop" not in [episode.end_reason for episode in episodes]
