"""Gives elements scales of their own, where one format could not serve them all.

A tensor is replaced by itself times a power of two for each element. The gains pass through
element-wise work and history, and end in the next matrix, so they seldom cost an instruction.
"""

from dataclasses import replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import scaled
from implantc.ir.graph import Curve, Floats, Graph, Node, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import remove_dead_nodes
from implantc.ir.tracking import Track
from implantc.optimize.choices import Choices
from implantc.optimize.costs import whole_valued
from implantc.quantize.calibration import Calibration
from implantc.quantize.recurrences import recurrences

SUFFIX = "_balanced"  # marks a tensor that is not in the model's units
# A tensor's strain is its largest magnitude over its least need. Up to this, it is left alone.
BEARABLE_STRAIN = 32.0
WORTHWHILE = 8.0  # gains, or taking out an offset, must cut the strain by this factor


def balanced(graph: Graph, seen: Calibration, choices: Choices | None = None) -> Graph:
    """An equal graph whose tensors suit one format each, or the same one if they do already."""
    balancer = Balancer(graph, seen, choices or Choices())
    result = balancer.run()
    return remove_dead_nodes(result) if balancer.changed else graph


def _strain(reach: Floats, need: Floats) -> float:
    return float(reach.max() / need.min())


def _gains(reach: Floats, need: Floats, present: Floats) -> Floats:
    """`present` if it will do, or else the least gains that bring every need within reach."""
    least = float((reach / need).max())
    if _strain(reach * present, need * present) <= max(BEARABLE_STRAIN, WORTHWHILE * least):
        return present
    return 2.0 ** np.floor(np.log2((reach.max() / need / max(least, 1)).clip(1)))


