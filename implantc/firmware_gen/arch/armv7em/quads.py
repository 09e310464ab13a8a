"""Chooses instructions for four elements of a loop that only copies and adds bytes."""

from implantc.firmware_gen.arch.thumb.frame import Frame
from implantc.firmware_gen.assembler.instructions import Virtual
from implantc.firmware_gen.loops.operands import destination, origin_of
from implantc.firmware_gen.places import Place
from implantc.ir import program as ir
from implantc.ir.program import Operand


class QuadSelector:
    def __init__(self, frame: Frame, offset: int) -> None:
        self.frame, self.file, self.offset = frame, frame.file, offset
        self.words: dict[Operand, Virtual] = {}

    def _load(self, place: Place, row: Operand = 0) -> Virtual:
        return self.frame.load("ldr", self.frame.access(place, self.offset, row))

    def _word(self, operand: Operand) -> Virtual:
        if isinstance(operand, int):
            return self.frame.constant(operand)
        return self.words.get(operand) or self._load(self.file.place(operand))

    def add(self, instruction: ir.Instruction) -> None:
        source, *rest = instruction.sources
        match instruction:
            case ir.Row() | ir.Slice():
                word = self._load(*origin_of(self.file, instruction))
            case ir.Binary():
                word = self.frame.emit("uqadd8", self._word(source), self._word(rest.pop()))
            case _:
                word = self._word(source)
        if not isinstance(instruction, ir.Store):
            self.words[instruction.output] = word
        if place := destination(self.file, instruction):
            self.frame.store(4, word, self.frame.access(place, self.offset, *rest))
