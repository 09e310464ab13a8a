"""A frontier's page, in the style of a build's report."""

import math
from collections.abc import Sequence
from typing import Any

from implantc.report import units
from implantc.report.charts import GREY, PALE, RED
from implantc.report.page import Badge, Chart, Headline, Section, Table, render_page
from implantc.sweeps import wording
from implantc.sweeps.fronts import COSTS, Entry, Frontier, grouped, rivals
from implantc.sweeps.wording import Plot, capitalised

INK = "#16202e"
HOVER = "<b>%{customdata[0]}</b><br>" + "<br>".join(f"%{{customdata[{n}]}}" for n in range(1, 5))


def frontier_page(frontier: Frontier) -> str:
    sections = [_charts(frontier, panel) for panel in frontier.panels]
    tables = [_table(frontier, frontier.shortlist, "")]
    if frontier.best:
        title = f"All {units.counted(len(frontier.entries), 'build')}"
        tables.append(_table(frontier, frontier.entries, title))
    listing = Section("Builds on the front" if frontier.best else "Side by side", tables)
    return render_page(
        frontier.title,
        frontier.subtitle,
        [*sections, listing, *frontier.sections],
        verdict=_verdict(frontier),
        headlines=_headlines(frontier),
        notices=wording.notices(frontier),
        footer=frontier.credit and f"Data: {frontier.credit}",
    )


def _verdict(frontier: Frontier) -> Badge:
    if best := frontier.best:
        if best.figures.over_budget:
            return Badge("No build is within the budget", "bad")
        return Badge(f"Best within the budget: trial {best.name}", "good")
    within = sum(not entry.figures.over_budget for entry in frontier.entries)
    tone: Any = "good" if within == len(frontier.entries) else "warn" if within else "bad"
    return Badge(f"{within} of {len(frontier.entries)} within budget", tone)


def _headlines(frontier: Frontier) -> list[Headline]:
    """A sweep's best build, or the leader in each respect if all can be ranked."""
    metric = wording.metric_name(frontier)
    if best := frontier.best:
        test, validation = wording.test_score(frontier, best), wording.score(best)
        return [
            Headline("Decoder", best.decoder, best.description),
            Headline(f"Test {metric}", test, f"validation {validation}"),
            *(
                Headline(capitalised(cost.name), cost.show(cost.of(best.figures)), detail)
                for cost, detail in zip(COSTS, _details(best), strict=True)
            ),
        ]
    groups = rivals(frontier.entries)
    if len(groups) != 1:
        return []
    leader = max(groups[0], key=lambda entry: entry.score)
    headlines = [Headline(f"Highest {metric}", wording.score(leader), leader.name)]
    for cost in COSTS:
        leader = min(groups[0], key=lambda entry: cost.of(entry.figures))
        value = cost.show(cost.of(leader.figures))
        headlines.append(Headline(f"Least {cost.name}", value, leader.name))
    return headlines


def _details(entry: Entry) -> list[str]:
    """Something to say beside each cost."""
    figures = entry.figures
    return [
        entry.target,
        f"{units.counted(figures.inputs_in_use, 'input')} in use",
        f"RAM {units.size(figures.ram_bytes)}",
        f"{figures.cycles:,.0f} cycles a bin",
    ]


def _charts(frontier: Frontier, panel: Sequence[Entry]) -> Section:
    guide = "Solid marks are on that chart's front, and faint ones are dominated."
    if frontier.best:
        guide += " Marks are validation scores, and a dash is the same build's test score."
    if any(entry.figures.over_budget for entry in panel):
        guide += " A red rim is over budget."
    guide += " Point at a mark for its figures, drag to zoom, and click the legend to filter."
    charts = [_chart(frontier, plot) for plot in wording.plots(frontier, panel)]
    name = wording.panel_name(frontier, panel)
    return Section(f"Fronts of {name}" if name else "Fronts", [guide, *charts])


