"""The dense kernel in portable C."""

from typing import TYPE_CHECKING

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import BYTE, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.dense import Dense

NEIGHBOURS = "const uint32_t even = (uint32_t)x[i], odd = (uint32_t)x[i + 1];"


def pair_order(source: Source) -> list[int]:
    """The source's elements in the order that pairs them, with -1 for padding.

    UXTB16 splits four bytes into the pairs (0, 2) and (1, 3).
    """
    whole = source.size // 4 * 4 if source.dtype == BYTE else 0
    swapped = [quad + each for quad in range(0, whole, 4) for each in (0, 2, 1, 3)]
    return [*swapped, *range(whole, source.size), *[-1] * (source.size % 2)]


def _gather_pairs(kernel: "Dense") -> list[str]:
    lines, start = [f"uint32_t pairs[{kernel.steps}];"], 0
    for name, source in kernel.problem.named_sources:
        order = pair_order(source)
        looped = source.size // 4 * 2 if source.dtype == BYTE else source.size // 2
        low, high = "2 * i", "2 * i + 1"
        if source.dtype == BYTE:
            low, high = "2 * i - i % 2", "2 * i - i % 2 + 2"
        if looped:
            step = f"pairs[{text.plus('i', start)}] = pair_of({name}[{low}], {name}[{high}]);"
            lines += text.counted("i", looped, [step])
        for index in range(looped, len(order) // 2):
            both = [f"{name}[{k}]" if k >= 0 else "0" for k in order[2 * index : 2 * index + 2]]
            lines.append(f"pairs[{start + index}] = pair_of({', '.join(both)});")
        start += len(order) // 2
    return lines


def _crossed_loop(kernel: "Dense", sums: list[str]) -> list[str]:
    words = len(sums) // kernel.packing.rows
    step = [NEIGHBOURS, "uint32_t a, b;"]
    for row, each in enumerate(sums):
        word, field = divmod(row, kernel.packing.rows)
        step += [f"a = weights[{word}];", f"b = weights[{word + words}];"] * (field == 0)
        step.append(f"add_crossed(&{each}, &a, &b, even, odd, {kernel.packing.bits});")
    return text.counted("i", kernel.steps // 2 * 2, [*step, f"weights += {2 * words};"], 2)


def _group(kernel: "Dense", height: int) -> list[str]:
    sums, words = [f"sum{row}" for row in range(height)], height // kernel.packing.rows
    work = kernel.packing.accumulate_words_c("weights", "factor", sums, in_order=height > 8)
    factor = "pairs[i]" if kernel.packing.paired else "(uint32_t)x[i]"
    step = [
        f"const uint32_t factor = {factor};",
        *(text.block("if (factor != 0)", work) if kernel.skips_zeros else work),
        f"weights += {words};",
    ]
    first = "*weights++" if kernel.has_start_values else "0"
    # Compilers reorder a large unrolled body until it runs out of registers.
    unrolling = text.unrolling(kernel.unroll if height <= 4 and not kernel.packing.paired else 1)
    loop = [*unrolling, *text.counted("i", kernel.steps, step)]
    if kernel.crosses:
        first += " - crossed"
        last = text.block("", [f"const int32_t i = {kernel.steps - 1};", *step])
        loop = [*_crossed_loop(kernel, sums), *last * (kernel.steps % 2)]
    return [
        *(f"uint32_t {each} = {first};" for each in sums),
        *loop,
        *kernel.packing.separate_c(sums),
        *(f"*sums++ = to_signed({each});" for each in sums),
    ]


def _corrections(kernel: "Dense") -> list[str]:
    """`total`, the sum of x, and `crossed`, the sum of the products of its neighbours."""
    if kernel.crosses:
        step = [NEIGHBOURS, "crossed += even * odd;", "total += even + odd;"]
        first = f"(uint32_t)x[{kernel.steps - 1}]" if kernel.steps % 2 else "0"
        opening = f"uint32_t total = {first}, crossed = 0;"
        return [opening, *text.counted("i", kernel.steps // 2 * 2, step, 2)]
    step = ["const uint32_t factor = (uint32_t)x[i];", "total += factor;"]
    if kernel.packing.paired:
        step = ["total = dual_mac(pairs[i], 0x00010001u, total);"]
    return ["uint32_t total = 0;", *text.counted("i", kernel.steps, step)]


def write(kernel: "Dense") -> list[str]:
    lines = _gather_pairs(kernel) if kernel.packing.paired else []
    lines += _corrections(kernel) if kernel.packing.is_offset else []
    for height, count in kernel.groups:
        lines += text.counted("group", count, _group(kernel, height))
    return lines
