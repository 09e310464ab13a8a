"""Products of matrices written onto a tape, where one operand or both may follow the input."""

import math
from itertools import permutations

import numpy as np

from implantc.importers import operations
from implantc.importers.problems import Obstacle
from implantc.importers.tracing.algebra import add, made_by, multiply, total
from implantc.importers.tracing.tape import (
    TRACED_WINDOWS,
    Ids,
    Operand,
    Tape,
    check_elements,
)
from implantc.ir.graph import Floats, Grid, Operator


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
    for bins, positions in permutations(made_by(tape, x, Operator.ADD), 2):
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
