"""Orders a graph's nodes into blocks of one rate."""

from dataclasses import dataclass

from implantc.ir import graph as ir
from implantc.ir.graph import Graph, Node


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
    return blocks + [Block(period, []) for period in _unfinished(graph, blocks)]


def _unfinished(graph: Graph, blocks: list[Block]) -> list[int]:
    """A period's states are written in its last block, which must follow every pool into it."""
    periods: set[int] = set()
    for block in blocks:
        periods.discard(block.period)
        pools = (node for node in block.nodes if isinstance(node, ir.Pool))
        periods |= {graph.tensors[pool.output].period for pool in pools}
    return sorted(periods)
