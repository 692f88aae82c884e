"""`robotrl calibrate` as a process on a pseudo-terminal, and the commands that use its file."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

import robotrl
from robotrl.cli.main import main
from robotrl.config.compose import calibration_file, compose
from robotrl_hardware.cameras import open_cameras
from support import ros2
from support.workbench import DOWN, PATIENCE_S, ROBOTRL, OnTerminal, video_camera

GOAL, RESET, LOW, HIGH = (0.5, 0.05, 0.25), (0.5, 0.0, 0.3), (0.4, -0.1, 0.2), (0.6, 0.1, 0.4)
TURNED = (0.0, 0.995, 0.0998, 0.0)  # by 0.2 rad from DOWN


def calibrate(*words):
    return OnTerminal([ROBOTRL, "calibrate", "--json", *words])


def shown(position):
    return "tool at x {:.3f}  y {:.3f}  z {:.3f}".format(*position)


def capture(terminal, arm, position, quaternion=DOWN):
    arm.set(pose=[position, quaternion])
    terminal.expect(shown(position))
    terminal.press("e", f"at {list(position)}")


def test_a_guided_arm_gives_a_task_that_records_on_the_same_robot(arm, tmp_path):
    camera, picture = video_camera(tmp_path / "view.avi", crop=["8", 16.0, 32, 40], size=[16, 20])
    out = tmp_path / "tâche de José" / "peg in.yaml"
    out.parent.mkdir()
    earlier = "robot: {name: guided, slow_episodes: 0, limits: {step_m: 3e-2}}\n" + yaml.safe_dump(
        {"task": {"name": "reach", "cameras": {"wrist": camera}}}
    )
    out.write_text(earlier)
    with calibrate(*arm.words, "--config", out, "--out", out) as terminal:
        terminal.expect("Goal:")
        arm.set(fault="a joint is at its limit")
        terminal.expect("a joint is at its limit")
        terminal.press("e", "nothing was captured")
        terminal.press("\x1b", "stopped, with no task written")
        assert terminal.finish() == (1, {"ok": False}) and out.read_text() == earlier

    arm.set()
    with calibrate(*arm.words, "--config", out, "--out", out) as terminal:
        terminal.expect("Goal:")
        capture(terminal, arm, (0.5, 0.15, 0.25))
        capture(terminal, arm, (0.5, 0.0, 0.39))
        capture(terminal, arm, LOW, TURNED)
        capture(terminal, arm, (0.9, 0.9, 0.9))
        terminal.press("\x7f", "dropped corner 2")
        capture(terminal, arm, HIGH)
        terminal.press("y", "a reset could leave the workspace, by 10.0 mm above its highest z")
        terminal.expect("the goal is outside the workspace, by 50.0 mm above its highest y")
        assert out.read_text() == earlier and not calibration_file().exists()
        capture(terminal, arm, GOAL)
        capture(terminal, arm, RESET)
        terminal.expect("2 are kept")
        terminal.type("y")
        status, result = terminal.finish()
    assert status == 0 and set(arm.names()) == {"close"}
    assert Path(result["backup"]).read_text() == earlier and not list(out.parent.glob("*.unfinished"))

    written = compose([f"robot.folder={arm.folder}"], out)
    task = written.task_settings()
    assert (task.goal.position_m, task.goal.quaternion, task.reset_pose.position_m) == (GOAL, None, RESET)
    assert (task.workspace.low_m, task.workspace.high_m, task.workspace.quaternion) == (LOW, HIGH, DOWN)
    assert task.workspace.max_rotation_rad == pytest.approx(0.2, abs=0.002)
    assert written.robot_settings().limits.step_m == 0.03
    assert compose(calibrated_task=True).task_settings() == task
    assert compose(calibrated_task=True).name("robot") == "sim"

    crop, whole = (
        cv2.imdecode(np.fromfile(out.parent / "peg in-crops" / name, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        for name in ("wrist-goal.png", "wrist-goal-whole.png")
    )
    with closing(open_cameras(task.cameras)["wrist"]) as opened:
        assert crop.shape == (16, 20, 3) and (crop == opened.read().image).all()
    rows, columns = np.nonzero((whole != picture).any(axis=2))
    assert (rows.min(), columns.min(), rows.max(), columns.max()) == (8, 16, 39, 55)
    assert (whole[9:39, 17:55] == picture[9:39, 17:55]).all()

    arm.set()
    words = ["--teleop", "scripted", "--enable-motion", "--episodes", "1", "--out", "demos", "--json"]
    done = subprocess.run([ROBOTRL, "record", *arm.words, *words], capture_output=True, timeout=PATIENCE_S)
    assert done.returncode == 0 and json.loads(done.stdout)["successful_episodes"] == 1, done.stderr
    (episode,) = robotrl.open_episodes("demos")
    assert episode.rewards[-1] == 1
    assert np.linalg.norm(episode.observations["tool_position"][-1] - GOAL) <= task.tolerance_m


def test_captures_outlive_a_lost_robot_and_a_signal(arm):
    words = [*arm.words, "task.reward=button", "task.rotation=true"]
    with calibrate(*words) as terminal:
        terminal.expect("Reset pose:")
        capture(terminal, arm, RESET, TURNED)
        capture(terminal, arm, LOW)
        arm.set(error="the cable is out")
        assert terminal.finish() == (2, {"error": "the cable is out"})
        assert "Goal" not in terminal.screen and "The captures are kept in" in terminal.screen
    arm.set()
    with calibrate(*words) as terminal:
        terminal.expect(f"to keep {list(RESET)}")
        terminal.press("y", "1 are kept")
        capture(terminal, arm, HIGH, TURNED)
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.finish()[0] == 130
    with calibrate(*words) as terminal:
        terminal.expect("Reset pose:")
        terminal.press("y", "2 are kept")
        terminal.type("y")
        assert terminal.finish()[0] == 0
    task = compose([], "task.yaml").task_settings()
    assert (task.reward, task.goal, task.workspace.low_m, task.workspace.high_m) == (
        "button",
        None,
        LOW,
        HIGH,
    )
    assert task.workspace.max_rotation_rad == pytest.approx(0.1, abs=0.003)


def test_a_rehearsal_jogs_the_simulator_and_never_becomes_the_hosts_task(tmp_path):
    def jog(terminal, **goals):
        # Keys that arrive late only carry the corner further out.
        for key, passing in goals.items():
            terminal.expect(passing, typing=key)
        terminal.press("e", "captured")

    with calibrate("--out", tmp_path / "task.yaml", "task.tolerance_m=0.01") as terminal:
        terminal.expect("Goal:")
        terminal.press("y", "Reset pose:")
        terminal.press("e", "Corners:")
        jog(terminal, s="x 0.46", d="y -0.03", f="z 0.12")
        jog(terminal, w="x 0.53", a="y 0.03", r="z 0.18")
        terminal.type("y")
        status, result = terminal.finish()
    assert (status, result["default_task"]) == (0, None) and not calibration_file().exists()
    task = compose([], tmp_path / "task.yaml").task_settings()
    assert task.goal is None and task.reset_pose.position_m == pytest.approx((0.5, 0, 0.156), abs=0.002)
    assert not task.needs("reach").calibrated
    assert task.workspace.low_m[1] < -0.029 and task.workspace.high_m[1] > 0.029


def test_a_ros2_arm_is_calibrated_with_no_publisher(tmp_path):
    def guide(terminal, position):
        pose = {"position": dict(zip("xyz", position, strict=True)), "orientation": {"x": 1.0, "w": 0.0}}
        peer.publish("/pose", "geometry_msgs/msg/PoseStamped", {"pose": pose})
        terminal.expect(shown(position))
        terminal.press("e", "captured")

    topics = {
        "observations": {"tool_pose": {"topic": "/pose", "type": "PoseStamped"}},
        "actions": {"tool": {"kind": "pose", "topic": "/target"}},
        "success": {"topic": "/done"},
    }
    with closing(ros2.Network(tmp_path)) as network:
        peer = network.peer()
        words = ["--robot", "ros2", f"robot.map={network.write_map(topics)}", *ros2.OVERRIDES, "--json"]
        command = ["-P", "-m", "robotrl", "calibrate", *words, "task.reward=topic"]
        # Meanwhile `sys.executable` starts in the namespace.
        with network.guards(), OnTerminal([sys.executable, *command], cwd=tmp_path) as terminal:
            for position in (RESET, LOW, HIGH):
                guide(terminal, position)
            assert peer.ends("/target") == [0, 0]
            terminal.type("y")
            assert terminal.finish()[0] == 0
    task = compose([], tmp_path / "task.yaml").task_settings()
    assert (task.reward, task.reset_pose.position_m, task.workspace.high_m) == ("topic", RESET, HIGH)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "."], "is not a file"),
        (["--out", "arm/troubles/task.yaml"], "cannot write"),
        (["--teleop", "scripted"], "needs a person's button"),
        (["task=gym", "task.id=Pendulum-v1"], "no workspace to calibrate"),
        (["task=pick_cube"], "only a simulator can"),
        (["task.reward=topic"], "needs --robot ros2"),
        (["task.tolerence_m=1"], "Did you mean tolerance_m"),
        (["task.goal.position_m=[1,2]"], "task.goal.position_m needs 3 values"),
        ([], "needs a terminal"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_robot_opens(arm, capsys, words, message):
    assert main(["calibrate", *arm.words, *words]) == 2
    assert message in capsys.readouterr().err and not (arm.folder / "calls").exists()
