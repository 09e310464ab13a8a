"""Works out how finely each element of each tensor has to be known.

An element's need is the size of an error in it that would matter as much as the signal does. It
comes from what reads the element: an output, a row of a matrix, a threshold, a curve or a state.
"""

from dataclasses import replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.quantize.calibration import Calibration
from implantc.quantize.formats import FLAT_BEYOND, NEGLIGIBLE
from implantc.quantize.recurrences import SLOW_STEPS, recurrences

SWEEPS = 3  # each carries the needs back through one more state
# A comparison's need is the lesser of this many thresholds and this many usual increments. A
# threshold counts as no less than LEAST_THRESHOLD increments, since each step then leaps past it.
THRESHOLDS, INCREMENTS, LEAST_THRESHOLD = 2.0, 32.0, 1 / 8
BEND = 2.0  # a curve that flattens out does so over about this much of its input
# Errors in a slow state's increments last for longer than any validation, so they get a margin.
SLOW_MARGIN = 8.0


def with_needs(graph: Graph, seen: Calibration) -> Calibration:
    needs = {name: np.full(tensor.size, np.inf) for name, tensor in graph.tensors.items()}

    def ask(name: str, need: Floats) -> None:
        need = np.where(need > 0, need, np.inf)
        needs[name] = np.minimum(needs[name], need if len(needs[name]) > 1 else need.min())

    def pass_back(node: Node) -> None:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            asked = _of_sources(graph, node, needs[node.output], seen)
        for name, need in zip(node.sources, asked, strict=True):
            ask(name, need)

    spreads = seen.spreads[graph.output]
    ask(graph.output, np.maximum(spreads, NEGLIGIBLE * spreads.max()))
    for _ in range(SWEEPS if graph.states else 1):
        for node in reversed(graph.nodes):
            pass_back(node)
        for state in graph.states:
            ask(state.next, needs[state.name])

    # A state adds up a steady error in what it is given, for as long as it remembers.
    loops, levels = recurrences(graph, seen), {}
    for node in reversed(graph.nodes if graph.states else ()):
        for reader in graph.readers[node.output]:
            if isinstance(reader, ir.State):
                as_read = np.maximum(needs[reader.name], seen.spreads[reader.name])
                ask(node.output, as_read)
                levels[reader.name], memory = needs[node.output], loops[reader.name].memory
                margin = np.where(memory > SLOW_STEPS, SLOW_MARGIN, 1)
                ask(node.output, needs[node.output] / memory / margin)
        pass_back(node)
    return replace(seen, needs=needs | levels)


def _of_sources(graph: Graph, node: Node, need: Floats, seen: Calibration) -> list[Floats]:
    """What a node asks of each source. Zero and NaN ask nothing."""
    sizes = [graph.tensors[name].size for name in node.sources]
    match node:
        case ir.Constant():
            return []
        case ir.Linear():
            rows = np.maximum(seen.spreads[node.output], NEGLIGIBLE * need)
            gains = np.abs(node.weight) / np.where(rows > 0, rows, np.inf)[:, None]
            return ir.split_by(1 / gains.max(axis=0), sizes)
        case ir.Binary():
            return _of_operands(graph, node, need, seen)
        case ir.Function():
            through = need * seen.spreads[node.sources[0]] / seen.spreads[node.output]
            return [np.fmin(through, BEND) if node.curves[0] in FLAT_BEYOND else through]
        case ir.Reduce(reduction=ir.Reduction.ARGMAX):
            return [np.median(seen.spreads[node.sources[0]], keepdims=True)]
        case ir.Gather():
            gathered = np.full(sizes[0], np.inf)
            np.minimum.at(gathered, node.indices, need)
            return [gathered]
        case ir.Join():
            return ir.split_by(need, sizes)
    return [need]


def _of_operands(graph: Graph, node: ir.Binary, need: Floats, seen: Calibration) -> list[Floats]:
    left, right = node.sources
    match node.operator:
        case Operator.MULTIPLY:
            return [need / seen.sizes(right), need / seen.sizes(left)]
        case Operator.DIVIDE:
            divisor = seen.sizes(right)
            return [need * divisor, divisor * np.fmin(need / seen.sizes(node.output), 1)]
        case Operator.GREATER | Operator.EQUAL:
            # An element that never comes near its threshold needs no more than the gap.
            gap = np.maximum(
                seen.lows[left] - seen.highs[right], seen.lows[right] - seen.highs[left]
            )
            motion = np.maximum(seen.motions[left], seen.motions[right])
            near = np.maximum(INCREMENTS * motion, gap)
            for name in node.sources:
                if isinstance(constant := graph.producers.get(name), ir.Constant):
                    size = THRESHOLDS * np.maximum(np.abs(constant.value), LEAST_THRESHOLD * motion)
                    near = np.where(constant.value != 0, np.fmin(near, size), near)
            return [near, near]
    return [need, need]
