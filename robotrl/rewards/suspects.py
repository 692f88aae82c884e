"""Finds episodes that may have fooled the reward: they score high, and look unlike any success."""

import numpy as np
from scipy.spatial import KDTree

from robotrl.core.specs import Array
from robotrl.rewards.frames import Frames
from robotrl.rewards.model import RewardModel

LEAST_SUCCESSES = 3
# A frame scores high from this share of a success's usual score.
HIGH = 0.7
# It is unlike them beyond this many times the distance at which they lie from each other.
MARGIN = 1.5
_GRID = 8


class Suspects:
    def __init__(self, model: RewardModel, successes: Frames) -> None:
        """`successes` has two frames of each."""
        self._model, self._tree = model, None
        # By episode, for those that score high: whether none of those frames is like a success.
        self._unlike: dict[bytes, bool] = {}
        if len(successes) >= 2 * LEAST_SUCCESSES:
            self._tree = KDTree(looks := self._looks(successes))
            # The two nearest are itself and its episode's other frame.
            self._radius = MARGIN * np.quantile(self._tree.query(looks, k=3)[0][:, 2], 0.95)
            self._high = HIGH * np.median(model.scores(successes))

    def __contains__(self, episode: bytes) -> bool:
        return self._unlike.get(episode, False)

    def note(self, episodes: list[bytes], frames: Frames, scores: Array) -> None:
        if self._tree is not None and len(rows := np.flatnonzero(scores > self._high)):
            for row, distance in zip(rows, self._tree.query(self._looks(frames[rows]))[0], strict=True):
                self._unlike[episodes[row]] = (
                    self._unlike.get(episodes[row], True) and distance > self._radius
                )

    def _looks(self, frames: Frames) -> Array:
        """Not the reward's own features, in which whatever fools it looks like a success."""
        parts = [self._model.normaliser.of_array(frames.vectors)] if frames.vectors.size else []
        for images in frames.images.values():
            for axis in (1, 2):
                bands = np.array_split(images, min(_GRID, images.shape[axis]), axis)
                images = np.stack([band.mean(axis) for band in bands], axis)
            parts.append(images.reshape(len(frames), -1) / 32)
        return np.hstack([part / np.sqrt(part.shape[1]) for part in parts])
