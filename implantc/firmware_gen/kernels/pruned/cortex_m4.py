"""The kernel for pruned blocks in assembly, for the Cortex-M4.

Arguments: r0 = sums, r1 = weights, r2 = columns, r3 = x.
"""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import Assembly, add, listed

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.pruned import Blocks

SUMS = ["r8", "r9", "r10", "r11"]


def _block(kernel: "Blocks", code: Assembly, block: int, sums: list[str], index: int) -> None:
    packing = kernel.packing
    for first in range(0, kernel.words, 2):
        loaded = ["r5", "r6"][: kernel.words - first]
        code(*[f"ldr{'bh'[index - 1]} r4, [r2, #{index * block}]"] * (first == 0))
        for word, register in enumerate(loaded, first):
            code(f"ldr {register}, [r1, #{4 * (kernel.words * block + word)}]")
        code(*["ldr.w r4, [r3, r4, lsl #1]"] * (first == 0))
        for word, register in enumerate(loaded, first):
            lines = packing.accumulate_dsp(sums[word * packing.rows :])
            code(*(line.format(w=register, x="r4", t="r6") for line in lines))
    code(*["smlad r12, r4, lr, r12"] * packing.is_offset)


def write(kernel: "Blocks") -> list[str]:
    code, sums = Assembly(), SUMS
    index = kernel.index_type.itemsize
    next_run = f"ldr{'bh'[index - 1]} r7, [r2], #{index}"
    code.note(
        "r0: sums. r1: weights. r2: columns. r3: x. r4: a block's two inputs. r5, r6: its "
        "weights. r7: twice the blocks in the run. r8 to r11: four rows' sums. r12: "
        "sum(x). [sp]: the end of the sums."
    )
    code(*add("r4", "r0", 4 * kernel.padded_rows), "str r4, [sp]", "mov lr, #0x00010001")
    group = code.loop_head("rows")
    code(next_run, f"ldm r1!, {listed(sums)}", "mov r12, #0")
    code.note("Jump into the unrolled blocks, so that just those of the run are done.")
    code.place(run := code.label("run"))
    # TBH would read its table from among the code, which execute-only memory forbids.
    code("add pc, r7", "nop.n")
    entries = [code.label(f"{left}_to_go") for left in range(kernel.run + 1)]
    code(*(f"b.n {entry}" for entry in entries))
    for block in reversed(range(kernel.run)):
        code.place(entries[block + 1])
        _block(kernel, code, block, sums, index)
    code.place(entries[0])
    code(f"add r1, r1, r7, lsl #{kernel.words.bit_length()}")
    code("add r2, r2, r7" + ", lsr #1" * (index == 1))
    if kernel.has_long_groups:
        code(f"cmp r7, #{2 * kernel.run}", "itt eq", next_run.replace(" ", "eq ", 1), f"beq {run}")
    code.note("Separate the rows, and store them.")
    code(*kernel.packing.separate_dsp(sums, "r12"), "ldr r4, [sp]", f"stm r0!, {listed(sums)}")
    code("cmp r0, r4", f"bne {group}", "return")
    return code.as_function(4)
