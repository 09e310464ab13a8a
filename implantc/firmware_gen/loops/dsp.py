"""Compiles a loop to Cortex-M4 assembly, trying several shapes and keeping the cheapest.

C compilers spill registers in these loops, and do not put loads side by side.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from implantc.firmware_gen.assembly import Assembly
from implantc.firmware_gen.loops import machine
from implantc.firmware_gen.loops.frame import Frame
from implantc.firmware_gen.loops.machine import Op, OutOfRegisters
from implantc.firmware_gen.loops.pairs import PairSelector
from implantc.firmware_gen.loops.selection import Selector
from implantc.firmware_gen.loops.shortcuts import Shortcut
from implantc.firmware_gen.loops.words import QuadSelector, is_on_bytes
from implantc.firmware_gen.schedule import Loop
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir

MOST_OPS = 200  # in one turn
# Labels. A branch for a spike, and where it rejoins, are numbered.
LOOP, SPIKE, JOIN = ".L<name>_turn", ".L<name>_spike", ".L<name>_rejoin"


@dataclass(frozen=True)
class Group:
    """The blocks for a few elements. `branch` leads to `spiking`, and otherwise `quiet` runs."""

    head: list[Op]
    branch: list[Op]
    spiking: list[Op]
    quiet: list[Op]


def _run(
    selectors: Sequence[Selector | PairSelector | QuadSelector], body: Sequence[ir.Instruction]
) -> None:
    for instruction in body:
        for selector in selectors:
            selector.add(instruction)


def _group(
    frame: Frame, selectors: Sequence[Selector | PairSelector], shortcut: Shortcut, label: int
) -> Group:
    _run(selectors, shortcut.before)
    if isinstance(selectors[0], Selector):
        branch = Op([selectors[0].test(shortcut.spike), f"bgt {SPIKE}_{label}"])
    else:
        pairs = [each for each in selectors if isinstance(each, PairSelector)]
        margins, *others = (each.margins(shortcut.spike) for each in pairs)
        for other in others:
            margins = frame.emit(f"orr {{}}, {margins}, {other}")
        signs = frame.fresh()
        branch = Op([f"ands {signs}, {margins}, #0x80008000", f"bne {SPIKE}_{label}"])
    head = frame.take()
    with frame.rarely():
        is_known = isinstance(selectors[0], Selector)
        rest = shortcut.spiking if is_known else [shortcut.spike, *shortcut.after]
        _run([selector.copy() for selector in selectors], rest)
    spiking = frame.take()
    for each in selectors:
        if isinstance(each, PairSelector):
            each.zero = signs
    _run(selectors, shortcut.quiet)
    return Group(head, [branch], spiking, frame.take())


def _groups(
    frame: Frame, count: int, lanes: int, shortcut: Shortcut | None, label: int
) -> list[Group]:
    """The work on `count` elements from i on, with `lanes` of them to a register."""
    if lanes == 4:
        whole = count // 4 * 4
        for at in (*range(0, whole, 4), *range(whole, count)):
            _run([QuadSelector(frame, at) if at < whole else Selector(frame, at)], frame.loop.body)
        return [Group(frame.take(), [], [], [])]
    selectors: list[list[Selector | PairSelector]] = []
    fours, twos = (count // 4 * 4, count // 2 * 2) if lanes == 2 else (0, 0)
    for at in range(0, fours, 4):
        selectors.append([PairSelector(frame, at + half, in_fours=True) for half in (0, 2)])
    selectors += [[PairSelector(frame, at, in_fours=False)] for at in range(fours, twos, 2)]
    selectors += [[Selector(frame, at)] for at in range(twos, count)]
    if shortcut is None:
        for some in selectors:
            _run(some, frame.loop.body)
        return [Group(frame.take(), [], [], [])]
    return [_group(frame, each, shortcut, label + k) for k, each in enumerate(selectors)]


@dataclass(frozen=True)
class Compiled:
    cost: float
    code: Assembly


def _finish(
    frame: Frame, turn: list[Group], ending: list[Op], rest: list[Group], turns: int, room: int
) -> Compiled:
    """Order the instructions, give them registers, and move the branches for spikes to the end."""
    linear, usual, rare, label = list(frame.setup), list(frame.setup), [], 0
    cycles = machine.cycles(frame.setup)
    usual += [Op([".p2align 2", f"{LOOP}:"])] if turns > 1 else []
    for groups, tail, times in ((turn, ending, turns), (rest, [], 1)):
        for group in groups:
            blocks = (group.head, group.spiking, group.quiet)
            head, spiking, quiet = (machine.scheduled(each, room) for each in blocks)
            linear += [*head, *group.branch, *spiking, *quiet]
            usual += [*head, *group.branch, *quiet]
            cycles += times * machine.cycles([*head, *group.branch, *quiet])
            label += 1
            if group.branch:
                usual.append(Op([f"{JOIN}_{label}:"]))
                rare += [Op([f"{SPIKE}_{label}:"]), *spiking, Op([f"b {JOIN}_{label}"])]
        linear += tail
        usual += tail
        cycles += times * (machine.cycles(tail) + 2 * bool(tail))
    assigned = machine.allocated(
        linear, frame.fixed, frame.lasting.values(), machine.ALLOCATION_ORDER
    )
    lines = [*machine.rendered(usual, assigned), "return", *machine.rendered(rare, assigned)]
    cycles += 2 * max(len(set(assigned.values())) - 5, 0)
    return Compiled(frame.unit.goal.cost(cycles, 3.5 * len(lines)), Assembly(lines))


def _compile(frame: Frame, step: int, lanes: int, shortcut: Shortcut | None) -> Iterator[Compiled]:
    turns, left = divmod(frame.loop.size, step)
    turn = _groups(frame, step, lanes, shortcut, 1)
    if step > 1 and sum(len(each.head) + len(each.quiet) for each in turn) > MOST_OPS:
        return
    rest = _groups(frame, left, lanes, shortcut, 1 + len(turn)) if left else []
    ending = [Op([f"add {each}, {each}, #{size * step}"]) for each, size in frame.strides.items()]
    if turns > 1:
        counter = frame.keep(
            "turns", *frame.constant_lines(turns), remark=f"turns, of {step} elements each"
        )
        ending.append(Op([f"subs {counter}, {counter}, #1", f"bne {LOOP}"]))
    found = 0
    free = len(machine.ALLOCATION_ORDER) - len(frame.lasting)
    for room in (*range(free, max(free - 4, 0), -1), 0):
        with contextlib.suppress(OutOfRegisters):
            yield _finish(frame, turn, ending if turns > 1 or left else [], rest, turns, room)
            found += 1
        if found == 2:
            return


def compile_loop(
    unit: Unit, loop: Loop, shortcut: Shortcut | None, parameters: list[str]
) -> list[str] | None:
    """Return the body of a naked function, or None where C has to do."""
    narrow = shortcut is None or all(
        unit.interval(source).within(-32768, 32767) for source in shortcut.spike.sources
    )
    options: list[Compiled] = []
    for lanes in (4,) if is_on_bytes(unit, loop) else (1, 2) if narrow else (1,):
        steps = (lanes * each for each in ((1, 2, 3, 4, 6, 8) if lanes == 4 else (1, 2, 4, 8)))
        for step in (each for each in steps if each <= loop.size):
            found: list[Compiled] = []
            hoists = len(machine.ALLOCATION_ORDER)
            # Leaving a constant out of the registers may let more loads pair.
            while hoists >= 0 and len(found) <= 2:
                frame = Frame(unit, loop, parameters, hoists)
                found += _compile(frame, step, lanes, shortcut)
                hoists -= frame.hoists + 1
            if not found:
                break
            options += found
    return min(options, key=lambda each: each.cost).code.as_function(0) if options else None
