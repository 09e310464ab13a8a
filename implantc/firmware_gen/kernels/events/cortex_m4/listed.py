"""The routines that find the events a word at a time, and then add their columns."""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import REGISTERS, SKIP, Assembly, add
from implantc.firmware_gen.kernels.base import HALFWORD, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.events import Events

# The scan holds input words in the low registers, which CBNZ can test.
WORDS = REGISTERS[:6]
INPUT, LIST, INPUT_END, ORIGIN, STRIDE, LIMIT, SKIPPED, COLUMN = REGISTERS[6:14]
# CBNZ reaches 126 bytes, which is this many handlers.
NEAR_HANDLERS = 3
NEXT_ENTRY = "ldr r5, [r4, #-4]!"


def multiply_word(word: str, count: str, whole: str, odd: str) -> list[str]:
    """A word and its odd bytes are each multiplied, and the even bytes are what is left."""
    lines = [f"mla {whole}, {word}, {count}, {whole}", f"uxtb16 {word}, {word}, ror #8"]
    return [*lines, f"mla {odd}, {word}, {count}, {odd}"]


class Listed:
    """The list grows up from sp + 4, and the other variables lie above it.

    An entry is a column's address or, if counts are multiplied, its offset times 256 plus a count.
    """

    block_sizes: tuple[int, ...] = (6, 5, 4)  # the words that a turn of the scan may test

    def __init__(self, kernel: "Events") -> None:
        self.kernel, self.code = kernel, Assembly()
        self.stride = 4 * kernel.stride
        self.list_limit = 4 * (kernel.capacity + 1)
        # The scan for counts tests the limit only after each few inputs.
        first_slot = self.list_limit + 4 * len(WORDS) * (not (kernel.repeats or kernel.sweeps))
        slots = range(first_slot, first_slot + 28, 4)
        self.sums, self.weights, self.second, self.list_end = slots[:4]
        self.offsets, self.chunk, self.frame = slots[4:]
        # With no bias, the first column sets the lanes, at the price of some more code.
        self.starts_itself = not (kernel.problem.bias.any() or kernel.problem.goal.small)
        self.decline = self.code.label("decline")

    def _record(self) -> None:
        """Take note of a spike whose column is at COLUMN."""
        self.code(f"cmp {LIST}, {LIMIT}", f"beq {self.decline}", f"str {COLUMN}, [{LIST}], #4")

    def _handler(self, word: str, last_column: int, resume: str) -> None:
        """List a word's counts, top byte first. Its top byte is `last_column` past INPUT."""
        code = self.code
        code(f"mla {COLUMN}, {INPUT}, {STRIDE}, {ORIGIN}")
        code(*add(COLUMN, COLUMN, last_column * self.stride))
        code.place(again := code.label("spike"))
        code(f"clz {SKIPPED}, {word}", f"and {SKIPPED}, {SKIPPED}, #24")
        code(f"lsl {word}, {word}, {SKIPPED}")
        if self.stride.bit_count() == 1:
            bits = self.stride.bit_length() - 4
            shift = f"lsl #{bits}" if bits >= 0 else "lsr #1"
            code(f"sub {COLUMN}, {COLUMN}, {SKIPPED}, {shift}")
        else:
            code(f"lsr {SKIPPED}, {SKIPPED}, #3", f"mls {COLUMN}, {SKIPPED}, {STRIDE}, {COLUMN}")
        self._record()
        code(f"subs {word}, {word}, #0x01000000", f"beq {resume}", f"b {again}")

    def _block(self, offsets: list[int], overlap: int, turns: int) -> None:
        """Test the words at `offsets` from INPUT. The last shares `overlap` bytes with another."""
        code, words = self.code, WORDS[: len(offsets)]
        advance = 4 * len(words) * (turns > 0)
        if turns > 1:
            code(*add(INPUT_END, INPUT, advance * turns))
        head = code.loop_head("words") if turns > 1 else ""
        loads = [f"ldr {word}, [{INPUT}, #{at}]" for word, at in zip(words, offsets, strict=True)]
        code(*loads[1:], f"ldr {words[0]}, [{INPUT}], #{advance}" if advance else loads[0])
        code(*[f"bfc {words[-1]}, #0, #{8 * overlap}"] * (overlap > 0))
        handlers, resumes = (
            [code.label("found") for _ in words],
            [code.label("resume") for _ in words],
        )
        hops = {handler: code.label("hop") for handler in handlers[NEAR_HANDLERS:]}
        for word, handler, resume in zip(words, handlers, resumes, strict=True):
            code(f"cbnz {word}, {hops.get(handler, handler)}")
            code.place(resume)
        if turns > 1:
            code(f"cmp {INPUT}, {INPUT_END}", f"bne {head}")
        done = code.label("scanned")
        code(f"b {done}")
        for handler, hop in hops.items():
            code.place(hop)
            code(f"b {handler}")
        code.note(
            "For a word that is not zero, take one spike at a time from its top non-zero byte."
        )
        for word, offset, handler, resume in zip(words, offsets, handlers, resumes, strict=True):
            code.place(handler)
            self._handler(word, offset + 3 - advance, resume)
        code.place(done)

    def _scan_spikes(self, source: Source) -> None:
        words, extra = divmod(source.size, 4)
        sizes = (2,) if self.kernel.problem.goal.small else self.block_sizes
        # The cycles of the loop's turns, and a charge for the code of any words left after it.
        size = min(sizes, key=lambda n: 5 * (words // n) + 6 * (words % n))
        turns, left = divmod(words, size)
        if turns:
            self._block(list(range(0, 4 * size, 4)), 0, turns)
        # The last few bytes are read as the end of a word, so that nothing past them is touched.
        offsets = [*range(0, 4 * left, 4), *[4 * left + extra - 4] * (extra > 0)]
        if offsets:
            self._block(offsets, -extra % 4, 0)

    def _list_counts(self, count: int) -> None:
        """List some inputs. COLUMN is the first one's entry, and SKIPPED adds up the counts."""
        code, step = self.code, self.stride << 8
        code(*(f"ldrb {each}, [{INPUT}, #{k}]" for k, each in enumerate(WORDS[1:count], 1)))
        code(f"ldrb r0, [{INPUT}], #{count}")
        for k, each in enumerate(WORDS[:count]):
            code(f"cbz {each}, {SKIP}f", f"add {SKIPPED}, {each}")
            code(f"add {each}, {COLUMN}", *add(each, each, k * step), f"str {each}, [{LIST}], #4")
            code.place(SKIP)
        code(*add(COLUMN, COLUMN, count * step))
        if self.kernel.capacity < self.kernel.problem.columns:
            code(f"cmp {LIST}, {LIMIT}", f"bhi {self.decline}")

    def _scan_counts(self, source: Source) -> None:
        code, (turns, left) = self.code, divmod(source.size, len(WORDS))
        if turns:
            code(*add(INPUT_END, INPUT, source.size - left))
            head = code.loop_head("counts")
            self._list_counts(len(WORDS))
            code(f"cmp {INPUT}, {INPUT_END}", f"bne {head}")
        if left:
            self._list_counts(left)

    def _check_total(self, total: str) -> None:
        self.code(f"movw r0, #{self.kernel.most_counts}", f"cmp {total}, r0", f"bhi {self.decline}")
        self.code(f"add r0, {total}, {total}, lsl #16", f"str r0, [sp, #{self.offsets}]")

    def _scan(self) -> None:
        code, kernel, sources = self.code, self.kernel, self.kernel.problem.sources
        spikes = f"{ORIGIN} + {INPUT} * {STRIDE}: its column. {COLUMN}: a spike's column, which is"
        counts = (
            f"{SKIPPED}: the total count. {COLUMN}: a column's offset << 8, which plus a count is"
        )
        code.note(
            f"The list starts at sp + 4, and from sp + {self.sums} on lie sums, weights, y and the "
            f"list's end.\nr0 to r5: inputs. {INPUT}: the next input. "
            f"{spikes if kernel.repeats else counts} an entry of the list. {LIST}: the list's end. "
            f"{LIMIT}: its limit."
        )
        code(f"str r0, [sp, #{self.sums}]", f"str r1, [sp, #{self.weights}]")
        code(*[f"str r3, [sp, #{self.second}]"] * (len(sources) > 1))
        code(f"add {LIST}, sp, #4", *add(LIMIT, "sp", self.list_limit), f"mov {INPUT}, r2")
        if kernel.repeats:
            code(f"movw {STRIDE}, #{self.stride}", *add(ORIGIN, "r1", 2 * kernel.padded_rows))
        else:
            code(f"mov {COLUMN}, #0", f"mov {SKIPPED}, #0")
        for index, source in enumerate(sources):
            code.note(f"List the spikes of {source.size} inputs.")
            if index and kernel.repeats:
                first = 2 * kernel.padded_rows + sources[0].size * self.stride
                code(f"ldr {ORIGIN}, [sp, #{self.weights}]", *add(ORIGIN, ORIGIN, first))
            code(*[f"ldr {INPUT}, [sp, #{self.second}]"] * index)
            if kernel.repeats:
                code(f"mls {ORIGIN}, {INPUT}, {STRIDE}, {ORIGIN}")
                self._scan_spikes(source)
            else:
                self._scan_counts(source)
        if not kernel.repeats:
            self._check_total(SKIPPED)
        elif self.starts_itself:
            code.note("With no spike, add the bias, which is a column of zeros.")
            code(f"ldr r0, [sp, #{self.weights}]", "add r1, sp, #4", f"cmp {LIST}, r1", "it eq")
            code(f"streq r0, [{LIST}], #4")
        code(f"str {LIST}, [sp, #{self.list_end}]")
        code.note(
            "Add the listed columns. r4: walks the list down to sp. r5: the next entry. r6 and up: "
            "two rows' sums each." + " r0: the rows' offset in a column." * (not kernel.unrolled)
        )

    def _add_column(self, lanes: list[str], offset: int | None, *, first: bool = False) -> None:
        """Add the column at r5, and fetch the next. With no offset, the chunk's is in r0."""
        code, count = self.code, 2 * len(lanes) // self.kernel.fields
        # A chunk's offset leaves no register in which to fetch ahead of four words.
        fetches_late = offset is None and count == 4
        words = (["r1", "r2", "r3", "r5"] if offset is None else WORDS)[:count]
        code(*["add r5, r0"] * (offset is None))
        code(*(f"ldr {w}, [r5, #{(offset or 0) + 4 * k}]" for k, w in enumerate(words)))
        code(*[NEXT_ENTRY] * (not fetches_late))
        # For each four weights: what makes bytes of them, in which register, and their lanes.
        parts: list[tuple[list[str], str, list[str]]]
        for k, word in enumerate(words):
            if self.kernel.bits == 8:
                parts = [([], word, lanes[2 * k : 2 * k + 2])]
            else:
                low = [f"lsls r3, {word}, #4", "and r3, r3, #0xf0f0f0f0"]
                high = [f"and r3, {word}, #0xf0f0f0f0"]
                parts = [(low, "r3", lanes[4 * k :: 2]), (high, "r3", lanes[4 * k + 1 :: 2])]
            for lines, source, targets in parts:
                code(*lines)
                for each, operand in zip(targets, (source, f"{source}, ror #8"), strict=False):
                    code(
                        f"sxtb16 {each}, {operand}"
                        if first
                        else f"sxtab16 {each}, {each}, {operand}"
                    )
        code(*[NEXT_ENTRY] * fetches_late, "cmp sp, r4")

    def _sum_spikes(self, lanes: list[str], first_row: int | None) -> None:
        """r4 walks the list down to sp, one entry ahead."""
        code, done = self.code, self.code.label("store")
        offset = None if first_row is None else first_row * 4 // self.kernel.fields
        if self.starts_itself:
            code(f"ldr r4, [sp, #{self.list_end}]", NEXT_ENTRY)
            self._add_column(lanes, offset, first=True)
        else:
            code(f"ldr r1, [sp, #{self.weights}]", f"ldr r4, [sp, #{self.list_end}]")
            code(*[f"add r1, r1, r0, lsl #{self.kernel.fields // 4}"] * (first_row is None))
            code(*(f"ldr {e}, [r1, #{2 * (first_row or 0) + 4 * k}]" for k, e in enumerate(lanes)))
            code(NEXT_ENTRY, "cmp sp, r4")
        code(f"beq {done}")
        code.place(again := code.label("add"))
        self._add_column(lanes, offset)
        code(f"bne {again}")
        code.place(done)

    def _sum_counts(self, lanes: list[str]) -> None:
        code, done = self.code, self.code.label("store")
        code(f"str r0, [sp, #{self.chunk}]", f"ldr r4, [sp, #{self.list_end}]")
        code(f"ldr r1, [sp, #{self.weights}]", NEXT_ENTRY, "add r0, r1")
        code(*add("r0", "r0", 2 * self.kernel.padded_rows), *(f"mov {each}, #0" for each in lanes))
        code("cmp sp, r4", f"beq {done}")
        again = code.loop_head("add")
        code("add r3, r0, r5, lsr #8", "uxtb r1, r5")
        words = list(range(len(lanes) // 2))
        for batch in (words[:-2], words[-2:]):
            # r3 holds the column's address until the last load, and r5 is free until then.
            last = batch[-1:] == words[-1:]
            registers = ["r2", "r3" if last else "r5"][-len(batch) :] if batch else []
            code(*(f"ldr {w}, [r3, #{4 * k}]" for k, w in zip(batch, registers, strict=True)))
            code(*[NEXT_ENTRY] * last)
            for k, word in zip(batch, registers, strict=True):
                code(*multiply_word(word, "r1", *lanes[2 * k : 2 * k + 2]))
        code("cmp sp, r4", f"bne {again}")
        code.place(done)

    def _finish_counts(self, lanes: list[str]) -> None:
        code = self.code
        code.note("Separate the even bytes, add the biases, and take out 128 for each count.")
        code(f"ldr r0, [sp, #{self.chunk}]", f"ldr r1, [sp, #{self.weights}]")
        code(f"ldr r4, [sp, #{self.offsets}]", "add r1, r1, r0, lsl #1")
        for k in range(len(lanes) // 2):
            code(f"ldr r2, [r1, #{8 * k}]", f"ldr r3, [r1, #{8 * k + 4}]")
            code(f"sub r2, r2, {lanes[2 * k + 1]}, lsl #8")
            for each, bias in zip(lanes[2 * k :], ("r2", "r3"), strict=False):
                code(f"add {each}, {bias}", f"sub {each}, {each}, r4, lsl #7")
                code(f"eor {each}, {each}, #0x8000")

    def _store(self, lanes: list[str], offset: int) -> None:
        """Write the lanes from `offset` bytes past r1 on."""
        code, shift = self.code, self.kernel.lane_shift
        for k, each in enumerate(lanes):
            if self.kernel.sums_type != HALFWORD:
                code(f"sbfx r2, {each}, #{shift}, #{16 - shift}", f"asr r3, {each}, #{16 + shift}")
                code(f"str r2, [r1, #{offset + 8 * k}]", f"str r3, [r1, #{offset + 8 * k + 4}]")
                continue
            if shift:
                code(f"sbfx r2, {each}, #4, #12", f"asr r3, {each}, #20")
                code(f"pkhbt {each}, r2, r3, lsl #16")
            code(f"str {each}, [r1, #{offset + 4 * k}]")

    def _chunk(self, rows: int, first_row: int, count: int) -> None:
        """Sum `count` chunks. Unless the code is unrolled, r0 is a chunk's offset in a column."""
        code, kernel = self.code, self.kernel
        lanes, per_word = REGISTERS[6 : 6 + rows // 2], kernel.fields // 4
        item, looped = kernel.sums_type.itemsize, not kernel.unrolled
        code(*["movs r0, #0"] * (looped and first_row == 0))
        code.place(head := code.label("chunk"))
        if kernel.repeats:
            self._sum_spikes(lanes, None if looped else first_row)
        else:
            self._sum_counts(lanes)
            self._finish_counts(lanes)
        code(f"ldr r1, [sp, #{self.sums}]")
        code(*[f"add r1, r1, r0, lsl #{(item * per_word).bit_length() - 1}"] * looped)
        self._store(lanes, 0 if looped else item * first_row)
        code(*[f"adds r0, #{rows // per_word}"] * looped)
        if count > 1:
            code(f"cmp r0, #{rows * count // per_word}", f"bne {head}")

    def write(self) -> list[str]:
        code, row = self.code, 0
        self._scan()
        for rows, count in self.kernel.chunks:
            for repeats in [1] * count if self.kernel.unrolled else [count]:
                code.note(f"Rows {row} to {row + rows * repeats - 1}")
                self._chunk(rows, row, repeats)
                row += rows * repeats
        code("movs r0, #1", "return")
        code.place(self.decline)
        code("movs r0, #0", "return")
        return code.as_function(self.frame)


class Direct(Listed):
    """A readout's column is one word, which is added as soon as its spike is found.

    r4 and r5 are the lanes, LIST counts down the spikes still allowed, and LIMIT keeps `sums`.
    """

    block_sizes = (4,)

    def _record(self) -> None:
        self.code(f"subs {LIST}, #1", f"bmi {self.decline}", f"ldr {SKIPPED}, [{COLUMN}]")
        self.code(f"sxtab16 r4, r4, {SKIPPED}", f"sxtab16 r5, r5, {SKIPPED}, ror #8")

    def write(self) -> list[str]:
        code, (source,) = self.code, self.kernel.problem.sources
        code.note(
            f"r0 to r3: inputs. r4, r5: two rows' sums each. {INPUT}: the next input. {ORIGIN} + "
            f"{INPUT} * {STRIDE}: its column. {COLUMN}: a spike's column. {LIST}: the spikes that "
            f"are still allowed. {LIMIT}: sums."
        )
        code(f"mov {LIMIT}, r0", f"mov {INPUT}, r2", f"movs {LIST}, #{self.kernel.capacity}")
        code("ldm r1!, {r4, r5}", f"mov {STRIDE}, #4", f"sub {ORIGIN}, r1, r2, lsl #2")
        self._scan_spikes(source)
        code(f"mov r1, {LIMIT}")
        self._store(["r4", "r5"], 0)
        code("movs r0, #1", "return")
        code.place(self.decline)
        code("movs r0, #0", "return")
        return code.as_function(0)
