"""A step as C statements, with the kernels, constants and memory that they need."""

from collections.abc import Iterator
from contextlib import contextmanager

from robotrl.core.specs import Array
from robotrl.export.buffers import Buffer, Kind, Span
from robotrl.export.c_kernel import Kernel


class Statements:
    def __init__(self) -> None:
        self.constants: dict[str, Array] = {}
        self.kernels: dict[str, Kernel] = {}
        self.buffers: list[Buffer] = []
        self._lines: list[tuple[str, tuple[object, ...]]] = []
        self._depth = 0

    @property
    def lines(self) -> list[str]:
        """Once the buffers are placed."""
        return [template % tuple(map(str, arguments)) for template, arguments in self._lines]

    def call(self, kernel: Kernel, *arguments: object, lead: str = "") -> None:
        self.use(kernel)
        self.add(f"{lead}${{p}}_{kernel.name}({', '.join(['%s'] * len(arguments))});", *arguments)

    def use(self, kernel: Kernel) -> None:
        for needed in kernel.needs:
            self.use(needed)
        self.kernels[kernel.name] = kernel

    def add(self, template: str, *arguments: object) -> None:
        for argument in arguments:
            if isinstance(argument, Span) and isinstance(argument.base, Buffer):
                argument.base.last = len(self._lines)
        self._lines.append(("    " * self._depth + template, arguments))

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        """It may be a loop, so all that it uses is kept throughout it."""
        first = len(self._lines)
        self.add(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        for buffer in self.buffers:
            if buffer.last >= first:
                buffer.first, buffer.last = min(buffer.first, first), len(self._lines)
        self.add("}")

    def buffer(self, kind: Kind, size: int) -> Span:
        """int16 buffers have even lengths, so that each starts at a word."""
        length = size + size % 2 * (kind == "integers")
        self.buffers.append(Buffer(kind, length, len(self._lines), len(self._lines)))
        return Span(self.buffers[-1], 0, size)

    def constant(self, stem: str, values: Array) -> Span:
        """Equal ones are stored once."""
        same = (
            n
            for n, x in self.constants.items()
            if x.dtype == values.dtype and x.tobytes() == values.tobytes()
        )
        name = next(same, f"{stem}{len(self.constants)}")
        self.constants[name] = values
        return Span(f"${{p}}_{name}", 0, values.size)
