"""The loop in C that finds the inputs that are not zero."""

from collections.abc import Callable, Sequence

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import BYTE, Product, Source
from implantc.firmware_gen.tuning import Tuning

# A compiler that knows a list not to be empty drops the test by which the cycle bound knows it.
HIDE_END = "IN_ORDER(end); /* keeps the test for an empty list */"


# Given an element and its column's number, the statements that list it.
Note = Callable[[str, str], list[str]]


def _scan(
    name: str, source: Source, first: int, tuning: Tuning, note: Note, check: Sequence[str]
) -> list[str]:
    def tested(offset: int) -> list[str]:
        element, column = f"{name}[{text.plus('i', offset)}]", text.plus("i", first + offset)
        return text.block(f"if ({element} != 0)", note(element, text.grouped(column)))

    whole = source.size // 4 * 4 if source.dtype == BYTE else 0
    one = [*tested(0), *check]
    if not whole:
        return [*tuning.unrolling(4), *text.counted("i", source.size, one)]
    each_byte = [line for offset in range(4) for line in tested(offset)]
    step = text.block(f"if (RARELY(aligned_word(&{name}[i])))", [*each_byte, *check])
    by_words = [*tuning.unrolling(2), *text.counted("i", whole, step, 4)]
    rest = text.counted("i", source.size, one, start=whole) if whole < source.size else []
    return [*text.either(f"is_aligned({name})", by_words, text.counted("i", whole, one)), *rest]


def scan(product: Product, note: Note, check: Sequence[str]) -> list[str]:
    """C that notes each input that is not zero, and passes over a word of four bytes that is.

    `check` follows at least every fourth note. It must leave if the list is full: without it, the
    cycle bound can lose track of the list's end in a loop that a compiler has rearranged.
    """
    lines, first = [], 0
    for name, source in product.named_sources:
        lines += _scan(name, source, first, product.tuning, note, check)
        first += source.size
    return [*lines, HIDE_END]
