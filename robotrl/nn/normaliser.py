"""Brings observations of any scale and offset into the range that a network learns from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.batch import sent_ahead
from robotrl.core.specs import Array
from robotrl.nn.moments import Moments, note_plain_sums

# Added to each deviation, so that a rare event is not blown up. Less for an input whose range is small.
FLOOR, FLOOR_SHARE_OF_RANGE = 0.01, 0.25
# With a shared scale, the inputs' mean deviation is added instead: at most this, and this many own ranges.
SHARED_FLOOR, SHARED_FLOOR_RANGES = 0.1, 20
# A range below this, or within this many roundings of its values, is a constant's rounding error.
LEAST_RANGE, ROUNDINGS = 1e-12, 4
# Further than this many deviations from zero, float32 is too coarse, and the origin moves to the mean.
FAR = 1e4
# With no standardising, an input is left alone whose range lies within these, and whose mean within the last.
PLAIN_RANGE, PLAIN_MEAN = (1e-3, 1e3), 1e2
_UNBOUNDED = float(np.finfo(np.float32).max)


class Normaliser(nn.Module):
    """(clamp(x - origin, low, high) - mean) * scale, by all that it has observed. The identity until then.

    The bounds lie one range beyond the values seen, spikes aside. So a spike reaches a network only as a
    large value, and an input that has never varied does not reach it at all.
    """

    origin: Tensor
    low: Tensor
    high: Tensor
    mean: Tensor
    scale: Tensor
    unobserved: Tensor

    def __init__(self, size: int, unscaled: int = 0, echoes: Sequence[int] = ()) -> None:
        """`unscaled` more entries follow the observed ones, and pass through as they are.

        Among those, entries like the observed ones begin at each of `echoes`, and are mapped as they are.
        """
        super().__init__()
        self.size, self.moments = size, Moments(size)
        self._places = [slice(start, start + size) for start in (0, *echoes)]
        for name, value in identity_mapping(size + unscaled).items():
            self.register_buffer(name, value)
        # Its network has been trained on raw inputs whose statistics nobody kept.
        self.register_buffer("unobserved", torch.tensor(False))
        self._unobserved = False
        # An input that barely moves then stays small, and inputs of one unit keep about one scale.
        self.shares_scale = False
        self.may_hold_spikes = False  # its moments were loaded from plain sums
        self.register_load_state_dict_pre_hook(note_plain_sums)

    def observe(self, values: Array, *, standardise: bool = True) -> None:
        """Without `standardise`, it only bounds inputs, and rescales those that are far from unit size."""
        if not values.size or (self._unobserved and not standardise):
            return
        # Without standardising, the mapping follows only the range, which seldom changes.
        if self.moments.add(values) or standardise:
            self.refresh(values.dtype, standardise=standardise)

    def refresh(self, dtype: np.dtype[Any], *, standardise: bool = True) -> None:
        """Sets the mapping from the moments, which are of values of this type."""
        mean, deviation, least, greatest = self.moments.summary()
        span, wide = greatest - least, dtype != np.float32
        rounding = ROUNDINGS * (2.0**-52 if wide else 2.0**-23)
        varies = span > np.maximum(LEAST_RANGE, rounding * np.abs(mean))
        span = span * varies
        floor = np.minimum(FLOOR, FLOOR_SHARE_OF_RANGE * span)
        if self.shares_scale and varies.any():
            shared = min(SHARED_FLOOR, deviation[varies].mean())
            floor = np.maximum(floor, np.minimum(shared, SHARED_FLOOR_RANGES * span))
        deviation = np.where(varies, deviation + floor, 1)
        low, high = np.where(varies, [least - span, greatest + span], mean)
        centre, scale = mean, 1 / deviation
        if not standardise:
            # It sets in by degrees, so that a network's inputs never jump.
            size = np.where(varies, span, 1)
            excess = [PLAIN_RANGE[0] / size, size / PLAIN_RANGE[1], np.abs(mean) / PLAIN_MEAN / size.clip(1)]
            share = np.log10(np.max(excess, axis=0).clip(1, 10))
            scale = scale**share
            centre = mean - (1 - share) * mean / scale
        origin = (mean * (wide & varies & (np.abs(mean) > FAR * deviation))).astype(np.float32)
        table = np.array([origin, low - origin, high - origin, centre - origin, scale])
        table = table.clip(-_UNBOUNDED, _UNBOUNDED).astype(np.float32)
        if self.mean.device.type == "cpu":
            for view, row in zip(self._views, table, strict=True):
                for place in self._places:
                    view[place] = row
        else:
            for buffer, values in zip(
                self._mapping(), sent_ahead(torch.from_numpy(table), self.mean.device), strict=True
            ):
                for place in self._places:
                    buffer[place] = values

    def forward(self, x: Tensor) -> Tensor:
        """`x` is float32 or float64, and the result is float32."""
        return ((x - self.origin).float().clamp(self.low, self.high) - self.mean) * self.scale

    def of_array(self, x: Array) -> Array:
        """`forward` for an array."""
        if self.mean.is_cuda:
            return self(torch.from_numpy(x).to(self.mean.device)).cpu().numpy()
        origin, low, high, mean, scale = self._views
        bounded = np.minimum(np.maximum((x - origin).astype(np.float32, copy=False), low), high)
        return (bounded - mean) * scale

    def bounded(self, observations: Array) -> Array:
        """Within the bounds, in their own units."""
        origin, low, high = (
            part[: self.size].cpu().numpy().astype(observations.dtype) for part in self._mapping()[:3]
        )
        return np.clip(observations, origin + low, origin + high)

    def get_extra_state(self) -> Tensor:
        """The moments stay on the host, so that observing never waits for a GPU."""
        return torch.from_numpy(self.moments.state)

    def set_extra_state(self, state: Tensor) -> None:
        if state.shape != self.moments.state.shape:
            raise RuntimeError(f"these moments are not those of {self.size} inputs")
        self.moments.state[:] = state.cpu().numpy()
        self._unobserved = bool(self.unobserved)

    def _mapping(self) -> tuple[Tensor, ...]:
        return self.origin, self.low, self.high, self.mean, self.scale

    @property
    def _views(self) -> list[Array]:
        return [buffer.numpy() for buffer in self._mapping()]


def identity_mapping(size: int) -> dict[str, Tensor]:
    values = {"origin": 0.0, "low": -_UNBOUNDED, "high": _UNBOUNDED, "mean": 0.0, "scale": 1.0}
    return {name: torch.full((size,), value) for name, value in values.items()}


def fitted_normaliser(values: Array) -> Normaliser:
    normaliser = Normaliser(values.shape[1])
    normaliser.observe(values)
    return normaliser
