"""A learner, and `robotrl actor --robot so101 --teleop leader` on buses that lose 5% of their packets."""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from robotrl.config.compose import compose
from robotrl.core.signals import Stop
from robotrl.storage.records import Step
from robotrl.storage.store import EpisodeStore
from robotrl_hardware.so101 import protocol as p
from robotrl_hardware.so101.servos import PARK
from support.commands import NOT_LINUX, ROBOTRL, TINY, Process, free_address, refusal, wait_for
from support.so101 import PATIENT, assert_parked, assert_unharmed, emulated
from support.workbench import OnTerminal

# A home that is next to the parked pose keeps homing and parking short.
HOME = PARK | {"shoulder_lift": -1.5, "elbow_flex": 1.35, "wrist_flex": 1.0}
TASK = ("task=joint_reach", "task.reward=button", "task.rate_hz=30", "task.action=position")
ROOM = dict.fromkeys(HOME, 0.03) | {"shoulder_pan": 0.2}
PAN = np.eye(6)[0]


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("learner"), free_address()
    words = ["--bind", address, "run=run", "checkpoint_interval_s=0.5", "steps=100000", *TINY]
    with Process(folder, "learner", *words) as process:
        process.run, process.address = folder / "run", address
        process.host_folder = os.environ["ROBOTRL_HOME"]
        yield process


@pytest.fixture
def ports(tmp_path, learner, monkeypatch):
    monkeypatch.setenv("ROBOTRL_HOME", learner.host_folder)  # for its keys
    with emulated(tmp_path / "ports", "follower", "leader", noise=0.05) as ports:
        yield ports
    for arm in ports.arms.values():
        assert_unharmed(arm)
        assert arm.record.lost_packets and arm.record.corrupt_packets
    pan = [goal.tick - 2047 for goal in ports.arms["follower"].record.latest_goals if goal.servo == 1]
    assert (max(map(abs, pan)) - 1) * p.RAD_PER_TICK <= ROOM["shoulder_pan"] + 0.02


def actor_words(learner, ports, spool):
    return [
        *("actor", "--robot", "so101", "--teleop", "leader", "--learner", learner.address, "--spool", spool),
        *(f"robot.port={ports.paths['follower']}", f"teleop.port={ports.paths['leader']}"),
        *(f"robot.home.{name}={angle}" for name, angle in HOME.items()),
        *(f"robot.joints.{name}.low={angle - ROOM[name]}" for name, angle in HOME.items()),
        *(f"robot.joints.{name}.high={angle + ROOM[name]}" for name, angle in HOME.items()),
        *(*TASK, "task.episode_steps=9999", *PATIENT, "robot.slow_episodes=0", "teleop.stale_s=5"),
    ]


def stored(learner):
    if not EpisodeStore.exists(learner.run):
        return []
    with EpisodeStore(learner.run) as store:
        return [row.event for row in store.rows() if isinstance(row.event, Step)]


def wait_for_steps(learner, count=5):
    first = len(stored(learner))
    wait_for(lambda: len(stored(learner)) > first + count)


def assert_holds(arm):
    """With its torque on, not straining, and hearing no more goals."""

    def quiet():
        return arm.time_s - arm.record.latest_goals[-1].time_s > 0.7

    wait_for(quiet)
    assert all(arm.torque_on)
    assert all(abs(servo[p.GOAL] - servo[p.POSITION]) * p.RAD_PER_TICK < 0.08 for servo in arm.servos)


def by_hand(ports, name, angles):
    with ports.lock:
        ports.arms[name].hold_by_hand(angles)


def test_it_trains_through_a_lost_leader_a_takeover_an_overload_and_sigkill(
    learner, ports, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", NOT_LINUX)  # for the actor and its guard, as on a laptop
    follower, leader = ports.arms.values()
    with OnTerminal([ROBOTRL, *actor_words(learner, ports, tmp_path / "spool")]) as actor:
        actor.expect("the robot is not armed")
        assert (follower.record.writes, leader.record.writes) == (0, 0)
        actor.type("e")
        wait_for(lambda: len({step.policy_version for step in stored(learner)} - {None}) > 1)
        assert all(leader.torque_on) and not any(step.intervened for step in stored(learner))

        ports.unplug("leader")
        actor.expect("the leader arm is")
        assert_holds(follower)
        writes = follower.record.writes, leader.record.writes
        ports.plug("leader")
        actor.expect("Press enable when it is safe")
        assert (follower.record.writes, leader.record.writes) == writes
        actor.type("e")
        wait_for_steps(learner)

        by_hand(ports, "leader", pushed := leader.angles + 0.5 * PAN)
        wait_for(lambda: stored(learner)[-1].intervened)
        by_hand(ports, "follower", [follower.angles[0], *[np.nan] * 5])
        by_hand(ports, "leader", pushed - np.copysign(0.6, follower.angles[0]) * PAN)
        actor.expect("shoulder_pan servo is overloaded")
        assert_holds(follower)
        by_hand(ports, "follower", None)
        by_hand(ports, "leader", None)
        actor.type("e")
        wait_for_steps(learner)

        assert not follower.record.released_at
        actor.process.kill()
        assert_holds(follower)
        assert not follower.record.released_at
        assert_holds(leader)


@pytest.mark.parametrize("mishap", ["too hot", "unplugged"])
def test_a_hot_follower_parks_and_an_unplugged_one_holds(learner, ports, tmp_path, monkeypatch, mishap):
    follower, leader = ports.arms.values()
    monkeypatch.setattr(sys, "stdin", io.StringIO())

    def befall():
        try:
            wait_for_steps(learner)
        finally:
            if mishap == "unplugged":
                ports.unplug("follower")
            else:
                with ports.lock:
                    follower.servos[1].temperature_c = 63

    with ThreadPoolExecutor() as pool:
        befallen = pool.submit(befall)
        assert mishap in refusal(*actor_words(learner, ports, tmp_path / "spool"), "--enable-motion")
        befallen.result()
    (assert_holds if mishap == "unplugged" else assert_parked)(follower)
    assert_holds(leader)


@pytest.mark.parametrize("ending", ["finished", "stop key", "error", "fault"])
def test_only_work_that_runs_to_its_end_parks(tmp_path, ending):
    with emulated(tmp_path / "ports") as ports, suppress(ZeroDivisionError):
        arm, home = ports.arms["follower"], (f"robot.home.{name}={angle}" for name, angle in HOME.items())
        config = compose([*TASK, "robot=so101", f"robot.port={ports.paths['follower']}", *home, *PATIENT])
        with closing(config.task_settings().build(config.robot_settings())) as env:
            env.interlock.enable()
            env.reset(0)
            if ending == "stop key":
                Stop().set()
            elif ending == "fault":
                env.robot.stop("a camera was lost")
            elif ending == "error":
                raise ZeroDivisionError
    if ending == "finished":
        assert_parked(arm)
    else:
        assert all(arm.torque_on) and arm.angles[:5] == pytest.approx(list(HOME.values()), abs=0.1)
