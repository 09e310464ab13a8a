"""The numba helpers that the float rules share."""

import numpy as np

from implantc.learning.rules.writer import DRAW_BITS
from implantc.support.cache import jit


@jit()
def draw(generator: np.ndarray) -> int:
    """The Random instruction: xorshift32, of which the top 15 bits are the draw."""
    bits = generator[0]
    bits ^= (bits << 13) & 0xFFFFFFFF
    bits ^= bits >> 17
    bits ^= (bits << 5) & 0xFFFFFFFF
    generator[0] = bits
    return bits >> 17


@jit()
def explore(best: int, actions: int, probability: float, generator: np.ndarray) -> int:
    chance, pick = draw(generator), draw(generator)
    return pick * actions >> DRAW_BITS if chance < round(probability * 2**DRAW_BITS) else best


@jit(fastmath=True)
def multiply(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for row in range(matrix.shape[0]):
        total = 0.0
        for column in range(matrix.shape[1]):
            total += matrix[row, column] * vector[column]
        out[row] = total


@jit()
def rectified(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    multiply(matrix, vector, out)
    for row in range(len(matrix)):
        out[row] = max(out[row], 0.0)


@jit(fastmath=True)
def add_to_row(matrix: np.ndarray, row: int, factor: float, vector: np.ndarray) -> None:
    if factor != 0:
        for column in range(matrix.shape[1]):
            matrix[row, column] += factor * vector[column]
