"""Helium's arithmetic, and its loads and stores that lie in one region.

The host works on a lane for each of the vector's 16 bytes. The bytes of one element all hold that
element, so one piece of code serves every size, and a mask's bits are the lanes.
"""

from typing import Any

import numpy as np

from implantc.simulator.cores.engine.integers import signed, unsigned
from implantc.simulator.cores.engine.lanes import (
    BY_PREDICATE,
    BY_TAIL,
    EVERY_BYTE,
    VECTOR_BYTES,
    LaneOp,
    Result,
)
from implantc.simulator.cores.engine.operations import (
    LOOP_COUNT,
    LOOP_STEP,
    PREDICATE,
    RIGHTWARDS,
    ROUND,
    SATURATED,
    SIGNED,
    WIDTH_SHIFT,
)
from implantc.simulator.cores.engine.primitives import (
    helper,
    read_long,
    read_word,
    write_byte,
    write_half,
    write_long,
    write_word,
)
from implantc.simulator.cores.engine.simd import (
    greatest,
    leading,
    least,
    low_bytes,
    mirrored,
    most,
    numbers,
    pick,
    signs,
    spread,
    total,
)

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@helper
def active_bytes(r: Any, form: Any) -> int:
    mask = r[PREDICATE] & EVERY_BYTE if form.predicates & BY_PREDICATE else EVERY_BYTE
    if unsigned(r[LOOP_COUNT]) < r[LOOP_STEP] > 1 and form.predicates & BY_TAIL:
        mask &= (1 << r[LOOP_COUNT] * VECTOR_BYTES // r[LOOP_STEP]) - 1
    return mask


@helper
def _chosen(mask: int) -> Any:
    """Negative in the lanes of a mask."""
    return mask << (63 - numbers())


@helper
def _words(r: Any, register: Any, step: int) -> tuple[int, int]:
    first = np.int64(register)
    low = unsigned(r[np.uint64(first)]) | np.int64(r[np.uint64(first + step)]) << 32
    high = unsigned(r[np.uint64(first + 2 * step)]) | np.int64(r[np.uint64(first + 3 * step)]) << 32
    return low, high


@helper
def _elements(words: Any, position: Any, form: Any) -> Any:
    """The elements that start at these bytes of each lane's 64-bit word."""
    spare = 64 - 8 * form.size
    return (words << (spare - (position << 3)) >> spare) & (-form.signed | (1 << 64 - spare) - 1)


@helper
def _read(r: Any, register: Any, form: Any, is_vector: int, flip: int) -> Any:
    low, high = _words(r, register, is_vector)
    position = (numbers() & (-form.pitch & 7) ^ flip) & -is_vector
    return _elements(spread(low, high), position, form)


@helper
def _write(r: Any, register: Any, value: Any, size: int, mask: int) -> None:
    low, high = low_bytes(value >> ((numbers() & size - 1) << 3))
    if mask != EVERY_BYTE:
        old_low, old_high = _words(r, register, 1)
        new_low, new_high = low_bytes(_chosen(mask) >> 63)
        low, high = old_low ^ (low ^ old_low) & new_low, old_high ^ (high ^ old_high) & new_high
    first = np.uint64(register)
    r[first], r[first + np.uint64(1)] = low, low >> 32
    r[first + np.uint64(2)], r[first + np.uint64(3)] = high, high >> 32


@helper
def _halved(value: Any, rounds: int) -> Any:
    """The last bit of a shift to the right, rounded without a sum that could overflow."""
    return (value >> 1) + (value & rounds)


@helper
def _shifted(value: Any, amount: Any, rounds: int) -> Any:
    # Past 31 bits to the left only the sign counts: the result is 0, or saturates.
    left = pick(amount < 32, value << amount, most(least(value, 1), -1) << 32)
    return pick(amount, _halved(value >> least(amount ^ -1, 63), rounds), left)


@helper
def _operate(row: Any, form: Any, r: Any, a: Any, b: Any) -> Any:
    operation = form.operation
    if operation == LaneOp.MOVE:
        return a
    if operation == LaneOp.ADD:
        return a + b
    if operation == LaneOp.MULTIPLY:
        return a * b
    if operation == LaneOp.MULTIPLY_ADD:
        return a * b + (_read(r, row.c, form, row.n >> 2 & 1, 0) << form.shift)
    if operation == LaneOp.DISTANCE:
        return most(a - b, b - a)
    if operation == LaneOp.MINIMUM:
        return least(a, b)
    if operation == LaneOp.MAXIMUM:
        return most(a, b)
    if operation == LaneOp.AND:
        return a & b
    if operation == LaneOp.AND_NOT:
        return a & (b ^ -1)
    if operation == LaneOp.OR:
        return a | b
    if operation == LaneOp.OR_NOT:
        return a | (b ^ -1)
    if operation == LaneOp.XOR:
        return a ^ b
    if operation == LaneOp.MERGE:
        return a ^ (a ^ b) & r[row.c]
    if operation == LaneOp.SELECT:
        return pick(_chosen(np.int64(r[PREDICATE])), a, b)
    if operation == LaneOp.SHIFT:
        return _shifted(a, b << 56 >> 56, form.rounds)
    if operation == LaneOp.LEADING:
        return leading(a ^ a >> 63) - b
    if operation == LaneOp.REVERSE:
        count = least(b & 255, 8 * form.size)
        return mirrored(a) >> (64 - count) & (1 << count) - 1
    if operation == LaneOp.EQUAL:
        return a == b
    if operation == LaneOp.UNEQUAL:
        return (a == b) ^ -1
    if operation == LaneOp.LESS:
        return a < b
    if operation == LaneOp.NOT_LESS:
        return (a < b) ^ -1
    if operation == LaneOp.FIRST:
        return numbers() < unsigned(r[row.a]) * form.size
    flip = 0 if operation == LaneOp.DOUBLE_PRODUCT else form.size
    other = _read(r, row.a, form, 1, form.flip_a ^ flip)
    other = other * _read(r, row.b, form, row.n >> 1 & 1, form.flip_b ^ flip)
    value = a * b - other if operation == LaneOp.DUAL_SUBTRACT else a * b + other
    return pick(value == INT64_MIN, INT64_MAX, value)  # only 2^62 + 2^62 gives that


@helper
def compute(row: Any, form: Any, r: Any) -> None:
    """Bits 0 to 2 of the row's n say which of a, b and c are vectors."""
    a = _read(r, row.a, form, row.n & 1, form.flip_a)
    b = _read(r, row.b, form, row.n >> 1 & 1, form.flip_b)
    if form.negated:
        b = pick(_chosen(form.negated), 0 - b, b)
    value = _operate(row, form, r, a, b)
    if form.shift:
        value = value >> form.shift - 1
        if not form.signed:  # a product may have reached the sign bit
            value = value & (-1 << 1 << 64 - form.shift ^ -1)
        value = _halved(value, form.rounds)
    if form.lowest < form.highest:
        value = most(least(value, form.highest), form.lowest)
    mask = active_bytes(r, form)
    if form.result == Result.VECTOR:
        _write(r, row.d, value, form.pitch >> form.narrows, mask & form.written)
        return
    counted = _chosen(mask) & (numbers() & form.pitch - 1 == 0)
    if form.result == Result.PREDICATE:
        r[row.d] = signs(value) & mask
    elif form.result == Result.SUM:
        r[row.d] = r[row.c] + total(pick(counted, value, 0))
    elif form.result == Result.LONG_SUM:
        pair = (np.int64(r[row.c]) << 32 | unsigned(r[row.d])) + total(pick(counted, value, 0))
        r[row.d], r[row.c] = pair, pair >> 32
    else:
        flip = -(form.result == Result.LEAST)
        r[row.d] = greatest(most(pick(counted, value, b) ^ flip, b ^ flip)) ^ flip


@helper
def load(row: Any, form: Any, r: Any, memory: Any, offset: int) -> None:
    """Lanes that are switched off become 0."""
    first = numbers() & -form.pitch
    if form.size == form.pitch:
        words = spread(read_long(memory, offset), read_long(memory, offset + 8))
        position = first & 7
    else:
        is_short = form.pitch == 4 * form.size
        word = read_word(memory, offset) if is_short else read_long(memory, offset)
        words, position = spread(word, word), first >> 1 + is_short
    value = pick(active_bytes(r, form) << (63 - first), _elements(words, position, form), 0)
    _write(r, row.d, value, form.pitch, EVERY_BYTE)


@helper
def store(row: Any, form: Any, r: Any, memory: Any, offset: int) -> None:
    mask = active_bytes(r, form)
    if mask == EVERY_BYTE and form.size == form.pitch:
        low, high = _words(r, row.c, 1)
        write_long(memory, offset, low)
        write_long(memory, offset + 8, high)
        return
    for byte in range(0, VECTOR_BYTES, form.pitch):
        if mask >> byte & 1:
            value = element_of(r, row.c, byte)
            if form.size == 4:
                write_word(memory, offset, value)
            elif form.size == 2:
                write_half(memory, offset, value)
            else:
                write_byte(memory, offset, value)
        offset += form.size


@helper
def element_of(r: Any, vector: Any, byte: int) -> int:
    """With whatever lies above it in its word."""
    return unsigned(r[np.int64(vector) + (byte >> 2)]) >> 8 * (byte & 3)


@helper
def shift_long(row: Any, r: Any) -> None:
    value = np.int64(r[row.a]) << 32 | unsigned(r[row.d])
    amount = signed(np.int64(r[row.b]), 8) * (-1 if row.n & RIGHTWARDS else 1)
    sign = value >> 63 if row.n & SIGNED else 0
    # XOR with the sign makes one logical shift serve signed and unsigned values.
    if amount < 0:
        last = sign if amount < -64 else _logical(value ^ sign, ~amount) ^ sign
        result = (_logical(last ^ sign, 1) ^ sign) + (last & 1 if row.n & ROUND else 0)
        is_exact = True
    else:
        result = value << amount if amount < 64 else 0
        is_exact = _logical(result ^ sign, min(amount, 63)) ^ sign == value
        is_exact = is_exact and (amount < 64 or value == 0)
    width = row.n >> WIDTH_SHIFT
    if width and (result or amount > 0):
        highest = _logical(-1, 64 - width + (row.n & SIGNED))
        if not is_exact or (result ^ sign) & ~highest:
            result, r[SATURATED] = highest ^ sign, 1
    r[row.d], r[row.c] = result, result >> 32


@helper
def _logical(value: int, amount: int) -> int:
    return np.int64(np.uint64(value) >> np.uint64(amount))  # type: ignore[return-value]
