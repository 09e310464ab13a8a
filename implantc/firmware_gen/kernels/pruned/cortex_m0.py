"""The kernel for pruned blocks in assembly, for the Cortex-M0+.

Arguments: r0 = sums, r1 = weights, r2 = columns, r3 = x.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import SKIP, Assembly, constant, listed
from implantc.firmware_gen.kernels.cortex_m0 import load_element, multiply_word, store_rows
from implantc.firmware_gen.kernels.pruned.cortex_m4 import SUMS

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.pruned import Blocks


def _block(kernel: "Blocks", code: Assembly) -> None:
    packing, (source,) = kernel.packing, kernel.problem.sources
    index = kernel.index_type.itemsize
    code(f"ldr{'bh'[index - 1]} r0, [r5]", f"adds r5, #{index}")
    code(*["lsls r0, #1"] * (source.dtype.itemsize - 1), "add r0, r12")
    for column in (0, 1):
        code(*load_element(source, column), "adds r6, r2")
        for row in range(0, len(SUMS), packing.rows):
            half = [f"ldrh r4, [r1, #{2 * column}]", "sxth r4, r4", *["adds r1, #4"] * column]
            code(*(half if packing.halved else ["ldm r1!, {r4}"]))
            code(*multiply_word(packing, "r4", SUMS[row:]))


def write(kernel: "Blocks") -> list[str]:
    code, index = Assembly(), kernel.index_type.itemsize
    code.note(
        "r0: a block's inputs. r1: weights. r2: an input. r4: its weights. r5: columns. r6: "
        "sum(x). r7: where the rows' columns end. r8 to r11: four rows' sums. r12: x. lr: the "
        "next sums. [sp]: the end of the sums."
    )
    code("mov lr, r0", "movs r5, r2", "mov r12, r3", *constant("r2", 4 * kernel.padded_rows))
    code("adds r2, r0", "str r2, [sp]")
    code.place(group := code.label("rows"))
    starts = ["r0", "r2", "r3", "r4"]
    code(
        f"ldm r1!, {listed(starts)}", *(f"mov {a}, {b}" for a, b in zip(SUMS, starts, strict=True))
    )
    code("movs r6, #0", f"ldr{'bh'[index - 1]} r7, [r5]", f"adds r5, #{index}")
    code(f"lsls r7, r7, #{index - 1}", f"beq {SKIP}f", "adds r7, r5")
    code.place(block := code.label("block"))
    _block(kernel, code)
    code("cmp r5, r7", f"bne {block}")
    code.place(SKIP)
    code("mov r0, lr", f"lsls r4, r6, #{kernel.packing.bits - 1}")
    store_rows(code, kernel.packing, SUMS)
    code("mov lr, r0", "ldr r2, [sp]", "cmp r0, r2", f"bne {group}", "return")
    return code.as_function(4, thumb2=False)
