"""The dense kernel in Thumb-1."""

from implantc.firmware_gen import kernels
from implantc.firmware_gen.arch.armv6m import packing
from implantc.firmware_gen.arch.thumb.functions import Thumb1
from implantc.firmware_gen.arch.thumb.instructions import SKIP, SKIPPED, constant
from implantc.firmware_gen.assembler.function import RETURN


class Dense(kernels.Dense):
    branch_cycles = (2, 7)

    def step_cycles(self, height: int, words: int) -> tuple[float, float]:
        loads = (words + 1) // 2 + 2 + self.product.sources[0].signed
        return 3 * height + loads, 5.5 + min(words, 2)

    def _column(self, code: Thumb1, sums: list[str], index: int) -> None:
        words = len(sums) // self.packing.rows
        test = ["cmp value, #0", f"beq {SKIP}"] * self.skips_zeros
        code(*packing.load_value(self.product.sources[0], index))
        if test and words > 2:
            code(f"adds weights, #{4 * words}", *test, f"subs weights, #{4 * words}")
        packing.add_column(code, self.packing, sums, *test * (words <= 2))
        code(*[SKIPPED] * self.skips_zeros)

    def _rows(self, code: Thumb1, height: int, step: int) -> None:
        sums, (turns, left) = packing.load_rows(code, height), self.turns_and_rest
        code("ldr input, [sp, #X]")
        if turns:
            with code.loop("columns"):
                for index in range(self.unroll):
                    self._column(code, sums, index)
                code(f"adds input, #{step}", "ldr spare, [sp, #X_END]", "cmp input, spare")
        for index in range(left):
            self._column(code, sums, index)
        code("ldr sums, [sp, #SUMS]", *["ldr total, [sp, #TOTAL]"] * self.packing.is_offset)
        packing.store_rows(code, self.packing, sums)
        code("str sums, [sp, #SUMS]")

    def _add_up(self, code: Thumb1, step: int) -> None:
        (source,), (turns, left) = self.product.sources, self.turns_and_rest
        code.note("First add up x, and keep that times the weights' offset.")
        code("movs input, x", "movs total, #0")
        if turns:
            with code.loop("total"):
                for index in range(self.unroll):
                    code(*packing.load_value(source, index), "adds total, value")
                code(f"adds input, #{step}", "cmp input, x_end")
        for index in range(left):
            code(*packing.load_value(source, index), "adds total, value")
        code(f"lsls total, #{self.packing.bits - 1}", "str total, [sp, #TOTAL]")

    def assembly(self) -> list[str]:
        code, (height, count) = packing.kernel_function("x"), self.groups[0]
        step = self.product.sources[0].dtype.itemsize * self.unroll
        code.reserve("SUMS", "SUMS_END", "TOTAL", "X", "X_END")
        code.name(length="r4", x_end="r5")
        code("str sums, [sp, #SUMS]", *constant("length", 4 * height * count), "adds sums, length")
        code("str sums, [sp, #SUMS_END]", "str x, [sp, #X]")
        code(*constant("x_end", step * self.turns_and_rest[0]), "adds x_end, x")
        code("str x_end, [sp, #X_END]")
        if self.packing.is_offset:
            self._add_up(code, step)
        for height, count in self.groups:
            code.note(f"{height} rows at a time.")
            with code.loop("rows", repeats=count > 1):
                self._rows(code, height, step)
                code(*["ldr spare, [sp, #SUMS_END]", "cmp sums, spare"] * (count > 1))
        code(RETURN)
        return code.finished()
