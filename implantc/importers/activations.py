"""Element-wise functions, each spelt in the fewest graph nodes. All front ends share them."""

import math

from implantc.ir.graph import Clip, Curve, Operator
from implantc.ir.graph_builder import GraphBuilder


def curve(builder: GraphBuilder, x: str, which: Curve) -> str:
    return builder.function(which, x)


def clip(builder: GraphBuilder, x: str, low: float, high: float) -> str:
    inner = builder.producers.get(x)
    if isinstance(inner, Clip) and max(low, inner.low) <= min(high, inner.high):
        x, low, high = inner.sources[0], max(low, inner.low), min(high, inner.high)
    return builder.clip(x, low, high, "relu" if (low, high) == (0, math.inf) else "clipped")


def relu(builder: GraphBuilder, x: str) -> str:
    return clip(builder, x, 0, math.inf)


def leaky_relu(builder: GraphBuilder, x: str, slope: float) -> str:
    larger_or_smaller = Operator.MAXIMUM if slope <= 1 else Operator.MINIMUM
    return builder.binary(larger_or_smaller, x, builder.multiply(x, slope, "leak"), "leaky_relu")


def prelu(builder: GraphBuilder, x: str, slopes: str) -> str:
    leak = builder.multiply(builder.clip(x, -math.inf, 0, "negative"), slopes, "leak")
    return builder.add(relu(builder, x), leak, "prelu")


def absolute(builder: GraphBuilder, x: str) -> str:
    return builder.binary(Operator.MAXIMUM, x, builder.subtract(0.0, x, "negated"), "absolute")


def sign(builder: GraphBuilder, x: str) -> str:
    return builder.subtract(builder.greater(x, 0.0), builder.greater(0.0, x), "sign")


def _times(builder: GraphBuilder, x: str, factor: float) -> str:
    return x if factor == 1 else builder.multiply(x, factor, "scaled")


def elu(builder: GraphBuilder, x: str, alpha: float, scale: float = 1, rate: float = 1) -> str:
    """scale (max(x, 0) + alpha (exp(rate min(x, 0)) - 1)), which covers SELU and CELU too."""
    negative = _times(builder, builder.clip(x, -math.inf, 0, "negative"), rate)
    tail = builder.subtract(builder.function(Curve.EXP, negative), 1.0, "tail")
    return _times(
        builder, builder.add(relu(builder, x), _times(builder, tail, alpha), "elu"), scale
    )


def softplus(builder: GraphBuilder, x: str, sharpness: float = 1) -> str:
    soft = builder.function(Curve.SOFTPLUS, _times(builder, x, sharpness))
    return _times(builder, soft, 1 / sharpness)


def log_sigmoid(builder: GraphBuilder, x: str) -> str:
    return builder.subtract(x, builder.function(Curve.SOFTPLUS, x), "log_sigmoid")


def log_add_exp(builder: GraphBuilder, x: str, y: str) -> str:
    return builder.add(x, softplus(builder, builder.subtract(y, x)), "log_add_exp")


def log_one_plus(builder: GraphBuilder, x: str) -> str:
    return builder.function(Curve.LOG, builder.add(x, 1.0))


def logarithm(builder: GraphBuilder, x: str, base: float) -> str:
    return _times(builder, builder.function(Curve.LOG, x), 1 / math.log(base))


def exp_minus_one(builder: GraphBuilder, x: str) -> str:
    return builder.subtract(builder.function(Curve.EXP, x), 1.0)


def hard_shrink(builder: GraphBuilder, x: str, bound: float) -> str:
    return builder.multiply(x, builder.greater(absolute(builder, x), bound), "hard_shrink")


def silu(builder: GraphBuilder, x: str) -> str:
    return builder.multiply(x, builder.function(Curve.SIGMOID, x), "silu")


def mish(builder: GraphBuilder, x: str) -> str:
    gate = builder.function(Curve.TANH, builder.function(Curve.SOFTPLUS, x))
    return builder.multiply(x, gate, "mish")


def gelu(builder: GraphBuilder, x: str, approximate: str = "none") -> str:
    if approximate == "tanh":  # (1 + tanh(z)) / 2 = sigmoid(2 z)
        slope = 2 * math.sqrt(2 / math.pi)
        bend = builder.multiply(builder.multiply(x, x, "square"), 0.044715 * slope, "bend")
        drive = builder.multiply(x, builder.add(bend, slope, "slope"), "drive")
        return builder.multiply(x, builder.function(Curve.SIGMOID, drive), "gelu")
    error_function = builder.function(Curve.ERF, _times(builder, x, math.sqrt(0.5)))
    gate = _times(builder, builder.add(error_function, 1.0, "gate"), 0.5)
    return builder.multiply(x, gate, "gelu")


def hard_sigmoid(builder: GraphBuilder, x: str, slope: float = 1 / 6, offset: float = 0.5) -> str:
    return builder.clip(builder.add(_times(builder, x, slope), offset), 0, 1, "hard_sigmoid")


def hard_swish(builder: GraphBuilder, x: str) -> str:
    return builder.multiply(x, hard_sigmoid(builder, x), "hard_swish")


def softsign(builder: GraphBuilder, x: str) -> str:
    return builder.binary(Operator.DIVIDE, x, builder.add(absolute(builder, x), 1.0), "softsign")


def floor(builder: GraphBuilder, x: str) -> str:
    nearest = builder.function(Curve.ROUND, x)
    return builder.subtract(nearest, builder.greater(nearest, x, "rounded_up"), "floor")


def ceiling(builder: GraphBuilder, x: str) -> str:
    nearest = builder.function(Curve.ROUND, x)
    return builder.add(nearest, builder.greater(x, nearest, "rounded_down"), "ceiling")


def truncation(builder: GraphBuilder, x: str) -> str:
    """Round toward zero."""
    if_negative = builder.clip(ceiling(builder, x), -math.inf, 0, "negative")
    return builder.binary(Operator.MAXIMUM, floor(builder, x), if_negative, "truncated")


def power(builder: GraphBuilder, x: str, exponent: float) -> str:
    """For an exponent in POWERS."""
    if exponent < 0:
        return builder.binary(Operator.DIVIDE, 1.0, power(builder, x, -exponent), "reciprocal")
    if exponent == 0.5:
        return builder.function(Curve.SQRT, x)
    return x if exponent == 1 else builder.multiply(power(builder, x, exponent - 1), x, "power")


POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3, 4)
