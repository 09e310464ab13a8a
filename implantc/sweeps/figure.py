"""A frontier as a figure for a paper: two columns wide, with its text kept as text."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from implantc.files import atomic_file
from implantc.report import units
from implantc.report.charts import GREY, PALE, RED
from implantc.sweeps import wording
from implantc.sweeps.fronts import COSTS, Frontier
from implantc.sweeps.wording import Plot

WIDTH_INCHES, ROW_INCHES, TRIM_INCHES, DOTS_PER_INCH = 7.1, 1.85, 0.6, 300
STYLE = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # TrueType, which publishers ask for
    "text.parse_math": False,  # a name may hold dollar signs
}
TEST = {"marker": "_", "color": GREY, "markersize": 3.5, "markeredgewidth": 0.7}
BEST = {"marker": "o", "color": "#16202e", "markersize": 9, "fillstyle": "none", "mew": 0.7}
OVER = {"marker": "o", "color": RED, "markersize": 6.5, "fillstyle": "none", "mew": 0.5}
LONGEST_LABEL, LEGEND_LETTERS = 24, 130  # letters in a label, and across the figure


def save_figure(frontier: Frontier, paths: Sequence[Path]) -> None:
    """Each path's suffix gives its format."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure = _figure(frontier)
        for path in paths:
            with atomic_file(path) as temporary:
                figure.savefig(temporary, dpi=DOTS_PER_INCH)


def _figure(frontier: Frontier) -> Figure:
    rows = max(len(frontier.panels), 1)
    figure = Figure((WIDTH_INCHES, rows * ROW_INCHES + TRIM_INCHES), layout="constrained")
    grid = figure.subplots(rows, len(COSTS), sharey="row", squeeze=False)
    for row, panel in zip(grid, frontier.panels, strict=False):
        for axes, plot in zip(row, wording.plots(frontier, panel), strict=True):
            _draw(axes, plot, frontier)
        name = wording.panel_name(frontier, panel)
        row[0].set_ylabel(plot.y_title + f"\n({name})" * bool(name))
    keys = _legend(frontier)
    longest = min(max(len(label) for label, _ in keys), LONGEST_LABEL)
    figure.legend(
        [Line2D([], [], linestyle="", **look) for _, look in keys],
        [_printable(label)[:LONGEST_LABEL] for label, _ in keys],
        loc="outside upper center",
        ncols=min(len(keys), LEGEND_LETTERS // (longest + 5)),
        frameon=False,
        handletextpad=0.1,
        columnspacing=1.2,
    )
    targets = dict.fromkeys(entry.target for entry in frontier.entries)
    words = [
        frontier.title if frontier.best else frontier.subtitle,
        f"Simulated {', '.join(targets)}",
    ]
    caption = ". ".join([*words, *[f"Data: {frontier.credit}"] * bool(frontier.credit)])
    lines = textwrap.fill(_printable(caption), 165, max_lines=3)
    figure.supxlabel(lines, x=0.005, ha="left", fontsize=5.5, color=GREY)
    return figure


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _legend(frontier: Frontier) -> list[tuple[str, dict[str, Any]]]:
    keys: list[tuple[str, dict[str, Any]]] = [
        (label, {"color": colour, "marker": shape, "markersize": 3.5})
        for label, colour, _, shape in dict.fromkeys(wording.looks(frontier).values())
    ]
    keys += [("test score", TEST), ("best", BEST)] * bool(frontier.best)
    return keys + [("over budget", OVER)] * any(e.figures.over_budget for e in frontier.entries)


def _draw(axes: Any, plot: Plot, frontier: Frontier) -> None:
    for front in plot.fronts:
        x, y = [*map(plot.x, front), plot.x_range[1]], [e.score for e in (*front, front[-1])]
        axes.step(x, y, where="post", color=PALE, linewidth=1, zorder=1)
    for entry, value in plot.tested:
        axes.vlines(plot.x(entry), entry.score, value, GREY, linewidth=0.3, zorder=1)
        axes.plot(plot.x(entry), value, **TEST, zorder=2)
    looks = wording.looks(frontier)
    for entry in plot.entries:
        (_, colour, _, shape), place = looks[entry], (plot.x(entry), entry.score)
        weight = {"markersize": 4, "zorder": 3} if plot.leads(entry) else {"ms": 3, "alpha": 0.35}
        axes.plot(*place, color=colour, marker=shape, markeredgewidth=0, **weight)
        for look in [OVER] * bool(entry.figures.over_budget) + [BEST] * (entry is frontier.best):
            axes.plot(*place, **look, clip_on=entry.score < plot.y_range[0])
    if plot.logarithmic:
        axes.set_xscale("log")
        axes.set_xticks(plot.ticks, [units.number(tick) for tick in plot.ticks])
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.set(xlim=plot.x_range, ylim=plot.y_range, xlabel=plot.x_title, axisbelow=True)
    axes.grid(axis="y", color="#edf0f4", linewidth=0.5)
