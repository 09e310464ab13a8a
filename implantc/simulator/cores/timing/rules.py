"""What a core's timing rules must say, at zero wait states.

An instruction costs `cycles(instruction, before)`, plus `taken` if it transfers control or
`passing` if it could have, or SKIPPED_CYCLES in all if its condition fails. `before` holds the
instructions that ran straight before it, latest last: at most HISTORY of them, and none after a
transfer, unless that ends a low-overhead loop. Two costs depend on data and come on top: up to
`longest_divide` for a division, and `misaligned` for an access.
"""

from abc import ABC, abstractmethod

from implantc.simulator.cores.engine.operations import DivideRule
from implantc.simulator.cores.instruction import Instruction

HISTORY = 2
SKIPPED_CYCLES = 1
FAULT = -1

Before = tuple[Instruction, ...]


class Timing(ABC):
    # Extra cycles for a halfword and for a word at each address modulo 4.
    misaligned: tuple[tuple[int, ...], tuple[int, ...]]
    # The most that a division adds to its `cycles`, and the rules for signed and unsigned ones.
    longest_divide: int = 0
    divide_rules: tuple[DivideRule, ...] = ()

    @abstractmethod
    def cycles(self, instruction: Instruction, before: Before) -> int: ...

    @abstractmethod
    def taken(self, instruction: Instruction, before: Before) -> int: ...

    def passing(self, instruction: Instruction) -> int:
        return 0

    def saved_if_misaligned(
        self, access: Instruction, before: Before, following: Instruction
    ) -> int:
        """The cycles of the following instruction that a misaligned access overlaps."""
        return 0


def straddles_on_landing(instruction: Instruction, before: Before) -> bool:
    """A 32-bit instruction at 2 mod 4 needs a second fetch when a branch lands on it."""
    return not before and instruction.size == 4 and instruction.address % 4 == 2
