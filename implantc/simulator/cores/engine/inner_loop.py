"""The interpreter's inner loop.

It is one function because LLVM turns its chain of tests into one jump table, and it calls nothing,
so that its few variables stay in the host's registers. Whatever is rare leaves the loop.
"""

from typing import Any

import numpy as np

from implantc.simulator.cores.engine.floats import is_nan
from implantc.simulator.cores.engine.integers import (
    INT32_MAX,
    INT32_MIN,
    add_flags,
    clamp,
    halves,
    lanes,
    note_overflow,
    nz_flags,
    rotate,
    set_carry,
    set_shift_carry,
    shift_amount,
    signed,
    unsigned,
)
from implantc.simulator.cores.engine.layout import UNDECODED_ROW, Control, Stop
from implantc.simulator.cores.engine.operations import (
    ACCUMULATE,
    FLAGS,
    HALFWORD,
    SIGNED,
    Op,
)
from implantc.simulator.cores.engine.primitives import (
    as_bits,
    as_float,
    compiled,
    fused_multiply_add,
    helper,
    leading_zeros,
    read_byte,
    read_half,
    read_word,
    write_byte,
    write_half,
    write_word,
)


@helper
def _position(row: Any, address: int, width: int) -> int:
    """The address's distance into the row's region, which is past `span` if it is misaligned."""
    return unsigned(address - row.first) | (address & (width - 1)) << 32


