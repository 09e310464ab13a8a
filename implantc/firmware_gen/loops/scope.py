"""What the writers of one loop share: its variables, its lines and their estimated cost."""

import re
from collections import Counter

from implantc.firmware_gen import text
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Loop, Piece, reads
from implantc.firmware_gen.unit import Unit
from implantc.ir import program as ir
from implantc.ir.program import Operand

# A result that is used once is written into its user's line, up to this many characters.
INLINE_LENGTH = 36


def grouped(expression: str) -> str:
    """Parenthesize all but a name, a number, a call or an array element."""
    outline = expression
    while outline != (outline := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", outline)):
        pass
    return f"({expression})" if " " in outline else expression


class Scope:
    """`setup` runs before the loop. Lines of a turn gather until `take` hands them over."""

    def __init__(self, unit: Unit, loop: Loop, layer: str) -> None:
        self.unit, self.loop, self.layer = unit, loop, layer
        self.names = unit.local_names()
        self.uses = Counter(reads(loop))
        self.setup: list[str] = []
        self.cost = 0.0  # instructions in the usual path through a turn
        self.copies: set[str] = set()  # the variables that hold memory's contents unchanged
        self._broadcasts: dict[str, str] = {}
        self._loads: list[str] = []
        self._work: list[str] = []
        self._written: set[str] = set()

    def take(self) -> list[str]:
        """Loads come first and together, since on the Cortex-M4 each further one takes a cycle."""
        lines, self._loads, self._work = [*self._loads, *self._work], [], []
        return lines

    def start_element(self) -> None:
        """What was written of other elements cannot make this one's loads stale."""
        self._written = set()

    def _declaration(self, name: str, expression: str, kind: str) -> tuple[str, str]:
        variable = self.names.claim(name, self.layer)
        scale = self.unit.program.scales.get(name, 1)
        note = f" /* x {text.scale_text(scale)} */" if scale != 1 else ""
        return variable, f"const {kind} {variable} = {expression};{note}"

    def declare(self, name: str, expression: str, kind: str = "int32_t") -> str:
        variable, line = self._declaration(name, expression, kind)
        self._work.append(line)
        return variable

    def result(self, name: str, expression: str, kind: str = "int32_t") -> str:
        """A variable for the expression, unless it is short, unnamed in the model and used once."""
        named = name in self.unit.program.scales or name in self.unit.places
        if self.uses[name] == 1 and not named and len(expression) <= INLINE_LENGTH:
            return expression
        return self.declare(name, expression, kind)

    def load(self, name: str, place: Place, expression: str, kind: str = "int32_t") -> str:
        variable, line = self._declaration(name, expression, kind)
        stale = place.array.startswith("state") and place.array in self._written
        (self._work if stale else self._loads).append(line)
        self.copies.add(variable)
        self.cost += 1
        return variable

    def store(self, place: Place, statement: str) -> None:
        self._written.add(place.array)
        self._work.append(statement)
        self.cost += 1

    def is_broadcast(self, operand: Operand) -> bool:
        return isinstance(operand, int) or self.unit.bounds[operand].size < self.loop.size

    def broadcast(self, operand: Operand) -> str:
        """A literal, or a variable that is loaded before the loop."""
        if isinstance(operand, int):
            return text.literal(operand)
        if operand not in self._broadcasts:
            variable, line = self._declaration(operand, self.unit.place(operand).at("0"), "int32_t")
            self._broadcasts[operand] = variable
            self.setup.append(line)
            self.copies.add(variable)
        return self._broadcasts[operand]

    def index(self, offset: int) -> str:
        return text.plus("i" if self.loop.size > 1 else "0", offset)

    def row(self, matrix: str, row: Operand, variable: str, index: str) -> tuple[Place, str]:
        """A matrix, and the index of an element in the row whose number is in `variable`."""
        place, columns = self.unit.place(matrix), self.loop.size
        if isinstance(row, int):
            return place.moved(row * columns), index
        return place, variable if columns == 1 else f"{variable} * {columns} + {index}"

    def destination(self, instruction: ir.Instruction) -> Place | None:
        """Where the result goes, for all but a Store to a row."""
        place = self.unit.places.get(instruction.output)
        if isinstance(instruction, Piece):
            return self.unit.place(instruction.output).moved(instruction.start)
        kept = isinstance(instruction, ir.Store) or (place and place.array.startswith("scratch"))
        return place if kept else None
