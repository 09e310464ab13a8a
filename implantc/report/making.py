"""Gathers one run's figures into a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from implantc.console import progress
from implantc.ir.channels import unused_channels
from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.figures import tracing
from implantc.report.figures.accuracy import measure_accuracy, measure_unseen
from implantc.report.figures.costs import measure_costs, measure_cycles
from implantc.report.figures.diagnosis import diagnose, error_over_time
from implantc.report.figures.drift import measure_drift
from implantc.report.figures.fidelity import judge_fidelity
from implantc.report.figures.latency import delays
from implantc.report.figures.operations import count_operations
from implantc.report.provenance import run_provenance
from implantc.report.record import FORMAT_VERSION, Report
from implantc.report.series import Series
from implantc.scoring import lagged
from implantc.simulator.cores import Image
from implantc.simulator.verification import VerifiedRun
from implantc.targets.budgets import Budget
from implantc.targets.chips import Target, timing_note


@progress("Making the report")
def make_report(
    *,
    model: Model | None,
    quantized: Quantized,
    recording: Recording,
    run: VerifiedRun,
    image: Image,
    bound: int | None,
    layers: Mapping[str, str],
    target: Target,
    budget: Budget,
    provenance: Mapping[str, Any],
    float_outputs: np.ndarray | None = None,
    feedback_bound: int | None = None,
    seen: np.ndarray | None = None,
    built: Report | None = None,
) -> Report:
    """Report on `run`, which is the firmware's run over all of `recording`.

    `layers` gives the source layer of each function in the image. `float_outputs` stand in for
    the model's own, and with neither there is nothing in float to compare with. `seen` marks the
    bins that trained or calibrated the decoder, and `built` is the build's own report.
    """
    if float_outputs is None and model:
        float_outputs = tracing.float_outputs(model.graph, recording.inputs, recording.resets)
    outputs = quantized.outputs.to_real(run.outputs)
    floating = None if float_outputs is None else np.reshape(float_outputs, outputs.shape)
    decoder = _decoder(model, recording, provenance, outputs.shape[1])
    classes, lag_bins = tuple(decoder["classes"]), model.lag_bins if model else 0
    labels = _labels(recording, lag_bins)
    in_use = np.ones(recording.channels, bool)
    in_use[unused_channels(quantized.program)] = False

    unseen = measure_unseen(outputs, floating, labels, seen, classes=bool(classes))
    unknown_past = decoder["imported"] and labels is not None

    figures: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "decoder": decoder,
        "io": _io(quantized, recording, in_use),
        "accuracy": {
            **measure_accuracy(outputs, floating, labels, classes, decoder["output_names"]),
            "lookahead_ms": max(lag_bins, 0) * recording.bin_ms,
            "forecast_ms": max(-lag_bins, 0) * recording.bin_ms,
            "may_include_training_data": unknown_past or unseen["seen_bins"] > 0,
            **unseen,
        },
        "memory": _memory(image, run.stack_bytes),
        "latency": delays(model.graph if model else quantized.pruned, lag_bins, recording.bin_ms),
        "ops": count_operations(model, quantized, recording),
        "cycles": measure_cycles(run, bound, feedback_bound, layers),
    }
    statistics = quantized.input_statistics
    figures |= {
        **measure_costs(figures, quantized, recording, target, budget),
        "verified": {"steps": run.steps, "mismatches": run.mismatches},
        "target": _target(target),
        "diagnosis": diagnose(model, quantized, recording, run.saturations),
        "drift": statistics and measure_drift(recording, statistics, in_use),
        "provenance": {**provenance, **run_provenance(model, recording, image)},
        "highlights": [],
    }
    pruned = bool(provenance.get("options", {}).get("sparsity"))
    figures["fidelity"] = judge_fidelity(
        model, quantized, recording, figures, outputs, floating, labels, pruned=pruned, built=built
    )
    errors = None if floating is None else error_over_time(outputs, floating, classes=bool(classes))
    series = Series(outputs, floating, labels, run.bin_cycles, errors)
    return Report(figures, series)


def _labels(recording: Recording, lag_bins: int) -> np.ndarray | None:
    if recording.labels is None:
        return None
    labels = lagged(recording.labels, lag_bins, recording.resets)
    return None if np.isnan(labels).all() else labels


def _decoder(
    model: Model | None, recording: Recording, provenance: Mapping[str, Any], outputs: int
) -> dict[str, Any]:
    choices = (model and model.output_names, recording.output_names)
    names = next((names for names in choices if names and len(names) == outputs), None)
    return {
        "name": model.name if model else provenance.get("decoder", "decoder"),
        "imported": bool(model and model.imported),
        "output_names": list(names or (f"output {index}" for index in range(outputs))),
        "classes": (model and model.classes) or recording.classes,
    }


def _io(quantized: Quantized, recording: Recording, in_use: np.ndarray) -> dict[str, Any]:
    return {
        "inputs": recording.channels,
        "outputs": len(quantized.outputs.scale),
        "bin_ms": recording.bin_ms,
        "input_type": quantized.program.input.dtype.name,
        "input_scale": quantized.inputs.scale,
        "input_offset": quantized.inputs.offset,
        "output_scale": quantized.outputs.scale,
        "output_offset": quantized.outputs.offset,
        "unused_inputs": np.flatnonzero(~in_use),
    }


def _memory(image: Image, stack_bytes: int) -> dict[str, int]:
    return {
        "flash_bytes": image.flash_bytes,
        "ram_bytes": image.static_ram_bytes + stack_bytes,
        "static_ram_bytes": image.static_ram_bytes,
        "stack_bytes": stack_bytes,
    }


def _target(target: Target) -> dict[str, Any]:
    keys = {"name", "description", "core", "scope", "clock_mhz", "volts", "wait_states"}
    return {
        **target.model_dump(include=keys),
        "timing": timing_note(target),
        "figures": target.figures(),
    }
