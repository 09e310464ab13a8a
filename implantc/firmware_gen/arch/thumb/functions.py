"""Functions in Thumb-2 and in Thumb-1: their loops, and how they save registers."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, SKIP, SKIPPED, add
from implantc.firmware_gen.arch.thumb.latencies import spaced
from implantc.firmware_gen.assembler.function import Function, Lines, listed
from implantc.firmware_gen.assembler.instructions import Instruction, Operand, Physical, asm, parse

# Branching to a 32-bit instruction costs a cycle more unless it is word-aligned.
ALIGN = asm(".p2align", "2")


class Step(NamedTuple):
    """Each of the `loads` defines a name for `lines`, in which `spare` is a temporary."""

    loads: Lines
    lines: Lines = ()
    keeps: Sequence[str] = ()  # the names that later steps use, until they are loaded again


class Thumb2(Function):
    registers = REGISTERS

    @contextmanager
    def loop(self, name: str, *, repeats: bool = True, aligned: bool = True) -> Iterator[None]:
        """The body ends in a comparison, and runs again unless that found its operands equal."""
        self(*[ALIGN] * aligned)
        self.place(head := self.label(name))
        yield
        self(*[asm("bne", head)] * repeats)

    @contextmanager
    def unless_zero(self, register: str) -> Iterator[None]:
        self(asm("cbz", register, SKIP))
        yield
        self(SKIPPED)

    def batched(self, steps: Sequence[Step], pool: Sequence[str]) -> None:
        """Run the steps with their loads gathered into runs: k loads in a row take k + 1 cycles."""
        held: dict[Operand, str] = {}
        start = 0
        while start < len(steps):
            free = [register for register in pool if register not in held.values()]
            loads: list[Instruction] = []
            work: list[Instruction] = []
            spare: list[str] = []  # registers that are free once the loads are done
            for step in steps[start:]:
                fetches, lines = ([*map(parse, part)] for part in (step.loads, step.lines))
                needs_spare = any("spare" in line.leaves for line in lines) and not spare
                if len(fetches) + needs_spare > len(free):
                    break
                spare += [free.pop()] if needs_spare else []
                held |= {load.operands[0]: free.pop(0) for load in fetches}
                homes = held | dict(zip(["spare"], spare, strict=False))
                names = {name: Physical(each, f"{name}_{each}") for name, each in homes.items()}
                loads += [load.replaced(names) for load in fetches]
                work += [line.replaced(names) for line in lines]
                spare += [register for name, register in held.items() if name not in step.keeps]
                held = {name: held[name] for name in step.keeps}
                start += 1
            assert loads or work, "a step needs more registers than the pool has"
            self(*loads, *work)

    def finished(self) -> list[str]:
        self.lines = spaced(self.lines)
        return super().finished()

    def _entry_and_exit(self, used: Collection[str], reads_stack: bool) -> tuple[Lines, Lines, int]:
        saved = [each for each in REGISTERS[4:12] if each in used]
        if not (saved or self.frame or reads_stack or "lr" in used):
            return [], ["bx lr"], 0
        entry: Lines = [f"push {listed([*saved, 'lr'])}", *add("sp", "sp", -self.frame)]
        leave: Lines = [*add("sp", "sp", self.frame), f"pop {listed([*saved, 'pc'])}"]
        return entry, leave, len(saved) + 1


class Thumb1(Function):
    registers = REGISTERS

    @contextmanager
    def loop(self, name: str, *, repeats: bool = True) -> Iterator[None]:
        """As in Thumb-2, but a conditional branch reaches only 256 bytes, and a plain one 2 kB."""
        start = len(self.lines)
        self.place(head := self.label(name))
        yield
        near = sum(bool(line.mnemonic) for line in self.lines[start:]) < 125
        closing = [asm("bne", head)] if near else [asm("beq", SKIP), asm("b", head), SKIPPED]
        self(*closing * repeats)

    @contextmanager
    def unless_zero(self, register: str) -> Iterator[None]:
        self(asm("cmp", register, 0), asm("beq", SKIP))
        yield
        self(SKIPPED)

    def _entry_and_exit(self, used: Collection[str], reads_stack: bool) -> tuple[Lines, Lines, int]:
        """PUSH and POP reach only the low registers, so the high ones pass through those."""
        saved = (each for each in REGISTERS[8:12] if each in used)
        high = dict(zip(REGISTERS[4:8], saved, strict=False))
        steps = [min(self.frame - done, 508) for done in range(0, self.frame, 508)]
        entry = ["push {r4-r7, lr}", *(f"mov {low}, {each}" for low, each in high.items())]
        entry += [*[f"push {listed(high)}"] * bool(high), *(f"sub sp, #{step}" for step in steps)]
        leave = [*(f"add sp, #{step}" for step in steps), *[f"pop {listed(high)}"] * bool(high)]
        leave += [*(f"mov {each}, {low}" for low, each in high.items()), "pop {r4-r7, pc}"]
        return entry, leave, 5 + len(high)
