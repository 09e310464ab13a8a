"""What each supported ONNX operator does, in terms of a tape."""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from implantc.importers import activations
from implantc.importers.problems import Unsupported, bidirectional
from implantc.importers.tracing import algebra, recurrence
from implantc.importers.tracing.tape import Ids, Tape
from implantc.ir.cells import GruVariant
from implantc.ir.graph import Curve


@dataclass(frozen=True)
class Site:
    """One run of a node. Each operand is ids or numbers, or None where it is left out."""

    tape: Tape
    operands: list[Any]
    attributes: dict[str, Any]
    inputs: list[Any]  # as onnxruntime had them
    results: list[Any]

    @property
    def x(self) -> np.ndarray:
        return self.operands[0]

    def operand(self, index: int) -> Any:
        return self.operands[index] if index < len(self.operands) else None

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def setting(self, index: int, name: str) -> Any:
        """What later opsets give as an input and earlier ones as an attribute."""
        given = self.operand(index)
        return self.get(name) if given is None else self.tape.fixed(given, name)

    def each(self, function: Callable[..., str], *parameters: Any) -> Ids:
        return self.tape.elementwise(function, [self.x], *parameters)


def _variadic(function: Callable[..., Ids], site: Site) -> Ids:
    return reduce(partial(function, site.tape), site.operands)


def _gemm(site: Site) -> Ids:
    left = site.x.T if site.get("transA") else site.x
    right = site.operands[1].T if site.get("transB") else site.operands[1]
    tape, addend = site.tape, site.operand(2)
    alpha, beta = site.get("alpha", 1), site.get("beta", 1)
    is_bias = addend is None or (addend.dtype.kind == "f" and addend.size == right.shape[1])
    if is_bias and not tape.varies(right):
        bias = None if addend is None else beta * addend.ravel()
        return algebra.linear(tape, left, alpha * tape.values(right).T, bias)
    product = algebra.multiply(tape, algebra.matmul(tape, left, right), float(alpha))
    if addend is None:
        return product
    return algebra.add(tape, product, algebra.multiply(tape, addend, float(beta)))


