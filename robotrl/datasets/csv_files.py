"""CSV logs: one row for each step, under a header that a column map refers to."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.spreadsheets import as_text
from robotrl.datasets.columns import matches, names_in, overlaid, resolve
from robotrl.datasets.csv_cells import decimal_mark, read_cell, seconds
from robotrl.datasets.exporting import Export
from robotrl.datasets.source import WHERE, ColumnMap, Request, Row, note_at

FILE_NAME, NOTE_NAME = "episodes.csv", "robotrl.json"
MAX_LINE = 16 << 20
_DELIMITERS = ",;\t| "
_TITLE_LINES, _SAMPLED_ROWS = 50, 2000


class CsvSource:
    def __init__(self, request: Request) -> None:
        self._path = request.path / FILE_NAME if request.path.is_dir() else request.path
        note = note_at(self._path.with_name(NOTE_NAME)) if self._path.name == FILE_NAME else None
        self.task, self.stated = note, (note.episodes, note.steps) if note else (None, None)
        columns = overlaid(note.map if note else ColumnMap(), request.map_file)
        if not (columns.observations and columns.action):
            raise UserError(
                f"nothing says what the columns of {self._path} mean. Pass --map FILE, with "
                "`observations: {state: [x, y]}` and `action: [u]`."
            )
        self._skipped, self._delimiter, self._header = self._find_header(columns)
        self.map = _as_spelled(columns, self._header)
        numbers = [*self.map.observations.values(), self.map.action, self.map.reward or ()]
        self._numbers = {name for given in numbers for name, _ in resolve(given, self._header, self._path)}
        singles = tuple(self.map.single_columns().values())
        resolve(singles, self._header, self._path)
        used = self._numbers | set(singles) | {name for name in self._header if name.startswith("robotrl.")}
        if twice := [name for name, count in Counter(self._header).items() if count > 1 and name in used]:
            raise UserError(f"{self._path} has two columns named {twice[0]!r}. Rename one.")
        self._used = [(index, name) for index, name in enumerate(self._header) if name in used]
        numeric = [index for index, name in self._used if name in self._numbers or name == self.map.time]
        sample = (cells[index] for _, cells in islice(self._lines(), _SAMPLED_ROWS) for index in numeric)
        self._decimal = self.map.decimal or decimal_mark(sample, self._delimiter)

    def rows(self, *, images: bool = True) -> Iterator[Row]:
        for where, cells in self._lines():
            row: dict[str, Any] = {WHERE: where}
            try:
                for index, name in self._used:
                    value = row[name] = read_cell(cells[index], self._decimal)
                    if isinstance(value, str) and name in self._numbers:
                        raise ValueError(f"{value!r} is not a number. Fix it, or delete the row")
                if name := self.map.time or "":
                    row[name] = seconds(row[name])
            except ValueError as error:
                raise UserError(f"{where}, column {name}: {error}.") from None
            yield row

    def _text(self) -> Iterator[str]:
        try:
            with self._path.open(encoding="utf-8-sig", newline="") as file:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE or "\0" in line:
                        raise UserError(
                            f"{self._path} is not a CSV file. Save it as CSV UTF-8, or check --format."
                        )
                    yield line
        except UnicodeDecodeError:
            raise UserError(f"{self._path} is not UTF-8 text. Save it again as CSV UTF-8.") from None

    def _lines(self) -> Iterator[tuple[str, list[str]]]:
        reader = _reader(islice(self._text(), self._skipped, None), self._delimiter)
        width = len(self._header)
        needed = 1 + max(index for index, name in enumerate(self._header) if name)
        try:
            for cells in reader:
                where = f"{self._path}, line {self._skipped + reader.line_num}"
                if not "".join(cells).strip() or cells[0].startswith("#"):
                    continue
                if cells[0].strip() == self._header[0] and _cleaned(cells) == self._header:
                    continue
                if len(cells) < needed or "".join(cells[width:]).strip():
                    cause = (
                        "It may be truncated" if len(cells) < width else "Quote numbers with decimal commas"
                    )
                    raise UserError(
                        f"{where} has {len(cells)} cells under {width} columns. {cause}; fix that row."
                    )
                yield where, cells
        except csv.Error as error:
            raise UserError(
                f"{self._path}, line {self._skipped + reader.line_num}: {error}. Check its quotes."
            ) from None

    def _find_header(self, columns: ColumnMap) -> tuple[int, str, list[str]]:
        """The line, among the first, that names most of the map's columns. What is above it is a title."""
        wanted = [
            _folded(name)
            for given in (*columns.observations.values(), columns.action)
            for name in names_in(given)
        ]
        best: tuple[tuple[int, int], int, str, list[str]] = ((0, 0), 0, ",", [])
        for number, line in enumerate(islice(self._text(), _TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                try:
                    cells = _cleaned(next(_reader([line.lstrip("#%")], delimiter), []))
                except csv.Error:
                    continue
                cells[:1] = [cell.removeprefix("#").strip() for cell in cells[:1]]
                names = set(map(_folded, cells))
                found = sum(
                    x in names or ("*" in x and any(matches(name, x) for name in names)) for x in wanted
                )
                if (found, len(cells)) > best[0] and (found > best[0][0] or not (found or delimiter == " ")):
                    best = (found, len(cells)), number, delimiter, cells
        if not any(best[3]):
            raise UserError(f"{self._path} holds no rows. Check that it is the right one.")
        if not best[0][0] and _is_all_numbers(self._text()):
            raise UserError(
                f"{self._path} has no header, so --map cannot name its columns. Add a first line with a name "
                "for each, separated as its numbers are."
            )
        return best[1:]


def write(export: Export, folder: Path) -> None:
    spec = export.spec
    if images := [entry.key for entry in spec.observations if entry.is_image]:
        raise UserError(
            f"a CSV file cannot hold the images {', '.join(images)}. Use --format lerobot or minari."
        )
    # The prefix also keeps a spreadsheet from taking a key for a formula.
    names = {
        e.key: tuple(f"observation.{' '.join(e.key.split())}.{i}" for i in range(e.size))
        for e in spec.observations
    }
    actions = tuple(f"action.{index}" for index in range(spec.action_size))
    singles = {key: key for key in ("episode", "reward", "terminated", "success", "intervened")}
    columns = ColumnMap({key: own for key, own in names.items() if own}, actions, decimal=".", **singles)  # type: ignore[arg-type]
    with (folder / FILE_NAME).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for number, outgoing in enumerate(export, 1):
            episode = outgoing.episode
            if number == 1:
                header = ["episode", *(name for own in names.values() for name in own), *actions]
                writer.writerow([*header, *list(singles)[1:], "robotrl.env_steps", *outgoing.constant])
            success = "" if episode.success is None else int(episode.success)
            for step in range(len(episode) + 1):
                seen = [x for rows in episode.observations.values() for x in _cells(rows[step])]
                rest: list[Any] = [""] * (len(actions) + 5 + len(outgoing.constant))
                if step < len(episode):
                    rest = [*_cells(episode.actions[step]), *_cells(episode.rewards[step])]
                    rest += [int(outgoing.terminated[step]), success, int(episode.intervened[step])]
                    rest += [outgoing.env_steps[step], *map(as_text, outgoing.constant.values())]
                writer.writerow([number, *seen, *rest])
    (folder / NOTE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(export.note(columns))))


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    """Columns that are lined up with spaces may have tabs among them, and spaces at either end."""
    spaced = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(spaced if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)


def _is_all_numbers(lines: Iterable[str]) -> bool:
    """Whether the first line that is no comment has values, where a header has names."""
    first = next((line for line in lines if line.strip() and line[0] not in "#%"), "")
    return 2 * len(re.findall(r"(?<![^\s,;|\"])[-+]?\.?\d", first)) > len(re.findall(r"[^\s,;|]+", first))


def _cells(values: Any) -> list[str]:
    """The shortest text that reads back as the same number."""
    flat = np.ravel(values)
    return list(map(str, flat.astype(int) if flat.dtype == bool else flat))


def _cleaned(cells: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip()) for cell in cells]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def _as_spelled(columns: ColumnMap, header: list[str]) -> ColumnMap:
    """The map's names as this header writes them, whatever their case and spacing."""

    def spelled(given: Any) -> Any:
        found = [
            column
            for name in names_in(given)
            for column in (
                [name] if name in header else [c for c in header if matches(_folded(c), _folded(name))]
            )
            or [name]
        ]
        if len(found) > len(names_in(given)) and not any("*" in name for name in names_in(given)):
            raise UserError(f"{given} could mean any of the columns {found}. Spell it as the header does.")
        return tuple(found)

    singles = {key: spelled(name)[0] for key, name in columns.single_columns().items()}
    observations = {key: spelled(given) for key, given in columns.observations.items()}
    return replace(columns, observations=observations, action=spelled(columns.action), **singles)
