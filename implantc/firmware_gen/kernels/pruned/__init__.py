"""The kernel for pruned matrices, which stores only the blocks of weights that are not zero."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import (
    HALFWORD,
    Kernel,
    Problem,
    Routine,
    padded,
    rounded_up,
)
from implantc.firmware_gen.kernels.packing import Packing
from implantc.firmware_gen.kernels.pruned import cortex_m0, cortex_m4
from implantc.ir.program import PRUNED_BLOCK

HEIGHT, WIDTH = PRUNED_BLOCK


@dataclass(frozen=True, eq=False)
class Blocks(Kernel):
    """Each group of four rows lists its non-zero blocks, in runs of at most `run`.

    `columns` holds a run's length and then its blocks' places in x. A full run is followed by
    another, which may be empty. `weights` holds the group's start values and its blocks' words.
    """

    kept: np.ndarray  # [groups, pairs of columns]: whether the block has a weight
    run: int

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        source, *others = problem.sources
        if others or problem.columns < WIDTH or (problem.has_dsp and source.dtype != HALFWORD):
            return
        shape = rounded_up(problem.rows, HEIGHT), rounded_up(problem.columns, WIDTH)
        blocks = padded(problem.weights != 0, *shape).reshape(-1, HEIGHT, shape[1] // WIDTH, WIDTH)
        kept = np.count_nonzero(blocks.any(axis=1), axis=2) > 0
        longest = max(int(kept.sum(axis=1).max()), 1)
        runs = (4, 8, 16, 24) if problem.has_dsp else (longest,)
        yield from (cls(problem, kept, run) for run in sorted({min(r, longest) for r in runs}))

    @cached_property
    def packing(self) -> Packing:
        """A block of nibbles is one word, with a column in each half."""
        packing = Packing(self.problem.bits, self.problem.has_dsp)
        if not packing.holds(self.problem.peak):
            return Packing(8, paired=True)
        return replace(packing, halved=packing.bits == 4 and not packing.paired)

    @property
    def index_type(self) -> np.dtype:
        return np.min_scalar_type(self.problem.columns)

    @property
    def count_scale(self) -> int:
        """The Cortex-M4 adds a run's length to the PC, to reach one of its 2-byte jumps."""
        return 2 if self.problem.has_dsp else 1

    @property
    def padded_rows(self) -> int:
        return rounded_up(self.problem.rows, HEIGHT)

    @property
    def words(self) -> int:
        return HEIGHT * WIDTH * self.packing.bits // 32

    @cached_property
    def has_long_groups(self) -> bool:
        return bool(self.kept.sum(axis=1).max() > self.run)

    @property
    def cycles(self) -> float:
        groups, blocks = len(self.kept), int(self.kept.sum())
        if self.problem.has_dsp:
            runs = (groups + blocks / self.run) * self.has_long_groups
            return 35 + 27 * groups + 12 * blocks + 7 * runs
        return 35 + 50 * groups + (43 if self.problem.is_m0 else 50) * blocks

    @property
    def bytes(self) -> float:
        index = self.index_type.itemsize
        code = 100 + 42 * self.run if self.problem.has_dsp else 250
        return code + len(self.kept) * (16 + index) + self.kept.sum() * (4 * self.words + index)

    def tables(self) -> dict[str, np.ndarray]:
        problem, packing = self.problem, self.packing
        weights = padded(problem.weights, self.padded_rows, problem.columns)
        if problem.columns % 2:
            # The last block overlaps the one before it, so that nothing is read past x.
            weights = np.insert(weights, -1, 0, axis=1)
        words = packing.pack(weights).reshape(
            len(self.kept), -1, self.kept.shape[1], WIDTH // packing.columns
        )
        starts = packing.start_values(padded(problem.bias, self.padded_rows)).reshape(-1, HEIGHT)
        stream, columns = [], []
        for group, kept in enumerate(self.kept):
            stream += [starts[group], words[group][:, kept].transpose(1, 2, 0).ravel()]
            places = np.minimum(WIDTH * np.flatnonzero(kept), problem.columns - WIDTH)
            for start in range(0, len(places) + 1 if self.has_long_groups else 1, self.run):
                run = places[start : start + self.run]
                columns += [len(run) * self.count_scale, *run]
        return {"weights": np.concatenate(stream), "columns": np.array(columns, self.index_type)}

    def _portable_block(self, sums: list[str]) -> list[str]:
        packing, lines = self.packing, ["const int32_t column = (int32_t)*columns++;"]
        if packing.paired:
            lines.append("const uint32_t both = pair_of(x[column], x[column + 1]);")
            factors, total = ["both"], "total = dual_mac(both, 0x00010001u, total);"
        else:
            lines.append("const uint32_t left = (uint32_t)x[column];")
            lines.append("const uint32_t right = (uint32_t)x[column + 1];")
            factors, total = ["left", "right"], "total += left + right;"
        parts = [(f, row) for f in factors for row in range(0, HEIGHT, packing.rows)]
        words = [f"weights[{word}]" for word in range(self.words)]
        if packing.halved:
            words = ["from_bit(weights[0] << 16, 16)", "from_bit(weights[0], 16)"]
        for word, (factor, row) in zip(words, parts, strict=True):
            lines += packing.accumulate_c(word, factor, sums[row : row + packing.rows])
        return [*lines, *[total] * packing.is_offset, f"weights += {self.words};"]

    def _portable(self) -> list[str]:
        sums = [f"sum{row}" for row in range(HEIGHT)]
        blocks = text.block("for (uint32_t i = run; i != 0; i--)", self._portable_block(sums))
        halving = " / 2u" * (self.count_scale == 2)
        runs = [f"const uint32_t run = *columns++{halving};", *blocks]
        if self.has_long_groups:
            runs = text.block(
                "for (;;)", [*runs, *text.block(f"if (run < {self.run})", ["break;"])]
            )
        group = [
            *(f"uint32_t {each} = *weights++;" for each in sums),
            *["uint32_t total = 0;"] * self.packing.is_offset,
            *runs,
            *self.packing.separate_c(sums),
            *(f"*sums++ = to_signed({each});" for each in sums),
        ]
        return text.counted("group", len(self.kept), group)

    def routines(self) -> list[Routine]:
        description = (
            f"Pruned: {self.kept.sum()} of {self.kept.size} blocks of {HEIGHT} x {WIDTH} "
            f"weights are not zero.\nFor each {HEIGHT} rows, `columns` holds a count of blocks and "
            f"their places in x, and `weights` {HEIGHT} start values and the blocks' words. "
            + f"A count of {self.run} is followed by another. " * self.has_long_groups
            + "Counts are stored doubled. " * (self.count_scale == 2)
            + self.packing.description
        )
        core = self.problem.goal.on_arm(cortex_m4, cortex_m0)
        assembly = core.write(self) if core else None
        return [Routine("pruned", description, self._portable(), assembly)]
