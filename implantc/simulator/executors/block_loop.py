"""The interpreter's operations on blocks of samples.

A block lies row by row, and the inner loops run along a row, so they vectorise across channels.
"""

import numpy as np

from implantc.simulator.executors.vectors import Address
from implantc.support.cache import jit

FIRST_BLOCK_OPCODE = 32
(
    TAKE,
    ROW_SUMS,
    REREFERENCE,
    POLES,
    ZEROS,
    SETTLE,
    SHIFTED_SUMS,
    MAGNITUDES,
    SIGN_CHANGES,
    SQUARES,
    NARROW_SQUARES,
    CROSSINGS,
) = range(FIRST_BLOCK_OPCODE, FIRST_BLOCK_OPCODE + 12)
EVERY_COLUMN = -1  # in place of the address of a list of columns
COEFFICIENT_BITS = 30


@jit(inline="always")
def times(coefficient: np.int32, value: np.int32) -> np.int32:
    return np.int32(np.int64(coefficient) * np.int64(value) >> COEFFICIENT_BITS)


@jit(_nrt=False, error_model="numpy")
def block_operation(memory: np.ndarray, row: np.ndarray) -> None:
    """A row of the tape is (opcode, out, channels, source, rows, and four operands of its own)."""
    opcode, out, channels = row[0], Address(row[1]), Address(row[2])
    source, rows = Address(row[3]), Address(row[4])
    if opcode == POLES:  # the two rows before `out` hold the past
        a1, a2 = np.int32(row[6]), np.int32(row[7])
        left, right = np.int32(max(row[5], 0) & 31), np.int32(max(-row[5], 0) & 31)
        for n in range(rows):
            x, w = source + n * channels, out + n * channels
            w1, w2 = w - channels, w - channels - channels
            for c in range(channels):
                fed_back = times(a1, memory[w1 + c]) + times(a2, memory[w2 + c])
                memory[w + c] = (np.int32(memory[x + c] << left) >> right) + fed_back
    elif opcode == ZEROS:  # the two rows before `source` hold the past
        b1, b2, w1 = np.int32(row[5]), np.int32(row[6]), source - channels
        w2 = w1 - channels
        for i in range(rows * channels):
            past = times(b1, memory[w1 + i]) + times(b2, memory[w2 + i])
            memory[out + i] = memory[source + i] + past
    elif opcode == TAKE:
        width, factor, columns = Address(row[5]), Address(row[6]), row[7]
        for i in range(rows * channels):
            memory[out + i] = 0
        for n in range(rows * factor):
            x, y = source + n * width, out + n // factor * channels
            if columns == EVERY_COLUMN:
                for c in range(channels):
                    memory[y + c] += memory[x + c]
            else:
                for c in range(channels):
                    memory[y + c] += memory[x + Address(memory[Address(columns) + c])]
    elif opcode == ROW_SUMS:
        for n in range(rows):
            total = np.int32(0)
            for c in range(channels):
                total = np.int32(total + memory[source + n * channels + c])
            memory[out + n] = total
    elif opcode == REREFERENCE:
        bits = np.int32(row[5] & 31)
        for n in range(rows):
            reference, start = memory[Address(row[6]) + n], n * channels
            for c in range(channels):
                memory[out + start + c] = (memory[source + start + c] << bits) - reference
    elif opcode == SETTLE:  # one word of each channel's state, of which it has `rows`
        for c in range(channels):
            if memory[Address(row[5]) + c]:
                memory[out + c * rows] = memory[source + c] * row[6] >> COEFFICIENT_BITS
    elif opcode == SQUARES:  # to 64-bit sums, each of which takes two elements
        sums, first = memory.view(np.int64), out // Address(2)
        for c in range(channels):
            sums[first + c] = 0
        for n in range(rows):
            for c in range(channels):
                value = np.int64(memory[source + n * channels + c])
                sums[first + c] += value * value
    elif opcode == NARROW_SQUARES:
        sums, first = memory.view(np.int64), source // Address(2)
        for c in range(channels):
            memory[out + c] = min(sums[first + c] >> row[5], row[6])
    else:
        _add_up(memory, row)


@jit(inline="always")
def _add_up(memory: np.ndarray, row: np.ndarray) -> None:
    """Sums down each channel. `other` is a second block, or one row if `stride` is 0."""
    opcode, out, channels = row[0], Address(row[1]), Address(row[2])
    source, rows, setting = Address(row[3]), Address(row[4]), np.int32(row[5])
    other, stride, bits = Address(row[6]), Address(row[7]), setting & np.int32(31)
    for c in range(channels):
        memory[out + c] = 0
    for n in range(rows):
        y, z = source + n * channels, other + n * stride
        if opcode == SHIFTED_SUMS:
            for c in range(channels):
                memory[out + c] += memory[y + c] >> bits
        elif opcode == MAGNITUDES:
            base = np.int32(-1 if bits else 0)
            for c in range(channels):
                gap = np.int32(memory[y + c] - memory[z + c])
                memory[out + c] += max(gap, np.int32(base - gap)) >> bits
        elif opcode == SIGN_CHANGES:
            for c in range(channels):
                memory[out + c] += np.int32(memory[y + c] ^ memory[z + c]) < 0
        else:
            waits = Address(row[8])
            for c in range(channels):
                is_below, wait = memory[y + c] < memory[z + c], memory[waits + c]
                memory[out + c] += is_below & (wait == 0)
                memory[waits + c] = setting if is_below else max(np.int32(wait - 1), np.int32(0))
