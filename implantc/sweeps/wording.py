"""What the page, the figure and the terminal all say of a frontier, and how they colour it."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from implantc.report import units
from implantc.report.charts import BLUE, GREEN, GREY, ORANGE, RED
from implantc.report.page import Notice
from implantc.report.wording import METRICS
from implantc.sweeps.fronts import COSTS, Cost, Entry, Frontier, grouped, pareto, rivals

COLOURS = (BLUE, ORANGE, GREEN, "#8a5cd6", RED, GREY, "#8c564b", "#17a2b8", "#b5a400", "#e377c2")
# Plotly's name and matplotlib's. Shapes tell decoders apart in print, and without colour vision.
SHAPES = (("circle", "o"), ("square", "s"), ("diamond", "D"), ("triangle-up", "^"),
          ("triangle-down", "v"), ("pentagon", "p"), ("cross", "P"))  # fmt: skip
SCOPES = {"chip": "whole chips", "core": "bare cores"}
LINEAR_UP_TO = 2.0  # a cost's axis is logarithmic where its values span a larger ratio
SCORE_SPAN = 0.02  # the least that a score's axis shows


class Column(NamedTuple):
    heading: str
    cell: Callable[[Entry], str]
    numeric: bool = True
    in_terminal: bool = False


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def metric_name(frontier: Frontier, entries: Sequence[Entry] = ()) -> str:
    metrics = {entry.figures.metric for entry in entries or frontier.entries}
    name = METRICS[metrics.pop()] if len(metrics) == 1 else "Score"
    return name if name == METRICS["r2"] else name.lower()


def score(entry: Entry) -> str:
    return units.score(entry.figures.score, entry.figures.metric)


def test_score(frontier: Frontier, entry: Entry) -> str:
    if entry not in frontier.test_scores:
        return ""
    return units.score(frontier.test_scores[entry], entry.figures.metric)


def columns(frontier: Frontier) -> list[Column]:
    """A column that would say the same in every row is left out."""

    def varies(cell: Callable[[Entry], str]) -> bool:
        return len(set(map(cell, frontier.entries))) > 1

    def cost_column(cost: Cost) -> Column:
        heading = capitalised(cost.name.replace("decoder ", "").replace(" power", ""))
        return Column(heading, lambda entry: cost.show(cost.of(entry.figures)), in_terminal=True)

    metric, swept = metric_name(frontier), frontier.best is not None
    optional = [
        Column("Target", lambda entry: entry.target, False),
        Column("Scored on", lambda entry: entry.task, False),
        Column("Metric", lambda entry: METRICS[entry.figures.metric], False),
    ]
    return [
        Column("Trial" if swept else "Build", lambda entry: entry.name, swept, True),
        Column("Decoder", lambda entry: entry.decoder, False, True),
        Column("Choices" if swept else "In use", lambda entry: entry.description, False),
        *(column for column in optional if varies(column.cell)),
        Column("Valid." if swept else capitalised(metric), score, in_terminal=True),
        *[Column("Test", lambda entry: test_score(frontier, entry), in_terminal=True)] * swept,
        *map(cost_column, COSTS),
        Column("RAM", lambda entry: units.size(entry.figures.ram_bytes)),
        Column("Cycles", lambda entry: f"{entry.figures.cycles:,.0f}"),
    ]


def best_sentence(frontier: Frontier) -> str:
    best = frontier.best
    assert best is not None
    role = "Nearest to the budget" if best.figures.over_budget else "Best within the budget"
    return (
        f"{role}: trial {best.name}, {best.decoder} ({best.description}) on {best.target}, with "
        f"test {metric_name(frontier)} {test_score(frontier, best)}."
    )


def notices(frontier: Frontier) -> list[Notice]:
    found = list(frontier.notices)
    if any(entry.figures.scope == "core" for entry in frontier.entries):
        text = (
            "A bare core's power leaves out the rest of a chip, so cores have fronts of their own "
            "and are never ranked against whole chips."
        )
        found.append(Notice(text, "plain"))
    return found


def panel_name(frontier: Frontier, panel: Sequence[Entry]) -> str:
    """Empty if there is nothing to tell it from."""
    figures = panel[0].figures
    if len({entry.figures.metric for entry in frontier.entries}) > 1:
        return f"{SCOPES[figures.scope]}, by {metric_name(frontier, panel)}"
    return SCOPES[figures.scope] if len(frontier.panels) > 1 or figures.scope == "core" else ""


class Look(NamedTuple):
    label: str
    colour: str
    plotly_shape: str
    matplotlib_shape: str


def looks(frontier: Frontier) -> dict[Entry, Look]:
    """One for each decoder or, where that would confuse a few compared builds, for each build."""
    entries = frontier.entries
    groups = grouped(entries, lambda entry: entry.decoder)
    by_name = not frontier.best and len(groups) < len(entries) <= len(COLOURS)
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(SHAPES))
    return {
        entry: Look(entry.name if by_name else entry.decoder, colour, *shapes)
        for group, (colour, shapes) in zip(
            [[entry] for entry in entries] if by_name else groups, styles, strict=False
        )
        for entry in group
    }


class Plot(NamedTuple):
    """Accuracy against one cost, for one panel's builds."""

    cost: Cost
    entries: Sequence[Entry]
    fronts: list[list[Entry]]  # one for each set of rivals
    tested: list[tuple[Entry, float]]  # the fronts' test scores
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    logarithmic: bool
    x_title: str
    y_title: str

    def x(self, entry: Entry) -> float:
        return self.cost.of(entry.figures) / self.cost.per_unit

    def leads(self, entry: Entry) -> bool:
        return any(entry in front for front in self.fronts)

    @property
    def ticks(self) -> list[float]:
        """Round numbers for a logarithmic axis: as many as leave room for their labels."""
        low, high = self.x_range
        for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            values = (digit * 10.0**power for power in range(-3, 10) for digit in digits)
            if len(ticks := [value for value in values if low <= value <= high]) <= 5:
                break
        return ticks


def plots(frontier: Frontier, panel: Sequence[Entry]) -> list[Plot]:
    """The four share one range of scores, which stops at 0 if any score is above that."""
    scores = [entry.score for entry in panel]
    scores += [value for entry in panel if (value := frontier.test_scores.get(entry)) is not None]
    top = max(scores)
    bottom = max(min(scores), 0) if top > 0 else min(scores)
    room = max(0.06 * (top - bottom), (SCORE_SPAN - (top - bottom)) / 2)
    y_title = capitalised(f"{frontier.part} {metric_name(frontier, panel)}".strip())
    best = [entry for entry in panel if entry is frontier.best]

    def plot(cost: Cost) -> Plot:
        fronts = [pareto(group, cost) for group in rivals(panel)]
        tests = ((entry, frontier.test_scores.get(entry)) for front in fronts for entry in front)
        tested = [(entry, value) for entry, value in tests if value is not None]
        values = [cost.of(entry.figures) / cost.per_unit for entry in panel]
        if frontier.best:  # beaten trials far to the right would squeeze the front into a corner
            last = max(cost.of(e.figures) / cost.per_unit for e in (*fronts[0], *best))
            values = [value for value in values if value <= last * max(last / min(values), 1.1)]
        ratio = max(values) / min(values)
        margin = max(ratio**0.06, 1.005)
        ranges = ((min(values) / margin, max(values) * margin), (bottom - room, top + room))
        x_title = f"{capitalised(cost.name)} ({cost.unit})"
        return Plot(cost, panel, fronts, tested, *ranges, ratio > LINEAR_UP_TO, x_title, y_title)

    return [plot(cost) for cost in COSTS]
