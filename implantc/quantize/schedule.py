"""Orders a graph's nodes into blocks of one rate, and finds the multiplications that are leaks."""

from dataclasses import dataclass

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node


@dataclass(frozen=True)
class Block:
    period: int
    nodes: list[Node]


def schedule(graph: Graph) -> list[Block]:
    """Stay at one rate for as long as any node is ready. A node runs at its sources' rate."""
    waiting = [node for node in graph.nodes if not isinstance(node, ir.Constant)]
    rate = {n.output: max(1, *(graph.tensors[s].period for s in n.sources)) for n in waiting}
    pending = set(rate)
    blocks: list[Block] = []
    while waiting:
        block = Block(rate[waiting[0].output], [])
        for node in waiting:
            if rate[node.output] == block.period and pending.isdisjoint(node.sources):
                block.nodes.append(node)
                pending.remove(node.output)
        waiting = [node for node in waiting if node.output in pending]
        blocks.append(block)
    return blocks or [Block(1, [])]


def recurrences(graph: Graph) -> dict[str, list[Node]]:
    """For each state, the nodes on element-wise paths from it back to it."""
    elementwise: list[Node] = [
        node for node in graph.nodes if isinstance(node, ir.Binary | ir.Clip)
    ]
    found = {}
    for state in graph.states:
        after, before = {state.name}, {state.next}
        for node in elementwise:
            if after.intersection(node.sources) and not _compares(node):
                after.add(node.output)
        for node in reversed(elementwise):
            if node.output in before and not _compares(node):
                before.update(node.sources)
        on_path = after & before
        found[state.name] = [node for node in elementwise if node.output in on_path]
    return found


def leaks(graph: Graph) -> dict[str, list[Node]]:
    """For each state, the multiplications by constants up to 1 in its recurrence."""
    return {
        state: [node for node in nodes if (leak_factors(graph, node) <= 1).all()]
        for state, nodes in recurrences(graph).items()
    }


def is_sum(node: Node) -> bool:
    return isinstance(node, ir.Binary) and node.operator in (ir.Operator.ADD, ir.Operator.SUBTRACT)


def _compares(node: Node) -> bool:
    return isinstance(node, ir.Binary) and node.operator in (ir.Operator.GREATER, ir.Operator.EQUAL)


def leak_factors(graph: Graph, node: Node) -> Floats:
    """The magnitudes of the constant that a node multiplies by, or infinity if it does not."""
    if isinstance(node, ir.Binary) and node.operator is ir.Operator.MULTIPLY:
        for name in node.sources:
            if isinstance(constant := graph.producers.get(name), ir.Constant):
                return np.abs(constant.value)
    return np.full(1, np.inf)
