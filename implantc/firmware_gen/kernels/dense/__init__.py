"""The dense kernel: a group of rows stays in accumulators while the columns go by.

The table lists, for each group, its accumulators' start values and then its words, column by
column. The kernel can test each column (with SMLAD, each pair of columns) and skip a zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from implantc.firmware_gen import text as text
from implantc.firmware_gen.kernels.base import (
    BYTE,
    HALFWORD,
    Kernel,
    Problem,
    Routine,
    padded,
    rounded_up,
    row_groups,
)
from implantc.firmware_gen.kernels.base import Source as Source
from implantc.firmware_gen.kernels.dense import cortex_m0, cortex_m4, portable
from implantc.firmware_gen.kernels.packing import Packing

# Past this many columns a stack copy of the sources, or fully unrolled code, is too large.
MOST_COPIED_COLUMNS = 1900
MOST_UNROLLED_PAIRS = 48

CROSSING = (
    "Two columns share a multiplication, as in Winograd's inner product: a x + b y = "
    "(a + y)(b + x) - a b - x y. The start values take out a b."
)


@dataclass(frozen=True, eq=False)
class Dense(Kernel):
    packing: Packing
    unroll: int  # steps, each a column or a pair of columns, in one turn of the inner loop
    skips_zeros: bool

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        types = [source.dtype for source in problem.sources]
        if problem.has_dsp:
            copyable = len(types) <= 2 and problem.columns <= MOST_COPIED_COLUMNS
            if types != [HALFWORD] and not copyable:
                return
        elif len(types) > 1:
            return
        widths = (4, 8, 16) if problem.has_dsp else (4, 8, 16, 32)
        packings = [Packing(bits, problem.has_dsp) for bits in widths if bits >= problem.bits]
        packings = [packing for packing in packings if packing.holds(problem.peak)]
        # A few rows may be stored wider than they need: unpacking them costs more than it saves.
        for packing in packings if problem.rows <= 4 else packings[:1]:
            for skips_zeros in (False, True):
                whole = cls(problem, packing, 1, skips_zeros).steps
                unrolls = [each for each in (1, 2, 4, 8, 16) if each < whole]
                if problem.has_dsp:
                    unrolls += [whole] if whole <= MOST_UNROLLED_PAIRS else []
                else:
                    unrolls = [each for each in unrolls if each <= 8] or [1]
                yield from (cls(problem, packing, each, skips_zeros) for each in unrolls)

    @property
    def padded_rows(self) -> int:
        return rounded_up(self.problem.rows, self.packing.rows)

    @property
    def groups(self) -> list[tuple[int, int]]:
        return row_groups(self.padded_rows, self.problem.goal.most_sums)

    @cached_property
    def steps(self) -> int:
        return sum(-(-source.size // self.packing.columns) for source in self.problem.sources)

    @property
    def is_unrolled(self) -> bool:
        return self.unroll >= self.steps

    @property
    def turns_and_rest(self) -> tuple[int, int]:
        """The turns of the inner loop, and the steps left after it. Half a pair is always left."""
        if self.is_unrolled:
            return 0, self.steps
        halved = self.packing.paired and not self.copies_sources and self.problem.columns % 2
        turns = (self.steps - halved) // self.unroll
        return turns, self.steps - turns * self.unroll

    @property
    def has_start_values(self) -> bool:
        """Unrolled SMLAD code can start its sums with SMUAD instead."""
        starts_itself = self.packing.paired and self.is_unrolled and not self.skips_zeros
        return bool(self.problem.bias.any()) or not starts_itself

    @property
    def crosses(self) -> bool:
        """The smallest RISC-V cores take three cycles to multiply, and one to add."""
        risc_v = not (self.problem.has_dsp or self.problem.is_m0)
        return risc_v and not self.skips_zeros and self.padded_rows >= 8 and self.steps >= 8

    @property
    def copies_sources(self) -> bool:
        """Reading x at the stack pointer frees a register, which saves half a cycle a step."""
        in_place = [source.dtype for source in self.problem.sources] == [HALFWORD]
        return not in_place or (self.is_unrolled and self.padded_rows >= 24)

    def _step_cycles(self, height: int) -> float:
        problem, words = self.problem, height // self.packing.rows
        work: float
        if problem.has_dsp:
            work = words + words * (2 * self.packing.rows - 1) + 1
            # A pointer to x takes a register, and the loads then need more runs.
            crowded = not self.is_unrolled and height > 6
            loads = 2 + crowded if self.skips_zeros else 1 + crowded / 2
            test, skip, loop = 1, 4.5, 8
        elif problem.is_m0:
            work, loads = 3 * height + (words + 1) // 2, 2 + problem.sources[0].signed
            test, skip, loop = 2, 5.5 + min(words, 2), 7
        else:
            work, loads = (3.7 if self.crosses else 4.75) * height + 2 * words, 2
            test, skip, loop = 1, 7, 5
        cycles = work + loads
        if self.skips_zeros:
            zero = (1 - problem.density) ** self.packing.columns
            cycles = zero * skip + (1 - zero) * (cycles + test)
        return cycles + (0 if self.is_unrolled else loop / self.unroll + 3 / self.steps)

    @property
    def cycles(self) -> float:
        problem, packing = self.problem, self.packing
        if problem.has_dsp:
            preparing = 2.2 * packing.is_offset + 1.1 * self.copies_sources
            row = 1 + self.has_start_values + len(packing.separations(packing.rows)) / packing.rows
        else:
            preparing, row = 5.0 * packing.is_offset, 10.0
        groups = sum(
            count * (self.steps * self._step_cycles(height) + row * height + 10)
            for height, count in self.groups
        )
        return 35 + preparing * self.steps + groups

    @property
    def bytes(self) -> float:
        heights = sum(height for height, _ in self.groups)
        coded_steps = self.steps if self.is_unrolled else self.unroll + self.steps % self.unroll
        code = 120 + heights * (10 + coded_steps * (8.5 if self.packing.paired else 7))
        words = self.steps / self.packing.rows + self.has_start_values
        return code + 4 * self.padded_rows * words

    @property
    def stack(self) -> int:
        return 4 * self.steps * (self.problem.has_dsp and self.copies_sources)

    def _ordered_weights(self) -> np.ndarray:
        weights = padded(self.problem.weights, self.padded_rows, self.problem.columns + 1)
        if not self.packing.paired:
            return weights[:, :-1]
        order, start = [], 0
        for source in self.problem.sources:
            order += [-1 if each < 0 else start + each for each in portable.pair_order(source)]
            start += source.size
        return weights[:, order]

    def tables(self) -> dict[str, np.ndarray]:
        words = self.packing.pack(self._ordered_weights())
        starts = self.packing.start_values(padded(self.problem.bias, self.padded_rows))
        parts, row, per_word = [], 0, self.packing.rows
        if self.crosses:
            lanes = words.view(np.int32)[:, None, : self.steps // 2 * 2]
            lanes = (lanes >> self.packing.bits * np.arange(per_word)[:, None]).astype(np.uint32)
            starts -= (lanes[..., ::2] * lanes[..., 1::2]).sum(axis=-1, dtype=np.uint32).ravel()
        for height in (height for height, count in self.groups for _ in range(count)):
            parts += [starts[row : row + height]] if self.has_start_values else []
            parts.append(words[row // per_word : (row + height) // per_word].T.ravel())
            row += height
        return {"weights": np.concatenate(parts)}

    def routines(self) -> list[Routine]:
        starts = "their start values, then " * self.has_start_values
        description = (
            f"Dense: {self.problem.rows} x {self.problem.columns} weights.\nFor each "
            f"{self.groups[0][0]} rows, `weights` holds {starts}their words column by column. "
            + self.packing.description
        )
        if self.packing.paired and any(each.dtype == BYTE for each in self.problem.sources):
            description += " Each four byte inputs are taken in the order 0, 2, 1, 3."
        description += " Zero inputs are skipped." if self.skips_zeros else ""
        description += f" {CROSSING}" if self.crosses else ""
        core = self.problem.goal.on_arm(cortex_m4, cortex_m0)
        assembly = core.write(self) if core else None
        return [Routine("dense", description, portable.write(self), assembly)]
