"""Dense layers in C, float32 and int8, with their weights in the order of use. Arm cores get assembly."""

from functools import cache

import numpy as np

from robotrl.core.specs import Array
from robotrl.export.c_kernel import Kernel, assembly, function, padded
from robotrl.export.program import Dense, IntegerDense

# Sums that a float kernel keeps in registers: half of an M4F's, which leaves the rest for weights.
FLOAT_ROWS = 16
# An integer kernel takes this many rows and inputs at a time, so layers are padded to multiples of them.
INTEGER_ROWS, INTEGER_INPUTS = 4, 2
# Up to the first of these, an integer kernel's inputs are unrolled. More are taken in loops of the second.
_UNROLLED, _LOOPED = 64, 32


def halved(layer: Dense) -> tuple[Array, Array]:
    """Weights and biases. Before a ReLU they are halved, since h + |h| is then the ReLU, exactly."""
    share = np.float32(0.5 if layer.relu else 1)
    return share * layer.weight, share * layer.bias


def pack_float_rows(weight: Array, bias: Array, rows: int) -> Array:
    """For each block of rows, its biases and then its weights input by input."""
    return np.column_stack([bias, weight]).reshape(-1, rows, 1 + weight.shape[1]).swapaxes(1, 2).ravel()


@cache
def float_dense(rows: int, relu: bool) -> Kernel:
    name = f"dense{rows}{'_relu' * relu}"
    parameters = ["const float *x", "int inputs", "const float *w", "float *out", "int blocks"]
    body = f"""
    for (; blocks; blocks--, out += {rows}) {{
        float sums[{rows}];
        int i, row;
        for (row = 0; row < {rows}; row++) sums[row] = *w++;
        for (i = 0; i < inputs; i++) {{
            for (row = 0; row < {rows}; row++) sums[row] += *w++ * x[i];
        }}
        for (row = 0; row < {rows}; row++) out[row] = sums[row]{" + ${P}_FABS(sums[row])" * relu};
    }}"""
    lines, portable = _float_assembly(rows, relu), function(name, ", ".join(parameters), body, 0).source
    source = f"#if ${{P}}_VFP\n{assembly(name, parameters, lines)}#else\n{portable}#endif\n"
    return Kernel(name, source, 160 + rows * (96 if relu else 88))


def _range(first: int, count: int) -> str:
    return f"{{s{first}-s{first + count - 1}}}" if count > 1 else f"{{s{first}}}"


