"""The columns kernel in Thumb-2."""

from implantc.firmware_gen import kernels
from implantc.firmware_gen.arch.armv7em.packing import separate
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, add, load_of
from implantc.firmware_gen.assembler.function import RETURN, listed
from implantc.firmware_gen.kernels.base import Source
from implantc.firmware_gen.kernels.columns import FRAME, LISTING, WALKING


def _list_inputs(code: Thumb2, values: list[str], stride: int) -> None:
    for k, each in enumerate(values):
        with code.unless_zero(each):
            code(f"add total, {each}", f"add {each}, offset, {each}, lsl #16")
            code(*add(each, each, k * stride), f"str {each}, [list_end], #4")


def _scan(code: Thumb2, pointer: str, source: Source, stride: int) -> None:
    (turns, left), size = divmod(source.size, 4), source.dtype.itemsize
    values, load = code.numbered("value", REGISTERS[4:8]), load_of(source.dtype)
    loads = [f"{load} {each}, [{pointer}, #{size * k}]" for k, each in enumerate(values)]
    if turns:
        code(*add("inputs_end", pointer, 4 * size * turns))
        with code.loop("inputs"):
            done = code.label("listed")
            code(*[f"ldr value0, [{pointer}]", f"cbz value0, {done}"] * (size == 1), *loads)
            _list_inputs(code, values, stride)
            code.place(done)
            code(f"add offset, #{4 * stride}", f"adds {pointer}, #{4 * size}")
            code(f"cmp {pointer}, inputs_end")
    code(*loads[:left])
    _list_inputs(code, values[:left], stride)
    code(*add("offset", "offset", left * stride))


class Columns(kernels.Columns):
    rates = (1.5, 0.5, 8, 3)

    def _add_column(self, code: Thumb2, sums: list[str]) -> None:
        """SMLATB takes the row that is half a word above the one that MLA takes."""
        rows, bits = self.packing.rows, self.packing.bits
        for first in range(0, self.words, 2):
            words = code.numbered("word", ["r4", "r5"][: self.words - first])
            # The cycle bound knows that LDRD's address is aligned.
            load = "ldrd" if len(words) > 1 else "ldr"
            code(f"{load} {', '.join(words)}, [column, #{4 * first}]")
            for index, word in enumerate(words, first):
                own = sums[index * rows : (index + 1) * rows]
                for k, (low, high) in enumerate(zip(own, own[rows // 2 :], strict=False)):
                    code(*[f"asrs {word}, #{bits}"] * (k > 0), f"mla {low}, {word}, value, {low}")
                    code(f"smlatb {high}, {word}, value, {high}")

    def assembly(self) -> list[str]:
        code, stride = Thumb2("sums", "weights", "x", "y"), 4 * self.words
        code.reserve(*FRAME, LIST=4 * self.product.columns)
        code.name(list_end="r8", offset="r9", total="r10", inputs_end="r11")
        code.note(LISTING)
        code("str sums, [sp, #SUMS]", *add("sums", "sums", 4 * self.padded_rows))
        code("str sums, [sp, #SUMS_END]", "add list_end, sp, #LIST")
        code("mov offset, #0", "mov total, #0")
        for pointer, source in self.product.named_sources:
            _scan(code, pointer, source, stride)
        code("sub list_end, #LIST", "str list_end, [sp, #LIST_END]", "str total, [sp, #TOTAL]")
        code.note(f"{self.height} rows at a time. {WALKING}")
        code.name(cursor="r0", value="r2", column="r3", ENTRY=4 * len(FRAME) - 4)
        sums, done = code.numbered("sum", REGISTERS[6 : 6 + self.height]), code.label("store")
        with code.loop("rows"):
            code("ldr cursor, [sp, #LIST_END]", f"ldm weights!, {listed(sums)}")
            code("cmp sp, cursor", f"beq {done}")
            with code.loop("add"):
                code("ldr value, [cursor, #ENTRY]", "uxtah column, weights, value")
                code("asrs value, #16")
                self._add_column(code, sums)
                code("subs cursor, #4", "cmp sp, cursor")
            code.place(done)
            code.note("Separate the rows, and store them.")
            code.name(total="r2", sums_end="r3")
            code(
                "ldr sums, [sp, #SUMS]", "ldr total, [sp, #TOTAL]", "ldr sums_end, [sp, #SUMS_END]"
            )
            code(
                *separate(self.packing, sums), f"stm sums!, {listed(sums)}", "str sums, [sp, #SUMS]"
            )
            code(*add("weights", "weights", stride * self.product.columns), "cmp sums, sums_end")
        code(RETURN)
        return code.finished()
