"""The pairs of clips that the page asks about."""

from typing import Any, Protocol

import numpy as np

from robotrl.core.pictures import side_by_side
from robotrl.core.specs import Observation, TaskSpec

SHOWN_VALUES = 12  # observations, and numbers of each


class Asker(Protocol):
    @property
    def answered(self) -> int: ...

    def current(self) -> str | None:
        """The id of the question to show."""

    def clips(self, question: str) -> list[list[Observation]] | None: ...

    def answer(self, question: str, first: float) -> bool: ...


def shown_values(spec: TaskSpec, observation: Observation) -> dict[str, list[float]]:
    return {
        e.key: observation[e.key].ravel()[:SHOWN_VALUES].astype(float).tolist()
        for e in spec.vectors("policy")[:SHOWN_VALUES]
        if e.key in observation
    }


def describe_clips(spec: TaskSpec, clips: list[list[Observation]]) -> dict[str, Any]:
    pictured = any(entry.is_image for entry in spec.observations)
    values = [] if pictured else [[shown_values(spec, seen) for seen in clip] for clip in clips]
    return {"steps": len(clips[0]), "pictured": pictured, "values": values}


def clip_sheet(spec: TaskSpec, clip: list[Observation]) -> bytes | None:
    """A PNG with a row for each step. It has the pictures that are only logged too."""
    import cv2

    if not (keys := [entry.key for entry in spec.observations if entry.is_image]):
        return None
    sheet = np.vstack([side_by_side([seen[key] for key in keys]) for seen in clip])
    return cv2.imencode(".png", sheet[..., ::-1])[1].tobytes()
