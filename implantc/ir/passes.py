"""Structural passes over the float graph, and the rewriter that every pass is built on."""

from collections.abc import Callable
from dataclasses import replace

from implantc.ir.cells import Cell
from implantc.ir.graph import Delay, Graph, Join, Node
from implantc.ir.graph_builder import GraphBuilder

# Given a builder holding the nodes so far and the next node, add a replacement and return the
# names that stand for the node's outputs, or return None to keep the node.
Rule = Callable[[GraphBuilder, Node], tuple[str, ...] | str | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Copy a graph through a rule. A node's replacement takes over its name, if it is new."""
    builder = GraphBuilder(graph.channels, graph.input, taken=graph.tensors)
    for state in graph.states:
        builder.declare(state)
    renamed: dict[str, str] = {}
    for original in graph.nodes:
        node = _with_sources(original, renamed)
        builder.layer, start = node.layer, len(builder.nodes)
        result = rule(builder, node)
        if result is None:
            builder.append(node)
            continue
        results = (result,) if isinstance(result, str) else result
        added = builder.nodes[start:]
        new_names = {each.output for each in added}
        inherited = {n: o for n, o in zip(results, node.outputs, strict=True) if n in new_names}
        del builder.nodes[start:]
        for each in added:
            del builder.tensors[each.output], builder.producers[each.output]
        for each in added:
            output = inherited.get(each.output, each.output)
            builder.append(replace(_with_sources(each, inherited), output=output))
        renamed |= {o: inherited.get(n, n) for n, o in zip(results, node.outputs, strict=True)}
    for state in graph.states:
        builder.set_next(state.name, renamed.get(state.next, state.next))
    return builder.finish(renamed.get(graph.output, graph.output))


def _with_sources(node: Node, renamed: dict[str, str]) -> Node:
    sources = tuple(renamed.get(name, name) for name in node.sources)
    return node if sources == node.sources else replace(node, sources=sources)


def expand_cells(graph: Graph) -> Graph:
    """Spell out every cell in simple nodes."""
    while any(isinstance(node, Cell) for node in graph.nodes):
        graph = rewrite(graph, lambda b, node: node.expand(b) if isinstance(node, Cell) else None)
    return graph


def chain_delays(graph: Graph) -> Graph:
    """Let each delay of a tensor go on from the next shorter one, so that they share one history.

    A window of n taps then holds n values, where separate histories would hold n squared / 2.
    """
    waiting = {line[0]: sorted(line, key=lambda each: each.steps) for line in graph.delay_lines}
    nodes: list[Node] = []
    for node in graph.nodes:
        if not isinstance(node, Delay):
            nodes.append(node)
            continue
        sources, age = node.sources, 0
        for delay in waiting.get(node, ()):
            longer = replace(delay, sources=sources, steps=delay.steps - age)
            nodes.append(longer if longer.steps else Join(delay.output, sources, delay.layer))
            sources, age = delay.outputs, delay.steps
    return replace(graph, nodes=tuple(nodes)) if waiting else graph


def ancestors(graph: Graph, names: list[str]) -> set[str]:
    """These tensors and all that they depend on, in this bin or an earlier one."""
    next_values = {state.name: (state.next,) for state in graph.states}
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            producer = graph.producers.get(name)
            waiting += producer.sources if producer else next_values.get(name, ())
    return found


def remove_dead_nodes(graph: Graph) -> Graph:
    """Drop the nodes and states that the output does not depend on."""
    live = ancestors(graph, [graph.output])
    nodes = tuple(node for node in graph.nodes if live.intersection(node.outputs))
    return replace(graph, nodes=nodes, states=tuple(s for s in graph.states if s.name in live))
