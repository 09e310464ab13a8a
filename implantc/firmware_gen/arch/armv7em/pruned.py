"""The pruned kernel in Thumb-2."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from implantc.firmware_gen import kernels
from implantc.firmware_gen.arch.armv7em.packing import accumulate, separate
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, add, load_of
from implantc.firmware_gen.assembler.function import RETURN, listed
from implantc.firmware_gen.kernels.base import HALFWORD, Product


class Pruned(kernels.Pruned):
    count_scale = 2  # a run's length is added to the PC, to reach one of a row of 2-byte jumps

    @classmethod
    def candidates(cls, product: Product) -> Iterator[Self]:
        """A run is unrolled, so a short one saves code."""
        for kernel in super().candidates(product) if product.sources[0].dtype == HALFWORD else ():
            runs = {min(each, kernel.run) for each in (4, 8, 16, 24)}
            yield from (replace(kernel, run=run) for run in sorted(runs))

    @property
    def cycles(self) -> float:
        groups, blocks = len(self.kept), int(self.kept.sum())
        runs = (groups + blocks / self.run) * self.has_long_groups
        return 35 + 27 * groups + 12 * blocks + 7 * runs

    @property
    def code_bytes(self) -> int:
        return 100 + 42 * self.run

    def _block(self, code: Thumb2, block: int, sums: list[str]) -> None:
        index = self.product.index_type
        code(f"{load_of(index)} column, [columns, #{index.itemsize * block}]")
        for first in range(0, self.words, 2):
            words = list(
                enumerate(code.numbered("word", ["r5", "r6"][: self.words - first]), first)
            )
            code(*(f"ldr {each}, [weights, #{4 * (self.words * block + k)}]" for k, each in words))
            code(*["ldr.w pair, [x, column, lsl #1]"] * (first == 0))
            for k, each in words:
                code(*accumulate(self.packing, each, sums[k * self.packing.rows :]))
        code(*["smlad total, pair, ones, total"] * self.packing.is_offset)

    def assembly(self) -> list[str]:
        code, index = Thumb2("sums", "weights", "columns", "x"), self.product.index_type
        code.reserve("SUMS_END")
        code.name(sums_end="r4", column="r4", pair="r4", spare="r6", twice_run="r7")
        code.name(total="r12", ones="lr")
        sums = code.numbered("sum", REGISTERS[8:12])
        load, next_run = load_of(index), f"twice_run, [columns], #{index.itemsize}"
        code(*add("sums_end", "sums", 4 * self.padded_rows), "str sums_end, [sp, #SUMS_END]")
        code("mov ones, #0x00010001")
        with code.loop("rows"):
            code(f"{load} {next_run}", f"ldm weights!, {listed(sums)}", "mov total, #0")
            code.note("Jump into the unrolled blocks, so that just those of the run are done.")
            code.place(run := code.label("run"))
            # TBH would read its table from among the code, which execute-only memory forbids.
            entries = [code.label(f"{left}_to_go") for left in range(self.run + 1)]
            code("add pc, twice_run", "nop.n", *(f"b.n {entry}" for entry in entries))
            for block in reversed(range(self.run)):
                code.place(entries[block + 1])
                self._block(code, block, sums)
            code.place(entries[0])
            code(f"add weights, weights, twice_run, lsl #{self.words.bit_length()}")
            code("add columns, columns, twice_run" + ", lsr #1" * (index.itemsize == 1))
            if self.has_long_groups:
                code(f"cmp twice_run, #{2 * self.run}", "itt eq")
                code(f"{load}eq {next_run}", f"beq {run}")
            code.note("Separate the rows, and store them.")
            code(*separate(self.packing, sums), "ldr sums_end, [sp, #SUMS_END]")
            code(f"stm sums!, {listed(sums)}", "cmp sums, sums_end")
        code(RETURN)
        return code.finished()
