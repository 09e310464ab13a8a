"""Writes a float graph node by node, checking sizes as it goes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Floats, Graph, Node, Operator, State, Tensor
from implantc.ir.names import Names

# A tensor's name, or numbers that become a constant.
Source = str | float | Floats


def floats(values: ArrayLike, size: int | None = None) -> Floats:
    """Copy values to a float64 vector, broadcast to `size` if that is given."""
    vector = np.array(values, dtype=np.float64).reshape(-1)
    return vector if size is None else np.broadcast_to(vector, size).copy()


class GraphBuilder:
    """Each method adds one node to the current `layer` and returns its output's name.

    A tensor is called `layer.name`, where `name` defaults to the kind of node.
    """

    def __init__(self, channels: int, input_name: str = "input", taken: Iterable[str] = ()) -> None:
        self.input = input_name
        self.layer = input_name
        self.names = Names([input_name, *taken])
        self.tensors = {input_name: Tensor(channels, 1)}
        self.producers: dict[str, Node] = {}
        self.nodes: list[Node] = []
        self.states: dict[str, State] = {}

    def size(self, name: str) -> int:
        return self.tensors[name].size

    def fresh(self, name: str) -> str:
        return self.names.claim(f"{self.layer}.{name}")

    def append(self, node: Node) -> str:
        """Add a node whose outputs are already named."""
        self.tensors |= ir.infer(node, self.tensors)
        self.producers |= dict.fromkeys(node.outputs, node)
        self.nodes.append(node)
        return node.output

    def emit(self, kind: type[Node], name: str, sources: Sequence[Source], *fields: Any) -> str:
        """Add a node of any kind, given the fields that follow `layer` in its definition."""
        names = tuple(each if isinstance(each, str) else self.constant(each) for each in sources)
        return self.append(kind(self.fresh(name), names, self.layer, *fields))

    def state(self, initial: ArrayLike, name: str = "state", period: int = 1) -> str:
        """Declare a state, which keeps its value until `set_next` says what follows it."""
        full_name = self.fresh(name)
        return self.declare(State(full_name, full_name, floats(initial), period))

    def declare(self, state: State) -> str:
        self.states[state.name] = state
        self.tensors[state.name] = Tensor(len(state.initial), state.period)
        return state.name

    def set_next(self, state: str, next_value: str) -> None:
        self.states[state] = replace(self.states[state], next=next_value)

    def include(self, graph: Graph, source: str) -> str:
        """Add a whole graph, whose names were given as `taken`, and let it read `source`."""

        def rename(name: str) -> str:
            return source if name == graph.input else name

        for state in graph.states:
            self.declare(replace(state, next=rename(state.next)))
        for node in graph.nodes:
            self.append(replace(node, sources=tuple(map(rename, node.sources))))
        return rename(graph.output)

    def finish(self, output: str) -> Graph:
        channels = self.size(self.input)
        graph = Graph(self.input, channels, tuple(self.states.values()), tuple(self.nodes), output)
        graph.verify()
        return graph

    def constant(self, value: ArrayLike, name: str = "constant") -> str:
        return self.emit(ir.Constant, name, (), floats(value))

    def linear(
        self,
        source: str | Sequence[str],
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        name: str = "output",
        grid: ir.Grid | None = None,
    ) -> str:
        matrix = np.array(weight, dtype=np.float64)
        offsets = floats(0.0 if bias is None else bias, len(matrix))
        sources = [source] if isinstance(source, str) else source
        return self.emit(ir.Linear, name, sources, matrix, offsets, grid)

    def binary(self, operator: Operator, left: Source, right: Source, name: str = "") -> str:
        return self.emit(ir.Binary, name or operator, (left, right), operator)

    def add(self, left: Source, right: Source, name: str = "sum") -> str:
        return self.binary(Operator.ADD, left, right, name)

    def subtract(self, left: Source, right: Source, name: str = "difference") -> str:
        return self.binary(Operator.SUBTRACT, left, right, name)

    def multiply(self, left: Source, right: Source, name: str = "product") -> str:
        return self.binary(Operator.MULTIPLY, left, right, name)

    def greater(self, left: Source, right: Source, name: str = "greater") -> str:
        return self.binary(Operator.GREATER, left, right, name)

    def clip(self, source: str, low: float, high: float, name: str = "clipped") -> str:
        return self.emit(ir.Clip, name, (source,), float(low), float(high))

    def function(self, curve: Curve, source: str, name: str = "") -> str:
        return self.emit(ir.Function, name or curve, (source,), (curve,))

    def reduce(self, reduction: ir.Reduction, source: str, name: str = "") -> str:
        return self.emit(ir.Reduce, name or reduction, (source,), reduction)

    def gather(self, source: str, indices: ArrayLike, name: str = "part") -> str:
        return self.emit(ir.Gather, name, (source,), np.array(indices, dtype=np.int64))

    def split(self, source: str, names: Sequence[str]) -> list[str]:
        """Cut a vector into equal parts, one for each name."""
        parts = np.split(np.arange(self.size(source)), len(names))
        return [self.gather(source, part, name) for part, name in zip(parts, names, strict=True)]

    def join(self, sources: Sequence[Source], name: str = "joined") -> str:
        return self.emit(ir.Join, name, sources)

    def delay(self, source: str, steps: int, initial: ArrayLike = 0.0) -> str:
        start, producer = floats(initial, self.size(source)), self.producers.get(source)
        if not steps or (isinstance(producer, ir.Constant) and (producer.value == start).all()):
            return source
        return self.emit(ir.Delay, "delayed", (source,), steps, start)

    def window_sum(self, source: str, length: int) -> str:
        return self.emit(ir.WindowSum, "window", (source,), length) if length != 1 else source

    def pool(self, source: str, factor: int, pooling: ir.Pooling = ir.Pooling.SUM) -> str:
        return self.emit(ir.Pool, "pooled", (source,), factor, pooling) if factor != 1 else source

    def hold(self, source: str, initial: ArrayLike = 0.0) -> str:
        if self.tensors[source].period == 1:
            return source
        return self.emit(ir.Hold, "held", (source,), floats(initial, self.size(source)))
