"""The processors that implantc generates code for and simulates."""

from enum import StrEnum


class InstructionSet(StrEnum):
    ARMV7EM = "armv7e-m"  # Thumb-2 with the DSP extension
    ARMV6M = "armv6-m"
    RV32IMC = "rv32imc"


class Core(StrEnum):
    """An instruction set together with its timing rules."""

    CORTEX_M4 = "cortex-m4"
    CORTEX_M0PLUS = "cortex-m0plus"
    IBEX_SMALL = "ibex-small"
    IBEX_MAXPERF = "ibex-maxperf"
    CV32E40P = "cv32e40p"

    @property
    def instruction_set(self) -> InstructionSet:
        if self is Core.CORTEX_M4:
            return InstructionSet.ARMV7EM
        if self is Core.CORTEX_M0PLUS:
            return InstructionSet.ARMV6M
        return InstructionSet.RV32IMC
