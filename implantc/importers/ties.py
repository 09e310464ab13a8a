"""Keeps comparisons of scaled counts exact.

A count lands exactly on `x / 10 >= 0.3`, or on a step of `floor(x / 3)`, in many bins. No format
holds a tenth or a third, so rounding would decide all of those ties one way, right or wrong.
"""

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import scaled, shifted
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.optimize.affine import Affine, affine_of
from implantc.optimize.costs import whole_valued
from implantc.optimize.tidy import constant_value

LARGEST_DENOMINATOR = 1_000
LARGEST_NUMERATOR = 100  # so that its product with a count fits 16 bits
ROUNDING = 1e-6  # of a fraction that a model holds in float32


def settle_ties(graph: Graph) -> Graph:
    """Multiply both sides of such a comparison by their common denominator. The input is counts."""
    whole = whole_valued(graph)

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not ir.applies(node, Operator.GREATER, Operator.EQUAL):
            return None
        varying = [name for name in node.sources if constant_value(builder, name) is None]
        if whole.issuperset(varying) or graph.tensors[node.output] != builder.tensors[varying[0]]:
            return None
        left, right = (_side(builder, name) for name in node.sources)
        if not all(side.source in whole or not side.scale.any() for side in (left, right)):
            return None
        gap = right.offset - left.offset
        if not (denominator := _denominator(np.r_[left.scale, right.scale, gap])):
            return None

        def term(side: Affine, offset: Floats) -> str:
            scale, offset = np.round(denominator * side.scale), np.round(denominator * offset)
            if not scale.any():
                return builder.constant(offset)
            return shifted(builder, scaled(builder, side.source, scale), offset)

        if left.scale.any():
            return builder.binary(node.operator, term(left, np.zeros(1)), term(right, gap))
        return builder.binary(node.operator, term(left, -gap), term(right, np.zeros(1)))

    return rewrite(graph, rule)


def _side(builder: GraphBuilder, name: str) -> Affine:
    value = constant_value(builder, name)
    return affine_of(builder, name) if value is None else Affine(name, np.zeros(1), value)


def _denominator(numbers: Floats) -> int | None:
    """The least that makes all of them small whole numbers."""
    multiples = np.arange(1, LARGEST_DENOMINATOR + 1)[:, None] * np.unique(numbers)
    fits = np.isclose(multiples, multiples.round(), ROUNDING, 1e-9)
    fits &= np.abs(multiples) <= LARGEST_NUMERATOR
    return next((int(row) + 1 for row in np.flatnonzero(fits.all(axis=1))), None)
