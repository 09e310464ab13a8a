"""Passes that remove nodes which compute nothing new."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Floats, Graph, Node
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.simulator.executors import FloatExecutor

STATELESS = (ir.Linear, ir.Binary, ir.Clip, ir.Function, ir.Reduce, ir.Gather, ir.Join)


def evaluate(node: Node, values: Sequence[Floats]) -> Floats:
    """The output of a stateless node for these values of its sources."""
    builder = GraphBuilder(sum(map(len, values)))
    parts = ir.split_by(np.arange(builder.size(builder.input)), map(len, values))
    sources = tuple(builder.gather(builder.input, part) for part in parts)
    graph = builder.finish(builder.append(replace(node, output="result", sources=sources)))
    return FloatExecutor(graph).run(np.concatenate(values)[None]).outputs[0]


def constant_value(builder: GraphBuilder, name: str) -> Floats | None:
    producer = builder.producers.get(name)
    return producer.value if isinstance(producer, ir.Constant) else None


def fold_constants(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node) -> str | None:
        values = [v for name in node.sources if (v := constant_value(builder, name)) is not None]
        if isinstance(node, STATELESS) and len(values) == len(node.sources):
            return builder.constant(evaluate(node, values))
        return None

    return rewrite(graph, rule)


def simplify_routing(graph: Graph) -> Graph:
    """Shorten chains of gathers, joins, delays and curves."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        before = builder.producers.get(node.sources[0]) if node.sources else None
        match node, before:
            case ir.Join(sources=(only,)), _:
                return only
            case ir.Clip(), _ if (node.low, node.high) == (-np.inf, np.inf):
                return node.sources[0]
            case ir.Gather(), _:
                return _simplify_gather(builder, node, before)
            case ir.Delay(), ir.Delay() if np.array_equal(node.initial, before.initial):
                return builder.delay(before.sources[0], node.steps + before.steps, node.initial)
            case ir.Function(), ir.Function(offset=0) if len(graph.readers[before.output]) == 1:
                curves = before.curves + node.curves
                is_table = not {Curve.ROUND, Curve.SQRT} & set(curves)
                if is_table and len(curves) <= ir.MOST_CURVES:
                    return builder.emit(ir.Function, "curve", before.sources, curves, node.offset)
        return None

    return rewrite(graph, rule)


def _simplify_gather(builder: GraphBuilder, node: ir.Gather, before: Node | None) -> str | None:
    if np.array_equal(node.indices, np.arange(builder.size(node.sources[0]))):
        return node.sources[0]
    if isinstance(before, ir.Gather):
        return builder.gather(before.sources[0], before.indices[node.indices])
    if isinstance(before, ir.Join):
        indices = node.indices
        for part in before.sources:
            if indices.min() >= 0 and indices.max() < builder.size(part):
                return builder.gather(part, indices)
            indices = indices - builder.size(part)
    return None


def fingerprint(value: Any) -> Hashable:
    """Equal for nodes that do the same to their sources, and for equal arrays."""
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha1(np.ascontiguousarray(value).data).digest()
    if is_dataclass(value):
        own = (each.name for each in fields(value) if each.name not in Node.__annotations__)
        return type(value).__name__, *(fingerprint(getattr(value, name)) for name in own)
    return value


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[Hashable, str] = {}

    def rule(_: GraphBuilder, node: Node) -> str | None:
        twin = first.setdefault((node.sources, fingerprint(node)), node.output)
        return None if twin == node.output else twin

    return rewrite(graph, rule)
