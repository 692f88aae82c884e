"""Image topics are read in the actor's process, so these tests run one."""

import cv2
import numpy as np

from support.ros2 import OVERRIDES

IMAGE = "sensor_msgs/msg/Image"
RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
DRIVE = {
    "follow_s": None,
    "kind": "twist",
    "topic": "/cmd_vel",
    "type": "Twist",
    "max": {"x": 0.2},
    "robot_timeout_s": 0.5,
}
ACTOR = """
import contextlib, sys, numpy
from robotrl.config.compose import compose
config = compose(sys.argv[1:])
with contextlib.closing(config.task_settings().build(config.robot_settings())) as env:
    env.interlock.enable()
    numpy.savez("seen.npz", **env.reset(0))
"""


def words(network, **topics):
    path = network.write_map({"actions": {"drive": DRIVE}, **topics})
    return ["robot=ros2", f"robot.map={path}", "task=topics", "task.pixels=true", *OVERRIDES]


def test_padded_and_compressed_pictures_arrive_as_rgb_also_after_pausing_for_a_reset(network, peer):
    rows = np.pad(RGB[..., ::-1].reshape(4, 18), ((0, 0), (0, 2)))
    raw = {"height": 4, "width": 6, "step": 20, "encoding": "bgr8", "data": rows.ravel().tolist()}
    png = {"format": "png", "data": cv2.imencode(".png", RGB[..., ::-1])[1].ravel().tolist()}
    peer.publish("/raw", IMAGE, raw)
    peer.publish("/png", "sensor_msgs/msg/CompressedImage", png, reliable=True)
    peer.listen("/cmd_vel", "geometry_msgs/msg/Twist")
    peer.serve("/reset", answer={"success": True}, delay_s=2.5)
    still = {"frozen_after_s": None, "max_age_s": 2}
    observations = {
        "raw": {"topic": "/raw", "type": "Image", "size": [4, 6], **still},
        "png": {"topic": "/png", "type": "CompressedImage", "crop": [1, 2, 2, 3], "size": [2, 3], **still},
    }
    actor = network.python(
        "-c", ACTOR, *words(network, observations=observations, reset={"service": "/reset"})
    )
    assert actor.finish() == 0, actor.output
    seen = np.load(network.folder / "seen.npz")
    assert (seen["raw"] == RGB).all() and (seen["png"] == RGB[1:3, 2:5]).all()


def test_the_actor_says_that_an_image_topic_has_another_type(network, peer):
    peer.publish("/raw", IMAGE, {})
    peer.listen("/cmd_vel", "geometry_msgs/msg/Twist")
    observations = {"front": {"topic": "/raw", "type": "CompressedImage"}}
    actor = network.robotrl("actor", "--enable-motion", *words(network, observations=observations))
    assert actor.finish() == 2 and "Traceback" not in actor.output
    assert "camera front cannot be used: /raw is published as sensor_msgs/msg/Image" in actor.output
