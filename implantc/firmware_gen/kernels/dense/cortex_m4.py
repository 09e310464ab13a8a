"""The dense kernel in assembly, for the Cortex-M4.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import (
    REGISTERS,
    SKIP,
    Assembly,
    Step,
    add,
    listed,
    remark,
)
from implantc.firmware_gen.kernels.base import BYTE, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.dense import Dense

SUMS, SUMS_END, TOTAL, SOURCE, SOURCE_END, COPY = range(0, 24, 4)
FRAME_NOTE = (
    "The stack's words: the next sums, the end of the sums, sum(x), x, and where the loop over x "
    "ends."
)
SHORT_REACH = 124  # of a 16-bit load instruction


def _prepare_words(code: Assembly, kernel: "Dense", pointer: str, bytewise: bool, n: int) -> None:
    """Load n words of a source, add them to lr, and append them to the copy at r0."""
    outputs = REGISTERS[4 : 4 + n * (1 + bytewise)]
    loaded = outputs[1::2] if bytewise else outputs
    code(*(f"ldr {register}, [{pointer}, #{4 * k}]" for k, register in enumerate(loaded)))
    if kernel.packing.is_offset:
        code(*(f"{'usada8' if bytewise else 'smlad'} lr, {each}, r12, lr" for each in loaded))
    for even, odd in zip(outputs[::2], loaded, strict=True) if bytewise else ():
        code(f"uxtb16 {even}, {odd}", f"uxtb16 {odd}, {odd}, ror #8")
    if kernel.copies_sources:
        code(f"stm r0!, {listed(outputs)}" if len(outputs) > 1 else "str r4, [r0], #4")
    code(f"adds {pointer}, #{4 * n}")


def _prepare_source(code: Assembly, kernel: "Dense", pointer: str, source: Source) -> None:
    bytewise = source.dtype == BYTE
    words, left = divmod(source.size, 4 // source.dtype.itemsize)
    batch = (4 if bytewise else 8) // (2 if kernel.problem.goal.small else 1)
    if kernel.packing.is_offset:
        code(f"mov r12, #{0 if bytewise else 0x00010001}")
    if words > 3 * batch:
        code("push {r1}", f"movw r1, #{words // batch}")
        head = code.loop_head("prepare")
        _prepare_words(code, kernel, pointer, bytewise, batch)
        code("subs r1, #1", f"bne {head}", "pop {r1}")
        words %= batch
    for done in range(0, words, batch):
        _prepare_words(code, kernel, pointer, bytewise, min(batch, words - done))
    for index in range(left):
        code(f"{'ldrb' if bytewise else 'ldrsh'} r4, [{pointer}, #{index}]", "add lr, r4")
        code(*["strh r4, [r0], #2"] * kernel.copies_sources)
    if left % 2 and kernel.copies_sources:
        code("movs r4, #0", "strh r4, [r0], #2")


class _Group:
    """The code of one group of rows. r1 walks the table, and r0 walks x if x is not at sp."""

    def __init__(self, code: Assembly, kernel: "Dense", height: int) -> None:
        self.code, self.kernel = code, kernel
        self.at_stack = kernel.copies_sources and kernel.is_unrolled
        registers = REGISTERS[: height + 8]
        self.sums = registers[-height:]
        self.pool = ["r0"] * self.at_stack + registers[2:-height]
        self.words = height // kernel.packing.rows
        self.offset = 0  # of the next word from r1

    def _next_word(self, *, may_advance: bool = False) -> str:
        """A load that also advances r1 costs nothing, and keeps later ones to 16-bit opcodes."""
        advances = may_advance and self.offset + 4 * self.words > SHORT_REACH
        load = f"ldr {{}}, [r1, #{self.offset}]" + "!" * advances
        self.offset = 4 if advances else self.offset + 4
        return load

    def _advance(self) -> list[str]:
        lines, self.offset = add("r1", "r1", self.offset), 0
        return lines

    def _pair(self, index: int, *, first: bool, halved: bool) -> list[Step]:
        address = f"[sp, #{COPY + 4 * index}]" if self.at_stack else f"[r0, #{4 * index}]"
        steps = [Step({"x": f"{'ldrh' if halved else 'ldr'} {{}}, {address}"}, keeps="x")]
        per_word = self.kernel.packing.rows
        for word in range(self.words):
            sums = self.sums[word * per_word : (word + 1) * per_word]
            lines = self.kernel.packing.accumulate_dsp(sums, first=first)
            last = word == self.words - 1
            load = self._next_word(may_advance=last and not self.kernel.skips_zeros)
            steps.append(Step({"w": load}, lines, "" if last else "x"))
        return steps

    def _pairs(self, count: int, ending: Step, *, last: bool) -> None:
        """Emit `count` pairs. `ending` must not advance r1, which follows it."""
        kernel, steps = self.kernel, []
        odd = last and not kernel.copies_sources and kernel.problem.columns % 2 == 1
        for index in range(count):
            first = index == 0 and not kernel.has_start_values
            pair = self._pair(index, first=first, halved=odd and index == count - 1)
            if not kernel.skips_zeros:
                steps += pair
                continue
            x = self.pool[0]
            self.code(pair[0].loads["x"].format(x), f"cbz {x}, {SKIP}f")
            work = [Step(s.loads, [line.replace("{x}", x) for line in s.lines]) for s in pair[1:]]
            self.code.batched(work, self.pool[1:])
            self.code.place(SKIP)
        self.code.batched([*steps, ending], self.pool)
        self.code(*self._advance())

    def write(self, repeats: bool, followed: bool) -> None:
        code, kernel = self.code, self.kernel
        walks = "" if self.at_stack else " r0: x."
        code.note(
            f"{len(self.sums)} rows at a time, in {', '.join(self.sums)}. r1: weights.{walks}"
        )
        head = code.loop_head("rows")
        if not self.at_stack:
            code(f"add r0, sp, #{COPY}" if kernel.copies_sources else f"ldr.w r0, [sp, #{SOURCE}]")
        if kernel.has_start_values:
            code(*(self._next_word().format(register) for register in self.sums))
        turns, left = kernel.turns_and_rest
        if turns:
            code(*self._advance())
            inner = code.loop_head("columns")
            test = [f"add r0, r0, #{4 * kernel.unroll}", "cmp r0, {e}"]
            ending = Step({"e": f"ldr {{}}, [sp, #{SOURCE_END}]"}, test)
            self._pairs(kernel.unroll, ending, last=False)
            code(f"bne {inner}")
        loads = {"s": f"ldr {{}}, [sp, #{SUMS}]"}
        loads |= {"c": f"ldr {{}}, [sp, #{TOTAL}]"} if kernel.packing.is_offset else {}
        loads |= {"e": f"ldr {{}}, [sp, #{SUMS_END}]"} if repeats else {}
        lines = [remark("Separate the rows, and store them.")] * kernel.packing.is_offset
        lines += kernel.packing.separate_dsp(self.sums, "{c}")
        single = f"str {self.sums[0]}, [{{s}}], #4"
        lines.append(f"stm {{s}}!, {listed(self.sums)}" if len(self.sums) > 1 else single)
        lines += [f"str {{s}}, [sp, #{SUMS}]"] * (repeats or followed) + ["cmp {s}, {e}"] * repeats
        self._pairs(left, Step(loads, lines), last=True)
        code(*[f"bne {head}"] * repeats)


def write(kernel: "Dense") -> list[str]:
    code, (height, count) = Assembly(), kernel.groups[0]
    code.note(FRAME_NOTE + f" From sp + {COPY} on: x in pairs." * kernel.copies_sources)
    code(f"str r0, [sp, #{SUMS}]")
    if count > 1:
        code(*add("r0", "r0", 4 * height * count), f"str r0, [sp, #{SUMS_END}]")
    code(f"add r0, sp, #{COPY}" if kernel.copies_sources else f"str r2, [sp, #{SOURCE}]")
    if turns := kernel.turns_and_rest[0]:
        start = "r0" if kernel.copies_sources else "r2"
        code(*add("r4", start, 4 * turns * kernel.unroll), f"str r4, [sp, #{SOURCE_END}]")
    if kernel.copies_sources or kernel.packing.is_offset:
        jobs = ["add up x in lr"] * kernel.packing.is_offset + ["copy it"] * kernel.copies_sources
        code.note(f"First {' and '.join(jobs)}.")
        code("mov lr, #0")
        for pointer, source in zip(("r2", "r3"), kernel.problem.sources, strict=False):
            _prepare_source(code, kernel, pointer, source)
        code(f"str lr, [sp, #{TOTAL}]")
    for index, (height, count) in enumerate(kernel.groups):
        _Group(code, kernel, height).write(count > 1, index + 1 < len(kernel.groups))
    code("return")
    return code.as_function(COPY + 4 * kernel.steps * kernel.copies_sources)
