"""The float executor, which defines what a graph means. It computes in double precision."""

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Graph
from implantc.ir.passes import chain_delays, expand_cells
from implantc.ir.tracking import expand_tracker
from implantc.simulator.executors import floating_loop as loop
from implantc.simulator.executors import vectors
from implantc.simulator.executors.assembly import VectorAssembler
from implantc.simulator.executors.engine import Engine

# Spaces keep these apart from the names of tensors. The clock can be traced like one.
CLOCK, OUTPUT = "bins since reset", "the output"


class GraphAssembler(VectorAssembler):
    def __init__(self, graph: Graph) -> None:
        super().__init__(np.float64)
        self.tensors = graph.tensors
        self.period = 1
        self.kept = [CLOCK, *(state.name for state in graph.states)]
        self.result(CLOCK, 1)
        self.result(graph.input, graph.channels)
        for state in graph.states:
            self.allocate(state.initial, state.name)
        for node in graph.nodes:
            self.node(node)
        self.period = 1
        self.join(self.result(OUTPUT, self.tensors[graph.output].size), [graph.output])
        # States all change at once, so one that feeds another is read before any is written.
        staged = {state.name: self.allocate(state.initial) for state in graph.states}
        for state in graph.states:
            self.period = state.period
            self.join(staged[state.name], [state.next])
        for state in graph.states:
            self.period, place = state.period, self.places[state.name]
            self.write(vectors.COPY, place.address, place.size, staged[state.name])

    def write(self, *row: int) -> None:
        super().write(*row)
        self.rows[-1][-1] = self.period

    def keep(self, values: np.ndarray, name: str) -> int:
        self.kept.append(name)
        return self.allocate(values, name)

    def node(self, node: ir.Node) -> None:
        if isinstance(node, ir.Constant):
            self.allocate(node.value, node.output)
            return
        size, source = self.tensors[node.output].size, self.places[node.sources[0]].address
        self.period = max(1, *(self.tensors[name].period for name in node.sources))
        if isinstance(node, ir.Temporal):
            self.temporal(node, source, size)
            return
        out = self.result(node.output, size)
        match node:
            case ir.Linear():
                self.constant_product(out, node.weight, node.bias, node.sources)
            case ir.Binary():
                self.binary(out, size, node.operator, node.sources)
            case ir.Clip():
                self.write(loop.CLIP, out, size, source, self.allocate([node.low, node.high]))
            case ir.Function():
                for curve in node.curves:
                    self.write(loop.FIRST_CURVE + list(Curve).index(curve), out, size, source)
                    source = out
                if node.offset:
                    self.write(vectors.ADD, out, size, out, self.allocate([node.offset] * size))
            case ir.Reduce():
                self.reduce(out, node.reduction, node.sources[0])
            case ir.Gather():
                self.gather(out, node.sources[0], node.indices)
            case ir.Join():
                self.join(out, node.sources)

    def temporal(self, node: ir.Node, source: int, size: int) -> None:
        history = f"{node.output} history"
        out = self.keep(node.initial if isinstance(node, ir.Hold) else np.zeros(size), node.output)
        match node:
            case ir.Delay(steps=steps):
                ring = self.keep(np.broadcast_to(node.initial, (steps, size)), history)
                self.write(loop.DELAY, out, size, source, ring, steps)
            case ir.WindowSum(length=length):
                ring = self.keep(np.zeros((length, size)), history)
                self.write(loop.WINDOW_SUM, out, size, source, ring, length)
            case ir.Pool(factor=factor):
                if node.pooling is ir.Pooling.SUM:
                    total = self.keep(np.zeros(size), history)
                    self.write(loop.ACCUMULATE, total, size, source, 0, factor)
                    source = total
                self.period *= factor
                self.write(vectors.COPY, out, size, source)
            case ir.Hold():
                self.write(vectors.COPY, out, size, source)


class FloatExecutor(Engine):
    """Runs a Graph. Its state is the graph's states, and the histories of its temporal nodes."""

    def __init__(self, graph: Graph) -> None:
        graph = expand_tracker(expand_cells(graph))
        assembler = GraphAssembler(chain_delays(graph))
        super().__init__(assembler, graph.input, OUTPUT, assembler.kept)
        self._lasting = {state.name for state in graph.states if state.lasting}
        self._layout = (self._input.address, self._places[CLOCK].address)

    def _advance(
        self, inputs: np.ndarray, watched: np.ndarray, records: np.ndarray, rewards: np.ndarray
    ) -> None:
        values = np.array(inputs, np.float64, order="C")
        loop.run_bins(self._memory, self._tape, self._layout, values, watched, records)
