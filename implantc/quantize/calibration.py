"""Measures each tensor of a float graph on long, ordered data."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from implantc.console import progress
from implantc.errors import InputError
from implantc.ir.graph import Floats, Graph, Linear
from implantc.simulator.executors import CLOCK, FloatExecutor

CHUNK_VALUES = 2_000_000  # traced values held at once
MAX_TRACED_VALUES = 200_000_000  # past this, whole chunks at even intervals stand for the rest
# About this many bins are kept as samples, or fewer if they would hold more values than this.
SAMPLE_ROWS, SAMPLE_VALUES = 4096, 16_000_000
LARGEST = 1e20  # a model whose values pass this has diverged


class Unstable(InputError):
    """A tensor became NaN or grew without limit."""


@dataclass(frozen=True, eq=False)
class Calibration:
    lows: dict[str, Floats]
    highs: dict[str, Floats]
    # For the sources of linear maps: [rows, size] values from bins spread over the data.
    samples: dict[str, np.ndarray]

    def span(self, name: str) -> tuple[float, float]:
        return float(self.lows[name].min()), float(self.highs[name].max())

    def peaks(self, name: str) -> Floats:
        return np.maximum(-self.lows[name], self.highs[name])

    def peak(self, name: str) -> float:
        return float(self.peaks(name).max())

    def density(self, name: str) -> float:
        return float(np.mean(self.samples[name] != 0))

    def magnitude(self, name: str) -> float:
        return float(np.mean(np.abs(self.samples[name])))

    def operands(self, linear: Linear) -> Floats:
        """[rows, columns] samples of what the matrix multiplies."""
        parts = [self.samples[name] for name in linear.sources]
        rows = min(map(len, parts))  # a constant has more than a slow source beside it
        return np.hstack([part[:rows] for part in parts], dtype=np.float64)


def calibrate(graph: Graph, inputs: np.ndarray, resets: np.ndarray) -> Calibration:
    """Run `inputs` in order, so that slowly growing state shows its true range."""
    tensors = graph.tensors
    spacing = -(-len(inputs) * _width(graph) // MAX_TRACED_VALUES)
    sampled = {name for linear in graph.linears for name in linear.sources}
    rows = min(SAMPLE_ROWS, SAMPLE_VALUES / (1 + sum(tensors[name].size for name in sampled)))
    bins_per_sample = len(inputs) / (rows * spacing)
    lows = {state.name: state.initial for state in graph.states}
    highs, samples = dict(lows), defaultdict(list)
    with progress("Calibrating", len(inputs)) as advance:
        for bins, traced in _chunks(graph, inputs, np.asarray(resets), spacing):
            for name, values in traced.items():
                lows[name] = np.minimum(values.min(axis=0), lows.get(name, np.inf))
                highs[name] = np.maximum(values.max(axis=0), highs.get(name, -np.inf))
                if name in sampled:
                    kept = values[:: max(1, int(bins_per_sample / max(1, tensors[name].period)))]
                    samples[name].append(kept.clip(-LARGEST, LARGEST).astype(np.float32))
            advance(bins)
    if lows.keys() != tensors.keys() or samples.keys() != sampled:
        raise InputError(
            "The recording is too short to calibrate a model that steps once in "
            f"{graph.slowest_period} bins. Give a longer one."
        )
    result = Calibration(lows, highs, {name: np.vstack(parts) for name, parts in samples.items()})
    _check_stable(graph, result)
    return result


def _width(graph: Graph) -> int:
    return sum(tensor.size for tensor in graph.tensors.values())


def _chunks(
    graph: Graph, inputs: np.ndarray, resets: np.ndarray, spacing: int
) -> Iterator[tuple[int, dict[str, Floats]]]:
    """Each chunk's length and, in one chunk of every `spacing`, the values computed in it."""
    executor, tensors, slowest = FloatExecutor(graph), graph.tensors, graph.slowest_period
    length = slowest * max(1, CHUNK_VALUES // _width(graph) // slowest)
    periods = {tensor.period for tensor in tensors.values() if tensor.period > 1}
    for index, start in enumerate(range(0, len(inputs), length)):
        piece, inside = inputs[start : start + length], resets - start
        if index % spacing:
            if graph.states:  # nothing else can build up over the bins between traced chunks
                executor.run(piece, resets=inside)
            yield len(piece), {}
            continue
        trace = executor.run(piece, [CLOCK, *tensors], resets=inside).tensors
        due = {period: np.flatnonzero(trace[CLOCK] % period == 0) for period in periods}
        fresh = {name: trace[name][due.get(t.period, slice(None))] for name, t in tensors.items()}
        yield len(piece), {name: values for name, values in fresh.items() if len(values)}


def _check_stable(graph: Graph, calibration: Calibration) -> None:
    layers = {node.output: node.layer for node in graph.nodes}
    for name in (*layers, *(state.name for state in graph.states)):
        if not calibration.peak(name) < LARGEST:
            raise Unstable(
                f"Layer {layers.get(name, name)} gives NaN or grows without limit on this "
                "recording. Check that the model is stable, and that it gets inputs scaled as in "
                "its training."
            )
