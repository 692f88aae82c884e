"""An int8 header's C functions between its layers. `fixed_point.py` mirrors them to the bit."""

import textwrap
from functools import cache

from robotrl.export.c_kernel import BITS, Kernel, choose, each, function
from robotrl.export.fixed_point import LIMIT, READ_SHIFT, TANH_TABLE


def _scalar(name: str, body: str, *needs: Kernel, parameters: str = "int32_t x", note: str = "") -> Kernel:
    return function(name, parameters, body, 0, *needs, result="int32_t", note=note)


def _each(name: str, expression: str, code_bytes: int, *needs: Kernel, operands: str = "") -> Kernel:
    return each(name, expression, code_bytes, *needs, operands=operands, kind="int32_t")


SATURATED = _scalar(
    "saturated",
    f"    return (int32_t)(x < -{LIMIT}L ? -{LIMIT}L : (x > {LIMIT}L ? {LIMIT}L : x));",
    parameters="int64_t x",
    note="Values are fixed point, with 16 bits of fraction.",
)
_LEADING_ZEROS = _scalar(
    "leading_zeros",
    """
#if defined(__GNUC__) && __SIZEOF_INT__ == 4
    return __builtin_clz(x);
#else
    int32_t count = 0;
    for (; !(x >> 31); x <<= 1) count++;
    return count;
#endif""",
    parameters="uint32_t x",
)
_FLOAT = _scalar(
    "float_bits",
    """
    const uint32_t size = (uint32_t)(x < 0 ? -x : x);
    const int32_t zeros = size ? ${p}_leading_zeros(size) : 0;
    const uint32_t bits = ((uint32_t)(157 - zeros - power) << 23) + (size << zeros >> 8);
    return size ? (int32_t)(bits | ((uint32_t)x & 0x80000000u)) : 0;""",
    _LEADING_ZEROS,
    parameters="int32_t x, int32_t power",
    note="Of x / 2^power.",
)
WRITE = function(
    "write",
    "const int32_t *x, float *out, int size",
    """
    int i;
    for (i = 0; i < size; i++) {
        const int32_t bits = ${p}_float_bits(x[i], 16);
        ${P}_MEMCPY(&out[i], &bits, sizeof bits);
    }""",
    112,
    _FLOAT,
)


@cache
def read(kind: str) -> Kernel:
    body = f"""
    const float *const end = x + size;
    do {{
        const int32_t bits = ${{p}}_bits(x++), base = row[0], low = row[1], high = row[2], sign = bits >> 31;
        const int32_t centre = row[3], gain = row[4];
        int32_t units = base - (bits >> 23 & 0xff);
        units = units < 0 ? 0 : (units > 31 ? 31 : units);
        units = (int32_t)(((uint32_t)bits << 8 | 0x80000000u) >> 1 >> units);
        units = (units ^ sign) - sign;
        units = units < low ? low : units;
        units = units > high ? high : units;
        *out++ = ({kind})((int64_t)(units - centre) * gain >> {READ_SHIFT});
        row += step;
    }} while (x != end);"""
    parameters = f"const float *x, const int32_t *row, int step, {kind} *out, int size"
    note = "Bounds, centres and scales floats, with integer operations alone."
    return function(f"read_{kind[:-2]}", parameters, body, 144, BITS, note=note)


