"""The statements of dense layers, and of convolutions that keep only the few rows that they still need."""

from dataclasses import replace

import numpy as np

from robotrl.export import convolution, dense_kernels, fixed_kernels, fixed_point
from robotrl.export.buffers import Kind, Span
from robotrl.export.c_kernel import padded
from robotrl.export.c_source import float_literal
from robotrl.export.dense_kernels import FLOAT_ROWS, INTEGER_ROWS
from robotrl.export.program import Convolutions, Dense, IntegerDense
from robotrl.export.statements import Statements


def output_kind(layer: Dense | IntegerDense) -> Kind:
    return "floats" if isinstance(layer, Dense) else "integers" if layer.narrows else "fixed"


def written_size(layer: Dense | IntegerDense) -> int:
    return layer.size if isinstance(layer, Dense) else padded(layer.size, INTEGER_ROWS)


def dense(code: Statements, layer: Dense | IntegerDense, x: Span, out: Span | None = None) -> Span:
    """`out` needs room for `written_size`."""
    out = out or code.buffer(output_kind(layer), written_size(layer))
    if isinstance(layer, Dense):
        blocked, (weight, bias) = layer.size - layer.size % FLOAT_ROWS, dense_kernels.halved(layer)
        for first, stop in ((0, blocked), (blocked, layer.size)):
            if rows := min(FLOAT_ROWS, stop - first):
                packed = dense_kernels.pack_float_rows(weight[first:stop], bias[first:stop], rows)
                arguments = x, x.size, code.constant("weights", packed), out.part(first, 0)
                code.call(dense_kernels.float_dense(rows, layer.relu), *arguments, (stop - first) // rows)
        return out
    weights = code.constant("weights", dense_kernels.pack_integer_layer(layer))
    kernel = dense_kernels.integer_dense(x.size)
    code.call(kernel, x, weights, weights.part(weights.size, 0), out, int(layer.narrows))
    if not layer.narrows:
        stride = weights.size * INTEGER_ROWS // written_size(layer)
        scales, least = weights.part(stride - INTEGER_ROWS, 0), 0 if layer.relu else -fixed_point.LIMIT
        code.call(fixed_kernels.RESCALE, scales, stride, layer.shift, f"{least}L", out, layer.size)
    return out.part(0, layer.size)


def convolve(code: Statements, node: Convolutions) -> Span:
    """Each turn of its loop makes one row, of the deepest layer whose inputs are ready."""
    last, integers = len(node.layers) - 1, isinstance(node.layers[0], IntegerDense)
    rings = [
        code.buffer("integers" if integers else "floats", w.kernel * w.width * w.channels)
        for w in node.windows[1:]
    ]
    channels = node.layers[last].size
    if node.moments:
        result = code.buffer("totals" if integers else "floats", convolution.MOMENT_SUMS * channels)
        code.call(convolution.moment_kernels(integers)[0], result, channels)
    else:
        result = code.buffer(output_kind(node.layers[last]), node.size)
    with code.block(""):
        code.add(f"int x, {', '.join(f'y{index} = 0' for index in range(last + 1))};")
        with code.block(f"while (y{last} < {node.windows[last].outputs[0]})"):
            for index, window in reversed(list(enumerate(node.windows))):
                needed = f"y{index} * {window.stride} + {window.kernel - window.padding}"
                ready = f"y{index - 1} == {window.height} || y{index - 1} >= {needed}"
                with code.block("else " * (index < last) + f"if ({ready})" * (index > 0)):
                    with code.block(f"for (x = 0; x < {window.outputs[1]}; x++)"):
                        _one_place(code, node, index, rings, result)
                    code.add(f"y{index}++;")
    if not node.moments:
        return result
    means = code.buffer("fixed" if integers else "floats", node.size)
    code.call(convolution.moment_kernels(integers)[2], result, means, channels)
    return means


def _one_place(code: Statements, node: Convolutions, index: int, rings: list[Span], result: Span) -> None:
    window, layer = node.windows[index], node.layers[index]
    integers, (rows, columns) = isinstance(layer, IntegerDense), window.outputs
    patch = code.buffer("integers" if integers else "floats", layer.weight.shape[1])
    line, ring = window.width * window.channels, window.kernel if index else window.height
    shape = code.constant(
        "shape", np.array([window.height, line, window.channels, window.kernel, ring], np.int32)
    )
    corner = [f"{at} * {window.stride} - {window.padding}" for at in (f"y{index}", "x")]
    if index:
        code.call(convolution.gather("rows", integers), rings[index - 1], shape, *corner, patch)
    for place, frame in enumerate(() if index else node.frames):
        picture = Span(f"pictures[{node.camera}]", frame * window.height * line, 0)
        level = (
            "" if node.centre.ndim else str(node.centre) if integers else float_literal(float(node.centre))
        )
        kernel = convolution.gather("picture" if level else "background", integers)
        centre = level or code.constant("background", node.centre)
        code.call(kernel, picture, centre, shape, *corner, patch.part(place * window.size, 0))
    if integers and patch.size % 2:
        code.add("*(%s) = 0;", patch.part(patch.size, 1))
    if index == len(rings) and node.moments:
        x, y = (code.constant("places", convolution.places(side, integers)) for side in (columns, rows))
        places = replace(x, moved="x"), replace(y, moved=f"y{index}")
        code.call(
            convolution.moment_kernels(integers)[1], dense(code, layer, patch), *places, result, layer.size
        )
        return
    row = f"y{index} % {node.windows[index + 1].kernel}" if index < len(rings) else f"y{index}"
    out = replace([*rings, result][index], moved=f"({row} * {columns} + x) * {layer.size}")
    if written_size(layer) == layer.size:
        dense(code, layer, patch, out)
    else:
        made = dense(code, layer, patch)
        code.add(f"for (i = 0; i < {layer.size}; i++) (%s)[i] = (%s)[i];", out, made)
