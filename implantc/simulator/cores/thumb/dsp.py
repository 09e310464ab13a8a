"""The 32-bit multiply, divide, saturating and SIMD encodings.

The PC as the accumulator means that there is none. x exchanges the halves of the second operand.
"""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.operations import (
    ACCUMULATE,
    HALFWORD,
    HALVE,
    LANE_FLAGS,
    SATURATE,
    SIGNED,
    SUBTRACT_EVEN,
    SUBTRACT_ODD,
    Op,
)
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
from implantc.simulator.cores.thumb.lowering import FIRST, PC, SECOND, Site, alu

encodings = Encodings(32)


def _multiply(*operations: MicroOp) -> Effect:
    return Effect(Kind.MULTIPLY, list(operations))


def _accumulator(a: int) -> Operand:
    return ZERO if a == PC else a


def _exchange(m: int, x: int) -> tuple[list[MicroOp], int]:
    return ([MicroOp(Op.ROTATE, FIRST, m, Constant(16))], FIRST) if x else ([], m)


def _accumulate_long(low: int, high: int, value: int, factor: Constant, mode: int) -> MicroOp:
    return MicroOp(Op.MULTIPLY_LONG, low, value, factor, high, ACCUMULATE | mode)


_LANE_OPERATIONS = {
    0b000: 0,  # ADD8
    0b100: SUBTRACT_EVEN | SUBTRACT_ODD,  # SUB8
    0b001: HALFWORD,  # ADD16
    0b101: HALFWORD | SUBTRACT_EVEN | SUBTRACT_ODD,  # SUB16
    0b010: HALFWORD | SUBTRACT_EVEN,  # ASX
    0b110: HALFWORD | SUBTRACT_ODD,  # SAX
}


@encodings("11111010 1 ooo nnnn 1111 dddd 0 u pp mmmm")
def lanes(at: Site, o: int, n: int, d: int, u: int, p: int, m: int) -> Effect:
    if o not in _LANE_OPERATIONS or p == 3:
        return UNDEFINED
    mode = _LANE_OPERATIONS[o] | (0, SATURATE, HALVE)[p] | (0 if u else SIGNED)
    steps, second = _exchange(m, o & 2)
    return alu(*steps, MicroOp(Op.LANES, d, n, second, n=mode), kind=Kind.DSP)


@encodings("11111010 1000 nnnn 1111 dddd 10 o w mmmm")
def add_saturating(at: Site, n: int, d: int, o: int, w: int, m: int) -> Effect:
    op = Op.SUBTRACT_SATURATING if o else Op.ADD_SATURATING
    if w:
        return alu(MicroOp(Op.ADD_SATURATING, FIRST, n, n), MicroOp(op, d, m, FIRST), kind=Kind.DSP)
    return alu(MicroOp(op, d, m, n), kind=Kind.DSP)


@encodings("11111010 1010 nnnn 1111 dddd 1000 mmmm")
def select(at: Site, n: int, d: int, m: int) -> Effect:
    return alu(MicroOp(Op.MERGE, d, m, n, LANE_FLAGS))


@encodings("111110110 000 nnnn aaaa dddd 000 o mmmm")
def multiply(at: Site, n: int, a: int, d: int, o: int, m: int) -> Effect:
    if a == PC and not o:
        return _multiply(MicroOp(Op.MULTIPLY, d, n, m))
    return _multiply(MicroOp(Op.MULTIPLY_SUBTRACT if o else Op.MULTIPLY_ADD, d, n, m, a))


@encodings("111110110 001 nnnn aaaa dddd 00 hh mmmm")
def multiply_halves(at: Site, n: int, a: int, d: int, h: int, m: int) -> Effect:
    return _multiply(MicroOp(Op.MULTIPLY_HALVES, d, n, m, _accumulator(a), h))


_ACCUMULATING = {
    0b010: Op.DUAL_ADD,
    0b011: Op.MULTIPLY_BY_HALF,
    0b100: Op.DUAL_SUBTRACT,
    0b101: Op.MULTIPLY_HIGH,
    0b110: Op.MULTIPLY_HIGH_SUBTRACT,
    0b111: Op.SUM_DIFFERENCES,
}


@encodings("111110110 ooo nnnn aaaa dddd 000 x mmmm")
def multiply_accumulate(at: Site, o: int, n: int, a: int, d: int, x: int, m: int) -> Effect:
    op = _ACCUMULATING[o]
    if (op is Op.SUM_DIFFERENCES and x) or (op is Op.MULTIPLY_HIGH_SUBTRACT and a == PC):
        return UNDEFINED
    if op in (Op.DUAL_ADD, Op.DUAL_SUBTRACT):
        steps, second = _exchange(m, x)
        return _multiply(*steps, MicroOp(op, d, n, second, _accumulator(a)))
    return _multiply(MicroOp(op, d, n, m, _accumulator(a), x))


@encodings("111110111 0u1 nnnn 1111 dddd 1111 mmmm")
def divide(at: Site, u: int, n: int, d: int, m: int) -> Effect:
    """Division by zero gives zero, as it does while the trap for it is off."""
    return Effect(Kind.DIVIDE, [MicroOp(Op.DIVIDE_UNSIGNED if u else Op.DIVIDE, d, n, m, ZERO)])


@encodings("111110111 au0 nnnn dddd hhhh 0000 mmmm")
def multiply_long(at: Site, a: int, u: int, n: int, d: int, h: int, m: int) -> Effect:
    return _multiply(MicroOp(Op.MULTIPLY_LONG, d, n, m, h, a * ACCUMULATE | (0 if u else SIGNED)))


@encodings("111110111 100 nnnn dddd hhhh 10 pp mmmm")
def multiply_halves_long(at: Site, n: int, d: int, h: int, p: int, m: int) -> Effect:
    product = MicroOp(Op.MULTIPLY_HALVES, FIRST, n, m, n=p)
    return _multiply(product, _accumulate_long(d, h, FIRST, ONE, SIGNED))


@encodings("111110111 10o nnnn dddd hhhh 110 x mmmm")
def multiply_dual_long(at: Site, o: int, n: int, d: int, h: int, x: int, m: int) -> Effect:
    return _multiply(
        MicroOp(Op.MULTIPLY_HALVES, FIRST, n, m, n=x),
        MicroOp(Op.MULTIPLY_HALVES, SECOND, n, m, n=3 - x),
        _accumulate_long(d, h, FIRST, ONE, SIGNED),
        _accumulate_long(d, h, SECOND, Constant(-1 if o else 1), SIGNED),
    )


@encodings("111110111 110 nnnn dddd hhhh 0110 mmmm")
def multiply_add_both(at: Site, n: int, d: int, h: int, m: int) -> Effect:
    return _multiply(
        MicroOp(Op.MOVE, FIRST, d),
        MicroOp(Op.MOVE, SECOND, h),
        MicroOp(Op.MULTIPLY_LONG, d, n, m, h),
        _accumulate_long(d, h, FIRST, ONE, 0),
        _accumulate_long(d, h, SECOND, ONE, 0),
    )
