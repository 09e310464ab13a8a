"""Imports a NIR graph by stepping its differential equations with the forward Euler method."""

import graphlib
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, reduce
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from implantc.export.nir import PRODUCER, RUNS_IN_ORDER
from implantc.importers.from_nir.files import read_nir
from implantc.importers.from_nir.nodes import (
    RESETS,
    STATELESS,
    Stepper,
    check_node,
    kind_of,
    lag,
    misfitting,
    translate,
)
from implantc.importers.problems import Obstacle, Refusal, Unsupported, wrong_width
from implantc.importers.replay import Translation, check_replay
from implantc.ir.cells import LifReset
from implantc.ir.graph import Floats, Graph
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import remove_dead_nodes
from implantc.support.errors import InputError
from implantc.support.limits import MAX_NODES, check_limit

Edge = tuple[str, str]

MAX_EDGES = 5 * MAX_NODES


def import_nir(
    source: Any,
    name: str,
    samples: Floats,
    output: str | None,
    dt_ms: float | None,
    reset: str | None,
) -> Translation:
    """`source` is a NIRGraph or a file of one, and advances by `dt_ms` in each bin."""
    graph = read_nir(Path(source)) if isinstance(source, str | Path) else source
    if dt_ms is None and str(graph.metadata.get("producer")) == PRODUCER:
        dt_ms = graph.metadata.get("dt_ms")
    if not isinstance(dt_ms, Real) or not 0.0 < dt_ms < math.inf:
        raise InputError(
            f"{name} is in continuous time, so give the time step that it was trained with as "
            "--dt-ms. snntorch's exporter assumes 0.1, and a tool that counts steps 1000."
        )
    if (reset := (reset or LifReset.ZERO).lower()) not in RESETS:
        raise InputError(f"There is no reset {reset}. Choose one of: {', '.join(RESETS)}.")
    network = Network.flattened(graph, name, output, float(dt_ms) / 1000, LifReset(reset))
    return check_replay(network.graph(samples.shape[1]), network.run, samples, name)


def _flatten(graph: Any, prefix: str = "") -> tuple[dict[str, Any], list[Edge]]:
    """Open nested graphs. An edge that names one ends at its Input or starts at its Output."""

    @cache
    def ports(name: str, kind: str) -> list[str]:
        node = graph.nodes.get(name)
        if kind_of(node) != "NIRGraph":
            return [prefix + name]
        return [
            f"{prefix}{name}.{key}" for key, each in node.nodes.items() if kind_of(each) == kind
        ]

    count = sum(
        len(ports(start, "Output")) * len(ports(end, "Input")) for start, end in graph.edges
    )
    check_limit("NIR edges", count, MAX_EDGES, "Use a smaller model.")
    nodes: dict[str, Any] = {}
    edges = [
        (a, b)
        for start, end in graph.edges
        for a in ports(start, "Output")
        for b in ports(end, "Input")
    ]
    for name, node in graph.nodes.items():
        inner = _flatten(node, f"{prefix}{name}.") if kind_of(node) == "NIRGraph" else None
        nodes |= inner[0] if inner else {prefix + name: node}
        edges += inner[1] if inner else []
    return nodes, edges


