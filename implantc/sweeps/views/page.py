"""Findings as a page, in the style of a build's report."""

import math
from collections.abc import Sequence
from typing import Any

from implantc.report import units
from implantc.report.charts import GREY, PALE, RED
from implantc.report.page import Badge, Chart, Headline, Section, Table, render_page
from implantc.support.phrases import capitalised
from implantc.sweeps.findings import Findings
from implantc.sweeps.fronts import COSTS, ENERGY, Entry, grouped, rivals
from implantc.sweeps.views import wording
from implantc.sweeps.views.plots import INK, Plot, looks, plots

REBUILD = (
    "The best build is in the folder best. To make any other, take the model that the CSV names "
    "for it, and run: implantc compile MODEL --calibrate RECORDING --weight-bits BITS --sparsity "
    "SHARE --target TARGET -o DIR, with this sweep's seed and other options."
)
HOVER = "<b>%{customdata[0]}</b><br>" + "<br>".join(f"%{{customdata[{n}]}}" for n in range(1, 5))


def frontier_page(findings: Findings) -> str:
    sections = [_charts(findings, panel) for panel in findings.panels]
    tables = [_table(findings, findings.shortlist, "")]
    if findings.best:
        title = f"All {units.counted(len(findings.entries), 'build')}"
        tables.append(_table(findings, findings.entries, title))
    listing = Section(
        "The fronts, and each decoder's best" if findings.best else "Side by side", tables
    )
    return render_page(
        findings.title,
        findings.subtitle,
        [*sections, listing, *_failures(findings), _method(findings)],
        verdict=_verdict(findings),
        headlines=_headlines(findings),
        notices=wording.notices(findings),
        footer=wording.credit(findings),
    )


def _verdict(findings: Findings) -> Badge:
    if best := findings.best:
        if best.figures.over_budget:
            return Badge("No build is within the budget", "bad")
        return Badge(f"Best within the budget: trial {best.name}", "good")
    within = sum(not entry.figures.over_budget for entry in findings.entries)
    tone: Any = "good" if within == len(findings.entries) else "warn" if within else "bad"
    return Badge(f"{within} of {len(findings.entries)} within budget", tone)


def _headlines(findings: Findings) -> list[Headline]:
    """A sweep's best build, or the leader in each respect if all can be ranked."""
    metric = wording.metric_name(findings.entries)
    if best := findings.best:
        test, validation = wording.test_score(findings, best), wording.score(best)
        interval = wording.quoted(findings, best)[1]
        return [
            Headline("Decoder", best.decoder, best.description),
            Headline(
                f"Test {metric}",
                test,
                f"95 % interval {interval}; " * bool(interval) + f"validation {validation}",
            ),
            *(
                Headline(capitalised(cost.name), cost.show(cost.of(best.figures)), detail)
                for cost, detail in zip(COSTS, _details(best), strict=True)
            ),
        ]
    groups = rivals(findings.entries)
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
        f"{units.energy(entry.cost(ENERGY))} a bin, estimated for {entry.target}",
        f"{units.counted(figures.inputs_in_use, 'input')} in use",
        f"RAM {units.size(figures.ram_bytes)}",
        f"{figures.cycles:,.0f} cycles a bin",
    ]


def _charts(findings: Findings, panel: Sequence[Entry]) -> Section:
    guide = "Solid marks are on that chart's front, and faint ones are dominated."
    if findings.best:
        guide += " Marks are validation scores, and a dash is the same build's test score."
    if any(entry.figures.over_budget for entry in panel):
        guide += " A red rim is over budget."
    guide += " Point at a mark for its figures, drag to zoom, and click the legend to filter."
    charts = [_chart(findings, plot) for plot in plots(findings, panel, COSTS, every_trial=True)]
    name = wording.panel_name(findings, panel)
    return Section(f"Fronts of {name}" if name else "Fronts", [guide, *charts])


