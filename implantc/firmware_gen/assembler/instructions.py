"""Instructions as data: a mnemonic and typed operands."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

# The physical registers that can hold some kind of value, the cheapest to use first.
RegisterClass = tuple[str, ...]


@dataclass(frozen=True)
class Physical:
    register: str
    name: str = ""  # what the listing calls it, if not by its number


@dataclass(frozen=True, eq=False)
class Virtual:
    """A value that has yet to be given a register of its class."""

    among: RegisterClass
    name: str = ""


@dataclass(frozen=True)
class Constant:
    """A number that the listing names."""

    name: str
    value: int


@dataclass(frozen=True)
class StackArgument:
    """The offset from sp of the caller's word `index`, which is known once the frame is."""

    index: int


@dataclass(frozen=True)
class ShiftBy:
    kind: str  # lsl, lsr, asr or ror
    bits: int


@dataclass(frozen=True)
class Compound:
    """Operands that are set out together in `form`: an address or a list of registers."""

    form: str
    parts: tuple["Operand", ...]


# An int is an immediate. A str is a label, a condition, or a name that a Function resolves.
Operand = Physical | Virtual | Constant | StackArgument | ShiftBy | Compound | int | str
FORMS = {"]": "[{}]", "]!": "[{}]!", "}": "{{{}}}"}
lsl, lsr, asr = (partial(ShiftBy, kind) for kind in ("lsl", "lsr", "asr"))


def at(*parts: Operand) -> Compound:
    return Compound(FORMS["]"], parts)


def _leaves(operands: Iterable[Operand]) -> Iterator[Operand]:
    for each in operands:
        yield from _leaves(each.parts) if isinstance(each, Compound) else (each,)


def _mapped(operand: Operand, change: Callable[[Operand], Operand]) -> Operand:
    if isinstance(operand, Compound):
        return Compound(operand.form, tuple(_mapped(part, change) for part in operand.parts))
    return change(operand)


@dataclass(frozen=True)
class Instruction:
    """Also a directive, a label with its colon, or, with no mnemonic, a note."""

    mnemonic: str
    operands: tuple[Operand, ...] = ()
    remark: str = ""

    @property
    def leaves(self) -> Iterator[Operand]:
        """The operands, with compound ones taken apart."""
        return _leaves(self.operands)

    @property
    def is_load(self) -> bool:
        return self.mnemonic.startswith("ldr")

    @property
    def does_nothing(self) -> bool:
        match self.mnemonic, self.operands:
            case ("mov" | "vmov", (Physical(a), Physical(b))) | (
                "add",
                (Physical(a), Physical(b), 0),
            ):
                return a == b
        return False

    def mapped(self, change: Callable[[Operand], Operand]) -> "Instruction":
        operands = tuple(_mapped(each, change) for each in self.operands)
        return Instruction(self.mnemonic, operands, self.remark)

    def replaced(self, operands: Mapping[Any, Operand]) -> "Instruction":
        return self.mapped(lambda each: operands.get(each, each))


def asm(mnemonic: str, *operands: Operand) -> Instruction:
    return Instruction(mnemonic, operands)


def note(words: str) -> Instruction:
    return Instruction("", remark=words)


def _operand(token: str) -> Operand:
    if token.endswith("!"):
        return Compound("{}!", (token[:-1],))
    kind, is_immediate, number = token.partition("#")
    if not is_immediate:
        return token
    if kind:
        return ShiftBy(kind.strip(), int(number))
    return number if number.isidentifier() else int(number, 0)


def parse(line: str | Instruction) -> Instruction:
    """Read an instruction as a person writes it, such as `ldr word, [weights, #4]!`."""
    if isinstance(line, Instruction):
        return line
    mnemonic, _, rest = line.partition(" ")
    groups: list[list[Operand]] = [[]]
    for token in re.findall(r"\]!|[\[\]{}]|[^\[\]{}, ][^\[\]{},]*", rest):
        if token in ("[", "{"):
            groups.append([])
        elif token in FORMS:
            parts = tuple(groups.pop())
            groups[-1].append(Compound(FORMS[token], parts))
        else:
            groups[-1].append(_operand(token))
    return asm(mnemonic, *groups[0])
