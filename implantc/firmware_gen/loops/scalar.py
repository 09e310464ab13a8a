"""Writes a loop as plain C, one element a turn. Every temporary is an int32_t."""

import re
from collections.abc import Sequence

from implantc.firmware_gen import text
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.loops.operands import (
    destination,
    is_broadcast,
    quotient_bits,
    saturation,
    table_of,
)
from implantc.firmware_gen.loops.shortcuts import Copy, Gate, Leak, Shortcut
from implantc.firmware_gen.places import Place
from implantc.firmware_gen.schedule import Loop, Piece
from implantc.firmware_gen.text import grouped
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
FUNCTIONS = {Operator.MINIMUM: "smaller", Operator.MAXIMUM: "larger"}
# A result that is used once is written into its user's line, up to this many characters.
INLINE_LENGTH = 36
# A loop is unrolled while its turn stays within this many instructions of the program.
UNROLLED_LENGTH = 40


def _compares(instruction: ir.Instruction) -> bool:
    operator = getattr(instruction, "operator", None)
    return isinstance(instruction, Gate) or operator in (Operator.GREATER, Operator.EQUAL)


class _Writer:
    """`setup` runs before the loop, and `lines` are those of the block being written."""

    def __init__(self, file: CFile, loop: Loop, layer: str) -> None:
        self.file, self.loop, self.layer = file, loop, layer
        self.index = "i" if loop.size > 1 else "0"
        self.names = file.local_names()
        # Compilers warn of comparing a narrow type with a number outside its range.
        self.compared = {source for each in loop.body if _compares(each) for source in each.sources}
        self.is_branching = False
        self.setup: list[str] = []
        self.lines: list[str] = []
        self.values: dict[str, str] = {}  # C expressions, by the program's names
        self.broadcasts: dict[str, str] = {}
        self.copies: set[str] = set()  # the variables that hold memory's contents unchanged

    def _is_read_once(self, name: str) -> bool:
        return len(self.loop.readers[name]) == 1

    def _declare(self, name: str, expression: str, *, once: bool = False) -> str:
        variable = self.names.claim(name, self.layer)
        scale = self.file.program.scales.get(name, 1)
        note = f" /* unit {text.scale_text(scale)} */" if scale != 1 else ""
        (self.setup if once else self.lines).append(
            f"const int32_t {variable} = {expression};{note}"
        )
        return variable

    def _load(self, name: str, element: str, *, once: bool = False) -> str:
        self.copies.add(variable := self._declare(name, element, once=once))
        return variable

    def value(self, operand: Operand) -> str:
        if isinstance(operand, int):
            return text.literal(operand)
        once = is_broadcast(self.file, self.loop, operand)
        known = self.broadcasts if once else self.values
        if operand not in known:
            element = self.file.place(operand).at("0" if once else self.index)
            # Only the state changes during a loop, so other memory can be read where it is used.
            speaks = text.identifier(operand) in element or element.startswith("scratch")
            unnamed = (
                operand not in self.file.program.scales and speaks and "state->" not in element
            )
            if (
                unnamed
                and self._is_read_once(operand)
                and not once
                and operand not in self.compared
            ):
                self.copies.add(element)
                return element
            known[operand] = self._load(operand, element, once=once)
        return known[operand]

    def _row(self, matrix: str, row: Operand) -> tuple[Place, str]:
        """A matrix, and the index of this element in one of its rows."""
        place, columns = self.file.place(matrix), self.loop.size
        if isinstance(row, int):
            return place.moved(row * columns), self.index
        number = grouped(self.value(row))
        return place, number if columns == 1 else f"{number} * {columns} + {self.index}"

    def _write(self, place: Place, index: str, expression: str) -> None:
        kind, target = text.c_type(place.dtype), place.at(index)
        plain = expression in self.copies or not re.search("[a-z]", expression)
        if plain and self.loop.size > 1 and not self.is_branching:
            # A compiler would turn a plain copy or fill into a call of memcpy or memset.
            target = f"*(volatile {kind} *)&{target}"
        self.lines.append(f"{target} = {text.narrowed(expression, place.dtype)};")

    def _clip(self, clip: ir.Clip) -> str:
        source, bounds = self.value(clip.sources[0]), self.file.interval(clip.sources[0])
        low, high = text.literal(clip.low), text.literal(clip.high)
        if bounds.within(clip.low, clip.high):
            return source
        if clip.low == 0 and bounds.high <= clip.high:
            return f"rectify({source})"
        two_sided = bounds.low < clip.low and bounds.high > clip.high
        if (width := saturation(clip.low, clip.high)) and (
            two_sided or self.file.tuning.features.saturates
        ):
            return f"{'SATURATE' if width[0] else 'SATURATE_UNSIGNED'}({source}, {width[1]})"
        if two_sided:
            return f"clip({source}, {low}, {high})"
        return f"larger({source}, {low})" if bounds.low < clip.low else f"smaller({source}, {high})"

    def _lookup(self, lookup: ir.Lookup) -> str:
        table, position = table_of(self.file, lookup), self.value(lookup.sources[0])
        position = text.plus(grouped(position), table.bias) if table.bias else position
        if not lookup.fraction_bits:
            return table.origin.at(grouped(position) if table.origin.offset else position)
        function = "interpolate_rises" if table.has_rises else "interpolate"
        return f"{function}({table.origin.pointer}, {position}, {lookup.fraction_bits})"

    def expression(self, instruction: ir.Instruction) -> str:
        match instruction:
            case ir.Clip():
                return self._clip(instruction)
            case ir.Lookup():
                return self._lookup(instruction)
        sources = [self.value(source) for source in instruction.sources]
        terms = [grouped(source) for source in sources]
        match instruction:
            case Copy():
                return sources[0]
            case Leak():
                return f"leak({sources[0]}, {sources[1]})"
            case Gate(opens=opens):
                above, otherwise = (terms[2], 0) if opens else (0, terms[2])
                return f"{terms[0]} > {terms[1]} ? {above} : {otherwise}"
            case ir.Binary(operator=Operator.DIVIDE):
                bits = quotient_bits(self.file, self.loop, instruction.output)
                return f"divide({sources[0]}, {sources[1]}, {bits})"
            case ir.Binary(operator=operator) if operator in FUNCTIONS:
                return f"{FUNCTIONS[operator]}({sources[0]}, {sources[1]})"
            case ir.Binary(operator=Operator.GREATER | Operator.EQUAL) if len(set(terms)) == 1:
                # Compilers warn of comparing a value with itself.
                return f"{terms[0]} * 0 + {int(instruction.operator is Operator.EQUAL)}"
            case ir.Binary(operator=Operator.ADD, sources=(_, int(n))) if ir.INT32_MIN < n < 0:
                return text.plus(terms[0], n)
            case ir.Binary(operator=Operator.SUBTRACT, sources=(0, str())):
                return f"-{terms[1]}" if terms[1][0] != "-" else f"-({terms[1]})"
            case ir.Binary(operator=operator):
                return f"{terms[0]} {SYMBOLS[operator]} {terms[1]}"
            case ir.Shift(bits=bits, toward_zero=True):
                return f"shift_toward_zero({sources[0]}, {bits})"
            case ir.Shift(bits=bits):
                return f"{terms[0]} >> {bits}"
            case ir.Select():
                return f"{terms[0]} != 0 ? {terms[1]} : {terms[2]}"
        assert isinstance(instruction, ir.SquareRoot)
        digits = max((self.file.interval(instruction.sources[0]).high.bit_length() + 1) // 2, 1)
        return f"square_root({sources[0]}, {digits})"

    def _compute(self, instruction: ir.Instruction) -> str:
        """A variable for the result, unless it is short, unnamed in the model and used once."""
        name, expression = instruction.output, self.expression(instruction)
        named = (
            name in self.file.program.scales or name in self.file.places or _compares(instruction)
        )
        short = self._is_read_once(name) and not named and len(expression) <= INLINE_LENGTH
        return (
            expression
            if short or re.fullmatch(r"\w+", expression)
            else self._declare(name, expression)
        )

    def _element(self, instruction: ir.Row | ir.Slice | ir.Gather) -> str:
        if isinstance(instruction, ir.Row):
            place, index = self._row(instruction.matrix, instruction.sources[0])
            return place.at(index)
        source = self.file.place(str(instruction.sources[0]))
        if isinstance(instruction, ir.Slice):
            return source.moved(instruction.start).at(self.index)
        return source.at(self.file.place(instruction.indices).at(self.index))

    def _add(self, instruction: ir.Instruction) -> None:
        name = instruction.output
        match instruction:
            case ir.Store(sources=(source, row)):
                self._write(*self._row(name, row), self.value(source))
                return
            case ir.Store(sources=(source,)) | Piece(sources=(source,)):
                result = self.value(source)
                self.values.pop(name, None)
            case ir.Row() | ir.Slice() | ir.Gather():
                result = self.values[name] = self._load(name, self._element(instruction))
            case _:
                result = self.values[name] = self._compute(instruction)
        if place := destination(self.file, instruction):
            self._write(place, self.index, result)

    def run(self, body: Sequence[ir.Instruction]) -> list[str]:
        for instruction in body:
            self._add(instruction)
        lines, self.lines = self.lines, []
        return lines

    def run_with(self, shortcut: Shortcut) -> list[str]:
        """Rare spikes get a branch, so that other turns skip the reset."""
        head = self.run(shortcut.before)
        condition = self.expression(shortcut.spike)
        head += self.run([])
        known, self.is_branching = dict(self.values), True
        spiking = self.run(shortcut.spiking)
        self.values = known
        return [*head, *text.either(f"RARELY({condition})", spiking, self.run(shortcut.quiet))]


def write_elements(
    file: CFile, loop: Loop, layer: str, shortcut: Shortcut | None = None, start: int = 0
) -> list[str]:
    """The loop over the elements from `start` on."""
    writer = _Writer(file, loop, layer)
    turn = writer.run_with(shortcut) if shortcut else writer.run(loop.body)
    if loop.size == 1:
        return turn
    count = loop.size - start
    times = count if count <= 4 else min(UNROLLED_LENGTH // len(loop.body), 4)
    unrolling = file.tuning.unrolling(times)
    return [*writer.setup, *unrolling, *text.counted("i", loop.size, turn, start=start)]