def _chart(frontier: Frontier, plot: Plot) -> Chart:
    def marks(name: str, entries: Sequence[Entry], marker: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [plot.x(entry) for entry in entries],
            "y": [entry.score for entry in entries],
            "marker": marker,
            "customdata": [_hover(frontier, entry) for entry in entries],
            "hovertemplate": f"{HOVER}<extra></extra>",
        }

    traces = [_staircase(plot, front) for front in plot.fronts]
    if plot.tested:
        dash = {"symbol": "line-ew-open", "size": 8, "color": GREY, "line": {"width": 1.5}}
        tested, scores = zip(*plot.tested, strict=True)
        rises = [entry.score - value for entry, value in plot.tested]
        stems = {"symmetric": False, "array": rises, "width": 0, "thickness": 0.7, "color": PALE}
        more = {"y": scores, "error_y": stems, "legendrank": 1001}
        traces.append(marks("test", tested, dash) | more)
    looks = wording.looks(frontier)
    for group in grouped(plot.entries, looks.get):
        group.sort(key=plot.leads, reverse=True)  # the legend takes the look of the first
        label, colour, shape, _ = looks[group[0]]
        rims = [RED if entry.figures.over_budget else "#ffffff" for entry in group]
        marker = {
            "color": colour,
            "symbol": shape,
            "size": [11 if plot.leads(entry) else 8 for entry in group],
            "opacity": [1 if plot.leads(entry) else 0.4 for entry in group],
            "line": {"color": rims, "width": [2 if rim == RED else 1 for rim in rims]},
        }
        traces.append(marks(label, group, marker))
    if frontier.best and frontier.best in plot.entries:
        ring = {"symbol": "circle-open", "size": 20, "color": INK, "line": {"width": 1.5}}
        traces.append(marks("best", [frontier.best], ring) | {"legendrank": 1002})
    title = f"{capitalised(wording.metric_name(frontier, plot.entries))} against {plot.cost.name}"
    return Chart(title, traces, _layout(plot), half=True, height=340)


def _staircase(plot: Plot, front: Sequence[Entry]) -> dict[str, Any]:
    """The best score that each cost can buy."""
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [*map(plot.x, front), plot.x_range[1]],
        "y": [entry.score for entry in (*front, front[-1])],
        "line": {"color": PALE, "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _layout(plot: Plot) -> dict[str, Any]:
    x_axis: dict[str, Any] = {"title": {"text": plot.x_title}, "range": plot.x_range}
    if plot.logarithmic:
        span = [math.log10(end) for end in plot.x_range]
        labels = [units.number(tick) for tick in plot.ticks]
        x_axis |= {"type": "log", "range": span, "tickvals": plot.ticks, "ticktext": labels}
    y_axis = {"title": {"text": plot.y_title}, "range": plot.y_range, "zeroline": False}
    tools = {"modebar": {"orientation": "v"}, "margin": {"r": 32}}  # clear of the legend
    return {"xaxis": x_axis, "yaxis": y_axis, "hovermode": "closest", "showlegend": True} | tools


def _hover(frontier: Frontier, entry: Entry) -> list[str]:
    test, figures = wording.test_score(frontier, entry), entry.figures
    scores = f"{frontier.part} {wording.score(entry)}" + f", test {test}" * bool(test)
    return [
        f"{'Trial ' * bool(frontier.best)}{entry.name}: {entry.decoder}",
        entry.description,
        ", ".join(filter(None, (entry.target, entry.task))),
        f"{wording.metric_name(frontier, [entry])}: {scores.strip()}",
        ", ".join(cost.show(cost.of(figures)) for cost in COSTS)
        + f"; over on {', '.join(figures.over_budget)}" * bool(figures.over_budget),
    ]


def _table(frontier: Frontier, entries: Sequence[Entry], folded_title: str) -> Table:
    def standing(entry: Entry) -> str | Badge:
        if over := entry.figures.over_budget:
            return Badge(f"over: {', '.join(over)}", "bad")
        return Badge("best", "good") if entry is frontier.best else "within"

    def fronts(entry: Entry) -> str:
        return " ".join(cost.letter for cost in frontier.front.get(entry, ()))

    columns = wording.columns(frontier)
    caption = "Fronts: " + ", ".join(f"{cost.letter} {cost.name}" for cost in COSTS) + "."
    return Table(
        folded_title,
        [*(column.heading for column in columns), "Fronts", "Budget"],
        [[*(c.cell(entry) for c in columns), fronts(entry), standing(entry)] for entry in entries],
        align="".join("r" if column.numeric else "l" for column in columns) + "rl",
        caption=f"{caption} Power is the decoder's chip, and Implant adds the front end and radio.",
        folded=bool(folded_title),
    )
