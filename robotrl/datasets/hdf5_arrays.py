"""Rows from the arrays of an HDF5 file, a block at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from robotrl.datasets.source import unreadable

Columns = dict[str, h5py.Dataset]
_BLOCK_BYTES = 1 << 20
_SCALARS = ("rewards", "terminals", "timeouts", "dones", "success", "terminated", "truncated")


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            # Its cache of group metadata would otherwise grow with the number of demonstrations.
            settings = file.id.get_mdc_config()
            settings.set_initial_size, settings.initial_size = True, 1 << 17
            settings.min_size = settings.max_size = 1 << 17
            file.id.set_mdc_config(settings)
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise unreadable(path, error) from None


def datasets(group: h5py.Group) -> Columns:
    """Those with rows of numbers. Links to other files are not followed."""
    found = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and not item.external and item.ndim:
            found[name] = item

    group.visititems(note)
    return found


def blocks(columns: Columns, first: int = 0, count: int | None = None) -> Iterator[dict[str, Any]]:
    """Each row from `first` on, up to `count` or the shortest array's end."""
    count = min(map(len, columns.values()), default=0) if count is None else count
    size = max(1, _BLOCK_BYTES * count // max(1, sum(dataset.nbytes for dataset in columns.values())))
    for start in range(first, count, size):
        block = {name: dataset[start : min(start + size, count)] for name, dataset in columns.items()}
        # Some store a reward as a row of one.
        block = {
            name: x[:, 0] if x.shape[1:] == (1,) and name in _SCALARS else x for name, x in block.items()
        }
        for values in zip(*block.values(), strict=True):
            yield dict(zip(block, values, strict=True))


def in_numbered_order(names: Iterable[Any]) -> list[Any]:
    return sorted(names, key=lambda name: ([int(n) for n in re.findall(r"\d+", str(name))], str(name)))
