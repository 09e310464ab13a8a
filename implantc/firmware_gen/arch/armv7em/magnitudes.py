"""Sums of the magnitudes of unfiltered samples in Thumb-2, two channels a word.

Quiet channels are summed in 16-bit lanes, a span of rows at a time. A span whose sums grow too
large for that is done again in 32 bits, so the result is exact for any input.
"""

import numpy as np

from implantc.firmware_gen.arch.armv7em.scan_pass import stash_parameters
from implantc.firmware_gen.arch.armv7em.scan_plan import REACH
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, add
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.blocks.kernel import ScanKernel
from implantc.ir.filters import Measure, Statistic

LANE_LIMIT, HEADROOM = 2**15, 2  # a span is expected to fill a lane to 1 / HEADROOM
SHORTEST_SPAN, LONGEST_SPAN, SMALL_SPAN = 16, 64, 16


def suits_pairs(kernel: ScanKernel) -> bool:
    scan, types = kernel.scan, kernel.types
    is_plain = scan.measures == (Measure(Statistic.MAGNITUDE),) and not scan.fraction_bits
    halves = all(types[role] == np.int16 for role in types.keys() - {"out"})
    return (
        is_plain and halves and types.keys() <= {"out", "block", "levels"} and kernel.channels > 1
    )


def _span(code: Thumb2, kernel: ScanKernel, rows: int, *, in_lanes: bool) -> None:
    """Add up so many rows, and move the cursor past them."""
    words, moved = code.numbered("word", REGISTERS[:7]), 0
    batches = -(-rows // min(len(words), REACH // kernel.stride + 1))
    for index in range(batches):
        start, stop, following = (rows * (index + k) // batches for k in range(3))
        batch = dict(zip(range(start, stop), words, strict=False))
        code(*(f"ldr {w}, [cursor, #{(row - moved) * kernel.stride}]" for row, w in batch.items()))
        if stop == rows or (following - 1 - moved) * kernel.stride > REACH:
            code(*add("cursor", "cursor", (stop - moved) * kernel.stride))
            moved = stop
        for row, word in batch.items():
            result = "lanes" if in_lanes and row == 0 else word
            code(f"ssub16 below, levels, {word}")
            if "levels" in kernel.types:
                code(f"ssub16 {word}, {word}, levels", f"sel {result}, {word}, below")
            else:
                code(f"sel {result}, below, {word}")
            if not in_lanes:
                code(f"uxtah first, first, {word}", f"add second, second, {word}, lsr #16")
            elif row:
                code(f"uqadd16 lanes, lanes, {word}")


def paired_magnitudes(kernel: ScanKernel) -> list[str]:
    code, has_levels = Thumb2(), "levels" in kernel.types
    longest = SMALL_SPAN if kernel.tuning.small else LONGEST_SPAN
    fitting = int(LANE_LIMIT / HEADROOM / max(kernel.mean_magnitude or 0, 1))
    in_lanes = fitting >= SHORTEST_SPAN
    spans = -(-kernel.rows // (min(fitting, longest) if in_lanes else longest // 2))
    span = -(-kernel.rows // spans)
    turns, tail = divmod(kernel.rows, span)
    names = ("below", "lanes", "first", "second", "levels", "cursor", "left")
    code.name(**dict(zip(names, REGISTERS[7:], strict=True)), out="r0", pair="r1", end="r2")
    code.name(level_pair="r3")
    retries: list[tuple[str, str, int]] = []

    def add_span(rows: int) -> None:
        _span(code, kernel, rows, in_lanes=in_lanes)
        if in_lanes:
            retries.append((retry := code.label("loud"), done := code.label("added"), rows))
            code("tst lanes, #0x80008000", f"bne {retry}")
            code("uxtah first, first, lanes", "add second, second, lanes, lsr #16")
            code.place(done)

    def add_pair() -> None:
        code("mov first, #0", "mov second, #0", *[f"mov left, #{turns}"] * (turns > 1))
        with code.loop("spans", repeats=turns > 1, aligned=turns > 1):
            add_span(span)
            code(*["subs left, #1"] * (turns > 1))
        if tail:
            add_span(tail)

    stash_parameters(code, kernel, 4 * (kernel.channels - 2))
    code("ldr cursor, [sp, #BLOCK]")
    code(
        *["ldr levels, [sp, #LEVELS]", "ldr levels, [levels]"] if has_levels else ["mov levels, #0"]
    )
    code(".p2align 2")
    code.place(pairs := code.label("pairs"))
    add_pair()
    code(
        "ldr out, [sp, #OUT]",
        "ldr end, [sp, #END]",
        *["ldr level_pair, [sp, #LEVELS]"] * has_levels,
    )
    code(*add("cursor", "cursor", 4 - kernel.rows * kernel.stride))
    code("str first, [out]", "str second, [out, #4]", "adds out, #8")
    code(*["adds level_pair, #4"] * has_levels)
    finished = code.label("finished")
    if kernel.channels % 2:
        code.note("The last pair of an odd number overlaps the one before it.")
        code(
            "subs pair, out, end",
            "cmp pair, #4",
            f"bgt {finished}",
            f"bne {(on := code.label('on'))}",
        )
        code("subs out, #4", "sub cursor, #2", *["subs level_pair, #2"] * has_levels)
        code.place(on)
    else:
        code("cmp out, end", f"bhi {finished}")
    code(*["ldr levels, [level_pair]", "str level_pair, [sp, #LEVELS]"] * has_levels)
    code("str out, [sp, #OUT]", f"b {pairs}")
    code.place(finished)
    code(RETURN)
    for retry, done, rows in retries:
        code.note("A lane is half full or more, and may have saturated.")
        code.place(retry)
        code(*add("cursor", "cursor", -rows * kernel.stride))
        _span(code, kernel, rows, in_lanes=False)
        code(f"b {done}")
    return code.finished()
