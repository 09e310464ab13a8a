"""Accuracy as electrodes fail at random, measured on the integer executor."""

from typing import Any

import numpy as np

from implantc import scoring
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.charts import BLUE, PALE
from implantc.report.page import Chart, Section
from implantc.report.record import Report
from implantc.simulator.executors import Executor

SHARES = (0.05, 0.1, 0.25, 0.5)
DRAWS = 5
# All the runs together do about this much work, in the firmware's own cycles. A costly decoder is
# therefore scored on only the start of the part, but never on less than LEAST_MS.
WORK_CYCLES = 1e9
LEAST_MS = 10_000.0
METRIC_NAMES = {"r2": "R²", "accuracy": "accuracy", "agreement": "agreement with no failures"}


def add_failures(
    report: Report, quantized: Quantized, recording: Recording, lag_bins: int, seed: int
) -> None:
    """Extend the report on `recording` with the key `electrode_failures`, and with its chart."""
    affordable = WORK_CYCLES / (len(SHARES) * DRAWS * report.cycles.mean)
    part = recording.part(0, round(max(affordable, LEAST_MS / recording.bin_ms)))
    in_use = np.setdiff1d(np.arange(part.channels), report.io.unused_inputs)
    counts = sorted({round(share * len(in_use)) for share in SHARES} - {0})
    inputs = quantized.inputs.to_integers(part.inputs, quantized.program.input)
    # A dead electrode counts no spikes. A feature has no such natural level, and just goes flat.
    dead = inputs.mean(axis=0).round() if part.is_continuous else np.zeros(part.channels)
    executor = Executor(quantized.program)

    def decode(failed: np.ndarray) -> np.ndarray:
        damaged = inputs.copy()
        damaged[:, failed] = dead[failed]
        return quantized.outputs.to_real(executor.decode(damaged, part.resets).outputs)

    intact, metric = decode(in_use[:0]), report.accuracy.metric
    truth = intact
    if part.labels is not None and metric != "agreement":
        truth = scoring.lagged(part.labels, lag_bins, part.resets)

    def score(outputs: np.ndarray) -> float:
        return scoring.score(outputs, truth, classes=bool(report.decoder.classes))

    if not counts or np.isnan(score(intact)):
        return
    # Within a draw, an electrode that has failed stays failed.
    orders = map(np.random.default_rng(seed).permutation, [in_use] * DRAWS)
    scores = np.array(
        [[score(intact), *(score(decode(order[:count])) for count in counts)] for order in orders]
    )
    figures = {
        "metric": metric,
        "bins": part.bins,
        "electrodes": len(in_use),
        "failed": [0, *counts],
        "mean": scores.mean(axis=0),
        "worst": scores.min(axis=0),
        "best": scores.max(axis=0),
    }
    section = Section("Electrode failures", [_chart(figures, part)])
    report.extend(sections=[section], electrode_failures=figures)


def _chart(figures: dict[str, Any], part: Recording) -> Chart:
    def curve(key: str, color: str, **more: Any) -> dict[str, Any]:
        points = {"x": figures["failed"], "y": figures[key], "line": {"color": color}}
        return {"type": "scatter", "mode": "lines", "name": key, **points, **more}

    traces = [
        curve("best", PALE),
        curve("worst", PALE, fill="tonexty"),
        curve("mean", BLUE, mode="lines+markers"),
    ]
    layout = {
        "xaxis": {"title": {"text": f"failed electrodes, of the {figures['electrodes']} in use"}},
        "yaxis": {"title": {"text": METRIC_NAMES[figures["metric"]]}},
        "hovermode": "x unified",
    }
    fate = "stays at its mean" if part.is_continuous else "counts no spikes"
    caption = (
        f"{DRAWS} random draws on the first {part.bins * part.bin_ms / 1000:,.0f} s of the run. "
        f"A failed electrode {fate}, and the decoder is not retrained."
    )
    return Chart("Accuracy as electrodes fail", traces, layout, caption)
