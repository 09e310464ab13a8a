"""Runs an executor over the start of a recording, in pieces of bounded size."""

from collections.abc import Iterator, Sequence

import numpy as np

from implantc.ir.graph import Graph
from implantc.recordings import Recording
from implantc.simulator.executors import FloatExecutor
from implantc.simulator.executors.engine import Engine, Trace
from implantc.support.blocks import row_blocks
from implantc.support.console import progress

CHUNK_VALUES = 1 << 19  # traced at a time: 4 MB of doubles
MIN_BINS, MAX_BINS = 500, 250_000
# A traced value costs about as much time as this many products with a weight.
PRODUCTS_PER_VALUE = 40


def affordable_bins(graph: Graph | None, width: int, work: int) -> int:
    """How many bins can be run with `width` values traced, for `work` values' worth of time."""
    products = 0.0
    if graph:
        products = sum(n.weight.size / (graph.tensors[n.output].period or 1) for n in graph.linears)
    return int(np.clip(work / (1 + width + products / PRODUCTS_PER_VALUE), MIN_BINS, MAX_BINS))


def chunks(
    engine: Engine, inputs: np.ndarray, resets: np.ndarray, names: Sequence[str], width: int
) -> Iterator[tuple[slice, Trace]]:
    """Yield the rows of each piece and their trace, starting from reset."""
    engine.reset()
    for rows in row_blocks(len(inputs), width, CHUNK_VALUES):
        yield rows, engine.run(inputs[rows], names, resets=resets - rows.start)


def float_outputs(graph: Graph, inputs: np.ndarray, resets: np.ndarray) -> np.ndarray:
    outputs = np.empty((len(inputs), graph.tensors[graph.output].size))
    with progress("Running the float model", len(inputs)) as advance:
        for rows, trace in chunks(FloatExecutor(graph), inputs, resets, (), graph.channels):
            outputs[rows] = trace.outputs
            advance(len(trace.outputs))
    return outputs


def elapsed_bins(recording: Recording) -> np.ndarray:
    """For each bin, how many have run since reset, itself included."""
    bins, resets = np.arange(recording.bins), recording.resets
    return bins + 1 - np.r_[0, resets][np.searchsorted(resets, bins, "right")]


def due(elapsed: np.ndarray, period: int) -> np.ndarray | slice:
    """Index the bins in which a tensor of this period is computed."""
    return slice(None) if period <= 1 else elapsed % period == 0
