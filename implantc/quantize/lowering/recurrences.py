"""Finds how each state feeds itself: through which leaks, and with what added on the way."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.quantize.formats import is_slow_leak


@dataclass(frozen=True)
class Recurrence:
    """Nodes on the element-wise paths from a state back to it."""

    leaks: list[Node]  # multiplications by constants of at most 1
    is_slow: bool  # whether a leak keeps so much that the state needs more than 16 bits
    # The additions to a leaky 16-bit state. Each saturates in the state's format, so that firmware
    # can update two neurons with one instruction.
    sums: list[Node]


def recurrence(graph: Graph, state: ir.State) -> Recurrence:
    nodes = _loop(graph, state)
    leaks = [node for node in nodes if (_factors(graph, node) <= 1).all()]
    is_slow = any(is_slow_leak(_factors(graph, node)) for node in leaks)
    sums: list[Node] = [n for n in nodes if ir.applies(n, Operator.ADD, Operator.SUBTRACT)]
    return Recurrence(leaks, is_slow, sums if leaks and not is_slow else [])


def _carries(node: object) -> TypeGuard[Node]:
    """Whether a node passes its sources' levels on, element by element."""
    compares = ir.applies(node, Operator.GREATER, Operator.EQUAL)
    return isinstance(node, ir.Binary | ir.Clip) and not compares


def _loop(graph: Graph, state: ir.State) -> list[Node]:
    downstream: dict[str, Node] = {}
    waiting = [state.name]
    while waiting:
        for node in graph.readers[waiting.pop()]:
            if _carries(node) and node.output not in downstream:
                downstream[node.output] = node
                waiting.append(node.output)
    found, waiting = [], [state.next]
    while waiting:
        if on_loop := downstream.pop(waiting.pop(), None):
            found.append(on_loop)
            waiting += on_loop.sources
    return found


def _factors(graph: Graph, node: Node) -> Floats:
    """The magnitudes of the constant that a node multiplies by, or infinity if it does not."""
    if ir.applies(node, Operator.MULTIPLY):
        for name in node.sources:
            if isinstance(constant := graph.producers.get(name), ir.Constant):
                return np.abs(constant.value)
    return np.full(1, np.inf)
