"""The Cortex-M0+ instructions that multiply packed weights, for the kernels to share."""

from implantc.firmware_gen.assembly import REGISTERS, Assembly, listed
from implantc.firmware_gen.kernels.base import BYTE, Source
from implantc.firmware_gen.kernels.packing import CORRECTION, Packing


def load_element(source: Source, index: int) -> list[str]:
    """r2 = element `index` from r0."""
    if source.dtype == BYTE:
        return [f"ldrb r2, [r0, #{index}]"]
    return [f"ldrh r2, [r0, #{2 * index}]", *["sxth r2, r2"] * source.signed]


def multiply_word(packing: Packing, word: str, sums: list[str]) -> list[str]:
    """Add a word's lanes times r2 to the first few sums. It changes the word and r3."""
    lines = []
    for k in range(1, packing.rows):
        lines += [f"asrs r3, {word}, #{packing.bits * k}", "muls r3, r2", f"add {sums[k]}, r3"]
    return [*lines, f"muls {word}, r2", f"add {sums[0]}, {word}"]


def load_rows(code: Assembly, sums: list[str]) -> None:
    """Start the sums, the first of M0_SUMS, from the words at r1. It changes r2 to r5."""
    code(f"ldm r1!, {listed(sums[:2])}")
    for first in range(2, len(sums), 4):
        pairs = list(zip(sums[first:], REGISTERS[2:6], strict=False))
        code(f"ldm r1!, {listed(low for _, low in pairs)}", *(f"mov {h}, {r}" for h, r in pairs))


def store_rows(code: Assembly, packing: Packing, sums: list[str]) -> None:
    """r0 points to where they go, and r4 is the fields' offset times sum(x)."""
    code.note("Separate the rows, and store them.")
    separations = packing.separations(len(sums))
    for row, register in enumerate(sums):
        code(f"mov r2, {register}")
        for step in (step for step in separations if step.target == row):
            assert step.source is not None
            if step.source == CORRECTION:
                code("subs r2, r4")
            else:
                code(f"mov r3, {sums[step.source]}", f"lsls r3, #{step.bits}", "subs r2, r3")
        code("stm r0!, {r2}")