def _chart(findings: Findings, plot: Plot) -> Chart:
    def marks(name: str, entries: Sequence[Entry], marker: dict[str, Any]) -> dict[str, Any]:
        x, y = plot.places(entries)
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": x,
            "y": y,
            "marker": marker,
            "customdata": [_hover(findings, entry) for entry in entries],
            "hovertemplate": f"{HOVER}<extra></extra>",
        }

    traces = [_staircase(plot, front) for front in plot.fronts]
    if plot.tested:
        dash = {"symbol": "line-ew-open", "size": 8, "color": GREY, "line": {"width": 1.5}}
        rises = [entry.score - value for entry, value in plot.tested.items()]
        stems = {"symmetric": False, "array": rises, "width": 0, "thickness": 0.7, "color": PALE}
        more = {"y": list(plot.tested.values()), "error_y": stems, "legendrank": 1001}
        traces.append(marks("test", list(plot.tested), dash) | more)
    look_of = looks(findings)
    for group in grouped(plot.scores, look_of.get):
        group.sort(key=plot.leads, reverse=True)  # the legend takes the look of the first
        label, colour, shape, _ = look_of[group[0]]
        rims = [RED if entry.figures.over_budget else "#ffffff" for entry in group]
        marker = {
            "color": colour,
            "symbol": shape,
            "size": [11 if plot.leads(entry) else 8 for entry in group],
            "opacity": [1 if plot.leads(entry) else 0.4 for entry in group],
            "line": {"color": rims, "width": [2 if rim == RED else 1 for rim in rims]},
        }
        traces.append(marks(label, group, marker))
    if findings.best and findings.best in plot.scores:
        ring = {"symbol": "circle-open", "size": 20, "color": INK, "line": {"width": 1.5}}
        traces.append(marks("best", [findings.best], ring) | {"legendrank": 1002})
    title = f"{capitalised(wording.metric_name(list(plot.scores)))} against {plot.cost.name}"
    return Chart(title, traces, _layout(plot), half=True, height=340)


def _staircase(plot: Plot, front: Sequence[Entry]) -> dict[str, Any]:
    x, y = plot.staircase(front)
    return {
        "type": "scatter",
        "mode": "lines",
        "x": x,
        "y": y,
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


def _hover(findings: Findings, entry: Entry) -> list[str]:
    test, figures = wording.test_score(findings, entry), entry.figures
    scores = (
        "validation " * bool(findings.best) + wording.score(entry) + f", test {test}" * bool(test)
    )
    return [
        f"{'Trial ' * bool(findings.best)}{entry.name}: {entry.decoder}",
        entry.description,
        ", ".join(filter(None, (entry.target, entry.task))),
        f"{wording.metric_name([entry])}: {scores}",
        ", ".join(cost.show(cost.of(figures)) for cost in COSTS)
        + f"; over on {', '.join(figures.over_budget)}" * bool(figures.over_budget),
    ]


def _table(findings: Findings, entries: Sequence[Entry], folded_title: str) -> Table:
    def standing(entry: Entry) -> str | Badge:
        if over := entry.figures.over_budget:
            return Badge(f"over: {', '.join(over)}", "bad")
        return Badge("best", "good") if entry is findings.best else "within"

    def fronts(entry: Entry) -> str:
        return " ".join(cost.word[0].upper() for cost in findings.front.get(entry, ()))

    columns = wording.columns(findings)
    caption = "Fronts: " + ", ".join(f"{cost.word[0].upper()} {cost.name}" for cost in COSTS) + "."
    return Table(
        folded_title,
        [*(column.heading for column in columns), "Fronts", "Budget"],
        [[*(c.cell(entry) for c in columns), fronts(entry), standing(entry)] for entry in entries],
        align="".join("r" if column.numeric else "l" for column in columns) + "rl",
        caption=f"{caption} Energy a bin and Power are estimates for all that the decoder's chip "
        "does, and Implant adds the amplifiers and radio.",
        folded=bool(folded_title),
    )


def _failures(findings: Findings) -> list[Section]:
    rows = [(f.name, f.decoder, f.description, f.target, f.error) for f in findings.failures]
    table = Table("", ("Trial", "Decoder", "Choices", "Target", "Cause"), rows)
    return [Section("Failed trials", [table])] if rows else []


def _method(findings: Findings) -> Section:
    return Section("Method", [Table("", (), findings.method), *[REBUILD] * bool(findings.best)])
