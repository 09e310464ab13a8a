"""The instructions that all front ends share: conditioning, filtering, blanking and binning."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from implantc.ir import program as ir
from implantc.ir.filters import Filter, Measure, Statistic
from implantc.ir.front_end import CROSSINGS, FrontEnd
from implantc.ir.graph import Operator, Reduction
from implantc.ir.names import Names
from implantc.ir.program import INT32_MAX, INT32_MIN, Operand
from implantc.ir.program_builder import ProgramBuilder
from implantc.signals import floating
from implantc.signals.design import Design, design

LAYER = "front_end"
TOTAL_BITS = 30  # of a sum over a bin
REFERENCE_BITS = 8  # the fraction bits of a common average
PROBED_ROWS = 8  # a channel is silent if so many samples are zero, and its filter has rung out


class Branch(NamedTuple):
    """A filter, and what to measure of its output, by name."""

    filter: Filter
    measures: dict[str, Measure]
    # A measure, and the most that its magnitude is once the filter gives only rounding errors.
    at_rest: tuple[str, int] = ("", 0)
    levels: Operand = 0


class BlockWriter(ProgramBuilder):
    """Writes one call. `kept` are the positions of the front end's channels that are filtered."""

    def __init__(self, front_end: FrontEnd, kept: Sequence[int], taken: Iterable[str] = ()) -> None:
        taken, size = list(taken), front_end.block_samples * front_end.width
        super().__init__(ir.Input(Names(taken).claim("samples"), size, -(2**15), 2**15 - 1), taken)
        self.front_end, self.recipe, self.kept = front_end, front_end.recipe, list(kept)
        self.layer, self.block, self.width = LAYER, self.port.name, front_end.width
        self.rows, self.blocks = self.recipe.block_rows, self.recipe.blocks_per_bin
        self.reference: Operand = 0
        self.fraction_bits = 0
        self.is_upkeep = self.bin_ends = ""  # flags, once they are written

        factor, columns = self.recipe.decimation or 1, np.array(front_end.channels)
        columns = columns if self.recipe.common_average else columns[self.kept]
        if factor > 1:
            self.block = self._over_block(ir.Decimate, "decimated", columns, factor)
            self.width, columns = len(columns), np.arange(len(columns))
        if self.recipe.common_average:
            sums = self._over_block(ir.RowSums, "row_sums", columns)
            room = 31 - self.interval(sums).peak.bit_length()
            self.fraction_bits = max(min(REFERENCE_BITS - (factor - 1).bit_length(), room), 0)
            widened = self.multiply(sums, 1 << self.fraction_bits, "widened")
            self.reference = self.binary(Operator.DIVIDE, widened, len(columns), "common_average")
            columns = columns[self.kept]
        self.indices = self.constant(columns, "columns")
        limit = self.interval(self.block).peak << self.fraction_bits
        limit += self.interval(self.reference).peak
        self.unfiltered = Design(Filter(limit), 1 / (factor << self.fraction_bits))

    def _over_block(
        self, kind: type[ir.OverBlock], name: str, columns: np.ndarray, *more: int
    ) -> str:
        indices = self.constant(columns, "columns")
        return self.emit(kind, name, (self.block,), self.width, indices, *more)

    def design(self, band: tuple[float, ...], most: int) -> Design:
        """The band's filter, whose output stays within `most`, with its unit in steps."""
        designed = design(self.recipe, band, self.unfiltered.filter.limit, most)
        return designed._replace(unit=designed.unit * self.unfiltered.unit)

    def magnitude(self, value: str) -> str:
        return self.binary(Operator.MAXIMUM, value, self.subtract(0, value, "negated"), "magnitude")

    def at_most(self, value: str, most: int, name: str) -> str:
        return self.binary(Operator.GREATER, most + 1, value, name)

    def every(self, calls: int, name: str) -> str:
        """A flag that is set in the last of each so many calls."""
        counter = self.register(0, 0, calls - 1, f"{name}_counter")
        is_due = self.binary(Operator.EQUAL, counter, calls - 1, f"{name}_is_due")
        following = self.select(is_due, 0, self.add(counter, 1, "counted"), "following")
        self.store(counter, self.clip(following, 0, calls - 1))
        return is_due

    def scan(self, branches: Sequence[Branch]) -> dict[str, str]:
        """Run each branch over the block, and return every measure's result by name."""
        filtering = {}
        for branch in branches:
            if branch.filter.sections:
                words = len(self._scan_of(branch, "", (), None).memory)
                zeros, name = np.zeros((len(self.kept), words)), f"{min(branch.measures)}_filter"
                filtering[self.register(zeros, INT32_MIN, INT32_MAX, name)] = branch
        if not filtering:
            return self._scan(branches[0])
        # Filters start from their first sample, or an electrode's offset would ring through them.
        with self.when(is_fresh := self.register(1, 0, 1, "is_fresh")):
            first = self._probe("first_sample", Statistic.LAST, 1)
            for state, branch in filtering.items():
                self.append(ir.Settle(state, (first, 1), LAYER, branch.filter))
            self.store(is_fresh, 0)
        results: dict[str, str] = {}
        states = iter(filtering)
        for branch in branches:
            results |= self._scan(branch, next(states) if branch.filter.sections else None)
        # Rounding could keep a filter's last bits going for ever, so silence clears them.
        self.is_upkeep = self.every(floating.upkeep_blocks(self.recipe), "upkeep")
        with self.when(self.is_upkeep):
            heard = self._probe("heard", Statistic.MAGNITUDE, min(PROBED_ROWS, self.rows))
            for state, branch in filtering.items():
                name, most = branch.at_rest
                has_rung_out = self.at_most(self.magnitude(results[name]), most, "has_rung_out")
                is_silent = self.select(heard, 0, has_rung_out, "is_silent")
                self.append(ir.Settle(state, (0, is_silent), LAYER, branch.filter))
        return results

    def _scan_of(
        self, branch: Branch, output: str, sources: tuple[Operand, ...], state: str | None
    ) -> ir.Scan:
        settings = self.fraction_bits, branch.filter, tuple(branch.measures.values())
        return ir.Scan(output, sources, LAYER, self.width, self.indices, *settings, state)

    def _scan(self, branch: Branch, state: str | None = None, rows: int = 0) -> dict[str, str]:
        block, reference, names = self.block, self.reference, list(branch.measures)
        if 0 < rows < self.rows:
            block = self.emit(ir.Slice, "first_rows", (block,), 0, rows * self.width)
            reference = reference and self.emit(ir.Slice, "first_averages", (reference,), 0, rows)
        output = self.fresh(f"{names[0]}_measures" if names[1:] else names[0])
        self.append(self._scan_of(branch, output, (block, reference, branch.levels), state))
        if not names[1:]:
            return {names[0]: output}
        count = len(self.kept)
        return {
            name: self.emit(ir.Slice, name, (output,), k * count, (k + 1) * count)
            for k, name in enumerate(names)
        }

    def _probe(self, name: str, statistic: Statistic, rows: int) -> str:
        """A measure of the filters' input over the first rows."""
        return self._scan(Branch(self.unfiltered.filter, {name: Measure(statistic)}), rows=rows)[
            name
        ]

    def blanked(self, parts: dict[str, str], level: str, limits: np.ndarray) -> dict[str, str]:
        """A channel is active if its `level` is above its limit, and too many make an artefact.

        That block has no crossings, and repeats the block before it in all else.
        """
        if not self.recipe.blank_share:
            return parts
        bounds = self.operand(np.floor(limits).clip(max=self.interval(level).high), "limits")
        active = self.reduce(
            Reduction.SUM, self.binary(Operator.GREATER, level, bounds, "is_active")
        )
        most = math.floor(self.recipe.blank_share * len(self.kept))
        is_good = self.at_most(active, most, "is_good")
        if self.recipe.kind == CROSSINGS:
            return {
                name: self.select(is_good, part, 0, f"good_{name}") for name, part in parts.items()
            }
        held = {name: self._like(part, f"good_{name}") for name, part in parts.items()}
        with self.when(is_good):
            for name, part in parts.items():
                self.store(held[name], part)
        return held

    def _like(self, value: str, name: str) -> str:
        bounds = self.interval(value)
        return self.register(np.zeros(bounds.size), bounds.low, bounds.high, name)

    def summable(self, part: str, unit: float) -> tuple[str, float]:
        """A block's sum, shifted so that a bin of them fits, and the unit of that bin's mean."""
        excess = (self.interval(part).peak * self.blocks).bit_length() - TOTAL_BITS
        bits = max(excess, 0) * (self.blocks > 1)
        return self.shift(part, bits, "narrowed"), unit * 2**bits / (self.rows * self.blocks)

    @contextmanager
    def bin_end(self, parts: dict[str, str]) -> Iterator[dict[str, str]]:
        """Add up the blocks' parts. What is written inside runs on their totals when a bin ends."""
        if self.blocks == 1:
            self.bin_ends = self.constant(1, "bin_ends")
            yield parts
            return
        totals = {}
        for name, part in parts.items():
            bounds = self.interval(part)
            bits = min((bounds.peak * self.blocks).bit_length(), TOTAL_BITS)
            low, high = -(2**bits) * (bounds.low < 0), 2**bits - 1
            totals[name] = total = self.register(np.zeros(bounds.size), low, high, f"{name}_total")
            self.store(total, self.clip(self.add(total, part), low, high))
        self.bin_ends = self.every(self.blocks, "bin")
        with self.when(self.bin_ends):
            yield totals
            for total in totals.values():
                self.store(total, 0)
