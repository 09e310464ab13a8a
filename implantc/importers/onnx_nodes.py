"""Writes ONNX nodes onto a tape."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from implantc.importers import activations, algebra, operations
from implantc.importers.problems import Unsupported, bidirectional
from implantc.importers.tape import Ids, Tape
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
    tape, addend, alpha, beta = (
        site.tape,
        site.operand(2),
        site.get("alpha", 1),
        site.get("beta", 1),
    )
    is_bias = addend is None or (addend.dtype.kind == "f" and addend.size == right.shape[1])
    if is_bias and not tape.varies(right):
        bias = None if addend is None else beta * addend.ravel()
        return algebra.linear(tape, left, alpha * tape.values(right).T, bias)
    product = algebra.multiply(tape, algebra.matmul(tape, left, right), float(alpha))
    if addend is None:
        return product
    return algebra.add(tape, product, algebra.multiply(tape, addend, float(beta)))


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


def _recurrent(
    gates: list[int], defaults: list[str], step: Callable[..., Any], site: Site
) -> list[Ids]:
    """Run a GRU, LSTM or RNN node. `gates` lists ONNX's blocks of rows in the order of our cells."""
    if site.get("direction", "forward") != "forward":
        raise bidirectional()
    chosen = [name.decode() for name in site.get("activations", [])][: len(defaults)] or defaults
    options = [name for name in ("clip", "input_forget") if site.get(name)]
    options += ["peepholes"] * (site.operand(7) is not None)
    if chosen != defaults and not (len(gates) == 1 and chosen[0] in SIMPLE_CELLS):
        options.append(f"the activations {', '.join(chosen)}")
    if options:
        raise Unsupported(f"it uses {' and '.join(options)}", "Export a standard cell.")

    tape, units, batch_first = site.tape, site.operands[2].shape[-1], site.get("layout")
    order = np.arange(len(gates) * units).reshape(-1, units)[gates].ravel()
    weights = [tape.fixed(site.operands[index])[0][order] for index in (1, 2)]
    given = np.zeros(2 * len(order)) if site.operand(3) is None else tape.fixed(site.operands[3])
    biases = [half[order] for half in given.reshape(2, -1)]
    sequence = site.x.swapaxes(0, 1) if batch_first else site.x
    shape = (sequence.shape[1], units)
    starts = [site.operand(index) for index in ((5, 6) if len(gates) == 4 else (5,))]
    states = [np.zeros(shape) if start is None else start.reshape(shape) for start in starts]
    outputs = []
    for x in sequence:
        states = step(site, [x, *states], weights, biases, chosen[0])
        outputs.append(states[0])
    return [np.stack(outputs, axis=1 if batch_first else 0), *states]


def _gru_step(site: Site, sources: list, weights: list, biases: list, _: str) -> list[Ids]:
    after = site.get("linear_before_reset")
    variant = GruVariant.RESET_AFTER if after else GruVariant.RESET_BEFORE
    fields = (variant, weights[0], biases[0], weights[1], biases[1])
    return site.tape.vectors(operations.gru, sources, [weights[1].shape[1]], *fields)


def _lstm_step(site: Site, sources: list, weights: list, biases: list, _: str) -> list[Ids]:
    widths = [weights[1].shape[1]] * 2
    return site.tape.vectors(operations.lstm, sources, widths, *weights, sum(biases))


def _rnn_step(site: Site, sources: list, weights: list, biases: list, activation: str) -> list[Ids]:
    tape = site.tape
    from_input = algebra.linear(tape, sources[0], weights[0], sum(biases))
    drive = algebra.add(tape, from_input, algebra.linear(tape, sources[1], weights[1]))
    return [ARITHMETIC[activation](Site(tape, [drive], {}, [], []))]


def _curve(which: Curve) -> Callable[[Site], Ids]:
    return lambda site: site.each(activations.curve, which)


SIMPLE_CELLS = ("Tanh", "Relu", "Sigmoid")

