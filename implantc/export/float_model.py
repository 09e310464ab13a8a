"""The float graph as ONNX."""

from collections.abc import Mapping

import numpy as np
import onnx

from implantc.export.onnx_writer import OnnxWriter
from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph
from implantc.ir.passes import chain_delays, expand_cells, remove_dead_nodes
from implantc.ir.tracking import expand_tracker

DESCRIPTION = (
    "One bin of a decoder. Feed each output after the first back into the input at the same "
    "position. State is held relative to its value after reset, so it starts as zeros."
)


class GraphExporter:
    """Slow nodes are computed in every bin, and their state changes only when they are due."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.writer = graph, OnnxWriter(np.float32)
        self.values = {graph.input: self.writer.input("input", (1, graph.channels), np.float32)}
        self.initials: dict[str, Floats] = {}
        self.current: dict[str, str] = {}
        self.following: dict[str, str] = {}
        self.due: dict[int, str] = {}

    def state(self, name: str, initial: Floats) -> str:
        self.initials[name] = initial = np.atleast_2d(initial)
        value = self.writer.input(name, initial.shape, np.float32)
        self.current[name] = self.writer.op("Add", value, initial) if initial.any() else value
        return self.current[name]

    def update(self, name: str, value: str, period: int) -> str:
        if period > 1:
            value = self.writer.op("Where", self.is_due(period), value, self.current[name])
        self.following[name] = value
        return value

    def is_due(self, period: int) -> str:
        if period not in self.due:
            name, op = f"phase of {period} bins", self.writer.op
            phase = op("Add", self.state(name, np.zeros(1)), 1)
            self.due[period] = op("Greater", phase, period - 0.5)
            self.following[name] = op("Where", self.due[period], 0, phase)
        return self.due[period]

    def run(self) -> OnnxWriter:
        graph, writer = self.graph, self.writer
        for state in graph.states:
            writer.stem = state.name
            self.values[state.name] = self.state(state.name, state.initial)
        for node in graph.nodes:
            writer.stem = node.output
            self.values[node.output] = self.node(node, [self.values[s] for s in node.sources])
        for state in graph.states:
            self.update(state.name, self.values[state.next], state.period)
        size = graph.tensors[graph.output].size
        writer.output("output", self.values[graph.output], (1, size), np.float32)
        for name, initial in self.initials.items():
            value = self.following[name]
            value = writer.op("Sub", value, initial) if initial.any() else value
            writer.output(f"{name} next", value, initial.shape, np.float32)
        return writer

    def node(self, node: ir.Node, sources: list[str]) -> str:
        writer = self.writer
        match node:
            case ir.Constant():
                return writer.constant(node.value[None])
            case ir.Linear():
                return writer.op("Gemm", writer.join(sources), node.weight, node.bias, transB=1)
            case ir.Binary():
                return writer.binary(node.operator, *sources)
            case ir.Clip():
                largest = float(np.finfo(np.float32).max)
                return writer.op("Clip", *sources, max(node.low, -largest), min(node.high, largest))
            case ir.Function():
                value = sources[0]
                for curve in node.curves:
                    value = writer.op(curve.capitalize(), value)
                return writer.op("Add", value, node.offset) if node.offset else value
            case ir.Reduce():
                return writer.reduce(node.reduction, *sources)
            case ir.Gather():
                return writer.gather(sources[0], node.indices)
            case ir.Join():
                return writer.join(sources)
        return self.temporal(node, sources[0])

    def temporal(self, node: ir.Node, source: str) -> str:
        writer, name = self.writer, f"{node.output} history"
        period = self.graph.tensors[node.sources[0]].period
        size = self.graph.tensors[node.output].size
        match node:
            case ir.Delay(steps=steps):
                history = self.state(name, np.tile(node.initial, (steps, 1)))
                extended = writer.join([history, source], axis=0)
                self.update(name, writer.slice(extended, 1, steps + 1, axis=0), period)
                return writer.slice(history, 0, 1, axis=0)
            case ir.WindowSum(length=length):
                extended = writer.join([self.state(name, np.zeros((length, size))), source], axis=0)
                window = writer.slice(extended, 1, length + 1, axis=0)
                self.update(name, window, period)
                return writer.op("ReduceSum", window, writer.indices(0))
            case ir.Pool(pooling=ir.Pooling.SUM):
                total = writer.op("Add", self.state(name, np.zeros(size)), source)
                cleared = writer.op("Where", self.is_due(period * node.factor), 0, total)
                self.update(name, cleared, period)
                return total
            case ir.Hold():
                self.state(name, node.initial)
                return self.update(name, source, period)
        return source


def float_onnx(graph: Graph, metadata: Mapping[str, str] | None = None) -> onnx.ModelProto:
    graph = expand_tracker(expand_cells(graph))
    writer = GraphExporter(chain_delays(remove_dead_nodes(graph))).run()
    return writer.finish("step", DESCRIPTION, metadata or {})
