"""The settings that every camera has."""

from dataclasses import dataclass

from robotrl.config.settings import Positive
from robotrl_hardware.cameras.framing import Crop, Size


@dataclass(frozen=True, kw_only=True)
class CameraSettings:
    crop: Crop | None = None
    size: Size = (128, 128)
    max_age_s: Positive = 0.5
    # Sensor noise makes every live picture differ. None suits a source that has no noise.
    frozen_after_s: Positive | None = 1.0
