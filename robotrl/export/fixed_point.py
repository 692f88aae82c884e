"""An int8 header's arithmetic in numpy, with the same bits. It uses no floating point.

Between layers a value is an int32 with 16 bits of fraction, which saturates at 16,384. Floats enter and leave
through their bits.
"""

import math
from collections.abc import Callable

import numpy as np

from robotrl.core.actions import ActionSpec
from robotrl.core.specs import Array

ONE, LIMIT, INT16_LIMIT = 1 << 16, (1 << 30) - 1, 32767
# tanh from 0 to 6, in steps of 1/32.
TANH_TABLE = np.minimum(np.round(np.tanh(np.arange(193) / 32) * ONE), ONE - 1).astype(np.int64)
READ_SHIFT = 20


def fixed(values: Array) -> Array:
    return saturated(np.round(np.clip(values, -ONE, ONE).astype(np.float64) * ONE))


def saturated(x: Array) -> Array:
    return np.clip(x, -LIMIT, LIMIT).astype(np.int64)


def multiplier(scales: Array | float) -> tuple[Array, int]:
    """int32 numbers and one shift, with number / 2**shift near each of `scales`."""
    shift = min(max(30 - math.frexp(np.max(scales))[1], 0), 62)
    return np.minimum(np.round(np.multiply(scales, 2.0**shift)), LIMIT).astype(np.int32), shift


def read_table(centre: Array, gain: Array, low: Array, high: Array, limit: int) -> Array:
    """For (clamp(x, low, high) - centre) * gain, within `limit`. Each row is: shift, low, high, centre, gain.

    A float first becomes a whole number of units. A unit is a power of two that keeps the bounds in 30 bits.
    """
    centre, gain = centre.astype(np.float64), np.maximum(gain.astype(np.float64), 1e-30)
    low, high = (np.clip(bound, centre - limit / gain, centre + limit / gain) for bound in (low, high))
    furthest = np.abs([low, high, centre]).max(axis=0)
    power = np.minimum(30 - np.frexp(furthest)[1], np.frexp(gain)[1] + 3).clip(-120, 120)
    factor = np.minimum(np.floor(gain * 2.0 ** (READ_SHIFT - power)), LIMIT)
    units = np.trunc(np.array([low, high, centre]) * 2.0**power)
    reach = np.floor(limit * 2.0**READ_SHIFT / np.maximum(factor, 1))
    units[:2] = np.clip(units[:2], units[2] - reach, units[2] + reach)
    return np.column_stack([157 - power, *units, factor]).astype(np.int32)


def read(x: Array, table: Array) -> Array:
    bits, (base, low, high, centre, factor) = _bits(x), table.astype(np.int64).T
    size = ((bits & 0x7FFFFF | 0x800000) << 7) >> np.clip(base - (bits >> 23 & 0xFF), 0, 31)
    return (np.clip(np.where(bits < 0, -size, size), low, high) - centre) * factor >> READ_SHIFT


def write(x: Array, power: Array | int = 16) -> Array:
    """x / 2**power as float32, cut to 24 bits."""
    spare = np.maximum(np.frexp(np.abs(x))[1] - 24, 0)
    return np.ldexp(np.sign(x) * (np.abs(x) >> spare << spare), -np.asarray(power)).astype(np.float32)


def action_table(action: ActionSpec) -> Array:
    """For each entry: a power of two, then in its units the lowest value and the range, choices less one,
    and the step between them."""
    low, high = (bound.astype(np.float64) for bound in action.bounds)
    power = np.minimum(24 - np.frexp(np.maximum(np.abs(low), np.abs(high)))[1], 100)
    low, high = np.ceil(low * 2.0**power), np.floor(high * 2.0**power)
    gaps = np.array([action.discrete.get(entry, 1) - 1 for entry in range(action.size)])
    return np.column_stack([power, low, high - low, gaps, (high - low) // gaps.clip(1)]).astype(np.int32)


def executed_table(action: ActionSpec) -> Array:
    centre, radius = action.centre_and_radius
    return read_table(centre, ONE / np.where(radius > 0, radius, np.inf), *action.bounds, ONE)


def squash(x: Array, table: Array) -> Array:
    (power, low, span, gaps, step), share = table.astype(np.int64).T, tanh(x) + ONE
    choice = (share * gaps + ONE) >> 17
    return write(
        low + np.where(gaps, np.where(choice == gaps, span, choice * step), span * share >> 17), power
    )


def tanh(x: Array) -> Array:
    size = np.abs(x)
    place = np.minimum(size >> 11, len(TANH_TABLE) - 2)
    below, above = TANH_TABLE[place], TANH_TABLE[place + 1]
    return np.sign(x) * np.where(size < 6 * ONE, below + ((above - below) * (size & 2047) >> 11), ONE)


def decay(x: Array) -> Array:
    """exp(-x), for x from 0 up."""
    halvings = np.minimum(x, 11 * ONE) * 5909 >> 12
    part = halvings & 0xFFFF
    loss = part * (45324 - (part * (15149 - (part * 2593 >> 16)) >> 16)) >> 16
    return np.where(x < 11 * ONE, ONE - loss >> (halvings >> 16), 0)


def sigmoid(x: Array) -> Array:
    return tanh(x >> 1) + ONE >> 1


def mish(x: Array) -> Array:
    small = decay(np.abs(x)) >> 2
    square = small * small >> 14
    top = np.where(x < 0, square + 2 * small, 16384 + 2 * small)
    return x * ((top << 15) // (top + 2 * np.where(x < 0, 16384, square))) >> 15


def symlog(x: Array) -> Array:
    shifted = np.abs(x) + ONE
    power = np.frexp(shifted)[1].astype(np.int64) - 17
    part = (shifted >> power) - ONE
    rest = part * (65319 - (part * (30565 - (part * (14323 - (part * 3651 >> 16)) >> 16)) >> 16)) >> 16
    return np.sign(x) * (power * 45426 + rest)


FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x) >> 16,
    "mish": mish,
    "symlog": symlog,
}
OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "+": lambda x, y: saturated(x + y),
    "-": lambda x, y: saturated(x - y),
    "*": lambda x, y: saturated(x * y >> 16),
}


def norm_numbers(size: int, epsilon: float) -> tuple[int, int]:
    """2**30 / size, and epsilon with 32 bits of fraction."""
    return round(2**30 / size), min(round(epsilon * 2**32), LIMIT)


def norm(x: Array, centred: bool, epsilon: float) -> Array:
    share, floor = norm_numbers(x.shape[1], epsilon)
    x = x - (x.sum(axis=1, keepdims=True) * share >> 30) * centred
    # Cut to 15 bits, so that a square fits a word.
    spare = np.maximum(np.frexp(np.abs(x).max(axis=1, keepdims=True))[1] - 15, 0).astype(np.int64)
    variance = (np.square(x >> spare).sum(axis=1, keepdims=True) * share >> 30) + (floor >> spare >> spare)
    return (x >> spare) * (2**31 // np.sqrt(variance + 1).astype(np.int64)) >> 15


def softmax(groups: Array) -> Array:
    """Along the last axis."""
    grown = decay(groups.max(axis=-1, keepdims=True) - groups)
    return (grown << 15) // grown.sum(axis=-1, keepdims=True) << 1


def _bits(x: Array) -> Array:
    return np.ascontiguousarray(x, np.float32).view(np.int32).astype(np.int64)
