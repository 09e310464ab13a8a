"""What the code is tuned for: a core, and the price of flash."""

from dataclasses import dataclass

from implantc.targets.cores import Core, InstructionSet

SELDOM = 0.1


@dataclass(frozen=True)
class Tuning:
    core: Core
    small: bool  # whether to optimize for size
    byte_price: float  # the cycles that a byte of flash has to save
    seldom: bool = False  # whether the code runs so rarely that plain C will do

    def run_in(self, share: float) -> "Tuning":
        """The tuning of code that runs only this share of the times."""
        price, seldom = self.byte_price / max(share, 1e-6), self.seldom or share < SELDOM
        return Tuning(self.core, self.small or seldom, price, seldom)

    @property
    def features(self) -> InstructionSet:
        return self.core.instruction_set

    @property
    def paired(self) -> bool:
        """Whether 16-bit elements are worked on two at a time."""
        return self.features.lanes > 1

    @property
    def most_sums(self) -> int:
        """How many a kernel keeps in registers. More sums take more code."""
        return 16 if self.features.registers > 16 and not self.small else 8

    def cost(self, cycles: float, flash_bytes: float) -> float:
        """What every choice between equal forms minimizes."""
        return cycles + self.byte_price * flash_bytes

    def unrolling(self, times: int) -> list[str]:
        """The line to put before a loop in C."""
        return [f"UNROLL({times})"] if times > 1 and not self.small else []
