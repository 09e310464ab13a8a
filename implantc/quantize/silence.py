"""Cuts down huge gains on elements that never move, which would take every bit from the rest.

Standardising a silent channel divides it by an epsilon, and batch norm does the same to a dead
unit. No output changes on the calibration data, so its measurements stay true.
"""

from dataclasses import replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.quantize.calibration import Calibration
from implantc.quantize.weights import matrices
from implantc.support.console import note

HUGE = 16.0  # times the largest gain on any element that does move


def without_huge_gains(graph: Graph, calibration: Calibration) -> Graph:
    changed = {n.output: n for n in (*_products(graph, calibration), *_factors(graph, calibration))}
    if not changed:
        return graph
    note(
        f"{', '.join(dict.fromkeys(node.layer for node in changed.values()))} had a huge gain on "
        "channels or units that never move in the calibration data. It was cut to the others' size."
    )
    return graph.with_nodes(changed)


def _cut(gains: Floats, still: np.ndarray) -> Floats | None:
    """`gains` has a column for each element. Returns None if none of them is huge."""
    sizes = np.abs(np.atleast_2d(gains)).max(axis=0)
    usual = sizes[~still].max(initial=0)
    huge = sizes > HUGE * usual
    return gains * np.where(huge, usual / sizes.clip(usual), 1) if usual and huge.any() else None


def _ends(calibration: Calibration, sources: tuple[str, ...]) -> tuple[Floats, Floats]:
    lows = np.concatenate([calibration.lows[name] for name in sources])
    return lows, np.concatenate([calibration.highs[name] for name in sources])


def _products(graph: Graph, calibration: Calibration) -> list[Node]:
    changed: list[Node] = []
    for matrix in matrices(graph, calibration):
        ends = [_ends(calibration, node.sources) for node in matrix.nodes]
        weight = _cut(matrix.weight, np.all([lows == highs for lows, highs in ends], axis=0))
        if weight is not None:
            for node, (level, _) in zip(matrix.nodes, ends, strict=True):
                bias = node.bias + (node.weight - weight) @ level
                changed.append(replace(node, weight=weight, bias=bias))
    return changed


def _factors(graph: Graph, calibration: Calibration) -> list[Node]:
    """The same for a constant that only multiplies, where what it multiplies is always zero."""
    changed: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, ir.Constant) and len(node.value) > 1:
            readers = graph.readers[node.output]
            products = [each for each in readers if ir.applies(each, Operator.MULTIPLY)]
            peak = sum((calibration.peaks(each.output) for each in products), 0 * node.value)
            if products == readers and (value := _cut(node.value, peak == 0)) is not None:
                changed.append(replace(node, value=value))
    return changed
