"""Writes fused element-wise loops: portable C for each, and assembly for the Cortex-M4."""

from collections import Counter

from implantc.firmware_gen import text
from implantc.firmware_gen.loops.dsp import compile_loop
from implantc.firmware_gen.loops.scalar import write_elements
from implantc.firmware_gen.loops.shortcuts import find_shortcut, with_leaks
from implantc.firmware_gen.loops.words import write_by_words
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit

# A loop of at most this many elements costs less than a call, and is written in its entry point.
SHORT = 4


def write_loop(unit: Unit, loop: Loop) -> list[str]:
    """Return the statements that run the loop, or that call it."""
    loop = with_leaks(unit, loop)
    layer = Counter(each.layer for each in loop.body).most_common(1)[0][0]
    layers = ", ".join(dict.fromkeys(text.quoted(each.layer) for each in loop.body))
    if loop.size <= SHORT:
        return [*text.comment(layers), *text.block("", write_elements(unit, loop, layer))]
    description = f"{layers}: {loop.size} elements."
    if lines := write_by_words(unit, loop, layer):
        return unit.stage(layer, "update", description, lines)
    shortcut = None if unit.goal.small else find_shortcut(unit, loop)
    lines = write_elements(unit, loop, layer, shortcut)
    parameters = unit.parameters(lines) + unit.tables_in(lines)
    assembly = compile_loop(unit, loop, shortcut, parameters) if unit.goal.has_dsp else None
    return unit.stage(layer, "update", description, lines, assembly)
