"""A torch module rebuilt from a graph, so that any imported model can be fine-tuned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
import torch
from brevitas.core.function_wrapper import Identity, TensorClampSte
from brevitas.core.quant import IntQuant
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch.nn import functional

from implantc.errors import InputError
from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Graph, Grid, Node, Operator, Reduction, State
from implantc.quantize.calibration import Calibration
from implantc.quantize.weights import Matrix, matrices

SURROGATE_STEEPNESS = 10.0


def _greater(left: Tensor, right: Tensor) -> Tensor:
    """A step forward, and the fast sigmoid's slope 1 / (1 + k |x|)^2 backward."""
    gap = left - right
    smooth = gap / (1 + SURROGATE_STEEPNESS * gap.abs())
    return (gap > 0).to(gap.dtype) + (smooth - smooth.detach())


OPERATORS: dict[Operator, Callable[[Tensor, Tensor], Tensor]] = {
    Operator.ADD: torch.add,
    Operator.SUBTRACT: torch.sub,
    Operator.MULTIPLY: torch.mul,
    Operator.DIVIDE: torch.div,
    Operator.MINIMUM: torch.minimum,
    Operator.MAXIMUM: torch.maximum,
    Operator.GREATER: _greater,
    Operator.EQUAL: lambda left, right: (left == right).to(left.dtype),
}
CURVES: dict[Curve, Callable[[Tensor], Tensor]] = {
    Curve.SIGMOID: torch.sigmoid,
    Curve.TANH: torch.tanh,
    Curve.SOFTPLUS: functional.softplus,
    Curve.ERF: torch.erf,
    Curve.EXP: torch.exp,
    Curve.LOG: torch.log,
    Curve.SQRT: torch.sqrt,
    Curve.ROUND: lambda values: values + (values.round() - values).detach(),
}


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


class TrainableMatrix(nn.Module):
    """Weights and biases as steps away from the originals, in units that suit one learning rate.

    A step of 1 on every weight of a column moves the output about as much for any column, and a
    bias follows its weights so that the output's mean stays put.
    """

    start: Tensor
    unit: Tensor
    mask: Tensor
    mean: Tensor
    step: Tensor

    def __init__(self, matrix: Matrix, grid: Grid | None) -> None:
        super().__init__()
        weight, spread = matrix.weight, np.sqrt(matrix.importance)
        typical = np.sqrt(np.mean(np.square(weight * spread))) or 1.0
        self.grid, self.bias_unit = grid, float(typical * np.sqrt(weight.shape[1]))
        self.register_buffer("start", _tensor(weight))
        self.register_buffer("unit", _tensor(typical / spread))
        self.register_buffer("mask", _tensor(weight != 0))
        self.register_buffer("mean", _tensor(matrix.calibration.operands(matrix.nodes[0]).mean(0)))
        self.register_buffer("step", _tensor(grid.step[:, None] if grid else np.ones(1)))
        self.moved = nn.Parameter(torch.zeros(weight.shape))
        self.bias_moved = nn.Parameter(torch.zeros(len(weight)))
        self.quantizer = IntQuant(
            narrow_range=True,
            signed=True,
            input_view_impl=Identity(),
            tensor_clamp_impl=TensorClampSte(),
        )

    def latent(self) -> Tensor:
        return (self.start + self.unit * self.moved) * self.mask

    def weight(self) -> Tensor:
        if self.grid is None:
            return self.latent()
        zero, bits = self.step.new_zeros(()), self.step.new_tensor(self.grid.bits)
        return self.quantizer(self.step, zero, bits, self.latent())

    def bias(self, node: ir.Linear, weight: Tensor) -> Tensor:
        original = self.start.new_tensor(node.bias)
        if not node.bias.any():
            return original
        return original + self.bias_unit * self.bias_moved + (self.start - weight) @ self.mean


