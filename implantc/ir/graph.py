"""The float graph: one time step over vectors, with explicit state.

Every tensor has a period k. It is computed in bins k-1, 2k-1, ... (counted from reset), so the
input has period 1 and a core that steps once in ten bins has period 10. `Pool` slows a tensor
down and `Hold` brings it back; any other node needs sources of one period. A source of size 1
broadcasts in a `Binary` node. Nodes are listed in an order in which they can run.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from implantc.errors import InputError
from implantc.limits import MAX_NODES, MAX_TENSOR_SIZE, MAX_WEIGHTS, check_limit

Floats = NDArray[np.float64]

TIMELESS = 0  # the period of a constant


class MalformedGraph(InputError):
    """A graph or program whose parts do not fit together."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise MalformedGraph(problem)


class Operator(StrEnum):
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"  # by a positive divisor; integers round toward zero
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    GREATER = "greater"  # 1 where left > right, else 0
    EQUAL = "equal"  # 1 where left == right, else 0


class Reduction(StrEnum):
    SUM = "sum"
    MAXIMUM = "maximum"
    ARGMAX = "argmax"  # the lowest index on ties


class Curve(StrEnum):
    SIGMOID = "sigmoid"
    TANH = "tanh"
    SOFTPLUS = "softplus"
    ERF = "erf"
    EXP = "exp"
    LOG = "log"
    SQRT = "sqrt"
    ROUND = "round"


class Pooling(StrEnum):
    SUM = "sum"
    LAST = "last"


@dataclass(frozen=True)
class Tensor:
    size: int
    period: int


def broadcast_size(sizes: Sequence[int]) -> int:
    require(len(set(sizes) - {1}) <= 1, f"sizes {list(sizes)} do not match")
    return max(sizes)


