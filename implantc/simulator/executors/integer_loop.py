"""The integer interpreter. The overflow proof is why it needs no checks."""

import math
from typing import NamedTuple

import numpy as np

from implantc.simulator.executors.block_loop import FIRST_BLOCK_OPCODE, block_operation
from implantc.simulator.executors.lane_loop import FIRST_LANE_OPCODE, lane_operation
from implantc.simulator.executors.vectors import (
    DIVIDE,
    FIRST_OWN_OPCODE,
    Address,
    copy,
    record,
    shared_operation,
)
from implantc.support.cache import jit

(
    SELECT,
    SQUARE_ROOT,
    READ_ROW,
    WRITE_ROW,
    OUTER_UPDATE,
    RANDOM,
    SKIP_UNLESS,
) = range(FIRST_OWN_OPCODE, FIRST_OWN_OPCODE + 7)


class Call(NamedTuple):
    """An entry point: where its input goes, and its rows of the tape, of which it may have none."""

    input_address: int
    start: int
    stop: int


@jit(_nrt=False, error_model="numpy")
def run_entry(memory: np.ndarray, tape: np.ndarray, at: int, stop: int, clips: np.ndarray) -> None:
    """Run rows `at` to `stop`, adding to clips[row] the elements that each clip changes."""
    while at < stop:
        opcode = tape[at, 0]
        out, size = Address(tape[at, 1]), Address(tape[at, 2])
        a, b = Address(tape[at, 3]), Address(tape[at, 4])
        if opcode >= FIRST_LANE_OPCODE:
            lane_operation(memory, tape, at, clips)
        elif opcode < FIRST_OWN_OPCODE and opcode != DIVIDE:
            shared_operation(memory, tape, at)
        elif opcode == SELECT:
            other = Address(tape[at, 5])
            for i in range(size):
                memory[out + i] = memory[b + i] if memory[a + i] else memory[other + i]
        elif opcode == SKIP_UNLESS:
            if memory[a] == 0:
                at = tape[at, 4] - 1
        elif opcode == READ_ROW:
            copy(memory, out, b + Address(memory[a]) * size, size)
        elif opcode == WRITE_ROW:
            copy(memory, out + Address(memory[b]) * size, a, size)
        elif opcode == DIVIDE:
            for i in range(size):
                quotient = abs(np.int64(memory[a + i])) // memory[b + i]
                memory[out + i] = -quotient if memory[a + i] < 0 else quotient
        elif opcode == SQUARE_ROOT:
            for i in range(size):  # a double's square root floors exactly below 2**52
                memory[out + i] = int(math.sqrt(np.float64(memory[a + i])))
        elif opcode == OUTER_UPDATE:
            columns, bits = Address(tape[at, 5]), tape[at, 6]
            for i in range(size):
                left, row = memory[a + i], out + i * columns
                if left != 0:
                    for j in range(columns):
                        moved = memory[row + j] + (
                            (left * memory[b + j] + (1 << bits >> 1)) >> bits
                        )
                        memory[row + j] = min(max(moved, tape[at, 7]), tape[at, 8])
        elif opcode >= FIRST_BLOCK_OPCODE:
            block_operation(memory, tape[at])
        else:
            generator = np.int64(memory[a]) & 0xFFFFFFFF
            for i in range(size):
                generator ^= (generator << 13) & 0xFFFFFFFF
                generator ^= generator >> 17
                generator ^= (generator << 5) & 0xFFFFFFFF
                memory[out + i] = generator >> 17
            memory[a] = generator
        at += 1


@jit(_nrt=False)
def run_bins(
    memory: np.ndarray,
    tape: np.ndarray,
    clips: np.ndarray,
    step: Call,
    feedback: Call,
    inputs: np.ndarray,
    rewards: np.ndarray,
    watched: np.ndarray,
    records: np.ndarray,
) -> None:
    """Step once for each row of inputs, and give feedback where its reward is not negative."""
    input_address = Address(step.input_address)
    for row in range(len(inputs)):
        for i in range(Address(inputs.shape[1])):
            memory[input_address + i] = inputs[row, i]
        run_entry(memory, tape, step.start, step.stop, clips)
        record(memory, watched, records, row)
        if row < len(rewards) and rewards[row] >= 0 and feedback.start < feedback.stop:
            memory[feedback.input_address] = rewards[row] > 0
            run_entry(memory, tape, feedback.start, feedback.stop, clips)
