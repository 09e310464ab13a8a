"""The dense kernel in assembly, for the Cortex-M4 and the Cortex-M0+.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.kernels.assembly import (
    M0_SUMS,
    REGISTERS,
    SKIP,
    Assembly,
    Step,
    add,
    constant,
    listed,
    remark,
)
from implantc.firmware_gen.kernels.base import BYTE, Source
from implantc.firmware_gen.kernels.packing import CORRECTION, Packing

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


class _DspGroup:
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
        turns, left = _split(kernel)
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


def _split(kernel: "Dense") -> tuple[int, int]:
    """The turns of the inner loop, and the steps left after it. Half a pair is always left."""
    if kernel.is_unrolled:
        return 0, kernel.steps
    halved = kernel.packing.paired and not kernel.copies_sources and kernel.problem.columns % 2
    turns = (kernel.steps - halved) // kernel.unroll
    return turns, kernel.steps - turns * kernel.unroll


def for_dsp(kernel: "Dense") -> list[str]:
    code, (height, count) = Assembly(), kernel.groups[0]
    code.note(FRAME_NOTE + f" From sp + {COPY} on: x in pairs." * kernel.copies_sources)
    code(f"str r0, [sp, #{SUMS}]")
    if count > 1:
        code(*add("r0", "r0", 4 * height * count), f"str r0, [sp, #{SUMS_END}]")
    code(f"add r0, sp, #{COPY}" if kernel.copies_sources else f"str r2, [sp, #{SOURCE}]")
    if turns := _split(kernel)[0]:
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
        _DspGroup(code, kernel, height).write(count > 1, index + 1 < len(kernel.groups))
    code("return")
    return code.as_function(COPY + 4 * kernel.steps * kernel.copies_sources)


def load_element(source: Source, index: int) -> list[str]:
    """r2 = element `index` from r0."""
    if source.dtype == BYTE:
        return [f"ldrb r2, [r0, #{index}]"]
    return [f"ldrh r2, [r0, #{2 * index}]", *["sxth r2, r2"] * source.signed]


def multiply_word(packing: Packing, word: str, sums: list[str]) -> list[str]:
    """Add a word's lanes times r2 to the first few sums. It changes the word and r3."""
    lines = []
    for k in range(1, packing.rows):
        lines += [f"asrs r3, {word}, #{packing.bits * k}", "muls r3, r2", f"add {sums[k]}, r3"]
    return [*lines, f"muls {word}, r2", f"add {sums[0]}, {word}"]


def store_rows(code: Assembly, packing: Packing, sums: list[str]) -> None:
    """r0 points to where they go, and r4 is the fields' offset times sum(x)."""
    code.note("Separate the rows, and store them.")
    separations = packing.separations(len(sums))
    for row, register in enumerate(sums):
        code(f"mov r2, {register}")
        for step in (step for step in separations if step.target == row):
            assert step.source is not None
            if step.source == CORRECTION:
                code("subs r2, r4")
            else:
                code(f"mov r3, {sums[step.source]}", f"lsls r3, #{step.bits}", "subs r2, r3")
        code("stm r0!, {r2}")


def _m0_column(code: Assembly, kernel: "Dense", sums: list[str], index: int) -> None:
    packing = kernel.packing
    words = len(sums) // packing.rows
    code(*load_element(kernel.problem.sources[0], index))
    for first in range(0, words, 2):
        loaded = ["r4", "r5"][: words - first]
        code(f"ldm r1!, {listed(loaded)}")
        if kernel.skips_zeros and words <= 2:
            code("cmp r2, #0", f"beq {SKIP}f")
        for word, register in enumerate(loaded, first):
            code(*multiply_word(packing, register, sums[word * packing.rows :]))
    if kernel.skips_zeros:
        code.place(SKIP)


def _m0_group(code: Assembly, kernel: "Dense", height: int, repeats: bool) -> None:
    sums, size = M0_SUMS[:height], kernel.problem.sources[0].dtype.itemsize
    code.place(head := code.label("rows"))
    code("ldm r1!, {r6, r7}")
    for first in range(2, height, 4):
        pairs = list(zip(sums[first:], REGISTERS[2:6], strict=False))
        code(f"ldm r1!, {listed(low for _, low in pairs)}", *(f"mov {h}, {r}" for h, r in pairs))
    code(f"ldr r0, [sp, #{SOURCE}]")
    turns, left = _split(kernel)
    if turns:
        code.place(inner := code.label("columns"))
        for index in range(kernel.unroll):
            _m0_column(code, kernel, sums, index)
        code(f"adds r0, #{size * kernel.unroll}", f"ldr r3, [sp, #{SOURCE_END}]", "cmp r0, r3")
        code.repeat_unless_equal(inner)
    for index in range(left):
        _m0_column(code, kernel, sums, index)
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r4, [sp, #{TOTAL}]")
    store_rows(code, kernel.packing, sums)
    code(f"str r0, [sp, #{SUMS}]")
    if repeats:
        code(f"ldr r3, [sp, #{SUMS_END}]", "cmp r0, r3")
        code.repeat_unless_equal(head)


def for_m0(kernel: "Dense") -> list[str]:
    code, (height, count), (source,) = Assembly(), kernel.groups[0], kernel.problem.sources
    size, (turns, left) = source.dtype.itemsize, _split(kernel)
    code.note(FRAME_NOTE)
    code(f"str r0, [sp, #{SUMS}]", *constant("r4", 4 * height * count), "adds r0, r4")
    code(f"str r0, [sp, #{SUMS_END}]", f"str r2, [sp, #{SOURCE}]")
    code(*constant("r5", size * turns * kernel.unroll), "adds r5, r2")
    code(f"str r5, [sp, #{SOURCE_END}]")
    code.note("First add up x in r4, and keep it times the weights' offset.")
    code("movs r0, r2", "movs r4, #0")
    if turns:
        code.place(head := code.label("total"))
        for index in range(kernel.unroll):
            code(*load_element(source, index), "adds r4, r2")
        code(f"adds r0, #{size * kernel.unroll}", "cmp r0, r5", f"bne {head}")
    for index in range(left):
        code(*load_element(source, index), "adds r4, r2")
    code(f"lsls r4, #{kernel.packing.bits - 1}", f"str r4, [sp, #{TOTAL}]")
    for height, count in kernel.groups:
        code.note(
            f"{height} rows at a time, in {', '.join(M0_SUMS[:height])}. r0: x. r1: weights. "
            "r2: an input. r4, r5: its weights."
        )
        _m0_group(code, kernel, height, count > 1)
    code("return")
    return code.as_function(COPY, thumb2=False)
