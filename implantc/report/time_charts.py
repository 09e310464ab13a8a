"""The charts of score and status against time and against day."""

from collections.abc import Iterator
from typing import Any

from implantc.report import wording
from implantc.report.charts import BLUE, GREEN, GREY, ORANGE, PALE, RED, TIME, line, named_axis
from implantc.report.contents import Contents
from implantc.report.page import Chart


def over_time(report: Contents) -> Iterator[Chart]:
    layout: dict[str, Any]
    metric = wording.METRICS[report.accuracy.metric]

    def curve(name: str, x: Any, y: Any, color: str) -> dict[str, Any]:
        return line(name, y, 1, color, width=2) | {"x": x, "mode": "lines+markers"}

    if days := report.days:
        trace = curve("firmware", list(range(len(days))), [day.score for day in days], BLUE)
        layout = {"xaxis": named_axis([day.name for day in days]), "yaxis": _titled(metric)}
        caption = "Each recording runs from reset. The rest of the page is about the last."
        yield Chart("Score against day", [trace], layout, caption, height=300)
    if not (timeline := report.timeline) or len(timeline.seconds) < 2:
        return
    if timeline.scores:
        caption = f"In windows of {timeline.seconds[1] - timeline.seconds[0]:,.0f} s."
        caption += "" if report.decoder.classes else " Each is against the whole run's variance."
        trace = curve("firmware", timeline.seconds, timeline.scores, BLUE)
        layout = {"xaxis": TIME, "yaxis": _titled(metric)}
        yield Chart("Score against time", [trace], layout, caption, height=300)
    if timeline.status:
        colored = zip(timeline.status.items(), (RED, ORANGE, GREEN, GREY, PALE), strict=False)
        traces = [curve(n.replace("_", " "), timeline.seconds, s, c) for (n, s), c in colored]
        layout = {"xaxis": TIME, "yaxis": _titled("share of the time"), "showlegend": True}
        yield Chart("The firmware's status", traces, layout, height=300)


def _titled(text: str) -> dict[str, Any]:
    return {"title": {"text": text}}
