"""Writes loops that only copy, clear and add up bytes, a word at a time, on any core."""

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.loops.operands import destination, is_broadcast
from implantc.firmware_gen.loops.scalar import write_elements
from implantc.firmware_gen.places import Place
from implantc.firmware_gen.schedule import Loop, Piece
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program import Operand


class _Unsuited(Exception):
    """The loop does something that has no form on whole words."""


class _WordWriter:
    def __init__(self, file: CFile, loop: Loop, layer: str) -> None:
        self.file, self.loop, self.layer = file, loop, layer
        self.names = file.local_names()
        self.setup: list[str] = []
        self.lines: list[str] = []
        self.words: dict[Operand, str] = {0: "0"}
        self.sums: dict[Operand, str] = {}  # of bytes, which are only right once clipped to 255
        self.places: list[Place] = []  # every array used, at the start of a row

    def _address(self, place: Place, row: Operand | None) -> str:
        self.places.append(place if row is None else place.moved(self.loop.size))
        if not isinstance(row, str):
            return f"&{place.moved((row or 0) * self.loop.size).at('i')}"
        start = self.names.claim(f"{row}_start", self.layer)
        self.setup.append(
            f"const int32_t {start} = {self.file.place(row).at('0')} * {self.loop.size};"
        )
        return f"&{place.at(f'{start} + i')}"

    def _declare(self, name: str, expression: str) -> str:
        self.words[name] = self.names.claim(name, self.layer)
        self.lines.append(f"const uint32_t {self.words[name]} = {expression};")
        return self.words[name]

    def _load(self, name: str, place: Place, row: Operand | None = None) -> str:
        return self._declare(name, f"load_word({self._address(place, row)})")

    def _word(self, operand: Operand) -> str:
        if operand in self.words:
            return self.words[operand]
        if operand in self.sums or is_broadcast(self.file, self.loop, operand):
            raise _Unsuited
        return self._load(str(operand), self.file.place(str(operand)))

    def add(self, instruction: ir.Instruction) -> None:
        name, row = instruction.output, None
        match instruction:
            case ir.Store(sources=(source, *rows)) | Piece(sources=(source, *rows)):
                word, row = self._word(source), next(iter(rows), None)
                self.words.pop(name, None)
            case ir.Row(matrix=matrix, sources=(index,)):
                word = self._load(name, self.file.place(matrix), index)
            case ir.Slice(sources=(str(source),), start=start):
                word = self._load(name, self.file.place(source).moved(start))
            case ir.Binary(operator=Operator.ADD) if name not in self.file.places:
                self.sums[name] = ", ".join(map(self._word, instruction.sources))
                return
            case ir.Clip(sources=(source,), low=0, high=255) if source in self.sums:
                word = self._declare(name, f"add_bytes({self.sums[source]})")
            case _:
                raise _Unsuited
        if place := destination(self.file, instruction):
            self.lines.append(f"store_word({self._address(place, row)}, {word});")


def _written(file: CFile, loop: Loop, layer: str) -> tuple[_WordWriter, int]:
    """The loop's turn, and the elements in a word: 1 if it is not of this kind."""
    writer = _WordWriter(file, loop, layer)
    try:
        for instruction in loop.body:
            writer.add(instruction)
    except _Unsuited:
        return writer, 1
    dtype, *others = {place.dtype for place in writer.places}
    return writer, 1 if others or (writer.sums and dtype != np.uint8) else 4 // dtype.itemsize


def is_on_bytes(file: CFile, loop: Loop) -> bool:
    return _written(file, loop, "")[1] == 4


def write_by_words(file: CFile, loop: Loop, layer: str) -> list[str]:
    """Return the loop in C, or nothing if it is not of this kind."""
    writer, step = _written(file, loop, layer)
    if step == 1:
        return []

    def by_elements(start: int) -> list[str]:
        return write_elements(file, loop, layer, start=start)

    # Where words must be aligned, the caller's buffers are tested, and ours are known.
    tested = {place.pointer for place in writer.places if not place.word_aligned}
    if file.tuning.features.unaligned:
        guard, tested = file.tuning.features.guard, set()
    elif all(place.aligned or not place.word_aligned for place in writer.places):
        guard = "WORD_ACCESS"
    else:
        return []
    stop = loop.size // step * step
    unrolling = file.tuning.unrolling(max(8 // len(writer.places) * 3, 1))
    lines = [*writer.setup, *unrolling, *text.counted("i", stop, writer.lines, step)]
    lines = [*text.block("", lines), *by_elements(stop)] if stop < loop.size else lines
    if tested:
        condition = " && ".join(f"is_aligned({pointer})" for pointer in sorted(tested))
        fast = text.block(f"if ({condition})", [*lines, "return;"])
        return [f"#if {guard}", *fast, "#endif", *by_elements(0)]
    return [f"#if {guard}", *lines, "#else", *by_elements(0), "#endif"]
