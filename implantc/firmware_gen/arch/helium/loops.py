"""Compiles a loop to Helium, in the narrowest lanes that are exact.

A turn takes a few vectors, so that one's instructions can fill the other's waits. What is left
goes through a loop of single vectors, whose last is cut short by the core.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from implantc.firmware_gen.arch import armv7em
from implantc.firmware_gen.arch.helium.frame import VectorFrame
from implantc.firmware_gen.arch.helium.function import (
    UNSAVED,
    VECTOR_BITS,
    VECTORS,
    Helium,
    saving_cycles,
)
from implantc.firmware_gen.arch.helium.pipes import is_vector, overlapped
from implantc.firmware_gen.arch.helium.selection import Selector, Unsuited
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.assembler.scheduling import Bundle, OutOfRegisters, allocated, placed
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.loops.shortcuts import Shortcut
from implantc.firmware_gen.schedule import Loop

MOST_BUNDLES = 100  # in a turn of several vectors
LOOP_CYCLES = 5  # to enter and leave one


class Shape(NamedTuple):
    cost: float
    code: Helium
    widens: bool  # whether some of its work is in wider lanes, so that those may do better


def _turn(frame: VectorFrame, vectors: int) -> list[Bundle]:
    for index in range(vectors):
        selector = Selector(frame, index * frame.lanes, frame.lane_bits)
        for instruction in frame.loop.body:
            selector.add(instruction)
    return frame.take()


def _finish(
    frame: VectorFrame, turn: Sequence[Bundle], single: Sequence[Bundle], room: int
) -> Shape:
    turns, left = divmod(frame.loop.size, frame.step) if turn else (0, frame.loop.size)
    room -= sum(map(is_vector, frame.lasting.values()))
    (turn, turn_cycles), (single, cycles) = overlapped(turn, room), overlapped(single, room)
    turn, single = frame.advancing(turn, frame.step), frame.advancing(single, frame.lanes)
    setup = [*frame.pointers, *frame.setup]
    assigned = allocated([*setup, *turn, *single], frame.fixed, frame.lasting.values())
    code = Helium()
    code(*placed(setup, assigned))
    if turns:
        with code.counted("turn", turns):
            code(*placed(turn, assigned))
    if left:
        with code.over_elements("vector", left, frame.lane_bits):
            code(*placed(single, assigned))
    code(RETURN)
    used = set(assigned.values())
    vectors = len(used.intersection(VECTORS))
    cycles = cycles * -(-left // frame.lanes) + turns * turn_cycles + len(setup)
    cycles += LOOP_CYCLES * ((turns > 1) + (left not in (0, frame.lanes)))
    cycles += saving_cycles(vectors) + 2 * max(len(used) - vectors - 5, 0)
    return Shape(frame.file.tuning.cost(cycles, 4 * len(code.lines)), code, frame.widens)


def _shapes(new_frame: Callable[[int], VectorFrame], vectors: int) -> Iterator[Shape]:
    """Constants leave their registers only as far as they must."""
    hoists, vector_hoists, is_crowded = len(VectorFrame.registers), len(VECTORS), False
    while hoists >= 0:
        frame = new_frame(hoists)
        frame.vector_hoists, frame.is_crowded = vector_hoists, is_crowded
        turn = _turn(frame, vectors) if vectors > 1 else []
        if len(turn) > MOST_BUNDLES:
            return
        single = _turn(frame, 1) if not turn or frame.loop.size % frame.step else []
        found = []
        for room in (len(VECTORS), UNSAVED + 2, UNSAVED):
            with contextlib.suppress(OutOfRegisters):
                found.append(_finish(frame, turn, single, room))
            if not found:
                break
        yield from found
        hoisted = vector_hoists - frame.vector_hoists
        if found and not hoisted:
            return
        if not (found or is_crowded):
            is_crowded = True
        elif hoisted:
            vector_hoists = hoisted // 2
        else:
            hoists -= frame.hoists + 1


def _options(file: CFile, loop: Loop, parameters: list[str], lane_bits: int) -> Iterator[Shape]:
    lanes = VECTOR_BITS // lane_bits
    for vectors in (each for each in (1, 2, 3, 4) if each == 1 or each * lanes <= loop.size):

        def new_frame(hoists: int, step: int = vectors * lanes) -> VectorFrame:
            return VectorFrame(file, loop, parameters, hoists, lane_bits, step)

        yield from _shapes(new_frame, vectors)


def compile_loop(
    file: CFile, loop: Loop, shortcut: Shortcut | None, parameters: list[str]
) -> list[str] | None:
    """A loop that divides, or that needs too many registers, is left to the scalar compiler."""
    options: list[Shape] = []
    for lane_bits in (8, 16, 32):
        with contextlib.suppress(Unsuited):
            options += list(_options(file, loop, parameters, lane_bits))
        if options and not options[0].widens:
            break
    if options:
        return min(options, key=lambda each: each.cost).code.finished()
    return armv7em.compile_loop(file, loop, shortcut, parameters)
