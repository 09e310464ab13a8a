"""Passes that move work across delays and window sums, which are linear and time-invariant."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from implantc.ir import graph as ir
from implantc.ir.graph import Floats, Graph, Linear, Node
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.passes import rewrite
from implantc.optimize.affine import Affine, affine_of
from implantc.optimize.costs import RATES, Costs, Price
from implantc.optimize.products import blocks, from_blocks
from implantc.optimize.tidy import evaluate, fingerprint

MOST_WIDENING = 1.5


def _undelayed(producers: dict[str, Node], name: str) -> tuple[str, int]:
    node = producers.get(name)
    return (node.sources[0], node.steps) if isinstance(node, ir.Delay) else (name, 0)


def _repeated_work(graph: Graph) -> list[list[Node]]:
    """The groups of nodes that apply one map to several ages of one tensor."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if len(node.sources) == 1 and isinstance(node, Linear | ir.Function | ir.Clip):
            groups[_undelayed(graph.producers, node.sources[0])[0], fingerprint(node)].append(node)
    return [nodes for nodes in groups.values() if len(nodes) > 1]


def _before_delays(graph: Graph, groups: Iterable[list[Node]]) -> Graph:
    """f(x delayed) = f(x) delayed. Merging duplicates then leaves one f for each group."""
    moved = {node.output for nodes in groups for node in nodes}

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        delay = builder.producers.get(node.sources[0]) if node.output in moved else None
        if not isinstance(delay, ir.Delay):
            return None
        newest = replace(node, output=builder.fresh("newest"), sources=delay.sources)
        return builder.delay(builder.append(newest), delay.steps, evaluate(node, [delay.initial]))

    return rewrite(graph, rule)


def share_delayed_work(graph: Graph) -> Graph:
    """Run a map of several ages of x once, if it hardly widens what the history has to hold."""

    def is_narrow(nodes: list[Node]) -> bool:
        before, after = graph.tensors[nodes[0].sources[0]], graph.tensors[nodes[0].output]
        return after.size <= MOST_WIDENING * before.size

    return _before_delays(graph, filter(is_narrow, _repeated_work(graph)))


def widen_before_delaying(graph: Graph, costs: Costs) -> Graph:
    """The same for a product that does widen, where the repeats cost more than the history."""

    def pays(nodes: list[Node]) -> bool:
        if not isinstance(first := nodes[0], Linear):
            return False
        (rows, columns), product = first.weight.shape, costs.linear(first.weight, first.sources)
        oldest = max(_undelayed(graph.producers, node.sources[0])[1] for node in nodes)

        def price(products: int, width: int) -> Price:
            history = Price(RATES.history / 3 * width * len(nodes), 2 * oldest * width)
            return Price(products * product.cycles, product.bytes) + history

        return costs.prefers(price(1, rows), price(len(nodes), columns))

    return _before_delays(graph, filter(pays, _repeated_work(graph)))


