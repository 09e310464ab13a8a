"""Moves of lanes, halves and predicates, and the vectors that count."""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.lanes import EVERY_BYTE, VECTOR_BYTES, LaneOp, Result
from implantc.simulator.cores.engine.operations import (
    FLOAT,
    LOOP_STEP,
    MUST_BE_ALIGNED,
    PREDICATE,
    SCRATCH_VECTOR,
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
)
from implantc.simulator.cores.thumb.fpu import move, single
from implantc.simulator.cores.thumb.helium.lowering import (
    VPT_SHIFT,
    insert,
    lanewise,
    scratch_of,
    vector,
)
from implantc.simulator.cores.thumb.lowering import (
    ALL_ONES,
    FIRST,
    SECOND,
    SP,
    Site,
    access,
    alu,
    extract,
    transfer,
)

encodings = Encodings(32)


@encodings("11101110 1z10 qqq0 tttt 1011 00z1 0000")
def duplicate(at: Site, z: int, q: int, t: int) -> Effect:
    if z == 3:
        return UNDEFINED
    return Effect(Kind.VECTOR, [lanewise(at, LaneOp.MOVE, 4 >> z, vector(q), t)])


@encodings("11101110 ukko qqqh tttt 1011 0kk1 0000")
def lane(at: Site, u: int, k: int, o: int, q: int, h: int, t: int) -> Effect:
    """k is 1 and a byte's number in doubleword h, or 0, a halfword's number and 1."""
    if k & 9 == 0 or (u and not o):
        return UNDEFINED
    size, byte = (1, k & 7) if k & 8 else (2, k & 6)
    if o:
        return alu(extract(t, vector(q) + 2 * h + byte // 4, 8 * (byte % 4), 8 * size, u))
    return alu(insert(vector(q), 8 * h + byte, size, t))


@encodings("11101100 000o ssss qqq0 1111 000k tttt")
def two_lanes(at: Site, o: int, s: int, q: int, k: int, t: int) -> Effect:
    pairs = (t, vector(q) + k), (s, vector(q) + k + 2)
    if not o and s == t:
        return UNDEFINED
    return Effect(Kind.MOVE_PAIR, [move(1 - o, core, word) for core, word in pairs])


@encodings("11101110 1011 0000 dddd 1011 0100 mmmm")
def double(at: Site, d: int, m: int) -> Effect:
    return alu(*(MicroOp(Op.MOVE, single(d, word), single(m, word)) for word in (0, 1)))


@encodings("11101110 1011 hhhh dddd 1011 0000 iiii")
def double_constant(at: Site, h: int, d: int, i: int) -> Effect:
    high = (h & 8) << 28 | (0x3FC00000 if h & 4 else 0x40000000) | ((h & 3) << 4 | i) << 16
    return alu(MicroOp(Op.MOVE, FLOAT + 2 * d), MicroOp(Op.MOVE, FLOAT + 2 * d + 1, Constant(high)))


@encodings("11111110 1x11 0000 dddd 1010 o1z0 mmmm")
def top_half(at: Site, x: int, d: int, o: int, z: int, m: int) -> Effect:
    """VMOVX and VINS, with which compilers shuffle integers too."""
    d, m = single(d, x), single(m, z)
    return alu(insert(d, 2, 2, m) if o else extract(d, m, 16, 16, True))


@encodings("11101110 000o nnnn tttt 1001 y001 0000")
def half(at: Site, o: int, n: int, t: int, y: int) -> Effect:
    d, m = (t, single(n, y)) if o else (single(n, y), t)
    return alu(extract(d, m, 0, 16, True))


@encodings("11101101 ux0o nnnn dddd 1001 iiiiiiii")
def transfer_half(at: Site, u: int, x: int, o: int, n: int, d: int, i: int) -> Effect:
    op, base = (Op.LOAD_HALF, at.base(n)) if o else (Op.STORE_HALF, n)
    effect = transfer(op, single(d, x), base, Constant(2 * i if u else -2 * i))
    return Effect(effect.kind, [effect.operations[0]._replace(n=MUST_BE_ALIGNED)])


@encodings("11101110 111o 1101 tttt 1010 0001 0000")
def predicate(at: Site, o: int, t: int) -> Effect:
    d, source = (t, PREDICATE) if o else (PREDICATE, t)
    return alu(MicroOp(Op.AND, d, source, Constant(EVERY_BYTE)))


@encodings("1110110p u1wo nnnn 1010 1111 1 iiiiiii")
def transfer_predicate(at: Site, p: int, u: int, w: int, o: int, n: int, i: int) -> Effect:
    offset = Constant(4 * i if u else -4 * i)
    op, t = (Op.LOAD_WORD, FIRST) if o else (Op.STORE_WORD, PREDICATE)
    steps = [access(op, t, n, offset if p else ZERO, MUST_BE_ALIGNED)]
    steps += [MicroOp(Op.AND, PREDICATE, FIRST, Constant(EVERY_BYTE))] * o
    steps += [MicroOp(Op.ADD, n, n, offset)] * w
    return Effect(Kind.LOAD if o else Kind.STORE, steps) if p or w else UNDEFINED


@encodings("11110 0000 0 zz nnnn 1110 1000 0000 0001")
def tail_predicate(at: Site, z: int, n: int) -> Effect:
    step = lanewise(at, LaneOp.FIRST, 1 << z, PREDICATE, n, result=Result.PREDICATE)
    return Effect(Kind.PREDICATE, [step])


@encodings("11111110 0k11 0001 kkk0 1111 0100 1101")
def predicate_block(at: Site, k: int) -> Effect:
    """VPST, or VPNOT if it has no mask."""
    if k:
        return UNDEFINED if at.in_vpt else Effect(Kind.PREDICATE, [], it_state=k << VPT_SHIFT)
    step = lanewise(
        at, LaneOp.SELECT, 1, PREDICATE, ZERO, ALL_ONES, signed=1, result=Result.PREDICATE
    )
    return Effect(Kind.PREDICATE, [step])


@encodings("111i1111 1000 0iii qqq0 kkkk 01o1 iiii")
def constant(at: Site, i: int, q: int, k: int, o: int) -> Effect:
    """k says where the byte goes, and whether it is moved or combined. o inverts it."""
    d = vector(q)
    if k == 14 and o:
        steps = scratch_of([-(i >> byte % 8 & 1) for byte in range(VECTOR_BYTES)], 1)
        return Effect(Kind.VECTOR, [*steps, lanewise(at, LaneOp.MOVE, 4, d, SCRATCH_VECTOR)])
    if k < 12:
        word = i << 8 * (k >> 1) if k < 8 else (i << 8 * (k >> 1 & 1)) * 0x10001
    elif k < 15:
        word = (i << 8 | 0xFF, i << 16 | 0xFFFF, i * 0x01010101)[k - 12]
    elif o:
        return UNDEFINED
    else:
        word = (i & 0x80) << 24 | (0x3E000000 if i & 0x40 else 0x40000000) | (i & 0x3F) << 19
    value = Constant(word ^ -o)
    if k < 12 and k & 1:
        return Effect(Kind.VECTOR, [lanewise(at, LaneOp.AND if o else LaneOp.OR, 4, d, d, value)])
    return Effect(Kind.VECTOR, [lanewise(at, LaneOp.MOVE, 4, d, value)])


@encodings("11101110 00zz nnn1 qqqo 1111 i110 mmmi")
def count(at: Site, z: int, n: int, q: int, o: int, i: int, m: int) -> Effect:
    """VIDUP and VDDUP from even register n, which wrap at odd register m unless that is the PC."""
    size, n, m, step = 1 << z, 2 * n, 2 * m + 1, -(1 << i) if o else 1 << i
    if z == 3 or m == SP:
        return UNDEFINED
    lanes = range(VECTOR_BYTES // size)
    if m == 15:
        steps = scratch_of([step * each for each in lanes], size)
        steps.append(lanewise(at, LaneOp.ADD, size, vector(q), SCRATCH_VECTOR, n))
        return Effect(Kind.VECTOR, [*steps, MicroOp(Op.ADD, n, n, Constant(step * len(lanes)))])
    move = MicroOp(Op.ADD, n, n, Constant(step))
    if o:
        wrap = [MicroOp(Op.LESS_UNSIGNED, FIRST, n, ONE), MicroOp(Op.MULTIPLY_ADD, n, FIRST, m, n)]
        advance = [*wrap, move]
    else:
        differs = [MicroOp(Op.XOR, FIRST, n, m), MicroOp(Op.LESS_UNSIGNED, FIRST, ZERO, FIRST)]
        advance = [move, *differs, MicroOp(Op.MULTIPLY, n, n, FIRST)]
    steps = [
        op for each in lanes for op in (insert(SCRATCH_VECTOR, size * each, size, n), *advance)
    ]
    return Effect(Kind.VECTOR, [*steps, lanewise(at, LaneOp.MOVE, 4, vector(q), SCRATCH_VECTOR)])


@encodings("11101110 101i iiii qqq0 1111 1100 tttt")
def shift_whole(at: Site, i: int, q: int, t: int) -> Effect:
    """VSHLC, which is simulated only where nothing predicates it."""
    bits = i or 32
    steps = [MicroOp(Op.XOR, SECOND, LOOP_STEP, ONE), MicroOp(Op.TRAP, a=SECOND)]
    for word in range(vector(q), vector(q) + 4):
        steps += [
            MicroOp(Op.SHIFT_LEFT, FIRST, word, Constant(bits)),
            MicroOp(Op.MERGE, FIRST, FIRST, t, Constant((1 << bits) - 1)),
            MicroOp(Op.SHIFT_RIGHT, t, word, Constant(32 - bits)),
            MicroOp(Op.MOVE, word, FIRST),
        ]
    return UNDEFINED if at.in_vpt else Effect(Kind.VECTOR, steps)
