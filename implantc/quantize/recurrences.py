"""Finds how each state feeds itself: through which nodes, and how long it remembers."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Node, Operator
from implantc.quantize.calibration import Calibration

# A state is slow if its time constant passes this many steps: it keeps over 99.5 % of itself.
SLOW_STEPS = 200.0
# What has no leak counts as remembering for this many steps.
UNLEAKING_STEPS = 1000.0


@dataclass(frozen=True, eq=False)
class Recurrence:
    nodes: list[Node]  # those on the element-wise paths from a state back to it
    leaks: list[Node]  # the multiplications among them by constants of at most 1
    # Each element's time constant, 1 / (1 - share kept in a step), or infinity if it has no leak.
    time_constants: Floats

    @property
    def sums(self) -> list[Node]:
        return [n for n in self.nodes if ir.applies(n, Operator.ADD, Operator.SUBTRACT)]

    @property
    def memory(self) -> Floats:
        """The steps over which each element adds up an error."""
        return np.nan_to_num(self.time_constants, posinf=UNLEAKING_STEPS)

    @property
    def slowest_leak(self) -> float:
        return float(np.nan_to_num(self.time_constants, posinf=1.0).max())

    @property
    def is_slow(self) -> bool:
        return self.slowest_leak > SLOW_STEPS

    @property
    def is_unbounded(self) -> bool:
        """Whether an element can drift for ever, with no leak and no limit to stop it."""
        return bool(np.isinf(self.time_constants).any()) and not any(map(_limits, self.nodes))


def recurrences(graph: Graph, seen: Calibration) -> dict[str, Recurrence]:
    order = {node.output: index for index, node in enumerate(graph.nodes)}
    slopes = {state.name: _slopes(graph, seen, state.name, order) for state in graph.states}
    followers = {state.next: state for state in graph.states}
    found = {}
    for state in graph.states:
        own, zeros = slopes[state.name], np.zeros(len(state.initial))
        nodes = _loop(graph, state, own)
        kept = np.abs(own[state.next] + zeros) if nodes else zeros
        for other in (followers[name] for name in own.keys() & followers.keys()):
            theirs = slopes[other.name]
            if other is not state and state.next in theirs:
                # Two states that turn into each other keep the root of their determinant.
                straight = own.get(state.next, 0.0) * theirs.get(other.next, 0.0)
                kept = np.maximum(
                    kept, np.abs(straight - own[other.next] * theirs[state.next]) ** 0.5
                )
        steps = np.divide(1, 1 - kept, out=zeros + np.inf, where=kept < 1 - 1e-9)
        if any(_has_hard_gate(graph, node, own) for node in nodes):
            # A gate that shuts fully adds no error while it is shut, however long that lasts.
            crossing = seen.spreads[state.name] / np.maximum(seen.motions[state.name], 1e-30)
            steps = np.minimum(steps, np.where(seen.motions[state.name] > 0, crossing, 1).clip(1))
        leaks = [node for node in nodes if (_factors(graph, node) <= 1).all()]
        found[state.name] = Recurrence(nodes, leaks, steps)
    return found


def _limits(node: Node | None) -> bool:
    return isinstance(node, ir.Clip) or ir.applies(node, Operator.MINIMUM, Operator.MAXIMUM)


def _has_hard_gate(graph: Graph, node: Node, carried: dict[str, Floats]) -> bool:
    gates = (graph.producers.get(name) for name in node.sources if name not in carried)
    return ir.applies(node, Operator.MULTIPLY) and any(map(_limits, gates))


def _carries(node: object) -> TypeGuard[Node]:
    """Whether a node passes its sources' levels on, element by element."""
    compares = ir.applies(node, Operator.GREATER, Operator.EQUAL)
    return isinstance(node, ir.Binary | ir.Clip) and not compares


def _slopes(
    graph: Graph, seen: Calibration, state: str, order: dict[str, int]
) -> dict[str, Floats]:
    """The derivative by the state of each tensor that carries it, at the tensors' means."""
    downstream: dict[str, Node] = {}
    waiting = [state]
    while waiting:
        for node in graph.readers[waiting.pop()]:
            if _carries(node) and node.output not in downstream:
                downstream[node.output] = node
                waiting.append(node.output)
    slopes = {state: np.ones(1)}
    for name in sorted(downstream, key=order.__getitem__):
        node = downstream[name]
        ends = node.sources[0], node.sources[-1]
        left, right = (slopes.get(source, np.zeros(1)) for source in ends)
        left_mean, right_mean = (seen.means[source] for source in ends)
        match node.operator if isinstance(node, ir.Binary) else None:
            case Operator.ADD:
                slopes[name] = left + right
            case Operator.SUBTRACT:
                slopes[name] = left - right
            case Operator.MULTIPLY:
                slopes[name] = left * right_mean + right * left_mean
            case Operator.DIVIDE:
                slopes[name] = (left - right * seen.means[name]) / right_mean.clip(1e-30)
            case _:
                slopes[name] = np.where(np.abs(left) > np.abs(right), left, right)
    return slopes


def _loop(graph: Graph, state: ir.State, carried: dict[str, Floats]) -> list[Node]:
    found: dict[str, Node] = {}
    waiting = [state.next]
    while waiting:
        name = waiting.pop()
        if name in carried and name != state.name and name not in found:
            found[name] = graph.producers[name]
            waiting += found[name].sources
    return list(found.values())


def _factors(graph: Graph, node: Node) -> Floats:
    """The magnitudes of the constant that a node multiplies by, or infinity if it does not."""
    if ir.applies(node, Operator.MULTIPLY):
        for name in node.sources:
            if isinstance(constant := graph.producers.get(name), ir.Constant):
                return np.abs(constant.value)
    return np.full(1, np.inf)
