"""`run --goal`: from what the user names to a policy that seeks it."""

import dataclasses
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import cv2

from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.specs import Array, TaskSpec
from robotrl.policies.folder import StoredPolicy
from robotrl.storage.episodes import open_episodes


def toward_goal(stored: StoredPolicy, words: Sequence[str]) -> StoredPolicy:
    """Each word is a picture's file, CAMERA=FILE, or a recording whose last frames show the goal."""
    spec = stored.description.spec
    pictures: dict[str, Array] = {}
    for word in words:
        camera, _, name = word.partition("=") if "=" in word and not Path(word).exists() else ("", "", word)
        path = Path(name).expanduser()
        found = _last_frames(path, spec, camera) if path.is_dir() else {camera: _picture(path)}
        if twice := found.keys() & pictures.keys():
            raise UserError(
                f"two goals are for {min(twice) or 'the same camera'}. Give each its own camera, as in "
                "--goal side=goal.png. A recording that has none counts for all cameras."
            )
        pictures |= found
    policy = stored.policy.toward(pictures)
    log.info(policy.summary())
    return dataclasses.replace(stored, policy=policy)


def _picture(path: Path) -> Array:
    picture = cv2.imread(str(path), cv2.IMREAD_COLOR) if path.is_file() else None
    if picture is None:
        fault = "is no picture" if path.exists() else "does not exist"
        raise UserError(f"{path} {fault}. Give --goal a .png or .jpg file, or a recording's folder.")
    return picture[..., ::-1].copy()


def _last_frames(folder: Path, spec: TaskSpec, camera: str) -> dict[str, Array]:
    keys = [camera] if camera else [entry.key for entry in spec.cameras]
    for episode in deque(open_episodes(folder), maxlen=1):
        if all(key in episode.observations for key in keys):
            return {key: episode.observations[key][-1] for key in keys}
    raise UserError(f"{folder} has no episode with {' and '.join(keys)}. Record one with the play's cameras.")
