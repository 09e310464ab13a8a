"""The report's charts. Each holds a bounded number of points, however long the run."""

from typing import Any

import numpy as np

from implantc.report import units, wording
from implantc.report.contents import Contents
from implantc.report.figures.diagnosis import DEPARTURE, error_over_time
from implantc.report.figures.drift import Drift
from implantc.report.figures.electrodes import DRAWS, ElectrodeFailures
from implantc.report.page import Chart
from implantc.report.series import Series

BLUE, ORANGE, GREEN, RED, GREY, PALE = (
    "#0b6bcb", "#e8871e", "#1a9a77", "#d1495b", "#64748b", "#b6c0ce",
)  # fmt: skip
TRACE_POINTS = 3_000
TRACE_SECONDS, OPENING_SECONDS = 60, 20
MAX_TRACES = 6
CYCLE_WINDOWS = 600
MAX_HEATMAP_LAYERS = 40

TIME = {"title": {"text": "time in the run (s)"}}


def line(name: str, values: np.ndarray, step: float, color: str, **style: Any) -> dict[str, Any]:
    """A trace of values that lie `step` apart."""
    look = {"color": color, "width": 1.5, **style}
    return {"type": "scatter", "mode": "lines", "name": name, "dx": step, "y": values, "line": look}


def named_axis(names: list[str]) -> dict[str, Any]:
    """Names at whole numbers. Plotly would merge equal categories, and read some as numbers."""
    short = [name if len(name) <= 32 else f"{name[:31]}…" for name in names]
    return {"tickvals": list(range(len(names))), "ticktext": short, "zeroline": False}


