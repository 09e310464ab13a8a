"""The dense kernel in assembly, for the Cortex-M0+. Its stack frame is the Cortex-M4's.

Arguments: r0 = sums, r1 = weights, r2 = the source.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import M0_SUMS, SKIP, Assembly, constant, listed
from implantc.firmware_gen.kernels.cortex_m0 import (
    load_element,
    load_rows,
    multiply_word,
    store_rows,
)
from implantc.firmware_gen.kernels.dense.cortex_m4 import (
    COPY,
    FRAME_NOTE,
    SOURCE,
    SOURCE_END,
    SUMS,
    SUMS_END,
    TOTAL,
)

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.dense import Dense


def _column(code: Assembly, kernel: "Dense", sums: list[str], index: int) -> None:
    packing = kernel.packing
    words = len(sums) // packing.rows
    code(*load_element(kernel.problem.sources[0], index))
    if kernel.skips_zeros and words > 2:
        code(f"adds r1, #{4 * words}", "cmp r2, #0", f"beq {SKIP}f", f"subs r1, #{4 * words}")
    for first in range(0, words, 2):
        loaded = ["r4", "r5"][: words - first]
        code(f"ldm r1!, {listed(loaded)}")
        if kernel.skips_zeros and words <= 2:
            code("cmp r2, #0", f"beq {SKIP}f")
        for word, register in enumerate(loaded, first):
            code(*multiply_word(packing, register, sums[word * packing.rows :]))
    if kernel.skips_zeros:
        code.place(SKIP)


def _group(code: Assembly, kernel: "Dense", height: int, repeats: bool) -> None:
    sums, size = M0_SUMS[:height], kernel.problem.sources[0].dtype.itemsize
    code.place(head := code.label("rows"))
    load_rows(code, sums)
    code(f"ldr r0, [sp, #{SOURCE}]")
    turns, left = kernel.turns_and_rest
    if turns:
        code.place(inner := code.label("columns"))
        for index in range(kernel.unroll):
            _column(code, kernel, sums, index)
        code(f"adds r0, #{size * kernel.unroll}", f"ldr r3, [sp, #{SOURCE_END}]", "cmp r0, r3")
        code.repeat_unless_equal(inner)
    for index in range(left):
        _column(code, kernel, sums, index)
    code(f"ldr r0, [sp, #{SUMS}]", *[f"ldr r4, [sp, #{TOTAL}]"] * kernel.packing.is_offset)
    store_rows(code, kernel.packing, sums)
    code(f"str r0, [sp, #{SUMS}]")
    if repeats:
        code(f"ldr r3, [sp, #{SUMS_END}]", "cmp r0, r3")
        code.repeat_unless_equal(head)


def _add_up(code: Assembly, kernel: "Dense") -> None:
    """r2 points to x, and r5 to where the loop over it ends."""
    (source,), (turns, left) = kernel.problem.sources, kernel.turns_and_rest
    code.note("First add up x in r4, and keep it times the weights' offset.")
    code("movs r0, r2", "movs r4, #0")
    if turns:
        code.place(head := code.label("total"))
        for index in range(kernel.unroll):
            code(*load_element(source, index), "adds r4, r2")
        code(f"adds r0, #{source.dtype.itemsize * kernel.unroll}", "cmp r0, r5", f"bne {head}")
    for index in range(left):
        code(*load_element(source, index), "adds r4, r2")
    code(f"lsls r4, #{kernel.packing.bits - 1}", f"str r4, [sp, #{TOTAL}]")


def write(kernel: "Dense") -> list[str]:
    code, (height, count), (source,) = Assembly(), kernel.groups[0], kernel.problem.sources
    size, (turns, _) = source.dtype.itemsize, kernel.turns_and_rest
    code.note(FRAME_NOTE)
    code(f"str r0, [sp, #{SUMS}]", *constant("r4", 4 * height * count), "adds r0, r4")
    code(f"str r0, [sp, #{SUMS_END}]", f"str r2, [sp, #{SOURCE}]")
    code(*constant("r5", size * turns * kernel.unroll), "adds r5, r2")
    code(f"str r5, [sp, #{SOURCE_END}]")
    if kernel.packing.is_offset:
        _add_up(code, kernel)
    for height, count in kernel.groups:
        code.note(
            f"{height} rows at a time, in {', '.join(M0_SUMS[:height])}. r0: x. r1: weights. "
            "r2: an input. r4, r5: its weights."
        )
        _group(code, kernel, height, count > 1)
    code("return")
    return code.as_function(COPY, thumb2=False)
