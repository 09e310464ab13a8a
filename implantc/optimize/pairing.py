"""Orders a layer's rectified units so that neighbours tend to be zero together.

A kernel that multiplies two inputs at once can skip a pair only if both are zero.
"""

from dataclasses import replace
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from implantc.ir import graph as ir
from implantc.ir.graph import Graph, Linear
from implantc.optimize.costs import Costs

WORTHWHILE = 0.03  # of all pairs, the share that has to become zero
MOST_UNITS = 1024


def _paired(zeros: NDArray[np.bool_]) -> list[int]:
    """The quietest unit that is left takes the one that is most often zero with it."""
    together = zeros.T.astype(np.float32) @ zeros.astype(np.float32)
    order: list[int] = []
    for unit in np.argsort(-together.diagonal(), kind="stable").tolist():
        if together[0, unit] >= 0:
            together[:, unit] = -1
            partners = [int(together[unit].argmax())] * (len(order) + 1 < len(together))
            together[:, partners] = -1
            order += [unit, *partners]
    return order


def _zero_pairs(zeros: NDArray[np.bool_]) -> float:
    return float(np.mean(zeros[:, :-1:2] & zeros[:, 1::2]))


def _is_free(node: object) -> TypeGuard[Linear]:
    """Whether it is a product whose rows and columns may move. Pruning keeps blocks of them."""
    if not isinstance(node, Linear):
        return False
    return node.grid is None and int(np.count_nonzero(node.weight)) > 0.9 * node.weight.size


def pair_quiet_units(graph: Graph, costs: Costs) -> Graph:
    nodes = {node.output: node for node in graph.nodes}
    for clip in (node for node in graph.nodes if isinstance(node, ir.Clip) and node.low == 0):
        (source,), readers = clip.sources, graph.readers[clip.output]
        is_between = _is_free(nodes.get(source)) and len(graph.readers[source]) == 1
        products = [each.output for each in readers if _is_free(each) and len(each.sources) == 1]
        is_between &= len(products) == len(readers)
        if not (is_between and 4 <= graph.tensors[source].size <= MOST_UNITS):
            continue
        order = _paired(zeros := costs.zeros(clip.output))
        if _zero_pairs(zeros[:, order]) < _zero_pairs(zeros) + WORTHWHILE:
            order = sorted(order)
        order = costs.choices.settle("orders", order).astype(np.int64).tolist()
        if order == sorted(order):
            continue
        for name in (source, *products):
            linear = nodes[name]
            assert isinstance(linear, Linear)
            if name == source:
                nodes[name] = replace(linear, weight=linear.weight[order], bias=linear.bias[order])
            else:
                nodes[name] = replace(linear, weight=linear.weight[:, order])
    return replace(graph, nodes=tuple(nodes.values()))
