"""The kernel for listed columns in assembly, for the Cortex-M0+, with the Cortex-M4's frame.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import (
    M0_SUMS,
    SKIP,
    Assembly,
    advance,
    constant,
    listed,
)
from implantc.firmware_gen.kernels.base import Source
from implantc.firmware_gen.kernels.columns.cortex_m4 import (
    FRAME_NOTE,
    LIST,
    LIST_END,
    SUMS,
    SUMS_END,
    TOTAL,
    WEIGHTS,
)
from implantc.firmware_gen.kernels.cortex_m0 import (
    load_element,
    load_rows,
    multiply_word,
    store_rows,
)

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.columns import Columns


def _list_inputs(code: Assembly, source: Source, stride: int, count: int) -> None:
    for k in range(count):
        code(*load_element(source, k), "cmp r2, #0", f"beq {SKIP}f", "adds r4, r2", "lsls r2, #16")
        code("adds r2, r6", *advance("r2", k * stride, "r3"), "stm r5!, {r2}")
        code.place(SKIP)
    code(*advance("r6", count * stride, "r3"))


def _scan(code: Assembly, source: Source, stride: int, unroll: int) -> None:
    (turns, left), step = divmod(source.size, unroll), unroll * source.dtype.itemsize
    if turns:
        code(*constant("r7", step * turns), "adds r7, r0")
        code.place(head := code.label("inputs"))
        _list_inputs(code, source, stride, unroll)
        code(f"adds r0, #{step}", "cmp r0, r7", f"bne {head}")
    _list_inputs(code, source, stride, left)


def _add_columns(code: Assembly, kernel: "Columns", sums: list[str]) -> None:
    done, packing = code.label("store"), kernel.packing
    code(f"ldr r0, [sp, #{LIST_END}]", "cmp sp, r0", f"beq {done}")
    code.place(again := code.label("add"))
    code(f"ldr r2, [r0, #{LIST - 4}]", f"ldr r3, [sp, #{WEIGHTS}]", "uxth r1, r2", "adds r1, r3")
    code("asrs r2, #16")
    for first in range(0, kernel.words, 2):
        loaded = ["r4", "r5"][: kernel.words - first]
        code(f"ldm r1!, {listed(loaded)}")
        for word, register in enumerate(loaded, first):
            code(*multiply_word(packing, register, sums[word * packing.rows :]))
    code("subs r0, #4", "cmp sp, r0", f"bne {again}")
    code.place(done)


def write(kernel: "Columns") -> list[str]:
    code, problem, stride = Assembly(), kernel.problem, 4 * kernel.words
    sums = M0_SUMS[: kernel.height]
    code.note(FRAME_NOTE)
    code(f"str r0, [sp, #{SUMS}]", *advance("r0", 4 * kernel.padded_rows, "r4"))
    code(f"str r0, [sp, #{SUMS_END}]", "movs r4, #0", f"add r5, sp, #{LIST}", "movs r6, #0")
    code.note(
        "List the inputs that are not zero. r0: inputs. r4: sum(x). r5: the list's end. r6: a "
        "column's offset. r7: where the loop ends."
    )
    code(*["mov r12, r3"] * (len(problem.sources) > 1))
    for pointer, source in zip(("r2", "r12"), problem.sources, strict=False):
        code(f"mov r0, {pointer}")
        _scan(code, source, stride, 2 if problem.goal.small else 4)
    code(f"subs r5, #{LIST}", f"str r5, [sp, #{LIST_END}]")
    code(f"lsls r4, #{kernel.packing.bits - 1}", f"str r4, [sp, #{TOTAL}]")
    code.note(
        f"{kernel.height} rows at a time, in r6 and up. r0: walks the list down. r1: weights. "
        "r2: an input. r4, r5: its weights."
    )
    code.place(head := code.label("rows"))
    load_rows(code, sums)
    code(f"str r1, [sp, #{WEIGHTS}]")
    _add_columns(code, kernel, sums)
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r4, [sp, #{TOTAL}]")
    store_rows(code, kernel.packing, sums)
    code(f"str r0, [sp, #{SUMS}]", f"ldr r1, [sp, #{WEIGHTS}]")
    code(*advance("r1", stride * problem.columns, "r2"), f"ldr r3, [sp, #{SUMS_END}]", "cmp r0, r3")
    code.repeat_unless_equal(head)
    code("return")
    return code.as_function(LIST + 4 * problem.columns, thumb2=False)
