"""The kernel for listed columns in assembly, for the Cortex-M4.

Arguments: r0 = sums, r1 = weights, r2 and r3 = sources.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import (
    REGISTERS,
    SKIP,
    Assembly,
    add,
    listed,
)
from implantc.firmware_gen.kernels.base import BYTE, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.columns import Columns

SUMS, SUMS_END, TOTAL, LIST_END, WEIGHTS, LIST = range(0, 24, 4)
FRAME_NOTE = (
    "The stack's words: the next sums, the end of the sums, sum(x), sp plus the list's size, the "
    f"rows' weights and, from sp + {LIST} on, the list. An entry is an input, above its column's "
    "offset."
)
INPUTS = REGISTERS[4:8]


def _list_inputs(code: Assembly, stride: int, count: int) -> None:
    for k, each in enumerate(INPUTS[:count]):
        code(f"cbz {each}, {SKIP}f", f"add r10, {each}", f"add {each}, r9, {each}, lsl #16")
        code(*add(each, each, k * stride), f"str {each}, [r8], #4")
        code.place(SKIP)


def _scan(code: Assembly, source: Source, pointer: str, stride: int) -> None:
    (turns, left), size = divmod(source.size, 4), source.dtype.itemsize
    load = "ldrb" if source.dtype == BYTE else "ldrsh"
    loads = [f"{load} {each}, [{pointer}, #{size * k}]" for k, each in enumerate(INPUTS)]
    if turns:
        code(*add("r11", pointer, 4 * size * turns))
        head, done = code.loop_head("inputs"), code.label("listed")
        code(*[f"ldr r4, [{pointer}]", f"cbz r4, {done}"] * (size == 1), *loads)
        _list_inputs(code, stride, 4)
        code.place(done)
        code(f"add r9, #{4 * stride}", f"adds {pointer}, #{4 * size}")
        code(f"cmp {pointer}, r11", f"bne {head}")
    code(*loads[:left])
    _list_inputs(code, stride, left)
    code(*add("r9", "r9", left * stride))


def _add_column(code: Assembly, kernel: "Columns", sums: list[str]) -> None:
    """SMLATB takes the row that is half a word above the one that MLA takes."""
    rows, bits = kernel.packing.rows, kernel.packing.bits
    for first in range(0, kernel.words, 2):
        loaded = ["r4", "r5"][: kernel.words - first]
        # The cycle bound knows that LDRD's address is aligned.
        code(f"{'ldrd' if len(loaded) > 1 else 'ldr'} {', '.join(loaded)}, [r3, #{4 * first}]")
        for index, word in enumerate(loaded, first):
            own = sums[index * rows : (index + 1) * rows]
            for k, (low, high) in enumerate(zip(own, own[rows // 2 :], strict=False)):
                code(*[f"asrs {word}, #{bits}"] * (k > 0))
                code(f"mla {low}, {word}, r2, {low}", f"smlatb {high}, {word}, r2, {high}")


def write(kernel: "Columns") -> list[str]:
    code, problem, stride = Assembly(), kernel.problem, 4 * kernel.words
    sums = REGISTERS[6 : 6 + kernel.height]
    code.note(FRAME_NOTE)
    code(f"str r0, [sp, #{SUMS}]", *add("r0", "r0", 4 * kernel.padded_rows))
    code(f"str r0, [sp, #{SUMS_END}]", f"add r8, sp, #{LIST}", "mov r9, #0", "mov r10, #0")
    code.note(
        "List the inputs that are not zero. r4 to r7: inputs. r8: the list's end. r9: a column's "
        "offset. r10: sum(x). r11: where the loop ends."
    )
    for pointer, source in zip(("r2", "r3"), problem.sources, strict=False):
        _scan(code, source, pointer, stride)
    code(f"sub r8, #{LIST}", f"str r8, [sp, #{LIST_END}]", f"str r10, [sp, #{TOTAL}]")
    code.note(
        f"{kernel.height} rows at a time, in r6 and up. r0: walks the list down. r1: weights. "
        "r2: an input. r3: its column."
    )
    head, done = code.loop_head("rows"), code.label("store")
    code(f"ldr r0, [sp, #{LIST_END}]", f"ldm r1!, {listed(sums)}", "cmp sp, r0", f"beq {done}")
    again = code.loop_head("add")
    code(f"ldr r2, [r0, #{LIST - 4}]", "uxtah r3, r1, r2", "asrs r2, #16")
    _add_column(code, kernel, sums)
    code("subs r0, #4", "cmp sp, r0", f"bne {again}")
    code.place(done)
    code.note("Separate the rows, and store them.")
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r2, [sp, #{TOTAL}]", f"ldr r3, [sp, #{SUMS_END}]")
    code(*kernel.packing.separate_dsp(sums, "r2"), f"stm r0!, {listed(sums)}")
    code(f"str r0, [sp, #{SUMS}]", *add("r1", "r1", stride * problem.columns))
    code("cmp r0, r3", f"bne {head}", "return")
    return code.as_function(LIST + 4 * problem.columns)