def split_by(array: np.ndarray, sizes: Iterable[int]) -> list[np.ndarray]:
    """Views of consecutive parts of the last axis, such as each source's columns of a matrix."""
    return [array[..., start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


@dataclass(frozen=True, eq=False)
class Node:
    output: str
    sources: tuple[str, ...]
    layer: str  # the source model's name for it, for errors, C comments and profiles

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.output,)

    def size(self, source_sizes: Sequence[int]) -> int:
        """Check the sources against the node's own fields, and return the size of its outputs."""
        require(len(source_sizes) == 1, "it takes one source")
        return source_sizes[0]

    def period(self, source_period: int) -> int:
        return source_period


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: Floats

    def size(self, source_sizes: Sequence[int]) -> int:
        require(self.value.ndim == 1 and not source_sizes, "a constant is one vector")
        require(np.isfinite(self.value).all(), "a constant is NaN or infinite")
        return len(self.value)


@dataclass(frozen=True, eq=False)
class Grid:
    """Says that row i of a matrix holds whole multiples of step[i] that fit in `bits` bits."""

    bits: int
    step: Floats


@dataclass(frozen=True, eq=False)
class Linear(Node):
    """output = weight @ concatenate(sources) + bias. Passes keep a grid that is already set."""

    weight: Floats
    bias: Floats
    grid: Grid | None = None

    def size(self, source_sizes: Sequence[int]) -> int:
        expected = (*self.bias.shape, sum(source_sizes))
        require(self.weight.shape == expected, f"weights are {self.weight.shape}, not {expected}")
        finite = np.isfinite(self.weight).all() and np.isfinite(self.bias).all()
        require(finite, "its weights hold NaN or infinity")
        return len(self.bias)


@dataclass(frozen=True, eq=False)
class Binary(Node):
    operator: Operator

    def size(self, source_sizes: Sequence[int]) -> int:
        require(len(source_sizes) == 2, "it takes two sources")
        return broadcast_size(source_sizes)


@dataclass(frozen=True, eq=False)
class Clip(Node):
    """Either bound may be infinite: ReLU is Clip(0, inf)."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Function(Node):
    """output = the curves applied in order to each element, plus offset."""

    curves: tuple[Curve, ...]
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    reduction: Reduction

    def size(self, source_sizes: Sequence[int]) -> int:
        super().size(source_sizes)
        return 1


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """output[i] = source[indices[i]]: a slice, a permutation or a repetition."""

    indices: NDArray[np.int64]

    def size(self, source_sizes: Sequence[int]) -> int:
        inside = (self.indices >= 0) & (self.indices < super().size(source_sizes))
        require(self.indices.ndim == 1 and inside.all(), "an index is out of range")
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Join(Node):
    def size(self, source_sizes: Sequence[int]) -> int:
        return sum(source_sizes)


@dataclass(frozen=True, eq=False)
class Delay(Node):
    """The source as it was `steps` of its own periods ago, or `initial` before that."""

    steps: int
    initial: Floats

    def size(self, source_sizes: Sequence[int]) -> int:
        require(self.initial.shape == (super().size(source_sizes),), "initial has another size")
        require(0 < self.steps * len(self.initial) <= MAX_WEIGHTS, "its history is out of range")
        return len(self.initial)


@dataclass(frozen=True, eq=False)
class WindowSum(Node):
    """The sum of the source's latest `length` values, this one included. History starts as zero."""

    length: int

    def size(self, source_sizes: Sequence[int]) -> int:
        size = super().size(source_sizes)
        require(0 < self.length * size <= MAX_WEIGHTS, "its history is out of range")
        return size


@dataclass(frozen=True, eq=False)
class Pool(Node):
    """One value for each `factor` values of the source, computed when the last of them is."""

    factor: int
    pooling: Pooling

    def period(self, source_period: int) -> int:
        require(0 < self.factor <= MAX_TENSOR_SIZE, "its factor is out of range")
        return source_period * self.factor


@dataclass(frozen=True, eq=False)
class Hold(Node):
    """The source's latest value in every bin, or `initial` before it has one."""

    initial: Floats

    def size(self, source_sizes: Sequence[int]) -> int:
        require(self.initial.shape == (super().size(source_sizes),), "initial has another size")
        return len(self.initial)

    def period(self, source_period: int) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class State:
    """The tensor `name` is `initial` after reset, and then what `next` was one period earlier."""

    name: str
    next: str
    initial: Floats
    period: int = 1


@dataclass(frozen=True, eq=False)
class Graph:
    """A classifier's output is a Reduce(ARGMAX), perhaps held. Any output has period 1."""

    input: str
    channels: int
    states: tuple[State, ...]
    nodes: tuple[Node, ...]
    output: str

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The size and period of every tensor. Reading it verifies the graph."""
        check_limit("graph nodes", len(self.nodes), MAX_NODES, "Use a smaller model.")
        tensors = {self.input: Tensor(self.channels, 1)}
        for state in self.states:
            well_formed = state.initial.ndim == 1 and state.period > 0
            require(well_formed and state.name not in tensors, f"State {state.name} is malformed.")
            tensors[state.name] = Tensor(len(state.initial), state.period)
        for node in self.nodes:
            tensors |= infer(node, tensors)
        for state in self.states:
            same = tensors.get(state.next) == tensors[state.name]
            require(same, f"State {state.name} and its next value differ in size or period.")
        output = tensors.get(self.output)
        require(output and output.period == 1, "The output must follow the input in every bin.")
        return tensors

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node | State | None]]:
        """What reads each tensor: nodes, states that take it as `next`, and None for the output."""
        readers: dict[str, list[Node | State | None]] = defaultdict(list)
        for node in self.nodes:
            for name in node.sources:
                readers[name].append(node)
        for state in self.states:
            readers[state.next].append(state)
        readers[self.output].append(None)
        return readers

    @property
    def linears(self) -> list[Linear]:
        return [node for node in self.nodes if isinstance(node, Linear)]

    @property
    def delay_lines(self) -> list[list[Delay]]:
        """The delays, in groups that have one source and one initial value."""
        lines = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, Delay):
                lines[node.sources, node.initial.tobytes()].append(node)
        return list(lines.values())


def infer(node: Node, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors that a node adds to those known, or say why it does not fit them."""
    try:
        require(all(name in tensors for name in node.sources), "a source is not defined yet")
        require(not any(name in tensors for name in node.outputs), "its output is defined twice")
        sources = [tensors[name] for name in node.sources]
        periods = {source.period for source in sources} - {TIMELESS}
        require(len(periods) <= 1, "its sources update at different rates")
        size = node.size([source.size for source in sources])
        require(0 < size <= MAX_TENSOR_SIZE, f"its size, {size:,}, is not 1 to {MAX_TENSOR_SIZE:,}")
        tensor = Tensor(size, node.period(max(periods, default=TIMELESS)))
    except MalformedGraph as error:
        raise MalformedGraph(f"Layer {node.layer} cannot be used: {error}.") from None
    return dict.fromkeys(node.outputs, tensor)
