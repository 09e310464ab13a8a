"""The RV32IMC decoder.

d is rd, n is rs1, m is rs2, f is funct3 and i is an immediate. Where an encoding scatters an
immediate, each piece has a letter of its own.
"""

from implantc.simulator.cores.encodings import Encodings, sign_extend
from implantc.simulator.cores.engine.operations import DISCARD, TEMPORARY, Op
from implantc.simulator.cores.instruction import (
    UNDEFINED,
    ZERO,
    Constant,
    Effect,
    Instruction,
    Kind,
    MicroOp,
    Operand,
    assemble,
)

RA, SP, GP = 1, 2, 3
_full, _compressed = Encodings(32), Encodings(16)

_ALU = (Op.ADD, Op.SHIFT_LEFT, Op.LESS, Op.LESS_UNSIGNED, Op.XOR, Op.SHIFT_RIGHT, Op.OR, Op.AND)
_ALTERNATE = {0: Op.SUBTRACT, 5: Op.SHIFT_RIGHT_SIGNED}
_DIVIDES = (Op.DIVIDE, Op.DIVIDE_UNSIGNED, Op.REMAINDER, Op.REMAINDER_UNSIGNED)
_STORES = {0: Op.STORE_BYTE, 1: Op.STORE_HALF, 2: Op.STORE_WORD}
_LOADS = {
    0: Op.LOAD_SIGNED_BYTE,
    1: Op.LOAD_SIGNED_HALF,
    2: Op.LOAD_WORD,
    4: Op.LOAD_BYTE,
    5: Op.LOAD_HALF,
}
_BRANCHES = {
    0: Op.BRANCH_EQUAL,
    1: Op.BRANCH_NOT_EQUAL,
    4: Op.BRANCH_LESS,
    5: Op.BRANCH_NOT_LESS,
    6: Op.BRANCH_LESS_UNSIGNED,
    7: Op.BRANCH_NOT_LESS_UNSIGNED,
}


def decode(code: bytes, address: int) -> Instruction:
    """Decode the instruction that `code` starts with."""
    size = 4 if code[0] & 3 == 3 else 2
    encodings = _full if size == 4 else _compressed
    bits = int.from_bytes(code[:size], "little")
    effect = encodings.decode(bits, address) if len(code) >= size else UNDEFINED
    return assemble(address, size, effect)


def _read(register: int) -> Operand:
    return register or ZERO


def _alu(op: Op, d: int, n: int, operand: Operand = ZERO) -> Effect:
    return Effect(Kind.ALU, [MicroOp(op, d or DISCARD, _read(n), operand)])


def _load(op: Op, d: int, n: int, offset: int) -> Effect:
    return Effect(Kind.LOAD, [MicroOp(op, d or DISCARD, _read(n), Constant(offset))])


def _store(op: Op, m: int, n: int, offset: int) -> Effect:
    return Effect(Kind.STORE, [MicroOp(op, a=_read(n), b=Constant(offset), c=_read(m))])


def _link(d: int, following: int) -> list[MicroOp]:
    return [MicroOp(Op.MOVE, d, Constant(following))] if d else []


def _jump(d: int, n: int, offset: int, following: int) -> Effect:
    if not offset and d != n:
        return Effect(Kind.JUMP, [*_link(d, following), MicroOp(Op.JUMP, a=_read(n))])
    target = MicroOp(Op.ADD, TEMPORARY, _read(n), Constant(offset))
    return Effect(Kind.JUMP, [target, *_link(d, following), MicroOp(Op.JUMP, a=TEMPORARY)])


def _gather(field: int, *positions: int) -> int:
    """Place a field's bits, most significant first, at the given positions."""
    return sum((field >> bit & 1) << place for bit, place in enumerate(reversed(positions)))


@_full("0 o 00000 iiiii nnnnn f01 ddddd 0010011")
def shift_immediate(at: int, o: int, i: int, n: int, f: int, d: int) -> Effect:
    if o and not f:
        return UNDEFINED
    return _alu(Op.SHIFT_RIGHT_SIGNED if o else _ALU[4 * f + 1], d, n, Constant(i))


