"""Chooses each state's format: 16 bits, or 30 where its arithmetic needs them."""

from dataclasses import replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Graph, Operator
from implantc.quantize import formats
from implantc.quantize.calibration import Calibration
from implantc.quantize.formats import HEADROOM, STATE_BITS, WIDE_HEADROOM, Format
from implantc.quantize.recurrences import Recurrence

# With no leak, a state may go on for this many times as long as it did in calibration.
UNBOUNDED_HEADROOM = 4096.0


def state_format(
    graph: Graph, state: ir.State, loop: Recurrence, seen: Calibration
) -> tuple[Format, float]:
    """The format, which also spans the sums that saturate in it, and the largest value expected."""

    def peak_with(nodes: list[ir.Node]) -> float:
        operands = (name for node in loop.sums for name in node.sources if nodes)
        return max(map(seen.peak, [state.name, *operands, *(node.output for node in nodes)]))

    # A state that calibration never saw move is given the range of a gate.
    peak = peak_with(loop.sums if loop.leaks else [])
    narrow = Format.spanning(HEADROOM * (peak or 1.0), STATE_BITS)
    needs = seen.needs.get(state.name, np.inf)
    # A 16-bit leak loses half a step every time. Rounding to the nearest step errs at random.
    errors = 2.0**narrow.exponent / 2 * (loop.memory if loop.leaks else np.sqrt(loop.memory))
    if not (loop.is_slow or loop.is_unbounded or (errors > formats.ALLOWED_ERROR * needs).any()):
        return narrow, peak

    held, need = peak_with(loop.nodes) or 1.0, float(np.min(needs / np.sqrt(loop.memory)))
    headroom = UNBOUNDED_HEADROOM if loop.is_unbounded else WIDE_HEADROOM
    wide = Format.wide(HEADROOM * held, headroom * held, need)
    readers = (reader for node in loop.nodes for reader in graph.readers[node.output])
    if np.isfinite(need) and any(ir.applies(reader, Operator.GREATER) for reader in readers):
        # Rather let one neuron saturate far below its threshold than blur it for all.
        coarsest = formats.exponent_above(float(np.min(needs))) - formats.NEED_BITS
        wide = replace(wide, exponent=min(wide.exponent, coarsest))
    return wide, seen.peak(state.name)
