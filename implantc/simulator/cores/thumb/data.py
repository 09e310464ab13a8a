"""The 32-bit data-processing encodings."""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.operations import DISCARD, FLAGS, Op, Shift
from implantc.simulator.cores.instruction import (
    ONE,
    UNDEFINED,
    ZERO,
    Constant,
    Effect,
    Kind,
    MicroOp,
    Operand,
)
from implantc.simulator.cores.thumb import lowering
from implantc.simulator.cores.thumb.lowering import FIRST, PC, Alu, Site, alu, extract, process

encodings = Encodings(32)
_OPERATIONS = frozenset(Alu)


def _process(
    o: int, s: int, n: int, d: int, before: list[MicroOp], operand: Operand, kind: Kind = Kind.ALU
) -> Effect:
    """The PC as a destination turns an operation into a test, and as a source into a move."""
    if o not in _OPERATIONS:
        return UNDEFINED
    if d == PC and s and o in (Alu.AND, Alu.EOR, Alu.ADD, Alu.SUB):
        d = DISCARD
    first = ZERO if n == PC and o in (Alu.ORR, Alu.ORN) else n
    return alu(
        *before,
        *process(Alu(o), d, first, operand, bool(s)),
        kind=Kind.ALU if first is ZERO else kind,
    )


@encodings("11110 i 0 oooo s nnnn 0 iii dddd iiiiiiii")
def with_immediate(at: Site, i: int, o: int, s: int, n: int, d: int) -> Effect:
    if i < 0x400:
        value = (i & 0xFF) * (1, 0x00010001, 0x01000100, 0x01010101)[i >> 8]
        return _process(o, s, n, d, [], Constant(value))
    rotated = Constant((0x80 | i & 0x7F) << (32 - (i >> 7)))
    carry = [MicroOp(Op.SET_CARRY, a=rotated, n=31)] if s and o < Alu.ADD else []
    return _process(o, s, n, d, carry, rotated, Kind.SHIFTED_CONSTANT)


@encodings("1110101 0110 0 nnnn 0 iii dddd ii t 0 mmmm")
def pack_halves(at: Site, n: int, i: int, d: int, t: int, m: int) -> Effect:
    mask = Constant(0xFFFF if t else 0xFFFF0000)
    if t <= i <= 16:  # no bit that is shifted in reaches the half that is kept
        return alu(MicroOp(Op.MERGE, d, n, m, mask, i if t else -i & 31), kind=Kind.DSP)
    shift = lowering.shift_by_constant(Shift.RIGHT_SIGNED if t else Shift.LEFT, FIRST, m, i, False)
    return alu(*shift, MicroOp(Op.MERGE, d, n, FIRST, mask), kind=Kind.DSP)


@encodings("1110101 oooo s nnnn 0 000 dddd 00 11 mmmm")
def with_rotation_through_carry(at: Site, o: int, s: int, n: int, d: int, m: int) -> Effect:
    steps = [
        MicroOp(Op.SHIFT_RIGHT, FIRST, m, ONE),
        MicroOp(Op.MERGE, FIRST, FIRST, FLAGS, Constant(1 << 31), 2),
    ]
    if s and o < Alu.ADD:
        steps.append(MicroOp(Op.SET_CARRY, a=m, n=0))
    return _process(o, s, n, d, steps, FIRST, Kind.SHIFTED)


@encodings("1110101 oooo s nnnn 0 iii dddd ii tt mmmm")
def with_register(at: Site, o: int, s: int, n: int, i: int, d: int, t: int, m: int) -> Effect:
    if o == Alu.ORR and n == PC:
        shift = lowering.shift_by_constant(t, d, m, i, bool(s))
        return alu(*shift, *[MicroOp(Op.SET_NZ, a=d)] * s)
    if t == Shift.LEFT and i == 0:
        return _process(o, s, n, d, [], m)
    if o == Alu.ADD and not s and t in (Shift.LEFT, Shift.RIGHT_SIGNED):
        op = Op.ADD_RIGHT_SIGNED if t else Op.ADD_LEFT
        return alu(MicroOp(op, d, n, m, n=i or 32), kind=Kind.SHIFTED)
    shift = lowering.shift_by_constant(t, FIRST, m, i, bool(s) and o < Alu.ADD)
    return _process(o, s, n, d, shift, FIRST, Kind.SHIFTED)


