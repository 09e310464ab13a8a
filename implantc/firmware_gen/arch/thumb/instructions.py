"""Thumb's registers, and the sequences for numbers that one instruction cannot hold."""

import numpy as np

from implantc.firmware_gen.assembler.instructions import Instruction, Operand, RegisterClass, asm

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
LOW: RegisterClass = REGISTERS[:8]  # all that most 16-bit instructions can reach
# Those that a function need not save come first.
GENERAL: RegisterClass = (*REGISTERS[:4], "r12", "lr", *REGISTERS[4:12])
HIGH: RegisterClass = tuple(each for each in GENERAL if each not in LOW)

# A local label for branching over a few instructions: SKIP as a target, SKIPPED where it stands.
SKIP, SKIPPED = "1f", asm("1:")
OPPOSITE = {"eq": "ne", "ne": "eq", "gt": "le", "lt": "ge"}  # of the conditions that we use
# By the type's kind and bytes.
LOADS = {"u1": "ldrb", "i1": "ldrsb", "u2": "ldrh", "i2": "ldrsh", "u4": "ldr", "i4": "ldr"}
STORES = {1: "strb", 2: "strh", 4: "str"}


def load_of(dtype: np.dtype) -> str:
    return LOADS[f"{dtype.kind}{dtype.itemsize}"]


def is_immediate(value: int) -> bool:
    """Whether a data-processing instruction of Thumb-2 can hold the 32 bits."""
    value &= 0xFFFFFFFF
    byte = (value | value >> 8) & 0xFF
    repeats = value in (byte * 0x00010001, byte * 0x01000100, byte * 0x01010101)
    return repeats or value < (value & -value) << 8


def moving(target: Operand, value: int) -> list[Instruction]:
    """target = value in Thumb-2, with no flag changed."""
    high, low = divmod(value & 0xFFFFFFFF, 0x10000)
    if is_immediate(value):
        return [asm("mov", target, value & 0xFFFFFFFF)]
    return [asm("movw", target, low), *[asm("movt", target, high)] * (high > 0)]


def add(target: Operand, source: Operand, amount: int) -> list[Instruction]:
    """target = source + amount in Thumb-2, for any amount, with no other register or flag."""
    mnemonic, rest = "add" if amount >= 0 else "sub", abs(amount)
    lines: list[Instruction] = []
    while rest or (not lines and target != source):
        dropped = rest.bit_length() - 8 if rest > 4095 else 0
        part = rest >> dropped << dropped
        lines.append(asm(mnemonic, target, source, part))
        source, rest = target, rest - part
    return lines


def constant(target: Operand, value: int) -> list[Instruction]:
    """target = value, for a low register and a value that is not negative, on any Thumb core."""
    if value < 256:
        return [asm("movs", target, value)]
    bits = min(value.bit_length() - 8, 8)
    low = [asm("adds", target, value % (1 << bits))] if value % (1 << bits) else []
    return [*constant(target, value >> bits), asm("lsls", target, target, bits), *low]


def advance(register: Operand, amount: int, spare: Operand) -> list[Instruction]:
    """register += amount on any Thumb core. It may change `spare`, and both are low registers."""
    if amount < 256:
        return [asm("adds", register, amount)] * (amount > 0)
    return [*constant(spare, amount), asm("adds", register, spare)]
