"""Changes how a graph reads its channels, without changing its shape."""

from dataclasses import dataclass, replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Linear
from implantc.ir.graph_builder import GraphBuilder
from implantc.optimize.affine import affine_of

MOST_ZEROS = 0.05  # a matrix with more was pruned, and mixing would fill it in


@dataclass(frozen=True, eq=False)
class View:
    """A tensor that is scale * x + offset where the channels x stay constant."""

    scale: Floats
    offset: Floats


def views_of(graph: Graph, site: str) -> dict[str, View] | None:
    """The tensors between the channels at `site` and the matrices that read them.

    Returns None if anything else reads them, since no change of weights could then mix channels.
    A clip that only cuts off outliers on both sides counts as nothing.
    """
    builder = GraphBuilder(graph.channels, graph.input, taken=graph.tensors)
    builder.include(graph, graph.input)
    size = graph.tensors[site].size
    views = {site: View(np.ones(size), np.zeros(size))}
    for node in graph.nodes:
        if not (read := [views[name] for name in node.sources if name in views]):
            continue
        match node:
            case Linear():
                live = node.weight[:, node.weight.any(axis=0)]
                if node.grid or not live.size or np.mean(live == 0) > MOST_ZEROS:
                    return None
            case ir.Delay() | ir.Pool(pooling=ir.Pooling.LAST):
                views[node.output] = read[0]
            case ir.Clip() if node.low == -node.high:
                views[node.output] = read[0]
            case ir.Pool(factor=count) | ir.WindowSum(length=count):
                views[node.output] = View(count * read[0].scale, count * read[0].offset)
            case _:
                chain = affine_of(builder, node.output)
                if not chain.nodes or chain.source not in views:
                    return None
                first = views[chain.source]
                offset = chain.scale * first.offset + chain.offset
                views[node.output] = View(chain.scale * first.scale, offset)
    kept = (graph.output, *(state.next for state in graph.states))
    return None if views.keys() & kept else views


def with_mixing(graph: Graph, views: dict[str, View], mixing: Floats, mean: Floats) -> Graph:
    """The graph that gives for x what this one gives for mean + mixing @ (x - mean)."""
    changed = {}
    for node in graph.linears:
        weight, bias = node.weight.copy(), node.bias.copy()
        blocks = ir.split_by(weight, (graph.tensors[name].size for name in node.sources))
        for name, block in zip(node.sources, blocks, strict=True):
            if view := views.get(name):
                inverse = np.divide(1, view.scale, out=0 * mean, where=view.scale != 0)
                mixed = (block * view.scale) @ mixing * inverse
                bias += (block - mixed) @ (view.scale * mean + view.offset)
                block[:] = mixed
                changed[node.output] = replace(node, weight=weight, bias=bias)
    return graph.with_nodes(changed)


def with_scaling(graph: Graph, site: str, scale: Floats, offset: Floats) -> Graph:
    """The graph that reads scale * x + offset for the tensor x at `site`."""
    builder = GraphBuilder(graph.channels, graph.input, taken=graph.tensors)
    builder.layer, builder.tensors[site] = "recalibration", graph.tensors[site]
    builder.add(builder.multiply(site, scale, "scaled"), offset, "shifted")
    return graph.inserting(site, builder.nodes)
