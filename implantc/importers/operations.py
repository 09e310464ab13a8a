"""Layers as graph nodes. Each takes a builder, its sources' names, and then its parameters."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from implantc.importers import activations
from implantc.ir import cells
from implantc.ir.graph import Binary, Constant, Curve, Floats, Grid, Operator, Reduction
from implantc.ir.graph_builder import GraphBuilder


def binary(builder: GraphBuilder, left: str, right: str, operator: Operator) -> str:
    """Leaves out what changes nothing, and reads `u - threshold > 0` as `u > threshold`."""
    if operator is Operator.DIVIDE and isinstance(
        divisor := builder.producers.get(right), Constant
    ):
        operator, right = Operator.MULTIPLY, builder.constant(1 / divisor.value)
    commutes = operator in (Operator.ADD, Operator.MULTIPLY, Operator.MINIMUM, Operator.MAXIMUM)
    if commutes and isinstance(builder.producers.get(left), Constant):
        left, right = right, left
    match operator, _number(builder, right), builder.producers.get(left):
        case (Operator.ADD | Operator.SUBTRACT, 0, _) | (Operator.MULTIPLY, 1, _):
            return left
        case Operator.MINIMUM, float(bound), _:
            return activations.clip(builder, left, -math.inf, bound)
        case Operator.MAXIMUM, float(bound), _:
            return activations.clip(builder, left, bound, math.inf)
        case Operator.GREATER, 0, Binary(operator=Operator.SUBTRACT, sources=sources):
            left, right = sources
    return builder.binary(operator, left, right, "spikes" if operator is Operator.GREATER else "")


def _number(builder: GraphBuilder, name: str) -> float | None:
    node = builder.producers.get(name)
    return float(node.value[0]) if isinstance(node, Constant) and len(node.value) == 1 else None


def _same(builder: GraphBuilder, first: str, second: str) -> bool:
    number = _number(builder, first)
    return first == second or (number is not None and number == _number(builder, second))


def select(builder: GraphBuilder, condition: str, chosen: str, otherwise: str) -> str:
    """For a condition of 0 or 1. Choosing between the sides of a comparison is a bound."""
    test = builder.producers.get(condition)
    if isinstance(test, Binary) and test.operator is Operator.GREATER:
        larger, smaller = test.sources
        if _same(builder, chosen, larger) and _same(builder, otherwise, smaller):
            return binary(builder, chosen, otherwise, Operator.MAXIMUM)
        if _same(builder, chosen, smaller) and _same(builder, otherwise, larger):
            return binary(builder, chosen, otherwise, Operator.MINIMUM)
    if _number(builder, otherwise) == 0:
        return binary(builder, condition, chosen, Operator.MULTIPLY)
    kept = builder.multiply(builder.subtract(1.0, condition, "unless"), otherwise, "kept")
    if _number(builder, chosen) == 0:
        return kept
    return builder.add(builder.multiply(condition, chosen, "chosen"), kept, "selected")


def linear(
    builder: GraphBuilder, source: Sequence[str], weight: Floats, bias: Floats, grid: Grid | None
) -> str:
    return builder.linear(source, weight, bias, grid=grid)


def weighted_sum(builder: GraphBuilder, weights: str, matrix: str, terms: int) -> str:
    """output[g, r] = sum over t of weights[t, g] matrix[t, g, r], where both vary, as in attention.

    The terms lie one after another, so adding one half to the other sums them in a few nodes.
    """
    repeats = builder.size(matrix) // builder.size(weights)
    spread = builder.gather(weights, np.arange(builder.size(matrix)) // repeats, "spread")
    total, width = builder.multiply(spread, matrix, "terms"), builder.size(matrix) // terms
    left_over = []
    while terms > 1:
        terms, is_odd = divmod(terms, 2)
        half = np.arange(terms * width)
        if is_odd:
            left_over.append(builder.gather(total, 2 * len(half) + np.arange(width)))
        total = builder.add(builder.gather(total, half), builder.gather(total, len(half) + half))
    return reduce(builder.add, left_over, total)


def gru(builder: GraphBuilder, source: str, hidden: str, *fields: object) -> str:
    """The fields are those of cells.Gru, from `variant` on."""
    return builder.emit(cells.Gru, "output", (source, hidden), *fields)


def lstm(
    builder: GraphBuilder, source: str, hidden: str, memory: str, *weights: Floats
) -> tuple[str, ...]:
    """The weights are those of cells.Lstm. Returns the next hidden state and memory."""
    names = builder.fresh("output"), builder.fresh("memory")
    builder.append(
        cells.Lstm(names[0], (source, hidden, memory), builder.layer, names[1], *weights)
    )
    return names


def lif(
    builder: GraphBuilder,
    source: str,
    membrane: str,
    reset: cells.LifReset,
    decay: Floats,
    threshold: Floats,
    synapse: str | None = None,
    synapse_decay: Floats | None = None,
) -> tuple[str, ...]:
    """Returns the spikes, the next membrane and, if there is a synapse, its next current."""
    sources = (source, membrane, *([synapse] if synapse else []))
    spikes, next_membrane = builder.fresh("spikes"), builder.fresh("membrane")
    next_synapse = builder.fresh("synapse") if synapse else None
    constants = (reset, decay, threshold, synapse_decay)
    cell = cells.Lif(spikes, sources, builder.layer, next_membrane, next_synapse, *constants)
    builder.append(cell)
    return cell.outputs


def layer_norm(
    builder: GraphBuilder, source: str, gain: Floats, offset: Floats, epsilon: float
) -> str:
    return builder.emit(cells.LayerNorm, "output", (source,), gain, offset, float(epsilon))


def softmax(builder: GraphBuilder, source: str, logarithm: bool) -> str:
    """The largest element is taken off first, which keeps every exponential within 0 to 1."""
    margin = builder.subtract(source, builder.reduce(Reduction.MAXIMUM, source), "margin")
    odds = builder.function(Curve.EXP, margin, "odds")
    total = builder.reduce(Reduction.SUM, odds, "total")
    if logarithm:
        return builder.subtract(margin, builder.function(Curve.LOG, total), "log_softmax")
    return builder.binary(Operator.DIVIDE, odds, total, "softmax")


def argmax(builder: GraphBuilder, source: str) -> str:
    return builder.reduce(Reduction.ARGMAX, source)
