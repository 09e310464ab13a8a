"""Shows where fixed point departs from float: by layer, over time, and in firing rates."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from implantc.ir.graph import Graph, Hold, Node, Reduce, Reduction
from implantc.ir.model import Model
from implantc.ir.program import Program, instructions
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.figures import tracing
from implantc.report.figures.operations import is_spike
from implantc.report.records import (
    Amount,
    Count,
    Record,
    Score,
)
from implantc.simulator.executors import Executor, FloatExecutor
from implantc.support.blocks import row_blocks

WORK = 60_000_000  # traced values, in each of the two executors: about half a second
WINDOWS = 40
# A layer has departed once its error passes this share of its own RMS. Rounding weights to 8 bits
# alone gives about 1 %.
DEPARTURE = 0.05


class LayerError(Record):
    layer: str
    tensor: str
    error: Score
    error_over_time: list[Score]
    weight_bits: list[Count]
    saturations: Count


class Firing(Record):
    layer: str
    neurons: Count
    float_hz: Amount
    fixed_hz: Amount


class Saturation(Record):
    tensor: str
    layer: str
    count: Count


class ClippedInputs(Record):
    """Features outside the range of the firmware's input, with the worst channel first."""

    count: Count
    channels: list[Count]
    names: list[str]


class Diagnosis(Record):
    bins: Count
    layers: list[LayerError]
    first_departure: str | None
    firing: list[Firing]
    saturations: list[Saturation]
    clipped_inputs: ClippedInputs = Field(
        default_factory=lambda: ClippedInputs(count=0, channels=[], names=[])
    )


def error_over_time(fixed: np.ndarray, floating: np.ndarray, *, classes: bool) -> np.ndarray:
    """In equal windows: RMS error over the float outputs' RMS, or the share of other classes."""
    edges = _window_starts(len(fixed), 5 * WINDOWS)[1:]
    windows = zip(np.split(fixed, edges), np.split(floating, edges), strict=True)
    means = np.array([np.mean(a != b if classes else np.square(a - b)) for a, b in windows])
    return means if classes else _relative(means, np.vdot(floating, floating) / floating.size)


def _window_starts(bins: int, windows: int) -> np.ndarray:
    return np.linspace(0, bins, min(windows, bins), endpoint=False).astype(int)


def _relative(squared_error: Any, squared_signal: Any) -> Any:
    """Against a signal that is always zero, any error counts as 100 %."""
    return np.sqrt(squared_error / squared_signal) if squared_signal else np.sign(squared_error)


def diagnose(
    model: Model | None, quantized: Quantized, recording: Recording, saturations: Mapping[str, int]
) -> Diagnosis:
    """Compare the program with its reference graph over the start of the recording."""
    saturated = _saturations(quantized.program, saturations)
    bins, layers, firing = 0, list[LayerError](), list[Firing]()
    if graph := quantized.reference:
        last, spikes = _watched(graph, quantized.taps)
        if model and quantized.pruned:  # inside a cell, a comparison is a reset and not a spike
            inner = quantized.pruned.tensors.keys() - model.graph.tensors.keys()
            spikes = [name for name in spikes if name not in inner]
        names = list(dict.fromkeys([*last.values(), *spikes]))
        bins, squares = _compare(graph, quantized, recording, names)
        layers = [
            _layer(graph, quantized, name, squares[name], saturated) for name in last.values()
        ]
        seconds = bins * recording.bin_ms / 1000
        firing = _firing(graph, {name: squares[name] for name in spikes}, seconds)
    return Diagnosis(
        bins=bins,
        layers=layers,
        first_departure=next((e.layer for e in layers if (e.error or 0) > DEPARTURE), None),
        firing=firing,
        saturations=saturated,
        clipped_inputs=_clipped(quantized, recording),
    )


