"""The form in which each chunk of rows tests every input."""

from implantc.firmware_gen.arch.armv7em.events.listed import Listed, multiply_word
from implantc.firmware_gen.arch.thumb.functions import Step
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, add


class Swept(Listed):
    """There is no list. X_END and Y_END are where each source's whole words end."""

    slots = ("SUMS", "WEIGHTS", "Y_END", "X_END", "TOTALS", "CHUNK")
    overrun = 0

    def _add_up(self, pointer: str, words: int) -> None:
        fours = self.code.numbered("four", REGISTERS[6 : 6 + words])
        self.code(*(f"ldr {each}, [{pointer}, #{4 * k}]" for k, each in enumerate(fours)))
        self.code(*(f"usada8 total, {each}, zero, total" for each in fours))
        self.code(*add(pointer, pointer, 4 * words))

    def _scan(self) -> None:
        code = self.code
        code.note("First add up the counts.")
        code.name(input_end="r0", total="r4", zero="r5", count="r6")
        code("movs total, #0", "movs zero, #0")
        for pointer, source in self.kernel.product.named_sources:
            turns, left = divmod(source.size // 4, 4)
            if turns:
                code(*add("input_end", pointer, 16 * turns))
                with code.loop("total"):
                    self._add_up(pointer, 4)
                    code(f"cmp {pointer}, input_end")
            self._add_up(pointer, left)
            code(f"str {pointer}, [sp, #{pointer.upper()}_END]")
            for index in range(source.size % 4):
                code(f"ldrb count, [{pointer}, #{index}]", "add total, count")
        self._check_total()

    def _add_unless_zero(self, lanes: list[str], offset: int) -> None:
        steps = [
            Step(
                [f"ldr word, [column, #{offset + 2 * k}]"], multiply_word("word", *lanes[k : k + 2])
            )
            for k in range(0, len(lanes), 2)
        ]
        with self.code.unless_zero("count"):
            self.code.batched(steps, ["r4", "r5", *REGISTERS[6 + len(lanes) :]])

    def _add_columns(self, lanes: list[str]) -> None:
        code = self.code
        code.name(input="r0", column="r1", count="r2", input_end="r2", four="r3", left="r3")
        code("ldr column, [sp, #WEIGHTS]", "str chunk, [sp, #CHUNK]", "add column, chunk")
        code(*add("column", "column", 2 * self.kernel.padded_rows))
        code(*(f"mov {each}, #0" for each in lanes))
        for name, source in self.kernel.product.named_sources:
            end = f"[sp, #{name.upper()}_END]"
            code(f"ldr input, {end}", *add("input", "input", -(source.size // 4 * 4)))
            with code.loop("words"):
                code("ldr four, [input], #4")
                for k in range(4):
                    code("uxtb count, four" + f", ror #{8 * k}" * (k > 0))
                    self._add_unless_zero(lanes, k * self.stride)
                code(f"ldr input_end, {end}", *add("column", "column", 4 * self.stride))
                code("cmp input, input_end")
            if source.size % 4:
                code(f"movs left, #{source.size % 4}")
                with code.loop("bytes", aligned=False):
                    code("ldrb count, [input], #1")
                    self._add_unless_zero(lanes, 0)
                    code(*add("column", "column", self.stride), "subs left, #1")
