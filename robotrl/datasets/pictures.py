"""Imported pictures. A file states no bounds, so the first picture and its name tell what they are."""

import math

import cv2
import numpy as np

from robotrl.core.pictures import PictureLayout, recognise
from robotrl.core.specs import Array, ObservationSpec


def entry_for(key: str, first: Array, role: str = "policy") -> ObservationSpec:
    dtype = first.dtype.name
    if layout := _layout(key, first):
        return ObservationSpec.of_picture(key, layout, dtype, role)
    return ObservationSpec(key, first.shape, dtype, role)  # type: ignore[arg-type]


def resized(key: str, value: Array, size: tuple[int, int]) -> Array:
    """To that height and width, if it is a picture. Depth is never averaged across an edge."""
    layout = _layout(key, value) or (
        value.dtype == np.uint8 and value.ndim == 3 and PictureLayout("HWC", value.shape)
    )
    if not layout:
        return value
    sides = layout.axes.index("H"), layout.axes.index("W")
    planes = np.moveaxis(value, sides, (0, 1))
    if planes.shape[:2] == size:
        return value
    method = cv2.INTER_NEAREST if layout.depth_mm else cv2.INTER_AREA
    smaller = cv2.resize(planes.reshape(*planes.shape[:2], -1), size[::-1], interpolation=method)
    return np.moveaxis(smaller.reshape(*size, *planes.shape[2:]), (0, 1), sides)


def decoded(file: bytes | Array) -> Array | None:
    """A JPEG, PNG or TIFF in the file's own order of channels, with 16-bit or float depth kept."""
    picture = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if picture is None or picture.ndim == 3:
        return picture
    return picture[..., None].repeat(3 if picture.dtype == np.uint8 else 1, axis=2)


def _layout(key: str, first: Array) -> PictureLayout | None:
    if first.ndim < 2:
        return None
    dtype, is_depth = first.dtype.name, "depth" in key.lower()
    if "float" not in dtype:
        return recognise(first.shape, "uint16" if is_depth and dtype != "uint8" else dtype)
    finite = first[np.isfinite(first)]
    least, most = finite.min(initial=0), finite.max(initial=0)
    if is_depth:
        return recognise(first.shape, dtype, 0, 65535 if most > 100 else math.inf)
    if first.ndim == 2 or least < -1 or most > 255:
        return None
    return recognise(first.shape, dtype, -1 if least < 0 else 0, 255 if most > 1 else 1)
