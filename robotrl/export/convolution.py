"""What a convolution needs beside its dense layer, in C and with the same bits in numpy."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robotrl.core.specs import Array
from robotrl.export.c_kernel import Kernel, function
from robotrl.export.c_source import float_literal
from robotrl.export.program import Window
from robotrl.nn.encoders.keypoints import LEAST_MASS

# In int8, a pixel counts in these parts of one level.
PIXEL_STEPS = 128
# In integers, a mass has 20 bits of fraction.
_FIXED_LEAST_MASS = round(LEAST_MASS * 2**20)
_LARGEST_RESPONSE = 45 << 12
MOMENT_SUMS = 6


def patches(maps: Array, window: Window) -> Array:
    """(steps, frames, height, width, channels) to a row for each step and place."""
    border = (window.padding, window.padding)
    whole = np.pad(maps, [(0, 0), (0, 0), border, border, (0, 0)])
    views = sliding_window_view(whole, (window.kernel,) * 2, axis=(2, 3))
    views = views[:, :, :: window.stride, :: window.stride].transpose(0, 2, 3, 1, 5, 6, 4)
    return views.reshape(-1, maps.shape[1] * window.size)


@cache
def gather(source: str, integers: bool) -> Kernel:
    """One patch, from a `picture` less a number or a `background`, or from a layer's ring of `rows`."""
    kind, pixel = ("int16_t", f"row[i] * {PIXEL_STEPS}") if integers else ("float", "(float)row[i]")
    value, stored, centre = {
        "rows": ("row[i]", kind, ""),
        "picture": (f"({kind})({pixel} - level)", "uint8_t", f"{kind} level, "),
        "background": (f"({kind})({pixel} - centre[at + i])", "uint8_t", f"const {kind} *centre, "),
    }[source]
    body = f"""
    const int32_t height = shape[0], line = shape[1], channels = shape[2], kernel = shape[3], ring = shape[4];
    const int32_t first = left * channels, last = first + kernel * channels;
    int32_t y, i, slot = top < 0 ? 0 : top % ring;
    for (y = top; y < top + kernel; y++) {{
        i = first;
        if (y >= 0 && y < height) {{
            const int32_t at = slot * line, stop = last < line ? last : line;
            const {stored} *const row = x + at;
            for (; i < 0; i++) *out++ = 0;
            for (; i < stop; i++) *out++ = {value};
            slot = slot + 1 == ring ? 0 : slot + 1;
        }}
        for (; i < last; i++) *out++ = 0;
    }}"""
    parameters = f"const {stored} *x, {centre}const int32_t *shape, int top, int left, {kind} *out"
    return function(f"gather_{source}", parameters, body, 288)


def places(side: int, integers: bool) -> Array:
    """From -1 to 1. As integers they have 14 bits of fraction."""
    spread = np.linspace(-1, 1, side)
    return np.round(spread * 2**14).astype(np.int32) if integers else spread.astype(np.float32)


def moments(responses: Array) -> Array:
    """(steps, height, width, channels) to each channel's mean x, y, xx, xy and yy."""
    integers = responses.dtype != np.float32
    y, x = places(responses.shape[1], integers)[:, None, None], places(responses.shape[2], integers)[:, None]

    def times(a: Array, b: Array) -> Array:
        return a * b >> 14 if integers else a * b

    if integers:
        mass = np.square(np.clip(responses >> 4, -_LARGEST_RESPONSE, _LARGEST_RESPONSE)) >> 4
    else:
        mass = responses * responses
    across, down = times(mass, x), times(mass, y)
    terms = np.concatenate([mass, across, down, times(across, x), times(across, y), times(down, y)], axis=-1)
    sums = np.cumsum(terms.reshape(len(terms), -1, terms.shape[-1]), axis=1)[:, -1]
    mass, sums = np.tile(sums[:, : responses.shape[-1]], 5), sums[:, responses.shape[-1] :]
    if integers:
        return np.sign(sums) * ((np.abs(sums) << 14) // ((mass + _FIXED_LEAST_MASS) >> 2))
    return sums / (mass + np.float32(LEAST_MASS))


@cache
def moment_kernels(integers: bool) -> tuple[Kernel, Kernel, Kernel]:
    """To clear the sums, to add one place's responses, and to turn the sums into means."""
    kind, total, shift = ("int32_t", "int64_t", " >> 14") if integers else ("float", "float", "")
    mass, mean = "x[i] * x[i]", f"sums[size + i] / (sums[i % size] + {float_literal(LEAST_MASS)})"
    if integers:
        most = f"{_LARGEST_RESPONSE << 4}L"
        size = f"((x[i] < -{most} || x[i] > {most} ? {most} : x[i]) >> 4)"
        mass = f"(int64_t){size}\n            * {size} >> 4"
        mean = f"(int32_t)(sums[size + i] * 16384 / ((sums[i % size] + {_FIXED_LEAST_MASS}) >> 2))"
    add = f"""
    int i;
    for (i = 0; i < size; i++) {{
        const {total} mass = {mass};
        const {total} across = mass * *u{shift}, down = mass * *v{shift};
        sums[i] += mass, sums[size + i] += across, sums[2 * size + i] += down;
        sums[3 * size + i] += across * *u{shift};
        sums[4 * size + i] += across * *v{shift};
        sums[5 * size + i] += down * *v{shift};
    }}"""
    loop = "    int i;\n    for (i = 0; i < {} * size; i++) {};"
    return (
        function("clear_sums", f"{total} *sums, int size", loop.format(MOMENT_SUMS, "sums[i] = 0"), 64),
        function(
            "add_moments",
            f"const {kind} *x, const {kind} *u, const {kind} *v, {total} *sums, int size",
            add,
            512,
        ),
        # In integers, most of it is the compiler's long division.
        function(
            "means",
            f"const {total} *sums, {kind} *out, int size",
            loop.format(MOMENT_SUMS - 1, f"out[i] = {mean}"),
            1152 if integers else 112,
        ),
    )
