"""Reads a column map, and picks what it names out of a row."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from robotrl.config.settings import parse_settings
from robotrl.config.yaml_files import read_yaml
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import Array
from robotrl.datasets.source import WHERE, ColumnMap, Columns, Row

Part = tuple[str, slice | None]
_SLICED = re.compile(r"(.+)\[(\d*):(\d*)\]")
_TRUE, _FALSE = ("true", "yes", "y", "t"), ("false", "no", "n", "f")


def overlaid(own: ColumnMap, map_file: str | None) -> ColumnMap:
    """A format's own map, with each key that the user's file has in place of its own."""
    if map_file is None:
        return own
    values = read_yaml(map_file)
    try:
        given = parse_settings(ColumnMap, values)
    except UserError as error:
        raise UserError(f"{map_file}: {error}") from None
    return replace(own, **{key: getattr(given, key) for key in values})


def names_in(columns: Columns) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns)


def resolve(columns: Columns, known: Collection[str], source: object) -> list[Part]:
    parts: list[Part] = []
    for name in names_in(columns):
        sliced = _SLICED.fullmatch(name)
        if name in known:
            parts.append((name, None))
        elif sliced and sliced[1] in known:
            parts.append((sliced[1], slice(int(sliced[2] or 0), int(sliced[3]) if sliced[3] else None)))
        elif "*" in name and (found := [key for key in known if matches(key, name) and key != WHERE]):
            parts += [(key, None) for key in found]
        else:
            hint = choices_hint(name, [key for key in known if not key.startswith("\0")][:200])
            raise UserError(f"{source} has no column {name!r}. {hint}")
    return parts


def used_columns(columns: ColumnMap, known: Collection[str]) -> set[str]:
    """Those of `known` that the map names."""
    lists = *columns.observations.values(), columns.action, tuple(columns.single_columns().values())
    names = {name for given in lists for name in names_in(given)}
    names |= {sliced[1] for name in names if (sliced := _SLICED.fullmatch(name))}
    return {key for key in known if key in names or any("*" in name and matches(key, name) for name in names)}


def matches(name: str, pattern: str) -> bool:
    """Only `*` is special, since brackets are common in names."""
    return fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def pick(row: Row, parts: list[Part]) -> Array | None:
    """None where all of its columns are empty, and NaN for each that is."""
    values = [row.get(name) for name, _ in parts]
    if all(value is None for value in values):
        return None
    if len(parts) == 1 and parts[0][1] is None:
        return np.asarray(values[0])
    pieces = (np.ravel(np.nan if value is None else value) for value in values)
    return np.concatenate(
        [x if part[1] is None else x[part[1]] for x, part in zip(pieces, parts, strict=True)]
    )


def truth(value: Any) -> bool | None:
    if isinstance(value, str):
        if value.lower() not in (*_TRUE, *_FALSE):
            raise ValueError(f"{value!r} is neither true nor false")
        return value.lower() in _TRUE
    return None if value is None or value != value else bool(value)