class GraphModule(nn.Module):
    """Maps [batch, bins, channels] to [batch, bins, outputs], or to a classifier's scores.

    Nodes on no feedback loop run on all bins at once, and each loop runs bin by bin.
    """

    def __init__(
        self,
        graph: Graph,
        calibration: Calibration,
        grids: Mapping[str, Grid],
        *,
        classifies: bool,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.graph, self.input_dropout = graph, input_dropout
        self.sources = matrices(graph, calibration)
        self.matrices = [TrainableMatrix(each, grids.get(each.name)) for each in self.sources]
        self.trainable = nn.ModuleList(self.matrices)
        self.stages = _stages(graph)
        self.result = _scores(graph) if classifies else graph.output
        self.first_layers = _first_layers(graph)

    def tuned_graph(self) -> Graph:
        """The graph with the trained weights, not yet rounded."""
        changed = {}
        with torch.no_grad():
            for source, matrix in zip(self.sources, self.matrices, strict=True):
                weight = matrix.latent()
                for node in source.nodes:
                    arrays = (each.double().numpy() for each in (weight, matrix.bias(node, weight)))
                    changed[node.output] = replace(
                        node, **dict(zip(("weight", "bias"), arrays, strict=True))
                    )
        nodes = tuple(changed.get(node.output, node) for node in self.graph.nodes)
        return replace(self.graph, nodes=nodes)

    def forward(self, inputs: Tensor) -> Tensor:
        functions = self._functions(inputs)
        values = {self.graph.input: inputs}
        for stage in self.stages:
            if len(stage) > 1 or isinstance(stage[0], State):
                values |= self._run_loop(stage, functions, values)
            else:
                sources = [values[name] for name in stage[0].sources]
                values[stage[0].output] = self._run_whole(stage[0], sources, functions, inputs)
        period = self.graph.tensors[self.result].period
        result = values[self.result]
        return _held(result, period, inputs.shape[1], result.new_zeros(()))

    def _functions(self, like: Tensor) -> dict[str, Callable[..., Tensor]]:
        """Each stateless node as a function of its sources, with this pass's weights."""
        functions = {node.output: _function(node, like) for node in self.graph.nodes}
        for source, matrix in zip(self.sources, self.matrices, strict=True):
            weight = matrix.weight()
            for node in source.nodes:
                drops = self.training and node.output in self.first_layers
                share = self.input_dropout * drops
                functions[node.output] = _linear(
                    weight, matrix.bias(node, weight), matrix.mean, share
                )
        return functions

    def _run_whole(
        self,
        node: Node,
        sources: list[Tensor],
        functions: Mapping[str, Callable[..., Tensor]],
        inputs: Tensor,
    ) -> Tensor:
        if not isinstance(node, ir.Delay | ir.WindowSum | ir.Pool | ir.Hold):
            return functions[node.output](*sources)
        source, length = sources[0], sources[0].shape[1]
        match node:
            case ir.Delay():
                return _after(source.new_tensor(node.initial), node.steps, source)[:, :length]
            case ir.WindowSum():
                totals = source.cumsum(1)
                return totals - _after(totals.new_zeros(()), node.length, totals)[:, :length]
            case ir.Pool(factor=factor):
                groups = source[:, : length - length % factor].unflatten(1, (-1, factor))
                return groups.sum(2) if node.pooling is ir.Pooling.SUM else groups[:, :, -1]
        period = self.graph.tensors[node.sources[0]].period
        return _held(source, period, inputs.shape[1], source.new_tensor(node.initial))

    def _run_loop(
        self,
        stage: Sequence[Node | State],
        functions: Mapping[str, Callable[..., Tensor]],
        values: Mapping[str, Tensor],
    ) -> dict[str, Tensor]:
        inputs = values[self.graph.input]
        states = [each for each in stage if isinstance(each, State)]
        nodes = [each for each in stage if isinstance(each, Node)]
        steps = inputs.shape[1] // states[0].period
        needed = {name for node in nodes for name in node.sources} | {s.next for s in states}
        outside = {
            name: value.unbind(1) if value.ndim == 3 else [value] * steps
            for name, value in values.items()
            if name in needed
        }
        now = {s.name: inputs.new_tensor(s.initial).expand(len(inputs), -1) for s in states}
        past: list[dict[str, Tensor]] = []
        for step in range(steps):
            now |= {name: series[step] for name, series in outside.items()}
            for node in nodes:
                sources = [now[name] for name in node.sources]
                if isinstance(node, ir.Delay | ir.WindowSum):
                    now[node.output] = _recalled(node, sources[0], past)
                else:
                    now[node.output] = functions[node.output](*sources)
            past.append(now)
            now = {state.name: now[state.next] for state in states}
        names = [state.name for state in states] + [node.output for node in nodes]
        readers = self.graph.readers
        wanted = [n for n in names if n == self.result or any(r not in stage for r in readers[n])]
        return {name: torch.stack([each[name] for each in past], 1) for name in wanted}


def _after(first: Tensor, count: int, series: Tensor) -> Tensor:
    return torch.cat([first.expand(len(series), count, series.shape[2]), series], 1)


def _held(series: Tensor, period: int, bins: int, initial: Tensor) -> Tensor:
    return _after(initial, period - 1, series.repeat_interleave(period, 1))[:, :bins]


def _recalled(
    node: ir.Delay | ir.WindowSum, newest: Tensor, past: list[dict[str, Tensor]]
) -> Tensor:
    source = node.sources[0]
    if isinstance(node, ir.WindowSum):
        return sum((each[source] for each in past[max(0, len(past) + 1 - node.length) :]), newest)
    if len(past) < node.steps:
        return newest.new_tensor(node.initial).expand_as(newest)
    return past[-node.steps][source]


def _joined(*parts: Tensor) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    leading = max((part.shape[:-1] for part in parts), key=len)
    return torch.cat([part.expand(*leading, -1) for part in parts], -1)


def _linear(
    weight: Tensor, bias: Tensor, mean: Tensor | float = 0.0, dropout: float = 0.0
) -> Callable[..., Tensor]:
    def apply(*sources: Tensor) -> Tensor:
        operand = _joined(*sources)
        if dropout:
            operand = functional.dropout(operand - mean, dropout) + mean
        return functional.linear(operand, weight, bias)

    return apply


def _function(node: Node, like: Tensor) -> Callable[..., Tensor]:
    def curves(values: Tensor) -> Tensor:
        assert isinstance(node, ir.Function)
        for curve in node.curves:
            values = CURVES[curve](values)
        return values + node.offset if node.offset else values

    match node:
        case ir.Constant():
            return lambda: like.new_tensor(node.value)
        case ir.Linear(grid=Grid()):  # weights that were trained on a grid stay as they are
            return _linear(like.new_tensor(node.weight), like.new_tensor(node.bias))
        case ir.Binary():
            return OPERATORS[node.operator]
        case ir.Clip():
            return lambda values: values.clamp(node.low, node.high)
        case ir.Function():
            return curves
        case ir.Reduce(reduction=Reduction.SUM):
            return lambda values: values.sum(-1, keepdim=True)
        case ir.Reduce(reduction=Reduction.MAXIMUM):
            return lambda values: values.amax(-1, keepdim=True)
        case ir.Reduce():
            return lambda values: values.argmax(-1, keepdim=True).to(values.dtype)
        case ir.Gather(indices=indices):
            is_run = (np.diff(indices) == 1).all()
            key = slice(indices[0], indices[-1] + 1) if is_run else torch.tensor(indices)
            return lambda values: values[..., key]
    return _joined


def _scores(graph: Graph) -> str:
    """The tensor whose argmax a classifier outputs."""
    node = graph.producers[graph.output]
    while not isinstance(node, ir.Reduce):
        node = graph.producers[node.sources[0]]
    return node.sources[0]


def _first_layers(graph: Graph) -> set[str]:
    """The linear maps that read the input with no other before them."""
    raw = {graph.input} | {node.output for node in graph.nodes if isinstance(node, ir.Constant)}
    for node in graph.nodes:
        if raw.issuperset(node.sources) and not isinstance(node, ir.Linear):
            raw.add(node.output)
    return {node.output for node in graph.linears if raw.issuperset(node.sources)}


def _stages(graph: Graph) -> list[list[Node | State]]:
    """The graph's feedback loops, and its other nodes singly, in an order in which they can run."""
    members: list[Node | State] = [*graph.states, *graph.nodes]
    index = {m.name if isinstance(m, State) else m.output: i for i, m in enumerate(members)}
    edges = [
        (i, index[name])
        for i, member in enumerate(members)
        for name in ((member.next,) if isinstance(member, State) else member.sources)
        if name != graph.input
    ]
    pairs = np.array(edges, dtype=int).reshape(-1, 2).T
    adjacency = coo_array((np.ones(len(edges)), tuple(pairs)), shape=(len(members),) * 2)
    _, labels = connected_components(adjacency, connection="strong")
    stages: dict[int, list[Node | State]] = {}
    for label, member in zip(labels, members, strict=True):
        stages.setdefault(label, []).append(member)
    for stage in stages.values():
        if len(stage) > 1 and any(isinstance(each, ir.Pool | ir.Hold) for each in stage):
            raise InputError(
                "This model has a feedback loop that changes rate, which cannot be fine-tuned. "
                "Compile it with --no-fine-tune."
            )
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(stages, ()))
    for reader, source in edges:
        if labels[reader] != labels[source]:
            order.add(labels[reader], labels[source])
    return [stages[label] for label in order.static_order()]
