"""Judges whether the firmware is the float model and, where it is not, finds out why."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from implantc import scoring
from implantc.blocks import row_blocks
from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.figures.tracing import float_outputs

# Firmware falls short if it scores this far below float, in R2 or as a share of the bins,
MAX_LOSS = 0.05
# if a layer's firing rate is off by this share, and by this many deviations of a Poisson count,
MAX_RATE_ERROR, RATE_DEVIATIONS = 0.15, 3.0
# or if it agrees with float less than this, unless something else vouches for it. That is a score
# which holds and is this far above a constant's, or in a spiking network, where one spike out of
# place changes all that follow, firing rates and a distribution of outputs that hold.
LEAST_AGREEMENT, USEFUL_SCORE, LEAST_SORTED_AGREEMENT = 0.95, 0.05, 0.8
LATER_FACTOR = 2  # times the difference from float that a build passed with, on other data
FEWEST_BINS = 100  # whose inputs change. With fewer, only firing rates can be judged
NOTABLE_LOSS = 0.02  # from here on the cause is looked for


def judge_fidelity(
    model: Model | None,
    quantized: Quantized,
    recording: Recording,
    figures: Mapping[str, Any],
    fixed: np.ndarray,
    floating: np.ndarray | None,
    labels: np.ndarray | None,
    *,
    pruned: bool,
    built: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`figures` hold the run's accuracy and diagnosis, and `built` is the build's own report.

    A decoder that learns has no float model, and is not judged.
    """
    least_agreement, max_loss = _standard(built)
    result: dict[str, Any] = {"passed": True, "basis": None, "least_agreement": None}
    result |= {"max_loss": max_loss, "max_rate_error": MAX_RATE_ERROR}
    result |= {"failed": [], "cause": None}
    if model is None or floating is None:
        return result
    accuracy, diagnosis = figures["accuracy"], figures["diagnosis"]
    classes = bool(model.classes)
    # Far below zero R2 is a ratio of errors, and its differences grow with it.
    loss = (accuracy["float"] - accuracy["fixed"]) / max(1.0, 1 - accuracy["float"])
    basis: str | None
    basis, alike = "agreement", accuracy["agreement"] >= least_agreement
    if not _varies(recording.inputs):
        basis, alike, loss = None, True, 0.0
    elif (
        not alike and labels is not None and _is_useful(accuracy["float"], labels, classes=classes)
    ):
        basis, alike = "score", True
    elif not alike and diagnosis["firing"]:
        basis = "firing"
        alike = _sorted_agreement(fixed, floating, classes=classes) >= LEAST_SORTED_AGREEMENT
    faults = {
        "score": labels is not None and loss > max_loss,
        "firing": misfiring(diagnosis, recording.bin_ms),
        "agreement": not alike,
    }
    failed = [name for name, fault in faults.items() if fault]
    if failed or loss >= NOTABLE_LOSS:
        clipped = bool(diagnosis["clipped_inputs"]["count"])
        result["cause"] = "arithmetic"  # rates are compared on the same inputs and weights
        if failed != ["firing"]:
            result["cause"] = _cause(model, quantized, recording, fixed, floating, clipped, pruned)
    return result | {
        "passed": not failed,
        "basis": basis,
        "least_agreement": least_agreement if basis == "agreement" else None,
        "failed": failed,
    }


def _standard(built: Mapping[str, Any] | None) -> tuple[float, float]:
    """The least agreement and the greatest loss. A later run may differ as the build was let to."""
    if not built or not (built.get("fidelity") or {"passed": True})["passed"]:
        return LEAST_AGREEMENT, MAX_LOSS
    own = built["accuracy"]
    if None in (own["agreement"], own["float"], own["fixed"]):
        return LEAST_AGREEMENT, MAX_LOSS
    agreement = round(max(0.0, 1 - LATER_FACTOR * (1 - own["agreement"])), 2)
    loss = round(LATER_FACTOR * min(own["float"] - own["fixed"], MAX_LOSS), 2)
    return min(LEAST_AGREEMENT, agreement), max(MAX_LOSS, loss)


def _varies(inputs: np.ndarray) -> bool:
    changes = 0
    for rows in row_blocks(len(inputs) - 1, inputs.shape[1]):
        changes += int((inputs[1:][rows] != inputs[:-1][rows]).any(axis=1).sum())
        if changes >= FEWEST_BINS:
            return True
    return False


def misfiring(diagnosis: Mapping[str, Any], bin_ms: float) -> list[Any]:
    """The entries of `firing` whose rate in fixed point is not that in float."""

    def differs(layer: Mapping[str, Any]) -> bool:
        neuron_seconds = layer["neurons"] * diagnosis["bins"] * bin_ms / 1000
        expected, found = layer["float_hz"] * neuron_seconds, layer["fixed_hz"] * neuron_seconds
        by_chance = RATE_DEVIATIONS * (expected + found) ** 0.5
        return abs(found - expected) > max(MAX_RATE_ERROR * expected, by_chance)

    return list(filter(differs, diagnosis["firing"]))


def _is_useful(score: float, labels: np.ndarray, *, classes: bool) -> bool:
    return score > USEFUL_SCORE + (scoring.commonest_share(labels) if classes else 0)


def _sorted_agreement(fixed: np.ndarray, floating: np.ndarray, *, classes: bool) -> float:
    """Agreement in which values come, whenever they do."""
    if not classes:
        return scoring.agreement(np.sort(fixed, axis=0), np.sort(floating, axis=0))
    return sum(min(np.mean(fixed == one), np.mean(floating == one)) for one in np.unique(floating))


def _cause(
    model: Model,
    quantized: Quantized,
    recording: Recording,
    fixed: np.ndarray,
    floating: np.ndarray,
    clipped: bool,
    pruned: bool,
) -> str:
    """Go from the float model to the firmware a change at a time, and name the greatest."""
    inputs, stages = recording.inputs, {}
    if not quantized.inputs.is_identity:
        integers = quantized.inputs.to_integers(inputs, quantized.program.input)
        inputs = quantized.inputs.to_real(integers).astype(np.float32)
        stage = "clipped inputs" if clipped else "rounded inputs"
        stages[stage] = float_outputs(model.graph, inputs, recording.resets)
    if pruned and quantized.pruned:
        stages["pruning"] = float_outputs(quantized.pruned, inputs, recording.resets)
    stages["arithmetic"] = fixed
    spread = floating.std(axis=0)
    spread[spread == 0] = 1
    changes = [
        np.mean(after != before if model.classes else np.square((after - before) / spread))
        for before, after in zip([floating, *stages.values()], stages.values(), strict=False)
    ]
    return list(stages)[int(np.argmax(changes))]
