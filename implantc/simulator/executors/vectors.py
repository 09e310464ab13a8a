"""Loops over the flat memory that both interpreters use. Addresses and sizes are unsigned, which
spares numba its test for negative indices and lets the loops vectorise.
"""

import numpy as np

from implantc.support.cache import jit

Address = np.uint64

ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, GREATER, EQUAL = range(8)  # as in Operator
SUM, LARGEST, ARGMAX = range(8, 11)  # as in Reduction
COPY, FILL, GATHER, ADD_COLUMNS, ADD_ROWS = range(11, 16)
FIRST_OWN_OPCODE = 16


@jit(inline="always")
def copy(memory: np.ndarray, out: Address, source: Address, size: Address) -> None:
    for i in range(size):
        memory[out + i] = memory[source + i]


@jit(inline="always")
def record(memory: np.ndarray, watched: np.ndarray, records: np.ndarray, row: int) -> None:
    column = Address(0)
    for k in range(len(watched)):
        address, size = watched[k, 0], watched[k, 1]
        for i in range(size):
            records[row, column + i] = memory[address + i]
        column += size


@jit(inline="always", fastmath={"reassoc", "contract"})
def shared_operation(memory: np.ndarray, tape: np.ndarray, at: int) -> None:
    """Run the operation in row `at`, which is one whose meaning is the same for both types."""
    opcode = tape[at, 0]
    out, size = Address(tape[at, 1]), Address(tape[at, 2])
    a, b = Address(tape[at, 3]), Address(tape[at, 4])
    if opcode == ADD:
        for i in range(size):
            memory[out + i] = memory[a + i] + memory[b + i]
    elif opcode == MULTIPLY:
        for i in range(size):
            memory[out + i] = memory[a + i] * memory[b + i]
    elif opcode == SUBTRACT:
        for i in range(size):
            memory[out + i] = memory[a + i] - memory[b + i]
    elif opcode == COPY:
        copy(memory, out, a, size)
    elif opcode == ADD_COLUMNS:  # out += matrix @ a, for a matrix stored column by column
        stride = Address(tape[at, 6])
        for j in range(Address(tape[at, 5])):
            factor, column = memory[a + j], b + j * stride
            if factor != 0:
                for i in range(size):
                    memory[out + i] += memory[column + i] * factor
    elif opcode == ADD_ROWS:  # the same for one stored row by row
        stride = Address(tape[at, 6])
        for i in range(size):
            total, row = memory[out + i], b + i * stride
            for j in range(Address(tape[at, 5])):
                total += memory[row + j] * memory[a + j]
            memory[out + i] = total
    elif opcode == GREATER:
        for i in range(size):
            memory[out + i] = memory[a + i] > memory[b + i]
    elif opcode == EQUAL:
        for i in range(size):
            memory[out + i] = memory[a + i] == memory[b + i]
    elif opcode == MINIMUM:
        for i in range(size):
            memory[out + i] = min(memory[a + i], memory[b + i])
    elif opcode == MAXIMUM:
        for i in range(size):
            memory[out + i] = max(memory[a + i], memory[b + i])
    elif opcode == FILL:
        value = memory[a]
        for i in range(size):
            memory[out + i] = value
    elif opcode == GATHER:
        for i in range(size):
            memory[out + i] = memory[a + Address(memory[b + i])]
    elif opcode == SUM:
        memory[out] = 0
        for i in range(size):
            memory[out] += memory[a + i]
    else:
        best = Address(0)
        for i in range(size):
            if memory[a + i] > memory[a + best]:
                best = Address(i)
        if opcode == ARGMAX:
            memory[out] = best
        else:
            memory[out] = memory[a + best]
