"""The form that lists the counts that are not zero, and multiplies their columns by them."""

from implantc.firmware_gen.arch.armv7em.events.narrow import INPUTS, NEXT_ENTRY, Narrow
from implantc.firmware_gen.arch.thumb.instructions import add


def multiply_word(word: str, whole: str, odd: str) -> list[str]:
    """A word and its odd bytes are each multiplied, and the even bytes are what is left."""
    lines = [f"mla {whole}, {word}, count, {whole}", f"uxtb16 {word}, {word}, ror #8"]
    return [*lines, f"mla {odd}, {word}, count, {odd}"]


class Listed(Narrow):
    overrun = len(INPUTS)

    def _list(self, inputs: int) -> None:
        """`column` is the first one's entry, less its count."""
        code, step = self.code, self.stride << 8
        counts = code.numbered("count", INPUTS[:inputs])
        code(*(f"ldrb {each}, [input, #{k}]" for k, each in enumerate(counts[1:], 1)))
        code(f"ldrb count0, [input], #{inputs}")
        for k, each in enumerate(counts):
            with code.unless_zero(each):
                code(f"add total, {each}", f"add {each}, column", *add(each, each, k * step))
                code(f"str {each}, [list_end], #4")
        code(*add("column", "column", inputs * step))
        if self.kernel.capacity < self.kernel.product.columns:
            code("cmp list_end, limit", f"bhi {self.decline}")

    def _check_total(self) -> None:
        code = self.code
        code.name(most="r0", totals="r0", MOST_COUNTS=self.kernel.most_counts)
        code("movw most, #MOST_COUNTS", "cmp total, most", f"bhi {self.decline}")
        code("add totals, total, total, lsl #16", "str totals, [sp, #TOTALS]")

    def _scan(self) -> None:
        code = self.code
        code.name(total="r12")
        self._start_list("a column's offset times 256, plus its count")
        code("mov column, #0", "mov total, #0")
        for index, source in enumerate(self.kernel.product.sources):
            turns, left = divmod(source.size, len(INPUTS))
            code(*["ldr input, [sp, #Y]"] * index)
            if turns:
                code(*add("input_end", "input", source.size - left))
                with code.loop("counts"):
                    self._list(len(INPUTS))
                    code("cmp input, input_end")
            if left:
                self._list(left)
        self._check_total()
        code("str list_end, [sp, #LIST_END]")

    def _add_columns(self, lanes: list[str]) -> None:
        code, done = self.code, self.code.label("store")
        code.name(origin="r0", count="r1", word0="r2", column="r3", word1="r3", word2="r5")
        code(
            "str chunk, [sp, #CHUNK]", "ldr cursor, [sp, #LIST_END]", "ldr weights, [sp, #WEIGHTS]"
        )
        code(
            NEXT_ENTRY, "add origin, weights", *add("origin", "origin", 2 * self.kernel.padded_rows)
        )
        code(*(f"mov {each}, #0" for each in lanes), "cmp sp, cursor", f"beq {done}")
        with code.loop("add"):
            code("add column, origin, entry, lsr #8", "uxtb count, entry")
            indexes = list(range(len(lanes) // 2))
            # The column's register is free only for the last load, and the entry's until then.
            for batch, last in ((indexes[:-2], "word2"), (indexes[-2:], "word1")):
                words = list(zip(batch, ["word0", last][-len(batch) :], strict=False))
                code(*(f"ldr {word}, [column, #{4 * k}]" for k, word in words))
                code(*[NEXT_ENTRY] * (last == "word1"))
                for k, word in words:
                    code(*multiply_word(word, *lanes[2 * k : 2 * k + 2]))
            code("cmp sp, cursor")
        code.place(done)

    def _sum(self, lanes: list[str], first_row: int) -> None:
        code = self.code
        self._add_columns(lanes)
        code.note("Separate the even bytes, add the biases, and take out 128 for each count.")
        code.name(biases="r1", bias0="r2", bias1="r3", totals="r4")
        code("ldr chunk, [sp, #CHUNK]", "ldr biases, [sp, #WEIGHTS]", "ldr totals, [sp, #TOTALS]")
        code("add biases, biases, chunk, lsl #1")
        for k in range(len(lanes) // 2):
            code(f"ldr bias0, [biases, #{8 * k}]", f"ldr bias1, [biases, #{8 * k + 4}]")
            code(f"sub bias0, bias0, {lanes[2 * k + 1]}, lsl #8")
            for each, bias in zip(lanes[2 * k :], ("bias0", "bias1"), strict=False):
                code(f"add {each}, {bias}", f"sub {each}, {each}, totals, lsl #7")
                code(f"eor {each}, {each}, #0x8000")
