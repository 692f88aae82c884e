"""Pictures of a success, and videos of the task, as one camera's frames."""

from pathlib import Path

import av
import cv2
import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, ObservationSpec, TaskSpec
from robotrl.rewards.frames import Frames, Trajectory
from robotrl.rewards.network import ANY_TASK

PICTURES, VIDEOS = (".png", ".jpg", ".jpeg", ".bmp", ".webp"), (".mp4", ".mov", ".avi", ".webm", ".mkv")
VIDEO_FRAMES, MAX_VIDEO_FRAMES = 100, 20_000


def media_in(path: Path) -> list[Path]:
    """The file itself, or those in the folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path] * path.is_file()
    return [file for file in files if file.suffix.lower() in PICTURES + VIDEOS and file.name[0] != "."]


def camera_alone(keys: list[str] | None, size: tuple[int, int]) -> TaskSpec:
    if not keys or len(keys) > 1:
        raise UserError("pictures and videos stand for one camera. Name it, as in --inputs side.")
    return TaskSpec(ANY_TASK, (ObservationSpec(keys[0], (*size, 3), "uint8"),), (-1.0,), (1.0,))


def read_media(path: Path, spec: TaskSpec) -> Trajectory:
    """A picture shows a success, and so does a video's last frame."""
    if len(spec.observations) > 1 or not spec.cameras or spec.cameras[0].shape[2] != 3:
        names = " or ".join(camera.key for camera in spec.cameras) or "a camera of a task with pixels"
        raise UserError(f"{path} stands for one colour camera and nothing else. Give --inputs {names}.")
    camera = spec.cameras[0]
    if path.suffix.lower() in PICTURES:
        if (picture := cv2.imread(str(path))) is None:
            raise UserError(f"{path} is no picture that can be read. Save it again as PNG, or leave it out.")
        frames = [_sized(picture[..., ::-1], camera)]
    else:
        frames = _video(path, camera)
    return Trajectory(
        str(path), Frames.of(spec, [{camera.key: x} for x in frames]), np.array([len(frames) - 1])
    )


def _video(path: Path, camera: ObservationSpec) -> list[Array]:
    frames = []
    try:
        # As a file object, so that its name is never taken for a URL.
        with path.open("rb") as file, av.open(file, "r") as video:
            for frame in video.decode(video=0):
                upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                frames.append(_sized(upright, camera))
                if len(frames) > MAX_VIDEO_FRAMES:
                    raise UserError(f"{path} has over {MAX_VIDEO_FRAMES:,} frames. Cut it to one success.")
    except (av.FFmpegError, OSError, IndexError) as error:
        raise UserError(f"{path} is no video that can be read: {error}. Leave it out.") from None
    if len(frames) < 2:
        raise UserError(f"{path} has fewer than two frames. Leave it out.")
    return [frames[round(index)] for index in np.linspace(0, len(frames) - 1, min(len(frames), VIDEO_FRAMES))]


def _sized(picture: Array, camera: ObservationSpec) -> Array:
    return cv2.resize(np.ascontiguousarray(picture), camera.shape[1::-1], interpolation=cv2.INTER_AREA)