NARROW = function(
    "narrow",
    "const int32_t *x, int32_t scale, int shift, int16_t *out, int size",
    """
    int i;
    for (i = 0; i < size; i++) {
        const int64_t value = (int64_t)x[i] * scale >> shift;
        out[i] = (int16_t)(value < -32767 ? -32767 : (value > 32767 ? 32767 : value));
    }""",
    160,
)
RESCALE = function(
    "rescale",
    "const int32_t *scales, int stride, int shift, int32_t least, int32_t *sums, int size",
    """
    int i;
    for (i = 0; i < size; i++) {
        const int32_t value = ${p}_saturated((int64_t)sums[i] * scales[(i >> 2) * stride + (i & 3)] >> shift);
        sums[i] = value < least ? least : value;
    }""",
    208,
    SATURATED,
    note="A layer's scales lie among its weights, four in each block.",
)
_TANH_TABLE = Kernel(
    "tanh_table",
    f"static const uint16_t ${{p}}_tanh_table[{len(TANH_TABLE)}] ${{P}}_ALIGNED = {{\n"
    + textwrap.fill(", ".join(map(str, TANH_TABLE)), 110, initial_indent="    ", subsequent_indent="    ")
    + "\n};\n",
    2 * len(TANH_TABLE) + 2,
)
_TANH = _scalar(
    "tanh",
    """
    const int32_t size = x < 0 ? -x : x;
    int32_t value = 65536L;
    if (size < 6 * 65536L) {
        const int32_t below = ${p}_tanh_table[size >> 11], above = ${p}_tanh_table[(size >> 11) + 1];
        value = below + ((above - below) * (size & 2047) >> 11);
    }
    return x < 0 ? -value : value;""",
    _TANH_TABLE,
)
_SIGMOID = _scalar("sigmoid", "    return (int32_t)((${p}_tanh(x >> 1) + 65536L) >> 1);", _TANH)
_DECAY = _scalar(
    "decay",
    """
    const uint32_t halvings = (uint32_t)x * 5909u >> 12, part = halvings & 0xffffu;
    const uint32_t loss = part * (45324u - (part * (15149u - (part * 2593u >> 16)) >> 16)) >> 16;
    return x < 11 * 65536L ? (int32_t)((65536UL - loss) >> (halvings >> 16)) : 0;""",
    note="exp(-x), for x from 0 up.",
)
_MISH = _scalar(
    "mish",
    """
    const int32_t small = ${p}_decay(x < 0 ? -x : x) >> 2, square = small * small >> 14;
    const int32_t top = (x < 0 ? square : 16384) + 2 * small;
    return (int32_t)((int64_t)x * ((top << 15) / (top + 2 * (x < 0 ? (int32_t)16384 : square))) >> 15);""",
    _DECAY,
)
_SYMLOG = _scalar(
    "symlog",
    """
    const uint32_t shifted = (uint32_t)((x < 0 ? -x : x) + 65536L);
    const int32_t power = 15 - ${p}_leading_zeros(shifted);
    const uint32_t part = shifted >> power & 0xffffu, inner = 14323u - (part * 3651u >> 16);
    const uint32_t rest = part * (65319u - (part * (30565u - (part * inner >> 16)) >> 16)) >> 16;
    const int32_t size = power * (int32_t)45426 + (int32_t)rest;
    return x < 0 ? -size : size;""",
    _LEADING_ZEROS,
)
ACTIVATIONS = {
    "relu": _each("each_relu", "x[i] < 0 ? 0 : x[i]", 48),
    "tanh": _each("each_tanh", "${p}_tanh(x[i])", 128, _TANH),
    "sigmoid": _each("each_sigmoid", "${p}_sigmoid(x[i])", 144, _SIGMOID),
    "silu": _each("each_silu", "(int32_t)((int64_t)x[i] * ${p}_sigmoid(x[i]) >> 16)", 160, _SIGMOID),
    "mish": _each("each_mish", "${p}_mish(x[i])", 272, _MISH),
    "symlog": _each("each_symlog", "${p}_symlog(x[i])", 176, _SYMLOG),
}
BINARY = {
    sign: _each(name, f"${{p}}_saturated({expression})", 128, SATURATED, operands="const int32_t *y, ")
    for sign, name, expression in (
        ("+", "add", "x[i] + y[i]"),
        ("-", "subtract", "x[i] - y[i]"),
        ("*", "multiply", "(int64_t)x[i] * y[i] >> 16"),
    )
}
NORM = function(
    "norm",
    "const int32_t *x, int centred, int32_t share, int32_t epsilon, int32_t *out, int size",
    """
    int64_t total = 0;
    uint32_t reach = 0, variance, root = 0, bit;
    int32_t mean, spare = 0;
    int i;
    for (i = 0; centred && i < size; i++) total += x[i];
    mean = (int32_t)(total * share >> 30);
    for (i = 0; i < size; i++) reach |= (uint32_t)(x[i] < mean ? mean - x[i] : x[i] - mean);
    while (reach >> spare >> 15) spare++;
    for (total = 0, i = 0; i < size; i++) {
        out[i] = (x[i] - mean) >> spare;
        total += out[i] * out[i];
    }
    variance = (uint32_t)(total * share >> 30) + (uint32_t)(epsilon >> spare >> spare) + 1u;
    for (bit = 32768u; bit; bit >>= 1) root |= (root | bit) * (root | bit) <= variance ? bit : 0;
    root = 0x80000000u / root;
    for (i = 0; i < size; i++) out[i] = (int32_t)(out[i] * (int64_t)root >> 15);""",
    384,
    note="`share` is 2^30 / size. Values are cut to 15 bits, so that a square fits a word.",
)
SOFTMAX = function(
    "softmax",
    "const int32_t *x, int groups, int32_t *out, int size",
    """
    int first, i;
    for (first = 0; first < groups; first++) {
        int32_t largest = x[first], sum = 0;
        for (i = first; i < size; i += groups) largest = x[i] > largest ? x[i] : largest;
        for (i = first; i < size; i += groups) sum += out[i] = ${p}_decay(largest - x[i]);
        for (i = first; i < size; i += groups) {
            out[i] = (int32_t)(((uint32_t)out[i] << 15) / (uint32_t)sum << 1);
        }
    }""",
    320,
    _DECAY,
)
CHOOSE = choose("int32_t", "65536L", "0")
PICK = function(
    "pick",
    "const int32_t *x, const int32_t *values, int32_t *out, int size",
    "    int i = 0;\n    while (i < size - 1 && !x[i]) i++;\n    *out = values[i];",
    64,
)
SQUASH = function(
    "squash",
    "const int32_t *x, const int32_t *row, float *out, int size",
    """
    int i;
    for (i = 0; i < size; i++, row += 5) {
        const int32_t share = (int32_t)(${p}_tanh(x[i]) + 65536L);
        int32_t value = (int32_t)((int64_t)row[2] * share >> 17);
        if (row[3]) {
            const int32_t choice = (int32_t)(((int64_t)share * row[3] + 65536L) >> 17);
            value = choice == row[3] ? row[2] : choice * row[4];
        }
        value = ${p}_float_bits(row[1] + value, row[0]);
        ${P}_MEMCPY(&out[i], &value, sizeof value);
    }""",
    288,
    _TANH,
    _FLOAT,
    note="A row is a power of two, and in its units the lowest value, the range, the gaps and their size.",
)
