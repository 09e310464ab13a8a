"""The loop in C that finds the inputs that are not zero."""

from collections.abc import Callable, Sequence

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import BYTE, Source
from implantc.firmware_gen.unit import Goal

# A compiler that knows a list not to be empty drops the test by which the cycle bound knows it.
HIDE_END = "IN_ORDER(end); /* keeps the test for an empty list */"


def scan(
    name: str,
    source: Source,
    goal: Goal,
    note: Callable[[int], list[str]],
    check: Sequence[str],
) -> list[str]:
    """C that runs `note(k)` on each element i + k, but skips a word of four bytes that is zero.

    `check` follows at least every fourth note. It must leave if the list is full: without it, the
    cycle bound can lose track of the list's end in a loop that a compiler has rearranged.
    """
    whole = source.size // 4 * 4 if source.dtype == BYTE else 0
    one = [*note(0), *check]
    if not whole:
        return [*text.unrolling(1 if goal.small else 4), *text.counted("i", source.size, one)]
    each_byte = [line for offset in range(4) for line in note(offset)]
    step = text.block(f"if (RARELY(aligned_word(&{name}[i])))", [*each_byte, *check])
    by_words = [*text.unrolling(1 if goal.small else 2), *text.counted("i", whole, step, 4)]
    rest = text.counted("i", source.size, one, start=whole) if whole < source.size else []
    return [*text.either(f"is_aligned({name})", by_words, text.counted("i", whole, one)), *rest]
