"""NeuroBench's complexity metrics, counted on the pruned float model as it runs."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import Lif
from implantc.ir.graph import Graph
from implantc.ir.model import Model
from implantc.ir.program import MatVec, Program, When, instructions
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report.figures import tracing
from implantc.report.figures.connections import Connection, RecurrentCell, find_connections
from implantc.report.figures.footprint import float_footprint, integer_tensors
from implantc.report.records import (
    Amount,
    Count,
    Record,
)
from implantc.simulator.executors import Executor, FloatExecutor, Trace

WORK = 150_000_000  # traced values: about half a second


class MeanOperations(Record):
    dense: Amount
    macs: Amount
    acs: Amount
    multiplies: Amount  # the effective operations that are no mere additions
    elements: Amount  # of the layers' inputs and outputs


class LayerOperations(MeanOperations):
    layer: str


class Operations(MeanOperations):
    footprint_bytes: Count
    fixed_footprint_bytes: Count
    weights: Count
    connection_sparsity: Amount
    activation_sparsity: Amount
    bins: Count
    by_layer: list[LayerOperations]


class Probe:
    """Runs a pruned graph, and picks out what NeuroBench's hooks would see of its source model."""

    def __init__(self, pruned: Graph, source: Graph) -> None:
        self.connections = find_connections(pruned, source)
        cells = {each.layer for each in self.connections if isinstance(each, RecurrentCell)}
        outputs = (n.output for n in source.nodes if _activates(n) and n.layer not in cells)
        self._tensors = pruned.tensors
        self._activations = [name for name in outputs if name in self._tensors]
        # A state's own trace shows it after its update, so a copy keeps it as it was read.
        self._copies = {state.name: f"{state.name} as read" for state in pruned.states}
        copies = tuple(ir.Join(copy, (name,), name) for name, copy in self._copies.items())
        self.engine = FloatExecutor(dataclasses.replace(pruned, nodes=pruned.nodes + copies))
        sources = (name for each in self.connections for name in each.sources)
        watched = dict.fromkeys([*sources, *self._activations])
        self.names = [self._copies.get(name, name) for name in watched]
        self.width = sum(self._tensors[name].size for name in watched)

    def calls(self, trace: Trace, elapsed: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each connection, its sources' values in the bins in which it ran."""
        for each in self.connections:
            due = tracing.due(elapsed, each.period)
            yield [trace.tensors[self._copies.get(name, name)][due] for name in each.sources]

    def activations(self, trace: Trace, elapsed: np.ndarray) -> Iterator[np.ndarray]:
        for name in self._activations:
            yield trace.tensors[name][tracing.due(elapsed, self._tensors[name].period)]


def _activates(node: ir.Node) -> bool:
    """NeuroBench watches ReLU, sigmoid and spiking layers."""
    match node:
        case ir.Clip(low=0, high=math.inf) | ir.Function(curves=(ir.Curve.SIGMOID,)) | Lif():
            return True
    return is_spike(node)


def is_spike(node: ir.Node) -> bool:
    return isinstance(node, ir.Binary) and node.operator is ir.Operator.GREATER


class Tally:
    """Totals over the bins seen so far."""

    def __init__(self) -> None:
        self.by_layer: dict[str, Counter[str]] = defaultdict(Counter)
        self.activations = self.zero_activations = 0

    def add(self, connection: Connection, values: list[np.ndarray]) -> None:
        counts, calls = self.by_layer[connection.layer], len(values[0])
        if calls:
            effective, accumulates = connection.effective(values), connection.accumulates(values)
            counts["macs"] += int(effective[~accumulates].sum())
            counts["acs"] += int(effective[accumulates].sum())
            counts["multiplies"] += int(effective.sum()) - connection.additions(values)
            counts["dense"] += connection.dense_total(values)
            elements = len(connection.weights[0]) + sum(value.shape[1] for value in values)
            counts["elements"] += calls * elements

    def add_run(self, probe: Probe, recording: Recording) -> None:
        elapsed = tracing.elapsed_bins(recording)
        inputs, resets = recording.inputs, recording.resets
        for rows, trace in tracing.chunks(probe.engine, inputs, resets, probe.names, probe.width):
            for call in zip(probe.connections, probe.calls(trace, elapsed[rows]), strict=True):
                self.add(*call)
            for values in probe.activations(trace, elapsed[rows]):
                self.activations += values.size
                self.zero_activations += int(np.count_nonzero(values == 0))


def count_operations(
    model: Model | None, quantized: Quantized, recording: Recording, *, whole: bool = False
) -> Operations:
    """Means for one bin, over the start of a long recording unless `whole` is set.

    Products with learned weights, and all those of a decoder with no graph, are counted on the
    integer program.
    """
    graph, program, tally = quantized.pruned, quantized.program, Tally()
    probe = Probe(graph, model.graph if model else graph) if graph else None
    products = list(_program_connections(program, only_learned=graph is not None))
    connections = [*(probe.connections if probe else ()), *(each for each, _ in products)]
    product_width = sum(each.weights[0].shape[1] for each, _ in products)
    if not whole:
        width = product_width + (probe.width if probe else 0)
        recording = recording.part(0, tracing.affordable_bins(graph, width, WORK))
    if probe:
        tally.add_run(probe, recording)
    if products:
        _tally_program(tally, quantized, products, recording, product_width)

    def means(counts: Counter[str]) -> dict[str, float]:
        return {key: counts[key] / recording.bins for key in MeanOperations.model_fields}

    parameters = [
        a for each in {c.identity: c for c in connections}.values() for a in each.parameters
    ]
    weights = sum(array.size for array in parameters)
    zeros = weights - sum(np.count_nonzero(array) for array in parameters)
    return Operations(
        **means(sum(tally.by_layer.values(), Counter())),
        footprint_bytes=float_footprint(model, program),
        fixed_footprint_bytes=sum(array.nbytes for array in integer_tensors(program)),
        weights=weights,
        connection_sparsity=zeros / max(weights, 1),
        activation_sparsity=tally.zero_activations / max(tally.activations, 1),
        bins=recording.bins,
        by_layer=[LayerOperations(layer=k, **means(each)) for k, each in tally.by_layer.items()],
    )


def _program_connections(
    program: Program, *, only_learned: bool
) -> Iterator[tuple[Connection, str | None]]:
    """The step's products, each with the condition under which it runs."""
    registers = {register.name: register.initial for register in program.registers}
    for statement in program.step.body:
        condition = statement.condition if isinstance(statement, When) else None
        for product in instructions([statement]):
            if not isinstance(product, MatVec):
                continue
            if product.matrix in registers:  # a learned weight may be non-zero at any time
                matrix = np.ones_like(registers[product.matrix])
                matrix = matrix.T if product.transposed else matrix
            elif only_learned:
                continue
            else:
                matrix = program.constants[product.matrix]
            sources = tuple(map(str, product.sources))
            yield Connection(product.layer, 1, sources, (matrix,)), condition


def _tally_program(
    tally: Tally,
    quantized: Quantized,
    products: list[tuple[Connection, str | None]],
    recording: Recording,
    width: int,
) -> None:
    program = quantized.program
    inputs = quantized.inputs.to_integers(recording.inputs, program.input)
    names = [name for each, condition in products for name in (*each.sources, condition) if name]
    for _, trace in tracing.chunks(Executor(program), inputs, recording.resets, names, width):
        for each, condition in products:
            due = trace.tensors[condition][:, 0] != 0 if condition else slice(None)
            parts = [trace.tensors[name] * program.scales.get(name, 1.0) for name in each.sources]
            tally.add(each, [np.hstack(parts)[due]])