def pool_before_gathering(graph: Graph, costs: Costs) -> Graph:
    """Summing every channel, four to a word, can cost less than picking some out in each bin."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        gather = builder.producers.get(node.sources[0]) if isinstance(node, ir.Pool) else None
        if not (isinstance(node, ir.Pool) and isinstance(gather, ir.Gather)):
            return None
        is_slice, counts = (np.diff(gather.indices) == 1).all(), costs.inputs.dtype == np.uint8
        if is_slice or not counts or gather.sources != (graph.input,):
            return None
        kept = len(gather.indices)
        moved = Price(
            RATES.pool * graph.channels + RATES.gather * kept / node.factor, graph.channels
        )
        if not costs.prefers(moved, Price((RATES.gather + RATES.pool) * kept, kept)):
            return None
        return builder.gather(builder.pool(graph.input, node.factor, node.pooling), gather.indices)

    return rewrite(graph, rule)


def project_before_summing(graph: Graph, costs: Costs) -> Graph:
    """W sum(x) = sum(W x): the product then sees one sparse bin, and the window is narrower."""

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, Linear):
            return None
        windows, taps = {}, []
        for name, columns in blocks(builder, node):
            origin, age = _undelayed(builder.producers, name)
            window, delay = builder.producers.get(origin), builder.producers.get(name)
            if not isinstance(window, ir.WindowSum):
                return None
            if isinstance(delay, ir.Delay) and delay.initial.any():
                return None
            windows[origin] = window
            taps.append((window.sources[0], age, columns))
        lengths = {window.length for window in windows.values()}
        if len(lengths) > 1:
            return None
        (length,), rows = lengths, len(node.bias)
        width = sum(builder.size(origin) for origin in windows)
        after = costs.linear(node.weight, node.sources) + Price(
            RATES.history * width, length * width
        )
        before = costs.linear(node.weight, [source for source, _, _ in taps])
        if not costs.prefers(before + Price(RATES.history * rows, 2 * length * rows), after):
            return None
        parts = [(builder.delay(source, age), columns) for source, age, columns in taps]
        total = builder.window_sum(from_blocks(builder, parts, None, node.grid), length)
        return builder.add(total, node.bias)

    return rewrite(graph, rule)


@dataclass(frozen=True, eq=False)
class Tap:
    """One term of a convolution: columns @ (source as it was `age` steps ago) + offset."""

    source: str
    age: int
    columns: Floats
    offset: Floats
    at_rest: Floats  # the term without its offset, while the history is still filling


def _tap(builder: GraphBuilder, name: str, columns: Floats, *, through_scaling: bool) -> Tap:
    origin, age = _undelayed(builder.producers, name)
    delay, zeros = builder.producers.get(name), np.zeros(builder.size(name))
    chain = affine_of(builder, origin) if through_scaling else Affine(origin, zeros + 1, zeros)
    at_rest = delay.initial - chain.offset if isinstance(delay, ir.Delay) else zeros
    return Tap(chain.source, age, columns * chain.scale, columns @ chain.offset, columns @ at_rest)


def project_before_delaying(graph: Graph, costs: Costs) -> Graph:
    """Turn a convolution into one product on the newest bin, whose parts wait their turn.

    sum_k W_k x[t-k] = W_0 x[t] + delayed(W_1 x + delayed(W_2 x + ...)).
    """

    def rule(builder: GraphBuilder, node: Node) -> str | None:
        if not isinstance(node, Linear):
            return None
        taps = [
            _tap(builder, *each, through_scaling=not node.grid) for each in blocks(builder, node)
        ]
        taps.sort(key=lambda tap: -tap.age)
        source, oldest, rows = taps[0].source, taps[0].age, len(node.bias)
        if oldest == 0 or any(tap.source != source for tap in taps):
            return None
        stacked, width = np.vstack([tap.columns for tap in taps]), builder.size(source)
        direct = costs.linear(node.weight, node.sources)
        direct += Price(RATES.history / 3 * width * len(taps), 1.5 * oldest * width)
        moved = costs.linear(stacked, [source]) + Price(
            RATES.history * len(stacked), 2 * oldest * rows
        )
        if not costs.prefers(moved, direct):
            return None
        grid = node.grid and ir.Grid(node.grid.bits, np.tile(node.grid.step, len(taps)))
        at_rest = node.bias + sum(tap.offset for tap in taps)
        products = builder.linear(
            source, stacked, np.pad(at_rest, (0, len(stacked) - rows)), "taps", grid
        )
        parts, total = builder.split(products, [f"age{tap.age}" for tap in taps]), ""
        for part, tap, next_age in zip(parts, taps, [*(t.age for t in taps[1:]), 0], strict=True):
            at_rest = at_rest + tap.at_rest
            total = builder.add(total, part) if total else part
            total = builder.delay(total, tap.age - next_age, at_rest)
        return total

    return rewrite(graph, rule)
