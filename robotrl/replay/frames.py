"""Replay's camera frames, or their cached features: in memory up to a budget, and then on the disk."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from robotrl.core.batch import STRONG, FrameEncoding, sent_ahead
from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec

_ENCODED_TOGETHER = 16


class PagedRows:
    """Rows from `resident` on live in a file. It is read, not mapped, so it never adds to the process."""

    def __init__(self, shape: tuple[int, ...], dtype: str, resident: int, folder: Path | None) -> None:
        self._memory = np.zeros((resident, *shape), dtype)
        self._row_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        self._folder = folder
        self._file: int | None = None

    def put(self, row: int, values: Array) -> None:
        if row < len(self._memory):
            self._memory[row] = values
            return
        try:
            if self._file is None:
                # It has no name, so even a kill leaves nothing behind.
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    self._file = os.dup(file.fileno())
            left, offset = memoryview(values.astype(self._memory.dtype).tobytes()), self._offset(row)
            while left:
                written = os.pwrite(self._file, left, offset)
                left, offset = left[written:], offset + written
        except OSError as error:
            raise UserError(
                f"cannot page replay's frames to {self._folder}: {error.strerror}. Free some space, raise "
                "replay.memory_gb, or lower replay.capacity."
            ) from None

    def take(self, rows: Array) -> Array:
        if self._file is None:
            return self._memory.take(rows, axis=0)
        taken = np.empty((rows.size, *self._memory.shape[1:]), self._memory.dtype)
        for row, out in zip(rows.ravel().tolist(), taken, strict=True):
            if row < len(self._memory):
                out[:] = self._memory[row]
            else:
                os.preadv(self._file, [out], self._offset(row))
        return taken.reshape(*rows.shape, *taken.shape[1:])

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _offset(self, row: int) -> int:
        return (row - len(self._memory)) * self._row_bytes


class GpuRows:
    """The first `count` rows are on a GPU, so that no batch is sent there. The others are in `rest`."""

    def __init__(
        self, shape: tuple[int, ...], dtype: str, count: int, device: torch.device, rest: PagedRows
    ) -> None:
        self._rows, self._rest = torch.zeros(count, *shape, dtype=getattr(torch, dtype), device=device), rest

    def put(self, row: int, values: Array) -> None:
        if row < len(self._rows):
            self._rows[row] = self._sent(values.copy())
        else:
            self._rest.put(row - len(self._rows), values)

    def take(self, rows: Array) -> torch.Tensor:
        count, flat = len(self._rows), rows.ravel()
        taken = self._rows[self._sent(flat.clip(max=count - 1))]
        if (later := np.flatnonzero(flat >= count)).size:
            taken[self._sent(later)] = self._sent(self._rest.take(flat[later] - count))
        return taken.unflatten(0, rows.shape)

    def close(self) -> None:
        self._rest.close()

    def _sent(self, values: Array) -> torch.Tensor:
        return sent_ahead(torch.from_numpy(values), self._rows.device)


def frame_bytes(spec: TaskSpec, encoding: FrameEncoding | None = None) -> int:
    """For one step, all cameras together."""
    if encoding is None:
        return sum(entry.size for entry in spec.images)
    return 2 * (encoding.shifts + encoding.strong) * sum(map(math.prod, encoding.shapes.values()))


class Frames:
    """`on_gpu` slots are there, and the next `resident` in memory. An `encoding` keeps only features."""

    def __init__(
        self,
        spec: TaskSpec,
        resident: int,
        folder: Path | None = None,
        encoding: FrameEncoding | None = None,
        on_gpu: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self._encoding = encoding
        self._copies = encoding.shifts + encoding.strong if encoding else 1
        shapes = encoding.shapes if encoding else {entry.key: entry.shape for entry in spec.images}
        self._rows: dict[str, PagedRows | GpuRows] = {}
        for key, shape in shapes.items():
            dtype = "float16" if encoding else "uint8"
            self._rows[key] = rows = PagedRows(shape, dtype, resident * self._copies, folder)
            if on_gpu and device:
                self._rows[key] = GpuRows(shape, dtype, on_gpu * self._copies, device, rows)
        self._waiting: dict[int, Mapping[str, Array]] = {}

    def put(self, slot: int, observation: Mapping[str, Array]) -> None:
        if self._encoding is None:
            for key, rows in self._rows.items():
                rows.put(slot, observation[key])
            return
        self._waiting[slot] = observation
        if len(self._waiting) >= _ENCODED_TOGETHER:
            self._encode(self._encoding)

    def take(self, slots: Array, rng: np.random.Generator) -> dict[str, Array | torch.Tensor]:
        """`slots` is (batch, time)."""
        if (encoding := self._encoding) is None:
            return {key: rows.take(slots) for key, rows in self._rows.items()}
        self._encode(encoding)
        first, taken = slots * self._copies, {}
        for key, rows in self._rows.items():
            taken[key] = rows.take(first + rng.integers(encoding.shifts, size=slots.shape))
            if encoding.strong:
                taken[STRONG + key] = rows.take(first[:, :1] + encoding.shifts)
        return taken

    def close(self) -> None:
        for rows in self._rows.values():
            rows.close()

    def _encode(self, encoding: FrameEncoding) -> None:
        waiting, self._waiting = self._waiting, {}
        for key, rows in self._rows.items() if waiting else ():
            features = encoding.encode(np.stack([observation[key] for observation in waiting.values()]))
            for slot, copies in zip(waiting, features, strict=True):
                for copy, values in enumerate(copies):
                    rows.put(slot * self._copies + copy, values)
