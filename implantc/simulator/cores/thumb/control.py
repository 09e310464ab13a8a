"""The 32-bit branch and system encodings, which include all the 32-bit ones of ARMv6-M."""

from implantc.simulator.cores.encodings import Encodings, sign_extend
from implantc.simulator.cores.engine.operations import (
    FLAGS,
    INTERRUPT_MASKS,
    LANE_FLAGS,
    SATURATED,
    Op,
)
from implantc.simulator.cores.instruction import (
    UNDEFINED,
    Condition,
    Constant,
    Effect,
    Kind,
    MicroOp,
)
from implantc.simulator.cores.thumb.lowering import FIRST, LR, SP, Site, alu, extract

encodings = Encodings(32)

# Special registers by number: where each is kept, and how many bits it has.
_SPECIAL = {
    8: (SP, 32),
    16: (INTERRUPT_MASKS, 1),
    17: (INTERRUPT_MASKS + 1, 8),
    19: (INTERRUPT_MASKS + 2, 1),
}


@encodings("11110 s iiiiiiiiii 1 k j1j iiiiiiiiiii")
def branch(at: Site, s: int, i: int, k: int, j: int) -> Effect:
    target = at.pc + 2 * sign_extend(s << 23 | (j if s else j ^ 3) << 21 | i, 24)
    if k:
        link = MicroOp(Op.MOVE, LR, Constant(at.pc | 1))
        return Effect(Kind.CALL, [link, MicroOp(Op.BRANCH)], target)
    return UNDEFINED if at.baseline else Effect(Kind.BRANCH, [MicroOp(Op.BRANCH)], target)


@encodings("111100111000 nnnn 1000 f g 00 rrrrrrrr")
def write_special(at: Site, n: int, f: int, g: int, r: int) -> Effect:
    if r in _SPECIAL:
        register, bits = _SPECIAL[r]
        return Effect(Kind.SYSTEM, [extract(register, n, 0, bits, True)])
    if r > 3:
        return UNDEFINED
    steps = [extract(FLAGS, n, 28, 4, True)] * f
    if not at.baseline:
        steps += [extract(SATURATED, n, 27, 1, True)] * f
        for lane in range(4 * g):
            steps.append(extract(FIRST, n, 16 + lane, 1, False))
            steps.append(
                MicroOp(Op.MERGE, LANE_FLAGS, LANE_FLAGS, FIRST, Constant(255 << 8 * lane))
            )
    return Effect(Kind.SYSTEM, steps)


@encodings("1111001111101111 1000 dddd rrrrrrrr")
def read_special(at: Site, d: int, r: int) -> Effect:
    if r in _SPECIAL:
        return Effect(Kind.SYSTEM, [MicroOp(Op.MOVE, d, _SPECIAL[r][0])])
    if r in (5, 6, 7, 20):  # no exception is active, and CONTROL is as after reset
        return Effect(Kind.SYSTEM, [MicroOp(Op.MOVE, d)])
    if r > 3:
        return UNDEFINED
    steps = [
        MicroOp(Op.SHIFT_LEFT, d, FLAGS, Constant(28)),
        MicroOp(Op.ADD_LEFT, d, d, SATURATED, n=27),
    ]
    for lane in range(4):
        bit = 16 + lane
        steps.append(MicroOp(Op.MERGE, d, d, LANE_FLAGS, Constant(1 << bit), (8 * lane - bit) & 31))
    return Effect(Kind.SYSTEM, steps)


@encodings("1111001110101111 10000000 hhhhhhhh")
def hint(at: Site, h: int) -> Effect:
    return UNDEFINED if at.baseline or h in (2, 3) else alu()


@encodings("1111001110111111 10001111 oooo ----")
def barrier(at: Site, o: int) -> Effect:
    known = o in (4, 5, 6) or (o == 2 and not at.baseline)  # DSB, DMB, ISB and CLREX
    return Effect(Kind.SYSTEM, []) if known else UNDEFINED


@encodings("11110 s cccc iiiiii 10 j 0 k iiiiiiiiiii")
def branch_if(at: Site, s: int, c: int, i: int, j: int, k: int) -> Effect:
    if c >= Condition.ALWAYS or at.in_it or at.baseline:
        return UNDEFINED
    target = at.pc + 2 * sign_extend(s << 19 | k << 18 | j << 17 | i, 20)
    return Effect(Kind.BRANCH, [MicroOp(Op.BRANCH)], target, Condition(c))
