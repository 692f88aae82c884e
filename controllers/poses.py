"""Rigid poses. Quaternions are (w, x, y, z); rotations are rotation vectors, never Euler angles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Pose:
    position: Vector  # (3,) metres
    quaternion: Vector  # (4,) unit length
