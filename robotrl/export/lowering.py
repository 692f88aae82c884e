"""Turns a program into calls of kernels, with the constants and the memory that they need."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robotrl.core.specs import Array
from robotrl.export import kernels
from robotrl.export import program as ops
from robotrl.export.buffers import ITEM_BYTES, Buffer, Kind, Span, place
from robotrl.export.c_source import float_literal
from robotrl.export.kernels import FLOAT_ROWS, INTEGER_INPUTS, INTEGER_ROWS, Kernel, padded
from robotrl.export.program import Node, Program

STATE = "state->values"
# Upper bounds on a Cortex-M4, which the tests check: saved registers, and code outside the kernels.
_FRAME_BYTES = 256
_CALL_BYTES, _ENTRY_BYTES, _DISCRETE_BYTES = 44, 256, 96


@dataclass(frozen=True)
class Footprint:
    constant_bytes: int
    code_bytes: int
    stack_bytes: int
    state_bytes: int

    @property
    def flash_bytes(self) -> int:
        return self.constant_bytes + self.code_bytes

    @property
    def ram_bytes(self) -> int:
        return self.stack_bytes + self.state_bytes


class Lowered:
    """Slices and concatenations move no data: a node is the list of spans that hold it."""

    def __init__(self, program: Program) -> None:
        self.constants: dict[str, Array] = {}
        self.kernels: dict[str, Kernel] = {}
        self._program = program
        self._statements: list[tuple[str, tuple[object, ...]]] = []
        self._buffers: list[Buffer] = []
        self._spans: dict[Node, list[Span]] = {}
        self._obs = Span("obs", 0, program.obs_size)
        if program.origin is not None:
            self._obs = self._vector(kernels.RECENTRE, self._obs, self._constant("origin", program.origin))
        self._require_finite(self._obs)
        for node in program.nodes:
            self._spans[node] = self._lower(node)
        self._finish()
        self.arrays = place(self._buffers)

    @property
    def statements(self) -> list[str]:
        return [template % tuple(map(str, arguments)) for template, arguments in self._statements]

    @property
    def footprint(self) -> Footprint:
        return Footprint(
            sum(-(-values.nbytes // 4) * 4 for values in self.constants.values()),
            sum(kernel.code_bytes for kernel in self.kernels.values())
            + _CALL_BYTES * len(self._statements)
            + _ENTRY_BYTES
            + _DISCRETE_BYTES * bool(self._program.spec.action.discrete),
            sum(ITEM_BYTES[kind] * length for kind, length in self.arrays.items()) + _FRAME_BYTES,
            4 * self._program.state_size,
        )

    def _lower(self, node: Node) -> list[Span]:
        match node:
            case ops.Input(name="obs"):
                return [self._obs]
            case ops.Input():
                return [Span(STATE, self._program.memory_size if node.name == "executed" else 0, node.size)]
            case ops.Constant():
                return [self._constant("values", node.values)]
            case ops.Concat():
                return [span for part in node.inputs for span in self._spans[part]]
            case ops.Slice():
                return list(self._sliced(node.inputs[0], node.start, node.start + node.size))
            case ops.Standardise() | ops.Quantise() | ops.Activation():
                return [self._entry_by_entry(node)]
        x, *others = map(self._whole, node.inputs)
        match node:
            case ops.Bound():
                bounds = self._constant("low", node.low), self._constant("high", node.high)
                return [self._vector(kernels.BOUND, x, *bounds)]
            case ops.Dense():
                return [self._dense(node, x)]
            case ops.IntegerDense():
                return [self._integer_dense(node, x)]
            case ops.Binary():
                return [self._vector(kernels.BINARY[node.operator], x, *others)]
            case ops.Norm():
                return [self._vector(kernels.NORM, x, int(node.centred), float_literal(node.epsilon))]
            case ops.Softmax():
                return [self._vector(kernels.SOFTMAX, x, node.groups)]
            case ops.Choice():
                self._trace(x)
                return [self._vector(kernels.CHOOSE, x, node.groups)]
        raise TypeError(node)

    def _entry_by_entry(self, node: ops.Standardise | ops.Quantise | ops.Activation) -> Span:
        tables: list[Span] = []
        numbers: list[str] = []
        to_integers = isinstance(node, ops.Quantise)
        if isinstance(node, ops.Activation):
            kernel = kernels.ACTIVATIONS[node.function]
        elif node.centre is None:
            kernel, numbers = kernels.QUANTISE, [float_literal(float(node.scale))]
        else:
            kernel = kernels.STANDARDISE_AND_QUANTISE if to_integers else kernels.STANDARDISE
            tables = [self._constant("centre", node.centre), self._constant("scale", node.scale)]
        out = (
            self._buffer("integers", padded(node.size, INTEGER_INPUTS))
            if to_integers
            else self._buffer("floats", node.size)
        )
        for at, span in self._placed(node.inputs[0]):
            parts = [table.part(at, span.size) for table in tables]
            self._call(kernel, span, *parts, *numbers, out.part(at, span.size), span.size)
        for at in range(node.size, out.size):
            self._statement("*(%s) = 0;", out.part(at, 1))
        return out

    def _dense(self, node: ops.Dense, x: Span) -> Span:
        out, blocked = self._buffer("floats", node.size), node.size - node.size % FLOAT_ROWS
        for first, stop in ((0, blocked), (blocked, node.size)):
            if rows := min(FLOAT_ROWS, stop - first):
                packed = kernels.pack_float_rows(node.weight[first:stop], node.bias[first:stop], rows)
                arguments = x, x.part(x.size, 0), self._constant("weights", packed), out.part(first, 0)
                self._call(kernels.float_dense(rows, node.relu), *arguments, (stop - first) // rows)
        return out

    def _integer_dense(self, node: ops.IntegerDense, x: Span) -> Span:
        out = self._buffer("integers" if node.stays_integer else "floats", padded(node.size, INTEGER_ROWS))
        tables = (
            self._constant("weights", kernels.pack_integer_weights(node.weight)),
            self._constant("rows", kernels.pack_integer_rows(node.scale, node.bias)),
        )
        kernel = kernels.integer_dense(node.stays_integer, node.relu)
        self._call(kernel, x, padded(x.size, INTEGER_INPUTS), *tables, out, out.size // INTEGER_ROWS)
        return out.part(0, node.size)

    def _finish(self) -> None:
        program, spec = self._program, self._program.spec
        raw = self._whole(program.action)
        self._trace(raw)
        self._require_finite(raw)
        memory = self._placed(program.memory) if program.memory else []
        if program.memory and any(span.base == STATE and span.start < at for at, span in memory):
            # Copying in place would overwrite what is still to be read.
            memory = [(0, self._gathered(program.memory))]
        for _, span in memory:
            if span.base != STATE or span.start >= program.memory_size:
                self._require_finite(span)
        self.constants["units"] = np.column_stack([*spec.action.centre_and_radius, *spec.action.bounds])
        self.constants["safe_action"] = spec.fallback_action
        self._use(kernels.SQUASH)
        choices = "0"
        if discrete := spec.action.discrete:
            table = np.array([discrete.get(entry, 0) for entry in range(spec.action_size)], np.int32)
            choices = f"(int){self._constant('choices', table)}[i]"
        self._statement(
            "for (i = 0; i < ${P}_ACT_DIM; i++) {\n"
            "        const float *units = ${p}_units + 4 * i;\n"
            "        action[i] = finite ? ${p}_squash((%s)[i], %s, units)\n"
            "                           : ${p}_safe_action[i];\n"
            "    }",
            raw,
            choices,
        )
        for entry in spec.action.categorical:
            # Exactly a whole number, so that a cast to int cannot fall short.
            self._statement(
                "action[%s] = (float)(long)(action[%s] + (action[%s] < 0.0f ? -0.5f : 0.5f));", *[entry] * 3
            )
        for at, span in memory:
            self._call(kernels.COPY, span, Span(STATE, at, span.size), span.size, lead="if (finite) ")

    def _placed(self, node: Node) -> list[tuple[int, Span]]:
        """Each span, and where in the node it begins."""
        spans = self._spans[node]
        return [(sum(before.size for before in spans[:index]), span) for index, span in enumerate(spans)]

    def _sliced(self, node: Node, start: int, stop: int) -> Iterator[Span]:
        for at, span in self._placed(node):
            first, last = max(start, at), min(stop, at + span.size)
            if first < last:
                yield span.part(first - at, last - first)

    def _whole(self, node: Node) -> Span:
        if len(self._spans[node]) > 1:
            self._spans[node] = [self._gathered(node)]
        return self._spans[node][0]

    def _gathered(self, node: Node) -> Span:
        out = self._buffer("floats", node.size)
        for at, span in self._placed(node):
            self._call(kernels.COPY, span, out.part(at, span.size), span.size)
        return out

    def _vector(self, kernel: Kernel, x: Span, *arguments: object) -> Span:
        out = self._buffer("floats", x.size)
        self._call(kernel, x, *arguments, out, x.size)
        return out

    def _trace(self, logits: Span) -> None:
        self._statement("${P}_TRACE(%s, %s);", logits, logits.size)

    def _require_finite(self, span: Span) -> None:
        self._call(kernels.FINITE, span, span.size, lead="finite &= ")

    def _call(self, kernel: Kernel, *arguments: object, lead: str = "") -> None:
        self._use(kernel)
        self._statement(f"{lead}${{p}}_{kernel.name}({', '.join(['%s'] * len(arguments))});", *arguments)

    def _use(self, kernel: Kernel) -> None:
        for needed in kernel.needs:
            self._use(needed)
        self.kernels[kernel.name] = kernel

    def _statement(self, template: str, *arguments: object) -> None:
        for argument in arguments:
            if isinstance(argument, Span) and isinstance(argument.base, Buffer):
                argument.base.last = len(self._statements)
        self._statements.append((template, arguments))

    def _buffer(self, kind: Kind, size: int) -> Span:
        self._buffers.append(Buffer(kind, size, len(self._statements), len(self._statements)))
        return Span(self._buffers[-1], 0, size)

    def _constant(self, stem: str, values: Array) -> Span:
        name = f"{stem}{len(self.constants)}"
        self.constants[name] = values
        return Span(f"${{p}}_{name}", 0, values.size)
