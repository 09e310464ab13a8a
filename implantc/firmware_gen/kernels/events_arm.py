"""The event-driven kernel in assembly, for the Cortex-M4.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.kernels.assembly import REGISTERS, Assembly, Step, add, listed
from implantc.firmware_gen.kernels.base import HALFWORD, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.events import Events

# The scan holds input words in the low registers, which CBNZ can test.
WORDS = REGISTERS[:6]
INPUT, LIST, INPUT_END, ORIGIN, STRIDE, LIMIT, SKIPPED, COLUMN = REGISTERS[6:14]
# CBNZ reaches 126 bytes, which is this many handlers.
NEAR_HANDLERS = 3


class _Narrow:
    """The list of column addresses grows up from sp + 4. The other variables lie above it."""

    def __init__(self, kernel: "Events") -> None:
        self.kernel, self.code = kernel, Assembly()
        self.stride = 4 * kernel.stride
        self.list_limit = 4 * (kernel.capacity + 1)
        slots = range(self.list_limit + 4, self.list_limit + 24, 4)
        self.sums, self.weights, self.second, self.list_end, self.frame = slots
        self.decline = self.code.label()

    def _handler(self, word: str, last_column: int, resume: int) -> None:
        """List a word's counts, top byte first. Its top byte is `last_column` past INPUT."""
        code = self.code
        code(f"mla {COLUMN}, {INPUT}, {STRIDE}, {ORIGIN}")
        code(*add(COLUMN, COLUMN, last_column * self.stride))
        code.place(again := code.label())
        code(f"clz {SKIPPED}, {word}", f"and {SKIPPED}, {SKIPPED}, #24")
        code(f"lsl {word}, {word}, {SKIPPED}")
        if self.stride.bit_count() == 1:
            bits = self.stride.bit_length() - 4
            shift = f"lsl #{bits}" if bits >= 0 else "lsr #1"
            code(f"sub {COLUMN}, {COLUMN}, {SKIPPED}, {shift}")
        else:
            code(f"lsr {SKIPPED}, {SKIPPED}, #3", f"mls {COLUMN}, {SKIPPED}, {STRIDE}, {COLUMN}")
        code(f"cmp {LIST}, {LIMIT}", f"beq {self.decline}f", f"str {COLUMN}, [{LIST}], #4")
        code(f"subs {word}, {word}, #0x01000000", f"beq {resume}b", f"b {again}b")

    def _block(self, offsets: list[int], overlap: int, turns: int) -> None:
        """Test the words at `offsets` from INPUT. The last shares `overlap` bytes with another."""
        code, words = self.code, WORDS[: len(offsets)]
        advance = 4 * len(words) * (turns > 0)
        if turns > 1:
            code(*add(INPUT_END, INPUT, advance * turns))
        head = code.loop_head() if turns > 1 else 0
        loads = [f"ldr {word}, [{INPUT}, #{at}]" for word, at in zip(words, offsets, strict=True)]
        code(*loads[1:], f"ldr {words[0]}, [{INPUT}], #{advance}" if advance else loads[0])
        code(*[f"bfc {words[-1]}, #0, #{8 * overlap}"] * (overlap > 0))
        handlers, resumes = [code.label() for _ in words], [code.label() for _ in words]
        hops = {handler: code.label() for handler in handlers[NEAR_HANDLERS:]}
        for word, handler, resume in zip(words, handlers, resumes, strict=True):
            code(f"cbnz {word}, {hops.get(handler, handler)}f")
            code.place(resume)
        if turns > 1:
            code(f"cmp {INPUT}, {INPUT_END}", f"bne {head}b")
        code(f"b {(done := code.label())}f")
        for handler, hop in hops.items():
            code.place(hop)
            code(f"b {handler}f")
        for word, offset, handler, resume in zip(words, offsets, handlers, resumes, strict=True):
            code.place(handler)
            self._handler(word, offset + 3 - advance, resume)
        code.place(done)

    def _scan(self, source: Source) -> None:
        words, extra = divmod(source.size, 4)
        sizes = (2,) if self.kernel.problem.goal.small else (6, 5, 4)
        # The cycles of the loop's turns, and a charge for the code of any words left after it.
        size = min(sizes, key=lambda n: 5 * (words // n) + 6 * (words % n))
        turns, left = divmod(words, size)
        if turns:
            self._block(list(range(0, 4 * size, 4)), 0, turns)
        # The last few bytes are read as the end of a word, so that nothing past them is touched.
        offsets = [*range(0, 4 * left, 4), *[4 * left + extra - 4] * (extra > 0)]
        if offsets:
            self._block(offsets, -extra % 4, 0)

    def _list_events(self) -> None:
        code, sources = self.code, self.kernel.problem.sources
        code(f"str r0, [sp, #{self.sums}]", f"str r1, [sp, #{self.weights}]")
        code(*[f"str r3, [sp, #{self.second}]"] * (len(sources) > 1))
        code(f"add {LIST}, sp, #4", *add(LIMIT, "sp", self.list_limit))
        code(f"movw {STRIDE}, #{self.stride}", f"mov {INPUT}, r2")
        code(*add(ORIGIN, "r1", 2 * self.kernel.padded_rows))
        for index, source in enumerate(sources):
            code.note(f"List the spikes of {source.size} inputs.")
            if index:
                code(f"ldr {INPUT}, [sp, #{self.second}]", f"ldr {ORIGIN}, [sp, #{self.weights}]")
                first = 2 * self.kernel.padded_rows + sources[0].size * self.stride
                code(*add(ORIGIN, ORIGIN, first))
            code(f"mls {ORIGIN}, {INPUT}, {STRIDE}, {ORIGIN}")
            self._scan(source)

    def _add_column(self, lanes: list[str], offset: int | None) -> None:
        """Add the column at r5, and fetch the next. With no offset, the chunk's is in r0."""
        code, count = self.code, 2 * len(lanes) // self.kernel.fields
        # A chunk's offset leaves no register in which to fetch ahead of four words.
        fetches_late = offset is None and count == 4
        words = (["r1", "r2", "r3", "r5"] if offset is None else WORDS)[:count]
        code(*["add r5, r0"] * (offset is None))
        code(*(f"ldr {w}, [r5, #{(offset or 0) + 4 * k}]" for k, w in enumerate(words)))
        code(*["ldr r5, [r4, #-4]!"] * (not fetches_late))
        for k, word in enumerate(words):
            if self.kernel.bits == 8:
                parts = [([], word, 2 * k, 2 * k + 1)]
            else:
                low = [f"lsls r3, {word}, #4", "and r3, r3, #0xf0f0f0f0"]
                high = [f"and r3, {word}, #0xf0f0f0f0"]
                parts = [(low, "r3", 4 * k, 4 * k + 2), (high, "r3", 4 * k + 1, 4 * k + 3)]
            for lines, source, even, odd in parts:
                code(*lines, f"sxtab16 {lanes[even]}, {lanes[even]}, {source}")
                code(f"sxtab16 {lanes[odd]}, {lanes[odd]}, {source}, ror #8")
        code(*["ldr r5, [r4, #-4]!"] * fetches_late, "cmp sp, r4")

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

    def _chunk(self, rows: int, first_row: int, repeats: int) -> None:
        """Sum `repeats` chunks of rows. r4 walks the list down to sp, one entry ahead."""
        code, kernel = self.code, self.kernel
        lanes, looped = REGISTERS[6 : 6 + rows // 2], repeats > 1
        per_word, item = kernel.fields // 4, kernel.sums_type.itemsize
        head = code.label()
        if looped:
            code("movs r0, #0")
            code.place(head)
        code(f"ldr r1, [sp, #{self.weights}]", f"ldr r4, [sp, #{self.list_end}]")
        code(*[f"add r1, r1, r0, lsl #{per_word}"] * looped)
        code(*(f"ldr {each}, [r1, #{2 * first_row + 4 * k}]" for k, each in enumerate(lanes)))
        code("ldr r5, [r4, #-4]!", "cmp sp, r4", f"beq {(done := code.label())}f")
        code.place(again := code.label())
        offset = None if looped else first_row // per_word
        self._add_column(lanes, offset)
        code(f"bne {again}b")
        code.place(done)
        code(f"ldr r1, [sp, #{self.sums}]")
        code(*[f"add r1, r1, r0, lsl #{(item * per_word).bit_length() - 1}"] * looped)
        self._store(lanes, item * first_row)
        if looped:
            code(f"adds r0, #{rows // per_word}", f"cmp r0, #{rows * repeats // per_word}")
            code(f"bne {head}b")

    def write(self) -> list[str]:
        code, row = self.code, 0
        self._list_events()
        code(f"str {LIST}, [sp, #{self.list_end}]")
        for rows, count in self.kernel.chunks:
            for repeats in [1] * count if self.kernel.unrolled else [count]:
                code.note(f"Rows {row} to {row + rows * repeats - 1}")
                self._chunk(rows, row, repeats)
                row += rows * repeats
        code("movs r0, #1", "return")
        code.place(self.decline)
        code("movs r0, #0", "return")
        return code.as_function(self.frame)


def narrow_for_dsp(kernel: "Events") -> list[str]:
    return _Narrow(kernel).write()


# The wide routine's stack frame.
SUMS, SUMS_END, BIAS, CHUNK, FIRST, SECOND, INPUTS_END, FRAME = range(0, 32, 4)


def _add_two_columns(kernel: "Events", sums: list[str], left: int, right: int) -> list[Step]:
    """Multiply the columns this far past r1 by the pair of counts {x}."""
    steps, words = [], len(sums) // kernel.fields
    for word in range(words):
        lines = ["pkhbt {t}, {a}, {b}, lsl #16", "pkhtb {b}, {b}, {a}, asr #16"]
        for field in range(kernel.fields):
            half, bit = divmod(field * kernel.bits, 16)
            source, total = "tb"[half], sums[word * kernel.fields + kernel.row_of(field)]
            if kernel.bits == 4:
                lines += [f"lsl {{a}}, {{{source}}}, #4"] * (bit % 8 == 0)
                lines.append(f"and {{a}}, {{{source if bit % 8 else 'a'}}}, #0xf0f0f0f0")
                source, bit = "a", bit // 8
            lines.append(f"sxtb16 {{a}}, {{{source}}}" + (", ror #8" if bit else ""))
            lines.append(f"smlad {total}, {{a}}, {{x}}, {total}")
        loads = {
            key: f"ldr {{}}, [r1, #{4 * (column * kernel.stride + word)}]"
            for key, column in (("a", left), ("b", right))
        }
        steps.append(Step(loads, lines, "x" * (word < words - 1)))
    return steps


def _add_source(code: Assembly, kernel: "Events", sums: list[str], size: int) -> None:
    """r0 walks the counts, and r1 the columns."""
    unroll = 8 if size % 8 < 4 <= size // 2 and not kernel.problem.goal.small else 4
    turns, left = divmod(size, unroll)
    code(*add("r2", "r0", turns * unroll), f"str r2, [sp, #{INPUTS_END}]")
    head, steps = code.loop_head(), []
    for first in (quad + odd for quad in range(0, unroll, 4) for odd in (0, 1)):
        widen = "uxtb16 {x}, {x}" + (", ror #8" if first % 2 else "")
        steps.append(Step({"x": f"ldr {{}}, [r0, #{first // 4 * 4}]"}, [widen], "x"))
        steps += _add_two_columns(kernel, sums, first, first + 2)
    ending = [*add("r1", "r1", 4 * unroll * kernel.stride), f"adds r0, #{unroll}", "cmp r0, {e}"]
    code.batched([*steps, Step({"e": f"ldr {{}}, [sp, #{INPUTS_END}]"}, ending)], WORDS[2:])
    code(f"bne {head}b")
    if left:
        code.place(single := code.label())
        steps = [Step({"x": "ldrb {}, [r0], #1"}, keeps="x"), *_add_two_columns(kernel, sums, 0, 0)]
        code.batched(steps, WORDS[2:])
        code(*add("r1", "r1", 4 * kernel.stride), f"ldr r2, [sp, #{INPUTS_END}]")
        code(f"adds r2, #{left}", "cmp r0, r2", f"bne {single}b")


def wide(kernel: "Events") -> list[str]:
    code, item = Assembly(), kernel.sums_type.itemsize
    sums = REGISTERS[6 : 6 + min(kernel.padded_rows, 8)]
    code(f"str r2, [sp, #{FIRST}]", f"str r3, [sp, #{SECOND}]", f"str r0, [sp, #{SUMS}]")
    code(*add("r2", "r0", item * kernel.padded_rows), f"str r2, [sp, #{SUMS_END}]")
    code("mov r3, r1", *add("r1", "r1", 2 * kernel.padded_rows))
    code.note(f"{len(sums)} rows at a time. PKHBT and PKHTB pair two columns for SMLAD.")
    code.place(head := code.label())
    code(*(f"ldrsh {each}, [r3, #{2 * row}]" for row, each in enumerate(sums)))
    code(f"adds r3, #{2 * len(sums)}", f"str r3, [sp, #{BIAS}]", f"str r1, [sp, #{CHUNK}]")
    for slot, source in zip((FIRST, SECOND), kernel.problem.sources, strict=False):
        code(f"ldr r0, [sp, #{slot}]")
        _add_source(code, kernel, sums, source.size)
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r1, [sp, #{CHUNK}]")
    code(f"ldr r2, [sp, #{SUMS_END}]", f"ldr r3, [sp, #{BIAS}]")
    code(*(f"asr {each}, {each}, #4" for each in sums if kernel.lane_shift))
    if kernel.sums_type == HALFWORD:
        for each in sums:
            code(f"ssat {each}, #{kernel.sum_bits}, {each}", f"strh {each}, [r0], #2")
    else:
        code(f"stm r0!, {listed(sums)}")
    code(f"str r0, [sp, #{SUMS}]", f"adds r1, #{4 * len(sums) // kernel.fields}")
    code("cmp r0, r2", f"bne {head}b", "return")
    return code.as_function(FRAME)
