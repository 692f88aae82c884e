"""A float32 header's C functions. `arithmetic.py` and `interpreter.py` mirror them to the bit."""

from robotrl.export import arithmetic
from robotrl.export.c_kernel import BITS, choose, each, function
from robotrl.export.c_source import float_literal


def _horner(coefficients: tuple[float, ...], x: str) -> str:
    steps = [f"sum = sum * {x} + {float_literal(value)};" for value in coefficients[1:]]
    return "\n".join(f"    {step}" for step in [f"sum = {float_literal(coefficients[0])};", *steps])


def _ratio() -> str:
    """tanh's two series side by side, so that neither waits for its own last result."""
    top, bottom = (list(map(float_literal, series)) for series in arithmetic.TANH_SERIES)
    steps = [f"top = {top[0]}, bottom = {bottom[0]};"]
    for above, below in zip(top[1:], bottom[1:], strict=True):
        steps += ["top *= square, bottom *= square;", f"top += {above}, bottom += {below};"]
    return "\n".join(f"    {step}" for step in steps)


_FROM_BITS = function(
    "from_bits",
    "int32_t bits",
    "    float x;\n    ${P}_MEMCPY(&x, &bits, sizeof x);\n    return x;",
    0,
    result="float",
)
_CLAMP = function(
    "clamp",
    "float x, float low, float high",
    "    return x < low ? low : (x > high ? high : x);",
    0,
    result="float",
)
_RELU = function(
    "relu",
    "float x",
    "    return (x + ${P}_FABS(x)) * 0.5f;",
    0,
    result="float",
    note="Exact, and quicker than a comparison.",
)
_EXP = function(
    "exp",
    "float wanted",
    f"""
    const float x = ${{p}}_clamp(wanted, -$EXP_LIMIT, $EXP_LIMIT), rounded = x * $LOG2_E + $ROUNDER;
    const int32_t power = (int32_t)(((uint32_t)${{p}}_bits(&rounded) + 127u) & 0xffu);
    const float whole = (float)(power - 127), rest = x - whole * $LN2_HIGH - whole * $LN2_LOW;
    float sum;
{_horner(arithmetic.EXP_SERIES, "rest")}
    return sum * ${{p}}_from_bits(power << 23);""",
    240,
    _CLAMP,
    BITS,
    _FROM_BITS,
    result="float",
    note="A C library's exp would give other bits on each platform.",
)
TANH = function(
    "tanh",
    "float x",
    f"""
    const float square = x * x;
    float top, bottom;
    if ((${{p}}_bits(&x) & 0x7fffffff) > {arithmetic.TANH_LIMIT_BITS:#x}) {{
        return x > 0.0f ? 1.0f : (x < 0.0f ? -1.0f : x);
    }}
{_ratio()}
    return x * top / bottom;""",
    0,
    BITS,
    result="float",
)
_MISH = function(
    "mish",
    "float x",
    """
    const float grown = ${p}_exp(x), square = grown * (grown + 2.0f);
    return x * (square / (square + 2.0f));""",
    0,
    _EXP,
    result="float",
)
_SYMLOG = function(
    "symlog",
    "float x",
    f"""
    const float shifted = ${{P}}_FABS(x) + 1.0f;
    const int32_t bits = ${{p}}_bits(&shifted) & 0x7fffffff;
    const int32_t power = (bits - {arithmetic.SQRT_HALF_BITS:#x}) >> 23;
    const float mantissa = ${{p}}_from_bits(bits - (power << 23));
    const float ratio = (mantissa - 1.0f) / (mantissa + 1.0f), square = ratio * ratio;
    float sum;
{_horner(arithmetic.LOG_SERIES, "square")}
    sum = ratio * sum + (float)power * $LN2;
    return x < 0.0f ? -sum : sum;""",
    0,
    BITS,
    _FROM_BITS,
    result="float",
)

