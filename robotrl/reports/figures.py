"""One task's curves: a row for each kind of episode, and a column for each measure of cost."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from robotrl.reports.runs import AXES, SERIES, RunLog
from robotrl.reports.statistics import band

Methods = Mapping[str, Sequence[RunLog]]


def draw_task(methods: Methods, order: Sequence[str]) -> Figure:
    """`order` lists every method of the report, so that each keeps its colour from task to task."""
    bands = {
        (series, axis, name): found
        for series in SERIES
        for axis in AXES
        for name, runs in methods.items()
        if (
            found := band(
                [(r.series[series][axis], r.series[series]["value"]) for r in runs if series in r.series]
            )
        )
    }
    rows = [series for series in SERIES if any(key[0] == series for key in bands)] or ["evaluation"]
    columns = [axis for axis in AXES if any(key[1] == axis for key in bands)] or ["steps"]
    colours = {name: colormaps["tab10"](order.index(name) % 10) for name in methods}
    measure = next(iter(methods.values()))[0].measure
    width = max(6, 3.1 * len(columns))
    labels = [textwrap.fill(f"{name} ({len(runs)})", int(12 * width)) for name, runs in methods.items()]
    legend_height = sum(0.25 + 0.16 * label.count("\n") for label in labels)
    figure = Figure((width, 2.4 * len(rows) + legend_height + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), sharex="col", sharey=True, squeeze=False)
    for (series, axis, name), (places, middle, least, most) in bands.items():
        axes = grid[rows.index(series), columns.index(axis)]
        axes.plot(places, middle, color=colours[name], marker="o", markersize=3, markevery=[-1])
        axes.fill_between(places, least, most, color=colours[name], alpha=0.18, linewidth=0)
    for axes in grid.flat:
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    for axes, series in zip(grid[:, 0], rows, strict=True):
        axes.set_title(SERIES[series], loc="left", fontsize=10)
        axes.set_ylabel(measure)
        axes.set_ylim((-0.03, 1.03) if measure == "success" else (None, None))
    for axes, axis in zip(grid[-1], columns, strict=True):
        axes.set_xlabel(AXES[axis])
    lines = [Line2D([], [], color=colour) for colour in colours.values()]
    for text in figure.legend(lines, labels, loc="outside lower left", frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)
    return figure
