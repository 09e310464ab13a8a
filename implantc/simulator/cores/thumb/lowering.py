"""The micro-operations of instructions that have both a 16-bit and a 32-bit encoding."""

from enum import IntEnum
from typing import NamedTuple

from implantc.simulator.cores.engine.operations import (
    DISCARD,
    MUST_BE_ALIGNED,
    TEMPORARY,
    Op,
    Shift,
)
from implantc.simulator.cores.instruction import (
    STORES,
    UNDEFINED,
    ZERO,
    Constant,
    Effect,
    Kind,
    MicroOp,
    Operand,
)

SP, LR, PC = 13, 14, 15
FIRST, SECOND, THIRD = range(TEMPORARY, TEMPORARY + 3)
ALL_ONES = Constant(-1)
SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED, Op.ROTATE)


class Site(NamedTuple):
    """Where an instruction stands."""

    address: int
    in_it: bool
    baseline: bool  # ARMv6-M
    in_vpt: bool = False

    @property
    def pc(self) -> int:
        return self.address + 4

    def read(self, register: int) -> Operand:
        return Constant(self.pc) if register == PC else register

    def base(self, register: int) -> Operand:
        """A register as the base of an address, where the PC reads as a multiple of 4."""
        return Constant(self.pc & ~3) if register == PC else register


class Alu(IntEnum):
    """Data-processing operations, numbered as in the 32-bit encodings."""

    AND, BIC, ORR, ORN, EOR = range(5)
    ADD, ADC, SBC, SUB, RSB = 8, 10, 11, 13, 14


_LOGICAL = {Alu.AND: Op.AND, Alu.BIC: Op.AND_NOT, Alu.ORR: Op.OR, Alu.ORN: Op.OR, Alu.EOR: Op.XOR}


def alu(*operations: MicroOp, kind: Kind = Kind.ALU) -> Effect:
    return Effect(kind, list(operations))


def process(operation: Alu, d: int, a: Operand, b: Operand, sets_flags: bool) -> list[MicroOp]:
    """d = a `operation` b. A logical operation leaves the carry to whatever shifted b."""
    steps = []
    if operation in (Alu.ORN, Alu.SBC):
        steps.append(MicroOp(Op.XOR, SECOND, b, ALL_ONES))
        b = SECOND
    if operation in _LOGICAL:
        d = SECOND if d == DISCARD else d
        steps.append(MicroOp(_LOGICAL[operation], d, a, b))
        return [*steps, MicroOp(Op.SET_NZ, a=d)] if sets_flags else steps
    if operation in (Alu.ADC, Alu.SBC):
        return [*steps, MicroOp(Op.ADD_CARRY_FLAGS if sets_flags else Op.ADD_CARRY, d, a, b)]
    if operation is Alu.ADD:
        return [MicroOp(Op.ADD_FLAGS if sets_flags else Op.ADD, d, a, b)]
    a, b = (b, a) if operation is Alu.RSB else (a, b)
    return [MicroOp(Op.SUBTRACT_FLAGS if sets_flags else Op.SUBTRACT, d, a, b)]


def move(d: int, source: Operand, sets_flags: bool) -> list[MicroOp]:
    return [MicroOp(Op.MOVE, d, source), *[MicroOp(Op.SET_NZ, a=d)] * sets_flags]


def shift_by_constant(kind: int, d: int, m: int, amount: int, sets_carry: bool) -> list[MicroOp]:
    """An encoded amount of 0 means 32 for the right shifts."""
    if kind == Shift.LEFT and amount == 0:
        return [MicroOp(Op.MOVE, d, m)]
    amount = amount or 32
    carry = MicroOp(Op.SET_CARRY, a=m, n=32 - amount if kind == Shift.LEFT else amount - 1)
    return [*[carry] * sets_carry, MicroOp(SHIFTS[kind], d, m, Constant(amount))]


def shift_by_register(kind: int, d: int, n: int, m: int, sets_flags: bool) -> Effect:
    shift = MicroOp(SHIFTS[kind], d, n, m)
    if not sets_flags:
        return alu(shift)
    return alu(MicroOp(Op.SET_SHIFT_CARRY, a=n, b=m, n=kind), shift, MicroOp(Op.SET_NZ, a=d))


def extract(d: int, m: int, lowest: int, bits: int, is_unsigned: int) -> MicroOp:
    if is_unsigned:
        return MicroOp(Op.MERGE, d, ZERO, m, Constant((1 << bits) - 1), lowest)
    return MicroOp(Op.EXTRACT_SIGNED, d, m, Constant(bits), n=lowest)


def reverse(operation: int, d: int, m: int) -> Effect:
    """REV, REV16, RBIT and REVSH."""
    steps = [MicroOp(Op.REVERSE_BITS if operation == 2 else Op.REVERSE_BYTES, d, m)]
    if operation & 1:
        steps.append(
            MicroOp(Op.ROTATE if operation == 1 else Op.SHIFT_RIGHT_SIGNED, d, d, Constant(16))
        )
    return alu(*steps)


def access(op: Op, t: int, base: Operand, offset: Operand, alignment: int = 0) -> MicroOp:
    if op in STORES:
        return MicroOp(op, a=base, b=offset, c=t, n=alignment)
    return MicroOp(op, t, base, offset, n=alignment)


def transfer(op: Op, t: int, base: Operand, offset: Operand) -> Effect:
    """A single load or store."""
    return Effect(Kind.STORE if op in STORES else Kind.LOAD, [access(op, t, base, offset)])


def transfer_words(
    loads: int, registers: list[int], base: Operand, offset: int, write_back: int | None = None
) -> Effect:
    """Move consecutive words from base + offset, and then add `write_back` to the base."""
    if not registers:
        return UNDEFINED
    op = Op.LOAD_WORD if loads else Op.STORE_WORD
    steps = [
        access(
            op,
            FIRST if loads and t == PC else t,
            base,
            Constant(offset + 4 * index),
            MUST_BE_ALIGNED,
        )
        for index, t in enumerate(registers)
    ]
    steps.sort(key=lambda step: step.d == base)  # the base is overwritten last
    if write_back is not None:
        if isinstance(base, Constant):
            return UNDEFINED
        steps.append(MicroOp(Op.ADD, base, base, Constant(write_back)))
    if loads and PC in registers:
        steps.append(MicroOp(Op.JUMP, a=FIRST))
    return Effect(Kind.LOAD_MULTIPLE if loads else Kind.STORE_MULTIPLE, steps)


def transfer_list(loads: int, registers: list[int], n: int, down: int, write_back: int) -> Effect:
    """LDM and STM, incrementing after or decrementing before."""
    size = 4 * len(registers)
    change = (-size if down else size) if write_back else None
    return transfer_words(loads, registers, n, -size if down else 0, change)


def listed(mask: int) -> list[int]:
    return [register for register in range(16) if mask >> register & 1]
