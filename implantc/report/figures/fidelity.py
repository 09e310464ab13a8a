"""Judges whether the firmware is the float model and, where it is not, finds out why."""

from typing import Literal

import numpy as np

from implantc.ir.graph import Graph
from implantc.ir.model import Model
from implantc.ir.passes import ancestors
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording, scoring
from implantc.report.figures.accuracy import Accuracy
from implantc.report.figures.diagnosis import Diagnosis, Firing
from implantc.report.figures.operations import is_spike
from implantc.report.figures.tracing import float_outputs
from implantc.report.records import Amount, Record, Score
from implantc.report.series import Series
from implantc.support.blocks import row_blocks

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


Test = Literal["agreement", "score", "firing"]
Cause = Literal["clipped inputs", "rounded inputs", "pruning", "arithmetic"]


class Fidelity(Record):
    passed: bool
    basis: Test | None
    least_agreement: Score
    max_loss: Amount
    max_rate_error: Amount
    failed: list[Test]
    cause: Cause | None


def judge_fidelity(
    model: Model | None,
    quantized: Quantized,
    recording: Recording,
    series: Series,
    accuracy: Accuracy,
    diagnosis: Diagnosis,
    passed_with: Accuracy | None = None,
    *,
    pruned: bool,
) -> Fidelity:
    """`passed_with` is the accuracy in the build's own report, if that did not fall short."""
    least_agreement, max_loss = _standard(passed_with)
    basis: Test | None = None
    cause: Cause | None = None
    failed: list[Test] = []
    if model and series.floating is not None:  # a decoder that learns is not judged
        loss, alike = 0.0, True
        if _varies(recording.inputs):
            loss = _loss(accuracy)
            spiking = quantized.reference if diagnosis.firing else None
            basis, alike = _likeness(model, spiking, series, accuracy, least_agreement)
        faults: dict[Test, object] = {
            "score": series.labels is not None and loss > max_loss,
            "firing": misfiring(diagnosis, recording.bin_ms),
            "agreement": not alike,
        }
        failed = [name for name, fault in faults.items() if fault]
        if failed == ["firing"]:
            cause = "arithmetic"  # rates are compared on the same inputs and weights
        elif failed or loss >= NOTABLE_LOSS:
            clipped = bool(diagnosis.clipped_inputs.count)
            cause = _cause(model, quantized, recording, series, clipped=clipped, pruned=pruned)
    return Fidelity(
        passed=not failed,
        basis=basis,
        least_agreement=least_agreement if basis == "agreement" else None,
        max_loss=max_loss,
        max_rate_error=MAX_RATE_ERROR,
        failed=failed,
        cause=cause,
    )


def _standard(own: Accuracy | None) -> tuple[float, float]:
    """The least agreement and the greatest loss. A later run may differ as the build was let to."""
    if own is None or own.agreement is None or own.float is None or own.fixed is None:
        return LEAST_AGREEMENT, MAX_LOSS
    agreement = round(max(0.0, 1 - LATER_FACTOR * (1 - own.agreement)), 2)
    loss = round(LATER_FACTOR * min(own.float - own.fixed, MAX_LOSS), 2)
    return min(LEAST_AGREEMENT, agreement), max(MAX_LOSS, loss)


def _loss(accuracy: Accuracy) -> float:
    """Far below zero R2 is a ratio of errors, and its differences grow with it."""
    if accuracy.float is None or accuracy.fixed is None:
        return 0.0
    return (accuracy.float - accuracy.fixed) / max(1.0, 1 - accuracy.float)


def _likeness(
    model: Model, spiking: Graph | None, series: Series, accuracy: Accuracy, least_agreement: float
) -> tuple[Test, bool]:
    """What says whether the firmware is like float, and whether it is."""
    classes = bool(model.classes)
    if accuracy.agreement is not None and accuracy.agreement >= least_agreement:
        return "agreement", True
    if series.labels is not None and accuracy.float is not None:
        constant = scoring.commonest_share(series.labels) if classes else 0
        if accuracy.float > constant + USEFUL_SCORE:
            return "score", True
    if spiking and _is_chaotic(spiking) and series.floating is not None:
        agreement = _sorted_agreement(series.fixed, series.floating, classes=classes)
        return "firing", agreement >= LEAST_SORTED_AGREEMENT
    return "agreement", False


def _is_chaotic(graph: Graph) -> bool:
    """Whether a spike can change later ones of its own layer, through a reset or a recurrence."""
    spikes = filter(is_spike, graph.nodes)
    return any(node.output in ancestors(graph, list(node.sources)) for node in spikes)


def _varies(inputs: np.ndarray) -> bool:
    changes = 0
    for rows in row_blocks(len(inputs) - 1, inputs.shape[1]):
        changes += int((inputs[1:][rows] != inputs[:-1][rows]).any(axis=1).sum())
        if changes >= FEWEST_BINS:
            return True
    return False


def misfiring(diagnosis: Diagnosis, bin_ms: float) -> list[Firing]:
    """The entries of `firing` whose rate in fixed point is not that in float."""

    def differs(layer: Firing) -> bool:
        neuron_seconds = layer.neurons * diagnosis.bins * bin_ms / 1000
        expected, found = layer.float_hz * neuron_seconds, layer.fixed_hz * neuron_seconds
        by_chance = RATE_DEVIATIONS * (expected + found) ** 0.5
        return abs(found - expected) > max(MAX_RATE_ERROR * expected, by_chance)

    return list(filter(differs, diagnosis.firing))


def _sorted_agreement(fixed: np.ndarray, floating: np.ndarray, *, classes: bool) -> float:
    """Agreement in which values come, whenever they do."""
    if not classes:
        return scoring.agreement(np.sort(fixed, axis=0), np.sort(floating, axis=0))
    return sum(min(np.mean(fixed == one), np.mean(floating == one)) for one in np.unique(floating))


def _cause(
    model: Model,
    quantized: Quantized,
    recording: Recording,
    series: Series,
    *,
    clipped: bool,
    pruned: bool,
) -> Cause:
    """Go from the float model to the firmware a change at a time, and name the greatest."""
    inputs, floating, stages = (
        recording.inputs,
        np.asarray(series.floating),
        dict[Cause, np.ndarray](),
    )
    if not quantized.inputs.is_identity:
        integers = quantized.inputs.to_integers(inputs, quantized.program.input)
        inputs = quantized.inputs.to_real(integers).astype(np.float32)
        stage: Cause = "clipped inputs" if clipped else "rounded inputs"
        stages[stage] = float_outputs(model.graph, inputs, recording.resets)
    if pruned and quantized.pruned:
        stages["pruning"] = float_outputs(quantized.pruned, inputs, recording.resets)
    stages["arithmetic"] = series.fixed
    spread = floating.std(axis=0)
    spread[spread == 0] = 1
    changes = [
        np.mean(after != before if model.classes else np.square((after - before) / spread))
        for before, after in zip([floating, *stages.values()], stages.values(), strict=False)
    ]
    return list(stages)[int(np.argmax(changes))]