def _clipped(quantized: Quantized, recording: Recording) -> ClippedInputs:
    port, scaling = quantized.program.input, quantized.inputs
    counts = np.zeros(recording.channels, np.int64)
    if not scaling.is_identity:
        ends = [scaling.to_real(np.array(end)) for end in (port.low - 0.5, port.high + 0.5)]
        low, high = np.sort(ends, axis=0)
        for rows in row_blocks(recording.bins, recording.channels):
            counts += ((recording.inputs[rows] < low) | (recording.inputs[rows] > high)).sum(axis=0)
    channels = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    names = [str((recording.channel_names or range(recording.channels))[i]) for i in channels]
    return ClippedInputs(count=counts.sum(), channels=channels.tolist(), names=names)


def _saturations(program: Program, counts: Mapping[str, int]) -> list[Saturation]:
    layers = {each.output: each.layer for each in instructions(program.bodies)}
    return [
        Saturation(tensor=name, layer=layers[name], count=count)
        for name, count in Counter(counts).most_common()
        if count
    ]


def _watched(graph: Graph, taps: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Each layer's last tensor that the program has too, and the tensors that hold spikes."""
    nodes = [n for n in graph.nodes if n.output in taps and graph.tensors[n.output].period]
    last: dict[str, str] = {}
    for node in filter(_is_quantity, nodes):
        last.pop(node.layer, None)
        last[node.layer] = node.output
    return last, [node.output for node in nodes if is_spike(node)]


def _is_quantity(node: Node) -> bool:
    """A class's index has no RMS error, and a held value has only that of its source."""
    chooses = isinstance(node, Reduce) and node.reduction is Reduction.ARGMAX
    return not (chooses or isinstance(node, Hold))


def _compare(
    graph: Graph, quantized: Quantized, recording: Recording, names: list[str]
) -> tuple[int, dict[str, np.ndarray]]:
    """The bins run and, for each tensor, [3, bins] sums of squares: of error, float and fixed."""
    program, taps = quantized.program, quantized.taps
    width = sum(graph.tensors[name].size for name in names)
    recording = recording.part(0, tracing.affordable_bins(graph, width, WORK))
    inputs = quantized.inputs.to_integers(recording.inputs, program.input)
    floats = tracing.chunks(FloatExecutor(graph), inputs, recording.resets, names, width)
    tapped = [taps[name] for name in names]
    integers = tracing.chunks(Executor(program), inputs, recording.resets, tapped, width)

    squares = np.zeros((len(names), 3, recording.bins))
    elapsed = tracing.elapsed_bins(recording)
    for (rows, expected), (_, actual) in zip(floats, integers, strict=True):
        for index, name in enumerate(names):
            due = tracing.due(elapsed[rows], graph.tensors[name].period)
            real = expected.tensors[name][due]
            fixed = actual.tensors[taps[name]][due] * program.scales.get(taps[name], 1.0)
            for sums, values in zip(squares[index], (fixed - real, real, fixed), strict=True):
                sums[rows][due] = np.einsum("ij,ij->i", values, values)
    return recording.bins, dict(zip(names, squares, strict=True))


def _layer(
    graph: Graph, quantized: Quantized, name: str, squares: np.ndarray, saturated: list[Saturation]
) -> LayerError:
    layer = graph.producers[name].layer
    errors, signal = squares[0], squares[1].mean()
    starts = _window_starts(len(errors), WINDOWS)
    windows = np.add.reduceat(errors, starts) / np.diff(starts, append=len(errors))
    matrices = (node.output for node in graph.linears if node.layer == layer)
    return LayerError(
        layer=layer,
        tensor=name,
        error=_relative(errors.mean(), signal),
        error_over_time=_relative(windows, signal).round(6),
        weight_bits=sorted({quantized.weight_bits.get(each, 0) for each in matrices} - {0}),
        saturations=sum(each.count for each in saturated if each.layer == layer),
    )


def _firing(graph: Graph, squares: dict[str, np.ndarray], seconds: float) -> list[Firing]:
    """A spike is 1, so sums of squares count spikes. A layer may step several times in a bin."""
    rates: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for name, sums in squares.items():
        neurons = graph.tensors[name].size
        rates[graph.producers[name].layer, neurons] += sums[1:].sum(axis=1) / neurons / seconds
    return [
        Firing(layer=layer, neurons=neurons, float_hz=float_hz, fixed_hz=fixed_hz)
        for (layer, neurons), (float_hz, fixed_hz) in rates.items()
    ]
