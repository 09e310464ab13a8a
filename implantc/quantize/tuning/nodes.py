"""The graph's nodes as differentiable torch functions of [..., size] tensors."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from implantc.ir import graph as ir
from implantc.ir.graph import Curve, Grid, Node, Operator, Reduction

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


def _joined(*parts: Tensor) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    leading = max((part.shape[:-1] for part in parts), key=len)
    return torch.cat([part.expand(*leading, -1) for part in parts], -1)


def linear(
    weight: Tensor, bias: Tensor, mean: Tensor | float = 0.0, dropout: float = 0.0
) -> Callable[..., Tensor]:
    def apply(*sources: Tensor) -> Tensor:
        operand = _joined(*sources)
        if dropout:
            operand = functional.dropout(operand - mean, dropout) + mean
        return functional.linear(operand, weight, bias)

    return apply


def function_of(node: Node, like: Tensor) -> Callable[..., Tensor]:
    """A stateless node as a function of its sources, on the device of `like`."""

    def curves(values: Tensor) -> Tensor:
        assert isinstance(node, ir.Function)
        for curve in node.curves:
            values = CURVES[curve](values)
        return values + node.offset if node.offset else values

    match node:
        case ir.Constant():
            return lambda: like.new_tensor(node.value)
        case ir.Linear(grid=Grid()):  # weights that were trained on a grid stay as they are
            return linear(like.new_tensor(node.weight), like.new_tensor(node.bias))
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


def _after(first: Tensor, count: int, series: Tensor) -> Tensor:
    return torch.cat([first.expand(len(series), count, series.shape[2]), series], 1)


def held(series: Tensor, period: int, bins: int, initial: Tensor) -> Tensor:
    return _after(initial, period - 1, series.repeat_interleave(period, 1))[:, :bins]


def recalled(
    node: ir.Delay | ir.WindowSum, newest: Tensor, past: list[dict[str, Tensor]]
) -> Tensor:
    """One step of a delay or window inside a feedback loop, given the earlier steps' values."""
    source = node.sources[0]
    if isinstance(node, ir.WindowSum):
        return sum((each[source] for each in past[max(0, len(past) + 1 - node.length) :]), newest)
    if len(past) < node.steps:
        return newest.new_tensor(node.initial).expand_as(newest)
    return past[-node.steps][source]


def over_time(node: ir.Temporal, source: Tensor, source_period: int, bins: int) -> Tensor:
    """A temporal node applied to a whole [batch, steps, size] series."""
    length = source.shape[1]
    match node:
        case ir.Delay():
            return _after(source.new_tensor(node.initial), node.steps, source)[:, :length]
        case ir.WindowSum():
            totals = source.cumsum(1)
            return totals - _after(totals.new_zeros(()), node.length, totals)[:, :length]
        case ir.Pool(factor=factor):
            groups = source[:, : length - length % factor].unflatten(1, (length // factor, factor))
            return groups.sum(2) if node.pooling is ir.Pooling.SUM else groups[:, :, -1]
    assert isinstance(node, ir.Hold)
    return held(source, source_period, bins, source.new_tensor(node.initial))
