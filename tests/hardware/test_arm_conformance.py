import contextlib

import pytest

from robotrl_sim.robot import SimRobotSettings
from support.arm_conformance import NEEDS, ArmConformance
from support.franka_standin import StandIn


class TestSimulatedArm(ArmConformance):
    @pytest.fixture
    def robot(self):
        with contextlib.closing(SimRobotSettings().open(NEEDS)) as robot:
            yield robot


class TestFrankaArm(ArmConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def robot(cls):
        with StandIn() as standin, contextlib.closing(standin.open(NEEDS, slow_episodes=0)) as robot:
            yield robot
