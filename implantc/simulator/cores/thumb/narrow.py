"""The 16-bit Thumb encodings. Most set the flags, except inside an IT block."""

from implantc.simulator.cores.encodings import Encodings, sign_extend
from implantc.simulator.cores.engine.operations import DISCARD, INTERRUPT_MASKS, Op, Shift
from implantc.simulator.cores.instruction import (
    ONE,
    UNDEFINED,
    ZERO,
    Condition,
    Constant,
    Effect,
    Kind,
    MicroOp,
)
from implantc.simulator.cores.thumb import lowering
from implantc.simulator.cores.thumb.lowering import (
    FIRST,
    LR,
    PC,
    SP,
    Alu,
    Site,
    alu,
    listed,
    process,
    transfer,
    transfer_list,
)

encodings = Encodings(16)


@encodings("00011 i o mmm nnn ddd")
def add_or_subtract(at: Site, i: int, o: int, m: int, n: int, d: int) -> Effect:
    return alu(*process(Alu.SUB if o else Alu.ADD, d, n, Constant(m) if i else m, not at.in_it))


@encodings("000 oo iiiii mmm ddd")
def shift(at: Site, o: int, i: int, m: int, d: int) -> Effect:
    steps = lowering.shift_by_constant(o, d, m, i, not at.in_it)
    return alu(*steps) if at.in_it else alu(*steps, MicroOp(Op.SET_NZ, a=d))


@encodings("001 oo ddd iiiiiiii")
def immediate(at: Site, o: int, d: int, i: int) -> Effect:
    if o == 0:
        return alu(*lowering.move(d, Constant(i), not at.in_it))
    if o == 1:
        return alu(*process(Alu.SUB, DISCARD, d, Constant(i), True))
    return alu(*process(Alu.ADD if o == 2 else Alu.SUB, d, d, Constant(i), not at.in_it))


_OPERATIONS = {0: Alu.AND, 1: Alu.EOR, 5: Alu.ADC, 6: Alu.SBC, 12: Alu.ORR, 14: Alu.BIC}
_SHIFTS = {2: Shift.LEFT, 3: Shift.RIGHT, 4: Shift.RIGHT_SIGNED, 7: Shift.ROTATE}
_COMPARISONS = {8: Alu.AND, 10: Alu.SUB, 11: Alu.ADD}


@encodings("010000 oooo mmm ddd")
def two_registers(at: Site, o: int, m: int, d: int) -> Effect:
    sets_flags = not at.in_it
    if o in _OPERATIONS:
        return alu(*process(_OPERATIONS[o], d, d, m, sets_flags))
    if o in _SHIFTS:
        return lowering.shift_by_register(_SHIFTS[o], d, d, m, sets_flags)
    if o in _COMPARISONS:
        return alu(*process(_COMPARISONS[o], DISCARD, d, m, True))
    if o == 9:
        return alu(*process(Alu.RSB, d, m, ZERO, sets_flags))
    flags = [MicroOp(Op.SET_NZ, a=d)] * sets_flags
    if o == 13:
        return Effect(Kind.MULTIPLY, [MicroOp(Op.MULTIPLY, d, d, m), *flags])
    return alu(MicroOp(Op.XOR, d, m, lowering.ALL_ONES), *flags)


@encodings("01000111 k mmmm 000")
def branch_exchange(at: Site, k: int, m: int) -> Effect:
    if not k:
        return Effect(Kind.JUMP, [MicroOp(Op.JUMP, a=at.read(m))])
    link = MicroOp(Op.MOVE, LR, Constant(at.address + 3))
    return Effect(Kind.JUMP, [MicroOp(Op.MOVE, FIRST, m), link, MicroOp(Op.JUMP, a=FIRST)])


@encodings("01000101 n mmmm nnn")
def compare_high(at: Site, n: int, m: int) -> Effect:
    return alu(*process(Alu.SUB, DISCARD, n, m, True))


@encodings("010001 o 0 d mmmm ddd")
def add_or_move_high(at: Site, o: int, d: int, m: int) -> Effect:
    result = FIRST if d == PC else d
    step = (
        MicroOp(Op.MOVE, result, at.read(m))
        if o
        else MicroOp(Op.ADD, result, at.read(d), at.read(m))
    )
    if d != PC:
        return alu(step)
    return Effect(Kind.JUMP, [step, MicroOp(Op.OR, FIRST, FIRST, ONE), MicroOp(Op.JUMP, a=FIRST)])


@encodings("01001 ttt iiiiiiii")
def load_literal(at: Site, t: int, i: int) -> Effect:
    return transfer(Op.LOAD_WORD, t, at.base(PC), Constant(4 * i))


