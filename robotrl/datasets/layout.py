"""Decides an import's task, and which columns fill each of its observations."""

import statistics
from itertools import islice, pairwise

import numpy as np

from robotrl.core.actions import ActionSpec, Continuous, Discrete
from robotrl.core.errors import UserError
from robotrl.core.specs import DTYPES, Array, ObservationSpec, TaskSpec
from robotrl.datasets.columns import Part, pick, resolve
from robotrl.datasets.pictures import entry_for, resized
from robotrl.datasets.source import WHERE, ColumnMap, Row, Source

_RATE_TOLERANCE = 0.05


def sample_observations(first: Row, columns: ColumnMap, name: object) -> dict[str, tuple[list[Part], Array]]:
    """Each of the map's observations, with its value in the first row."""
    if not columns.observations or not columns.action:
        raise UserError(
            f"nothing says which columns of {name} are the observations and the action. Pass --map FILE, "
            "with `observations: {state: [x, y]}` and `action: [u]`."
        )
    found = {}
    for key, given in columns.observations.items():
        value = pick(first, parts := resolve(given, first, name))
        value = np.full(len(parts), np.nan) if value is None else value
        if value.dtype.name not in DTYPES:
            raise UserError(f"{first[WHERE]}: the observation {key} is not numbers. Leave it out with --map.")
        found[key] = parts, resized(key, value, columns.image_size) if columns.image_size else value
    return found


def inferred_spec(
    source: Source, samples: dict[str, tuple[list[Part], Array]], action: list[Part]
) -> TaskSpec:
    columns = source.map
    if unknown := set(columns.privileged) - samples.keys():
        raise UserError(
            f"privileged names {min(unknown)}, which is not among the observations. Add it there."
        )
    entries = tuple(
        entry_for(key, x, "privileged" if key in columns.privileged else "policy")
        for key, (_, x) in samples.items()
    )
    low, high = _action_bounds(source, action)
    parts: list[Continuous | Discrete] = [
        Continuous("", *bounds) for bounds in zip(low.tolist(), high.tolist(), strict=True)
    ]
    for entry in columns.choices:
        if entry >= len(parts) or not (low[entry] % 1 == high[entry] % 1 == 0 and low[entry] < high[entry]):
            raise UserError(f"choices names entry {entry}, which does not run over whole numbers. Fix --map.")
        part = parts[entry]
        parts[entry] = Discrete("", int(part.high - part.low) + 1, part.low, part.high, ordered=False)
    rate_hz = columns.rate_hz or measured_rate(source)
    return TaskSpec.of("imported", entries, ActionSpec(tuple(parts)), rate_hz=rate_hz)


def fitted_parts(spec: TaskSpec, samples: dict[str, tuple[list[Part], Array]]) -> dict[str, list[Part]]:
    """By name. Where names differ, one flat vector is cut up in order, or several are joined."""
    parts = {key: own for key, (own, _) in samples.items()}
    missing = [e for e in (*spec.vectors("policy"), *spec.vectors("privileged")) if e.key not in parts]
    known = {entry.key for entry in spec.observations}
    spare = [(own, x) for key, (own, x) in samples.items() if key not in known and x.ndim < 3]
    if missing and sum(entry.size for entry in missing) == sum(x.size for _, x in spare):
        numbers = [one for own, x in spare for one in _single_numbers(own, x.size)]
        for entry in missing:
            parts[entry.key], numbers = numbers[: entry.size], numbers[entry.size :]
    for entry in spec.observations:
        shown = samples[entry.key][1] if entry.key in samples else None
        if entry.key not in parts and entry.role != "logged":
            has = ", ".join(f"{key}{list(x.shape)}" for key, (_, x) in samples.items())
            raise UserError(
                f"{spec.name} observes {entry}, and the source has {has}. Name its columns in --map."
            )
        if shown is not None and not _fits(entry, shown):
            cure = "Set image_size in --map." if entry.is_image else "Check its columns in --map."
            raise UserError(f"{spec.name} observes {entry}, and the source's is {list(shown.shape)}. {cure}")
    return parts


def _fits(entry: ObservationSpec, shown: Array) -> bool:
    if entry.layout and np.squeeze(shown).shape == tuple(
        length for length in entry.layout.shape if length != 1
    ):
        return True
    if entry.is_image and shown.ndim == 3:
        return shown.shape == entry.shape
    return shown.size == entry.size or (entry.one_hot_from is not None and shown.size == 1)


def require_rate(spec: TaskSpec, source: Source) -> None:
    found = source.map.rate_hz or measured_rate(source)
    if found and spec.rate_hz and abs(found * spec.action_repeat / spec.rate_hz - 1) > _RATE_TOLERANCE:
        raise UserError(
            f"the source has {found:g} rows a second, and {spec.name} decides "
            f"{spec.rate_hz / spec.action_repeat:g} times. Set task.rate_hz to match, or rate_hz in --map."
        )


def measured_rate(source: Source) -> float | None:
    if (name := source.map.time) is None:
        return None
    times = (row.get(name) for row in islice(source.rows(images=False), 1000))
    periods = [b - a for a, b in pairwise(t for t in times if isinstance(t, int | float)) if b > a]
    return float(f"{1 / statistics.median(periods):.3g}") if periods else None


def _single_numbers(parts: list[Part], size: int) -> list[Part]:
    if len(parts) == size:
        return parts
    if len(parts) > 1:
        raise UserError(
            "an observation that joins several arrays cannot be cut up. Name the task's own in --map."
        )
    name, part = parts[0]
    start = part.start if part else 0
    return [(name, slice(index, index + 1)) for index in range(start, start + size)]


def _action_bounds(source: Source, action: list[Part]) -> tuple[Array, Array]:
    """The map's. Else [-1, 1] if the actions fit that, and if not, the range that they span."""
    columns, low, high = source.map, np.array(np.inf), np.array(-np.inf)
    stated = columns.action_low is not None and columns.action_high is not None
    for row in source.rows(images=False):
        try:
            if (value := pick(row, action)) is None:
                continue
            value = np.asarray(value, np.float32).ravel()
            value = np.where(np.isfinite(value), value, np.nan)
            low, high = np.fmin(low, value), np.fmax(high, value)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{row[WHERE]}: its action does not fit the others ({error}). Fix that row."
            ) from None
        if stated:
            break
    if not low.shape:
        raise UserError("no row has an action. Check the action's columns in --map.")
    if (low >= -1).all() and (high <= 1).all():
        kept = np.isin(np.arange(low.size), columns.choices)
        low, high = np.where(kept, low, -1), np.where(kept, high, 1)
    try:
        low = low if columns.action_low is None else np.broadcast_to(columns.action_low, low.shape)
        high = high if columns.action_high is None else np.broadcast_to(columns.action_high, high.shape)
    except ValueError:
        raise UserError(f"action_low and action_high need one number, or {low.size}. Fix --map.") from None
    return low.astype(np.float32), high.astype(np.float32)
