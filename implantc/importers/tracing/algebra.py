"""Element-wise arithmetic and reductions written onto a tape, as torch and ONNX share them."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import permutations

import numpy as np

from implantc.importers import activations, operations
from implantc.importers.problems import Obstacle, Unsupported
from implantc.importers.tracing.forms import STEP_FORM
from implantc.importers.tracing.tape import (
    Ids,
    Operand,
    Tape,
    is_ids,
)
from implantc.ir.graph import Curve, Floats, Operator, Reduction

ARITHMETIC: dict[Operator, np.ufunc] = {
    Operator.ADD: np.add,
    Operator.SUBTRACT: np.subtract,
    Operator.MULTIPLY: np.multiply,
    Operator.DIVIDE: np.divide,
    Operator.MINIMUM: np.minimum,
    Operator.MAXIMUM: np.maximum,
    Operator.GREATER: np.greater,
    Operator.EQUAL: np.equal,
}

SCAN_DEPTH = 3  # operations from a cumulative sum to its exponential, as in exp(b - sum)


def binary(tape: Tape, operator: Operator, left: Operand, right: Operand) -> Ids:
    result = tape.elementwise(operations.binary, (left, right), operator)
    with np.errstate(all="ignore"):
        tape.observe(result, ARITHMETIC[operator](tape.values(left), tape.values(right)))
    return result


def add(tape: Tape, left: Operand, right: Operand) -> Ids:
    """Here and in `subtract`, the terms of a surrogate gradient cancel: (spike - soft) + soft."""
    for difference, term in ((left, right), (right, left)):
        if (parts := made_by(tape, difference, Operator.SUBTRACT)) and _is(parts[1], term):
            return parts[0]
    return binary(tape, Operator.ADD, left, right)


def subtract(tape: Tape, left: Operand, right: Operand) -> Ids:
    if _is(left, right):
        return tape.ids(np.zeros(np.shape(left)))
    parts = made_by(tape, left, Operator.ADD)
    for kept, cancelled in permutations(parts, 2):
        if _is(cancelled, right):
            return kept
    return binary(tape, Operator.SUBTRACT, left, right)


def _is(first: Operand, second: Operand) -> bool:
    return is_ids(first) and is_ids(second) and np.array_equal(first, second)


def made_by(tape: Tape, operand: Operand, operator: Operator) -> list[Ids]:
    """The two operands that gave this one, if one use of the operator did."""
    ids = np.asarray(operand)
    makers = np.unique(tape.elements["call"][ids] if is_ids(operand) else [])
    if len(makers) != 1 or makers[0] < 0:
        return []
    call = tape.calls[makers[0]]
    if call.operation is not operations.binary or call.parameters[0] is not operator:
        return []
    return [column[ids - call.start, 0] for column in call.operands]


def multiply(tape: Tape, left: Operand, right: Operand) -> Ids:
    return binary(tape, Operator.MULTIPLY, left, right)


def divide(tape: Tape, left: Operand, right: Operand) -> Ids:
    """A constant divisor is recorded as one too: it may be a running deviation at reset."""
    if tape.varies(right):
        _require_positive(tape, right)
    return binary(tape, Operator.DIVIDE, left, right)


def whole_quotient(tape: Tape, left: Operand, right: Operand, rounding: Callable[..., str]) -> Ids:
    return tape.elementwise(rounding, [divide(tape, left, right)])


def remainder(tape: Tape, left: Operand, right: Operand, rounding: Callable[..., str]) -> Ids:
    """With the divisor's sign for `activations.floor`, and the dividend's for `truncation`."""
    return subtract(tape, left, multiply(tape, whole_quotient(tape, left, right, rounding), right))


def _require_positive(tape: Tape, divisor: Operand) -> None:
    if (tape.values(divisor) <= 0).any():
        raise Unsupported(
            "it divides by a value that can be zero or negative", "Keep the divisor positive."
        )


def maximum(tape: Tape, left: Operand, right: Operand) -> Ids:
    return binary(tape, Operator.MAXIMUM, left, right)


def minimum(tape: Tape, left: Operand, right: Operand) -> Ids:
    return binary(tape, Operator.MINIMUM, left, right)


def greater(tape: Tape, left: Operand, right: Operand) -> Ids:
    return binary(tape, Operator.GREATER, left, right)


def less(tape: Tape, left: Operand, right: Operand) -> Ids:
    return greater(tape, right, left)


def equal(tape: Tape, left: Operand, right: Operand) -> Ids:
    return binary(tape, Operator.EQUAL, left, right)


def negation(tape: Tape, truth: Operand) -> Ids:
    return subtract(tape, 1.0, truth)


def at_least(tape: Tape, left: Operand, right: Operand) -> Ids:
    return negation(tape, less(tape, left, right))


def at_most(tape: Tape, left: Operand, right: Operand) -> Ids:
    return negation(tape, greater(tape, left, right))


def unequal(tape: Tape, left: Operand, right: Operand) -> Ids:
    return negation(tape, equal(tape, left, right))


def select(tape: Tape, condition: Operand, chosen: Operand, otherwise: Operand) -> Ids:
    if not tape.varies(condition) and (tape.varies(chosen) or tape.varies(otherwise)):
        known = tape.values(condition) != 0
        if not is_ids(condition) or known.any() != known.all():  # a mask, not a state at reset
            return np.where(known, tape.ids(chosen), tape.ids(otherwise))
    return tape.elementwise(operations.select, (condition, chosen, otherwise))


def clamp(tape: Tape, x: Operand, low: Operand | None, high: Operand | None) -> Ids:
    bounds = [-math.inf if low is None else low, math.inf if high is None else high]
    if all(np.size(bound) == 1 and not tape.varies(bound) for bound in bounds):
        return tape.elementwise(activations.clip, [x], *(tape.values(b).item() for b in bounds))
    x = x if low is None else maximum(tape, x, low)
    return tape.ids(x) if high is None else minimum(tape, x, high)


def curve(tape: Tape, x: Operand, which: Curve) -> Ids:
    return tape.elementwise(activations.curve, [x], which)


def power(tape: Tape, x: Operand, exponent: Operand) -> Ids:
    if tape.varies(exponent) and not tape.varies(x) and (tape.values(x) > 0).all():
        return exponential(tape, multiply(tape, exponent, np.log(tape.values(x))))
    exponents = np.unique(tape.fixed(exponent, "exponents"))
    if len(exponents) != 1 or exponents[0] not in activations.POWERS:
        raise Unsupported(
            f"it raises to the power {exponents[0]:g}", "Write it as exp(p * log(x)) instead."
        )
    if exponents[0] < 0:
        _require_positive(tape, x)
    return tape.elementwise(activations.power, [x], float(exponents[0]))


def along(x: np.ndarray, axes: Sequence[int] | None, function: Callable[[np.ndarray], Ids]) -> Ids:
    """Apply a function of the last axis to `axes` (all, if none), merged into one.

    Each vector keeps its size or becomes one element. The axes are kept either way.
    """
    axes = sorted(axis % x.ndim for axis in axes or range(x.ndim))
    last = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, last)
    leading = moved.shape[: -len(axes)]
    result = function(moved.reshape(*leading, -1))
    shape = moved.shape if result.size == x.size else leading + (1,) * len(axes)
    return np.moveaxis(result.reshape(shape), last, axes)


def total(tape: Tape, x: np.ndarray) -> Ids:
    return _fold(tape, x, Reduction.SUM, np.sum)


def running_total(tape: Tape, x: np.ndarray, axis: int) -> Ids:
    totals: list[Ids] = []
    for term in np.moveaxis(x, axis, 0):
        totals.append(add(tape, totals[-1] if totals else 0.0, term))
    if np.ptp(tape.elements["newest"][[each.flat[0] for each in totals]]):
        tape.running_totals.add(len(tape.calls) - 1)
    return np.stack(totals, axis)


def exponential(tape: Tape, x: Operand) -> Ids:
    """A scan written as exp(cumsum(log decay)) has terms that soon leave any number format."""
    sources = np.asarray(x).ravel() if tape.running_totals and is_ids(x) else np.zeros(0, np.int64)
    for _ in range(SCAN_DEPTH):
        makers = set(tape.elements["call"][sources].tolist()) - {-1}
        if makers & tape.running_totals:
            reason = "it takes the exponential of a sum over all bins, which has no bound"
            remedy = f"If that is a recurrence in parallel form, {STEP_FORM}."
            tape.endless.append(Obstacle(tape.layer, reason, remedy))
            break
        calls = (tape.calls[each] for each in makers)
        read = [ids for c in calls if c.operation is operations.binary for ids in c.operands]
        sources = np.concatenate([sources[:0], *read], axis=None)
    return curve(tape, x, Curve.EXP)


def largest(tape: Tape, x: np.ndarray) -> Ids:
    return _fold(tape, x, Reduction.MAXIMUM, np.max)


def smallest(tape: Tape, x: np.ndarray) -> Ids:
    return subtract(tape, 0.0, largest(tape, subtract(tape, 0.0, x)))


def mean(tape: Tape, x: np.ndarray) -> Ids:
    return multiply(tape, total(tape, x), 1 / x.shape[-1])


def product(tape: Tape, x: np.ndarray) -> Ids:
    return reduce(partial(multiply, tape), np.moveaxis(tape.ids(x), -1, 0))


def energy(tape: Tape, x: np.ndarray) -> Ids:
    return total(tape, multiply(tape, x, x))


def length(tape: Tape, x: np.ndarray) -> Ids:
    return power(tape, energy(tape, x), 0.5)


def log_sum_exp(tape: Tape, x: np.ndarray) -> Ids:
    top = largest(tape, x)
    odds = curve(tape, subtract(tape, x, top[..., None]), Curve.EXP)
    return add(tape, top, curve(tape, total(tape, odds), Curve.LOG))


def absolute_total(tape: Tape, x: np.ndarray) -> Ids:
    return total(tape, tape.elementwise(activations.absolute, [x]))


def _fold(tape: Tape, x: np.ndarray, reduction: Reduction, function: Callable) -> Ids:
    if x.shape[-1] == 1:
        return tape.ids(x)[..., 0]
    result = tape.fold(x, reduction)
    tape.observe(result, function(tape.values(x), axis=-1))
    return result


def argmax(tape: Tape, x: np.ndarray) -> Ids:
    return tape.vectors(operations.argmax, [x], [1])[0]


def rounded_to_levels(tape: Tape, x: np.ndarray, step: Floats, low: Floats, high: Floats) -> Ids:
    """The nearest multiple of `step` from `low` to `high` steps, as fake quantization gives."""
    levels = curve(tape, divide(tape, x, step), Curve.ROUND)
    return multiply(tape, clamp(tape, levels, low, high), step)