@_full("iiiiiiiiiiii nnnnn fff ddddd 0010011")
def with_immediate(at: int, i: int, n: int, f: int, d: int) -> Effect:
    return UNDEFINED if f in (1, 5) else _alu(_ALU[f], d, n, Constant(sign_extend(i, 12)))


@_full("0 o 00000 mmmmm nnnnn fff ddddd 0110011")
def with_register(at: int, o: int, m: int, n: int, f: int, d: int) -> Effect:
    op = _ALTERNATE.get(f) if o else _ALU[f]
    if op is None:
        return UNDEFINED
    if f not in (1, 5):
        return _alu(op, d, n, _read(m))
    amount = MicroOp(Op.AND, TEMPORARY, _read(m), Constant(31))
    return Effect(Kind.ALU, [amount, *_alu(op, d, n, TEMPORARY).operations])


@_full("0000001 mmmmm nnnnn fff ddddd 0110011")
def multiply_or_divide(at: int, m: int, n: int, f: int, d: int) -> Effect:
    d, a, b = d or DISCARD, _read(n), _read(m)
    if f >= 4:  # by zero, a quotient has every bit set and a remainder is the dividend
        return Effect(
            Kind.DIVIDE, [MicroOp(_DIVIDES[f - 4], d, a, b, a if f & 2 else Constant(-1))]
        )
    if f == 3:
        return Effect(Kind.MULTIPLY_HIGH, [MicroOp(Op.MULTIPLY_LONG, DISCARD, a, b, d)])
    op = (Op.MULTIPLY, Op.MULTIPLY_HIGH, Op.MULTIPLY_HIGH_MIXED)[f]
    return Effect(Kind.MULTIPLY_HIGH if f else Kind.MULTIPLY, [MicroOp(op, d, a, b)])


@_full("iiiiiiiiiiii nnnnn fff ddddd 0000011")
def load(at: int, i: int, n: int, f: int, d: int) -> Effect:
    return _load(_LOADS[f], d, n, sign_extend(i, 12)) if f in _LOADS else UNDEFINED


@_full("iiiiiii mmmmm nnnnn fff iiiii 0100011")
def store(at: int, i: int, m: int, n: int, f: int) -> Effect:
    return _store(_STORES[f], m, n, sign_extend(i, 12)) if f in _STORES else UNDEFINED


@_full("s iiiiii mmmmm nnnnn fff iiii h 1100011")
def branch(at: int, s: int, i: int, m: int, n: int, f: int, h: int) -> Effect:
    if f not in _BRANCHES:
        return UNDEFINED
    target = at + sign_extend(s << 12 | h << 11 | i << 1, 13)
    return Effect(Kind.BRANCH, [MicroOp(_BRANCHES[f], a=_read(n), b=_read(m))], target)


@_full("iiiiiiiiiiiiiiiiiiii ddddd 0o10111")
def upper_immediate(at: int, i: int, d: int, o: int) -> Effect:
    return Effect(
        Kind.ALU, [MicroOp(Op.MOVE, d or DISCARD, Constant((i << 12) + (0 if o else at)))]
    )


@_full("s iiiiiiiiii j hhhhhhhh ddddd 1101111")
def jump_and_link(at: int, s: int, i: int, j: int, h: int, d: int) -> Effect:
    target = at + sign_extend(s << 20 | h << 12 | j << 11 | i << 1, 21)
    return Effect(Kind.CALL, [*_link(d, at + 4), MicroOp(Op.BRANCH)], target)


@_full("iiiiiiiiiiii nnnnn 000 ddddd 1100111")
def jump_register(at: int, i: int, n: int, d: int) -> Effect:
    return _jump(d, n, sign_extend(i, 12), at + 4)


