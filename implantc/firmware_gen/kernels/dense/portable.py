"""The dense kernel in portable C."""

from typing import TYPE_CHECKING

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import BYTE, Source

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.dense import Dense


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
    step = ["const uint32_t even = (uint32_t)x[i], odd = (uint32_t)x[i + 1];"]
    for word in range(words):
        lanes = (kernel.packing.lanes_c(f"weights[{k}]") for k in (word, word + words))
        for each, a, b in zip(sums[word * kernel.packing.rows :], *lanes, strict=False):
            step.append(f"{each} += ({a} + odd) * ({b} + even); IN_ORDER({each});")
    return text.counted("i", kernel.steps // 2 * 2, [*step, f"weights += {2 * words};"], 2)


def _group(kernel: "Dense", height: int) -> list[str]:
    sums, per_word = [f"sum{row}" for row in range(height)], kernel.packing.rows
    words = height // per_word
    work = [
        line
        for k in range(words)
        for line in kernel.packing.accumulate_c(
            f"weights[{k}]", "factor", sums[k * per_word : (k + 1) * per_word]
        )
    ]
    if height > 8:
        work = [f"{line} IN_ORDER({each});" for line, each in zip(work, sums, strict=True)]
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


def write(kernel: "Dense") -> list[str]:
    lines = _gather_pairs(kernel) if kernel.packing.paired else []
    if kernel.packing.is_offset:
        step = ["const uint32_t factor = (uint32_t)x[i];", "total += factor;"]
        if kernel.packing.paired:
            step = ["total = dual_mac(pairs[i], 0x00010001u, total);"]
        lines += ["uint32_t total = 0;", *text.counted("i", kernel.steps, step)]
    if kernel.crosses:
        step = ["const int32_t product = x[i] * x[i + 1];", "crossed += (uint32_t)product;"]
        lines += ["uint32_t crossed = 0;", *text.counted("i", kernel.steps // 2 * 2, step, 2)]
    for height, count in kernel.groups:
        lines += text.counted("group", count, _group(kernel, height))
    return lines
