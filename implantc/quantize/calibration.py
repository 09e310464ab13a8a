"""Measures each tensor of a float graph on long, ordered data."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from implantc.errors import InputError
from implantc.ir.graph import Floats, Graph, Linear
from implantc.simulator.executors import FloatExecutor

CHUNK_VALUES = 2_000_000  # traced values held at once
MAX_TRACED_VALUES = 200_000_000  # past this, whole chunks at even intervals stand for the rest
SAMPLE_ROWS = 4096
LARGEST = 1e30


class Unstable(InputError):
    """A tensor became NaN or grew without limit."""


@dataclass(frozen=True, eq=False)
class Calibration:
    lows: dict[str, Floats]
    highs: dict[str, Floats]
    # For the sources of linear maps: [rows, size] values from bins spread over the data.
    samples: dict[str, np.ndarray]

    def peaks(self, name: str) -> Floats:
        return np.maximum(-self.lows[name], self.highs[name])

    def peak(self, name: str) -> float:
        return float(self.peaks(name).max())

    def density(self, name: str) -> float:
        return float(np.mean(self.samples[name] != 0))

    def magnitude(self, name: str) -> float:
        return float(np.mean(np.abs(self.samples[name])))

    def operands(self, linear: Linear) -> Floats:
        return np.hstack([self.samples[name] for name in linear.sources], dtype=np.float64)


def calibrate(graph: Graph, inputs: np.ndarray, resets: np.ndarray) -> Calibration:
    """Run all of `inputs` in order, so that slowly growing state shows its true range."""
    tensors, executor = graph.tensors, FloatExecutor(graph)
    slowest = max(tensor.period for tensor in tensors.values())
    width = sum(tensor.size for tensor in tensors.values())
    chunk = slowest * max(1, CHUNK_VALUES // width // slowest)
    chunk_stride = -(-len(inputs) * width // MAX_TRACED_VALUES)
    sample_share = SAMPLE_ROWS * chunk_stride / len(inputs)
    sampled = {name for linear in graph.linears for name in linear.sources}
    lows, highs, samples = defaultdict(list), defaultdict(list), defaultdict(list)
    for state in graph.states:
        lows[state.name].append(state.initial)
        highs[state.name].append(state.initial)

    pieces = (
        (start == first, inputs[start : min(start + chunk, last)])
        for first, last in pairwise([0, *resets, len(inputs)])
        for start in range(first, last, chunk)
    )
    for index, (is_first, piece) in enumerate(pieces):
        if is_first:
            executor.reset()
        trace = executor.run(piece, () if index % chunk_stride else list(tensors))
        for name, held in trace.tensors.items():
            period = max(1, tensors[name].period)
            values = held[period - 1 :: period]
            if len(values):
                lows[name].append(values.min(axis=0))
                highs[name].append(values.max(axis=0))
                if name in sampled:
                    stride = max(1, int(1 / (sample_share * period)))
                    samples[name].append(
                        values[::stride].clip(-LARGEST, LARGEST).astype(np.float32)
                    )

    if not all(lows[name] for name in tensors):
        raise InputError(
            f"The recording is too short to calibrate a model that steps once in {slowest} bins. "
            "Give a longer one."
        )
    result = Calibration(
        {name: np.min(lows[name], axis=0) for name in tensors},
        {name: np.max(highs[name], axis=0) for name in tensors},
        {name: np.vstack(parts) for name, parts in samples.items()},
    )
    for node in graph.nodes:
        if not result.peak(node.output) < LARGEST:
            raise Unstable(
                f"Layer {node.layer} gives NaN or grows without limit on this recording. Check "
                "that the model is stable, and that it gets inputs scaled as in its training."
            )
    return result
