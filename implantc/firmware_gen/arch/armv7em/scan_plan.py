"""Plans a Scan's kernel for Thumb-2: its passes over each channel, and the registers of each.

One pass is quickest, if the filter and the measures leave registers enough to load samples in
batches. Several passes meet in a buffer on the stack.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from implantc.firmware_gen.arch.thumb.instructions import REGISTERS
from implantc.firmware_gen.blocks.kernel import Coefficient, ScanKernel, split
from implantc.ir.filters import ONE, Measure, Section, Statistic

REACH = 4095  # bytes: a load's largest offset
MOST_BATCHED = 8
SUMMED = (Statistic.SUM, Statistic.MAGNITUDE, Statistic.LENGTH)
COUNTED = (Statistic.ZERO_CROSSINGS, Statistic.TURNS)


def coefficients(section: Section) -> dict[str, Coefficient]:
    return {name: split(getattr(section, name)) for name in ("a1", "a2", "b1", "b2")}


@dataclass(frozen=True)
class Pass:
    """The stages from `first` up to `stop`: the input, each section, and then the measures."""

    kernel: ScanKernel
    first: int
    stop: int
    # Whether it is the only pass, and walks the channels with the kernel's parameters in registers.
    # That leaves fewer for batches, so it suits short blocks.
    resident: bool = False

    @cached_property
    def sections(self) -> dict[int, Section]:
        numbered = enumerate(self.kernel.scan.filter.sections)
        return {k: each for k, each in numbered if self.first <= k + 1 < self.stop}

    @cached_property
    def measures(self) -> dict[Statistic, Measure]:
        is_last = self.stop == len(self.kernel.scan.filter.sections) + 2
        return {each.statistic: each for each in self.kernel.scan.measures if is_last}

    @property
    def is_referenced(self) -> bool:
        return self.first == 0 and "reference" in self.kernel.types

    @property
    def looks_back(self) -> bool:
        return bool(self.measures) and "y_1" in self.kernel.scan.memory

    @cached_property
    def words(self) -> list[list[tuple[int, str]]]:
        """The fractions of coefficients that each register holds: one long, or two short."""
        own = [(k, n, c) for k, s in self.sections.items() for n, c in coefficients(s).items()]
        shorts = [(k, name) for k, name, each in own if each.fraction and each.is_short]
        longs = [[(k, name)] for k, name, each in own if not each.is_short]
        return [*longs, *(shorts[k : k + 2] for k in range(0, len(shorts), 2))]

    @cached_property
    def telescopes(self) -> bool:
        """Whether sum |y| = 2 sum max(y, 0) - sum y will do. The last sum is then only a difference
        of the last section's states, and the rest takes one conditional addition a sample."""
        last = [*self.sections.values()][-1:]
        differences = bool(last) and last[0].b1 % ONE == 0 and ONE + last[0].b1 + last[0].b2 == 0
        plain = [*self.measures.values()] == [Measure(Statistic.MAGNITUDE)]
        return differences and plain and "levels" not in self.kernel.types and last[0].b1 <= 0

    @cached_property
    def ring(self) -> int:
        """With no section, the spare register is there for the measures that need one."""
        needs_spare = self.measures.keys() - {Statistic.SUM, Statistic.POWER, Statistic.LAST}
        return 2 * len(self.sections) + bool(self.sections or needs_spare)

    @cached_property
    def fixed(self) -> list[str]:
        """The names that keep one register for the whole pass, the coefficients' first."""
        statistics = self.measures.keys()
        names = [f"coefficient{k}" for k in range(len(self.words))]
        names += [f"total_{each}" for each in (*SUMMED, *COUNTED) if each in statistics]
        names += ["power_low", "power_high"] * (Statistic.POWER in statistics)
        has_level = bool(self.measures) and "levels" in self.kernel.types
        names += ["level"] * (has_level or Statistic.CROSSINGS in statistics)
        names += ["y_1", "slope_1"] * self.looks_back + ["averages"] * self.is_referenced
        names += [role for role in self.kernel.types if role != "block" and self.resident]
        # A later pass that fills the buffer works in place.
        return [*names, "cursor", *["sink"] * (self.first == 0 and not self.measures), "left"]

    @property
    def batch(self) -> int:
        free = len(REGISTERS) - self.ring - len(self.fixed)
        return min(free // (1 + self.is_referenced), MOST_BATCHED)

    @property
    def overhead(self) -> float:
        """Its cycles a sample, apart from the arithmetic."""
        stores = 0 if self.measures else 1 + 1 / self.batch
        checks = (Statistic.CROSSINGS in self.measures) + 2 * self.looks_back
        loads = 1.2 + 1 / min(self.batch, self.run)
        return (
            loads + stores + checks / self.batch + (6 if self.resident else 20) / self.kernel.rows
        )

    @property
    def stride(self) -> int:
        return self.kernel.stride if self.first == 0 else 4

    @property
    def run(self) -> int:
        """The samples that are within a load's reach of the cursor."""
        return REACH // self.stride + 1


def _partitions(kernel: ScanKernel, first: int = 0) -> Iterator[list[Pass]]:
    """Every way to cut the stages from `first` on into passes that have registers enough."""
    stages = len(kernel.scan.filter.sections) + 2
    whole = Pass(kernel, 0, stages, resident=True)
    if first == 0 and not kernel.types.keys() & {"columns", "reference"} and whole.batch > 0:
        yield [whole]
    for stop in range(stages, first, -1):
        if (head := Pass(kernel, first, stop)).batch > 0:
            rests = _partitions(kernel, stop) if stop < stages else [[]]
            yield from ([head, *rest] for rest in rests)


def quickest_passes(kernel: ScanKernel) -> list[Pass]:
    """There are none if the measures alone need too many registers."""
    return min(_partitions(kernel), key=lambda each: sum(p.overhead for p in each), default=[])