@dataclass(frozen=True)
class Network:
    """A node's input is the sum over its edges. A late edge carries the last step's value."""

    name: str
    nodes: dict[str, Any]  # in an order in which they can run
    sources: dict[str, list[str]]
    late: set[Edge]
    input: str
    output: str
    dt: float  # seconds
    reset: LifReset

    @classmethod
    def flattened(
        cls, graph: Any, name: str, output: str | None, dt: float, reset: LifReset
    ) -> "Network":
        nodes, edges = _flatten(graph)
        check_limit("NIR nodes", len(nodes), MAX_NODES, "Use a smaller model.")
        inputs = [key for key, node in graph.nodes.items() if kind_of(node) == "Input"]
        outputs = [key for key, node in graph.nodes.items() if kind_of(node) == "Output"]
        outputs = [key for key in outputs if output in (None, key)]
        problems = [
            Obstacle(end, "an edge names it, but it is not a node", "Export the graph again.")
            for edge in edges
            for end in edge
            if end not in nodes
        ]
        problems += [
            Obstacle(end, "it is the input, but an edge leads into it", "Export the graph again.")
            for _, end in edges
            if end in inputs
        ]
        if len(inputs) != 1 or len(outputs) != 1:
            reason = f"it has {len(inputs)} inputs and {len(outputs)} outputs"
            problems.append(
                Obstacle(name, reason, "Keep one input, and name one output as model_output.")
            )
        for key, node in nodes.items():
            try:
                check_node(node, dt)
            except Unsupported as problem:
                problems.append(problem.of(key))
        if problems:
            raise Refusal(problems)
        sources, late = _wiring(nodes, edges, inputs[0], dt)
        if RUNS_IN_ORDER in graph.metadata:
            late = {(start, end) for start, end in edges if start >= end and start != inputs[0]}
        prompt = {
            key: [each for each in sources[key] if (each, key) not in late] for key in sources
        }
        ordered = {key: nodes[key] for key in graphlib.TopologicalSorter(prompt).static_order()}
        if outputs[0] not in ordered:
            raise Refusal(
                [Obstacle(outputs[0], "no edges lead to it from the input", "Connect it.")]
            )
        return cls(name, ordered, sources, late, inputs[0], outputs[0], dt, reset)

    def _sizes(self, channels: int) -> dict[str, int]:
        """Only a matrix changes a signal's size, and shapes in NIR files are often left out."""
        sizes = {
            key: len(node.weight) for key, node in self.nodes.items() if hasattr(node, "weight")
        }
        sizes[self.input] = channels
        for key, sources in self.sources.items():  # each was reached from its first source
            if key not in sizes:
                sizes[key] = sizes[sources[0]]
        return sizes

    def _terms(self, key: str, earlier: dict[str, Any], now: dict[str, Any]) -> list[Any]:
        """What a node's edges carry, given every node's output in the last step and in this."""
        return [(earlier if (each, key) in self.late else now)[each] for each in self.sources[key]]

    def graph(self, channels: int) -> Graph:
        for key, node in self.nodes.items():
            reads_input = hasattr(node, "weight") and self.input in self.sources[key]
            if reads_input and (width := np.shape(node.weight)[1]) != channels:
                raise wrong_width(self.name, width, channels)
        builder, sizes = GraphBuilder(channels), self._sizes(channels)
        earlier, now = {}, {self.input: builder.input}
        for key in sorted({start for start, _ in self.late}):
            builder.layer = key
            earlier[key] = builder.state(np.zeros(sizes[key]), "previous")
        for key, node in self.nodes.items():
            if key != self.input:
                builder.layer = key
                total = reduce(builder.add, self._terms(key, earlier, now))
                if misfits := misfitting(node, builder.size(total)):
                    reason = f"its {misfits[0]} does not fit its {builder.size(total)} inputs"
                    raise Refusal([Obstacle(key, reason, "Export the graph again.")])
                now[key] = translate(builder, node, total, self.dt, self.reset)
        for key, state in earlier.items():
            builder.set_next(state, now[key])
        return remove_dead_nodes(builder.finish(now[self.output]))

    def run(self, inputs: Floats) -> Floats:
        """Step the equations as NIR states them, for the replay."""
        steppers = {key: Stepper(node, self.dt, self.reset) for key, node in self.nodes.items()}
        now = {key: np.zeros(size) for key, size in self._sizes(inputs.shape[1]).items()}
        outputs = []
        for row in inputs:
            earlier, now = now, {self.input: row}
            for key, step in steppers.items():
                if key != self.input:
                    now[key] = step(sum(self._terms(key, earlier, now)))
            outputs.append(now[self.output])
        return np.array(outputs)


def _wiring(
    nodes: dict[str, Any], edges: list[Edge], entry: str, dt: float
) -> tuple[dict[str, list[str]], set[Edge]]:
    """The sources of each node that the input reaches, and the edges that are a step late.

    Those are the edges into a Delay, and one in each loop that has none: the edge out of the
    neurons that the loop returns to.
    """
    targets = defaultdict(list)
    for source, target in dict.fromkeys(edges):
        targets[source].append(target)
    late = {edge for edge in edges if lag(nodes[edge[1]], dt)}
    sources: dict[str, list[str]] = {entry: []}
    closing, roots = [], [entry]
    while roots:
        path = {(root := roots.pop()): iter(targets[root])}
        while path:
            start = next(reversed(path))
            if (end := next(path[start], None)) is None:
                del path[start]
                continue
            if (start, end) in late:
                roots += [end] * (end not in sources)
            elif end in path:
                closing.append((start, end))
            elif end not in sources:
                path[end] = iter(targets[end])
            sources.setdefault(end, []).append(start)
    for start, end in closing:
        while (
            kind_of(nodes[start]) in STATELESS and len(sources[start]) == len(targets[start]) == 1
        ):
            start, end = sources[start][0], start
        late.add((start, end))
    return sources, late
