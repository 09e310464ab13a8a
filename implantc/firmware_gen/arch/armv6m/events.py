"""The events kernel in Thumb-1."""

from implantc.firmware_gen import kernels
from implantc.firmware_gen.arch.armv6m.burst import write_burst
from implantc.firmware_gen.arch.armv6m.packing import ACCUMULATORS
from implantc.firmware_gen.arch.thumb.functions import Thumb1
from implantc.firmware_gen.arch.thumb.instructions import LOW, SKIP, SKIPPED, advance, constant
from implantc.firmware_gen.assembler.function import RETURN, listed


class Events(kernels.Events):
    most_swept_rows = 32
    sweep_rates = (3.5, 6.7, 1.95)
    listed_weight_cycles = 1.8

    def assembly(self) -> list[str]:
        return (_Swept if self.sweeps else _Listed)(self).write()

    def burst_assembly(self) -> list[str]:
        return write_burst(self)


class _Listed:
    """The list grows up from sp, and the `slots` lie above it."""

    slots = ("SUMS", "BIASES", "Y", "LIST_END", "CHUNK", "OFFSETS", "SUMS_END")

    def __init__(self, kernel: Events) -> None:
        self.kernel, self.code = kernel, Thumb1("sums", "weights", "x", "y")
        self.code.reserve(LIST=4 * kernel.capacity)
        self.code.reserve(*self.slots)
        self.code.name(input="r0", total="r8")

    def _entry_at(self, bytes_back: int) -> None:
        self.code("movs entry, input", *[f"subs entry, #{bytes_back}"] * (bytes_back > 0))
        self.code("mov spare, stride", "muls entry, spare", "add entry, origin")

    def _list_count(self, decline: str) -> None:
        """List the count, unless it is 0, and move `entry` on to the next column."""
        with self.code.unless_zero("count"):
            self.code("cmp list_end, limit", f"beq {decline}", "add total, count")
            self.code("adds count, entry", "stm list_end!, {count}")
        self.code("add entry, stride")

    def _scan_words(self, words: list[str], turns: int, decline: str, done: str) -> None:
        code = self.code
        code("movs spare, input", *advance("spare", 4 * len(words) * turns, "r3"))
        code("mov words_end, spare")
        labels = [(word, code.label("found"), code.label("resume")) for word in words]
        with code.loop("words"):
            code(f"ldm input!, {listed(words)}")
            for word, handler, resume in labels:
                code(f"cmp {word}, #0", f"bne {handler}", f"{resume}:")
            code("cmp input, words_end")
        code(f"b {done}")
        for index, (word, handler, resume) in enumerate(labels):
            code.place(handler)
            self._entry_at(4 * (len(words) - index))
            with code.loop("byte"):
                code(f"uxtb count, {word}")
                self._list_count(decline)
                code(f"lsrs {word}, #8")
            code(f"b {resume}")

    def _scan(self, size: int) -> str:
        """Test aligned input by words, and the rest by bytes. Return the label that declines."""
        code, at_once = self.code, min(size // 4, 2 if self.kernel.product.tuning.small else 4)
        decline, bytewise, done = map(code.label, ("decline", "bytes", "scanned"))
        code("movs spare, input", *advance("spare", size, "r3"), "mov input_end, spare")
        code("lsls spare, input, #30", f"bne {bytewise}")
        words = code.numbered("four", LOW[4 : 4 + at_once])
        self._scan_words(words, size // 4 // at_once, decline, bytewise)
        code(f"{decline}:", "movs r0, #0", RETURN)
        code(f"{bytewise}:", "cmp input, input_end", f"beq {done}")
        self._entry_at(0)
        with code.loop("byte"):
            code("ldrb count, [input]")
            self._list_count(decline)
            code("adds input, #1", "cmp input, input_end")
        code.place(done)
        return decline

    def _scan_all(self) -> None:
        code, kernel, first_column = self.code, self.kernel, 0
        code.note(
            "List the counts that are not zero, from sp on. An entry is a column's offset times "
            "256, which is origin + input * stride, plus its count."
        )
        code.name(list_end="r1", count="r2", spare="r2", entry="r3", stride="r9", origin="r10")
        code.name(limit="r11", words_end="r12", input_end="lr")
        code("str y, [sp, #Y]", "movs input, x", "mov list_end, sp")
        code(f"add spare, sp, #{4 * kernel.capacity}", "mov limit, spare", "movs spare, #0")
        code("mov total, spare", *constant("spare", kernel.stride << 10), "mov stride, spare")
        for source in kernel.product.sources:
            code(*["ldr input, [sp, #Y]"] * (first_column > 0))
            code(*constant("entry", first_column), "subs entry, input", "mov spare, stride")
            code("muls entry, spare", "mov origin, entry")
            decline = self._scan(source.size)
            first_column += source.size
        code(*constant("spare", kernel.most_counts), "cmp total, spare", f"bhi {decline}")
        code("str list_end, [sp, #LIST_END]")

    def _add_column(self, lanes: list[str], offset: int = 0, *, multiplied: bool) -> None:
        code, per_word = self.code, self.kernel.fields // 2
        for word in range(len(lanes) // per_word):
            code(f"ldr word, [column, #{offset + 4 * word}]")
            for k in range(1, per_word):
                code(f"lsrs spare, word, #{self.kernel.bits * k}", "ands spare, mask")
                code(
                    *["muls spare, count"] * multiplied, f"add {lanes[word * per_word + k]}, spare"
                )
            code(*["muls word, count"] * multiplied, f"add {lanes[word * per_word]}, word")

    def _add_columns(self, lanes: list[str]) -> None:
        code = self.code
        again, several, done = map(code.label, ("add", "multiply", "store"))
        code("ldr cursor, [sp, #LIST_END]", "cmp sp, cursor", f"beq {done}", f"{again}:")
        code("subs cursor, #4", "ldr column, [cursor]", "uxtb count, column", "lsrs column, #8")
        code("ldr word, [sp, #CHUNK]", "adds column, word")
        if not self.kernel.product.tuning.small:
            code("cmp count, #1", f"bne {several}")
            self._add_column(lanes, multiplied=False)
            code("cmp sp, cursor", f"bne {again}", f"b {done}", f"{several}:")
        self._add_column(lanes, multiplied=True)
        code("cmp sp, cursor", f"bne {again}", f"{done}:")

    def _store(self, lanes: list[str]) -> None:
        code, kernel, per_word = self.code, self.kernel, self.kernel.fields // 2
        code.note("Separate the first fields, add the biases, and store.")
        code.name(biases="r1", pair0="r2", pair1="r3", sign="r5")
        code(
            "ldr sums, [sp, #SUMS]", "ldr biases, [sp, #BIASES]", "movs sign, #1", "lsls sign, #15"
        )
        for first in range(0, len(lanes), 2):
            code("ldm biases!, {pair0, pair1}")
            code(f"add pair0, {lanes[first]}", f"add pair1, {lanes[first + 1]}")
            for k in range(1, per_word) if first % per_word == 0 else ():
                code(f"mov spare, {lanes[first + k]}", f"lsls spare, #{kernel.bits * k}")
                code("subs pair0, spare")
            code("eors pair0, sign", "eors pair1, sign")
            if kernel.sum_bits <= 16:
                code("stm sums!, {pair0, pair1}")
                continue
            for pair in ("pair0", "pair1"):
                code(f"asrs spare, {pair}, #16", f"sxth {pair}, {pair}")
                code(f"stm sums!, {listed([pair, 'spare'])}")
        code("str sums, [sp, #SUMS]", "str biases, [sp, #BIASES]")

    def _chunks(self, rows: int, count: int) -> None:
        code, kernel, per_word = self.code, self.kernel, self.kernel.fields // 2
        code.note(f"{rows} rows at a time, two to a register. The mask keeps a field of each half.")
        code.name(cursor="r0", count="r1", column="r2", end="r2", word="r3", mask="r5")
        lanes = code.numbered("lanes", ACCUMULATORS[: rows // 2])
        if count > 1:
            size = rows * count * kernel.sums_type.itemsize
            code("ldr sums, [sp, #SUMS]", *advance("sums", size, "r2"), "str sums, [sp, #SUMS_END]")
        with code.loop("chunk", repeats=count > 1):
            code("ldr offsets, [sp, #OFFSETS]", "movs mixed, offsets")
            for k in range(1, per_word):
                code(f"lsls spare, offsets, #{kernel.bits * k}", "adds mixed, spare")
            code(
                *(f"mov {e}, {'offsets' if k % per_word else 'mixed'}" for k, e in enumerate(lanes))
            )
            code(f"movs mask, #{2**kernel.bits - 1}", "lsls spare, mask, #16", "orrs mask, spare")
            self._add_columns(lanes)
            self._store(lanes)
            code("ldr column, [sp, #CHUNK]", f"adds column, #{4 * rows // kernel.fields}")
            code("str column, [sp, #CHUNK]")
            code(*["ldr end, [sp, #SUMS_END]", "cmp sums, end"] * (count > 1))

    def write(self) -> list[str]:
        code, kernel = self.code, self.kernel
        code("str sums, [sp, #SUMS]", "str weights, [sp, #BIASES]")
        code(*advance("weights", 2 * kernel.padded_rows, "r4"), "str weights, [sp, #CHUNK]")
        self._scan_all()
        code.note("Every lane starts at minus the fields' offset times the total count.")
        code.name(offsets="r2", mixed="r3", spare="r4")
        code("mov offsets, total", "lsls r3, offsets, #16", "adds offsets, r3")
        code(f"lsls offsets, #{kernel.bits - 1}", "negs offsets, offsets")
        code("str offsets, [sp, #OFFSETS]")
        for rows, count in kernel.chunks:
            self._chunks(rows, count)
        code("movs r0, #1", RETURN)
        return code.finished()


class _Swept(_Listed):
    """There is no list. X_END and Y_END are where each source's whole fours end."""

    slots = ("SUMS", "BIASES", "Y_END", "X_END", "CHUNK", "OFFSETS", "SUMS_END")

    def _add_up(self, pointer: str, count: int) -> None:
        for index in range(count):
            self.code(f"ldrb count, [{pointer}, #{index}]", "adds so_far, count")

    def _scan_all(self) -> None:
        code = self.code
        code.note("First add up the counts.")
        code.name(count="r0", end="r1", most="r2", so_far="r4")
        code("movs so_far, #0")
        for pointer, source in self.kernel.product.named_sources:
            code(*constant("end", source.size // 4 * 4), f"adds end, {pointer}")
            code(f"str end, [sp, #{pointer.upper()}_END]")
            if source.size // 4 % 2:
                self._add_up(pointer, 4)
                code(f"adds {pointer}, #4")
            if source.size >= 8:
                with code.loop("total"):
                    self._add_up(pointer, 8)
                    code(f"adds {pointer}, #8", f"cmp {pointer}, end")
            self._add_up(pointer, source.size % 4)
        code(*constant("most", self.kernel.most_counts), "cmp so_far, most", f"bls {SKIP}")
        code("movs r0, #0", RETURN, SKIPPED, "mov total, so_far")

    def _add_loop(self, lanes: list[str], count: int, end: str, past: int) -> None:
        """Take `count` inputs a turn, until `input` is `past` the pointer at `end`."""
        code, stride = self.code, 4 * self.kernel.stride
        with code.loop("inputs"):
            for k in range(count):
                code(f"ldrb count, [input, #{k}]")
                with code.unless_zero("count"):
                    self._add_column(lanes, k * stride, multiplied=True)
            code(f"adds input, #{count}", f"adds column, #{count * stride}", f"ldr fours, {end}")
            code(*advance("fours", past, "spare"), "cmp input, fours")

    def _add_columns(self, lanes: list[str]) -> None:
        code = self.code
        code.name(fours="r3")
        code("ldr column, [sp, #CHUNK]")
        for name, source in self.kernel.product.named_sources:
            end = f"[sp, #{name.upper()}_END]"
            code(f"ldr input, {end}", *constant("fours", source.size // 4 * 4), "subs input, fours")
            self._add_loop(lanes, 2 if self.kernel.product.tuning.small else 4, end, 0)
            if source.size % 4:
                self._add_loop(lanes, 1, end, source.size % 4)
