"""`run --goal`: from what the user names to a policy that seeks it."""

import dataclasses
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import cv2

from robotrl.core.errors import UserError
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
        if found.keys() & pictures.keys():
            raise UserError(
                "two goals are for one camera. Name each one's camera, as in --goal side=goal.png."
            )
        pictures |= found
    return dataclasses.replace(stored, policy=stored.policy.toward(pictures))


def _picture(path: Path) -> Array:
    picture = cv2.imread(str(path), cv2.IMREAD_COLOR) if path.is_file() else None
    if picture is None:
        raise UserError(f"{path} is no picture. Give --goal a .png or .jpg file, or a recording's folder.")
    return picture[..., ::-1].copy()


def _last_frames(folder: Path, spec: TaskSpec, camera: str) -> dict[str, Array]:
    keys = [camera] if camera else [entry.key for entry in spec.cameras]
    for episode in deque(open_episodes(folder), maxlen=1):
        if all(key in episode.observations for key in keys):
            return {key: episode.observations[key][-1] for key in keys}
    raise UserError(f"{folder} has no episode with {' and '.join(keys)}. Record one with the play's cameras.")
