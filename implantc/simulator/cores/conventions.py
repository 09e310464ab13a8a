"""The calling conventions: Arm's AAPCS and RISC-V's ILP32."""

from typing import NamedTuple

from implantc.processors import Core, InstructionSet
from implantc.simulator.cores.engine.operations import FLOAT


class Convention(NamedTuple):
    stack_pointer: int
    link: int
    arguments: range  # the first also holds the result
    preserved: tuple[int, ...]  # a function must give these back as it found them
    code_bit: int  # set in every pointer to code
    register_prefix: str


_ARM = Convention(13, 14, range(4), (*range(4, 12), 13, *range(FLOAT + 16, FLOAT + 32)), 1, "r")
_RISCV = Convention(2, 1, range(10, 18), (2, 8, 9, *range(18, 28)), 0, "x")


def convention_of(core: Core) -> Convention:
    return _RISCV if core.instruction_set is InstructionSet.RV32IMC else _ARM