def _subscripts(equation: str, *ranks: int) -> list[str]:
    """One character for each axis of the operands and the result. Digits stand for an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(a for a in given if a.isalpha() and given.count(a) == 1))
    terms = given.split(",")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    pairs = zip([*terms, result], [*spans, max(spans)], strict=True)
    return [term.replace("...", string.digits[:span][::-1]) for term, span in pairs]


def _einsum(site: Site) -> Ids:
    """A product of two operands, as matrices whose shared letters are a batch or are summed."""
    if len(site.operands) != 2:
        raise Unsupported("its equation is not a product of two operands", "Use matmul.")
    left, right, result = _subscripts(site.get("equation"), site.x.ndim, site.operands[1].ndim)
    batch, summed = (
        [each for each in left if each in right and (each in result) == kept]
        for kept in (True, False)
    )
    rows, columns = [a for a in left if a not in right], [a for a in right if a not in left]
    made = batch + rows + columns
    if sorted(made) != sorted(result):
        raise Unsupported("its equation sums an axis of one operand alone", "Use matmul and sum.")
    sizes = dict(zip(left + right, site.x.shape + site.operands[1].shape, strict=True))

    def matrices(operand: np.ndarray, letters: str, *groups: list[str]) -> np.ndarray:
        ordered = operand.transpose([letters.index(each) for group in groups for each in group])
        return ordered.reshape([math.prod(sizes[each] for each in group) for group in groups])

    first, second = (
        matrices(site.x, left, batch, rows, summed),
        matrices(site.operands[1], right, batch, summed, columns),
    )
    product = algebra.matmul(site.tape, first, second).reshape([sizes[each] for each in made])
    return product.transpose([made.index(each) for each in result])


def _running_total(site: Site) -> Ids:
    if site.get("exclusive") or site.get("reverse"):
        raise Unsupported("it is an exclusive or reversed sum", "Use a plain cumulative sum.")
    return algebra.running_total(site.tape, site.x, int(site.setting(1, "axis").item()))


def _scaler(site: Site) -> Ids:
    centred = algebra.subtract(site.tape, site.x, np.array(site.get("offset", 0.0)))
    return algebra.multiply(site.tape, centred, np.array(site.get("scale", 1.0)))


def _regressor(site: Site) -> Ids:
    if site.get("post_transform", "NONE") != "NONE":
        raise Unsupported("it transforms its outputs", "Export it with no post_transform.")
    weight = np.reshape(site.get("coefficients"), (site.get("targets", 1), -1))
    return algebra.linear(site.tape, site.x, weight, np.array(site.get("intercepts", 0.0)))


def _normalized_axes(site: Site) -> int:
    return site.x.ndim - site.get("axis", -1) % site.x.ndim


def _cast(site: Site) -> Ids:
    before, after = site.inputs[0].dtype.kind, site.results[0].dtype.kind
    if after == "b" != before:
        return algebra.unequal(site.tape, site.x, 0.0)
    if before == "f" != after:
        raise Unsupported("it casts to an integer", "Export the float model, or use Round.")
    return site.x


def _reduction(function: Callable[..., Ids], site: Site) -> Ids:
    given = site.setting(1, "axes")
    axes = [] if given is None else [int(axis) for axis in np.ravel(given)]
    if not axes and site.get("noop_with_empty_axes"):
        return site.x
    return algebra.along(site.x, axes, partial(function, site.tape))


def _taps(site: Site, kernel: list[int], fill: float = 0.0) -> Ids:
    rank = len(kernel)
    strides, dilations = site.get("strides", [1] * rank), site.get("dilations", [1] * rank)
    pads = site.get("pads", [0] * 2 * rank)
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if (mode := site.get("auto_pad", "")).startswith("SAME"):
        sizes = zip(site.x.shape[2:], site.results[0].shape[2:], strict=True)
        for axis, (before, after) in enumerate(sizes):
            span = (kernel[axis] - 1) * dilations[axis] + 1
            extra = max(0, (after - 1) * strides[axis] + span - before)
            front = extra // 2 if mode == "SAME_UPPER" else extra - extra // 2
            padding[axis] = (front, extra - front)
    if site.get("ceil_mode"):
        raise Unsupported("it pools with ceil_mode", "Set ceil_mode=False.")
    return algebra.taps(site.tape, site.x, kernel, strides, padding, dilations, fill)


def _convolution(site: Site) -> Ids:
    covered = _taps(site, site.operands[1].shape[2:])
    return algebra.convolution(site.tape, covered, site.operands[1], site.operand(2))


def _spatial(function: Callable[..., Ids], site: Site) -> Ids:
    return algebra.along(site.x, range(2, site.x.ndim), partial(function, site.tape))


def _recurrent(site: Site, gates: list[int], steps: dict[str, recurrence.Step]) -> list[np.ndarray]:
    """`gates` lists ONNX's blocks of rows in torch's order, and `steps` goes by the activations."""
    if site.get("direction", "forward") != "forward":
        raise bidirectional()
    chosen = ", ".join(name.decode() for name in site.get("activations", [])) or next(iter(steps))
    options = [name for name in ("clip", "input_forget") if site.get(name)]
    options += ["peepholes"] * bool(site.operand(7) is not None and site.operand(7).any())
    options += [f"the activations {chosen}"] * (chosen not in steps)
    if options:
        raise Unsupported(f"it uses {' and '.join(options)}", "Export a standard cell.")

    tape, units, batch_first = site.tape, site.operands[2].shape[-1], site.get("layout")
    order = np.arange(len(gates) * units).reshape(-1, units)[gates].ravel()
    matrices = [tape.fixed(site.operands[index])[0][order] for index in (1, 2)]
    biases = np.zeros(2 * len(order)) if site.operand(3) is None else tape.fixed(site.operands[3])
    weights = recurrence.Weights(*matrices, *biases.reshape(2, -1)[:, order])
    sequence = site.x.swapaxes(0, 1) if batch_first else site.x
    shape = (sequence.shape[1], units)
    starts = [site.operand(index) for index in ((5, 6) if len(gates) == 4 else (5,))]
    states = [np.zeros(shape) if start is None else start.reshape(shape) for start in starts]
    outputs, *lasts = recurrence.unroll(tape, steps[chosen], weights, sequence, states)
    return [outputs.swapaxes(0, 1) if batch_first else outputs, *lasts]


def _gru(site: Site) -> list[np.ndarray]:
    variant = GruVariant.RESET_AFTER if site.get("linear_before_reset") else GruVariant.RESET_BEFORE
    return _recurrent(site, [1, 0, 2], {"Sigmoid, Tanh": recurrence.gru_step(variant)})


def _lstm(site: Site) -> list[np.ndarray]:
    return _recurrent(site, [0, 2, 3, 1], {"Sigmoid, Tanh, Tanh": recurrence.lstm_step})


def _rnn(site: Site) -> list[np.ndarray]:
    curves = {"Tanh": Curve.TANH, "Sigmoid": Curve.SIGMOID, "Relu": None}
    return _recurrent(site, [0], {name: recurrence.rnn_step(each) for name, each in curves.items()})


def _curve(which: Curve) -> Callable[[Site], Ids]:
    return lambda site: site.each(activations.curve, which)


ARITHMETIC: dict[str, Callable[[Site], Any]] = {
    "Gemm": _gemm,
    "MatMul": lambda site: algebra.matmul(site.tape, *site.operands),
    "Einsum": _einsum,
    "LinearRegressor": _regressor,
    "Scaler": _scaler,
    "CumSum": _running_total,
    "Conv": _convolution,
    "GRU": _gru,
    "LSTM": _lstm,
    "RNN": _rnn,
    "Add": partial(_variadic, algebra.add),
    "Sum": partial(_variadic, algebra.add),
    "Sub": partial(_variadic, algebra.subtract),
    "Mul": partial(_variadic, algebra.multiply),
    "Div": partial(_variadic, algebra.divide),
    "Max": partial(_variadic, algebra.maximum),
    "Min": partial(_variadic, algebra.minimum),
    "Pow": partial(_variadic, algebra.power),
    "Greater": partial(_variadic, algebra.greater),
    "Less": partial(_variadic, algebra.less),
    "GreaterOrEqual": partial(_variadic, algebra.at_least),
    "LessOrEqual": partial(_variadic, algebra.at_most),
    "Equal": partial(_variadic, algebra.equal),
    "And": partial(_variadic, algebra.multiply),
    "Or": partial(_variadic, algebra.maximum),
    "Not": lambda site: algebra.negation(site.tape, site.x),
    "Neg": lambda site: algebra.subtract(site.tape, 0.0, site.x),
    "Reciprocal": lambda site: algebra.divide(site.tape, 1.0, site.x),
    "Where": lambda site: algebra.select(site.tape, *site.operands),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": lambda s: algebra.clamp(s.tape, s.x, s.setting(1, "min"), s.setting(2, "max")),
    "Relu": lambda site: site.each(activations.relu),
    "LeakyRelu": lambda site: site.each(activations.leaky_relu, site.get("alpha", 0.01)),
    "PRelu": lambda site: site.tape.elementwise(activations.prelu, site.operands),
    "Elu": lambda site: site.each(activations.elu, site.get("alpha", 1)),
    "Celu": lambda s: s.each(activations.elu, s.get("alpha", 1), 1, 1 / s.get("alpha", 1)),
    "Selu": lambda s: s.each(activations.elu, s.get("alpha", 1.6732632), s.get("gamma", 1.050701)),
    "Gelu": lambda site: site.each(activations.gelu, site.get("approximate", "none")),
    "Mish": lambda site: site.each(activations.mish),
    "HardSigmoid": lambda s: s.each(
        activations.hard_sigmoid, s.get("alpha", 0.2), s.get("beta", 0.5)
    ),
    "HardSwish": lambda site: site.each(activations.hard_swish),
    "Softsign": lambda site: site.each(activations.softsign),
    "Abs": lambda site: site.each(activations.absolute),
    "Sign": lambda site: site.each(activations.sign),
    "Floor": lambda site: site.each(activations.floor),
    "Ceil": lambda site: site.each(activations.ceiling),
    "Sigmoid": _curve(Curve.SIGMOID),
    "Tanh": _curve(Curve.TANH),
    "Softplus": _curve(Curve.SOFTPLUS),
    "Erf": _curve(Curve.ERF),
    "Exp": _curve(Curve.EXP),
    "Log": _curve(Curve.LOG),
    "Sqrt": _curve(Curve.SQRT),
    "Round": _curve(Curve.ROUND),
    "Softmax": lambda site: algebra.softmax(site.tape, site.x, site.get("axis", -1), False),
    "LogSoftmax": lambda site: algebra.softmax(site.tape, site.x, site.get("axis", -1), True),
    "ArgMax": lambda s: algebra.along(s.x, [s.get("axis", 0)], partial(algebra.argmax, s.tape)),
    "ReduceSum": partial(_reduction, algebra.total),
    "ReduceMean": partial(_reduction, algebra.mean),
    "ReduceMax": partial(_reduction, algebra.largest),
    "ReduceMin": partial(_reduction, algebra.smallest),
    "ReduceL1": partial(_reduction, algebra.absolute_total),
    "ReduceL2": partial(_reduction, algebra.length),
    "AveragePool": lambda site: algebra.mean(site.tape, _taps(site, site.get("kernel_shape"))),
    "MaxPool": lambda s: algebra.largest(s.tape, _taps(s, s.get("kernel_shape"), -math.inf)),
    "GlobalAveragePool": partial(_spatial, algebra.mean),
    "GlobalMaxPool": partial(_spatial, algebra.largest),
    "BatchNormalization": lambda s: algebra.batch_norm(
        s.tape, s.x, s.operands[1:], s.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda s: algebra.group_norm(
        s.tape, s.x, s.x.shape[1], s.operands[1], s.operands[2], s.get("epsilon", 1e-5)
    ),
    "RMSNormalization": lambda s: algebra.rms_norm(
        s.tape, s.x, _normalized_axes(s), s.operands[1], s.get("epsilon", 1e-5)
    ),
    "LayerNormalization": lambda site: algebra.layer_norm(
        site.tape,
        site.x,
        _normalized_axes(site),
        site.operand(1),
        site.operand(2),
        site.get("epsilon", 1e-5),
    ),
}

# Operators that keep their first input's elements in order.
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout")
# Operators that move elements about, with the inputs that hold them (all, if none are listed).
MOVES: dict[str, tuple[int, ...]] = {
    "Concat": (),
    "Expand": (0,),
    "Gather": (0,),
    "GatherElements": (0,),
    "GatherND": (0,),
    "Pad": (0, 2),
    "ScatterElements": (0, 2),
    "ScatterND": (0, 2),
    "Slice": (0,),
    "Split": (0,),
    "Tile": (0,),
    "Transpose": (0,),
}
SHAPE_QUERIES = ("Shape", "Size")
PRODUCTS = ("Gemm", "LinearRegressor", "MatMul", "Einsum", "Conv", "GRU", "LSTM", "RNN")