def decoded(report: Contents, series: Series) -> Chart:
    """The start of the run, with one panel for each output."""
    bin_s = report.io.bin_ms / 1000
    names, classes = report.decoder.output_names, report.decoder.classes
    bins = min(len(series.fixed), max(round(TRACE_SECONDS / bin_s), TRACE_POINTS // 3))
    stride, panels = -(-bins // TRACE_POINTS), min(len(names), MAX_TRACES)
    curves = [("true", series.labels, PALE, 2.5), ("float", series.floating, ORANGE, 1.0)]
    curves.append(("firmware", series.fixed, BLUE, 1.4))
    opening = min(bins * bin_s, max(OPENING_SECONDS, 400 * bin_s))
    traces: list[dict[str, Any]] = []
    layout: dict[str, Any] = {
        "grid": {"rows": panels, "columns": 1, "ygap": 0.12},
        "hovermode": "x unified",
        "xaxis": TIME | {"range": [0, opening], "minallowed": 0, "maxallowed": bins * bin_s},
    }
    for panel in range(panels):
        number = str(panel + 1) if panel else ""
        axis = {"title": {"text": "class" if classes else names[panel][:24]}, "fixedrange": True}
        layout[f"yaxis{number}"] = axis | (named_axis(classes) if 0 < len(classes) <= 16 else {})
        for name, values, color, width in curves:
            if values is not None:
                shown, shape = values[:bins:stride, panel], "hv" if classes else "linear"
                trace = line(name, shown, stride * bin_s, color, width=width, shape=shape)
                traces.append(
                    trace | {"yaxis": f"y{number}", "legendgroup": name, "showlegend": not panel}
                )
    caption = f"The first {units.duration(opening * 1000)} of the run"
    caption += f", one bin in {stride}" if stride > 1 else ""
    caption += f", and {panels} of {len(names)} outputs" if panels < len(names) else ""
    caption += ". Drag to zoom"
    if opening < bins * bin_s:
        caption += f", and double-click to see {units.duration(bins * bin_s * 1000)}"
    caption += "."
    caption += "" if series.floating is None else " Firmware is drawn over float."
    title = "Decoded against true" if series.labels is not None else "Decoded outputs"
    return Chart(title, traces, layout, caption, height=90 + 150 * max(panels, 1 + bool(classes)))


def confusion(report: Contents) -> Chart:
    counts, classes = np.array(report.accuracy.confusion), report.decoder.classes
    truth = "true" if report.accuracy.metric == "accuracy" else "float"
    trace = {
        "type": "heatmap",
        "z": counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
        "text": counts,
        "texttemplate": "%{text}" if len(classes) <= 16 else "",
        "hovertemplate": "%{text} bins, %{z:.1%} of the row<extra></extra>",
        "colorscale": [[0, "#f3f7fc"], [1, BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    axis = named_axis(classes) | {"showgrid": False}
    layout = {
        "xaxis": axis | {"title": {"text": "firmware's class"}},
        "yaxis": axis | {"title": {"text": f"{truth} class"}, "autorange": "reversed"},
    }
    caption = "Bins, shaded by their share of each row."
    return Chart("Confusion matrix", [trace], layout, caption, half=True, height=340)


def cycles_over_time(report: Contents, series: Series) -> Chart:
    cycles = series.cycles
    width = -(-len(cycles) // CYCLE_WINDOWS)
    starts, step = np.arange(0, len(cycles), width), width * report.io.bin_ms / 1000
    means = np.add.reduceat(cycles, starts) / np.diff(starts, append=len(cycles))
    traces, caption = [line("cycles", means, step, BLUE)], "Every bin of the run."
    if width > 1:
        low = line("least", np.minimum.reduceat(cycles, starts), step, PALE, width=0)
        high = line("least to most", np.maximum.reduceat(cycles, starts), step, PALE, width=0)
        band = high | {"fill": "tonexty", "fillcolor": "rgba(11,107,203,0.18)"}
        traces = [low | {"showlegend": False}, band, traces[0] | {"name": "mean"}]
        caption = f"The whole run, in windows of {width:,} bins."
    if report.cycles.bound:
        ends = np.full(2, report.cycles.bound)
        far = report.cycles.bound > 4 * report.cycles.max  # it would flatten the rest
        bound = line("bound for any input", ends, starts[-1] / width * step, RED, dash="dash")
        traces.append(bound | {"visible": "legendonly" if far else True})
    layout = {"xaxis": TIME, "yaxis": {"rangemode": "tozero"}, "hovermode": "x unified"}
    return Chart("Cycles per bin", traces, layout, caption, half=True)


def power_comparison(report: Contents) -> Chart:
    """The implant as built, beside two that stream and do not decode."""
    power = report.power
    totals = [power.implant_uw, power.streaming_inputs_uw, power.streaming_raw_uw]
    chip = [power.average_uw, 0.0, 0.0]
    if report.front_end:  # it would still have to make the bins
        chip[1] = (
            power.average_uw - power.compute_uw - power.memory_uw + report.front_end.average_uw
        )
    radios = [total - own - power.front_end_uw for total, own in zip(totals, chip, strict=True)]
    stacks = {
        "amplifiers" if report.front_end else "front end": (GREY, [power.front_end_uw] * 3),
        "chip" if report.front_end else "decoder": (BLUE, chip),
        "radio": (ORANGE, radios),
    }
    reach = min(max(totals), 12 * max(totals[:2]))  # raw streaming can dwarf the others
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": values,
            "marker": {"color": color},
            "hovertemplate": "%{x:,.1f} µW",
        }
        for name, (color, values) in stacks.items()
    ]
    ways = ("decode here", "stream bins", "stream raw")
    names = [f"{way}: {units.power(total)}" for way, total in zip(ways, totals, strict=True)]
    layout = {
        "barmode": "stack",
        "bargap": 0.4,
        "xaxis": {"title": {"text": "whole implant (µW)"}, "range": [0, reach]},
        "yaxis": named_axis(names) | {"autorange": "reversed", "showgrid": False},
    }
    caption = (
        "Streaming the binned inputs or the raw signal leaves the decoding to a receiver outside "
        "the body, which is not counted."
    )
    return Chart("Decoding beside streaming", traces, layout, caption, half=True, height=230)


def output_error(report: Contents, fixed: np.ndarray, floating: np.ndarray) -> Chart:
    errors = error_over_time(fixed, floating, classes=bool(report.decoder.classes))
    step = report.provenance.data.bins / len(errors) * report.io.bin_ms / 1000
    what = "Share of bins whose class differs" if report.decoder.classes else "RMS error over RMS"
    layout = {"xaxis": TIME, "yaxis": {"rangemode": "tozero", "ticksuffix": " %"}}
    caption = f"{what}, firmware against the float model before any pruning, over the whole run."
    trace = line("error", 100 * errors, step, BLUE)
    return Chart("Output error over time", [trace], layout, caption, half=True)


def layer_errors(report: Contents) -> Chart:
    layers, bins = report.diagnosis.layers[:MAX_HEATMAP_LAYERS], report.diagnosis.bins
    errors = 100 * np.array([layer.error_over_time for layer in layers], dtype=float)
    step = bins / errors.shape[1] * report.io.bin_ms / 1000
    trace = {
        "type": "heatmap",
        "z": errors,
        "x0": step / 2,
        "dx": step,
        "zmin": 0,
        "zmax": max(200 * DEPARTURE, np.nan_to_num(errors).max()),
        "colorscale": [[0, "#f3f7fc"], [0.25, "#c4dcf5"], [0.5, "#f3b562"], [1, RED]],
        "colorbar": {"thickness": 10, "ticksuffix": " %", "outlinewidth": 0},
        "hovertemplate": "%{z:.2f} % at %{x:.1f} s<extra></extra>",
        "ygap": 2,
    }
    rows = named_axis([layer.layer for layer in layers]) | {"autorange": "reversed"}
    layout = {"xaxis": TIME | {"showgrid": False}, "yaxis": rows | {"showgrid": False}}
    caption = f"Against the pruned float model, over {wording.span(report, bins)}."
    height = max(280, 80 + 16 * len(layers))
    return Chart("Layer error over time", [trace], layout, caption, half=True, height=height)


def drift(figures: Drift) -> Chart:
    before, now = np.array(figures.mean_before, float), np.array(figures.mean_now, float)
    steady = np.setdiff1d(np.arange(len(now)), figures.drifted)
    ends = np.array([min(before.min(), now.min()), max(before.max(), now.max())])
    traces = [line("no change", ends, 1, PALE, dash="dot") | {"x": ends, "hoverinfo": "skip"}]
    for name, channels, color in (("steady", steady, BLUE), ("drifted", figures.drifted, RED)):
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "x": before[channels],
                "y": now[channels],
                "text": channels,
                "marker": {"color": color, "size": 6, "opacity": 0.75},
                "hovertemplate": "input %{text}: %{x:.3g} to %{y:.3g}<extra></extra>",
            }
        )
    what = "rate (Hz)" if figures.unit else "mean"
    layout = {
        "xaxis": {"title": {"text": f"{what} at calibration"}},
        "yaxis": {"title": {"text": f"{what} in this run"}},
    }
    return Chart("Each channel, then and now", traces, layout, half=True, height=320)


def electrode_failures(figures: ElectrodeFailures, bin_ms: float) -> Chart:
    def curve(key: str, color: str, **more: str) -> dict[str, Any]:
        return line(key, figures[key], 1, color, width=2) | {"x": figures.failed, **more}

    traces = [
        curve("best", PALE),
        curve("worst", PALE, fill="tonexty"),
        curve("mean", BLUE, mode="lines+markers"),
    ]
    metrics = {"r2": "R²", "accuracy": "accuracy", "agreement": "agreement with no failures"}
    layout = {
        "xaxis": {"title": {"text": f"failed electrodes, of the {figures.electrodes} in use"}},
        "yaxis": {"title": {"text": metrics[figures.metric]}},
        "hovermode": "x unified",
    }
    fate = "stays at its mean" if figures.stay_at_mean else "counts no spikes"
    caption = (
        f"{DRAWS} random draws on the first {figures.bins * bin_ms / 1000:,.0f} s of the run. "
        f"A failed electrode {fate}, and the decoder is not retrained."
    )
    if figures.settled_ms:
        caption += f" Its tracker first has {units.duration(figures.settled_ms)} to settle."
    return Chart("Accuracy as electrodes fail", traces, layout, caption)
