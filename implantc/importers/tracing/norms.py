"""Normalizations written onto a tape: softmax, and layer, group, RMS and batch norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from implantc.importers import operations
from implantc.importers.tracing.algebra import (
    add,
    along,
    binary,
    curve,
    divide,
    largest,
    made_by,
    mean,
    multiply,
    power,
    subtract,
    total,
)
from implantc.importers.tracing.tape import (
    Ids,
    Operand,
    Tape,
)
from implantc.ir.graph import Curve, Operator

# A score this low is masked out: beside any other its share of a softmax is zero.
MASKED = -1e4


def softmax(tape: Tape, x: np.ndarray, axis: int, logarithm: bool) -> Ids:
    """Scores that a mask rules out are left out, as no fixed-point number could hold them."""

    def over_last_axis(scores: np.ndarray) -> Ids:
        ids = tape.ids(scores)
        masked = np.zeros(ids.shape, bool)
        for term in (ids, *made_by(tape, ids, Operator.ADD)):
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


def batch_norm(tape: Tape, x: np.ndarray, statistics: Sequence[Any], eps: float) -> Ids:
    """Scale axis 1 by a gain and an offset, either of which may be None, a mean and a variance."""
    gain, offset, average, variance = statistics
    gains = (1.0 if gain is None else tape.fixed(gain)) / np.sqrt(tape.fixed(variance) + eps)
    offsets = (0.0 if offset is None else tape.fixed(offset)) - gains * tape.fixed(average)
    shape = (-1,) + (1,) * (x.ndim - 2)
    return add(tape, multiply(tape, x, gains.reshape(shape)), offsets.reshape(shape))
