"""Pictures in any usual layout become one: uint8, height by width by channels, with stacked frames among
the channels. Depth becomes three channels that a network can read, and from which it comes back exactly."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# T is time, in a stack of frames. A stack of grey frames is CHW.
Axes = Literal["HW", "HWC", "CHW", "THWC", "TCHW"]
_COLOURS, _MOST_CHANNELS, _LEAST_SIDE = (1, 3, 4), 16, 16
# The picture's units in each of depth's: millimetres stay, and floats are metres.
_PER_METRE = 1000.0


@dataclass(frozen=True)
class PictureLayout:
    """How its source gives a picture."""

    axes: Axes
    shape: tuple[int, ...]
    # The values that become 0 and 255.
    low: float = 0.0
    high: float = 255.0
    # For depth, the millimetres in each of its units.
    depth_mm: float | None = None

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.axes) or not self.low < self.high:
            raise ValueError(f"a picture of shape {list(self.shape)} cannot have the axes {self.axes}")

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        return sizes["H"], sizes["W"], sizes.get("T", 1) * sizes.get("C", 1) * (3 if self.depth_mm else 1)

    @property
    def is_plain(self) -> bool:
        return self == PictureLayout("HWC", self.shape) if len(self.shape) == 3 else False

    def stored(self, picture: Array) -> Array:
        order = [self.axes.index(axis) for axis in "HWTC" if axis in self.axes]
        values = picture.reshape(self.shape).transpose(order).reshape(*self.stored_shape[:2], -1)
        if self.depth_mm:
            whole = values.dtype.kind in "iu"  # then it is millimetres
            return encode_depth(values * (1.0 if whole else self.depth_mm))
        if values.dtype == np.uint8 and (self.low, self.high) == (0, 255):
            return np.array(values, order="C")
        levels = (values.astype(np.float32) - self.low) * (255 / (self.high - self.low))
        # A NaN fails this too.
        if not (levels.min() > -2 and levels.max() < 257):
            found = f"{values.min():g} to {values.max():g}"
            raise ValueError(f"a picture runs from {found}, and not {self.low:g} to {self.high:g}")
        return levels.round().clip(0, 255).astype(np.uint8, order="C")

    def __str__(self) -> str:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        frames = f", {sizes['T']} frames" if "T" in sizes else ""
        frames += f", {sizes['C']} channels" if sizes.get("C", 1) not in (1, 3) else ""
        unit = "metres" if self.depth_mm == _PER_METRE else "millimetres"
        values = f"depth in {unit}" if self.depth_mm else f"values {self.low:g} to {self.high:g}"
        return f"a picture, {self.axes}: {sizes['H']} high, {sizes['W']} wide{frames}, {values}"


def recognise(
    shape: tuple[int, ...], dtype: str, low: float = -math.inf, high: float = math.inf
) -> PictureLayout | None:
    """None for an array of plain numbers. `low` and `high` are its bounds, where it has any."""
    axes = _axes(shape, dtype)
    if axes is None or dtype == "bool":
        return None
    if axes == "HW" and dtype not in ("uint8", "uint16"):
        # It could as well be a stack of states, or a table.
        bounded = (low, high) in ((0, 1), (0, 255))
        if "float" not in dtype or not (bounded or (low >= 0 and min(shape) >= 2 * _LEAST_SIDE)):
            return None
    if "int" in dtype and dtype not in ("uint8", "uint16") and (low, high) != (0, 255):
        return None
    return with_axes(axes, shape, dtype, low, high)


def with_axes(axes: Axes, shape: tuple[int, ...], dtype: str, low: float, high: float) -> PictureLayout:
    channels = dict(zip(axes, shape, strict=False)).get("C", 1)
    grey = channels == 1 or (axes == "CHW" and channels != 3)
    if dtype == "uint8":
        return PictureLayout(axes, shape)
    if grey and (dtype == "uint16" or ("float" in dtype and high not in (1, 255))):
        return PictureLayout(
            axes, shape, depth_mm=1.0 if dtype == "uint16" or 100 < high < 1e6 else _PER_METRE
        )
    if math.isfinite(high - low):
        return PictureLayout(axes, shape, float(low), float(high))
    return PictureLayout(axes, shape, 0.0, 65535.0 if dtype == "uint16" else 1.0)


def encode_depth(millimetres: Array) -> Array:
    """For each channel, three: the high byte, the low byte running up and down in turn, and the logarithm.

    No channel jumps where depth does not. What is not finite is 0, as a sensor marks no reading.
    """
    depth = np.nan_to_num(millimetres, nan=0, posinf=0, neginf=0).round().clip(0, 65535).astype(np.uint16)
    high, low = depth >> 8, depth & 255
    parts = [high, np.where(high & 1, 255 - low, low), np.log2(1.0 + depth) * 15.9]
    return np.stack(parts, axis=-1).astype(np.uint8).reshape(*depth.shape[:-1], -1)


def decode_depth(pictures: Array) -> Array:
    """Millimetres as uint16, with a third of the channels."""
    high, folded = pictures[..., 0::3].astype(np.uint16), pictures[..., 1::3]
    depth: Array = high << 8 | np.where(high & 1, 255 - folded, folded)
    return depth


def _axes(shape: tuple[int, ...], dtype: str) -> Axes | None:
    def are_sides(sides: tuple[int, ...], least: int = _LEAST_SIDE) -> bool:
        return min(sides) >= least

    match shape:
        case (_, _) if are_sides(shape):
            return "HW"
        case (*sides, last) if len(sides) == 2 and last in _COLOURS and dtype in ("uint8", "uint16"):
            return "HWC" if are_sides(shape[:2], _LEAST_SIDE // 2) else None
        case (first, _, last) if last <= min(first, _MOST_CHANNELS) and are_sides(shape[:2]):
            return "HWC"
        case (first, _, _) if first <= _MOST_CHANNELS and are_sides(shape[1:]):
            return "CHW"
        case (_, _, _, last) if last in _COLOURS and are_sides(shape[1:3]):
            return "THWC"
        case (_, second, _, _) if second in _COLOURS and are_sides(shape[2:]):
            return "TCHW"
    return None


def side_by_side(frames: list[Array]) -> Array:
    """Cameras' stored frames as one RGB picture."""
    height = max(map(len, frames))
    coloured = [x[..., :3] if x.shape[2] >= 3 else x[..., :1].repeat(3, axis=2) for x in frames]
    return np.hstack([np.pad(x, ((0, height - len(x)), (0, 0), (0, 0))) for x in coloured])