def _float_assembly(rows: int, relu: bool) -> list[str]:
    """Like operations come in runs: a load of many words is quicker, and a result is not ready at once."""
    registers = 32 if rows > 4 else 16  # the upper half would have to be saved
    # The sums, then products, then four inputs. The register of an input that is used up holds a product.
    values = registers - 4

    def take(inputs: int) -> list[str]:
        lines, start = [f"vldmia r4!, {_range(values, inputs)}"], 0
        while start < inputs * rows:
            stop = min(start + values - rows + start // rows, inputs * rows)
            run = [(rows + i - start, *divmod(i, rows)) for i in range(start, stop)]
            lines.append(f"vldmia r2!, {_range(rows, len(run))}")
            lines.append("; ".join(f"vmul.f32 s{t}, s{t}, s{values + i}" for t, i, _ in run))
            lines.append("; ".join(f"vadd.f32 s{row}, s{row}, s{t}" for t, _, row in run))
            start = stop
        return lines

    activation = []
    for start in range(0, rows if relu else 0, registers - rows):
        run = list(enumerate(range(start, min(start + registers - rows, rows)), rows))
        activation.append("; ".join(f"vabs.f32 s{t}, s{row}" for t, row in run))
        activation.append("; ".join(f"vadd.f32 s{row}, s{row}, s{t}" for t, row in run))
    saves = registers > 16
    return [
        # r1 is where the inputs end, and r5 where their groups of four do. lr is 0 for an even number.
        "ldr ip, [sp]; push {r4, r5, lr}" + "; vpush {s16-s31}" * saves,
        "and lr, r1, #4; lsrs r5, r1, #2; add r5, r0, r5, lsl #4; add r1, r0, r1, lsl #2",
        f"1: vldmia r2!, {_range(0, rows)}; mov r4, r0; cmp lr, #0; bne 3f; cmp r4, r5; beq 6f",
        "2:",
        *take(4),
        "3:",
        *take(4),
        "cmp r4, r5; bne 2b",
        "cmp r4, r1; bne 6f",
        "5:",
        *activation,
        f"vstmia r3!, {_range(0, rows)}; subs ip, ip, #1; bne 1b",
        "vpop {s16-s31}; " * saves + "pop {r4, r5, pc}",
        "6:",
        *take(1),
        "cmp r4, r1; beq 5b; b 6b",
    ]


def pack_integer_layer(layer: IntegerDense) -> Array:
    """For each block of rows: its sums' starts, its weights by pair of inputs and of rows, and its scales."""
    rows, inputs = layer.weight.shape
    extra = -rows % INTEGER_ROWS
    weight = np.pad(layer.weight.astype(np.int16), [(0, extra), (0, -inputs % INTEGER_INPUTS)])
    blocks, bias = len(weight) // INTEGER_ROWS, np.pad(layer.bias.astype(np.int64), (0, extra))
    both = (weight[::2] + 256 * weight[1::2]).reshape(blocks, 2, -1, INTEGER_INPUTS).swapaxes(1, 2)
    joint = bias[::2] + 256 * bias[1::2]
    starts = np.column_stack([joint, joint >> 32, bias[::2]]).astype(np.int32)
    parts = [starts, np.ascontiguousarray(both, "<i2").view("<i4"), np.pad(layer.scale, (0, extra))]
    return np.hstack([part.reshape(blocks, -1) for part in parts]).astype(np.int32).ravel()


_INTEGER_PARAMETERS = [
    "const int16_t *x",
    "const int32_t *w",
    "const int32_t *end",
    "void *out",
    "int narrows",
]
_INTEGER_ROWS = Kernel(
    "int8_rows",
    f"""/*
 * The sums of four rows at a time. Each half of a word of `w` holds two rows' weights for one input, as
 * low + 256 * high. Multiplying by it whole gives both rows at once, and the low row's own sum parts them.
 * It writes the sums, or else scales them by fractions of 2^32 to 0..32767, which is the ReLU.
 */
#if !${{P}}_DSP
${{P}}_KERNEL void ${{p}}_int8_rows({", ".join(_INTEGER_PARAMETERS)}, int inputs)
{{
    int first, i;
    for (first = 0; w != end; first += 4) {{
        int32_t sums[4];
        for (i = 0; i < 4; i += 2, w += 3) {{
            sums[i] = w[2];
            sums[i + 1] = (int32_t)(((uint32_t)w[0] >> 8 | (uint32_t)w[1] << 24) - (uint32_t)(w[2] >> 8));
        }}
        for (i = 0; i < inputs; i += 2, w += 2) {{
            const int32_t u = x[i], v = x[i + 1];
            const int32_t a = (int16_t)w[0], b = w[0] >> 16, c = (int16_t)w[1], d = w[1] >> 16;
            sums[0] += (int8_t)a * u + (int8_t)b * v;
            sums[1] += ((a + 128) >> 8) * u + ((b + 128) >> 8) * v;
            sums[2] += (int8_t)c * u + (int8_t)d * v;
            sums[3] += ((c + 128) >> 8) * u + ((d + 128) >> 8) * v;
        }}
        for (i = 0; i < 4; i++, w++) {{
            if (narrows) {{
                const int32_t value = sums[i] <= 0 ? 0 : (int32_t)((int64_t)sums[i] * *w >> 32);
                ((int16_t *)out)[first + i] = (int16_t)(value > 32767 ? 32767 : value);
            }} else {{
                ((int32_t *)out)[first + i] = sums[i];
            }}
        }}
    }}
}}
#endif
""",
    0,
)


@cache
def integer_dense(inputs: int) -> Kernel:
    inputs = padded(inputs, INTEGER_INPUTS)
    name, (loops, rest) = (
        f"int8_dense{inputs}",
        divmod(inputs, _LOOPED) if inputs > _UNROLLED else (0, inputs),
    )
    call = f"    ${{p}}_int8_rows(x, w, end, out, narrows, {inputs});"
    portable = f"static inline void ${{p}}_{name}({', '.join(_INTEGER_PARAMETERS)})\n{{\n{call}\n}}\n"
    source = assembly(name, _INTEGER_PARAMETERS, _integer_assembly(loops, rest))
    code_bytes = 208 + 18 * (rest + _LOOPED * bool(loops))
    return Kernel(name, f"#if ${{P}}_DSP\n{source}#else\n{portable}#endif\n", code_bytes, (_INTEGER_ROWS,))


def _integer_assembly(loops: int, rest: int) -> list[str]:
    """r2 to r4 and r5 to r7 each hold two rows: their joint 64-bit sum, and the low row's own."""

    def loads(x: str, a: str, b: str) -> str:
        return f"ldr {x}, [r0, #.Lat]; ldr {a}, [r1], #4; ldr {b}, [r1], #4; .set .Lat, .Lat + 4"

    def products(x: str, a: str, b: str) -> list[str]:
        return [
            f"smlald r{n}, r{n + 1}, {w}, {x}; sxtb16 {w}, {w}; smlad r{n + 2}, {w}, {x}, r{n + 2}"
            for n, w in ((2, a), (5, b))
        ]

    def take(inputs: int) -> list[str]:
        one, other = ("r8", "r9", "r10"), ("r11", "ip", "lr")
        four = [loads(*one), loads(*other), *products(*one), *products(*other)]
        two = [loads(*one), *products(*one)] * (inputs % 4 // 2)
        return [".set .Lat, 0", f".rept {inputs // 4}", *four, ".endr", *two]

    # The stack holds where the loops over inputs end, x, `end`, `out`, nine registers, and `narrows`.
    looped = ["2:", *take(_LOOPED), f"ldr ip, [sp]; adds r0, #{2 * _LOOPED}; cmp r0, ip; bne 2b"]
    again = "str ip, [sp, #12]; cmp r1, r5; bne 1b"
    return [
        "push {r0, r2-r11, lr}",
        f"movw r2, #{loops}; add r2, r0, r2, lsl #6; push {{r2}}" if loops else "sub sp, #4",
        "1: " + "; ".join(f"ldr r{n}, [r1], #4" for n in range(2, 8)),
        *looped * bool(loops),
        *take(rest),
        "lsls r3, #24; orr r3, r3, r2, lsr #8; sub r3, r3, r4, asr #8",
        "lsls r6, #24; orr r6, r6, r5, lsr #8; sub r6, r6, r7, asr #8",
        "ldr r0, [sp, #4]; " * bool(loops) + "ldr r2, [sp, #52]; ldr r5, [sp, #8]; ldr ip, [sp, #12]",
        "ldr r8, [r1], #4; ldr r9, [r1], #4; ldr r10, [r1], #4; ldr r11, [r1], #4; cbz r2, 4f",
        "smmul r4, r4, r8; smmul r3, r3, r9; smmul r7, r7, r10; smmul r6, r6, r11",
        "usat r4, #15, r4; usat r3, #15, r3; usat r7, #15, r7; usat r6, #15, r6",
        "pkhbt r4, r4, r3, lsl #16; pkhbt r7, r7, r6, lsl #16; stmia ip!, {r4, r7}",
        again,
        "3: add sp, #16; pop {r4-r11, pc}",
        "4: strd r4, r3, [ip], #8; strd r7, r6, [ip], #8",
        again,
        "b 3b",
    ]
