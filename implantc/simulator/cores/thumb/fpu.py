"""The encodings of the Cortex-M4's single-precision FPU.

A single register's number is a four-bit field (d, n or m) followed by one more bit (x, y or z).
A double register is a pair of singles, and can only be moved.
"""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.operations import (
    FLAGS,
    FLOAT,
    FLOAT_STATUS,
    HALFWORD,
    MUST_BE_ALIGNED,
    SIGNED,
    TRUNCATE,
    Op,
)
from implantc.simulator.cores.instruction import UNDEFINED, ZERO, Constant, Effect, Kind, MicroOp
from implantc.simulator.cores.thumb.lowering import (
    FIRST,
    PC,
    SECOND,
    Site,
    alu,
    extract,
    transfer,
    transfer_list,
    transfer_words,
)

encodings = Encodings(32)
_SIGN = Constant(1 << 31)
_MODE_BITS = Constant(0x07C00000)  # rounding, flush to zero, default NaN and half-precision format


def single(field: int, bit: int) -> int:
    return FLOAT + 2 * field + bit


def _negate(d: int, source: int) -> MicroOp:
    return MicroOp(Op.XOR, d, source, _SIGN)


def _consecutive(field: int, bit: int, is_double: int, count: int) -> list[int]:
    """The registers of a transfer, or none if it runs past the last one."""
    first = single(field, 32 * bit if is_double else bit)
    return list(range(first, first + count)) if first + count <= FLOAT + 32 else []


@encodings("11101110 1x11 hhhh dddd 1010 0000 iiii")
def move_immediate(at: Site, x: int, h: int, d: int, i: int) -> Effect:
    exponent = 0x3E000000 if h & 4 else 0x40000000
    value = (h & 8) << 28 | exponent | ((h & 3) << 4 | i) << 19
    return alu(MicroOp(Op.MOVE, single(d, x), Constant(value)))


@encodings("11101110 1x11 000o dddd 1010 o1z0 mmmm")
def unary(at: Site, x: int, o: int, d: int, z: int, m: int) -> Effect:
    d, m = single(d, x), single(m, z)
    if o == 3:
        return Effect(Kind.FLOAT_DIVIDE, [MicroOp(Op.FLOAT_ROOT, d, m)])
    return alu(MicroOp((Op.MOVE, Op.AND_NOT, Op.XOR)[o], d, m, _SIGN if o else ZERO))


@encodings("11101110 1x11 001o dddd 1010 t1z0 mmmm")
def convert_half(at: Site, x: int, o: int, d: int, t: int, z: int, m: int) -> Effect:
    d, m = single(d, x), single(m, z)
    if o:
        insert = MicroOp(Op.MERGE, d, d, FIRST, Constant(0xFFFF << 16 * t), 16 * t)
        return Effect(Kind.FLOAT, [MicroOp(Op.FLOAT_TO_HALF, FIRST, m), insert])
    half = extract(FIRST, m, 16 * t, 16, True)
    return Effect(Kind.FLOAT, [half, MicroOp(Op.FLOAT_FROM_HALF, d, FIRST)])


@encodings("11101110 1x11 010o dddd 1010 -1z0 mmmm")
def compare(at: Site, x: int, o: int, d: int, z: int, m: int) -> Effect:
    if o and (m or z):
        return UNDEFINED
    other = ZERO if o else single(m, z)
    return alu(MicroOp(Op.FLOAT_COMPARE, FLOAT_STATUS, single(d, x), other, FLOAT_STATUS))


@encodings("11101110 1x11 1000 dddd 1010 s1z0 mmmm")
def from_integer(at: Site, x: int, d: int, s: int, z: int, m: int) -> Effect:
    step = MicroOp(Op.FLOAT_FROM_FIXED, single(d, x), single(m, z), n=s * SIGNED)
    return Effect(Kind.FLOAT, [step])


@encodings("11101110 1x11 110s dddd 1010 t1z0 mmmm")
def to_integer(at: Site, x: int, s: int, d: int, t: int, z: int, m: int) -> Effect:
    step = MicroOp(Op.FLOAT_TO_FIXED, single(d, x), single(m, z), n=s * SIGNED | t * TRUNCATE)
    return Effect(Kind.FLOAT, [step])


