"""Builds the body of a naked Thumb function, as inline assembly."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from implantc.firmware_gen.assembly.listing import REMARK, inline_assembly
from implantc.ir.names import Names

REGISTERS = [*(f"r{number}" for number in range(13)), "lr"]
# Only moves and additions reach the Cortex-M0+'s high registers, which suits accumulators.
M0_SUMS = REGISTERS[6:]
SKIP = "1"  # a local label, for branching over a few instructions
# Stands for the offset from sp of the arguments after the fourth.
ARGUMENTS = "ARGUMENTS"


def remark(words: str) -> str:
    return f"{REMARK}{words}"


def substituted(pattern: str, names: dict[str, str], line: str) -> str:
    """Replace each match whose first group is one of the names."""
    return re.sub(pattern, lambda match: names.get(match[1], match[0]), line)


def listed(registers: Iterable[str]) -> str:
    return f"{{{', '.join(registers)}}}"


def add(target: str, source: str, amount: int) -> list[str]:
    """target = source + amount in Thumb-2, for any amount, with no other register or flag."""
    mnemonic, rest = "add" if amount >= 0 else "sub", abs(amount)
    lines: list[str] = []
    while rest or (not lines and target != source):
        dropped = rest.bit_length() - 8 if rest > 4095 else 0
        part = rest >> dropped << dropped
        lines.append(f"{mnemonic} {target}, {source}, #{part}")
        source, rest = target, rest - part
    return lines


def constant(target: str, value: int) -> list[str]:
    """target = value, for a low register and a value that is not negative, on any Thumb core."""
    if value < 256:
        return [f"movs {target}, #{value}"]
    bits = min(value.bit_length() - 8, 8)
    low = [f"adds {target}, #{value % (1 << bits)}"] if value % (1 << bits) else []
    return [*constant(target, value >> bits), f"lsls {target}, {target}, #{bits}", *low]


def advance(register: str, amount: int, spare: str) -> list[str]:
    """register += amount on any Thumb core. It may change `spare`, and both are low registers."""
    if amount < 256:
        return [f"adds {register}, #{amount}"] * (amount > 0)
    return [*constant(spare, amount), f"adds {register}, {spare}"]


@dataclass(frozen=True)
class Step:
    """Instructions that name registers as {key}. `loads` fill theirs, and {t} is a temporary."""

    loads: dict[str, str]  # by key, a load instruction with {} for its register
    lines: Sequence[str] = ()
    keeps: Sequence[str] = ()  # the keys that later steps use, until they are loaded again


@dataclass
class Assembly:
    lines: list[str] = field(default_factory=list)
    labels: Names = field(default_factory=Names)

    def __call__(self, *lines: str) -> None:
        self.lines += lines

    def note(self, words: str) -> None:
        self.lines.append(remark(words))

    def label(self, name: str) -> str:
        """A new label, to be put somewhere with `place`. <name> becomes the function's name."""
        return f".L<name>_{self.labels.claim(name)}"

    def place(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def loop_head(self, name: str) -> str:
        """Branching to a 32-bit instruction costs a cycle more unless it is word-aligned."""
        self.lines.append(".p2align 2")
        self.place(label := self.label(name))
        return label

    def repeat_unless_equal(self, head: str) -> None:
        """In Thumb-1 a conditional branch reaches 256 bytes, and a plain one 2 kB."""
        if len(self.lines) - self.lines.index(f"{head}:") < 125:
            self(f"bne {head}")
        else:
            self(f"beq {SKIP}f", f"b {head}", f"{SKIP}:")

    def batched(self, steps: Sequence[Step], pool: Sequence[str]) -> None:
        """Run the steps with their loads gathered into runs: k loads in a row take k + 1 cycles."""
        held: dict[str, str] = {}
        start = 0
        while start < len(steps):
            free = [register for register in pool if register not in held.values()]
            loads, work = [], []
            spare: list[str] = []  # registers that are free once the loads are done
            for step in steps[start:]:
                needs_temporary = any("{t}" in line for line in step.lines) and not spare
                if len(step.loads) + needs_temporary > len(free):
                    break
                spare += [free.pop()] if needs_temporary else []
                fresh = {key: free.pop(0) for key in step.loads}
                loads += [load.format(fresh[key]) for key, load in step.loads.items()]
                held |= fresh
                names = held | dict(zip("t", spare, strict=False))
                work += [substituted(r"\{(\w)\}", names, line) for line in step.lines]
                spare += [register for key, register in held.items() if key not in step.keeps]
                held = {key: held[key] for key in step.keeps}
                start += 1
            assert loads or work, "a step needs more registers than the pool has"
            self(*loads, *work)

    def as_function(self, frame: int, *, thumb2: bool = True) -> list[str]:
        """Save the registers used, make a stack frame, and replace each `return`."""
        used = {word for line in self.lines for word in re.findall(r"\w+", line.split(REMARK)[0])}
        saved = [register for register in REGISTERS[4:12] if register in used]
        if thumb2 and not (saved or frame or used & {"lr", ARGUMENTS}):
            entry, leave = [], ["bx lr"]
        elif thumb2:
            entry = [f"push {listed([*saved, 'lr'])}", *add("sp", "sp", -frame)]
            leave = [*add("sp", "sp", frame), f"pop {listed([*saved, 'pc'])}"]
        else:
            high = list(zip(REGISTERS[4:8], (e for e in saved if e in REGISTERS[8:]), strict=False))
            saved, moved = (
                [*REGISTERS[4:8], *(each for _, each in high)],
                listed(e for e, _ in high),
            )
            steps = [min(frame - done, 508) for done in range(0, frame, 508)]
            entry = ["push {r4-r7, lr}", *(f"mov {low}, {each}" for low, each in high)]
            entry += [*[f"push {moved}"] * bool(high), *(f"sub sp, #{step}" for step in steps)]
            leave = [*(f"add sp, #{step}" for step in steps), *[f"pop {moved}"] * bool(high)]
            leave += [*(f"mov {each}, {low}" for low, each in high), "pop {r4-r7, pc}"]
        lines = (line.replace(ARGUMENTS, str(frame + 4 * len(saved) + 4)) for line in self.lines)
        body = [each for line in lines for each in (leave if line == "return" else [line])]
        return inline_assembly([*entry, *body])
