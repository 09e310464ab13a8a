"""The event-driven kernel in assembly, for the Cortex-M0+.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import M0_SUMS, SKIP, Assembly, advance, constant, listed
from implantc.firmware_gen.kernels.base import Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.events import Events

WORDS = ["r4", "r5", "r6", "r7"]
TOTAL, STRIDE, ORIGIN, LIMIT, INPUT_END = "r8", "r9", "r10", "r11", "r12"


class _Listed:
    walks = "walks the list down to sp"

    def __init__(self, kernel: "Events") -> None:
        self.kernel, self.code = kernel, Assembly()
        slots = range(4 * kernel.capacity, 4 * kernel.capacity + 32, 4)
        self.sums, self.biases, self.second, self.list_end, self.chunk = slots[:5]
        self.offsets, self.sums_end, self.frame = slots[5:]

    def _entry_at(self, bytes_back: int) -> None:
        self.code("movs r3, r0", *[f"subs r3, #{bytes_back}"] * (bytes_back > 0))
        self.code(f"mov r2, {STRIDE}", "muls r3, r2", f"add r3, {ORIGIN}")

    def _list_count(self, decline: str) -> None:
        """List the count in r2, unless it is 0, and move r3 on to the next column."""
        code = self.code
        code("cmp r2, #0", f"beq {SKIP}f")
        code(f"cmp r1, {LIMIT}", f"beq {decline}", f"add {TOTAL}, r2", "adds r2, r3")
        code("stm r1!, {r2}")
        code.place(SKIP)
        code(f"add r3, {STRIDE}")

    def _scan_words(self, words: list[str], turns: int, decline: str, done: str) -> None:
        code = self.code
        code("movs r2, r0", *advance("r2", 4 * len(words) * turns, "r3"), f"mov {INPUT_END}, r2")
        code.place(head := code.label("words"))
        code(f"ldm r0!, {listed(words)}")
        labels = [(code.label("found"), code.label("resume")) for _ in words]
        for word, (handler, resume) in zip(words, labels, strict=True):
            code(f"cmp {word}, #0", f"bne {handler}")
            code.place(resume)
        code(f"cmp r0, {INPUT_END}", f"bne {head}", f"b {done}")
        for index, (word, (handler, resume)) in enumerate(zip(words, labels, strict=True)):
            code.place(handler)
            self._entry_at(4 * (len(words) - index))
            code.place(again := code.label("byte"))
            code(f"uxtb r2, {word}")
            self._list_count(decline)
            code(f"lsrs {word}, #8", f"bne {again}", f"b {resume}")

    def _scan(self, size: int) -> str:
        """Test aligned input by words, and the rest by bytes. Return the label that declines."""
        code = self.code
        words = WORDS[: min(size // 4, 2 if self.kernel.problem.goal.small else 4)]
        decline, bytewise, done = code.label("decline"), code.label("bytes"), code.label("scanned")
        code("movs r2, r0", *advance("r2", size, "r3"), "mov lr, r2", "lsls r2, r0, #30")
        code(f"bne {bytewise}")
        self._scan_words(words, size // 4 // len(words), decline, bytewise)
        code.place(decline)
        code("movs r0, #0", "return")
        code.place(bytewise)
        code("cmp r0, lr", f"beq {done}")
        self._entry_at(0)
        code.place(again := code.label("byte"))
        code("ldrb r2, [r0]")
        self._list_count(decline)
        code("adds r0, #1", "cmp r0, lr", f"bne {again}")
        code.place(done)
        return decline

    def _keep_arguments(self) -> None:
        code, kernel = self.code, self.kernel
        code(f"str r0, [sp, #{self.sums}]", f"str r1, [sp, #{self.biases}]")
        code(*advance("r1", 2 * kernel.padded_rows, "r4"), f"str r1, [sp, #{self.chunk}]")

    def _scan_all(self) -> None:
        code, kernel, first_column = self.code, self.kernel, 0
        code.note(
            f"The list starts at sp, and from sp + {self.sums} on lie the next sums, the next "
            "biases, y, the list's end and the rows' first weights. An entry is a column's offset "
            "times 256, plus its count.\nr0: the next input. r1: the list's end. r2: a count. "
            f"r3: its entry less the count, which is {ORIGIN} + r0 * {STRIDE}. r4 to r7: inputs. "
            f"{TOTAL}: the total count. {LIMIT}: the list's limit."
        )
        self._keep_arguments()
        code(f"str r3, [sp, #{self.second}]", "movs r0, r2", "mov r1, sp")
        code(f"add r2, sp, #{4 * kernel.capacity}", f"mov {LIMIT}, r2", "movs r2, #0")
        code(f"mov {TOTAL}, r2", *constant("r2", kernel.stride << 10), f"mov {STRIDE}, r2")
        for source in kernel.problem.sources:
            code.note(f"List the non-zero counts of {source.size} inputs.")
            code(*[f"ldr r0, [sp, #{self.second}]"] * (first_column > 0))
            code(*constant("r3", first_column), "subs r3, r0", f"mov r2, {STRIDE}", "muls r3, r2")
            code(f"mov {ORIGIN}, r3")
            decline = self._scan(source.size)
            first_column += source.size
        code(*constant("r2", kernel.most_counts), f"cmp {TOTAL}, r2", f"bhi {decline}")
        code(f"str r1, [sp, #{self.list_end}]")
        self._keep_offsets()

    def _keep_offsets(self) -> None:
        code, kernel = self.code, self.kernel
        code.note("Every lane starts at minus the fields' offset times the total count.")
        code(f"mov r2, {TOTAL}", "lsls r3, r2, #16", "adds r2, r3", f"lsls r2, #{kernel.bits - 1}")
        code("negs r2, r2", f"str r2, [sp, #{self.offsets}]")

    def _add_column(self, lanes: list[str], offset: int = 0, *, multiplied: bool) -> None:
        """r2 points to the column, r1 is its count and r5 masks a field of each half."""
        code, per_word = self.code, self.kernel.fields // 2
        for word in range(len(lanes) // per_word):
            code(f"ldr r3, [r2, #{offset + 4 * word}]")
            for k in range(1, per_word):
                code(f"lsrs r4, r3, #{self.kernel.bits * k}", "ands r4, r5")
                code(*["muls r4, r1"] * multiplied, f"add {lanes[word * per_word + k]}, r4")
            code(*["muls r3, r1"] * multiplied, f"add {lanes[word * per_word]}, r3")

    def _store(self, lanes: list[str]) -> None:
        code, kernel, per_word = self.code, self.kernel, self.kernel.fields // 2
        code(f"ldr r0, [sp, #{self.sums}]", f"ldr r1, [sp, #{self.biases}]")
        code.note("Separate the first fields, add the biases, and store.")
        code("movs r5, #1", "lsls r5, #15")
        for first in range(0, len(lanes), 2):
            code("ldm r1!, {r2, r3}", f"add r2, {lanes[first]}", f"add r3, {lanes[first + 1]}")
            for k in range(1, per_word) if first % per_word == 0 else ():
                code(f"mov r4, {lanes[first + k]}", f"lsls r4, #{kernel.bits * k}", "subs r2, r4")
            code("eors r2, r5", "eors r3, r5")
            if kernel.sum_bits <= 16:
                code("stm r0!, {r2, r3}")
                continue
            for pair in ("r2", "r3"):
                code(f"asrs r4, {pair}, #16", f"sxth {pair}, {pair}", f"stm r0!, {{{pair}, r4}}")
        code(f"str r0, [sp, #{self.sums}]", f"str r1, [sp, #{self.biases}]")

    def _add_columns(self, lanes: list[str]) -> None:
        code, kernel = self.code, self.kernel
        again, several, done = map(code.label, ("add", "multiply", "store"))
        code(f"ldr r0, [sp, #{self.list_end}]", "cmp sp, r0", f"beq {done}")
        code.place(again)
        code("subs r0, #4", "ldr r2, [r0]", "uxtb r1, r2", "lsrs r2, #8")
        code(f"ldr r3, [sp, #{self.chunk}]", "adds r2, r3")
        if not kernel.problem.goal.small:
            code("cmp r1, #1", f"bne {several}")
            self._add_column(lanes, multiplied=False)
            code("cmp sp, r0", f"bne {again}", f"b {done}")
            code.place(several)
        self._add_column(lanes, multiplied=True)
        code("cmp sp, r0", f"bne {again}")
        code.place(done)

    def _chunk(self, rows: int, count: int) -> None:
        code, kernel, per_word = self.code, self.kernel, self.kernel.fields // 2
        lanes = M0_SUMS[: rows // 2]
        if count > 1:
            code(f"ldr r0, [sp, #{self.sums}]")
            code(*advance("r0", rows * count * kernel.sums_type.itemsize, "r2"))
            code(f"str r0, [sp, #{self.sums_end}]")
        code.place(head := code.label("chunk"))
        code(f"ldr r2, [sp, #{self.offsets}]", "movs r3, r2")
        for k in range(1, per_word):
            code(f"lsls r4, r2, #{kernel.bits * k}", "adds r3, r4")
        code(*(f"mov {each}, {'r2' if k % per_word else 'r3'}" for k, each in enumerate(lanes)))
        code(f"movs r5, #{2**kernel.bits - 1}", "lsls r4, r5, #16", "orrs r5, r4")
        self._add_columns(lanes)
        self._store(lanes)
        code(f"ldr r2, [sp, #{self.chunk}]", f"adds r2, #{4 * rows // kernel.fields}")
        code(f"str r2, [sp, #{self.chunk}]")
        if count > 1:
            code(f"ldr r2, [sp, #{self.sums_end}]", "cmp r0, r2")
            code.repeat_unless_equal(head)

    def write(self) -> list[str]:
        self._scan_all()
        for rows, count in self.kernel.chunks:
            self.code.note(
                f"{rows} rows at a time, two to a register from r6 up. r0: {self.walks}. "
                "r1: a count. r2: its column. r5: the mask of one field in each half."
            )
            self._chunk(rows, count)
        self.code("movs r0, #1", "return")
        return self.code.as_function(self.frame, thumb2=False)


class _Swept(_Listed):
    """There is no list. Its end's slot, and the one for y, hold where each source's fours end."""

    walks = "walks the inputs"

    def _sources(self) -> list[tuple[Source, int]]:
        return list(zip(self.kernel.problem.sources, (self.list_end, self.second), strict=False))

    def _add_up(self, pointer: str, count: int) -> None:
        for index in range(count):
            self.code(f"ldrb r0, [{pointer}, #{index}]", "adds r4, r0")

    def _scan_all(self) -> None:
        code = self.code
        code.note(
            "The stack's words: the next sums, the next biases, where the whole fours of y and "
            "of x end, and the rows' first weights. First add up the counts in r4."
        )
        self._keep_arguments()
        code("movs r4, #0")
        for pointer, (source, slot) in zip(("r2", "r3"), self._sources(), strict=False):
            code(*constant("r1", source.size // 4 * 4), f"adds r1, {pointer}")
            code(f"str r1, [sp, #{slot}]")
            if source.size // 4 % 2:
                self._add_up(pointer, 4)
                code(f"adds {pointer}, #4")
            if source.size >= 8:
                code.place(head := code.label("total"))
                self._add_up(pointer, 8)
                code(f"adds {pointer}, #8", f"cmp {pointer}, r1", f"bne {head}")
            self._add_up(pointer, source.size % 4)
        code(*constant("r2", self.kernel.most_counts), "cmp r4, r2", f"bls {SKIP}f")
        code("movs r0, #0", "return")
        code.place(SKIP)
        code(f"mov {TOTAL}, r4")
        self._keep_offsets()

    def _add_loop(self, lanes: list[str], count: int, slot: int, past: int) -> None:
        """Take `count` inputs a turn, until r0 is `past` the pointer in a slot."""
        code, stride = self.code, 4 * self.kernel.stride
        code.place(head := code.label("inputs"))
        for k in range(count):
            code(f"ldrb r1, [r0, #{k}]", "cmp r1, #0", f"beq {SKIP}f")
            self._add_column(lanes, k * stride, multiplied=True)
            code.place(SKIP)
        code(f"adds r0, #{count}", f"adds r2, #{count * stride}", f"ldr r3, [sp, #{slot}]")
        code(*advance("r3", past, "r4"), "cmp r0, r3")
        code.repeat_unless_equal(head)

    def _add_columns(self, lanes: list[str]) -> None:
        self.code(f"ldr r2, [sp, #{self.chunk}]")
        for source, slot in self._sources():
            self.code(
                f"ldr r0, [sp, #{slot}]", *constant("r3", source.size // 4 * 4), "subs r0, r3"
            )
            self._add_loop(lanes, 2 if self.kernel.problem.goal.small else 4, slot, 0)
            if source.size % 4:
                self._add_loop(lanes, 1, slot, source.size % 4)


def narrow(kernel: "Events") -> list[str]:
    return (_Swept if kernel.sweeps else _Listed)(kernel).write()


# The wide routine's stack frame.
SUMS, SUMS_END, BIASES, CHUNK, FIRST, SECOND, INPUTS_END, FRAME = range(0, 32, 4)


def _add_source(code: Assembly, kernel: "Events", sums: list[str], size: int) -> None:
    """r0 walks the counts and r1 the columns, and r5 adds up the counts."""
    code("movs r2, r0", *advance("r2", size, "r3"), f"str r2, [sp, #{INPUTS_END}]")
    code.place(again := code.label("column"))
    code("ldrb r2, [r0]", "cmp r2, #0", f"beq {SKIP}f", "adds r5, r2")
    for first in range(0, len(sums), kernel.fields):
        code(f"ldr r4, [r1, #{4 * first // kernel.fields}]")
        for k in range(1, kernel.fields):
            code(f"lsrs r3, r4, #{kernel.bits * k}", "muls r3, r2", f"add {sums[first + k]}, r3")
        code("muls r4, r2", f"add {sums[first]}, r4")
    code.place(SKIP)
    code(*advance("r1", 4 * kernel.stride, "r3"), "adds r0, #1", f"ldr r3, [sp, #{INPUTS_END}]")
    code("cmp r0, r3", f"bne {again}")


def _store_row(code: Assembly, kernel: "Events", sums: list[str], index: int) -> None:
    """r0 points to the sums and r1 to the biases, and r5 is the fields' offset times the total."""
    word, field = divmod(index, kernel.fields)
    row = word * kernel.fields + kernel.row_of(field)
    code(f"ldrh r2, [r1, #{2 * row}]")
    code(*(["sxth r2, r2"] if row % 2 else ["movs r3, #1", "lsls r3, #15", "subs r2, r3"]))
    code(f"add r2, {sums[index]}", "subs r2, r5")
    if field < kernel.fields - 1:
        code(f"mov r3, {sums[index + 1]}", f"lsls r3, #{kernel.bits}", "subs r2, r3")
    if kernel.sum_bits > 16:
        code(f"str r2, [r0, #{4 * row}]")
        return
    code(f"asrs r3, r2, #{kernel.sum_bits - 1}", "adds r3, #1", "cmp r3, #1")
    code(f"bls {SKIP}f", "asrs r2, #31", "eors r2, r4")
    code.place(SKIP)
    code(f"strh r2, [r0, #{2 * row}]")


