"""Rough prices for choosing between equal forms of a graph.

They are the reference core's cycles on every target, so that a model has one set of bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph
from implantc.optimize.choices import Choices
from implantc.simulator.executors import FloatExecutor
from implantc.targets.cores import REFERENCE_CORE

RATES = REFERENCE_CORE.rates

SAMPLE_BINS = 4096
SAMPLE_VALUES = 4_000_000


class Objective(StrEnum):
    SPEED = "speed"
    SIZE = "size"


@dataclass(frozen=True)
class Price:
    cycles: float = 0.0
    bytes: float = 0.0

    def __add__(self, other: "Price") -> "Price":
        return Price(self.cycles + other.cycles, self.bytes + other.bytes)


@dataclass(frozen=True, eq=False)
class Costs:
    graph: Graph
    inputs: np.ndarray
    goal: Objective
    choices: Choices = field(default_factory=Choices)

    @cached_property
    def densities(self) -> dict[str, float]:
        """The share of non-zero elements in each tensor that could be sparse."""
        sparse_makers = (ir.Clip, ir.Gather, ir.Delay, ir.WindowSum, ir.Pool, ir.Function)
        names = whole_valued(self.graph)
        names |= {node.output for node in self.graph.nodes if isinstance(node, sparse_makers)}
        width = sum(self.graph.tensors[name].size for name in names)
        bins = min(SAMPLE_BINS, max(256, SAMPLE_VALUES // width))
        trace = FloatExecutor(self.graph).decode(self.inputs[:bins], traces=sorted(names))
        return {name: float(np.mean(values != 0)) for name, values in trace.tensors.items()}

    def product(self, weight: Floats, density: float = 1.0) -> Price:
        rows, columns = weight.shape
        kept = np.count_nonzero(weight)
        events = RATES.scan * columns + density * columns * (RATES.event + RATES.event_mac * rows)
        cycles = min(RATES.dense_mac * weight.size, RATES.pruned_mac * kept, events)
        return Price(cycles + RATES.row * rows, min(weight.size, 1.25 * kept) + 4 * rows)

    def linear(self, weight: Floats, sources: Sequence[str]) -> Price:
        """A source that the current pass has just made has no measurements, and counts as dense."""
        density = 1.0
        if self.densities.keys() >= set(sources):
            sizes = [self.graph.tensors[name].size for name in sources]
            density = np.average([self.densities[name] for name in sources], weights=sizes)
        return self.product(weight, float(density))

    def prefers(self, candidate: Price, current: Price) -> bool:
        """Speed may at most double the bytes, or add 1 kB; size takes any saving."""
        if self.goal is Objective.SIZE:
            return self.choices.agree(candidate.bytes < current.bytes)
        affordable = candidate.bytes <= max(2 * current.bytes, current.bytes + 1024)
        return self.choices.agree(affordable and candidate.cycles < current.cycles)


def whole_valued(graph: Graph) -> set[str]:
    """The tensors that only ever hold whole numbers, given a whole input: counts and spikes."""
    states = [state for state in graph.states if _is_whole(state.initial)]
    while True:
        whole = {graph.input, *(state.name for state in states)}
        for node in graph.nodes:
            if _makes_whole(node) or (_keeps_whole(node) and whole.issuperset(node.sources)):
                whole.add(node.output)
        if all(state.next in whole for state in states):
            return whole
        states = [state for state in states if state.next in whole]


def _is_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _makes_whole(node: ir.Node) -> bool:
    match node:
        case ir.Binary(operator=ir.Operator.GREATER | ir.Operator.EQUAL):
            return True
        case ir.Reduce(reduction=ir.Reduction.ARGMAX):
            return True
        case ir.Function():
            return node.curves[-1] is ir.Curve.ROUND and not node.offset
    return isinstance(node, ir.Constant) and _is_whole(node.value)


def _keeps_whole(node: ir.Node) -> bool:
    match node:
        case ir.Binary():
            return node.operator is not ir.Operator.DIVIDE
        case ir.Clip():
            return _is_whole(np.array([node.low, node.high]))
        case ir.Delay() | ir.Hold():
            return _is_whole(node.initial)
    return isinstance(node, ir.Reduce | ir.Gather | ir.Join | ir.WindowSum | ir.Pool)
