"""What Armv8-M Mainline and its FPv5 unit add to Armv7E-M, the security extension apart."""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.operations import (
    MUST_BE_ALIGNED,
    SIGNED,
    TRUNCATE,
    Op,
    Rounding,
)
from implantc.simulator.cores.instruction import (
    HOLDS,
    UNDEFINED,
    ZERO,
    Condition,
    Effect,
    Kind,
    MicroOp,
)
from implantc.simulator.cores.thumb.fpu import single
from implantc.simulator.cores.thumb.lowering import FIRST, Site, access, alu

encodings = Encodings(32)

_LOADS = Op.LOAD_BYTE, Op.LOAD_HALF, Op.LOAD_WORD
_STORES = Op.STORE_BYTE, Op.STORE_HALF, Op.STORE_WORD


@encodings("11101000110 o nnnn tttt 1111 1 x zz dddd")
def ordered(at: Site, o: int, n: int, t: int, x: int, z: int, d: int) -> Effect:
    """LDA and STL, which x makes exclusive. Nothing else runs, so such a store succeeds."""
    if z == 3 or (d != 15 and (o or not x)):
        return UNDEFINED
    step = access((_LOADS if o else _STORES)[z], t, n, ZERO, MUST_BE_ALIGNED)
    return (
        Effect(Kind.LOAD, [step]) if o else Effect(Kind.STORE, [step, *[MicroOp(Op.MOVE, d)] * x])
    )


@encodings("11111110 0xcc nnnn dddd 1010 y0z0 mmmm")
def select(at: Site, x: int, c: int, n: int, d: int, y: int, z: int, m: int) -> Effect:
    holds = HOLDS[(Condition.EQ, Condition.VS, Condition.GE, Condition.GT)[c]]
    return alu(MicroOp(Op.SELECT, single(d, x), single(n, y), single(m, z), n=holds))


@encodings("11111110 1x00 nnnn dddd 1010 yoz0 mmmm")
def extreme(at: Site, x: int, n: int, d: int, y: int, o: int, z: int, m: int) -> Effect:
    step = MicroOp(Op.FLOAT_EXTREME, single(d, x), single(n, y), single(m, z), n=o)
    return Effect(Kind.FLOAT, [step])


@encodings("11111110 1x11 10rr dddd 1010 01z0 mmmm")
def round_as_told(at: Site, x: int, r: int, d: int, z: int, m: int) -> Effect:
    return Effect(Kind.FLOAT, [MicroOp(Op.FLOAT_ROUND, single(d, x), single(m, z), n=r)])


@encodings("11101110 1x11 011o dddd 1010 o1z0 mmmm")
def round_by_mode(at: Site, x: int, o: int, d: int, z: int, m: int) -> Effect:
    """VRINTR, VRINTZ and VRINTX."""
    rounding = Rounding.TOWARDS_ZERO if o == 1 else Rounding.EVEN
    return UNDEFINED if o == 3 else round_as_told(at, x, rounding, d, z, m)


@encodings("11111110 1x11 11rr dddd 1010 s1z0 mmmm")
def to_integer(at: Site, x: int, r: int, d: int, s: int, z: int, m: int) -> Effect:
    convert = MicroOp(Op.FLOAT_TO_FIXED, single(d, x), FIRST, n=s * SIGNED | TRUNCATE)
    return Effect(Kind.FLOAT, [MicroOp(Op.FLOAT_ROUND, FIRST, single(m, z), n=r), convert])
