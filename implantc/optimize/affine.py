"""Passes that fold element-wise scalings (standardisation, batch norm, gains) into linear maps.

Moving a scaling toward a product also keeps counts as counts, so that they stay sparse.
"""

from dataclasses import dataclass, replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.ir.graph_builder import GraphBuilder, floats
from implantc.ir.passes import rewrite
from implantc.ir.tracking import Track
from implantc.optimize.tidy import constant_value


@dataclass(frozen=True, eq=False)
class Affine:
    """scale * source + offset, which the graph spells in this many nodes."""

    source: str
    scale: Floats
    offset: Floats
    nodes: int = 0

    @property
    def nodes_needed(self) -> int:
        return int((self.scale != 1).any()) + int(self.offset.any())

    def part(self, source: str, elements: np.ndarray) -> "Affine":
        return Affine(source, self.scale[elements], self.offset[elements])

    def emit(self, builder: GraphBuilder) -> str:
        result = self.source
        if (self.scale != 1).any():
            result = builder.multiply(result, self.scale, "scaled")
        return builder.add(result, self.offset, "shifted") if self.offset.any() else result


def _step(builder: GraphBuilder, node: Node | None) -> Affine | None:
    """A node as an affine map, if it combines one tensor with a constant."""
    if not isinstance(node, ir.Binary):
        return None
    left, right = (constant_value(builder, name) for name in node.sources)
    source, constant = (node.sources[0], right) if left is None else (node.sources[1], left)
    if constant is None or len(constant) > builder.size(source):
        return None
    size = builder.size(source)
    ones, values = np.ones(size), floats(constant, size)
    match node.operator:
        case Operator.ADD:
            return Affine(source, ones, values, 1)
        case Operator.SUBTRACT:
            sign = 1 if left is None else -1
            return Affine(source, sign * ones, -sign * values, 1)
        case Operator.MULTIPLY:
            return Affine(source, values, 0 * ones, 1)
        case Operator.DIVIDE if left is None and values.all():
            return Affine(source, 1 / values, 0 * ones, 1)
    return None


def _extend(builder: GraphBuilder, chain: Affine) -> Affine:
    while step := _step(builder, builder.producers.get(chain.source)):
        offset = chain.scale * step.offset + chain.offset
        chain = Affine(step.source, chain.scale * step.scale, offset, chain.nodes + 1)
    return chain


def affine_of(builder: GraphBuilder, name: str) -> Affine:
    """A tensor as an affine map of the earliest tensor that it is one of."""
    size = builder.size(name)
    return _extend(builder, Affine(name, np.ones(size), np.zeros(size)))


def move_scalings(graph: Graph) -> Graph:
    """Move scalings after the sums, gathers, delays and trackers that they commute with."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, ir.Pool | ir.WindowSum | ir.Gather | ir.Delay | Track):
            return None
        chain = affine_of(builder, node.sources[0])
        scale, offset = chain.scale, chain.offset
        if not chain.nodes or isinstance(builder.producers.get(chain.source), ir.Linear):
            return None
        match node:
            case ir.Pool():
                moved = builder.pool(chain.source, node.factor, node.pooling)
                offset = offset * (node.factor if node.pooling is ir.Pooling.SUM else 1)
            case ir.Gather():
                moved = builder.gather(chain.source, node.indices)
                scale, offset = scale[node.indices], offset[node.indices]
            case ir.WindowSum() if not offset.any():
                moved = builder.window_sum(chain.source, node.length)
            case ir.Delay() if np.allclose(node.initial, offset, rtol=1e-9, atol=0):
                moved = builder.delay(chain.source, node.steps)
            case Track() if (scale > 0).all():
                placed = replace(node, output=builder.fresh("raw"), sources=(chain.source,))
                moved = builder.append(placed.before(scale, offset))
            case _:
                return None
        return Affine(moved, scale, offset).emit(builder)

    return rewrite(graph, rule)


def fold_scalings(graph: Graph) -> Graph:
    """Fold a scaling into the linear map before it, through any hold, or else the one after."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if isinstance(node, ir.Linear):
            return _fold_into_columns(builder, node)
        step = _step(builder, node)
        if step is None:
            return None
        before = builder.producers.get(step.source)
        if len(graph.readers[step.source]) == 1:
            if isinstance(before, ir.Linear) and (before.grid is None or step.scale.all()):
                return _fold_into_rows(builder, before, step)
            if isinstance(before, ir.Hold):
                slow = Affine(before.sources[0], step.scale, step.offset).emit(builder)
                return builder.hold(slow, step.scale * before.initial + step.offset)
        chain = _extend(builder, step)
        if isinstance(join := builder.producers.get(chain.source), ir.Join) and _ends(graph, node):
            # Each part of an output is scaled by itself, since a joined vector has one format.
            places = ir.split_by(np.arange(len(chain.scale)), map(builder.size, join.sources))
            parts = zip(join.sources, places, strict=True)
            return builder.join([chain.part(*part).emit(builder) for part in parts])
        divides = ir.applies(node, Operator.DIVIDE)
        return chain.emit(builder) if divides or chain.nodes > chain.nodes_needed else None

    return rewrite(graph, rule)


def _ends(graph: Graph, node: Node) -> bool:
    """Whether a node's result becomes the graph's output, with only holds and joins on the way."""
    while (readers := graph.readers[node.output]) != [None]:
        if len(readers) != 1 or not isinstance(readers[0], ir.Hold | ir.Join):
            return False
        node = readers[0]
    return True


def _fold_into_rows(builder: GraphBuilder, linear: ir.Linear, after: Affine) -> str:
    grid = linear.grid and ir.Grid(linear.grid.bits, linear.grid.step * np.abs(after.scale))
    weight, bias = linear.weight * after.scale[:, None], linear.bias * after.scale + after.offset
    builder.layer = linear.layer
    return builder.linear(linear.sources, weight, bias, grid=grid)


def _fold_into_columns(builder: GraphBuilder, linear: ir.Linear) -> str | None:
    chains = [affine_of(builder, name) for name in linear.sources]
    scale = np.concatenate([chain.scale for chain in chains])
    if not any(chain.nodes for chain in chains):
        return None
    grid = linear.grid
    if grid is not None:
        if scale[0] <= 0 or (scale != scale[0]).any():  # the weights would leave their grid
            return None
        grid = ir.Grid(grid.bits, grid.step * scale[0])
    bias = linear.bias + linear.weight @ np.concatenate([chain.offset for chain in chains])
    return builder.linear(
        [chain.source for chain in chains], linear.weight * scale, bias, grid=grid
    )
