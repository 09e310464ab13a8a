"""Writes the work on one element as plain C. Every temporary is an int32_t."""

import copy
import re
from collections.abc import Callable, Sequence

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.packing import words_of
from implantc.firmware_gen.loops.scope import Scope, grouped
from implantc.firmware_gen.loops.shortcuts import Copy, Leak
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Piece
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
# Cortex-M4 instructions for what takes more than one, by how its C starts or what it holds.
COSTS = {"interpolate": 8, "clip(": 5, "smaller(": 3, "larger(": 3, "shift_toward": 3, "leak(": 2}
COSTS |= {"divide(": 7, "square_root(": 90, " > ": 3, " == ": 3, " ? ": 3}


def saturation(low: int, high: int) -> tuple[bool, int] | None:
    """(signed, bits) if the range is just that of an integer type of some width."""
    if high > 0 and (high + 1).bit_count() == 1 and low in (0, -high - 1):
        return low < 0, high.bit_length() + (low < 0)
    return None


class ScalarWriter:
    """`offset` is the element's distance from i. `unpacked` finds values kept in pairs."""

    def __init__(
        self, scope: Scope, offset: int, unpacked: Callable[[str], str | None] = lambda _: None
    ) -> None:
        self.scope, self.unit, self.unpacked = scope, scope.unit, unpacked
        self.index = scope.index(offset)
        self.values: dict[str, str] = {}  # C expressions, by the program's names

    def copy(self) -> "ScalarWriter":
        other = copy.copy(self)
        other.values = dict(self.values)
        return other

    def value(self, operand: Operand) -> str:
        if isinstance(operand, int) or self.scope.is_broadcast(operand):
            return self.scope.broadcast(operand)
        if operand not in self.values:
            if half := self.unpacked(operand):
                self.values[operand] = half
            else:
                place = self.unit.place(operand)
                self.values[operand] = self.scope.load(operand, place, place.at(self.index))
        return self.values[operand]

    def row(self, matrix: str, row: Operand) -> tuple[Place, str]:
        return self.scope.row(matrix, row, grouped(self.value(row)), self.index)

    def test(self, spike: ir.Binary) -> str:
        left, right = (grouped(self.value(source)) for source in spike.sources)
        self.scope.cost += 2
        return f"{left} > {right}"

    def any_of(self, tests: Sequence[str]) -> str:
        return " || ".join(tests)

    def write(self, place: Place, index: str, expression: str) -> None:
        kind, target = text.c_type(place.dtype), place.at(index)
        plain = expression in self.scope.copies or not re.search("[a-z]", expression)
        if plain and self.scope.loop.size > 1:
            # A compiler would turn a plain copy or fill into a call of memcpy or memset.
            target = f"*(volatile {kind} *)&{target}"
        cast = expression if place.dtype == np.int32 else f"({kind}){grouped(expression)}"
        self.scope.store(place, f"{target} = {cast};")

    def _clip(self, clip: ir.Clip) -> str:
        source, bounds = self.value(clip.sources[0]), self.unit.interval(clip.sources[0])
        low, high = text.literal(clip.low), text.literal(clip.high)
        if bounds.within(clip.low, clip.high):
            return source
        if clip.low == 0 and bounds.high <= clip.high:
            return f"rectify({source})"
        two_sided = bounds.low < clip.low and bounds.high > clip.high
        if (width := saturation(clip.low, clip.high)) and (two_sided or self.unit.goal.has_dsp):
            return f"{'SATURATE' if width[0] else 'SATURATE_UNSIGNED'}({source}, {width[1]})"
        if two_sided:
            return f"clip({source}, {low}, {high})"
        return f"larger({source}, {low})" if bounds.low < clip.low else f"smaller({source}, {high})"

    def _lookup(self, lookup: ir.Lookup) -> str:
        unit, bits = self.unit, lookup.fraction_bits
        source, description = self.value(lookup.sources[0]), unit.describe(lookup.table)
        if not bits:
            table = unit.place(lookup.table)
            if 0 < -lookup.first < unit.bounds[lookup.table].size:
                return f"({table.moved(-lookup.first).pointer})[{source}]"
            return table.at(text.plus(grouped(source), -lookup.first))
        values = unit.program.constants[lookup.table]
        origin, misalignment = divmod(-lookup.first, 1 << bits)
        if misalignment or not 0 <= origin < len(values):
            source, origin = text.plus(grouped(source), -lookup.first), 0
        rises = np.diff(values)
        if unit.goal.has_dsp and not unit.goal.small and np.abs(rises).max() < 2**15:
            words = words_of(np.stack([rises, values[:-1]], axis=1), 16)
            note = f"{description}: each value, above the rise to the next."
            table_name = unit.table(words, lookup.table, note)
            return f"interpolate_rises(&{table_name}[{origin}], {source}, {bits})"
        table_name = unit.table(values.astype(np.int16), lookup.table, description)
        return f"interpolate(&{table_name}[{origin}], {source}, {bits})"

    def _expression(self, instruction: ir.Instruction) -> str:
        match instruction:
            case ir.Clip():
                return self._clip(instruction)
            case ir.Lookup():
                return self._lookup(instruction)
        sources = [self.value(source) for source in instruction.sources]
        terms = [grouped(source) for source in sources]
        match instruction:
            case Leak():
                return f"leak({sources[0]}, {sources[1]})"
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

    def _compute(self, instruction: ir.Instruction) -> str:
        name, scope = instruction.output, self.scope
        expression = self._expression(instruction)
        outline = expression
        for source in instruction.sources:
            outline = outline.replace(self.value(source), "", 1)
        # A shift is part of the instruction that uses its result.
        plain = 0 if isinstance(instruction, ir.Shift) else 1
        scope.cost += next((cost for part, cost in COSTS.items() if part in outline), plain)
        compares = " > " in outline or " == " in outline
        return scope.declare(name, expression) if compares else scope.result(name, expression)

    def element(self, instruction: ir.Row | ir.Slice | ir.Gather) -> tuple[Place, str]:
        if isinstance(instruction, ir.Row):
            return self.row(instruction.matrix, instruction.sources[0])
        source = self.unit.place(str(instruction.sources[0]))
        if isinstance(instruction, ir.Slice):
            return source.moved(instruction.start), self.index
        return source, self.unit.place(instruction.indices).at(self.index)

    def add(self, instruction: ir.Instruction) -> None:
        name, destination = instruction.output, self.scope.destination(instruction)
        match instruction:
            case ir.Store(sources=(source, row)):
                self.write(*self.row(name, row), self.value(source))
                return
            case ir.Store(sources=(source,)) | Piece(sources=(source,)):
                result = self.value(source)
                self.values.pop(name, None)
            case Copy(sources=(source,)):
                result = self.values[name] = self.value(source)
            case ir.Row() | ir.Slice() | ir.Gather():
                place, index = self.element(instruction)
                # In a loop of one element, the row's number may have been computed just above.
                load = self.scope.load if self.scope.loop.size > 1 else self._load_in_order
                result = self.values[name] = load(name, place, place.at(index))
            case _:
                result = self.values[name] = self._compute(instruction)
        if destination:
            self.write(destination, self.index, result)

    def _load_in_order(self, name: str, _: Place, element: str) -> str:
        return self.scope.declare(name, element)