COPY = function(
    "copy",
    "const void *x, void *out, int size",
    """
    int i;
    for (i = 0; i < 4 * size; i += 4) {
        ${P}_MEMCPY((char *)${P}_WORDS(out) + i, (const char *)${P}_WORDS(x) + i, 4);
    }""",
    48,
    note="Words of any type.",
)
RECENTRE = function(
    "recentre",
    "const double *x, const float *origin, float *out, int size",
    "    int i;\n    for (i = 0; i < size; i++) out[i] = (float)(x[i] - (double)origin[i]);",
    # Most of it is the compiler's own routines, since a Cortex-M4F has no doubles.
    1200,
)
BOUND = each(
    "bound", "${p}_clamp(x[i], low[i], high[i])", 96, _CLAMP, operands="const float *low, const float *high, "
)
_STANDARDISED, _MOMENTS = "(x[i] - centre[i]) * scale[i]", "const float *centre, const float *scale, "
STANDARDISE = each("standardise", _STANDARDISED, 64, operands=_MOMENTS)
BINARY = {
    sign: each(name, f"x[i] {sign} y[i]", 48, operands="const float *y, ")
    for sign, name in (("+", "add"), ("-", "subtract"), ("*", "multiply"))
}
ACTIVATIONS = {
    "relu": each("each_relu", "${p}_relu(x[i])", 64, _RELU),
    "tanh": each("each_tanh", "${p}_tanh(x[i])", 288, TANH),
    "sigmoid": each("each_sigmoid", "1.0f / (${p}_exp(-x[i]) + 1.0f)", 288, _EXP),
    "silu": each("each_silu", "x[i] / (${p}_exp(-x[i]) + 1.0f)", 288, _EXP),
    "mish": each("each_mish", "${p}_mish(x[i])", 304, _MISH),
    "symlog": each("each_symlog", "${p}_symlog(x[i])", 240, _SYMLOG),
}
FINITE = function(
    "finite",
    "const float *x, int size",
    """
    uint32_t carries = 0;
    int i;
    ${P}_UNROLLED
    for (i = 0; i < size; i++) carries |= ((uint32_t)${p}_bits(&x[i]) & 0x7f800000u) + 0x00800000u;
    return !(carries >> 31);""",
    48,
    BITS,
    result="int",
    note="Reads the bits, because -ffast-math lets a compiler assume that every float is finite.",
)
NORM = function(
    "norm",
    "const float *x, int centred, float epsilon, float *out, int size",
    """
    float mean = 0.0f, squares = 0.0f, scale;
    int i;
    for (i = 0; centred && i < size; i++) mean += x[i];
    mean /= (float)size;
    for (i = 0; i < size; i++) squares += (x[i] - mean) * (x[i] - mean);
    scale = squares / (float)size + epsilon;
#if ${P}_VFP
    __asm__("vsqrt.f32 %0, %0" : "+t"(scale)); /* newlib's sqrtf would take RAM for errno */
#else
    scale = ${P}_SQRT(scale);
#endif
    scale = 1.0f / scale;
    for (i = 0; i < size; i++) out[i] = (x[i] - mean) * scale;""",
    256,
)
SOFTMAX = function(
    "softmax",
    "const float *x, int groups, float *out, int size",
    """
    int first, i;
    for (first = 0; first < groups; first++) {
        float largest = x[first], sum = 0.0f;
        for (i = first; i < size; i += groups) largest = x[i] > largest ? x[i] : largest;
        for (i = first; i < size; i += groups) sum += out[i] = ${p}_exp(x[i] - largest);
        sum = 1.0f / sum;
        for (i = first; i < size; i += groups) out[i] *= sum;
    }""",
    448,
    _EXP,
)
CHOOSE = choose("float", "1.0f", "0.0f")
SQUASH = function(
    "squash",
    "float x, int choices, const float *units",
    """
    float unit = ${p}_tanh(x);
    if (choices) {
        const float half = 0.5f * (float)(choices - 1), offset = choices % 2 ? 0.0f : 0.5f;
        const float least = ${P}_FABS(unit) * half - 0.5f + offset;
        const int whole = (int)least;
        const float size = ${P}_FABS((float)(whole + ((float)whole < least)) - offset) / half;
        unit = unit < 0.0f ? -size : size;
    }
    return ${p}_clamp(units[0] + units[1] * unit, units[2], units[3]);""",
    240,
    TANH,
    _CLAMP,
    result="float",
    note="`choices` is 0 if continuous. `units` is the centre, radius, lowest and highest value.",
)


EXECUTED = function(
    "to_unit_range",
    "const float *x, const float *units, float *out, int size",
    """
    int i;
    for (i = 0; i < size; i++, units += 4) {
        out[i] = units[1] > 0.0f ? ${p}_clamp((x[i] - units[0]) / units[1], -1.0f, 1.0f) : 0.0f;
    }""",
    128,
    _CLAMP,
)
