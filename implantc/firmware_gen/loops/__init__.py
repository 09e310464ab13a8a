"""Writes fused element-wise loops: portable C for each, and assembly for Arm cores."""

from collections import Counter

from implantc.firmware_gen import text
from implantc.firmware_gen.entries import OUTPUT
from implantc.firmware_gen.loops import dsp, thumb1
from implantc.firmware_gen.loops.operands import destination
from implantc.firmware_gen.loops.scalar import write_elements
from implantc.firmware_gen.loops.shortcuts import find_shortcut, with_gates, with_leaks
from implantc.firmware_gen.loops.words import write_by_words
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir

# A loop of at most this many elements costs less than a call, and is written in its entry point.
SHORT = 4
# A body of more instructions than this would not fit in registers, and is left to the C compiler.
LONG = 80
# More constant vectors than this would take too many registers for their pointers.
FEW_TABLES = 2


def _description(unit: Unit, loop: Loop) -> str:
    """The values that the loop leaves in memory."""
    kept = (each.output for each in loop.body if destination(unit, each))
    names = dict.fromkeys("the output" if name == OUTPUT else text.quoted(name) for name in kept)
    return f"Computes {', '.join(names)}" + f" ({loop.size} elements)" * (loop.size > 1) + "."


def _write_stage(unit: Unit, loop: Loop, layer: str, description: str) -> list[str]:
    shortcut = None if unit.goal.small else find_shortcut(unit, loop)
    lines = write_elements(unit, loop, layer, shortcut)
    parameters = unit.parameters(lines) + unit.tables_in(lines)
    compiler = unit.goal.on_arm(dsp, thumb1)
    if len(loop.body) > LONG or any(isinstance(each, ir.SquareRoot) for each in loop.body):
        compiler = None
    by_words = write_by_words(unit, loop, layer)
    if compiler is None or (by_words and compiler is thumb1):
        return unit.stage(layer, "update", description, by_words or lines)
    assembly = compiler.compile_loop(unit, loop, shortcut, parameters)
    return unit.stage(
        layer, "update", description, lines if assembly else by_words or lines, assembly
    )


def write_loop(unit: Unit, loop: Loop) -> list[str]:
    """Return the statements that run the loop, or that call it."""
    loop = with_gates(unit, with_leaks(unit, loop))
    layer = Counter(each.layer for each in loop.body).most_common(1)[0][0]
    description = _description(unit, loop)
    if loop.size <= SHORT:
        return [*text.comment(description), *text.scoped(write_elements(unit, loop, layer))]
    operands = [each.sources for each in loop.body if isinstance(each, ir.Elementwise)]
    names = dict.fromkeys(str(source) for sources in operands for source in sources)
    vectors = [n for n in names if n in unit.program.constants and unit.bounds[n].size == loop.size]
    with unit.side_by_side(vectors if len(vectors) > FEW_TABLES else [], layer):
        return _write_stage(unit, loop, layer, description)
