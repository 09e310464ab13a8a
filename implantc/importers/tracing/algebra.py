"""Tensor operations written onto a tape, in the form that torch and ONNX have in common."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import permutations
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from implantc.importers import activations, operations
from implantc.importers.problems import Obstacle, Unsupported
from implantc.importers.tracing.forms import STEP_FORM
from implantc.importers.tracing.tape import (
    TRACED_WINDOWS,
    Ids,
    Operand,
    Tape,
    check_elements,
    is_ids,
)
from implantc.ir.graph import Curve, Floats, Grid, Operator, Reduction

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

# A score this low is masked out: beside any other its share of a softmax is zero.
MASKED = -1e4
SCAN_DEPTH = 3  # operations from a cumulative sum to its exponential, as in exp(b - sum)

Padding = Sequence[tuple[int, int]]  # before and after, for each axis that a kernel slides along


def binary(tape: Tape, operator: Operator, left: Operand, right: Operand) -> Ids:
    result = tape.elementwise(operations.binary, (left, right), operator)
    with np.errstate(all="ignore"):
        tape.observe(result, ARITHMETIC[operator](tape.values(left), tape.values(right)))
    return result


def add(tape: Tape, left: Operand, right: Operand) -> Ids:
    """Here and in `subtract`, the terms of a surrogate gradient cancel: (spike - soft) + soft."""
    for difference, term in ((left, right), (right, left)):
        if (parts := _made_by(tape, difference, Operator.SUBTRACT)) and _is(parts[1], term):
            return parts[0]
    return binary(tape, Operator.ADD, left, right)


def subtract(tape: Tape, left: Operand, right: Operand) -> Ids:
    if _is(left, right):
        return tape.ids(np.zeros(np.shape(left)))
    parts = _made_by(tape, left, Operator.ADD)
    for kept, cancelled in permutations(parts, 2):
        if _is(cancelled, right):
            return kept
    return binary(tape, Operator.SUBTRACT, left, right)


def _is(first: Operand, second: Operand) -> bool:
    return is_ids(first) and is_ids(second) and np.array_equal(first, second)


def _made_by(tape: Tape, operand: Operand, operator: Operator) -> list[Ids]:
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


def linear(
    tape: Tape, x: Operand, weight: Operand, bias: Operand | None = None, grid: Grid | None = None
) -> Ids:
    """x @ weight.T + bias, for a weight of [outputs, inputs]."""
    matrix = tape.fixed(weight)
    offsets = np.broadcast_to(0.0 if bias is None else tape.fixed(bias, "biases"), len(matrix))
    if parts := _with_positions(tape, x):
        # W (x + p) = W x + W p, and W x is then computed once for a bin, not once in each window.
        return add(tape, linear(tape, parts[0], matrix, offsets, grid), parts[1] @ matrix.T)
    (result,) = tape.vectors(operations.linear, [x], [len(matrix)], matrix, offsets, grid)
    tape.observe(result, tape.values(x) @ matrix.T + offsets)
    return result


def _with_positions(tape: Tape, x: Operand) -> tuple[Ids, Floats] | None:
    """The two terms of a sum of bins and a positional encoding, which differs from row to row."""
    if np.ndim(x) < 2 or math.prod(np.shape(x)[:-1]) < 2:
        return None
    for bins, positions in permutations(_made_by(tape, x, Operator.ADD), 2):
        if tape.varying(bins).all() and not tape.varies(positions):
            rows = tape.values(positions).reshape(-1, positions.shape[-1])
            return (bins, rows.reshape(positions.shape)) if (rows != rows[0]).any() else None
    return None


def matmul(tape: Tape, left: np.ndarray, right: np.ndarray) -> Ids:
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = batch + left.shape[-2:-1] + right.shape[-1:] * (right.ndim > 1)
    left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    if tape.varies(left) and tape.varies(right):
        if 1 not in (left.shape[-2], right.shape[-1]):  # one vector is only a weighted sum
            return _weighted_sums(tape, left, right).reshape(shape)
        terms = multiply(tape, left[..., None, :], right.mT[..., None, :, :])
        return total(tape, terms).reshape(shape)
    # At reset neither varies, and the state is the one that is a single vector.
    if tape.varies(right) or (not tape.varies(left) and right.shape[-1] == 1 < left.shape[-2]):
        return _times_matrices(tape, right.mT, left).mT.reshape(shape)
    return _times_matrices(tape, left, right.mT).reshape(shape)


def _weighted_sums(tape: Tape, left: Ids, right: Ids) -> Ids:
    """A product of matrices that both vary. Row i of every head is one operation.

    A row that no output needs, as when only the last bin of a window is read, then costs nothing.
    """
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (
        np.broadcast_to(each, batch + each.shape[-2:]).reshape(-1, *each.shape[-2:])
        for each in (left, right)
    )
    _, rows, terms = left.shape
    check_elements(TRACED_WINDOWS * rows * right.size)  # the tape keeps each row's operands
    newest = tape.elements["newest"][right]
    tape.attends = True
    if np.ptp(newest.max(axis=1), axis=-1).any():
        reason = "its attention covers the whole sequence, which firmware cannot keep"
        remedy = "Give the number of bins that it was trained on as --window-bins."
        tape.endless.append(Obstacle(tape.layer, reason, remedy))
    sums = np.empty((len(left), rows, right.shape[-1]), np.int64)
    # Heads that read different bins are members of a batch, and must not seem to read each other's.
    latest = newest.max(axis=(1, 2))
    for heads in latest == np.unique(latest)[:, None]:
        weights, matrix = left[heads].transpose(1, 2, 0), right[heads].swapaxes(0, 1)
        operands = [weights.reshape(rows, -1), matrix.ravel()]
        (made,) = tape.vectors(operations.weighted_sum, operands, [matrix[0].size], terms)
        sums[heads] = made.reshape(rows, *matrix.shape[1:]).swapaxes(0, 1)
    return sums


def _times_matrices(tape: Tape, x: np.ndarray, weights: np.ndarray) -> Ids:
    batch = np.broadcast_shapes(x.shape[:-2], weights.shape[:-2])
    x = np.broadcast_to(x, batch + x.shape[-2:])
    if math.prod(weights.shape[:-2]) == 1:
        return linear(tape, x, weights.reshape(weights.shape[-2:]))
    weights = np.broadcast_to(weights, batch + weights.shape[-2:])
    products = [linear(tape, x[index], weights[index]) for index in np.ndindex(batch)]
    return np.reshape(products, batch + products[0].shape)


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


def softmax(tape: Tape, x: np.ndarray, axis: int, logarithm: bool) -> Ids:
    """Scores that a mask rules out are left out, as no fixed-point number could hold them."""

    def over_last_axis(scores: np.ndarray) -> Ids:
        ids = tape.ids(scores)
        masked = np.zeros(ids.shape, bool)
        for term in (ids, *_made_by(tape, ids, Operator.ADD)):
            masked |= ~tape.varying(term) & (tape.values(term) <= MASKED)
        if not logarithm and (masked.any() or (tape.attends and ids.ndim > 2)):
            return _softmax_of_rows(tape, ids, ~masked | masked.all(axis=-1, keepdims=True))
        return tape.vectors(operations.softmax, [ids], ids.shape[-1:], logarithm)[0]

    return along(x, [axis], over_last_axis)


def _softmax_of_rows(tape: Tape, scores: Ids, kept: np.ndarray) -> Ids:
    """All rows in the same few nodes, so that attention needs one table of exp and not hundreds."""

    def placed(ids: Ids, fill: float) -> Ids:
        whole = np.full(kept.shape, tape.ids(fill))
        whole[kept] = ids
        return whole

    def for_each(of_row: Ids) -> Ids:
        return np.broadcast_to(of_row[..., None], kept.shape)[kept]

    joined = multiply(tape, scores[kept], 1.0)  # one vector, from which the maximum takes columns
    margins = subtract(tape, joined, for_each(largest(tape, placed(joined, -math.inf))))
    odds = curve(tape, margins, Curve.EXP)
    tape.observe(odds, np.exp(tape.values(margins)))
    totals = for_each(total(tape, placed(odds, 0.0)))
    return placed(binary(tape, Operator.DIVIDE, odds, totals), 0.0)


def layer_norm(
    tape: Tape, x: np.ndarray, axes: int, gain: Operand | None, offset: Operand | None, eps: float
) -> Ids:
    """Normalize over the last `axes` axes."""
    shape = x.shape[-axes:]
    gains = np.broadcast_to(1.0 if gain is None else tape.fixed(gain), shape).ravel()
    offsets = np.broadcast_to(0.0 if offset is None else tape.fixed(offset), shape).ravel()
    rows = x.reshape(*x.shape[:-axes], -1)
    (result,) = tape.vectors(operations.layer_norm, [rows], [gains.size], gains, offsets, eps)
    return result.reshape(x.shape)


def group_norm(
    tape: Tape, x: np.ndarray, groups: int, gain: Operand | None, offset: Operand | None, eps: float
) -> Ids:
    """Normalize [batch, channels, ...] within groups of channels, and then scale each channel."""
    normal = layer_norm(tape, x.reshape(len(x), groups, -1), 1, None, None, eps)
    return batch_norm(tape, normal.reshape(x.shape), (gain, offset, np.zeros(1), np.ones(1)), 0)


def rms_norm(tape: Tape, x: np.ndarray, axes: int, gain: Operand | None, eps: float) -> Ids:
    """Divide by the root mean square over the last `axes` axes."""
    squared = along(multiply(tape, x, x), range(-axes, 0), lambda squares: mean(tape, squares))
    normal = divide(tape, x, power(tape, add(tape, squared, eps), 0.5))
    return normal if gain is None else multiply(tape, normal, gain)


def rounded_to_levels(tape: Tape, x: np.ndarray, step: Floats, low: Floats, high: Floats) -> Ids:
    """The nearest multiple of `step` from `low` to `high` steps, as fake quantization gives."""
    levels = curve(tape, divide(tape, x, step), Curve.ROUND)
    return multiply(tape, clamp(tape, levels, low, high), step)


def batch_norm(tape: Tape, x: np.ndarray, statistics: Sequence[Any], eps: float) -> Ids:
    """Scale axis 1 by a gain and an offset, either of which may be None, a mean and a variance."""
    gain, offset, average, variance = statistics
    gains = (1.0 if gain is None else tape.fixed(gain)) / np.sqrt(tape.fixed(variance) + eps)
    offsets = (0.0 if offset is None else tape.fixed(offset)) - gains * tape.fixed(average)
    shape = (-1,) + (1,) * (x.ndim - 2)
    return add(tape, multiply(tape, x, gains.reshape(shape)), offsets.reshape(shape))


def taps(
    tape: Tape,
    x: np.ndarray,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    fill: float = 0.0,
) -> Ids:
    """What a kernel covers at each position on the last axes: [..., positions..., taps]."""
    axes = range(-len(kernel), 0)
    widths = [(0, 0)] * (x.ndim - len(kernel)) + list(padding)
    check_elements(math.prod(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)))
    padded = np.pad(tape.ids(x), widths, constant_values=tape.ids(fill))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    tape.reach = max(tape.reach, spans[-1])
    windows: Any = sliding_window_view(padded, spans, tuple(axes))
    windows = windows[..., *(slice(None, None, step) for step in (*strides, *dilations))]
    check_elements(windows.size)
    return windows.reshape(*windows.shape[: x.ndim], -1)


def _to_whole_strides(
    x: np.ndarray, spans: Sequence[int], strides: Sequence[int], padding: Padding
) -> Padding:
    """The padding for ceil_mode, which keeps a last, partial window that starts in the input."""
    sizes, extended = x.shape[-len(spans) :], []
    for size, span, stride, (before, after) in zip(sizes, spans, strides, padding, strict=True):
        extra = (span - size - before - after) % stride
        extended.append((before, after + extra * (after + extra < span)))
    return extended


def max_pool(
    tape: Tape,
    x: np.ndarray,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    ceil_mode: bool,
) -> Ids:
    if ceil_mode:
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
        padding = _to_whole_strides(x, spans, strides, padding)
    return largest(tape, taps(tape, x, kernel, strides, padding, dilations, -math.inf))


def average_pool(
    tape: Tape,
    x: np.ndarray,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    ceil_mode: bool,
    counts_padding: bool,
) -> Ids:
    """What ceil_mode adds beyond the padding is never counted."""
    extended = _to_whole_strides(x, kernel, strides, padding) if ceil_mode else padding
    sums = total(tape, taps(tape, x, kernel, strides, extended, [1] * len(kernel)))
    counts = np.ones(())
    for axis, (before, after) in enumerate(padding, -len(kernel)):
        low, high = (-before, x.shape[axis] + after) if counts_padding else (0, x.shape[axis])
        starts = np.arange(sums.shape[axis]) * strides[axis] - before
        covered = np.minimum(starts + kernel[axis], high) - np.maximum(starts, low)
        counts = np.multiply.outer(counts, covered)
    return multiply(tape, sums, 1 / counts)


def convolution(
    tape: Tape, covered: Ids, weight: Operand, bias: Operand | None, grid: Grid | None = None
) -> Ids:
    """Weigh the `taps` of [batch, channels, ...] by a kernel [outputs, group size, ...]."""
    kernel = tape.fixed(weight)
    kernel = kernel.reshape(*kernel.shape[:2], -1)
    outputs, group_size, tap_count = kernel.shape
    rows = np.moveaxis(covered, 1, -1)  # [batch, positions..., taps, channels]
    groups = rows.shape[-1] // group_size
    if group_size == 1 and groups > 1:  # a filter for each channel needs no matrix
        rows = np.repeat(rows, outputs // groups, axis=-1)
        terms = (multiply(tape, rows[..., tap, :], kernel[:, 0, tap]) for tap in range(tap_count))
        result = reduce(lambda left, right: add(tape, left, right), terms)
        result = result if bias is None else add(tape, result, bias)
    else:
        blocks: Floats = np.einsum(
            "gh,goit->gothi", np.eye(groups), kernel.reshape(groups, -1, group_size, tap_count)
        )
        matrix = blocks.reshape(outputs, -1)
        result = linear(tape, rows.reshape(*rows.shape[:-2], -1), matrix, bias, grid)
    return np.moveaxis(result, -1, 1)
