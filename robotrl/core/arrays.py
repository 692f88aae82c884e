"""Takes in a user's arrays without a cast or a reshape that would change their meaning."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Misfit(ValueError):
    def __init__(self, found: str, cure: str) -> None:
        super().__init__(f"got {found}: {cure}")
        self.found, self.cure = found, cure


def exact_array(value: Any, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """A copy. Floats may be rounded, and axes of length 1 may come or go."""
    try:
        given = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        found = "nothing" if value is None else type(value).__name__
        raise Misfit(found, "give numbers")
    if given.shape != shape and given.squeeze().shape != tuple(n for n in shape if n != 1):
        channels_first = len(shape) == 3 and given.shape[-3:] == (shape[2], *shape[:2])
        cure = (
            "put the channels last, with np.moveaxis(picture, -3, -1)"
            if channels_first
            else "give that shape"
        )
        raise Misfit(f"{type(value).__name__}{list(given.shape)}", cure)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = given.astype(dtype)
    if converted.dtype != given.dtype and converted.dtype.kind != "f":
        is_picture = dtype == "uint8" and len(shape) == 3
        # A picture of only 0.0 and 1.0 would survive the cast, and be black.
        if is_picture and given.dtype.kind == "f" and 0 < given.max() <= 1:
            raise Misfit("a picture of floats up to 1", "give (255 * picture).round().astype(np.uint8)")
        if (changed := converted != given).any():
            raise Misfit(f"the value {given[changed][0]:g}", f"give whole numbers that {dtype} can hold")
    return converted.reshape(shape)
