"""The kernel for sparse inputs of any range and weights of any width.

It lists the inputs that are not zero, and each group of rows then visits just their columns, with
32-bit sums. The event-driven kernel is faster where it applies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import (
    BYTE,
    Kernel,
    Problem,
    Routine,
    Source,
    padded,
    rounded_up,
)
from implantc.firmware_gen.kernels.columns import cortex_m0, cortex_m4
from implantc.firmware_gen.kernels.packing import Packing
from implantc.firmware_gen.kernels.scanning import HIDE_END, scan

MOST_GROUP_BYTES = 2**16  # an entry has 16 bits for a column's place
NEVER = "never taken, but it lets the worst case be derived"


@dataclass(frozen=True, eq=False)
class Columns(Kernel):
    """For each `height` rows, the table holds their start values and then their columns."""

    packing: Packing
    height: int

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        packing = Packing(problem.bits, paired=False)
        heights = range(packing.rows, problem.goal.most_sums + 1, packing.rows)
        for height in heights:
            kernel = cls(problem, packing, height)
            if len(problem.sources) <= 2 and 4 * kernel.words * problem.columns <= MOST_GROUP_BYTES:
                yield kernel

    @property
    def words(self) -> int:
        """Of one column of a group."""
        return self.height // self.packing.rows

    @property
    def padded_rows(self) -> int:
        return rounded_up(self.problem.rows, self.height)

    @property
    def cycles(self) -> float:
        problem, listed = self.problem, self.problem.density * self.problem.columns
        # The cycles for each weight, word of weights, visit to a column, and row.
        rates = problem.goal.on_arm((1.5, 0.5, 8, 3), (3, 0.6, 10.5, 9)) or (4.75, 1.5, 11, 7)
        each_group = listed * self.height, listed * self.words, listed, self.height
        tested = sum(
            each.size * (1.35 - (1 - each.density) ** 4)
            if each.dtype == BYTE and not problem.is_m0
            else each.size
            for each in problem.sources
        )
        groups = self.padded_rows / self.height
        return 50 + 6 * tested + 5 * listed + groups * (15 + float(np.dot(rates, each_group)))

    @property
    def bytes(self) -> float:
        code = 100 + 250 * len(self.problem.sources) + 25 * self.height
        return code + 4 * self.padded_rows * (1 + self.problem.columns / self.packing.rows)

    @property
    def stack(self) -> int:
        return 4 * self.problem.columns

    def tables(self) -> dict[str, np.ndarray]:
        problem, groups = self.problem, self.padded_rows // self.height
        starts = self.packing.start_values(padded(problem.bias, self.padded_rows))
        words = self.packing.pack(padded(problem.weights, self.padded_rows, problem.columns))
        columns = words.reshape(groups, self.words, -1).transpose(0, 2, 1).reshape(groups, -1)
        return {"weights": np.hstack([starts.reshape(groups, -1), columns]).ravel()}

    def _list(self, name: str, source: Source, first_column: int) -> list[str]:
        def note(offset: int) -> list[str]:
            element = f"{name}[{text.plus('i', offset)}]"
            column = text.grouped(text.plus("i", first_column + offset))
            step = [
                f"const uint32_t value = (uint32_t){element};",
                f"*end++ = (value << 16) + (uint32_t){column} * {self.words}u;",
                "total += value;",
            ]
            return text.block(f"if ({element} != 0)", step)

        full = text.block(f"if (end > &list[{self.problem.columns}])", [f"return; /* {NEVER} */"])
        return scan(name, source, self.problem.goal, note, full)

    def _group(self) -> list[str]:
        sums = [f"sum{row}" for row in range(self.height)]
        visit = [
            "const uint32_t factor = from_bit(*entry, 16), *column = &weights[*entry & 0xffffu];",
            *self.packing.accumulate_words_c("column", "factor", sums, in_order=True),
        ]
        return [
            *(f"uint32_t {each} = *weights++;" for each in sums),
            *text.block("for (const uint32_t *entry = list; entry != end; entry++)", visit),
            f"weights += {self.words * self.problem.columns};",
            *self.packing.separate_c(sums),
            *(f"*sums++ = to_signed({each});" for each in sums),
        ]

    def routines(self) -> list[Routine]:
        problem, start = self.problem, 0
        lines = [
            "/* An entry is an input, above its column's place in a group's weights. */",
            f"uint32_t list[{problem.columns + 4}], *end = list, total = 0;",
        ]
        for name, source in problem.named_sources:
            lines += self._list(name, source, start)
            start += source.size
        lines.append(HIDE_END)
        lines += text.counted("group", self.padded_rows // self.height, self._group())
        description = (
            f"Listed columns: {problem.rows} x {problem.columns} weights, of which only the "
            f"columns of non-zero inputs are read.\nFor each {self.height} rows, `weights` holds "
            f"their start values, then their words column by column. {self.packing.description}"
        )
        core = problem.goal.on_arm(cortex_m4, cortex_m0)
        return [Routine("columns", description, lines, core.write(self) if core else None)]