def wide(kernel: "Events") -> list[str]:
    code, item = Assembly(), kernel.sums_type.itemsize
    sums = M0_SUMS[: min(kernel.padded_rows, 8)]
    code(f"str r2, [sp, #{FIRST}]", f"str r3, [sp, #{SECOND}]", f"str r0, [sp, #{SUMS}]")
    code(*advance("r0", item * kernel.padded_rows, "r2"), f"str r0, [sp, #{SUMS_END}]")
    code(f"str r1, [sp, #{BIASES}]", *advance("r1", 2 * kernel.padded_rows, "r2"))
    code.note(
        f"{len(sums)} rows at a time in r6 and up, each summed mixed with those above it in its "
        "word. r0: counts. r1: weights. r2: a count. r5: the total count."
    )
    code.place(head := code.label("rows"))
    code(f"str r1, [sp, #{CHUNK}]", "movs r5, #0", *(f"mov {each}, r5" for each in sums))
    for slot, source in zip((FIRST, SECOND), kernel.problem.sources, strict=False):
        code(f"ldr r0, [sp, #{slot}]")
        _add_source(code, kernel, sums, source.size)
    code.note("Separate the rows, add the biases, and store.")
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r1, [sp, #{BIASES}]", f"lsls r5, #{kernel.bits - 1}")
    code(*constant("r4", 2 ** (kernel.sum_bits - 1) - 1) * (kernel.sum_bits <= 16))
    for index in range(len(sums)):
        _store_row(code, kernel, sums, index)
    code(f"adds r0, #{item * len(sums)}", f"str r0, [sp, #{SUMS}]")
    code(f"adds r1, #{2 * len(sums)}", f"str r1, [sp, #{BIASES}]")
    code(f"ldr r1, [sp, #{CHUNK}]", f"adds r1, #{4 * len(sums) // kernel.fields}")
    code(f"ldr r2, [sp, #{SUMS_END}]", "cmp r0, r2")
    code.repeat_unless_equal(head)
    code("return")
    return code.as_function(FRAME, thumb2=False)
