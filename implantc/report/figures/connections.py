"""Finds in a graph what NeuroBench calls connection layers, and counts their operations.

A product is effective if its weight and its input are both non-zero. All of a call's products are
accumulations (ACs) if its input holds only -1, 0 and 1, and multiply-accumulates (MACs) if not.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from implantc.ir.cells import Gru, Lstm
from implantc.ir.graph import Binary, Graph, Linear, Node, Operator, split_by


@dataclass(frozen=True, eq=False)
class Connection:
    """A weight matrix for each source. Methods take each source's values as [calls, size]."""

    layer: str
    period: int
    sources: tuple[str, ...]
    weights: tuple[np.ndarray, ...]

    @property
    def parameters(self) -> tuple[np.ndarray, ...]:
        """What connection sparsity is counted over."""
        return self.weights

    @cached_property
    def identity(self) -> Hashable:
        """Equal for the calls of a layer that is applied several times in a bin."""
        return self.layer, *((each.shape, hash(each.tobytes())) for each in self.weights)

    @property
    def dense(self) -> int:
        return sum(weight.size for weight in self.weights)

    @cached_property
    def _fan_outs(self) -> list[np.ndarray]:
        return [np.count_nonzero(weight, axis=0).astype(np.float32) for weight in self.weights]

    def products(self, values: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(values, self._fan_outs, strict=True)
        return np.sum([(_nonzero(value) @ fan_out).astype(np.int64) for value, fan_out in pairs], 0)

    def dense_total(self, values: Sequence[np.ndarray]) -> int:
        return len(values[0]) * self.dense

    def effective(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return self.products(values)

    def additions(self, values: Sequence[np.ndarray]) -> int:
        """The effective products that a circuit needs no multiplier for, source by source."""
        pairs = zip(values, self._fan_outs, strict=False)
        return int(
            sum(np.count_nonzero(v[_is_binary(v)], axis=0) @ f.astype(int) for v, f in pairs)
        )

    def accumulates(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return np.all([_is_binary(value) for value in values], axis=0)


@dataclass(frozen=True, eq=False)
class RecurrentCell(Connection):
    """Sources are the input and the hidden state, and there is a bias for each."""

    biases: tuple[np.ndarray, ...]

    @property
    def units(self) -> int:
        return self.weights[1].shape[1]

    @property
    def parameters(self) -> tuple[np.ndarray, ...]:
        """Biases count in a cell. One that is all zero is taken to be absent."""
        return (*self.weights, *(bias for bias in self.biases if bias.any()))

    def accumulates(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """NeuroBench looks at a cell's input alone, however real-valued its state."""
        return _is_binary(values[0])


class GatedCell(RecurrentCell):
    @property
    def dense(self) -> int:
        """A GRU and an LSTM both have three element-wise products for each unit."""
        return super().dense + 3 * self.units

    @cached_property
    def _masks(self) -> list[np.ndarray]:
        return [_nonzero(weight).T for weight in self.weights]

    def terms(self, values: Sequence[np.ndarray], source: int) -> np.ndarray:
        """How many non-zero products from one source each row sums: [calls, gates, units]."""
        counts = _nonzero(values[source]) @ self._masks[source]
        return counts.reshape(len(counts), -1, self.units)

    def bias_terms(self, source: int) -> np.ndarray:
        return _nonzero(self.biases[source]).reshape(-1, self.units)


class GruConnection(GatedCell):
    def effective(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Add r (U h + c), (1 - z) n and z h, where NeuroBench finds both factors non-zero.

        It stands each gate's count of non-zero terms in for its value. So 1 - z is zero when z has
        one term, and n is non-zero by its input bias and hidden terms, whatever its input terms.
        """
        from_hidden, input_bias, hidden_bias = self.terms(values, 1), *map(self.bias_terms, (0, 1))
        gates = self.terms(values, 0) + from_hidden + (input_bias + hidden_bias)
        reset, update = gates[:, 0], gates[:, 1]
        recalled = (reset > 0) & (from_hidden[:, 2] + hidden_bias[2] > 0)
        candidate = recalled | (from_hidden[:, 2] + input_bias[2] > 0)
        factors = (recalled, (update != 1) & candidate, (update > 0) & (values[1] != 0))
        return self.products(values) + sum(np.count_nonzero(each, axis=1) for each in factors)


class LstmConnection(GatedCell):
    """The third source is the memory c."""

    def dense_total(self, values: Sequence[np.ndarray]) -> int:
        """NeuroBench leaves an LSTM's zero states out of even its dense count."""
        hidden_zeros, memory_zeros = (int(np.count_nonzero(state == 0)) for state in values[1:])
        return super().dense_total(values) - 4 * self.units * hidden_zeros - memory_zeros

    def effective(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Add f c, i g and o tanh(c'), where both factors have a non-zero term."""
        gates = self.terms(values, 0) + self.terms(values, 1) + self.bias_terms(0) > 0
        admit, forget, candidate, emit = gates.transpose(1, 0, 2)
        kept, admitted = forget & (values[2] != 0), admit & candidate
        factors = (kept, admitted, emit & (kept | admitted))
        return self.products(values[:2]) + sum(np.count_nonzero(each, axis=1) for each in factors)


def _nonzero(values: np.ndarray) -> np.ndarray:
    """As floats, for BLAS. They count exactly up to 2**24."""
    return (values != 0).astype(np.float32)


def _is_binary(values: np.ndarray) -> np.ndarray:
    return ((values == 0) | (np.abs(values) == 1)).all(axis=1)


def find_connections(pruned: Graph, source: Graph) -> list[Connection]:
    """`pruned` is in simple nodes, and `source` says which of them were once a cell."""
    found: dict[str, Connection] = {}
    in_cells: set[str] = set()
    gated = [node for node in source.nodes if isinstance(node, Gru | Lstm)]
    for cell in (*gated, *_plain_cells(source)):
        if _is_whole(pruned, cell):
            linears = [node for node in _inside(pruned, cell) if isinstance(node, Linear)]
            in_cells |= {node.output for node in linears}
            found[linears[0].output] = _cell_connection(pruned, cell, linears)
    for node in pruned.linears:
        if node.output not in in_cells and (period := pruned.tensors[node.output].period):
            found[node.output] = Connection(node.layer, period, node.sources, _split(pruned, node))
    return [found[node.output] for node in pruned.linears if node.output in found]


def _is_whole(graph: Graph, cell: Node) -> bool:
    """Whether torch has a cell like this. Others, such as a projected LSTM, count as products."""
    source, hidden = cell.sources[:2]
    present = graph.tensors.keys() >= {cell.output, *cell.sources}
    return (
        present
        and source != hidden
        and graph.tensors[hidden].size == graph.tensors[cell.output].size
    )


def _plain_cells(graph: Graph) -> Iterator[Node]:
    """An ungated RNN has no node of its own. It is a layer that computes (W x + b) + U h."""
    for node in graph.nodes:
        if isinstance(node, Binary) and node.operator is Operator.ADD:
            match [graph.producers.get(name) for name in node.sources]:
                case [Linear(sources=(x,)) as first, Linear(sources=(h,)) as second] if (
                    first.layer == second.layer == node.layer
                    and not second.bias.any()
                    and all(len(graph.readers[name]) == 1 for name in node.sources)
                ):
                    yield Node(node.output, (x, h), node.layer)


def _split(graph: Graph, node: Linear) -> tuple[np.ndarray, ...]:
    return tuple(split_by(node.weight, [graph.tensors[name].size for name in node.sources]))


def _inside(graph: Graph, cell: Node) -> list[Node]:
    """The simple nodes between a cell's sources and its outputs, in order."""
    wanted, inside = set(cell.outputs), []
    for node in reversed(graph.nodes):
        if node.output in wanted and node.output not in cell.sources:
            wanted.update(node.sources)
            inside.append(node)
    return inside[::-1]


def _cell_connection(graph: Graph, cell: Node, linears: list[Linear]) -> Connection:
    """Stack the rows that read the cell's input, and those that read its state."""
    sides = [
        [n for n in linears if (n.sources[0] == cell.sources[0]) is side] for side in (True, False)
    ]
    weights = tuple(np.vstack([node.weight for node in side]) for side in sides)
    biases = tuple(np.hstack([node.bias for node in side]) for side in sides)
    if not isinstance(cell, Gru):  # its one bias is the sum of the source's two
        biases = (biases[0], biases[0])
    kinds: dict[type, type[RecurrentCell]] = {Gru: GruConnection, Lstm: LstmConnection}
    kind = kinds.get(type(cell), RecurrentCell)
    return kind(cell.layer, graph.tensors[cell.output].period, cell.sources, weights, biases)
