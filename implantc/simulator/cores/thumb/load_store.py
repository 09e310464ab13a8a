"""The 32-bit load and store encodings.

o loads, z is the size, s extends the sign, u adds the offset, p applies it before the access and
w writes the address back.
"""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.operations import MUST_BE_ALIGNED, Op
from implantc.simulator.cores.instruction import (
    UNDEFINED,
    ZERO,
    Constant,
    Effect,
    Kind,
    MicroOp,
    Operand,
)
from implantc.simulator.cores.thumb.lowering import (
    FIRST,
    PC,
    SECOND,
    Site,
    access,
    alu,
    listed,
    transfer,
    transfer_list,
    transfer_words,
)

encodings = Encodings(32)

_SINGLE = {  # by s, z and o
    (0, 0, 0): Op.STORE_BYTE,
    (0, 1, 0): Op.STORE_HALF,
    (0, 2, 0): Op.STORE_WORD,
    (0, 0, 1): Op.LOAD_BYTE,
    (0, 1, 1): Op.LOAD_HALF,
    (0, 2, 1): Op.LOAD_WORD,
    (1, 0, 1): Op.LOAD_SIGNED_BYTE,
    (1, 1, 1): Op.LOAD_SIGNED_HALF,
}


def _single(
    op: Op | None,
    t: int,
    base: Operand,
    offset: Operand,
    before: tuple[MicroOp, ...] = (),
    after: tuple[MicroOp, ...] = (),
) -> Effect:
    if op is None:
        return UNDEFINED
    if t == PC and op is Op.LOAD_WORD:
        load = access(op, FIRST, base, offset, MUST_BE_ALIGNED)
        return Effect(Kind.LOAD, [*before, load, *after, MicroOp(Op.JUMP, a=FIRST)])
    effect = transfer(op, t, base, offset)
    if t == PC and effect.kind is Kind.LOAD:  # a preload hint
        return UNDEFINED if after else alu()
    return Effect(effect.kind, [*before, *effect.operations, *after])


@encodings("1111100 s u zz 1 1111 tttt iiiiiiiiiiii")
def literal(at: Site, s: int, u: int, z: int, t: int, i: int) -> Effect:
    return _single(_SINGLE.get((s, z, 1)), t, at.base(PC), Constant(i if u else -i))


@encodings("1111100 s 1 zz o nnnn tttt iiiiiiiiiiii")
def with_offset(at: Site, s: int, z: int, o: int, n: int, t: int, i: int) -> Effect:
    return _single(_SINGLE.get((s, z, o)), t, n, Constant(i))


@encodings("1111100 s 0 zz o nnnn tttt 1 p u w iiiiiiii")
def with_write_back(
    at: Site, s: int, z: int, o: int, n: int, t: int, p: int, u: int, w: int, i: int
) -> Effect:
    if not (p or w) or (w and n == t):
        return UNDEFINED
    offset = Constant(i if u else -i)
    after = (MicroOp(Op.ADD, n, n, offset),) * w
    return _single(_SINGLE.get((s, z, o)), t, n, offset if p else ZERO, after=after)


@encodings("1111100 s 0 zz o nnnn tttt 000000 ii mmmm")
def with_index(at: Site, s: int, z: int, o: int, n: int, t: int, i: int, m: int) -> Effect:
    before = (MicroOp(Op.SHIFT_LEFT, SECOND, m, Constant(i)),) if i else ()
    return _single(_SINGLE.get((s, z, o)), t, n, SECOND if i else m, before)


@encodings("1110100 pp 0 w o nnnn rrrrrrrrrrrrrrrr")
def multiple(at: Site, p: int, w: int, o: int, n: int, r: int) -> Effect:
    if p not in (1, 2) or (w and r >> n & 1):
        return UNDEFINED
    return transfer_list(o, listed(r), n, down=p == 2, write_back=w)


@encodings("111010001101 nnnn 1111 0000 000 h mmmm")
def table_branch(at: Site, n: int, h: int, m: int) -> Effect:
    steps = [
        MicroOp(Op.SHIFT_LEFT, SECOND, m, Constant(h)),
        MicroOp(Op.LOAD_HALF if h else Op.LOAD_BYTE, FIRST, at.read(n), SECOND),
        MicroOp(Op.ADD_LEFT, FIRST, Constant(at.pc | 1), FIRST, n=1),
        MicroOp(Op.JUMP, a=FIRST),
    ]
    return Effect(Kind.LOAD, steps)


def _exclusive(o: int, z: int, n: int, t: int, d: int, offset: int) -> Effect:
    """Nothing else runs, so an exclusive store always succeeds."""
    step = access(_SINGLE[0, z, o], t, n, Constant(offset), MUST_BE_ALIGNED)
    return Effect(Kind.LOAD, [step]) if o else Effect(Kind.STORE, [step, MicroOp(Op.MOVE, d)])


@encodings("11101000010 o nnnn tttt dddd iiiiiiii")
def exclusive_word(at: Site, o: int, n: int, t: int, d: int, i: int) -> Effect:
    return _exclusive(o, 2, n, t, d, 4 * i)


@encodings("11101000110 o nnnn tttt 1111 010 z dddd")
def exclusive_narrow(at: Site, o: int, n: int, t: int, z: int, d: int) -> Effect:
    return _exclusive(o, z, n, t, d, 0)


@encodings("1110100 p u 1 w o nnnn tttt ssss iiiiiiii")
def dual(at: Site, p: int, u: int, w: int, o: int, n: int, t: int, s: int, i: int) -> Effect:
    if not (p or w) or PC in (t, s) or (w and n in (t, s)) or (o and t == s):
        return UNDEFINED
    offset = 4 * i if u else -4 * i
    return transfer_words(o, [t, s], at.base(n) if o else n, offset * p, offset if w else None)
