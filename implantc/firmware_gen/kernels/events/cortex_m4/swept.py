"""The routine in which each chunk of rows tests every input."""

from implantc.firmware_gen.assembly import REGISTERS, SKIP, Step, add
from implantc.firmware_gen.kernels.base import Source
from implantc.firmware_gen.kernels.events.cortex_m4.listed import Listed, multiply_word


class Swept(Listed):
    """There is no list. Its end's slot, and the one for y, hold where each source's words end."""

    def _sources(self) -> list[tuple[Source, int]]:
        return list(zip(self.kernel.problem.sources, (self.list_end, self.second), strict=False))

    def _add_up(self, pointer: str, words: int) -> None:
        loaded = REGISTERS[6 : 6 + words]
        self.code(*(f"ldr {each}, [{pointer}, #{4 * k}]" for k, each in enumerate(loaded)))
        self.code(*(f"usada8 r4, {each}, r5, r4" for each in loaded))
        self.code(*add(pointer, pointer, 4 * words))

    def _scan(self) -> None:
        code = self.code
        code.note(
            f"From sp + {self.sums} on lie sums, weights, and where the whole words of y and of x "
            "end. First add up the counts in r4."
        )
        code(f"str r0, [sp, #{self.sums}]", f"str r1, [sp, #{self.weights}]")
        code("movs r4, #0", "movs r5, #0")
        for pointer, (source, slot) in zip(("r2", "r3"), self._sources(), strict=False):
            turns, left = divmod(source.size // 4, 4)
            if turns:
                code(*add("r0", pointer, 16 * turns))
                head = code.loop_head("total")
                self._add_up(pointer, 4)
                code(f"cmp {pointer}, r0", f"bne {head}")
            self._add_up(pointer, left)
            code(f"str {pointer}, [sp, #{slot}]")
            for index in range(source.size % 4):
                code(f"ldrb r6, [{pointer}, #{index}]", "add r4, r6")
        self._check_total("r4")
        code.note(
            "Add the columns of the counts that are not zero. r0: inputs. r1: weights. r2: a "
            "count. r3: four counts. r6 and up: two rows' sums each."
        )

    def _add_unless_zero(self, lanes: list[str], offset: int) -> None:
        steps = [
            Step(
                {"w": f"ldr {{}}, [r1, #{offset + 2 * k}]"},
                multiply_word("{w}", "r2", *lanes[k : k + 2]),
            )
            for k in range(0, len(lanes), 2)
        ]
        self.code(f"cbz r2, {SKIP}f")
        self.code.batched(steps, ["r4", "r5", *REGISTERS[6 + len(lanes) :]])
        self.code.place(SKIP)

    def _sum_counts(self, lanes: list[str]) -> None:
        code = self.code
        code(f"ldr r1, [sp, #{self.weights}]", f"str r0, [sp, #{self.chunk}]", "add r1, r0")
        code(*add("r1", "r1", 2 * self.kernel.padded_rows), *(f"mov {each}, #0" for each in lanes))
        for source, slot in self._sources():
            code(f"ldr r0, [sp, #{slot}]", *add("r0", "r0", -(source.size // 4 * 4)))
            head = code.loop_head("words")
            code("ldr r3, [r0], #4")
            for k in range(4):
                code("uxtb r2, r3" + f", ror #{8 * k}" * (k > 0))
                self._add_unless_zero(lanes, k * self.stride)
            code(f"ldr r2, [sp, #{slot}]", *add("r1", "r1", 4 * self.stride))
            code("cmp r0, r2", f"bne {head}")
            if left := source.size % 4:
                code(f"movs r3, #{left}")
                code.place(head := code.label("bytes"))
                code("ldrb r2, [r0], #1")
                self._add_unless_zero(lanes, 0)
                code(*add("r1", "r1", self.stride), "subs r3, #1", f"bne {head}")