class Balancer:
    def __init__(self, graph: Graph, seen: Calibration, choices: Choices) -> None:
        self.settle = choices.settle
        self.graph, self.seen, self.changed = graph, seen, False
        self.builder = GraphBuilder(graph.channels, graph.input, taken=graph.tensors)
        self.whole = whole_valued(graph)  # counts and spikes stay as they are, and sparse
        self.whole |= {node.output for node in graph.nodes if isinstance(node, Track)}
        loops = recurrences(graph, seen).items()
        self.state_of = {node.output: state for state, loop in loops for node in loop.nodes}
        self.names = {graph.input: graph.input}
        self.gains = {name: np.ones(tensor.size) for name, tensor in graph.tensors.items()}

    def run(self) -> Graph:
        builder, graph = self.builder, self.graph
        for state in graph.states:
            name = self.rename(state.name, gains := self.wanted(state.name))
            builder.declare(replace(state, name=name, initial=state.initial * gains))
        for node in graph.nodes:
            builder.layer = node.layer
            changed, gains = self.rescaled(node)
            builder.append(replace(changed, output=self.rename(node.output, gains)))
        for state in graph.states:
            builder.set_next(self.names[state.name], self.at(state.next, self.gains[state.name]))
        return builder.finish(self.at(graph.output, np.ones(1)))

    def rename(self, tensor: str, gains: Floats) -> str:
        self.gains[tensor], self.names[tensor] = gains * self.gains[tensor], tensor
        if (gains != 1).any():
            self.names[tensor], self.changed = self.builder.names.claim(tensor + SUFFIX), True
        return self.names[tensor]

    def wanted(self, tensor: str, present: Floats | None = None) -> Floats:
        """Gains for a tensor. All the way round a state's loop they are the state's."""
        if tensor in self.state_of:
            return self.gains[self.state_of[tensor]]
        ones = np.ones(self.graph.tensors[tensor].size)
        if tensor in self.whole:
            return ones
        present = ones if present is None else present * ones
        return self.settle("gains", _gains(self.seen.peaks(tensor), self.need(tensor), present))

    def need(self, tensor: str) -> Floats:
        """An element that never moves tells nothing of its size, so it asks for no gain."""
        return np.where(self.seen.spreads[tensor] > 0, self.seen.needs[tensor], np.inf)

    def at(self, tensor: str, gains: Floats) -> str:
        """The name of the tensor times these gains."""
        factors, producer = gains / self.gains[tensor], self.graph.producers.get(tensor)
        if isinstance(producer, ir.Constant) and (factors != 1).any():
            return self.builder.constant(producer.value * factors)
        return scaled(self.builder, self.names[tensor], factors, "rescaled")

    def reading(self, node: Node, *gains: Floats) -> Node:
        sources = tuple(self.at(*pair) for pair in zip(node.sources, gains, strict=True))
        return node if sources == node.sources else replace(node, sources=sources)

    def rescaled(self, node: Node) -> tuple[Node, Floats]:
        """The node on its new sources, and the gains that its output then has."""
        present = [self.gains[name] for name in node.sources]
        match node:
            case ir.Linear():
                return self.linear(node)
            case ir.Binary():
                return self.binary(node)
            case ir.Join():
                return self.reading(node, *present), np.concatenate(present)
            case ir.Gather():
                return self.reading(node, *present), present[0][node.indices]
            case ir.Delay() | ir.Hold():
                moved = replace(node, initial=node.initial * present[0])
                return self.reading(moved, *present), present[0]
            case ir.Function(curves=(Curve.SQRT,), offset=0):
                root = 2.0 ** np.ceil(np.log2(present[0]) / 2)
                return self.reading(node, root**2), root
            case ir.Pool() | ir.WindowSum() | ir.Clip(low=0, high=np.inf):
                return self.reading(node, *present), present[0]
        return self.reading(node, *(np.ones(1) for _ in present)), np.ones(1)

    def binary(self, node: ir.Binary) -> tuple[Node, Floats]:
        left, right = (self.gains[name] for name in node.sources)
        match node.operator:
            case Operator.MULTIPLY:
                fixed = [isinstance(self.graph.producers.get(n), ir.Constant) for n in node.sources]
                gains = self.wanted(node.output, left * right) if any(fixed) else left * right
                operands = (gains / right, right) if fixed[0] else (left, gains / left)
                return self.reading(node, *operands), gains
            case Operator.DIVIDE:
                left, right = (
                    self.wanted(node.sources[0], left),
                    self.wanted(node.sources[1], right),
                )
                return self.reading(node, left, right), left / right
            case Operator.GREATER | Operator.EQUAL:
                gains = np.maximum(left, right)
                return self.reading(node, gains, gains), np.ones(1)
        gains = self.wanted(node.output, np.maximum(left, right))
        return self.reading(node, gains, gains), gains

    def linear(self, node: ir.Linear) -> tuple[Node, Floats]:
        operands = [self.operand(name, may_scale=node.grid is None) for name in node.sources]
        sources, columns, centres = zip(*operands, strict=True)
        rows = self.wanted(node.output)
        if sources == node.sources and (rows == 1).all():
            return node, rows
        weight = node.weight * rows[:, None] / np.concatenate(columns)
        bias = (node.bias + node.weight @ np.concatenate(centres)) * rows
        grid = node.grid and ir.Grid(node.grid.bits, node.grid.step * rows)
        return replace(node, sources=sources, weight=weight, bias=bias, grid=grid), rows

    def operand(self, tensor: str, *, may_scale: bool) -> tuple[str, Floats, Floats]:
        """A product reads 16 bits, so its source also loses any large offset.

        Returns the name of (tensor - centres) * gains, the gains and the centres.
        """
        seen, need, present = self.seen, self.need(tensor), self.gains[tensor]
        reach, centres = seen.peaks(tensor), np.zeros(len(need))
        if tensor in self.whole:
            return self.at(tensor, centres + 1), centres + 1, centres
        middles = (seen.lows[tensor] + seen.highs[tensor]) / 2
        half = seen.highs[tensor] - middles
        if ((reach > BEARABLE_STRAIN * need) & (reach > WORTHWHILE * half)).any():
            reach, centres = half, middles
        centres = self.settle("centres", centres)
        gains = _gains(reach, need, present) if may_scale else np.ones(len(need))
        gains = self.settle("gains", gains)
        name = self.names[tensor]
        if centres.any():
            name = self.builder.subtract(name, centres * present, "centred")
        self.changed |= bool((gains != present).any() or centres.any())
        return scaled(self.builder, name, gains / present, "rescaled"), gains, centres