@compiled
def run_common(table: Any, r: Any, memory: Any, counts: Any, control: Any) -> int:
    """Run rows until one needs the slow path (Stop.NONE) or a branch cannot go on."""
    following = control[Control.ROW.value]
    cycles_left = control[Control.CYCLE_LIMIT.value] - control[Control.CYCLES.value]
    stop = Stop.NONE.value
    while True:
        row = table[np.uint64(following)]
        following += 1
        op = row.op
        a = np.int64(r[row.a])
        b = np.int64(r[row.b])
        if op == Op.MOVE:
            r[row.d] = a
        elif op == Op.ADD:
            r[row.d] = a + b
        elif op == Op.SUBTRACT:
            r[row.d] = a - b
        elif op == Op.AND:
            r[row.d] = a & b
        elif op == Op.AND_NOT:
            r[row.d] = a & ~b
        elif op == Op.OR:
            r[row.d] = a | b
        elif op == Op.XOR:
            r[row.d] = a ^ b
        elif op == Op.SHIFT_LEFT:
            r[row.d] = a << shift_amount(b)
        elif op == Op.SHIFT_RIGHT:
            r[row.d] = unsigned(a) >> shift_amount(b)
        elif op == Op.SHIFT_RIGHT_SIGNED:
            r[row.d] = a >> shift_amount(b)
        elif op == Op.ROTATE:
            r[row.d] = rotate(a, b)
        elif op == Op.ADD_LEFT:
            r[row.d] = a + (b << row.n)
        elif op == Op.ADD_RIGHT_SIGNED:
            r[row.d] = a + (b >> row.n)
        elif op == Op.MERGE:
            r[row.d] = a ^ ((a ^ rotate(b, row.n)) & r[row.c])
        elif op == Op.EXTRACT_SIGNED:
            r[row.d] = signed(a >> row.n, b)
        elif op == Op.LESS:
            r[row.d] = a < b
        elif op == Op.LESS_UNSIGNED:
            r[row.d] = unsigned(a) < unsigned(b)
        elif op == Op.LEADING_ZEROS:
            r[row.d] = leading_zeros(a)
        elif op == Op.MULTIPLY:
            r[row.d] = a * b
        elif op == Op.MULTIPLY_ADD:
            r[row.d] = r[row.c] + a * b
        elif op == Op.MULTIPLY_SUBTRACT:
            r[row.d] = r[row.c] - a * b
        elif op == Op.MULTIPLY_HIGH:
            r[row.d] = r[row.c] + ((a * b + (np.int64(row.n) << 31)) >> 32)
        elif op == Op.MULTIPLY_LONG:
            product = a * b if row.n & SIGNED else unsigned(a) * unsigned(b)
            if row.n & ACCUMULATE:
                product += np.int64(r[row.c]) << 32 | unsigned(r[row.d])
            r[row.d] = product
            r[row.c] = product >> 32
        elif op == Op.CLAMP:
            r[row.d] = clamp(r, a >> row.n, b, r[row.c])
        elif op == Op.CLAMP_HALVES:
            r[row.d] = halves(clamp(r, signed(a, 16), b, r[row.c]), clamp(r, a >> 16, b, r[row.c]))
        elif op == Op.ADD_SATURATING:
            r[row.d] = clamp(r, a + b, INT32_MIN, INT32_MAX)
        elif op == Op.SUBTRACT_SATURATING:
            r[row.d] = clamp(r, a - b, INT32_MIN, INT32_MAX)
        elif op == Op.MULTIPLY_HALVES:
            product = signed(a >> (row.n & 2) * 8, 16) * signed(b >> (row.n & 1) * 16, 16)
            r[row.d] = note_overflow(r, r[row.c] + product)
        elif op == Op.MULTIPLY_BY_HALF:
            r[row.d] = note_overflow(r, r[row.c] + (a * signed(b >> row.n * 16, 16) >> 16))
        elif op == Op.DUAL_ADD:
            product = signed(a, 16) * signed(b, 16) + (a >> 16) * (b >> 16)
            r[row.d] = note_overflow(r, r[row.c] + product)
        elif op == Op.DUAL_SUBTRACT:
            product = signed(a, 16) * signed(b, 16) - (a >> 16) * (b >> 16)
            r[row.d] = note_overflow(r, r[row.c] + product)
        elif op == Op.UNPACK_SIGNED:
            turned = rotate(b, row.n)
            r[row.d] = halves(a + signed(turned, 8), (a >> 16) + signed(turned >> 16, 8))
        elif op == Op.UNPACK_UNSIGNED:
            turned = rotate(b, row.n)
            r[row.d] = halves(a + (turned & 255), (a >> 16) + (turned >> 16 & 255))
        elif op == Op.LANES:
            r[row.d] = lanes(r, a, b, row.n, 16) if row.n & HALFWORD else lanes(r, a, b, row.n, 8)
        elif op == Op.ADD_FLAGS:
            r[row.d] = a + b
            r[FLAGS] = add_flags(a, b, 0)
        elif op == Op.SUBTRACT_FLAGS:
            r[row.d] = a - b
            r[FLAGS] = add_flags(a, ~b, 1)
        elif op == Op.ADD_CARRY:
            r[row.d] = a + b + (r[FLAGS] >> 1 & 1)
        elif op == Op.ADD_CARRY_FLAGS:
            r[row.d] = a + b + (r[FLAGS] >> 1 & 1)
            r[FLAGS] = add_flags(a, b, r[FLAGS] >> 1 & 1)
        elif op == Op.SET_NZ:
            r[FLAGS] = r[FLAGS] & 3 | nz_flags(a)
        elif op == Op.SET_CARRY:
            set_carry(r, a >> row.n)
        elif op == Op.SET_SHIFT_CARRY:
            set_shift_carry(r, a, b, row.n)
        elif op == Op.FLOAT_ADD:
            bits = as_bits(as_float(a) + as_float(b))
            if is_nan(bits):
                break
            r[row.d] = bits
        elif op == Op.FLOAT_MULTIPLY:
            bits = as_bits(as_float(a) * as_float(b))
            if is_nan(bits):
                break
            r[row.d] = bits
        elif op == Op.FLOAT_FUSED:
            bits = as_bits(fused_multiply_add(as_float(a), as_float(b), as_float(r[row.c])))
            if is_nan(bits):
                break
            r[row.d] = bits
        elif op == Op.LOAD_BYTE:
            position = _position(row, a + b, 1)
            if position >= row.span:
                break
            r[row.d] = read_byte(memory, row.offset + position) & 0xFF
        elif op == Op.LOAD_SIGNED_BYTE:
            position = _position(row, a + b, 1)
            if position >= row.span:
                break
            r[row.d] = read_byte(memory, row.offset + position)
        elif op == Op.LOAD_HALF:
            position = _position(row, a + b, 2)
            if position >= row.span:
                break
            r[row.d] = read_half(memory, row.offset + position) & 0xFFFF
        elif op == Op.LOAD_SIGNED_HALF:
            position = _position(row, a + b, 2)
            if position >= row.span:
                break
            r[row.d] = read_half(memory, row.offset + position)
        elif op == Op.LOAD_WORD:
            position = _position(row, a + b, 4)
            if position >= row.span:
                break
            r[row.d] = read_word(memory, row.offset + position)
        elif op == Op.STORE_BYTE:
            position = _position(row, a + b, 1)
            if position >= row.span:
                break
            write_byte(memory, row.offset + position, r[row.c])
        elif op == Op.STORE_HALF:
            position = _position(row, a + b, 2)
            if position >= row.span:
                break
            write_half(memory, row.offset + position, r[row.c])
        elif op == Op.STORE_WORD:
            position = _position(row, a + b, 4)
            if position >= row.span:
                break
            write_word(memory, row.offset + position, r[row.c])
        elif op == Op.MARK_STACK:
            depth = unsigned(control[Control.STACK_TOP.value] - a)
            if control[Control.STACK_DEPTH.value] < depth <= control[Control.STACK_SIZE.value]:
                control[Control.STACK_DEPTH.value] = depth
        else:
            if op == Op.BRANCH:
                taken = True
            elif op == Op.BRANCH_IF or op == Op.SKIP_IF:
                taken = row.n >> r[FLAGS] & 1 != 0
            elif op == Op.BRANCH_EQUAL:
                taken = a == b
            elif op == Op.BRANCH_NOT_EQUAL:
                taken = a != b
            elif op == Op.BRANCH_LESS:
                taken = a < b
            elif op == Op.BRANCH_NOT_LESS:
                taken = a >= b
            elif op == Op.BRANCH_LESS_UNSIGNED:
                taken = unsigned(a) < unsigned(b)
            elif op == Op.BRANCH_NOT_LESS_UNSIGNED:
                taken = unsigned(a) >= unsigned(b)
            elif op == Op.JUMP and unsigned(a) == row.first and row.offset != UNDECODED_ROW:
                taken = True
            else:
                break
            if taken:
                counts[np.uint64(following - 1)] += 1
                cycles_left -= row.span
                if row.offset == UNDECODED_ROW or cycles_left < 0:
                    stop = Stop.RUNAWAY.value if cycles_left < 0 else Stop.UNDECODED_BRANCH.value
                    break
                following = np.int64(row.offset)
    control[Control.ROW.value] = following - 1
    control[Control.CYCLES.value] = control[Control.CYCLE_LIMIT.value] - cycles_left
    return stop
