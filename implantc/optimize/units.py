"""Removes the units and channels that no weight reads, as structured pruning leaves them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from implantc.ir import graph as ir
from implantc.ir.graph import Graph, Node
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.tracking import Track
from implantc.optimize.costs import Costs

Masks = dict[str, NDArray[np.bool_]]

# Gathering the live channels costs cycles, which only pay once this share of them is dead.
WORTHWHILE_DEAD_CHANNELS = 0.25


def _parts(masks: Masks, node: Node, whole: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    return ir.split_by(whole, (len(masks[name]) for name in node.sources))


def _spread(masks: Masks, node: Node) -> None:
    """Mark what a node's live outputs need. Tensors tied element by element stay alike."""
    live = masks[node.output]
    match node:
        case ir.Linear():
            read = _parts(masks, node, np.count_nonzero(node.weight[live], axis=0) > 0)
            for name, columns in zip(node.sources, read, strict=True):
                masks[name] |= columns
        case ir.Gather():
            masks[node.sources[0]][node.indices[live]] = True
        case ir.Reduce():
            masks[node.sources[0]][:] = True
        case Track():
            live[:] = masks[node.sources[0]][:] = True
        case ir.Join():
            for name, part in zip(node.sources, _parts(masks, node, live), strict=True):
                masks[name] |= part
                part |= masks[name]
        case _:
            for name in node.sources:
                if len(masks[name]) == len(live):
                    masks[name] |= live
                    live |= masks[name]
                else:
                    masks[name][:] = True


def _live_elements(graph: Graph) -> Masks:
    masks = {name: np.zeros(tensor.size, np.bool_) for name, tensor in graph.tensors.items()}
    masks[graph.output][:] = True
    marked = -1
    while marked != (marked := sum(int(mask.sum()) for mask in masks.values())):
        for node in reversed(graph.nodes):
            _spread(masks, node)
        for state in graph.states:
            masks[state.next] |= masks[state.name]
            masks[state.name] |= masks[state.next]
        if marked == sum(int(mask.sum()) for mask in masks.values()):
            if masks[graph.input].mean() > 1 - WORTHWHILE_DEAD_CHANNELS:
                masks[graph.input][:] = True
            for mask in masks.values():  # a tensor cannot be empty
                mask[0] |= not mask.any()
    return masks


def _compact(node: Node, masks: Masks) -> Node:
    live = masks[node.output]
    match node:
        case ir.Linear():
            columns = np.concatenate([masks[name] for name in node.sources])
            grid = node.grid and ir.Grid(node.grid.bits, node.grid.step[live])
            return replace(
                node, weight=node.weight[live][:, columns], bias=node.bias[live], grid=grid
            )
        case ir.Gather():
            return replace(
                node, indices=(np.cumsum(masks[node.sources[0]]) - 1)[node.indices[live]]
            )
        case ir.Constant():
            return replace(node, value=node.value[live])
        case ir.Delay() | ir.Hold():
            return replace(node, initial=node.initial[live])
    return node


def remove_dead_units(graph: Graph, _: Costs) -> Graph:
    masks = _live_elements(graph)
    if all(mask.all() for mask in masks.values()):
        return graph
    builder = GraphBuilder(graph.channels, graph.input, taken=graph.tensors)
    used = builder.gather(graph.input, np.flatnonzero(masks[graph.input]), "used")
    nodes = tuple(_compact(node, masks) for node in graph.nodes)
    states = tuple(replace(each, initial=each.initial[masks[each.name]]) for each in graph.states)
    return builder.finish(builder.include(replace(graph, nodes=nodes, states=states), used))
