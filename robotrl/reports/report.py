"""Writes the page, the figures and the tables."""

import base64
import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from robotrl.errors import UserError
from robotrl.files import write_atomically
from robotrl.reports.figures import Methods, draw_task
from robotrl.reports.runs import (
    AXES,
    SERIES,
    WINDOW,
    RunLog,
    as_typed,
    differing_settings,
    find_runs,
    method_names,
)
from robotrl.reports.statistics import with_interval
from robotrl.spreadsheets import as_text

PAGE_NAME = "report.html"
ALL_TASKS = "all tasks"
_FIGURE_NAME = re.compile(r"\d+-[\w-]*-(success|return)\.pdf")
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>robotrl report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1rem }
th, td { text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #ddd }
img { max-width: 100% }
</style>
<h1>robotrl report</h1>"""
_METHOD = f"""<p>
A line is the interquartile mean of a method's seeds, and its band spans them. A training point is the mean
of the last {WINDOW} episodes. In <b>autonomous</b>, an episode with a takeover is a failure, or its return
is left out; <b>with takeovers</b> counts every episode as it ended. Final scores are each run's last point,
with a 95% bootstrap interval over seeds, which is too narrow with fewer than about five. Robot minutes
include resets, and leave out demonstrations. Operator minutes are those spent steering. For an offline run,
steps are updates.
</p>"""


def write_report(paths: Sequence[str], out: str) -> dict[str, Any]:
    runs, folder = find_runs(paths), Path(out).expanduser()
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _holds_report(folder)):
        raise UserError(f"{out} holds something other than a report. Name another folder with --out.")
    names = method_names(runs)
    tasks: dict[str, dict[str, list[RunLog]]] = defaultdict(lambda: defaultdict(list))
    for run, name in zip(runs, names, strict=True):
        tasks[f"{run.task}: {run.measure}"][name].append(run)
    scores, page = _scores(tasks), [_HEAD, _METHOD]
    files = {"scores.csv": _csv(list(scores[0]), (row.values() for row in scores))}
    if overall := [row for row in scores if row["task"].startswith(ALL_TASKS)]:
        page += [f"<h2>{escape(overall[0]['task'])}</h2>", _score_table(overall)]
        page += _mixed_settings(runs, names)
    for number, (task, methods) in enumerate(tasks.items(), 1):
        figure = draw_task(methods, list(dict.fromkeys(names)))
        files[f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', task)[-60:]}.pdf"] = _saved(figure, "pdf")
        picture = base64.b64encode(_saved(figure, "svg")).decode()
        page += [f"<h2>{escape(task)}</h2>", _score_table([row for row in scores if row["task"] == task])]
        page.append(f'<img alt="Learning curves" src="data:image/svg+xml;base64,{picture}">')
    listed = ([str(run.path), run.task, name, run.seed] for run, name in zip(runs, names, strict=True))
    page += ["<h2>Runs</h2>", _table(["run", "task", "method", "seed"], listed), "</html>"]
    files["curves.csv"] = _curves(runs, names)
    for name, content in {PAGE_NAME: "\n".join(page).encode(errors="replace"), **files}.items():
        write_atomically(folder / name, content, durable=False)
    for path in folder.glob("*.pdf"):
        if path.name not in files and _FIGURE_NAME.fullmatch(path.name):
            path.unlink()
    return {"page": str(folder / PAGE_NAME), "files": list(files), "runs": len(runs), "scores": scores}


def _holds_report(folder: Path) -> bool:
    page = folder / PAGE_NAME
    return page.is_file() and b"<title>robotrl report</title>" in page.read_bytes()


def _mixed_settings(runs: list[RunLog], names: list[str]) -> list[str]:
    """A score over all tasks says so when its agent was not set up alike on each."""
    notes = []
    for name in dict.fromkeys(names):
        keys = differing_settings([run for run, own in zip(runs, names, strict=True) if own == name])
        if mixed := ", ".join(as_typed(key) for key in keys if not key.startswith(("task/", "robot/"))):
            notes.append(f"<p>{escape(f'From task to task, {name} differs in {mixed}.')}</p>")
    return notes


def _scores(tasks: dict[str, dict[str, list[RunLog]]]) -> list[dict[str, Any]]:
    """For each task, and over all of them if they share a measure, for each method that ran on all."""
    groups: dict[str, list[Methods]] = {task: [methods] for task, methods in tasks.items()}
    measures = {task.rpartition(": ")[2] for task in tasks}
    if len(tasks) > 1 and len(measures) == 1:
        groups[f"{ALL_TASKS}: {measures.pop()}"] = list(tasks.values())
    rows = []
    for task, group in groups.items():
        for name, series in ((name, series) for name in group[0] for series in SERIES):
            finals = [
                [x for run in one.get(name, ()) if (x := run.final(series)) is not None] for one in group
            ]
            if all(finals):
                mean, low, high = with_interval(finals)
                row = {"task": task, "method": name, "episodes": series, "runs": sum(map(len, finals))}
                rows.append(row | {"interquartile_mean": mean, "low": low, "high": high})
    return rows


def _score_table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[Any]:
        interval = "needs two seeds" if row["low"] is None else f"{row['low']:.4g} to {row['high']:.4g}"
        return [
            row["method"],
            SERIES[row["episodes"]],
            row["runs"],
            f"{row['interquartile_mean']:.4g}",
            interval,
        ]

    return _table(["method", "episodes", "runs", "interquartile mean", "95% interval"], map(cells, rows))


def _table(header: list[str], rows: Iterable[list[Any]]) -> str:
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    lines += ["".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _curves(runs: list[RunLog], names: list[str]) -> bytes:
    rows = (
        [str(run.path), run.task, name, run.seed, series, run.measure, *point]
        for run, name in zip(runs, names, strict=True)
        for series, curve in run.series.items()
        for point in zip(*(curve[key].tolist() for key in ("value", *AXES)), strict=True)
    )
    return _csv(["run", "task", "method", "seed", "episodes", "measure", "value", *AXES], rows)


def _csv(header: list[str], rows: Iterable[Iterable[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        return "" if isinstance(value, float) and math.isnan(value) else as_text(value)

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue().encode(errors="replace")


def _saved(figure: Figure, kind: str) -> bytes:
    # Journals refuse the default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(content := io.BytesIO(), format=kind)
    return content.getvalue()
