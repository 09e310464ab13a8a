"""Measures each tensor of a float graph on long, ordered data."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from implantc.ir.graph import Floats, Graph, Linear
from implantc.ir.tracking import tracker_of
from implantc.simulator.executors import CLOCK, FloatExecutor
from implantc.support.console import progress
from implantc.support.errors import InputError

CHUNK_VALUES = 2_000_000  # traced values held at once
MAX_TRACED_VALUES = 200_000_000  # past this, whole chunks at even intervals stand for the rest
# About this many bins are kept as samples, or fewer if they would hold more values than this.
SAMPLE_ROWS, SAMPLE_VALUES = 4096, 16_000_000
RAREST_SPREADS = 64.0  # an element's range counts as at most this many standard deviations
LARGEST = 1e20  # a model whose values pass this has diverged


class Unstable(InputError):
    """A tensor became NaN or grew without limit."""


@dataclass(frozen=True, eq=False)
class Calibration:
    lows: dict[str, Floats]
    highs: dict[str, Floats]
    # For the sources of linear maps: [rows, size] values from bins spread over the data.
    samples: dict[str, np.ndarray]
    # Each element's mean, its standard deviation, and the size of the changes from one step to the
    # next that make up its movement: mean(change^2) / mean(|change|).
    means: dict[str, Floats]
    spreads: dict[str, Floats]
    motions: dict[str, Floats]
    needs: dict[str, Floats] = field(default_factory=dict)  # see `needs.with_needs`

    def need(self, name: str) -> float:
        return float(np.min(self.needs.get(name, np.inf)))

    def sizes(self, name: str) -> Floats:
        """Each element's root mean square."""
        return np.hypot(self.means[name], self.spreads[name])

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


class Moments:
    """Sums over some of a tensor's steps. They are taken about its first value, to keep digits."""

    def __init__(self, first: Floats) -> None:
        self.origin, self.count, self.sums = first.copy(), 0, np.zeros((4, len(first)))

    def add(self, values: Floats, stride: int) -> None:
        rows = np.arange(len(values) - 1, -1, -stride)
        with np.errstate(all="ignore"):  # a model that diverges is refused afterwards
            levels, changes = values[rows] - self.origin, values[rows] - values[(rows - 1).clip(0)]
            self.sums += [
                each.sum(axis=0) for each in (levels, levels**2, abs(changes), changes**2)
            ]
        self.count += len(rows)

    def summary(self, extent: Floats) -> tuple[Floats, Floats, Floats]:
        """Means, spreads and motions. The extent speaks for events too rare to have been drawn."""
        level, square, change, change_square = self.sums / self.count
        spread = np.maximum(np.sqrt((square - level**2).clip(0)), extent / RAREST_SPREADS)
        motion = np.divide(change_square, change, out=extent.copy(), where=change > 0)
        return self.origin + level, spread, motion


def calibrate(graph: Graph, inputs: np.ndarray, resets: np.ndarray) -> Calibration:
    """Run `inputs` in order, so that slowly growing state shows its true range."""
    tensors = graph.tensors
    spacing = -(-len(inputs) * _width(graph) // MAX_TRACED_VALUES)
    sampled = {name for linear in graph.linears for name in linear.sources}
    sampled.update(tracker.sources if (tracker := tracker_of(graph)) else ())
    rows = min(SAMPLE_ROWS, SAMPLE_VALUES / (1 + sum(tensors[name].size for name in sampled)))
    bins_per_sample = len(inputs) / (rows * spacing)
    lows = {state.name: state.initial for state in graph.states}
    highs, samples = dict(lows), defaultdict(list)
    moments: dict[str, Moments] = {}
    with progress("Calibrating", len(inputs)) as advance:
        for bins, traced in _chunks(graph, inputs, np.asarray(resets), spacing):
            for name, values in traced.items():
                lows[name] = np.minimum(values.min(axis=0), lows.get(name, np.inf))
                highs[name] = np.maximum(values.max(axis=0), highs.get(name, -np.inf))
                stride = max(1, int(bins_per_sample / max(1, tensors[name].period)))
                moments.setdefault(name, Moments(values[0])).add(values, stride)
                if name in sampled:
                    kept = values[::stride]
                    samples[name].append(kept.clip(-LARGEST, LARGEST).astype(np.float32))
            advance(bins)
    if lows.keys() != tensors.keys() or samples.keys() != sampled:
        raise InputError(
            "The recording is too short to calibrate a model that steps once in "
            f"{graph.slowest_period} bins. Give a longer one."
        )
    _check_stable(graph, lows, highs)
    summaries = {name: each.summary(highs[name] - lows[name]) for name, each in moments.items()}
    statistics = ({name: each[index] for name, each in summaries.items()} for index in range(3))
    stacked = {name: np.vstack(parts) for name, parts in samples.items()}
    means, spreads, motions = statistics
    return Calibration(lows, highs, stacked, means, spreads, motions)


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


def _check_stable(graph: Graph, lows: dict[str, Floats], highs: dict[str, Floats]) -> None:
    layers = {node.output: node.layer for node in graph.nodes}
    for name in (*layers, *(state.name for state in graph.states)):
        if not np.maximum(-lows[name], highs[name]).max() < LARGEST:
            raise Unstable(
                f"Layer {layers.get(name, name)} gives NaN or grows without limit on this "
                "recording. Check that the model is stable, and that it gets inputs scaled as in "
                "its training."
            )
