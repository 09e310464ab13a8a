"""Thumb instructions on virtual registers (v0, v1, ...): their order, registers and cycles."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from implantc.firmware_gen.assembly import remark, substituted

# The registers that cost nothing to use come first.
ALLOCATION_ORDER = ("r0", "r1", "r2", "r3", "r12", "lr", *(f"r{n}" for n in range(4, 12)))
WINDOW = 32  # how far an instruction may move up
VIRTUAL = r"\b(v\d+)\b"


class OutOfRegisters(Exception):
    pass


@dataclass(eq=False)
class Op:
    """Instructions that stay together. Loads and stores of one `element` keep their order."""

    lines: Sequence[str]
    result: str | None = None
    element: object = None
    remark: str = ""
    registers: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.registers = list(dict.fromkeys(re.findall(VIRTUAL, " ".join(self.lines))))
        self.is_load = self.lines[0].startswith("ldr")


def is_immediate(value: int) -> bool:
    """Whether a data-processing instruction can hold the 32 bits."""
    value &= 0xFFFFFFFF
    byte = (value | value >> 8) & 0xFF
    repeats = value in (byte * 0x00010001, byte * 0x01000100, byte * 0x01010101)
    return repeats or value < (value & -value) << 8


def cycles(ops: Sequence[Op]) -> int:
    """A load takes two cycles, or one straight after a load that it does not depend on."""
    total, loaded = 0, None
    for op in ops:
        total += len(op.lines) + (op.is_load and (loaded is None or loaded in op.registers))
        loaded = op.result if op.is_load else None
    return total


def _with_late_loads(ops: Sequence[Op]) -> list[Op]:
    """Put each load just before its first use, so that runs take the soonest needed."""
    order: list[Op] = []
    held: list[Op] = []
    for op in ops:
        due = [
            e
            for e in held
            if e.result in op.registers or (e.element == op.element and not op.is_load)
        ]
        held = [each for each in held if each not in due]
        order += due
        (held if op.is_load and op.element else order).append(op)
    return order + held


def scheduled(ops: Sequence[Op], room: int) -> list[Op]:
    """Gather loads into runs, fetching ahead while fewer than `room` results wait in registers."""
    waiting = _with_late_loads(ops)
    order: list[Op] = []
    readers = Counter(each for op in ops for each in op.registers if each != op.result)
    live: set[str | None] = set()
    while waiting:
        ready: list[Op] = []
        unmade: set[object] = set()
        touched: set[object] = set()
        for op in waiting[: WINDOW if room else 1]:
            if unmade.isdisjoint(op.registers) and (
                op.element is None or op.element not in touched
            ):
                frees = any(each in live and readers[each] == 1 for each in op.registers)
                fits = len(live) < room and op.registers != [op.result]  # a constant can wait
                ready += [op] if frees or fits or op is waiting[0] else []
            unmade.add(op.result)
            touched.add(op.element)
        if order and order[-1].is_load:
            preferred = (op for op in ready if op.is_load and order[-1].result not in op.registers)
        else:
            preferred = (op for op in ready if not op.is_load)
        order.append(chosen := next(preferred, ready[0]))
        waiting.remove(chosen)
        readers.subtract(each for each in chosen.registers if each != chosen.result)
        live = {each for each in (*live, chosen.result) if each and readers[each]}
    return order


def allocated(
    ops: Sequence[Op], fixed: dict[str, str], lasting: Iterable[str], pool: Sequence[str]
) -> dict[str, str]:
    """Linear scan. `fixed` registers start out assigned, and `lasting` ones live to the end."""
    last_use = {register: time for time, op in enumerate(ops) for register in op.registers}
    last_use |= dict.fromkeys(lasting, len(ops))
    assigned = dict(fixed)
    busy = {real for virtual, real in fixed.items() if virtual in last_use}
    for time, op in enumerate(ops):
        dying = [each for each in op.registers if last_use[each] == time]
        # A result may take an operand's register if only the first instruction reads that.
        later = " ".join(op.lines[1:])
        early = [
            each for each in dying if each in assigned and not re.search(rf"\b{each}\b", later)
        ]
        released = [assigned[each] for each in early]
        busy.difference_update(released)
        for register in (each for each in op.registers if each not in assigned):
            free = [each for each in (*released, *pool) if each not in busy]
            if not free:
                raise OutOfRegisters
            assigned[register] = free[0]
            busy.add(free[0])
        busy.difference_update(assigned[each] for each in dying if each not in early)
    return assigned


def rendered(ops: Iterable[Op], assigned: dict[str, str]) -> list[str]:
    result = []
    for op in ops:
        lines = [substituted(VIRTUAL, assigned, line) for line in op.lines]
        lines = [
            line for line in lines if not re.fullmatch(r"mov (\w+), \1|add (\w+), \2, #0", line)
        ]
        result += [lines[0] + remark(op.remark), *lines[1:]] if lines and op.remark else lines
    return result
