"""Writes a fused element-wise loop as scalar C. Every temporary is an int32_t."""

import re
from collections import Counter

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Loop, Piece, reads
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program import Operand

SYMBOLS = {
    Operator.ADD: "+",
    Operator.SUBTRACT: "-",
    Operator.MULTIPLY: "*",
    Operator.GREATER: ">",
    Operator.EQUAL: "==",
}
FUNCTIONS = {Operator.DIVIDE: "divide", Operator.MINIMUM: "smaller", Operator.MAXIMUM: "larger"}
# A result that is used once is written into its user's line, up to this many characters.
INLINE_LENGTH = 36


def grouped(expression: str) -> str:
    """Parenthesize all but a name, a number, a call or an array element."""
    outline = expression
    while outline != (outline := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", outline)):
        pass
    return f"({expression})" if " " in outline else expression


class ScalarLoop:
    """`setup` runs once and `body` once for each element `index`."""

    def __init__(self, unit: Unit, loop: Loop, index: str) -> None:
        self.unit, self.loop, self.index = unit, loop, index
        self.layer = main_layer(loop)
        self.names = unit.local_names()
        self.setup: list[str] = []
        self.body: list[str] = []
        self.values: dict[str, str] = {}  # C expressions, by the program's names
        self.loaded: set[str] = set()  # the variables that hold a plain copy of memory
        self.uses = Counter(reads(loop))

    def declare(self, lines: list[str], name: str, expression: str) -> str:
        variable = self.names.claim(name, self.layer)
        scale = self.unit.program.scales.get(name)
        note = f" /* x {text.scale_text(scale)} */" if scale and scale != 1 else ""
        lines.append(f"const int32_t {variable} = {expression};{note}")
        return variable

    def load(self, name: str, element: str, *, once: bool = False) -> str:
        variable = self.declare(self.setup if once else self.body, name, element)
        self.loaded.add(variable)
        return variable

    def value(self, operand: Operand) -> str:
        if isinstance(operand, int):
            return text.literal(operand)
        if operand not in self.values:
            once = self.unit.bounds[operand].size == 1 < self.loop.size
            element = self.unit.place(operand).at("0" if once else self.index)
            self.values[operand] = self.load(operand, element, once=once)
        return self.values[operand]

    def row(self, matrix: str, index: Operand) -> tuple[Place, str]:
        """A matrix, and the index of this element in one of its rows."""
        place, columns = self.unit.place(matrix), self.loop.size
        if isinstance(index, int):
            return place.moved(index * columns), self.index
        row = grouped(self.value(index))
        return place, row if columns == 1 else f"{row} * {columns} + {self.index}"

    def write(self, place: Place, index: str, expression: str) -> None:
        kind = text.c_type(place.dtype)
        target = place.at(index)
        if self.loop.size > 1 and (expression in self.loaded or not re.search("[a-z]", expression)):
            # A compiler would turn a plain copy or fill into a call of memcpy or memset.
            target = f"*(volatile {kind} *)&{target}"
        cast = expression if place.dtype == np.int32 else f"({kind}){grouped(expression)}"
        self.body.append(f"{target} = {cast};")

    def clip(self, clip: ir.Clip) -> str:
        source, bounds = self.value(clip.sources[0]), self.unit.interval(clip.sources[0])
        low, high = text.literal(clip.low), text.literal(clip.high)
        if bounds.within(clip.low, clip.high):
            return source
        if bounds.low >= clip.low:
            return f"smaller({source}, {high})"
        if bounds.high <= clip.high:
            return f"larger({source}, {low})"
        return f"clip({source}, {low}, {high})"

    def lookup(self, lookup: ir.Lookup) -> str:
        source, bits = self.value(lookup.sources[0]), lookup.fraction_bits
        if not bits:
            return self.unit.place(lookup.table).at(text.plus(grouped(source), -lookup.first))
        values = self.unit.program.constants[lookup.table].astype(np.int16)
        table = self.unit.table(values, lookup.table, self.unit.describe(lookup.table))
        origin, misalignment = divmod(-lookup.first, 1 << bits)
        if misalignment:
            source, origin = text.plus(grouped(source), -lookup.first), 0
        return f"interpolate({table}, {origin}, {source}, {bits})"

    def expression(self, instruction: ir.Instruction) -> str:
        match instruction:
            case ir.Clip():
                return self.clip(instruction)
            case ir.Lookup():
                return self.lookup(instruction)
        sources = [self.value(source) for source in instruction.sources]
        terms = [grouped(source) for source in sources]
        match instruction:
            case ir.Binary(operator=operator) if operator in FUNCTIONS:
                return f"{FUNCTIONS[operator]}({sources[0]}, {sources[1]})"
            case ir.Binary(operator=Operator.GREATER | Operator.EQUAL) if len(set(terms)) == 1:
                # Compilers warn of comparing a value with itself.
                return f"{terms[0]} * 0 + {int(instruction.operator is Operator.EQUAL)}"
            case ir.Binary(operator=operator):
                return f"{terms[0]} {SYMBOLS[operator]} {terms[1]}"
            case ir.Shift(bits=bits, toward_zero=True):
                return f"shift_toward_zero({sources[0]}, {bits})"
            case ir.Shift(bits=bits):
                return f"{terms[0]} >> {bits}"
            case ir.Select():
                return f"{terms[0]} != 0 ? {terms[1]} : {terms[2]}"
        assert isinstance(instruction, ir.SquareRoot)
        digits = max((self.unit.interval(instruction.sources[0]).high.bit_length() + 1) // 2, 1)
        return f"square_root({sources[0]}, {digits})"

    def element(self, instruction: ir.Row | ir.Slice | ir.Gather) -> str:
        if isinstance(instruction, ir.Row):
            place, index = self.row(instruction.matrix, instruction.sources[0])
            return place.at(index)
        source = self.unit.place(str(instruction.sources[0]))
        if isinstance(instruction, ir.Slice):
            return source.moved(instruction.start).at(self.index)
        return source.at(self.unit.place(instruction.indices).at(self.index))

    def is_inlined(self, instruction: ir.Instruction, expression: str) -> bool:
        name = instruction.output
        compares = getattr(instruction, "operator", None) in (Operator.GREATER, Operator.EQUAL)
        named = name in self.unit.program.scales or name in self.unit.places or compares
        return self.uses[name] == 1 and not named and len(expression) <= INLINE_LENGTH

    def add(self, instruction: ir.Instruction) -> None:
        name = instruction.output
        match instruction:
            case ir.Store(sources=(source, row)):
                self.write(*self.row(name, row), self.value(source))
                return
            case ir.Store(sources=(source,)):
                self.write(self.unit.place(name), self.index, self.value(source))
                self.values.pop(name, None)
                return
            case Piece(sources=(source,), start=start):
                self.write(self.unit.place(name).moved(start), self.index, self.value(source))
                return
            case ir.Row() | ir.Slice() | ir.Gather():
                self.values[name] = self.load(name, self.element(instruction))
            case _:
                expression = self.expression(instruction)
                inlined = self.is_inlined(instruction, expression)
                self.values[name] = (
                    expression if inlined else self.declare(self.body, name, expression)
                )
        if in_scratch(self.unit, name):
            self.write(self.unit.places[name], self.index, self.values[name])


def in_scratch(unit: Unit, name: str) -> bool:
    return name in unit.places and unit.places[name].array.startswith("scratch")


def main_layer(loop: Loop) -> str:
    return Counter(each.layer for each in loop.body).most_common(1)[0][0]


def write_loop(unit: Unit, loop: Loop) -> list[str]:
    """Return the statements that run the loop, or that call it."""
    writer = ScalarLoop(unit, loop, "i" if loop.size > 1 else "0")
    for instruction in loop.body:
        writer.add(instruction)
    layers = ", ".join(dict.fromkeys(text.quoted(each.layer) for each in loop.body))
    if loop.size == 1:
        return [*text.comment(layers), *text.block("", writer.body)]
    lines = [*writer.setup, *text.counted("i", loop.size, writer.body)]
    return unit.stage(writer.layer, "update", f"{layers}: {loop.size} elements.", lines)
