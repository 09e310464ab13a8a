"""Writes fused element-wise loops: a word, a pair of elements or one element at a time."""

from collections import Counter
from collections.abc import Sequence

from implantc.firmware_gen import text
from implantc.firmware_gen.loops.pairs import PairWriter
from implantc.firmware_gen.loops.scalar import ScalarWriter
from implantc.firmware_gen.loops.scope import Scope
from implantc.firmware_gen.loops.shortcuts import Shortcut, find_shortcut, with_leaks
from implantc.firmware_gen.loops.words import write_by_words
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir

Writer = ScalarWriter | PairWriter

# The cycles of one turn of a loop, and the bytes of an average instruction.
TURN_CYCLES, INSTRUCTION_BYTES = 6, 3.5
# Pairs are used where they need at most this share of the scalar loop's instructions.
PAIRS_WORTHWHILE = 0.85


def _run(writers: Sequence[Writer], body: Sequence[ir.Instruction]) -> None:
    for writer in writers:
        writer.scope.start_element()
        for instruction in body:
            writer.add(instruction)


def _write_turn(scope: Scope, writers: Sequence[Writer], shortcut: Shortcut | None) -> list[str]:
    """The statements of one turn. Rare spikes get a branch, so that other turns skip the reset."""
    if shortcut is None:
        _run(writers, scope.loop.body)
        return scope.take()
    _run(writers, shortcut.before)
    condition = writers[0].any_of([writer.test(shortcut.spike) for writer in writers])
    lines, cost = scope.take(), scope.cost
    _run([writer.copy() for writer in writers], [shortcut.spike, *shortcut.after])
    spiking, scope.cost = scope.take(), cost
    _run(writers, shortcut.quiet)
    branches = text.block(f"if (RARELY({condition}))", spiking)[:-1]
    return [*lines, *branches, *text.block("} else", scope.take())]


def _repeat(scope: Scope, turn: list[str], start: int, stop: int, step: int) -> list[str]:
    turns, goal = (stop - start) // step, scope.unit.goal

    def cost(times: int) -> float:
        return goal.cost(
            TURN_CYCLES * (turns // times), INSTRUCTION_BYTES * scope.cost * (times + turns % times)
        )

    # Larger bodies run out of registers and of branch range on the smallest cores.
    most = 160 if goal.has_dsp else 48
    times = min(
        (n for n in (1, 2, 3, 4, 8) if n == 1 or (n <= turns and n * scope.cost <= most)), key=cost
    )
    advance = "i++" if step == 1 else f"i += {step}"
    loop = text.block(f"for (int32_t i = {start}; i < {stop}; {advance})", turn)
    return [*scope.setup, *text.unrolling(times), *loop]


def _by_elements(
    unit: Unit, loop: Loop, layer: str, shortcut: Shortcut | None, start: int = 0
) -> tuple[list[str], float]:
    """Return the loop from element `start` on, and its instructions for each element."""
    scope = Scope(unit, loop, layer)
    turn = _write_turn(scope, [ScalarWriter(scope, 0)], shortcut)
    if start == loop.size:
        return [], scope.cost
    return _repeat(scope, turn, start, loop.size, 1), scope.cost


def _by_pairs(
    unit: Unit, loop: Loop, layer: str, shortcut: Shortcut | None
) -> tuple[list[str], float]:
    step = 4 if loop.size >= 8 and not unit.goal.small else 2
    scope, stop = Scope(unit, loop, layer), loop.size // step * step
    turn = _write_turn(scope, [PairWriter(scope, at) for at in range(0, step, 2)], shortcut)
    lines = _repeat(scope, turn, 0, stop, step)
    if rest := _by_elements(unit, loop, layer, shortcut, stop)[0]:
        lines = [*text.block("", lines), *rest]
    return lines, scope.cost / step


def write_loop(unit: Unit, loop: Loop) -> list[str]:
    """Return the statements that run the loop, or that call it."""
    loop = with_leaks(unit, loop)
    layer = Counter(each.layer for each in loop.body).most_common(1)[0][0]
    layers = ", ".join(dict.fromkeys(text.quoted(each.layer) for each in loop.body))
    if loop.size == 1:
        scope = Scope(unit, loop, layer)
        turn = _write_turn(scope, [ScalarWriter(scope, 0)], None)
        return [*text.comment(layers), *text.block("", turn)]
    shortcut = None if unit.goal.small else find_shortcut(unit, loop)
    lines, cost = _by_elements(unit, loop, layer, shortcut)
    if loop.size <= 4:
        return [*text.comment(layers), *text.block("", lines)]
    if by_words := write_by_words(
        unit, loop, lambda at: _by_elements(unit, loop, layer, None, at)[0]
    ):
        lines = by_words
    elif unit.goal.has_dsp:
        paired, paired_cost = _by_pairs(unit, loop, layer, shortcut)
        if paired_cost <= PAIRS_WORTHWHILE * cost:
            lines = ["#if ARM_DSP", *paired, "#else", *lines, "#endif"]
    return unit.stage(layer, "update", f"{layers}: {loop.size} elements.", lines)
