"""The float interpreter. The last column of each tape row is its period in bins."""

import math

import numpy as np

from implantc.simulator.executors.vectors import (
    DIVIDE,
    FIRST_OWN_OPCODE,
    Address,
    copy,
    record,
    shared_operation,
)
from implantc.support.cache import jit

CLIP, DELAY, WINDOW_SUM, ACCUMULATE = range(FIRST_OWN_OPCODE, FIRST_OWN_OPCODE + 4)
FIRST_CURVE = FIRST_OWN_OPCODE + 4
SIGMOID, TANH, SOFTPLUS, ERF, EXP, LOG, SQRT, ROUND = range(FIRST_CURVE, FIRST_CURVE + 8)


@jit(inline="always")
def curve(opcode: int, value: float) -> float:
    if opcode == SIGMOID:
        return 1 / (1 + math.exp(-value))
    if opcode == TANH:
        return 1 - 2 / (1 + math.exp(2 * value))  # several times faster than the library's tanh
    if opcode == SOFTPLUS:
        return max(value, 0.0) + math.log1p(math.exp(-abs(value)))
    if opcode == ERF:
        return math.erf(value)
    if opcode == EXP:
        return math.exp(value)
    if opcode == LOG:
        return math.log(value)
    if opcode == SQRT:
        return math.sqrt(value)
    return np.rint(value)


@jit(_nrt=False, error_model="numpy", fastmath={"reassoc", "contract"})
def run_step(memory: np.ndarray, tape: np.ndarray, elapsed: int) -> None:
    """Run the rows that are due in the bin that makes `elapsed` bins since reset."""
    for at in range(len(tape)):
        opcode, period = tape[at, 0], tape[at, -1]
        if period > 1 and elapsed % period:
            continue
        out, size = Address(tape[at, 1]), Address(tape[at, 2])
        a, b = Address(tape[at, 3]), Address(tape[at, 4])
        if opcode == DIVIDE:
            for i in range(size):
                memory[out + i] = memory[a + i] / memory[b + i]
        elif opcode < FIRST_OWN_OPCODE:
            shared_operation(memory, tape, at)
        elif opcode >= FIRST_CURVE:
            for i in range(size):
                memory[out + i] = curve(opcode, memory[a + i])
        elif opcode == CLIP:
            low, high = memory[b], memory[b + Address(1)]
            for i in range(size):
                memory[out + i] = min(max(memory[a + i], low), high)
        else:
            phase = Address((elapsed // period - 1) % tape[at, 5])
            if opcode == ACCUMULATE:
                for i in range(size):
                    memory[out + i] = memory[a + i] + (memory[out + i] if phase else 0.0)
                continue
            oldest = b + phase * size
            if opcode == DELAY:
                copy(memory, out, oldest, size)
            else:
                for i in range(size):
                    memory[out + i] += memory[a + i] - memory[oldest + i]
            copy(memory, oldest, a, size)


@jit(_nrt=False)
def run_bins(
    memory: np.ndarray,
    tape: np.ndarray,
    layout: tuple[int, int],
    inputs: np.ndarray,
    watched: np.ndarray,
    records: np.ndarray,
) -> None:
    """`layout` is the addresses of the input and of the count of bins since reset."""
    input_address, clock = Address(layout[0]), layout[1]
    for row in range(len(inputs)):
        for i in range(Address(inputs.shape[1])):
            memory[input_address + i] = inputs[row, i]
        memory[clock] += 1
        run_step(memory, tape, int(memory[clock]))
        record(memory, watched, records, row)
