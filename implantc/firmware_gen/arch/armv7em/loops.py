"""Compiles a loop to Thumb-2, trying several shapes and keeping the cheapest.

C compilers spill registers in these loops, and do not put loads side by side.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from implantc.firmware_gen.arch.armv7em.pairs import PairSelector
from implantc.firmware_gen.arch.armv7em.quads import QuadSelector
from implantc.firmware_gen.arch.thumb.frame import Frame
from implantc.firmware_gen.arch.thumb.functions import ALIGN, Thumb2
from implantc.firmware_gen.arch.thumb.instructions import GENERAL
from implantc.firmware_gen.arch.thumb.selection import Selector, select
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.assembler.instructions import Instruction, asm
from implantc.firmware_gen.assembler.scheduling import (
    Bundle,
    OutOfRegisters,
    allocated,
    placed,
    scheduled,
)
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.loops.shortcuts import Shortcut
from implantc.firmware_gen.loops.words import is_on_bytes
from implantc.firmware_gen.schedule import Loop

MOST_BUNDLES = 200  # in one turn
# Labels. A branch for a spike, and where it rejoins, are numbered.
LOOP, SPIKE, JOIN = ".L<name>_turn", ".L<name>_spike", ".L<name>_rejoin"


class Group(NamedTuple):
    """The blocks for a few elements. `branch` leads to `spiking`, and otherwise `quiet` runs."""

    head: Sequence[Bundle]
    branch: Sequence[Bundle] = ()
    spiking: Sequence[Bundle] = ()
    quiet: Sequence[Bundle] = ()


class Shape(NamedTuple):
    cost: float
    lines: list[Instruction]


def _cycles(bundles: Sequence[Bundle]) -> int:
    """A load takes two cycles, or one straight after a load that it does not depend on."""
    total, loaded = 0, None
    for each in bundles:
        total += len(each.lines) + (each.is_load and (loaded is None or loaded in each.registers))
        loaded = each.result if each.is_load else None
    return total


def _group(
    frame: Frame, selectors: Sequence[Selector | PairSelector], shortcut: Shortcut, label: int
) -> Group:
    select(shortcut.before, *selectors)
    pairs = [each for each in selectors if isinstance(each, PairSelector)]
    if isinstance(selectors[0], Selector):
        test, taken = selectors[0].comparison(*shortcut.spike.sources), "bgt"
    else:
        margins, *others = (each.margins(shortcut.spike) for each in pairs)
        for other in others:
            margins = frame.emit("orr", margins, other)
        signs = frame.fresh()
        test, taken = asm("ands", signs, margins, 0x80008000), "bne"
    head = frame.take()
    with frame.rarely():
        # Of several elements, any may be the one that spikes.
        rest = [shortcut.spike, *shortcut.after] if pairs else shortcut.spiking
        select(rest, *(each.copy() for each in selectors))
    spiking = frame.take()
    for each in pairs:
        each.zero = signs
    select(shortcut.quiet, *selectors)
    return Group(head, [Bundle([test, asm(taken, f"{SPIKE}_{label}")])], spiking, frame.take())


def _groups(
    frame: Frame, count: int, lanes: int, shortcut: Shortcut | None, label: int
) -> list[Group]:
    """The work on `count` elements from i on, with `lanes` of them to a register."""
    if lanes == 4:
        whole = count // 4 * 4
        for at in (*range(0, whole, 4), *range(whole, count)):
            select(frame.loop.body, QuadSelector(frame, at) if at < whole else Selector(frame, at))
        return [Group(frame.take())]
    selectors: list[list[Selector | PairSelector]] = []
    fours, twos = (count // 4 * 4, count // 2 * 2) if lanes == 2 else (0, 0)
    for at in range(0, fours, 4):
        selectors.append([PairSelector(frame, at + half, in_fours=True) for half in (0, 2)])
    selectors += [[PairSelector(frame, at, in_fours=False)] for at in range(fours, twos, 2)]
    selectors += [[Selector(frame, at)] for at in range(twos, count)]
    if shortcut is None:
        for some in selectors:
            select(frame.loop.body, *some)
        return [Group(frame.take())]
    return [_group(frame, each, shortcut, label + k) for k, each in enumerate(selectors)]


def _finish(
    frame: Frame, turn: list[Group], ending: list[Bundle], rest: list[Group], turns: int, room: int
) -> Shape:
    """Order the instructions, give them registers, and move the branches for spikes to the end."""
    linear, usual, rare, label = list(frame.setup), list(frame.setup), [], 0
    cycles = _cycles(frame.setup)
    usual += [Bundle([ALIGN, asm(f"{LOOP}:")])] if turns > 1 else []
    for groups, tail, times in ((turn, ending, turns), (rest, [], 1)):
        for group in groups:
            blocks = (group.head, group.spiking, group.quiet)
            head, spiking, quiet = (scheduled(each, room) for each in blocks)
            linear += [*head, *group.branch, *spiking, *quiet]
            usual += [*head, *group.branch, *quiet]
            cycles += times * _cycles([*head, *group.branch, *quiet])
            label += 1
            if group.branch:
                usual.append(Bundle([asm(f"{JOIN}_{label}:")]))
                rare += [Bundle([asm(f"{SPIKE}_{label}:")]), *spiking]
                rare.append(Bundle([asm("b", f"{JOIN}_{label}")]))
        linear += tail
        usual += tail
        cycles += times * (_cycles(tail) + 2 * bool(tail))
    assigned = allocated(linear, frame.fixed, frame.lasting.values())
    lines = [*placed(usual, assigned), RETURN, *placed(rare, assigned)]
    cycles += 2 * max(len(set(assigned.values())) - 5, 0)
    return Shape(frame.file.tuning.cost(cycles, 3.5 * len(lines)), lines)


def _shapes(frame: Frame, step: int, lanes: int, shortcut: Shortcut | None) -> Iterator[Shape]:
    turns, left = divmod(frame.loop.size, step)
    turn = _groups(frame, step, lanes, shortcut, 1)
    if step > 1 and sum(len(each.head) + len(each.quiet) for each in turn) > MOST_BUNDLES:
        return
    rest = _groups(frame, left, lanes, shortcut, 1 + len(turn)) if left else []
    ending = [Bundle([asm("add", each, each, size * step)]) for each, size in frame.strides.items()]
    if turns > 1:
        counter = frame.keep("turns", f"turns_of_{step}", *frame.constant_lines(turns))
        ending.append(Bundle([asm("subs", counter, counter, 1), asm("bne", LOOP)]))
    found = 0
    free = len(GENERAL) - len(frame.lasting)
    for room in (*range(free, max(free - 4, 0), -1), 0):
        with contextlib.suppress(OutOfRegisters):
            yield _finish(frame, turn, ending if turns > 1 or left else [], rest, turns, room)
            found += 1
        if found == 2:
            return


def compile_loop(
    file: CFile, loop: Loop, shortcut: Shortcut | None, parameters: list[str]
) -> list[str] | None:
    narrow = shortcut is None or all(
        file.interval(source).within(-32768, 32767) for source in shortcut.spike.sources
    )
    options: list[Shape] = []
    for lanes in (4,) if is_on_bytes(file, loop) else (1, 2) if narrow else (1,):
        steps = (lanes * each for each in ((1, 2, 3, 4, 6, 8) if lanes == 4 else (1, 2, 4, 8)))
        for step in (each for each in steps if each <= loop.size):
            found: list[Shape] = []
            hoists = len(GENERAL)
            # Leaving a constant out of the registers may let more loads pair.
            while hoists >= 0 and len(found) <= 2:
                frame = Frame(file, loop, parameters, hoists)
                found += _shapes(frame, step, lanes, shortcut)
                hoists -= frame.hoists + 1
            if not found:
                break
            options += found
    if not options:
        return None
    code = Thumb2()
    code(*min(options, key=lambda each: each.cost).lines)
    return code.finished()
