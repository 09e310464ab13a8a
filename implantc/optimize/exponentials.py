"""Finds the bounded curves that a model spells with exponentials, whose range no format holds."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import scaled, shifted
from implantc.ir.graph import Curve, Graph, Node, Operator, Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.optimize.affine import affine_of
from implantc.optimize.tidy import constant_value, fold_constants, merge_duplicates


def recognise_curves(graph: Graph) -> Graph:
    if not any(_is(node, Curve.EXP) for node in graph.nodes):
        return graph

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if _is(node, Curve.LOG):
            return _softplus(builder, *node.sources) or _log_sum(builder, *node.sources)
        if ir.applies(node, Operator.MULTIPLY):
            return _masked(builder, *node.sources) or _masked(builder, *node.sources[::-1])
        if ir.applies(node, Operator.DIVIDE):
            forms = (form(builder, *node.sources) for form in (_sigmoid, _tanh, _softmax))
            return next(filter(None, forms), None)
        return None

    return rewrite(merge_duplicates(fold_constants(graph)), rule)


def _is(node: Node | None, curve: Curve) -> bool:
    return isinstance(node, ir.Function) and node.curves == (curve,) and not node.offset


def _exponent(builder: GraphBuilder, name: str) -> str | None:
    """u, if the tensor is exp(u)."""
    node = builder.producers.get(name)
    return node.sources[0] if node and _is(node, Curve.EXP) else None


def _drive(builder: GraphBuilder, name: str) -> str | None:
    """v = u + log(r / c), if the tensor is r exp(u) + c = c (exp(v) + 1), with r and c positive."""
    total = affine_of(builder, name)
    exponent = _exponent(builder, total.source)
    if exponent is None or (total.scale <= 0).any() or (total.offset <= 0).any():
        return None
    return shifted(builder, exponent, np.log(total.scale / total.offset))


def _softplus(builder: GraphBuilder, source: str) -> str | None:
    if (drive := _drive(builder, source)) is None:
        return None
    floor = np.log(affine_of(builder, source).offset)
    return shifted(builder, builder.function(Curve.SOFTPLUS, drive), floor)


def _sigmoid(builder: GraphBuilder, dividend: str, divisor: str) -> str | None:
    """a / (r exp(u) + c) = sigmoid(-v) a / c. If a = p exp(u) + q, it runs from q / c to p / r."""
    if (drive := _drive(builder, divisor)) is None:
        return None
    above, below = affine_of(builder, dividend), affine_of(builder, divisor)
    if above.source == below.source:
        start, end = above.offset / below.offset, above.scale / below.scale
        rise = scaled(builder, builder.function(Curve.SIGMOID, drive), end - start)
        return shifted(builder, rise, start)
    share = builder.function(Curve.SIGMOID, builder.multiply(drive, -1.0))
    return builder.multiply(scaled(builder, share, 1 / below.offset), dividend)


def _tanh(builder: GraphBuilder, dividend: str, divisor: str) -> str | None:
    """(exp(u) - exp(w)) / (exp(u) + exp(w)) = tanh((u - w) / 2)."""
    gap, total = builder.producers.get(dividend), builder.producers.get(divisor)
    if not (ir.applies(gap, Operator.SUBTRACT) and ir.applies(total, Operator.ADD)):
        return None
    first, second = (_exponent(builder, name) for name in gap.sources)
    if not (first and second) or set(gap.sources) != set(total.sources):
        return None
    return builder.function(Curve.TANH, builder.multiply(builder.subtract(first, second), 0.5))


def _lowered(builder: GraphBuilder, name: str) -> tuple[str, str] | None:
    """exp(u - top) and top = max(u), if the tensor is sum(exp(u)) and no top is taken off yet."""
    total = builder.producers.get(name)
    if not (_reduces(total, Reduction.SUM) and (exponent := _exponent(builder, total.sources[0]))):
        return None
    gap = builder.producers.get(exponent)
    taken = builder.producers.get(gap.sources[1]) if ir.applies(gap, Operator.SUBTRACT) else None
    if _reduces(taken, Reduction.MAXIMUM):
        return None
    top = builder.reduce(Reduction.MAXIMUM, exponent)
    return builder.function(Curve.EXP, builder.subtract(exponent, top)), top


def _reduces(node: Node | None, reduction: Reduction) -> TypeGuard[ir.Reduce]:
    return isinstance(node, ir.Reduce) and node.reduction is reduction


def _softmax(builder: GraphBuilder, dividend: str, divisor: str) -> str | None:
    """exp(u) / sum(exp(u)) is the same with the largest u taken from each."""
    total = builder.producers.get(divisor)
    if not (total and total.sources == (dividend,) and (parts := _lowered(builder, divisor))):
        return None
    return builder.binary(Operator.DIVIDE, parts[0], builder.reduce(Reduction.SUM, parts[0]))


def _log_sum(builder: GraphBuilder, source: str) -> str | None:
    """log(sum(exp(u))) = top + log(sum(exp(u - top)))."""
    if (parts := _lowered(builder, source)) is None:
        return None
    shares, top = parts
    return builder.add(top, builder.function(Curve.LOG, builder.reduce(Reduction.SUM, shares)))


def _masked(builder: GraphBuilder, mask: str, value: str) -> str | None:
    """Where a mask drops exp(u) above a bound, as in an ELU, u can stop at the bound."""
    gate, term = affine_of(builder, mask), affine_of(builder, value)
    test, exponent = builder.producers.get(gate.source), _exponent(builder, term.source)
    if not (exponent and ir.applies(test, Operator.GREATER) and exponent in test.sources):
        return None
    side = test.sources.index(exponent)
    bound, above = constant_value(builder, test.sources[1 - side]), 1 - side  # the test's value
    if bound is None or (gate.scale * above + gate.offset).any():
        return None
    bounded = builder.function(Curve.EXP, builder.clip(exponent, -np.inf, bound.max()))
    return builder.multiply(mask, replace(term, source=bounded).emit(builder))