@encodings("11110 i 10 o0o0 nnnn 0 iii dddd iiiiiiii")
def add_wide(at: Site, i: int, o: int, n: int, d: int) -> Effect:
    if o in (1, 2):
        return UNDEFINED
    return alu(MicroOp(Op.ADD, d, at.base(n), Constant(-i if o else i)))


@encodings("11110 i 10 t 100 hhhh 0 iii dddd iiiiiiii")
def move_half(at: Site, i: int, t: int, h: int, d: int) -> Effect:
    value = Constant(h << 12 | i)
    if t:
        return alu(MicroOp(Op.MERGE, d, d, value, Constant(0xFFFF0000), 16))
    return alu(MicroOp(Op.MOVE, d, value))


@encodings("11110 0 11 u 0 r 0 nnnn 0 iii dddd ii 0 wwwww")
def saturate(at: Site, u: int, r: int, n: int, i: int, d: int, w: int) -> Effect:
    lowest, highest = Constant(0 if u else -(1 << w)), Constant((1 << w) - 1)
    if r and not i:
        clamp = MicroOp(Op.CLAMP_HALVES, d, n, lowest, highest)
        return alu(clamp, kind=Kind.DSP) if w < 16 else UNDEFINED
    if r or not i:
        return alu(MicroOp(Op.CLAMP, d, n, lowest, highest, i), kind=Kind.DSP)
    shift = MicroOp(Op.SHIFT_LEFT, FIRST, n, Constant(i))
    return alu(shift, MicroOp(Op.CLAMP, d, FIRST, lowest, highest), kind=Kind.DSP)


@encodings("11110 0 11 u 100 nnnn 0 iii dddd ii 0 wwwww")
def extract_field(at: Site, u: int, n: int, i: int, d: int, w: int) -> Effect:
    return alu(extract(d, n, i, w + 1, u), kind=Kind.BIT_FIELD) if i + w < 32 else UNDEFINED


@encodings("11110 0 11 0110 nnnn 0 iii dddd ii 0 hhhhh")
def insert_field(at: Site, n: int, i: int, d: int, h: int) -> Effect:
    if h < i:
        return UNDEFINED
    mask = Constant((2 << h) - (1 << i))
    return alu(MicroOp(Op.MERGE, d, d, ZERO if n == PC else n, mask, -i & 31))


@encodings("11111010 0 tt s nnnn 1111 dddd 0000 mmmm")
def shift_by_register(at: Site, t: int, s: int, n: int, d: int, m: int) -> Effect:
    return lowering.shift_by_register(t, d, n, m, bool(s))


@encodings("11111010 0 oo u nnnn 1111 dddd 10 rr mmmm")
def extend(at: Site, o: int, u: int, n: int, d: int, r: int, m: int) -> Effect:
    """o chooses a halfword, two bytes or one byte."""
    if o == 3:
        return UNDEFINED
    kind = Kind.ALU if n == PC else Kind.EXTEND_ADD
    if o == 1:
        op = Op.UNPACK_UNSIGNED if u else Op.UNPACK_SIGNED
        return alu(MicroOp(op, d, ZERO if n == PC else n, m, n=8 * r), kind=kind)
    result, bits = d if n == PC else FIRST, 8 if o else 16
    if 8 * r + bits > 32:
        steps = [MicroOp(Op.ROTATE, FIRST, m, Constant(8 * r)), extract(result, FIRST, 0, bits, u)]
    else:
        steps = [extract(result, m, 8 * r, bits, u)]
    return alu(*steps) if n == PC else alu(*steps, MicroOp(Op.ADD, d, n, FIRST), kind=kind)


@encodings("11111010 1001 nnnn 1111 dddd 10 oo mmmm")
def reverse(at: Site, n: int, d: int, o: int, m: int) -> Effect:
    return lowering.reverse(o, d, m) if n == m else UNDEFINED


@encodings("11111010 1011 nnnn 1111 dddd 1000 mmmm")
def count_leading_zeros(at: Site, n: int, d: int, m: int) -> Effect:
    return alu(MicroOp(Op.LEADING_ZEROS, d, m)) if n == m else UNDEFINED
