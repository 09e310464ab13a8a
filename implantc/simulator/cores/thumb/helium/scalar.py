"""Armv8.1-M's scalar encodings: low-overhead loops, conditional selects and long shifts."""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.lanes import VECTOR_BYTES
from implantc.simulator.cores.engine.operations import (
    DISCARD,
    LOOP_STEP,
    RIGHTWARDS,
    ROUND,
    SIGNED,
    WIDTH_SHIFT,
    Op,
    Shift,
)
from implantc.simulator.cores.instruction import (
    HOLDS,
    ONE,
    UNDEFINED,
    ZERO,
    Condition,
    Constant,
    Effect,
    Kind,
    MicroOp,
    Operand,
)
from implantc.simulator.cores.thumb.lowering import ALL_ONES, FIRST, LR, PC, SHIFTS, SP, Site, alu

encodings = Encodings(32)
_NO_TAIL = MicroOp(Op.MOVE, LOOP_STEP, ONE)


@encodings("11110 0000 0 00 1111 1110 0000 0000 0001")
def clear_tail(at: Site) -> Effect:
    return alu(_NO_TAIL)


@encodings("11110 0000 0 ft 1111 1100 j iiiiiiiiii 1")
def loop_end(at: Site, f: int, t: int, j: int, i: int) -> Effect:
    """f loops for ever, and t counts elements and not passes. The last pass leaves LR alone."""
    target = at.pc - 4 * i - 2 * j
    if at.in_it or (f and t):
        return UNDEFINED
    if f:
        return Effect(Kind.LOOP_END, [MicroOp(Op.BRANCH)], target)
    step = LOOP_STEP if t else ONE
    steps = [
        MicroOp(Op.MOVE, FIRST, LR),
        MicroOp(Op.SUBTRACT, LR, LR, step),
        MicroOp(Op.BRANCH_LESS_UNSIGNED, a=step, b=FIRST),
    ]
    leaving = (MicroOp(Op.MOVE, LR, FIRST), *[_NO_TAIL] * t)
    return Effect(Kind.LOOP_END, steps, target, otherwise=leaving)


@encodings("11110 0000 zzz nnnn 1110 0000 0000 0001")
def do_loop(at: Site, z: int, n: int) -> Effect:
    """z is log2 of the bytes in an element, or 4 for a loop with no tail predication."""
    if z > 4 or n == SP:
        return UNDEFINED
    tail = MicroOp(Op.MOVE, LOOP_STEP, Constant(VECTOR_BYTES >> z))
    return alu(MicroOp(Op.MOVE, LR, n), *[tail] * (z < 4))


@encodings("11110 0000 zzz nnnn 1100 j iiiiiiiiii 1")
def while_loop(at: Site, z: int, n: int, j: int, i: int) -> Effect:
    start = do_loop(at, z, n)
    if start is UNDEFINED or at.in_it:
        return UNDEFINED
    skip = MicroOp(Op.BRANCH_EQUAL, a=n)
    return Effect(Kind.BRANCH, [skip], at.pc + 4 * i + 2 * j, otherwise=tuple(start.operations))


def _shift_long(low: int, high: int, amount: Operand, mode: int, width: int = 0) -> Effect:
    """With the PC as the high word, the shift is of one word."""
    if SP in (low, high, amount) or amount in (low, high):
        return UNDEFINED
    if high != PC:
        step = MicroOp(Op.SHIFT_LONG, low, high, amount, high, mode | width << WIDTH_SHIFT)
        return alu(step, kind=Kind.DSP)
    extend = MicroOp(Op.SHIFT_RIGHT_SIGNED, FIRST, low if mode & SIGNED else ZERO, Constant(31))
    step = MicroOp(Op.SHIFT_LONG, low, FIRST, amount, DISCARD, mode | 32 << WIDTH_SHIFT)
    return alu(extend, step, kind=Kind.DSP)


def _shift_pair(kind: int, low: int, high: int, bits: int) -> Effect:
    """LSLL, LSRL and ASRL by a constant, in words, which the bound can follow."""
    into, source = (high, low) if kind == Shift.LEFT else (low, high)
    mask = (1 << bits) - 1 << (0 if kind == Shift.LEFT else 32 - bits)
    return alu(
        MicroOp(SHIFTS[min(kind, Shift.RIGHT)], into, into, Constant(bits)),
        MicroOp(Op.MERGE, into, into, source, Constant(mask), (bits if kind else -bits) & 31),
        MicroOp(SHIFTS[kind], source, source, Constant(bits)),
        kind=Kind.DSP,
    )


@encodings("1110101 0010 1 ddd q 0 iii hhh 1 ii oo 1111")
def shift_by_constant(at: Site, d: int, q: int, i: int, h: int, o: int) -> Effect:
    """q saturates or rounds a pair, and is the low bit of a single register's number."""
    high, bits = 2 * h + 1, i or 32
    if high != PC and not q:
        return UNDEFINED if o == 3 or high == SP else _shift_pair(o, 2 * d, high, bits)
    mode = (0, RIGHTWARDS | ROUND, RIGHTWARDS | ROUND | SIGNED, SIGNED)[o]
    return _shift_long(2 * d + q * (high == PC), high, Constant(bits), mode, 64)


@encodings("1110101 0010 1 ddd q mmmm hhh 1 w 0 s 0 1101")
def shift_by_register(at: Site, d: int, q: int, m: int, h: int, w: int, s: int) -> Effect:
    """Signed shifts go to the right. w saturates to 48 bits."""
    high, mode = 2 * h + 1, s * (SIGNED | RIGHTWARDS)
    if w and (high == PC or not q):
        return UNDEFINED
    if high != PC and not q:
        return _shift_long(2 * d, high, m, mode)
    return _shift_long(2 * d + q * (high == PC), high, m, mode | ROUND, 48 if w else 64)


@encodings("1110101 0010 1 nnnn 10 oo dddd cccc mmmm")
def select(at: Site, n: int, o: int, d: int, c: int, m: int) -> Effect:
    """CSEL, CSINC, CSINV and CSNEG. The PC reads as zero."""
    if c >= Condition.ALWAYS or SP in (n, d, m) or at.in_it:
        return UNDEFINED
    first, second = (ZERO if each == PC else each for each in (n, m))
    changes = (Op.ADD, second, ONE), (Op.XOR, second, ALL_ONES), (Op.SUBTRACT, ZERO, second)
    steps = [MicroOp(op, FIRST, a, b) for op, a, b in changes[o - 1 : o]]
    return alu(*steps, MicroOp(Op.SELECT, d, first, FIRST if o else second, n=HOLDS[Condition(c)]))
