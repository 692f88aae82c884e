"""Emulated SO-101 arms for tests: on pseudo-terminals in real time, or on a line with a simulated clock."""

from contextlib import closing, contextmanager

import numpy as np

from robotrl.robots import so101
from robotrl.robots.arms import command_values
from robotrl.robots.guard import TICK_S, Guard
from robotrl.robots.limited import LimitedJoints
from robotrl.robots.protocols import Gripper
from robotrl_hardware.so101.driver import So101Driver
from robotrl_hardware.so101.emulator import EmulatedArm
from robotrl_hardware.so101.servos import PARK
from robotrl_hardware.so101.settings import So101Settings
from robotrl_hardware.so101.terminals import EmulatedPorts

HOME, PARKED = np.array(list(so101.HOME.values())), np.array(list(PARK.values()))
# A loaded machine must not look like a lost arm or a dead actor.
PATIENT = (
    "robot.watchdog.stale_s=5",
    "robot.watchdog.silent_s=20",
    "robot.limits.follow_s=20",
    "writer_queue_s=20",
)


@contextmanager
def emulated(folder, *names, **options):
    """`ports.paths[name]` is an arm's port, and `ports.arms[name].record` what it has been through."""
    arms = {name: EmulatedArm(seed=seed, **options) for seed, name in enumerate(names or ["follower"])}
    folder.mkdir(exist_ok=True)
    with closing(EmulatedPorts(arms, folder)) as ports:
        yield ports


def assert_unharmed(arm):
    record = arm.record
    assert (record.goals_out_of_range, record.eeprom_writes, record.cuts) == (0, 0, set())
    assert record.arming_jump_rad < 0.03


def assert_parked(arm):
    assert not any(arm.torque_on)
    np.testing.assert_allclose(arm.record.released_at[-1][:5], PARKED, atol=0.1)


class SimulatedLine:
    """Time passes only while the client waits."""

    name = "the test's line"

    def __init__(self, arm):
        self.arm, self._replies = arm, b""

    def send(self, data):
        self._replies += self.arm.answer(data)

    def receive(self, wait_s):
        if not self._replies and wait_s:
            self.arm.advance(max(wait_s, 1e-6))
        replies, self._replies = self._replies, b""
        return replies

    def now(self):
        return self.arm.time_s

    def close(self):
        pass


class Bench:
    """The real driver and guard, on an emulated arm's clock."""

    def __init__(self, arm=None, region=None, **settings):
        self.arm, settings = arm or EmulatedArm(), So101Settings(slow_episodes=0, **settings)
        line = SimulatedLine(self.arm)
        self.driver = So101Driver(settings, line)
        self.guard = Guard(
            LimitedJoints(self.driver, settings.limits, settings.joints, line, region=region),
            settings,
            0.1,
            line,
        )
        self.guard.sense()

    @property
    def fault(self):
        return self.guard.watchdog.blocked

    def run(self, seconds, target=None, gripper=Gripper.STAY):
        for tick in range(round(seconds / TICK_S)):
            self.arm.advance(TICK_S)
            self.guard.sense()
            if target is not None and tick % 10 == 0:
                self.guard.command(command_values(target, gripper), self.arm.time_s)
            self.guard.advance()
        self.guard.watchdog.hold()
        return self

    def homed(self):
        self.guard.enable()
        return self.run(2.5, HOME)
