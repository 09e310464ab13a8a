"""Writes loops that only copy, clear and add up bytes, a word at a time, on any core."""

from collections.abc import Callable

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.loops.scope import Scope
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Loop, Piece
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program import Operand


class _Unsuited(Exception):
    """The loop does something that has no form on whole words."""


class _WordWriter:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.unit = scope, scope.unit
        self.words: dict[Operand, str] = {0: "0"}
        self.sums: dict[Operand, str] = {}  # of bytes, which are only right once clipped to 255
        self.places: list[Place] = []

    def _address(self, place: Place, row: Operand | None = None) -> str:
        self.places.append(place if row is None else place.moved(self.scope.loop.size))
        if row is None:
            return f"&{place.at('i')}"
        return f"&{place.at(f'{self.scope.broadcast(row)} * {self.scope.loop.size} + i')}"

    def _load(self, name: str, place: Place, row: Operand | None = None) -> str:
        return self.scope.load(name, place, f"load_word({self._address(place, row)})", "uint32_t")

    def _word(self, operand: Operand) -> str:
        if operand not in self.words:
            if isinstance(operand, int) or operand in self.sums or self.scope.is_broadcast(operand):
                raise _Unsuited
            self.words[operand] = self._load(operand, self.unit.place(operand))
        return self.words[operand]

    def add(self, instruction: ir.Instruction) -> None:
        name, place = instruction.output, self.scope.destination(instruction)
        row = None
        match instruction:
            case ir.Store(sources=(source, *rows)) | Piece(sources=(source, *rows)):
                word, row = self._word(source), next(iter(rows), None)
                self.words.pop(name, None)
            case ir.Row(matrix=matrix, sources=(index,)):
                word = self.words[name] = self._load(name, self.unit.place(matrix), index)
            case ir.Slice(sources=(str(source),), start=start):
                word = self.words[name] = self._load(name, self.unit.place(source).moved(start))
            case ir.Binary(operator=Operator.ADD) if name not in self.unit.places:
                self.sums[name] = ", ".join(map(self._word, instruction.sources))
                return
            case ir.Clip(sources=(source,), low=0, high=255) if source in self.sums:
                added = f"add_bytes({self.sums[source]})"
                word = self.words[name] = self.scope.declare(name, added, "uint32_t")
            case _:
                raise _Unsuited
        if place:
            self.scope.store(place, f"store_word({self._address(place, row)}, {word});")


def write_by_words(unit: Unit, loop: Loop, by_elements: Callable[[int], list[str]]) -> list[str]:
    """Return the loop, or nothing if it is not of this kind. `by_elements` writes its end."""
    scope = Scope(unit, loop, loop.body[0].layer)
    writer = _WordWriter(scope)
    try:
        for instruction in loop.body:
            writer.add(instruction)
    except _Unsuited:
        return []
    types = {place.dtype for place in writer.places}
    step = 4 // min(dtype.itemsize for dtype in types)
    if len(types) > 1 or step == 1 or (writer.sums and types != {np.dtype(np.uint8)}):
        return []
    # Where words must be aligned, the caller's buffers are tested, and ours are known.
    tested = {place.pointer for place in writer.places if not place.word_aligned}
    if unit.goal.has_dsp:
        guard, tested = "ARM_DSP", set()
    elif all(place.aligned or not place.word_aligned for place in writer.places):
        guard = "WORD_ACCESS"
    else:
        return []
    stop = loop.size // step * step
    unrolling = text.unrolling(1 if unit.goal.small else 4)
    lines = [*scope.setup, *unrolling, *text.counted("i", stop, scope.take(), step)]
    lines = [*text.block("", lines), *by_elements(stop)] if stop < loop.size else lines
    if tested:
        condition = " && ".join(f"is_aligned({pointer})" for pointer in sorted(tested))
        fast = text.block(f"if ({condition})", [*lines, "return;"])
        return [f"#if {guard}", *fast, "#endif", *by_elements(0)]
    return [f"#if {guard}", *lines, "#else", *by_elements(0), "#endif"]
