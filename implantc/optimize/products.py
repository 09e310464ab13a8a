"""Passes that reshape linear maps: fold, factor, merge and split them."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Linear, Node, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.optimize.costs import RATES, Costs, Price, whole_valued
from implantc.optimize.tidy import constant_value, evaluate

# Singular values below this share of the largest are float32 noise.
RANK_TOLERANCE = 1e-6
LARGEST_FACTORED = 1024  # rows or columns; past it the decomposition takes seconds


def blocks(builder: GraphBuilder, linear: Linear) -> list[tuple[str, Floats]]:
    """Each source with its columns of the matrix."""
    columns = ir.split_by(linear.weight, map(builder.size, linear.sources))
    return list(zip(linear.sources, columns, strict=True))


def from_blocks(
    builder: GraphBuilder,
    parts: list[tuple[str, Floats]],
    bias: Floats | None,
    grid: ir.Grid | None = None,
) -> str:
    weight = np.hstack([columns for _, columns in parts])
    return builder.linear([name for name, _ in parts], weight, bias, grid=grid)


def absorb_routing(graph: Graph) -> Graph:
    """Let a linear map read the parts of a join, and absorb permutations and constants."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if isinstance(node, ir.Gather):
            before = builder.producers.get(node.sources[0])
            if isinstance(before, Linear) and len(graph.readers[before.output]) == 1:
                rows, grid = node.indices, before.grid
                grid = grid and ir.Grid(grid.bits, grid.step[rows])
                builder.layer = before.layer
                return builder.linear(
                    before.sources, before.weight[rows], before.bias[rows], grid=grid
                )
        if not isinstance(node, Linear):
            return None
        parts, bias = [], node.bias
        for name, columns in blocks(builder, node):
            before, value = builder.producers.get(name), constant_value(builder, name)
            if value is not None:
                bias = bias + columns @ value
            elif isinstance(before, ir.Join):
                parts += blocks(builder, replace(node, sources=before.sources, weight=columns))
            elif isinstance(before, ir.Gather) and _permutes(builder, before):
                parts.append((before.sources[0], columns[:, np.argsort(before.indices)]))
            else:
                parts.append((name, columns))
        unchanged = tuple(name for name, _ in parts) == node.sources
        return None if unchanged or not parts else from_blocks(builder, parts, bias, node.grid)

    return rewrite(graph, rule)


def _permutes(builder: GraphBuilder, node: ir.Gather) -> bool:
    return np.array_equal(np.sort(node.indices), np.arange(builder.size(node.sources[0])))


def keep_lookups_sparse(graph: Graph, costs: Costs) -> Graph:
    """W f(x) = W (f(x) - f(0)) + W f(0), and the new look-up is zero wherever the counts are."""
    whole = whole_valued(graph)

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        feeds_products = all(isinstance(each, Linear) for each in graph.readers[node.output])
        if not (isinstance(node, ir.Function) and feeds_products and node.sources[0] in whole):
            return None
        at_zero = float(evaluate(node, [np.zeros(1)])[0])
        is_busy = costs.choices.agree(costs.densities[node.sources[0]] > 0.75)
        if at_zero == 0 or not np.isfinite(at_zero) or is_busy:
            return None
        lowered = builder.emit(
            ir.Function, "sparse", node.sources, node.curves, node.offset - at_zero
        )
        return builder.add(lowered, at_zero)

    return rewrite(graph, rule)


def project_before_normalizing(graph: Graph, costs: Costs) -> Graph:
    """W (x - m) / d = (W x - m W 1) / d for a layer norm's m and d, so that counts stay sparse."""
    whole = whole_valued(graph)

    def operands(name: str, operator: Operator) -> tuple[str, str] | None:
        """If it combines a vector with a single number."""
        node = graph.producers.get(name)
        found = ir.applies(node, operator) and graph.tensors[node.sources[1]].size == 1
        return (node.sources[0], node.sources[1]) if node and found else None

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, Linear) or len(node.sources) > 1:
            return None
        (name,), before = node.sources, builder.producers.get(node.sources[0])
        part = before if isinstance(before, ir.Gather) else None
        normal = operands(part.sources[0] if part else name, Operator.DIVIDE)
        centred = normal and operands(normal[0], Operator.SUBTRACT)
        if not (normal and centred and centred[0] in whole):
            return None
        (counts, mean), rows = centred, len(node.bias)
        sparse = costs.linear(node.weight, [counts]) + Price(2 * RATES.row * rows, 4 * rows)
        if not costs.prefers(sparse, costs.product(node.weight)):
            return None
        source = builder.gather(counts, part.indices) if part else counts
        sums = builder.linear(source, node.weight, grid=node.grid)
        centred_sums = builder.subtract(sums, builder.multiply(mean, node.weight.sum(axis=1)))
        return builder.add(builder.binary(Operator.DIVIDE, centred_sums, normal[1]), node.bias)

    return rewrite(graph, rule)


