"""Collects the terms of a sum that count one tensor twice."""

from collections import Counter
from functools import reduce

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import scaled
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.optimize.tidy import constant_value

DEEPEST = 5  # nodes between a sum and a term; v + c (x - (v - rest)) has four

Term = tuple[str, Floats]  # a tensor and its factor


def _operands(builder: GraphBuilder, node: Node | None) -> list[Term]:
    """A node as a sum of multiples of its sources, or nothing if it is no such sum."""
    if ir.applies(node, Operator.ADD, Operator.SUBTRACT):
        sign = 1.0 if node.operator is Operator.ADD else -1.0
        return [(node.sources[0], np.ones(1)), (node.sources[1], np.full(1, sign))]
    if ir.applies(node, Operator.MULTIPLY):
        for source, other in (node.sources, node.sources[::-1]):
            if (factor := constant_value(builder, other)) is not None:
                return [(source, factor)]
    return []


def collect_terms(graph: Graph) -> Graph:
    """v + c (x - v) = (1 - c) v + c x.

    A leak that is spelt the first way would stop once c (x - v) rounds to zero, 1 / c steps from
    rest. The second way it dies away, and c can fold into the matrix that makes x.
    """

    def terms(
        builder: GraphBuilder, node: Node | None, depth: int, toward: str | None
    ) -> list[Term]:
        """Open up the operands that nothing else reads: all, or those that lead to one tensor."""
        found = []
        for name, factor in _operands(builder, node):
            opens = depth and len(graph.readers[name]) == 1
            inner = terms(builder, builder.producers.get(name), depth - 1, toward) if opens else []
            if any(toward in (None, each) for each, _ in inner):
                found += [(each, factor * part) for each, part in inner]
            else:
                found.append((name, factor))
        return found

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not ir.applies(node, Operator.ADD, Operator.SUBTRACT):
            return None
        counts = Counter(name for name, _ in terms(builder, node, DEEPEST, None))
        for level, count in counts.items():
            if count > 1 and builder.tensors[level] == graph.tensors[node.output]:
                parts = terms(builder, node, DEEPEST, level)
                kept = reduce(np.add, [factor for name, factor in parts if name == level])
                rest = [scaled(builder, name, factor) for name, factor in parts if name != level]
                return reduce(builder.add, rest, scaled(builder, level, kept, "leaked"))
        return None

    return rewrite(graph, rule)
