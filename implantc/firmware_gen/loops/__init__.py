"""Writes fused element-wise loops: portable C for each, and assembly where the core has it."""

from collections import Counter
from collections.abc import Callable

from implantc.firmware_gen import text
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.entries import OUTPUT
from implantc.firmware_gen.loops.operands import destination
from implantc.firmware_gen.loops.scalar import write_elements
from implantc.firmware_gen.loops.shortcuts import (
    Shortcut,
    find_shortcut,
    with_blends,
    with_gates,
    with_leaks,
)
from implantc.firmware_gen.loops.words import write_by_words
from implantc.firmware_gen.schedule import Loop
from implantc.ir import program as ir

# A loop of at most this many elements costs less than a call, and is written in its entry point.
SHORT = 4
# A body of more instructions than this would not fit in registers, and is left to the C compiler.
LONG = 80
# More constant vectors than this would take too many registers for their pointers.
FEW_TABLES = 2

# Given the names of a function's parameters too, it returns the function's assembly, or None.
LoopCompiler = Callable[[CFile, Loop, Shortcut | None, list[str]], list[str] | None]


def _description(file: CFile, loop: Loop) -> str:
    """The values that the loop leaves in memory."""
    kept = (each.output for each in loop.body if destination(file, each))
    names = dict.fromkeys("the output" if name == OUTPUT else text.quoted(name) for name in kept)
    return f"Computes {', '.join(names)}" + f" ({loop.size} elements)" * (loop.size > 1) + "."


def _write_stage(
    file: CFile, loop: Loop, layer: str, description: str, compiler: LoopCompiler
) -> list[str]:
    shortcut = None if file.tuning.small else find_shortcut(file, loop)
    lines = write_elements(file, loop, layer, shortcut)
    parameters = file.parameters(lines) + file.tables_in(lines)
    suits = len(loop.body) <= LONG and not any(isinstance(e, ir.SquareRoot) for e in loop.body)
    if (
        suits
        and not file.tuning.seldom
        and (assembly := compiler(file, loop, shortcut, parameters))
    ):
        return file.stage(layer, "update", description, lines, assembly)
    return file.stage(layer, "update", description, write_by_words(file, loop, layer) or lines)


def write_loop(file: CFile, loop: Loop, compiler: LoopCompiler) -> list[str]:
    """Return the statements that run the loop, or that call it."""
    loop = with_gates(file, with_leaks(file, with_blends(file, loop)))
    layer = Counter(each.layer for each in loop.body).most_common(1)[0][0]
    description = _description(file, loop)
    if loop.size <= SHORT:
        return [*text.comment(description), *text.scoped(write_elements(file, loop, layer))]
    operands = [each.sources for each in loop.body if isinstance(each, ir.Elementwise)]
    names = dict.fromkeys(str(source) for sources in operands for source in sources)
    vectors = [n for n in names if n in file.program.constants and file.bounds[n].size == loop.size]
    vectors = [name for name in vectors if name not in file.program.parameters]
    crowded = len(vectors) > FEW_TABLES and not file.tuning.seldom
    with file.side_by_side(vectors if crowded else [], layer):
        return _write_stage(file, loop, layer, description, compiler)