@_full("0000-------- 00000 000 00000 0001111")
def fence(at: int) -> Effect:
    return Effect(Kind.SYSTEM, [])


@_compressed("000 iiiiiiii ddd 00")
def stack_address(at: int, i: int, d: int) -> Effect:
    offset = _gather(i, 5, 4, 9, 8, 7, 6, 2, 3)
    return _alu(Op.ADD, 8 + d, SP, Constant(offset)) if offset else UNDEFINED


@_compressed("o10 iii nnn ii ttt 00")
def transfer_word(at: int, o: int, i: int, n: int, t: int) -> Effect:
    offset = _gather(i, 5, 4, 3, 2, 6)
    if o:
        return _store(Op.STORE_WORD, 8 + t, 8 + n, offset)
    return _load(Op.LOAD_WORD, 8 + t, 8 + n, offset)


@_compressed("0o0 i ddddd iiiii 01")
def add_or_load_immediate(at: int, o: int, i: int, d: int) -> Effect:
    return _alu(Op.ADD, d, 0 if o else d, Constant(sign_extend(i, 6)))


@_compressed("o01 iiiiiiiiiii 01")
def short_jump(at: int, o: int, i: int) -> Effect:
    target = at + sign_extend(_gather(i, 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5), 12)
    return Effect(Kind.CALL, [*_link(0 if o else RA, at + 2), MicroOp(Op.BRANCH)], target)


@_compressed("011 i ddddd iiiii 01")
def adjust_stack_or_load_upper(at: int, i: int, d: int) -> Effect:
    if not i:
        return UNDEFINED
    if d == SP:
        return _alu(Op.ADD, SP, SP, Constant(sign_extend(_gather(i, 9, 4, 6, 8, 7, 5), 10)))
    return _alu(Op.ADD, d, 0, Constant(sign_extend(i, 6) << 12))


@_compressed("100 0 11 ddd oo mmm 01")
def two_registers(at: int, d: int, o: int, m: int) -> Effect:
    return _alu((Op.SUBTRACT, Op.XOR, Op.OR, Op.AND)[o], 8 + d, 8 + d, 8 + m)


@_compressed("100 i 10 ddd iiiii 01")
def and_immediate(at: int, i: int, d: int) -> Effect:
    return _alu(Op.AND, 8 + d, 8 + d, Constant(sign_extend(i, 6)))


@_compressed("100 0 0o ddd iiiii 01")
def shift_right(at: int, o: int, d: int, i: int) -> Effect:
    return _alu(Op.SHIFT_RIGHT_SIGNED if o else Op.SHIFT_RIGHT, 8 + d, 8 + d, Constant(i))


@_compressed("11o iii nnn iiiii 01")
def branch_on_zero(at: int, o: int, i: int, n: int) -> Effect:
    target = at + sign_extend(_gather(i, 8, 4, 3, 7, 6, 2, 1, 5), 9)
    return Effect(Kind.BRANCH, [MicroOp(_BRANCHES[o], a=8 + n)], target)


@_compressed("000 0 ddddd iiiii 10")
def shift_left(at: int, d: int, i: int) -> Effect:
    return _alu(Op.SHIFT_LEFT, d, d, Constant(i))


@_compressed("010 i ddddd iiiii 10")
def load_from_stack(at: int, i: int, d: int) -> Effect:
    return _load(Op.LOAD_WORD, d, SP, _gather(i, 5, 4, 3, 2, 7, 6)) if d else UNDEFINED


@_compressed("110 iiiiii mmmmm 10")
def store_to_stack(at: int, i: int, m: int) -> Effect:
    return _store(Op.STORE_WORD, m, SP, _gather(i, 5, 4, 3, 2, 7, 6))


@_compressed("100 o ddddd mmmmm 10")
def jump_move_or_add(at: int, o: int, d: int, m: int) -> Effect:
    if m:
        return _alu(Op.ADD, d, d if o else 0, m)
    return _jump(RA if o else 0, d, 0, at + 2) if d else UNDEFINED
