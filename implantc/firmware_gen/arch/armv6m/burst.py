"""The events kernel's routine with 32-bit sums, for a bin with too many counts."""

from implantc.firmware_gen.arch.armv6m.packing import ACCUMULATORS, kernel_function, multiply_word
from implantc.firmware_gen.arch.thumb.functions import Thumb1
from implantc.firmware_gen.arch.thumb.instructions import SKIP, SKIPPED, advance, constant
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.kernels import Events


def _add_source(code: Thumb1, kernel: Events, sums: list[str], size: int) -> None:
    code("movs end, input", *advance("end", size, "spare"), "str end, [sp, #INPUT_END]")
    with code.loop("column"):
        code("ldrb value, [input]")
        with code.unless_zero("value"):
            code("adds total, value")
            for first in range(0, len(sums), kernel.fields):
                code(f"ldr word0, [weights, #{4 * first // kernel.fields}]")
                code(*multiply_word("word0", sums[first:][: kernel.fields], kernel.bits, "lsrs"))
        code(*advance("weights", 4 * kernel.stride, "spare"), "adds input, #1")
        code("ldr spare, [sp, #INPUT_END]", "cmp input, spare")


def _store_row(code: Thumb1, kernel: Events, sums: list[str], index: int) -> None:
    """`total` is the fields' offset times the total count."""
    word, field = divmod(index, kernel.fields)
    row = word * kernel.fields + kernel.row_of(field)
    code(f"ldrh row, [biases, #{2 * row}]")
    code(
        *(
            ["sxth row, row"]
            if row % 2
            else ["movs spare, #1", "lsls spare, #15", "subs row, spare"]
        )
    )
    code(f"add row, {sums[index]}", "subs row, total")
    if field < kernel.fields - 1:
        code(f"mov spare, {sums[index + 1]}", f"lsls spare, #{kernel.bits}", "subs row, spare")
    if kernel.sum_bits > 16:
        code(f"str row, [sums, #{4 * row}]")
        return
    code(
        f"asrs spare, row, #{kernel.sum_bits - 1}", "adds spare, #1", "cmp spare, #1", f"bls {SKIP}"
    )
    code("asrs row, #31", "eors row, highest", SKIPPED, f"strh row, [sums, #{2 * row}]")


def write_burst(kernel: Events) -> list[str]:
    code, item, rows = kernel_function("x", "y"), kernel.sums_type.itemsize, kernel.padded_rows
    code.reserve("SUMS", "SUMS_END", "BIASES", "CHUNK", "X", "Y", "INPUT_END")
    code.name(biases="r1", end="r2", highest="r4", total="r5")
    sums = code.numbered("sum", ACCUMULATORS[: min(rows, 8)])
    code("str x, [sp, #X]", "str y, [sp, #Y]", "str sums, [sp, #SUMS]")
    code(*advance("sums", item * rows, "r2"), "str sums, [sp, #SUMS_END]")
    code("str weights, [sp, #BIASES]", *advance("weights", 2 * rows, "r2"))
    code.note(f"{len(sums)} rows at a time, each summed mixed with those above it in its word.")
    with code.loop("rows"):
        code(
            "str weights, [sp, #CHUNK]", "movs total, #0", *(f"mov {each}, total" for each in sums)
        )
        for name, source in kernel.product.named_sources:
            code(f"ldr input, [sp, #{name.upper()}]")
            _add_source(code, kernel, sums, source.size)
        code.note("Separate the rows, add the biases, and store.")
        code(
            "ldr sums, [sp, #SUMS]", "ldr biases, [sp, #BIASES]", f"lsls total, #{kernel.bits - 1}"
        )
        code(*constant("highest", 2 ** (kernel.sum_bits - 1) - 1) * (kernel.sum_bits <= 16))
        for index in range(len(sums)):
            _store_row(code, kernel, sums, index)
        code(f"adds sums, #{item * len(sums)}", "str sums, [sp, #SUMS]")
        code(f"adds biases, #{2 * len(sums)}", "str biases, [sp, #BIASES]")
        code("ldr weights, [sp, #CHUNK]", f"adds weights, #{4 * len(sums) // kernel.fields}")
        code("ldr end, [sp, #SUMS_END]", "cmp sums, end")
    code(RETURN)
    return code.finished()