ARITHMETIC: dict[str, Callable[[Site], Any]] = {
    "Gemm": _gemm,
    "MatMul": lambda site: algebra.matmul(site.tape, *site.operands),
    "Conv": _convolution,
    "GRU": partial(_recurrent, [1, 0, 2], ["Sigmoid", "Tanh"], _gru_step),
    "LSTM": partial(_recurrent, [0, 2, 3, 1], ["Sigmoid", "Tanh", "Tanh"], _lstm_step),
    "RNN": partial(_recurrent, [0], ["Tanh"], _rnn_step),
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
    "ReduceL2": partial(_reduction, algebra.length),
    "AveragePool": lambda site: algebra.mean(site.tape, _taps(site, site.get("kernel_shape"))),
    "MaxPool": lambda s: algebra.largest(s.tape, _taps(s, s.get("kernel_shape"), -math.inf)),
    "GlobalAveragePool": partial(_spatial, algebra.mean),
    "GlobalMaxPool": partial(_spatial, algebra.largest),
    "BatchNormalization": lambda s: algebra.batch_norm(s.tape, *s.operands, s.get("epsilon", 1e-5)),
    "LayerNormalization": lambda site: algebra.layer_norm(
        site.tape,
        site.x,
        site.x.ndim - site.get("axis", -1) % site.x.ndim,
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
    "GatherND": (0,),
    "Pad": (0, 2),
    "ScatterND": (0, 2),
    "Slice": (0,),
    "Split": (0,),
    "Tile": (0,),
    "Transpose": (0,),
}
SHAPE_QUERIES = ("Shape", "Size")


def unknown_operator(node: onnx.NodeProto) -> Unsupported:
    if node.op_type in ("Loop", "Scan", "If"):
        return Unsupported(f"it is a {node.op_type} node", "Export one time step by tracing.")
    return Unsupported(f"the operator {node.op_type} is not supported")


def layer_name(node: onnx.NodeProto, stored: Mapping[str, np.ndarray]) -> str:
    """Prefer the module's name, which exporters leave in the names of weights and of nodes."""
    owners = [name.rpartition(".")[0] for name in node.input if name in stored]
    scope = ".".join(node.name.strip("/").split("/")[:-1])
    return next(filter(None, [*owners, scope, node.name, *node.output]), node.op_type)


class NodeTracer:
    def __init__(self, model: onnx.ModelProto, stored: Mapping[str, np.ndarray]) -> None:
        self.opsets = {each.domain: each.version for each in model.opset_import}
        self.stored = stored
        self.nodes = [(node, layer_name(node, stored)) for node in model.graph.node]
        self.evaluators: dict[str, Any] = {}

    def trace(self, tape: Tape, values: dict[str, Any], ids: dict[str, Ids]) -> dict[str, Ids]:
        """Add the ids of all that follows from `ids`. The rest is constant, and is in `values`."""
        values = {**self.stored, **values}
        for node, layer in self.nodes:
            traced = [ids[name] for name in _reads(node) if name in ids]
            if not traced or node.op_type in SHAPE_QUERIES:
                continue
            tape.layer = layer
            results = [values.get(name) for name in node.output]
            try:
                made = self._trace_node(tape, node, values, ids)
            except Unsupported as problem:
                if not (varying := [each for each in traced if tape.varies(each)]):
                    continue
                made = tape.refuse(problem, varying[0], [np.shape(each) for each in results])
            for name, result, each in zip(node.output, results, made, strict=False):
                if name and isinstance(result, np.ndarray):
                    ids[name] = tape.ids(each).reshape(result.shape)
                    tape.observe(ids[name], result)
        return ids

    def _trace_node(
        self, tape: Tape, node: onnx.NodeProto, values: dict[str, Any], ids: dict[str, Ids]
    ) -> list[Ids]:
        if node.op_type not in (*ARITHMETIC, *RESHAPES, *MOVES) or node.domain not in (
            "",
            "ai.onnx",
        ):
            raise unknown_operator(node)
        inputs = [values.get(name) for name in node.input]
        operands = [
            ids.get(name) if name in ids or value is None else np.asarray(value, float)
            for name, value in zip(node.input, inputs, strict=True)
        ]
        if node.op_type in RESHAPES:
            return operands[:1]
        if node.op_type in MOVES:
            return self._move(tape, node, operands, inputs)
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        results = [values.get(name) for name in node.output]
        made = ARITHMETIC[node.op_type](Site(tape, operands, attributes, inputs, results))
        return made if isinstance(made, list) else [made]

    def _move(self, tape: Tape, node: onnx.NodeProto, operands: list, inputs: list) -> list[Ids]:
        """Run the node itself on the ids."""
        from onnx.reference import ReferenceEvaluator

        feed = {}
        for index, name in enumerate(node.input):
            if name and index in (MOVES[node.op_type] or [index]):
                feed[name] = tape.ids(operands[index])
            elif name:
                tape.fixed(operands[index], "indices")
                feed[name] = inputs[index]
        if node.output[0] not in self.evaluators:
            self.evaluators[node.output[0]] = ReferenceEvaluator(node, opsets=self.opsets)
        return self.evaluators[node.output[0]].run(None, feed)


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and those of any graphs inside it."""
    inner = (child for attribute in node.attribute for child in attribute.g.node)
    return [*node.input, *(name for child in inner for name in _reads(child))]