_INDEXED = (
    Op.STORE_WORD,
    Op.STORE_HALF,
    Op.STORE_BYTE,
    Op.LOAD_SIGNED_BYTE,
    Op.LOAD_WORD,
    Op.LOAD_HALF,
    Op.LOAD_BYTE,
    Op.LOAD_SIGNED_HALF,
)


@encodings("0101 ooo mmm nnn ttt")
def transfer_indexed(at: Site, o: int, m: int, n: int, t: int) -> Effect:
    return transfer(_INDEXED[o], t, n, m)


@encodings("011 b o iiiii nnn ttt")
def transfer_word_or_byte(at: Site, b: int, o: int, i: int, n: int, t: int) -> Effect:
    return transfer(_INDEXED[4 * o + 2 * b], t, n, Constant(i if b else 4 * i))


@encodings("1000 o iiiii nnn ttt")
def transfer_half(at: Site, o: int, i: int, n: int, t: int) -> Effect:
    return transfer(Op.LOAD_HALF if o else Op.STORE_HALF, t, n, Constant(2 * i))


@encodings("1001 o ttt iiiiiiii")
def transfer_stack(at: Site, o: int, t: int, i: int) -> Effect:
    return transfer(Op.LOAD_WORD if o else Op.STORE_WORD, t, SP, Constant(4 * i))


@encodings("1010 o ddd iiiiiiii")
def form_address(at: Site, o: int, d: int, i: int) -> Effect:
    return alu(MicroOp(Op.ADD, d, at.base(SP if o else PC), Constant(4 * i)))


@encodings("10110000 o iiiiiii")
def adjust_stack(at: Site, o: int, i: int) -> Effect:
    return alu(MicroOp(Op.ADD, SP, SP, Constant(-4 * i if o else 4 * i)))


@encodings("1011 o 0 i 1 iiiii nnn")
def compare_and_branch(at: Site, o: int, i: int, n: int) -> Effect:
    if at.baseline or at.in_it:
        return UNDEFINED
    test = MicroOp(Op.BRANCH_NOT_EQUAL if o else Op.BRANCH_EQUAL, a=n)
    return Effect(Kind.BRANCH, [test], at.pc + 2 * i)


@encodings("10110010 u b mmm ddd")
def extend(at: Site, u: int, b: int, m: int, d: int) -> Effect:
    return alu(lowering.extract(d, m, 0, 8 if b else 16, u))


@encodings("1011 o 10 k rrrrrrrr")
def push_or_pop(at: Site, o: int, k: int, r: int) -> Effect:
    return transfer_list(o, listed(r | k << (PC if o else LR)), SP, down=not o, write_back=True)


@encodings("10110110011 e 00 p f")
def change_interrupt_masks(at: Site, e: int, p: int, f: int) -> Effect:
    masks = [INTERRUPT_MASKS] * p + [INTERRUPT_MASKS + 2] * f
    return alu(*(MicroOp(Op.MOVE, mask, Constant(e)) for mask in masks))


@encodings("10111010 oo mmm ddd")
def reverse(at: Site, o: int, m: int, d: int) -> Effect:
    return UNDEFINED if o == 2 else lowering.reverse(o, d, m)


@encodings("10111111 hhhh 0000")
def hint(at: Site, h: int) -> Effect:
    """WFE and WFI would wait for an interrupt, and there are none."""
    return UNDEFINED if h in (2, 3) else alu()


@encodings("10111111 iiiiiiii")
def if_then(at: Site, i: int) -> Effect:
    if at.baseline or at.in_it or i >> 4 == 15:
        return UNDEFINED
    return Effect(Kind.IF_THEN, [], it_state=i)


@encodings("1100 o nnn rrrrrrrr")
def transfer_multiple(at: Site, o: int, n: int, r: int) -> Effect:
    return transfer_list(o, listed(r), n, down=False, write_back=not (o and r >> n & 1))


@encodings("1101 cccc iiiiiiii")
def branch_if(at: Site, c: int, i: int) -> Effect:
    if c >= Condition.ALWAYS or at.in_it:
        return UNDEFINED
    return Effect(Kind.BRANCH, [MicroOp(Op.BRANCH)], at.pc + 2 * sign_extend(i, 8), Condition(c))


@encodings("11100 iiiiiiiiiii")
def branch(at: Site, i: int) -> Effect:
    return Effect(Kind.BRANCH, [MicroOp(Op.BRANCH)], at.pc + 2 * sign_extend(i, 11))
