"""NeuroBench's complexity metrics, counted on the pruned float model as it runs."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.cells import Lif
from implantc.ir.graph import Graph
from implantc.ir.model import Model
from implantc.ir.program import MatVec, Program, When, instructions
from implantc.ir.quantized import Quantized
from implantc.recordings import Recording
from implantc.report import tracing
from implantc.report.connections import Connection, find_connections
from implantc.simulator.executors import Executor, FloatExecutor

WORK = 60_000_000  # traced values: about a second
FLOAT_BYTES = 4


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
            counts["dense"] += calls * connection.dense
            elements = len(connection.weights[0]) + sum(value.shape[1] for value in values)
            counts["elements"] += calls * elements


def count_operations(
    model: Model | None, quantized: Quantized, recording: Recording, *, whole: bool = False
) -> dict[str, Any]:
    """Means for one bin, over the start of a long recording unless `whole` is set.

    Products with learned weights, and all those of a decoder with no graph, are counted on the
    integer program.
    """
    graph, program, tally = quantized.pruned, quantized.program, Tally()
    connections, activations = [], []
    if graph:
        source = model.graph if model else graph
        connections = find_connections(graph, source)
        outputs = (node.output for node in source.nodes if _activates(node))
        activations = [name for name in outputs if name in graph.tensors]
    products = list(_program_connections(program, only_learned=graph is not None))
    every = [*connections, *(connection for connection, _ in products)]
    width = sum(weight.shape[1] for each in every for weight in each.weights)
    width += sum(graph.tensors[name].size for name in activations) if graph else 0
    if not whole:
        recording = recording.part(0, tracing.affordable_bins(graph, width, WORK))
    if graph:
        _tally_graph(tally, graph, connections, activations, recording, width)
    if products:
        _tally_program(tally, quantized, products, recording, width)

    def means(counts: Counter[str]) -> dict[str, float]:
        return {key: counts[key] / recording.bins for key in ("dense", "macs", "acs", "elements")}

    parameters = _distinct((each.layer, array) for each in every for array in each.parameters)
    weights = sum(array.size for array in parameters)
    zeros = weights - sum(np.count_nonzero(array) for array in parameters)
    return {
        **means(sum(tally.by_layer.values(), Counter())),
        "footprint_bytes": footprint(model, program),
        "weights": weights,
        "connection_sparsity": zeros / max(weights, 1),
        "activation_sparsity": tally.zero_activations / max(tally.activations, 1),
        "bins": recording.bins,
        "by_layer": [{"layer": name, **means(counts)} for name, counts in tally.by_layer.items()],
    }


def _activates(node: ir.Node) -> bool:
    """NeuroBench watches ReLU, sigmoid and spiking layers."""
    match node:
        case ir.Clip(low=0, high=math.inf) | ir.Function(curves=(ir.Curve.SIGMOID,)) | Lif():
            return True
    return is_spike(node)


def is_spike(node: ir.Node) -> bool:
    return isinstance(node, ir.Binary) and node.operator is ir.Operator.GREATER


def _tally_graph(
    tally: Tally,
    graph: Graph,
    connections: list[Connection],
    activations: list[str],
    recording: Recording,
    width: int,
) -> None:
    graph, copies = tracing.with_states_as_read(graph)
    read = [copies.get(name, name) for each in connections for name in each.sources]
    names = list(dict.fromkeys([*read, *activations]))
    clock = tracing.Clock(recording)
    engine = FloatExecutor(graph)
    for rows, trace in tracing.chunks(engine, recording.inputs, recording.resets, names, width):
        for each in connections:
            due = clock.due(rows, each.period)
            tally.add(each, [trace.tensors[copies.get(name, name)][due] for name in each.sources])
        for name in activations:
            values = trace.tensors[name][clock.due(rows, graph.tensors[name].period)]
            tally.activations += values.size
            tally.zero_activations += int(np.count_nonzero(values == 0))


def _program_connections(
    program: Program, *, only_learned: bool
) -> Iterator[tuple[Connection, str | None]]:
    """The step's products, each with the condition under which it runs."""
    registers = {register.name: register.initial for register in program.registers}
    for statement in program.step:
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


def _distinct(arrays: Iterable[tuple[str, np.ndarray]]) -> list[np.ndarray]:
    """A layer that is applied several times in a bin holds its weights once."""
    unique = {(layer, array.shape, hash(array.tobytes())): array for layer, array in arrays}
    return list(unique.values())


def footprint(model: Model | None, program: Program) -> int:
    """Bytes of the source model's parameters and buffers, zeros included."""
    if model is None:
        arrays = [*program.constants.values(), *(each.initial for each in program.registers)]
        return FLOAT_BYTES * sum(array.size for array in arrays if array.ndim == 2)
    if "footprint_bytes" in model.settings:
        return int(model.settings["footprint_bytes"])
    if model.parameters:
        return sum(array.nbytes for array in model.parameters.values())
    fields = (
        (node.layer, getattr(node, field.name))
        for node in model.graph.nodes
        for field in dataclasses.fields(node)
        if field.name != "initial"
    )
    held = ((layer, v) for layer, v in fields if isinstance(v, np.ndarray) and v.dtype.kind == "f")
    return FLOAT_BYTES * sum(array.size for array in _distinct(held) if array.any())
