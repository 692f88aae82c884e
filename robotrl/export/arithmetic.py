"""The header's functions in numpy, operation for operation, so that both give the same bits.

A C library's exp or tanh differs from one platform to the next in the last place. These use only what
IEEE 754 rounds exactly.
"""

from collections.abc import Callable

import numpy as np

from robotrl.core.specs import Array

# Beyond this every function below has saturated, and the square of the result still fits a float.
EXP_LIMIT = 40.0
# Adding 1.5 * 2**23 rounds to a whole number, which is then in the float's low bits.
ROUNDER = 12582912.0
LN2, LOG2_E = 0.6931471805599453, 1.4426950408889634
# ln 2 in two parts, the first so short that its multiples are exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469057e-4
# Taylor's series, highest power first: of exp(r), and of 2 atanh(s) / s in s squared.
EXP_SERIES = (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0)
LOG_SERIES = (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0)
# tanh(x) / x as a ratio of two series in x squared, fitted within 7e-9 up to 8, from where it is 1.
TANH_SERIES = (
    (1.52924432e-08, 2.19391119e-05, 0.00357431258, 0.134467947, 1.0),
    (8.54768727e-07, 0.000341571739, 0.026174801, 0.46780124, 1.0),
)
TANH_LIMIT, TANH_LIMIT_BITS = 8.0, 0x41000000
SQRT_HALF_BITS = 0x3F3504F3


def total(x: Array) -> Array:
    """Along the last axis from first to last, where np.sum would add in pairs."""
    return np.cumsum(x, axis=-1)[..., -1:]


def exp(x: Array) -> Array:
    x = np.clip(x, -EXP_LIMIT, EXP_LIMIT)
    power = ((x * LOG2_E + ROUNDER).view(np.int32) + 127) & 0xFF
    whole = (power - 127).astype(np.float32)
    return _series(EXP_SERIES, x - whole * LN2_HIGH - whole * LN2_LOW) * (power << 23).view(np.float32)


def symlog(x: Array) -> Array:
    bits = (np.abs(x) + 1).view(np.int32)
    power = (bits - SQRT_HALF_BITS) >> 23
    mantissa = (bits - (power << 23)).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    size = ratio * _series(LOG_SERIES, ratio * ratio) + power.astype(np.float32) * LN2
    return np.where(x < 0, -size, size)


def relu(x: Array) -> Array:
    return (x + np.abs(x)) * 0.5


def tanh(x: Array) -> Array:
    top, bottom = (_series(series, x * x) for series in TANH_SERIES)
    return np.where(np.abs(x) > TANH_LIMIT, np.sign(x), x * top / bottom)


def mish(x: Array) -> Array:
    grown = exp(x)
    square = grown * (grown + 2)
    return x * (square / (square + 2))


FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "tanh": tanh,
    "sigmoid": lambda x: 1 / (exp(-x) + 1),
    "silu": lambda x: x / (exp(-x) + 1),
    "mish": mish,
    "symlog": symlog,
}


def _series(coefficients: tuple[float, ...], x: Array) -> Array:
    result = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result