def fold_linear_maps(graph: Graph, costs: Costs) -> Graph:
    """B (A x + a) + b = (B A) x + (B a + b), where that is cheaper."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, Linear) or len(node.sources) > 1 or node.grid:
            return None
        first = builder.producers.get(node.sources[0])
        if not isinstance(first, Linear) or first.grid:
            return None
        weight = node.weight @ first.weight
        only_reader = len(graph.readers[first.output]) == 1
        saved = costs.linear(first.weight, first.sources) if only_reader else Price()
        if not costs.prefers(
            costs.linear(weight, first.sources), costs.product(node.weight) + saved
        ):
            return None
        return builder.linear(first.sources, weight, node.weight @ first.bias + node.bias)

    return rewrite(graph, rule)


def factor_linear_maps(graph: Graph, costs: Costs) -> Graph:
    """Split a matrix of low rank into two thin ones, where that is cheaper."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, Linear) or node.grid or min(node.weight.shape) > LARGEST_FACTORED:
            return None
        rank = np.linalg.matrix_rank(node.weight, rtol=RANK_TOLERANCE)
        if rank in (0, min(node.weight.shape)) or rank != _balanced_rank(node.weight):
            return None
        left, values, right = np.linalg.svd(node.weight, full_matrices=False)
        root = np.sqrt(values[:rank])
        first, second = root[:, None] * right[:rank], left[:, :rank] * root
        factored = costs.linear(first, node.sources) + costs.product(second)
        if not costs.prefers(factored, costs.linear(node.weight, node.sources)):
            return None
        return builder.linear(builder.linear(node.sources, first, name="factor"), second, node.bias)

    return rewrite(graph, rule)


def _balanced_rank(weight: Floats) -> int:
    """One huge row or column makes all the others look like noise, so bring them to one size."""
    for axis in (0, 1):
        sizes = np.abs(weight).max(axis=axis, keepdims=True)
        weight = weight / np.where(sizes > 0, sizes, 1)
    return int(np.linalg.matrix_rank(weight, rtol=RANK_TOLERANCE))


def group_sources(graph: Graph, _: Costs) -> Graph:
    """Give each product sources of one scale.

    Summed products of counts and spikes merge, so that one pass over their events serves all.
    Any other source gets a product of its own, shared only with delayed copies of itself.
    """
    whole = whole_valued(graph)

    def mergeable(builder: GraphBuilder, name: str) -> Linear | None:
        node = builder.producers.get(name)
        if isinstance(node, Linear) and not node.grid and len(graph.readers[name]) == 1:
            return node if whole.issuperset(node.sources) else None
        return None

    def addends(builder: GraphBuilder, node: Node) -> list[str]:
        found, waiting = [], list(reversed(node.sources))
        while waiting:
            inner = builder.producers.get(name := waiting.pop())
            if ir.applies(inner, Operator.ADD) and len(graph.readers[name]) == 1:
                waiting += reversed(inner.sources)
            else:
                found.append(name)
        return found

    def merge(builder: GraphBuilder, node: Node) -> str | None:
        terms, size = addends(builder, node), graph.tensors[node.output].size
        linears = [each for name in terms if (each := mergeable(builder, name))]
        if len(linears) < 2 or any(len(each.bias) != size for each in linears):
            return None
        parts = [part for each in linears for part in blocks(builder, each)]
        builder.layer = linears[0].layer
        merged = from_blocks(builder, parts, np.sum([each.bias for each in linears], axis=0))
        builder.layer = node.layer
        return reduce(builder.add, [name for name in terms if not mergeable(builder, name)], merged)

    def split(builder: GraphBuilder, node: Linear) -> str | None:
        groups = defaultdict(list)
        for name, columns in blocks(builder, node):
            before = builder.producers.get(name)
            origin = before.sources[0] if isinstance(before, ir.Delay) else name
            groups[None if name in whole else origin].append((name, columns))
        if len(groups) == 1:
            return None
        biases = [node.bias, *[None] * (len(groups) - 1)]
        pairs = zip(groups.values(), biases, strict=True)
        return reduce(builder.add, [from_blocks(builder, *pair, node.grid) for pair in pairs])

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if isinstance(node, Linear):
            return split(builder, node)
        return merge(builder, node) if ir.applies(node, Operator.ADD) else None

    return rewrite(graph, rule)
