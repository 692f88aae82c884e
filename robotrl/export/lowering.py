"""Turns a program into calls of kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robotrl.core.specs import Array
from robotrl.export import fixed_kernels, fixed_point, kernels, layers
from robotrl.export import program as ops
from robotrl.export.buffers import ITEM_BYTES, Kind, Span, place
from robotrl.export.c_kernel import Kernel
from robotrl.export.c_source import float_literal
from robotrl.export.program import Node, Program
from robotrl.export.statements import Statements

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
    picture_bytes: int

    @property
    def flash_bytes(self) -> int:
        return self.constant_bytes + self.code_bytes

    @property
    def ram_bytes(self) -> int:
        return self.stack_bytes + self.state_bytes + self.picture_bytes


def lower(program: Program) -> "Lowered":
    return (_Integers if program.precision == "int8" else _Floats)(program)


class Lowered:
    """Slices and concatenations move no data: a node is the list of spans that hold it."""

    KIND: ClassVar[Kind]

    def __init__(self, program: Program) -> None:
        self.code, self._program = Statements(), program
        self._spans: dict[Node, list[Span]] = {}
        self._obs = Span("obs", 0, program.obs_size)
        if program.origin is not None:
            origin = self.code.constant("origin", program.origin)
            self._obs = self._vector(kernels.RECENTRE, self._obs, origin, kind="floats")
        self._require_finite(self._obs)
        for node in program.nodes:
            self._spans[node] = self._moved(node) or [self._computed(node)]
        self._finish()
        # The body of the header's function for an executed action.
        self.executed = self._executed() if program.state_size else ""
        self.arrays = place(self.code.buffers)

    @property
    def footprint(self) -> Footprint:
        code, program = self.code, self._program
        return Footprint(
            sum(-(-values.nbytes // 4) * 4 for values in code.constants.values()),
            sum(kernel.code_bytes for kernel in code.kernels.values())
            + _CALL_BYTES * sum(";" in line for line in code.lines)
            + _ENTRY_BYTES
            + _DISCRETE_BYTES * bool(program.spec.action.discrete),
            sum(ITEM_BYTES[kind] * length for kind, length in self.arrays.items()) + _FRAME_BYTES,
            4 * program.state_size,
            sum(program.picture_bytes),
        )

    def _computed(self, node: Node) -> Span:
        raise NotImplementedError

    def _trace(self, logits: Span) -> None:
        raise NotImplementedError

    def _act(self, raw: Span) -> None:
        """Writes the action, if all was finite."""
        raise NotImplementedError

    def _executed(self) -> str:
        raise NotImplementedError

    def _moved(self, node: Node) -> list[Span]:
        """Empty for a node whose arithmetic depends on the precision."""
        match node:
            case ops.Input(name="obs"):
                return [self._obs]
            case ops.Input():
                return [Span(STATE, self._program.memory_size if node.name == "executed" else 0, node.size)]
            case ops.Constant():
                return [self.code.constant("values", node.values)]
            case ops.Concat() | ops.Origin():
                return [span for part in node.inputs for span in self._spans[part]]
            case ops.Slice():
                return list(self._sliced(node.inputs[0], node.start, node.start + node.size))
            case ops.Dense() | ops.IntegerDense():
                return [layers.dense(self.code, node, self._whole(node.inputs[0]))]
            case ops.Repeat():
                out = self.code.buffer(self.KIND, node.size)
                self.code.add(
                    f"for (i = 0; i < {node.size}; i++) (%s)[i] = *(%s);", out, self._whole(node.inputs[0])
                )
                return [out]
            case ops.Convolutions():
                return [layers.convolve(self.code, node)]
        return []

    def _finish(self) -> None:
        program, code = self._program, self.code
        raw = self._whole(program.action)
        self._trace(raw)
        memory = self._placed(program.memory) if program.memory else []
        if program.memory and any(span.base == STATE and span.start < at for at, span in memory):
            # Copying in place would overwrite what is still to be read.
            memory = [(0, self._gathered(program.memory, "floats"))]
        for _, span in memory:
            if span.base != STATE or span.start >= program.memory_size:
                self._require_finite(span)
        self._act(raw)
        safe = code.constant("safe_action", program.spec.fallback_action)
        code.call(kernels.COPY, safe, "action", safe.size, lead="if (!finite) ")
        for at, span in memory:
            code.call(kernels.COPY, span, Span(STATE, at, span.size), span.size, lead="if (finite) ")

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
            self._spans[node] = [self._gathered(node, self.KIND)]
        return self._spans[node][0]

    def _gathered(self, node: Node, kind: Kind) -> Span:
        out = self.code.buffer(kind, node.size)
        for at, span in self._placed(node):
            self.code.call(kernels.COPY, span, out.part(at, span.size), span.size)
        return out

    def _each(self, kernel: Kernel, node: Node, *tables: Span, kind: Kind | None = None) -> Span:
        """Entry by entry, so its input need not be gathered first."""
        out = self.code.buffer(kind or self.KIND, node.size)
        for at, span in self._placed(node.inputs[0]):
            parts = [table.part(at, span.size) for table in (*tables, out)]
            self.code.call(kernel, span, *parts, span.size)
        return out

    def _vector(self, kernel: Kernel, x: Span, *arguments: object, kind: Kind | None = None) -> Span:
        out = self.code.buffer(kind or self.KIND, x.size)
        self.code.call(kernel, x, *arguments, out, x.size)
        return out

    def _require_finite(self, span: Span) -> None:
        if span.size:
            self.code.call(kernels.FINITE, span, span.size, lead="finite &= ")


class _Floats(Lowered):
    KIND = "floats"

    def _computed(self, node: Node) -> Span:
        constant = self.code.constant
        match node:
            case ops.Activation():
                return self._each(kernels.ACTIVATIONS[node.function], node)
            case ops.Bound():
                return self._each(kernels.BOUND, node, constant("low", node.low), constant("high", node.high))
            case ops.Standardise():
                tables = constant("centre", node.centre), constant("scale", node.scale)
                return self._each(kernels.STANDARDISE, node, *tables)
        x, *others = map(self._whole, node.inputs)
        match node:
            case ops.Binary():
                return self._vector(kernels.BINARY[node.operator], x, *others)
            case ops.Norm():
                return self._vector(kernels.NORM, x, int(node.centred), float_literal(node.epsilon))
            case ops.Softmax():
                return self._vector(kernels.SOFTMAX, x, node.groups)
            case ops.Choice():
                self._trace(x)
                return self._vector(kernels.CHOOSE, x, node.groups)
        raise TypeError(node)

    def _trace(self, logits: Span) -> None:
        self.code.add("${P}_TRACE(%s, %s);", logits, logits.size)

    def _act(self, raw: Span) -> None:
        code, action = self.code, self._program.spec.action
        self._require_finite(raw)
        code.use(kernels.SQUASH)
        choices = "0"
        if action.discrete:
            table = np.array([action.discrete.get(entry, 0) for entry in range(action.size)], np.int32)
            choices = f"(int){code.constant('choices', table)}[i]"
        with code.block("if (finite)"):
            squashed = "action[i] = ${p}_squash((%s)[i], %s, %s + 4 * i);"
            code.add(f"for (i = 0; i < ${{P}}_ACT_DIM; i++) {squashed}", raw, choices, self._units())
            for entry in action.categorical:
                # Exactly a whole number, so that a cast to int cannot fall short.
                rounded = "action[%s] = (float)(long)(action[%s] + (action[%s] < 0.0f ? -0.5f : 0.5f));"
                code.add(rounded, *[entry] * 3)

    def _executed(self) -> str:
        self.code.use(kernels.EXECUTED)
        return f"${{p}}_to_unit_range(action, {self._units()}, executed, ${{P}}_ACT_DIM);"

    def _units(self) -> Span:
        action = self._program.spec.action
        return self.code.constant("units", np.column_stack([*action.centre_and_radius, *action.bounds]))


class _Integers(Lowered):
    KIND = "fixed"

    def _computed(self, node: Node) -> Span:
        code = self.code
        match node:
            case ops.Activation():
                return self._each(fixed_kernels.ACTIVATIONS[node.function], node)
            case ops.Write():
                return self._each(fixed_kernels.WRITE, node, kind="floats")
            case ops.Read():
                return self._read(node.inputs[0], node.table, "int32_t", code.buffer("fixed", node.size))
            case ops.Narrow():
                return self._narrowed(node)
        x, *others = map(self._whole, node.inputs)
        match node:
            case ops.Binary():
                return self._vector(fixed_kernels.BINARY[node.operator], x, *others)
            case ops.Norm():
                numbers = (f"{number}L" for number in fixed_point.norm_numbers(node.size, node.epsilon))
                return self._vector(fixed_kernels.NORM, x, int(node.centred), *numbers)
            case ops.Softmax():
                return self._vector(fixed_kernels.SOFTMAX, x, node.groups)
            case ops.Choice():
                self._trace(x)
                return self._vector(fixed_kernels.CHOOSE, x, node.groups)
            case ops.Pick():
                out = code.buffer("fixed", 1)
                code.call(fixed_kernels.PICK, x, code.constant("values", node.values), out, x.size)
                return out
        raise TypeError(node)

    def _read(self, floats: Node, table: Array, kind: str, out: Span) -> Span:
        rows, step = self.code.constant("reading", table), table.shape[1] * (len(table) > 1)
        for at, span in self._placed(floats):
            parts = rows.part(at * step, 0), step, out.part(at, span.size)
            self.code.call(fixed_kernels.read(kind), span, *parts, span.size)
        return out

    def _narrowed(self, node: ops.Narrow) -> Span:
        out, first = self.code.buffer("integers", node.size), 0
        for part, recipe in zip(node.inputs, node.recipes, strict=True):
            if isinstance(recipe, tuple):
                for at, span in self._placed(part):
                    numbers = f"{recipe[0]}L", recipe[1]
                    self.code.call(fixed_kernels.NARROW, span, *numbers, out.part(first + at, 0), span.size)
            else:
                self._read(part, recipe, "int16_t", out.part(first, part.size))
            first += part.size
        if node.size % 2:
            self.code.add("*(%s) = 0;", out.part(node.size, 1))
        return out

    def _trace(self, logits: Span) -> None:
        self.code.use(fixed_kernels.WRITE)
        with self.code.block("if (${P}_TRACED)"):
            self.code.add(f"float shown[{logits.size}];")
            self.code.call(fixed_kernels.WRITE, logits, "shown", logits.size)
            self.code.add("${P}_TRACE(shown, %s);", logits.size)

    def _act(self, raw: Span) -> None:
        table = self.code.constant("units", fixed_point.action_table(self._program.spec.action))
        self.code.call(fixed_kernels.SQUASH, raw, table, "action", raw.size)

    def _executed(self) -> str:
        table = self.code.constant("reading", fixed_point.executed_table(self._program.spec.action))
        self.code.use(fixed_kernels.read("int32_t"))
        return (
            "int32_t unit;\n    int i;\n    for (i = 0; i < ${P}_ACT_DIM; i++) {\n"
            f"        ${{p}}_read_int32(action + i, {table} + 5 * i, 0, &unit, 1);\n"
            "        ${p}_write(&unit, executed + i, 1);\n    }"
        )
