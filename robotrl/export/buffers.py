"""Places a step's intermediate vectors, so that those which are never needed together share memory."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["floats", "fixed", "integers", "totals"]
ITEM_BYTES: dict[Kind, int] = {"floats": 4, "fixed": 4, "integers": 2, "totals": 8}
C_TYPES: dict[Kind, str] = {"floats": "float", "fixed": "int32_t", "integers": "int16_t", "totals": "int64_t"}


@dataclass(eq=False)
class Buffer:
    # The array that holds it.
    kind: Kind
    size: int
    # The statements that use it first and last.
    first: int
    last: int
    offset: int = 0


@dataclass(frozen=True)
class Span:
    """Part of a buffer, or of a named C array."""

    base: Buffer | str
    start: int
    size: int
    # A C expression that a loop adds to the start.
    moved: str = ""

    def __str__(self) -> str:
        base = self.base
        name, start = (base, self.start) if isinstance(base, str) else (base.kind, base.offset + self.start)
        return " + ".join(str(term) for term in (name, start, self.moved) if term)

    def part(self, start: int, size: int) -> "Span":
        return Span(self.base, self.start + start, size, self.moved)


def place(buffers: list[Buffer]) -> dict[Kind, int]:
    """Largest first, each at the lowest free offset. Returns the length of each array."""
    placed: list[Buffer] = []
    lengths: dict[Kind, int] = {}
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        buffer.offset = 0
        for other in sorted(placed, key=lambda other: other.offset):
            together = other.kind == buffer.kind and other.first <= buffer.last and buffer.first <= other.last
            if together and other.offset < buffer.offset + buffer.size:
                buffer.offset = max(buffer.offset, other.offset + other.size)
        placed.append(buffer)
        lengths[buffer.kind] = max(lengths.get(buffer.kind, 0), buffer.offset + buffer.size)
    return lengths
