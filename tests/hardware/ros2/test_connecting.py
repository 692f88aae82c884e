"""What a user is told when the robot is not what the map says."""

import pytest

from robotrl.config.settings import parse_named
from robotrl.core.errors import UserError
from support.ros2 import EXAMPLES

TASK = {"name": "topics"}
IMU = {"topic": "/imu", "type": "Imu", "fields": ["angular"]}
DRIVE = {
    "follow_s": None,
    "kind": "twist",
    "topic": "/cmd_vel",
    "type": "Twist",
    "max": {"x": 0.2},
    "robot_timeout_s": 0.5,
}


def refusal(network, topics, **settings):
    with pytest.raises(UserError) as error:
        network.build(TASK, {"observations": {"imu": IMU}, "actions": {"drive": DRIVE}, **topics}, **settings)
    return str(error.value)


def test_all_that_is_missing_is_listed_at_once(network, peer, capfd):
    peer.publish("/imu", "sensor_msgs/msg/Imu")
    peer.publish("/base/odom", "nav_msgs/msg/Odometry", {})
    peer.publish("/joint_states", "sensor_msgs/msg/JointState", {"name": ["elbow_joint"], "position": [0.0]})
    joints = {"topic": "/joint_states", "type": "JointState", "joints": ["elbow_joint"]}
    observations = {
        "silent": IMU,
        "misspelt": {"topic": "/bse/odom", "type": "Odometry"},
        "absent": {"topic": "/cmd_vel_echo", "type": "TwistStamped"},
        "misnamed": {**joints, "joints": ["elbow"], "fields": ["position"]},
        "incomplete": joints,
    }
    others = {"reset": {"service": "/reset"}, "success": {"topic": "/won"}}
    message = refusal(network, {"observations": observations, **others}, connect_s=8)
    for expected in (
        "not ready after 8 s (robot.connect_s)",
        "/imu has a publisher, but it is silent",
        "nothing publishes /bse/odom. Did you mean /base/odom?",
        "/joint_states has no joint named 'elbow'. Did you mean elbow_joint?",
        "/joint_states has 0 values of velocity for 1 joints",
        "nothing listens on /cmd_vel. Start its node",
        "nothing publishes /cmd_vel_echo. Start its node",
        "nothing serves /reset",
        "nothing publishes /won",
    ):
        assert expected in message
    assert "Traceback" not in capfd.readouterr().err


def test_a_wrong_type_is_named_beside_the_right_one(network, peer):
    peer.publish("/imu", "sensor_msgs/msg/Imu", {})
    peer.listen("/cmd_vel", "geometry_msgs/msg/Twist")
    peer.serve("/reset", "std_srvs/srv/Empty")
    assert "/imu is published as sensor_msgs/msg/Imu, but the map says nav_msgs/msg/Odometry" in refusal(
        network, {"observations": {"imu": {**IMU, "type": "Odometry"}}}
    )
    assert "is read as geometry_msgs/msg/Twist, but the map says geometry_msgs/msg/TwistStamped" in refusal(
        network, {"actions": {"drive": {**DRIVE, "type": "TwistStamped"}}}
    )
    assert "/reset is a std_srvs/srv/Empty, but the map says std_srvs/srv/Trigger" in refusal(
        network, {"reset": {"service": "/reset"}}
    )


def test_a_missing_rclpy_says_how_to_get_it(tmp_path, monkeypatch, capfd):
    # As after sourcing a ROS that was built for another Python. It also hides any rclpy on this computer.
    (tmp_path / "rclpy.py").write_text("import rclpy_native_part")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    robot = parse_named("robot", {"name": "ros2", "map": str(EXAMPLES / "joint_arm_map.yaml")}, "robot")
    with pytest.raises(
        UserError, match=r"cannot import ROS 2.*rclpy_native_part.*source /opt/ros.*robot.python="
    ):
        parse_named("task", TASK, "task").build(robot)
    assert "Traceback" not in capfd.readouterr().err


WORKSPACE = {"low_m": [0, 0, 0], "high_m": [1, 1, 1], "quaternion": [1, 0, 0, 0], "max_rotation_rad": 0.1}


@pytest.mark.parametrize(
    ("task", "robot", "expected"),
    [
        ({"name": "topics"}, {"name": "sim"}, "Add --robot ros2"),
        ({"name": "reach", "reward": "topic"}, {"name": "sim"}, "needs --robot ros2"),
        ({"name": "topics"}, {}, "needs a map"),
        ({"name": "topics"}, {"map": "absent.yaml"}, "cannot read .*absent.yaml"),
        ({"name": "topics"}, {"map": "sim_map.yaml"}, "needs task.workspace"),
        ({"name": "topics", "workspace": WORKSPACE}, {"map": "rover_map.yaml"}, "bounds only"),
        ({"name": "topics", "pixels": True}, {"map": "joint_arm_map.yaml"}, "has no image"),
        ({"name": "topics"}, {"map": "rover_map.yaml", "limits": {"speed_rad_per_s": 0.5}}, "max.rz is 0.8"),
        ({"name": "reach"}, {"map": "sim_map.yaml"}, "simulator's workspace"),
        ({"name": "reach", "workspace": WORKSPACE}, {"map": "rover_map.yaml"}, "or set task=topics"),
        ({"name": "pick_cube"}, {"map": "sim_map.yaml"}, "only a simulator"),
    ],
)
def test_a_task_that_does_not_fit_is_refused_before_ros_starts(task, robot, expected, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    with pytest.raises(UserError, match=expected):
        parse_named("task", task, "task").build(parse_named("robot", {"name": "ros2", **robot}, "robot"))
