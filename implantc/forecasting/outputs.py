"""The folder that a forecast writes: the forecaster, report.json and report.html."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from implantc.forecasting.forecaster import FILE, Forecaster
from implantc.report import Chart, Headline, Meter, Section, Table, charts, units
from implantc.report.page import Block, render_page
from implantc.support.arguments import verb
from implantc.support.files import atomic_folder

KIND = "forecast"
COLORS = {"forecaster": charts.BLUE, "ridge": charts.ORANGE, "hold": charts.GREY}
HEADLINE_MS = (100, 250, 500)
SHOWN_OUTPUTS, SHOWN_SAMPLES = 2, 5
SCALE = [[0, charts.ORANGE], [0.5, "#ffffff"], [1, charts.BLUE]]
SHADES = {"type": "heatmap", "colorscale": SCALE, "zmid": 0}


@dataclass(frozen=True)
class Forecast:
    forecaster: Forecaster
    report: Any = field(repr=False)  # report.json, with keys as attributes

    @verb
    def save(self, folder: str | Path) -> None:
        with atomic_folder(Path(folder), KIND) as staging:
            self.forecaster.save(staging / FILE)
            (staging / "report.json").write_text(json.dumps(self.report), encoding="utf-8")
            (staging / "report.html").write_text(_page(self.report), encoding="utf-8")

    def summary(self) -> str:
        lines = []
        for result in self.report.recordings:
            lines += [
                f"{result.name}: R2 on the test part",
                "    ahead  forecaster   ridge    hold",
            ]
            for row in _main_horizons(result):
                ours, ridge, hold = (_r2(row[name]) for name in COLORS)
                lines.append(f"{row.ms:6g} ms{ours:>12}{ridge:>8}{hold:>8}")
        return "\n".join(lines)


def _r2(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}" if value > -10 else f"{value:.2g}"


def _main_horizons(result: Any) -> list[Any]:
    rows = (min(result.horizons, key=lambda row: abs(row.ms - ms)) for ms in HEADLINE_MS)
    return list({row.ms: row for row in rows}.values())


def _page(report: Any) -> str:
    last, cost, model = report.recordings[-1], report.cost, report.model
    headlines = [
        Headline(
            f"R2 at {row.ms:g} ms",
            _r2(row.forecaster),
            f"ridge {_r2(row.ridge)}, hold {_r2(row.hold)}",
        )
        for row in _main_horizons(last)
    ]
    headlines.append(Headline("Parameters", f"{cost.parameters:,}", f"size {model.size}"))
    headlines.append(Headline("MACs a pass", f"{cost.macs_per_pass:,}", "one mean forecast"))
    subtitle = f"From {model.history_ms:g} ms of neural activity alone, on the test part. "
    subtitle += f"Trained with{'' if model.diffusion else 'out'} diffusion"
    if len(report.recordings) > 1:
        subtitle += f", on {len(report.recordings)} recordings"
    sections = [Section(each.name, list(_blocks(each, report))) for each in report.recordings]
    return render_page(
        f"Forecast of {last.name}",
        f"{subtitle}.",
        [*sections, Section("Against the budget", [_cost(cost)])],
        headlines=headlines,
        footer=" ".join(
            f"{each.name}: {each.credit}." for each in report.recordings if each.credit
        ),
    )


def _blocks(result: Any, report: Any) -> Iterator[Block]:
    if done := report.adaptation:
        yield f"The nearest known recording is {done.nearest}. " + (
            f"From there the embedding alone was fitted to {units.duration(done.fitted_ms)} of "
            "data. The baselines had the same, and chose their penalty on the validation part."
            if done.fitted_ms
            else "Its embedding is used as it is, with no labels. The baselines had all the "
            "labels of the training part."
        )
    yield _horizon_chart(result)
    keys = (*COLORS, "activity")
    rows = [[f"{row.ms:g} ms", *(_r2(row[key]) for key in keys)] for row in result.horizons]
    caption = "The last column is the forecaster's R2 for the neurons' own activity."
    yield Table("R2", ["Ahead", *map(str.title, keys)], rows, "lrrrr", caption, half=True)
    if samples := result.samples:
        yield (
            f"In {samples.windows} test windows, the range of {samples.count} samples held "
            f"{units.percent(samples.coverage)} of the true values; a calibrated model's holds "
            f"90 %. Over all horizons their mean scores R2 {_r2(samples.r2_of_their_mean)} there, "
            f"and the mean forecast {_r2(samples.r2_of_the_mean_forecast)}. The examples run "
            "from the median amount of movement to the most."
        )
        yield from (_example(each, result) for each in samples.examples)
    yield from _occlusion(result)


def _horizon_chart(result: Any) -> Chart:
    traces = [
        charts.line(name, np.array([row[name] for row in result.horizons]), result.step_ms, color)
        | {"x0": result.step_ms, "mode": "lines+markers"}
        for name, color in COLORS.items()
    ]
    layout = {"xaxis": _titled("ms ahead"), "yaxis": _titled("R2"), "hovermode": "x unified"}
    caption = (
        f"Over {units.counted(result.test_windows, 'window')}. Ridge forecasts from the same "
        "history. Hold keeps what ridge decodes for the history's last step."
    )
    return Chart("R2 against horizon", traces, layout, caption, half=True, height=340)


def _titled(text: str) -> dict[str, Any]:
    return {"title": {"text": text}}


def _example(example: Any, result: Any) -> Chart:
    true, mean, samples = (np.array(example[key], float) for key in ("true", "mean", "samples"))
    start = (len(result.horizons) + 1 - len(true)) * result.step_ms
    names = result.output_names[:SHOWN_OUTPUTS]
    layout = {"grid": {"rows": len(names), "columns": 1}, "xaxis": _titled("ms after the history")}
    band = {"fill": "tonexty", "fillcolor": "rgba(11, 107, 203, 0.13)"}
    hidden = {"showlegend": False}
    traces = []
    for panel, name in enumerate(names):
        axis = f"y{panel + 1}" if panel else "y"
        layout[axis.replace("y", "yaxis")] = _titled(name[:24])
        curves: list[tuple[str, np.ndarray, str, float, dict[str, Any]]] = [
            ("range", samples.min(0), charts.BLUE, 0, hidden),
            ("range", samples.max(0), charts.BLUE, 0, band),
            *(
                ("samples", each, charts.PALE, 0.8, hidden if index else {})
                for index, each in enumerate(samples[:SHOWN_SAMPLES])
            ),
            ("mean", mean, charts.BLUE, 2, {}),
            ("true", true, charts.ORANGE, 2, {}),
        ]
        for label, values, color, width, extra in curves:
            trace = charts.line(label, values[:, panel], result.step_ms, color, width=width)
            place = {"x0": start, "yaxis": axis, "legendgroup": label, "showlegend": not panel}
            traces.append(trace | place | extra)
    title = f"Sampled forecasts, {units.duration(example.at_ms)} into the test part"
    return Chart(title, traces, layout, half=True, height=340)


def _occlusion(result: Any) -> Iterator[Chart]:
    found = result.occlusion
    rows = len(result.output_names)
    by_neuron = SHADES | {"z": np.array(found.correlation, float).T, "x": found.neurons}
    yield Chart(
        "Occlusion: one neuron at a time",
        [by_neuron | {"hovertemplate": "neuron %{x}: r = %{z:.2f}<extra></extra>"}],
        {"xaxis": _titled("neuron"), "yaxis": charts.named_axis(result.output_names)},
        f"The correlation of the {found.ms:g} ms forecast with the truth, when every other neuron "
        "is held at its mean rate.",
        height=min(160 + 30 * rows, 600),
    )
    by_step = np.array([each.by_step for each in found.selective], float)
    times = np.arange(1 - by_step.shape[1], 1) * result.step_ms
    names = [f"{each.neuron}: {each.output}" for each in found.selective]
    yield Chart(
        "Occlusion: when the most selective neurons tell",
        [SHADES | {"z": by_step, "x": times, "hovertemplate": "r = %{z:.2f}<extra></extra>"}],
        {
            "xaxis": _titled("ms from the history's last step"),
            "yaxis": charts.named_axis(names) | {"autorange": "reversed"},
        },
        f"The same, when only {result.step_ms:g} ms of that one neuron are shown.",
        height=340,
    )


def _cost(cost: Any) -> Table:
    rows: list[list[str | Meter]] = []
    for line in cost.lines:
        worded = units.BY_UNIT.get(line.unit, lambda count: f"{count:,.0f}")
        share = line.value / line.limit
        meter = Meter(share, units.percent(share), "good" if share <= 1 else "bad")
        rows.append([line.name, worded(line.value), worded(line.limit), meter])
    caption = (
        "Estimated for one forecast in every step, at one byte a weight and one cycle a "
        "multiply-accumulate, without the front end and the radio. The forecaster is not compiled."
    )
    return Table(f"On {cost.target}", ["", "Needs", "Limit", "Share"], rows, "lrrl", caption)