@encodings("11101110 1x11 1o1u dddd 1010 w1z0 iiii")
def convert_fixed(at: Site, x: int, o: int, u: int, d: int, w: int, z: int, i: int) -> Effect:
    fraction_bits = (32 if w else 16) - (2 * i + z)
    if fraction_bits < 0:
        return UNDEFINED
    op, d = Op.FLOAT_TO_FIXED if o else Op.FLOAT_FROM_FIXED, single(d, x)
    mode = TRUNCATE | (0 if u else SIGNED) | (0 if w else HALFWORD)
    return Effect(Kind.FLOAT, [MicroOp(op, d, d, Constant(fraction_bits), n=mode)])


@encodings("11101110 oxoo nnnn dddd 1010 ysz0 mmmm")
def arithmetic(at: Site, o: int, x: int, n: int, d: int, y: int, s: int, z: int, m: int) -> Effect:
    """s negates the product, or subtracts."""
    d, n, m = single(d, x), single(n, y), single(m, z)
    if o == 2:
        return Effect(Kind.FLOAT, [MicroOp(Op.FLOAT_MULTIPLY, d, n, m), *[_negate(d, d)] * s])
    if o == 3:
        return Effect(Kind.FLOAT, [MicroOp(Op.FLOAT_SUBTRACT if s else Op.FLOAT_ADD, d, n, m)])
    if o == 4 and not s:
        return Effect(Kind.FLOAT_DIVIDE, [MicroOp(Op.FLOAT_DIVIDE, d, n, m)])
    if o in (4, 7):
        return UNDEFINED
    steps, addend = ([_negate(SECOND, d)], SECOND) if o & 1 else ([], d)
    if o < 2:
        steps += [MicroOp(Op.FLOAT_MULTIPLY, FIRST, n, m), *[_negate(FIRST, FIRST)] * s]
        steps.append(MicroOp(Op.FLOAT_ADD, d, addend, FIRST))
    else:
        steps += [_negate(FIRST, n)] * s
        steps.append(MicroOp(Op.FLOAT_FUSED, d, FIRST if s else n, m, addend))
    return Effect(Kind.FLOAT_MULTIPLY_ADD, steps)


def move(to_core: int, core: int, floating: int) -> MicroOp:
    return MicroOp(Op.MOVE, core, floating) if to_core else MicroOp(Op.MOVE, floating, core)


@encodings("11101110 000o nnnn tttt 1010 y001 0000")
@encodings("11101110 00yo nnnn tttt 1011 0001 0000")
def move_one(at: Site, o: int, n: int, t: int, y: int) -> Effect:
    return alu(move(o, t, single(n, y)))


@encodings("11101100 010o uuuu tttt 101w 00z1 mmmm")
def move_two(at: Site, o: int, u: int, t: int, w: int, z: int, m: int) -> Effect:
    pair = _consecutive(m, z, w, 2)
    if not pair:
        return UNDEFINED
    return Effect(Kind.MOVE_PAIR, [move(o, t, pair[0]), move(o, u, pair[1])])


@encodings("11101110 111o 0001 tttt 1010 0001 0000")
def move_status(at: Site, o: int, t: int) -> Effect:
    """Only the modes that the FPU has after reset are simulated, so choosing another traps."""
    if not o:
        modes = MicroOp(Op.AND, FIRST, t, _MODE_BITS)
        return alu(modes, MicroOp(Op.TRAP, a=FIRST), MicroOp(Op.MOVE, FLOAT_STATUS, t))
    if t == PC:
        return alu(MicroOp(Op.SHIFT_RIGHT, FLAGS, FLOAT_STATUS, Constant(28)))
    return alu(MicroOp(Op.MOVE, t, FLOAT_STATUS))


@encodings("11101101 ux0o nnnn dddd 101w iiiiiiii")
def transfer_one(at: Site, u: int, x: int, o: int, n: int, d: int, w: int, i: int) -> Effect:
    base, offset = at.base(n) if o else n, 4 * i if u else -4 * i
    if w:
        return transfer_words(o, _consecutive(d, x, w, 2), base, offset)
    effect = transfer(Op.LOAD_WORD if o else Op.STORE_WORD, single(d, x), base, Constant(offset))
    return Effect(effect.kind, [effect.operations[0]._replace(n=MUST_BE_ALIGNED)])


@encodings("1110110p uxbo nnnn dddd 101w iiiiiiii")
def transfer_multiple(
    at: Site, p: int, u: int, x: int, b: int, o: int, n: int, d: int, w: int, i: int
) -> Effect:
    if p == u or (w and i & 1):
        return UNDEFINED
    return transfer_list(o, _consecutive(d, x, w, i), n, down=p, write_back=b)
