"""The integer interpreter's commonest operations, sixteen elements at a time.

Each vector is padded to whole lanes, so a row may read and write past its last element. What it
finds there means nothing, and is neither counted nor trusted as an index.
"""

import numpy as np

from implantc.simulator.executors import lanes
from implantc.simulator.executors.lanes import load, spread, store
from implantc.simulator.executors.vectors import Address
from implantc.support.cache import jit

FIRST_LANE_OPCODE = 64
(
    ADD,
    SUBTRACT,
    MULTIPLY,
    MINIMUM,
    MAXIMUM,
    GREATER,
    EQUAL,
    SHIFT,
    CLIP,
    LOOKUP,
    PRODUCT,
    COPY,
    FILL,
) = range(FIRST_LANE_OPCODE, FIRST_LANE_OPCODE + 13)
WIDTH, ONE = Address(lanes.WIDTH), Address(1)
ALL = Address(2**lanes.WIDTH - 1)  # a bit for each lane
FEW_PAIRS = 6  # of sixteen: up to this many are picked out, and otherwise all are multiplied


@jit(inline="always")
def _add_products(memory: np.ndarray, tape: np.ndarray, at: int) -> None:
    """out = start + matrix @ a. A word of the matrix is one row's weights for two columns."""
    out, rows, a = Address(tape[at, 1]), Address(tape[at, 2]), Address(tape[at, 3])
    matrix, start, pairs = Address(tape[at, 4]), Address(tape[at, 6]), Address(tape[at, 7])
    for i in range(Address(0), rows, WIDTH):
        store(memory, out + i, load(memory, start + i))
    count = Address(tape[at, 5])
    for first in range(Address(0), count, WIDTH):
        source, block = a + first + first, matrix + first * rows
        both = lanes.halves(load(memory, source), load(memory, source + WIDTH))
        store(memory, pairs, both)
        present = min(count - first, WIDTH)
        waiting = lanes.nonzero(both) & (ALL >> (WIDTH - present))
        if lanes.count_bits(waiting) > FEW_PAIRS:
            for i in range(Address(0), rows, WIDTH):
                total = load(memory, out + i)
                for j in range(WIDTH):
                    weights = load(memory, block + i * WIDTH + j * WIDTH)
                    total = lanes.add(total, lanes.dot_halves(weights, spread(memory[pairs + j])))
                store(memory, out + i, total)
            continue
        while waiting:
            j = lanes.lowest_bit(waiting)
            waiting &= waiting - ONE
            pair = spread(memory[pairs + j])
            for i in range(Address(0), rows, WIDTH):
                terms = lanes.dot_halves(load(memory, block + i * WIDTH + j * WIDTH), pair)
                store(memory, out + i, lanes.add(load(memory, out + i), terms))


@jit(inline="always")
def lane_operation(memory: np.ndarray, tape: np.ndarray, at: int, clips: np.ndarray) -> None:
    opcode = tape[at, 0]
    out, size = Address(tape[at, 1]), Address(tape[at, 2])
    a, b = Address(tape[at, 3]), Address(tape[at, 4])
    steps = range(Address(0), size, WIDTH)
    if opcode == ADD:
        for i in steps:
            store(memory, out + i, lanes.add(load(memory, a + i), load(memory, b + i)))
    elif opcode == SHIFT:
        bits, when_negative = spread(tape[at, 4] & 31), spread(tape[at, 5])
        for i in steps:
            value = load(memory, a + i)
            raised = lanes.add(value, lanes.masked(lanes.shift(value, spread(31)), when_negative))
            store(memory, out + i, lanes.shift(raised, bits))
    elif opcode == CLIP:
        low, high, changed = spread(tape[at, 4]), spread(tape[at, 5]), 0
        for i in steps:
            value = load(memory, a + i)
            clipped = lanes.smaller(lanes.larger(value, low), high)
            store(memory, out + i, clipped)
            moved = lanes.nonzero(lanes.subtract(value, clipped)) & lanes.nonzero(clipped)
            changed += lanes.count_bits(moved & (ALL >> (WIDTH - min(size - i, WIDTH))))
        clips[at] += changed
    elif opcode == MULTIPLY:
        for i in steps:
            store(memory, out + i, lanes.multiply(load(memory, a + i), load(memory, b + i)))
    elif opcode == SUBTRACT:
        for i in steps:
            store(memory, out + i, lanes.subtract(load(memory, a + i), load(memory, b + i)))
    elif opcode == PRODUCT:
        _add_products(memory, tape, at)
    elif opcode == LOOKUP:
        first, bits, last = spread(tape[at, 5]), spread(tape[at, 6]), spread(tape[at, 7])
        for i in steps:
            position = lanes.subtract(load(memory, a + i), first)
            index = lanes.smaller(lanes.larger(lanes.shift(position, bits), spread(0)), last)
            value = lanes.picked(memory, b, index)
            if tape[at, 6]:
                rise = lanes.subtract(lanes.picked(memory, b + ONE, index), value)
                fraction = lanes.masked(position, spread((1 << tape[at, 6]) - 1))
                value = lanes.add(value, lanes.shift(lanes.multiply(rise, fraction), bits))
            store(memory, out + i, value)
    elif opcode == COPY:
        for i in steps:
            store(memory, out + i, load(memory, a + i))
    elif opcode == FILL:
        for i in steps:
            store(memory, out + i, spread(memory[a]))
    elif opcode == GREATER:
        for i in steps:
            store(memory, out + i, lanes.greater(load(memory, a + i), load(memory, b + i)))
    elif opcode == EQUAL:
        for i in steps:
            store(memory, out + i, lanes.equal(load(memory, a + i), load(memory, b + i)))
    elif opcode == MINIMUM:
        for i in steps:
            store(memory, out + i, lanes.smaller(load(memory, a + i), load(memory, b + i)))
    else:
        for i in steps:
            store(memory, out + i, lanes.larger(load(memory, a + i), load(memory, b + i)))
