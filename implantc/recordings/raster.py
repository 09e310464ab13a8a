"""Plot a recording as one offline page: the whole of it, and its first bins one by one."""

import html
import math
from functools import partial
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from implantc.recordings.recording import Recording
from implantc.support.files import check_output_file, ends_with, write_text

COLUMNS = 1_000  # of each raster, however long the recording
MOST_TRACES = 6
OFFLINE = {"displaylogo": False, "showSendToCloud": False}  # no button that uploads the data
SIGNATURE = "<!-- Written by implantc inspect. -->"  # ends the page


def write_raster(recording: Recording, path: Path) -> None:
    check_output_file(path, partial(ends_with, SIGNATURE.encode()))
    knows_time = not math.isnan(recording.bin_ms)
    step, axis = (recording.bin_ms / 1000, "Time (s)") if knows_time else (1, "Bin")
    group, first = math.ceil(recording.bins / COLUMNS), recording.part(0, COLUMNS)
    panels = (
        (first, 1, f"The first {first.bins:,} bins"),
        (recording, group, f"All {recording.bins:,} bins, averaged in groups of {group:,}"),
    )
    heights = [3] if recording.labels is None else [3, 1]
    figure = make_subplots(
        rows=len(heights),
        cols=len(panels),
        shared_xaxes=True,
        row_heights=heights,
        vertical_spacing=0.04,
        subplot_titles=[title for *_, title in panels],
    )
    for column, (part, size, _) in enumerate(panels, start=1):
        figure.add_trace(_raster(part, size, step), row=1, col=column)
        for trace in _traces(part, size, step, legend=column == 1):
            figure.add_trace(trace, row=2, col=column)
    figure.update_xaxes(title=axis, row=len(heights))
    figure.update_yaxes(title="Channel", row=1, col=1)
    figure.update_yaxes(title="Class" if recording.classes else "Behaviour", row=2, col=1)
    if recording.classes:
        names = [html.escape(name, quote=False) for name in recording.classes]
        figure.update_yaxes(tickvals=list(range(len(names))), ticktext=names, row=2)
    credit = (
        f"<br><sub>{html.escape(recording.credit, quote=False)}</sub>" if recording.credit else ""
    )
    figure.update_layout(
        title=html.escape(recording.name, quote=False) + credit, template="simple_white"
    )
    write_text(path, figure.to_html(include_plotlyjs=True, config=OFFLINE) + SIGNATURE)


def _raster(recording: Recording, size: int, step: float) -> go.Heatmap:
    groups = recording.bins // size
    means = recording.inputs[: groups * size].reshape(groups, size, -1).mean(1, np.float32)
    # A few bursts would otherwise leave everything else white.
    darkest = max(np.quantile(means, 0.995), means[means > means.min()].min(initial=means.max()))
    return go.Heatmap(
        z=means.T,
        dx=size * step,
        x0=size * step / 2,
        zmin=float(means.min()),
        zmax=float(darkest),
        colorscale="Greys",
        showscale=False,
        hovertemplate="%{x}, channel %{y}: %{z:.3g}<extra></extra>",
    )


def _traces(recording: Recording, size: int, step: float, legend: bool) -> list[go.Scatter]:
    if recording.labels is None:
        return []
    return [
        go.Scatter(
            y=recording.labels[::size, index],
            dx=size * step,
            name=html.escape(name, quote=False),
            legendgroup=str(index),
            showlegend=legend,
            mode="lines",
            line={"width": 1, "color": qualitative.D3[index]},
        )
        for index, name in enumerate(recording.output_names[:MOST_TRACES])
    ]
