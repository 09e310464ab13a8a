"""Sets assembly out as the statements of a naked C function, for people to read."""

import re

from implantc.firmware_gen import text

REMARK = " // "  # starts a comment, on a line of its own or after an instruction
# C99 compilers need only accept string literals of 4,095 characters.
MOST_CHARACTERS = 3000
NUMBER = re.compile(r"(?<=#)\d+\b")
FEWEST_COPIES, SHORTEST_COPY, LONGEST_COPY = 3, 3, 40


def _progression(copies: list[list[str]]) -> list[str] | None:
    """One copy in terms of \\k, if each of its numbers changes evenly from copy to copy."""
    numbers = [[int(n) for line in copy for n in NUMBER.findall(line)] for copy in copies]
    steps = [second - first for first, second in zip(*numbers[:2], strict=True)]
    if any(
        each != [n + k * s for n, s in zip(numbers[0], steps, strict=True)]
        for k, each in enumerate(numbers)
    ):
        return None
    remaining = iter(steps)

    def in_terms_of_k(number: re.Match[str]) -> str:
        step = next(remaining)
        return f"{number[0]} + {step} * \\\\k".removeprefix("0 + ") if step else number[0]

    return [NUMBER.sub(in_terms_of_k, line) for line in copies[0]]


def _rolled(lines: list[str]) -> list[str]:
    """Write code that was unrolled once, for the assembler to repeat."""
    shapes, result, start = [NUMBER.sub("", line) for line in lines], [], 0
    while start < len(lines):
        block, taken = [lines[start]], 1
        for length in range(SHORTEST_COPY, LONGEST_COPY):
            shape, copies = shapes[start : start + length], [lines[start : start + length]]
            while (
                len(shape) == length
                and shapes[(at := start + len(copies) * length) : at + length] == shape
            ):
                if _progression([*copies, lines[at : at + length]]) is None:
                    break
                copies.append(lines[at : at + length])
            if len(copies) >= FEWEST_COPIES and len(copies) * length > max(taken, 15):
                counts = ", ".join(map(str, range(len(copies))))
                block = [f".irp k, {counts}", *(_progression(copies) or []), ".endr"]
                taken = len(copies) * length
        result += block
        start += taken
    return result


def _set_out(line: str) -> list[str]:
    instruction, _, remark = line.partition(REMARK)
    if not instruction:
        return text.comment(remark, text.WIDTH - 2 * len(text.INDENT))
    mnemonic, _, operands = instruction.partition(" ")
    columns = instruction if mnemonic.endswith(":") else f"    {mnemonic:<7} {operands}".rstrip()
    literal = f'"{columns}\\n"'
    return [f"{literal:<48} /* {remark} */" if remark else literal]


def inline_assembly(lines: list[str]) -> list[str]:
    """A statement is split only before a load or a store, outside any IT block or repetition."""
    statements: list[list[str]] = [[]]
    size, is_repeating, previous = 0, False, ""
    for line in _rolled(lines):
        starts_afresh = line.startswith((".irp", "ldr ", "str ", "mov ")) and not previous.endswith(
            ":"
        )
        if size > MOST_CHARACTERS and starts_afresh and not is_repeating:
            statements.append([])
            size = 0
        statements[-1] += _set_out(line)
        size += len(line.partition(REMARK)[0].replace("<name>", 50 * "_")) + 12
        is_repeating, previous = line.startswith(".irp") or (is_repeating and line != ".endr"), line
    opening = ("__asm__(", text.INDENT + '"    .syntax unified\\n"')
    return [line for each in statements for line in (*opening, *text.indented(each), ");")]
