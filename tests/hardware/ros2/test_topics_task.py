"""`task=topics` through real rclpy, against a node that plays the robot."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from robotrl.core.errors import UserError
from robotrl.core.protocols import MotionStopped
from support.ros2 import NEWEST_PYTHON, OVERRIDES, PYTHON, wait_for

ODOMETRY, TWIST, BOOL = "nav_msgs/msg/Odometry", "geometry_msgs/msg/Twist", "std_msgs/msg/Bool"
JOINTS, ARRAY = "sensor_msgs/msg/JointState", "std_msgs/msg/Float64MultiArray"
MOVING = {"twist": {"twist": {"linear": {"x": 0.5}}}}
DRIVE = {"kind": "twist", "topic": "/cmd_vel", "type": "Twist", "max": {"x": 0.2, "rz": 0.8}}
# This peer does not obey. test_controllers.py has ones that do.
ROVER = {
    "observations": {"odom": {"topic": "/odom", "type": "Odometry", "fields": ["linear"]}},
    "actions": {"drive": {**DRIVE, "robot_timeout_s": 0.5, "follow_s": None}},
}
TASK = {"name": "topics", "rate_hz": 20, "episode_steps": 10_000}


@pytest.fixture
def rover(peer):
    peer.publish("/odom", ODOMETRY, MOVING)
    peer.listen("/cmd_vel", TWIST)
    return peer


def speeds(peer):
    return [(twist["linear"]["x"], twist["angular"]["z"]) for twist in peer.heard("/cmd_vel")]


def start(env):
    env.interlock.enable()
    return env.reset(0)


def step_until(env, done, action=(1.0, -0.5)):
    return wait_for(lambda: done(result := env.step(np.array(action))) and result, "the step")


def test_a_rover_is_disarmed_then_slow_then_at_full_speed_and_stops_when_it_should(network, rover):
    rover.serve("/reset", answer={"success": True})
    with network.build(TASK, {**ROVER, "reset": {"service": "/reset"}}, slow_episodes=1) as env:
        assert env.spec.action_names == ("x", "rz")
        with pytest.raises(MotionStopped, match="not armed"):
            env.reset(0)
        assert "not armed" in env.step(np.ones(2)).fault
        assert speeds(rover) == [] and rover.heard("/reset") == []

        assert start(env)["odom"].tolist() == [0.5, 0, 0]
        step_until(env, lambda _: (0.1, -0.2) in speeds(rover))
        assert (0.2, -0.4) not in speeds(rover)
        assert env.step(np.array([1.0, -0.5])).executed.tolist() == [0.5, -0.25]
        env.reset(1)
        assert env.step(np.array([1.0, -0.5])).executed is None
        assert len(rover.heard("/reset")) == 2
        step_until(env, lambda _: speeds(rover)[-1] == (0.2, -0.8), action=(7.0, -7.0))

        assert "not finite" in step_until(env, lambda result: result.fault, action=(np.nan, 0)).fault
        wait_for(lambda: speeds(rover)[-1] == (0, 0), "zero velocity")
        start(env)
        step_until(env, lambda _: speeds(rover)[-1] == (0.2, -0.4))
    wait_for(lambda: speeds(rover)[-1] == (0, 0), "zero velocity after closing")
    assert np.isfinite(speeds(rover)).all()


def test_a_topic_that_goes_stale_or_a_controller_that_leaves_is_a_named_fault(network, rover):
    odom = {**ROVER["observations"]["odom"], "max_age_s": 2}
    with network.build(TASK, {**ROVER, "observations": {"odom": odom}}) as env:
        start(env)
        step_until(env, lambda _: (0.2, -0.4) in speeds(rover))
        rover.publish("/odom", ODOMETRY)
        result = step_until(env, lambda result: result.fault)
        assert "/odom is stale" in result.fault and result.truncated and not result.terminated
        wait_for(lambda: speeds(rover)[-1] == (0, 0), "zero velocity")

        rover.publish("/odom", ODOMETRY, {})
        wait_for(lambda: not env.step(np.ones(2)).observation["odom"].any(), "the topic's return")
        assert "/odom is stale" in env.interlock.blocked() and speeds(rover)[-1] == (0, 0)
        start(env)
        rover.remove("/cmd_vel")
        assert step_until(env, lambda result: result.fault).fault == "nothing listens on /cmd_vel"


def test_reward_success_and_failure_come_by_topic(network, rover):
    rover.publish("/reward", "std_msgs/msg/Float32", {"data": -0.25})
    rover.publish("/won", BOOL, reliable=True)
    rover.publish("/lost", BOOL, {"data": False})
    referee = {
        "reward": {"topic": "/reward", "type": "Float32"},
        "success": {"topic": "/won"},
        "failure": {"topic": "/lost"},
    }
    with network.build(TASK, {**ROVER, **referee}) as env:
        start(env)
        result = env.step(np.zeros(2))
        assert (result.reward, result.success, result.terminated) == (-0.25, False, False)

        # One message is enough, even when another takes it back before the next step.
        wait_for(lambda: rover.matched("/won"), "the subscription")
        for called in (True, False):
            rover.publish("/won", BOOL, {"data": called}, once=True)
        assert step_until(env, lambda result: result.terminated).success
        env.reset(1)
        assert not env.step(np.zeros(2)).terminated

        rover.publish("/lost", BOOL, {"data": True})
        assert step_until(env, lambda result: result.terminated).success is False
        env.reset(2)
        rover.remove("/won")
        assert "nothing publishes /won" in step_until(env, lambda result: result.fault).fault


def test_a_reset_may_silence_the_topics_but_not_fail_or_hang(network, rover):
    odom = {**ROVER["observations"]["odom"], "max_age_s": 1.5}
    rover.serve("/reset", answer={"success": True}, delay_s=2.0)
    reset = {"service": "/reset", "timeout_s": 4.5}
    with network.build(TASK, {**ROVER, "observations": {"odom": odom}, "reset": reset}) as env:
        start(env)
        assert env.reset_seconds >= 2 and env.interlock.blocked() is None

        rover.serve("/reset", answer={"success": False, "message": "the tray is missing"})
        with pytest.raises(MotionStopped, match="/reset failed: the tray is missing"):
            env.reset(1)
        rover.serve("/reset", answer={"success": True}, delay_s=60)
        with pytest.raises(MotionStopped, match=r"/reset did not answer in 4\.5 s"):
            start(env)


def test_joint_array_and_gripper_commands_arrive_as_mapped(network, peer):
    peer.publish("/joint_states", JOINTS, {"name": ["b", "a"], "position": [0.98, 0.1]})
    peer.publish("/joint_states", JOINTS, {"name": ["c"], "position": [0.3]}, node="second")
    types = {"/path": "trajectory_msgs/msg/JointTrajectory", "/goal": JOINTS, "/fans": ARRAY, "/hand": ARRAY}
    for topic, type_name in types.items():
        peer.listen(topic, type_name)
    joints = {"kind": "joints", "step": 0.05, "speed_per_s": 0.5, "follow_s": None}
    fans = {"low": [0, -4], "high": [10, 2], "rest": [1, 0], "robot_timeout_s": 1, "follow_s": None}
    observed = {"topic": "/joint_states", "type": "JointState", "fields": ["position"]}
    topics = {
        "observations": {"q": {**observed, "joints": ["a", "b", "c"]}},
        "actions": {
            "arm": {
                **joints,
                "topic": "/path",
                "type": "JointTrajectory",
                "range": {"a": [-1, 1], "b": [0, 1]},
            },
            "head": {**joints, "topic": "/goal", "type": "JointState", "range": {"c": [0, 1]}},
            "fans": {"kind": "array", "topic": "/fans", "type": "Float64MultiArray", **fans},
            "hand": {
                "kind": "gripper",
                "topic": "/hand",
                "type": "Float64MultiArray",
                "open": 7,
                "closed": 2,
            },
        },
    }

    def has(path, goal, fans):
        if not all(heard := [peer.heard(topic) for topic in ("/path", "/goal", "/fans")]):
            return False
        sent = [*heard[0][-1]["points"][0]["positions"], *heard[1][-1]["position"], *heard[2][-1]["data"]]
        return sent == pytest.approx([*path, goal, *fans])

    with network.build(TASK, topics) as env:
        assert env.spec.action_names == ("arm.a", "arm.b", "head.c", "fans.0", "fans.1", "gripper")
        assert env.spec.gripper_entries == (5,)
        assert start(env)["q"] == pytest.approx([0.1, 0.98, 0.3])
        step_until(env, lambda _: has([0.05, 1.0], 0.35, [10, -2]), action=(-1, 1, 1, 1, -0.5, -1))
        env.interlock.hold()
        wait_for(lambda: has([0.05, 1.0], 0.35, [1, 0]), "the hold")
    path = peer.heard("/path")[-1]
    assert path["joint_names"] == ["a", "b"] and path["header"]["stamp"] == {"sec": 0, "nanosec": 0}
    assert peer.heard("/goal")[-1]["name"] == ["c"]
    assert [message["data"] for message in peer.heard("/hand")] == [[2]]


def test_a_push_above_the_limit_stops_a_robot_that_is_not_steered_by_pose(network, rover):
    rover.publish("/wrench", "geometry_msgs/msg/WrenchStamped", {})
    observations = {"tool_wrench": {"topic": "/wrench", "type": "WrenchStamped"}}
    with network.build(TASK, {**ROVER, "observations": observations}) as env:
        start(env)
        assert env.step(np.ones(2)).fault is None
        rover.publish(
            "/wrench", "geometry_msgs/msg/WrenchStamped", {"wrench": {"force": {"x": 30.0, "y": 40.0}}}
        )
        result = step_until(env, lambda result: result.fault)
        assert "reflex: the tool felt 50.0 N" in result.fault
        assert result.protective_stop and result.terminated and not result.truncated and result.reward == 0
        assert result.signals == {"peak_force_n": 50.0}


def test_two_actors_cannot_drive_one_robot(network, rover):
    with network.build(TASK, ROVER) as first, network.build(TASK, ROVER) as second:
        for env in (first, second):
            wait_for(lambda env=env: "another robotrl process" in env.interlock.blocked(), "the rival")
            with pytest.raises(MotionStopped, match="another robotrl process commands /cmd_vel"):
                start(env)


def test_a_rover_gets_zero_velocity_when_its_actor_is_stopped_and_when_it_is_killed(network, rover):
    network.robotrl("learner", "compile=false", "run=run")
    actor = network.robotrl(
        *("actor", "--robot", "ros2", "--enable-motion", f"robot.map={network.write_map(ROVER)}"),
        *("task=topics", "task.episode_steps=9999", *OVERRIDES, "robot.watchdog.silent_s=100"),
    )
    for number in (signal.SIGSTOP, signal.SIGKILL):
        actor.wait_until(lambda: any(last != (0, 0) for last in speeds(rover)[-1:]), "motion")
        actor.popen.send_signal(number)
        wait_for(lambda: speeds(rover)[-1] == (0, 0), "zero velocity")
        actor.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: rover.ends("/cmd_vel")[0] == 0, "the guard's end")
    assert speeds(rover)[-1] == (0, 0)


def test_the_ros_side_runs_under_the_newest_python(network, rover):
    with network.build(TASK, ROVER, python=str(NEWEST_PYTHON)) as env:
        assert start(env)["odom"] == pytest.approx([0.5, 0, 0])
        step_until(env, lambda _: speeds(rover)[-1:] == [(0.2, -0.4)])
        assert relay(NEWEST_PYTHON, network)
    wait_for(lambda: speeds(rover)[-1] == (0, 0), "zero velocity")


def test_ros_python_has_no_robotrl():
    probe = "import importlib.util as u, sys, numpy as n\n"
    probe += "print(u.find_spec('robotrl'), sys.version[:4], n.__version__[0])"
    found = [subprocess.check_output([p, "-I", "-c", probe], text=True) for p in (PYTHON, NEWEST_PYTHON)]
    assert found == ["None 3.10 1\n", "None 3.14 2\n"]


def relay(python, network):
    """The id of the process that speaks to ROS for this network's guard."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_text()
            ours = f"HOME={network.folder}\0" in (process / "environ").read_text()
            if ours and words.startswith(str(python)) and "robotrl_guard_" in words:
                return int(process.name)


def test_commands_that_a_paused_ros_side_missed_are_not_sent_late(network, rover):
    with network.build(TASK, ROVER) as env:
        start(env)
        wait_for(lambda: speeds(rover), "the first stop")
        os.kill(paused := relay(PYTHON, network), signal.SIGSTOP)
        try:
            for _ in range(5):
                env.step(np.ones(2))
            env.interlock.hold()
            wait_for(env.interlock.blocked, "stale topics")
            before = len(speeds(rover))
        finally:
            os.kill(paused, signal.SIGCONT)
        wait_for(lambda: len(speeds(rover)) > before, "the stop")
        assert set(speeds(rover)) == {(0, 0)}


def test_the_end_of_the_ros_side_ends_the_run_with_a_message(network, rover):
    with network.build(TASK, ROVER) as env:
        start(env)
        os.kill(relay(PYTHON, network), signal.SIGKILL)
        assert "speaks to ROS 2 has ended" in step_until(env, lambda result: result.fault).fault
        with pytest.raises(UserError, match="speaks to ROS 2 has ended"):
            env.interlock.blocked()
