"""Chooses Cortex-M4 instructions for the work on one element.

A result that is read once stays a sum of terms until then, so that shifts become operands,
products become MLA, and constants are added once. Sums may be reordered freely modulo 2^32.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from implantc.firmware_gen.kernels.assembly import add
from implantc.firmware_gen.loops.frame import LOADS, STORES, Frame
from implantc.firmware_gen.loops.machine import is_immediate
from implantc.firmware_gen.loops.operands import destination, is_broadcast, saturation, table_of
from implantc.firmware_gen.loops.shortcuts import Copy, Leak
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Piece
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program import Operand


@dataclass(frozen=True)
class Term:
    register: str
    shift: str = ""  # such as ", asr #3"
    factor: str = ""  # a second register
    negative: bool = False


@dataclass(frozen=True)
class Sum:
    terms: tuple[Term, ...] = ()
    constant: int = 0

    @classmethod
    def of(cls, register: str, shift: str = "", factor: str = "") -> "Sum":
        return cls((Term(register, shift, factor),))

    def plus(self, other: "Sum", *, negated: bool = False) -> "Sum":
        terms = tuple(replace(each, negative=each.negative != negated) for each in other.terms)
        return Sum(self.terms + terms, self.constant + (-1 if negated else 1) * other.constant)


class Selector:
    """`offset` is the element's distance from i. `unpacked` finds values that are kept in pairs."""

    def __init__(self, frame: Frame, offset: int) -> None:
        self.frame, self.unit, self.offset = frame, frame.unit, offset
        self.emit = frame.emit
        self.values: dict[str, Sum] = {}
        self.unpacked: Callable[[str], Sum | None] = lambda _: None

    def copy(self) -> "Selector":
        other = copy.copy(self)
        other.values = dict(self.values)
        return other

    def _load(self, place: Place, row: Operand = 0) -> Sum:
        address, element = self.frame.address(place, self.offset, row)
        return Sum.of(self.emit(f"{LOADS[place.dtype.name]} {{}}, {address}", element=element))

    def value(self, operand: Operand) -> Sum:
        if isinstance(operand, int):
            return Sum(constant=operand)
        if is_broadcast(self.unit, self.frame.loop, operand):
            return Sum.of(self.frame.broadcast(operand))
        if operand not in self.values:
            self.values[operand] = self.unpacked(operand) or self._load(self.unit.place(operand))
        return self.values[operand]

    def evaluated(self, value: Sum) -> str:
        terms = sorted(value.terms, key=lambda t: (t.negative, bool(t.factor), bool(t.shift)))
        constant = (value.constant + 2**31) % 2**32 - 2**31
        plain = bool(terms) and terms[0] == Term(terms[0].register)
        if plain:
            total = terms.pop(0).register
        elif constant or not terms or terms[0].negative:
            total, constant = self.frame.constant(constant), 0
        elif (first := terms.pop(0)).factor:
            total = self.emit(f"mul {{}}, {first.register}, {first.factor}")
        else:
            kind, amount = first.shift[2:].split()
            total = self.emit(f"{kind} {{}}, {first.register}, {amount}")
        for term in terms:
            if term.factor:
                mnemonic = "mls" if term.negative else "mla"
                total = self.emit(f"{mnemonic} {{}}, {term.register}, {term.factor}, {total}")
            else:
                mnemonic = "sub" if term.negative else "add"
                total = self.emit(f"{mnemonic} {{}}, {total}, {term.register}{term.shift}")
        if len(steps := add("{}", total, constant)) > 1:
            return self.emit(f"add {{}}, {total}, {self.frame.constant(constant)}")
        return self.emit(*steps) if constant else total

    def register(self, operand: Operand) -> str:
        result = self.evaluated(self.value(operand))
        if operand in self.values:
            self.values[str(operand)] = Sum.of(result)
        return result

    def _flexible(self, operand: Operand) -> str:
        """The last operand of a compare or a move."""
        small = isinstance(operand, int) and operand >= 0 and is_immediate(operand)
        return f"#{operand}" if small else self.register(operand)

    def _bounded(self, register: str, limit: Operand, beyond: str) -> str:
        bound = self._flexible(limit)
        moves = f"it {beyond}", f"mov{beyond} {{}}, {bound}"
        return self.emit(f"mov {{}}, {register}", f"cmp {{}}, {bound}", *moves)

    def _clip(self, clip: ir.Clip) -> Sum:
        (source,) = clip.sources
        value, bounds = self.value(source), self.unit.interval(source)
        if bounds.within(clip.low, clip.high):
            return value
        if width := saturation(clip.low, clip.high):
            match value:
                case Sum((Term(register, shift, "", False),), 0) if "lsr" not in shift:
                    operand = register + shift
                case _:
                    operand = self.register(source)
            return Sum.of(
                self.emit(f"{'ssat' if width[0] else 'usat'} {{}}, #{width[1]}, {operand}")
            )
        result = self.register(source)
        if bounds.low < clip.low == 0:
            result = self.emit(f"usat {{}}, #31, {result}")
        elif bounds.low < clip.low:
            result = self._bounded(result, clip.low, "lt")
        return Sum.of(self._bounded(result, clip.high, "gt") if bounds.high > clip.high else result)

    def _indexed(self, place: Place, index: str) -> str:
        scale = place.dtype.itemsize.bit_length() - 1
        return (
            f"{LOADS[place.dtype.name]} {{}}, [{self.frame.origin(place)}, {index}, lsl #{scale}]"
        )

    def _lookup(self, lookup: ir.Lookup) -> Sum:
        table, bits = table_of(self.unit, lookup), lookup.fraction_bits
        position = self.evaluated(self.value(lookup.sources[0]).plus(Sum(constant=table.bias)))
        if not bits:
            return Sum.of(self.emit(self._indexed(table.origin, position)))
        index = self.emit(f"asr {{}}, {position}, #{bits}")
        if table.has_rises:
            # SMLAWB drops 16 bits of its product, so the fraction moves up to meet them.
            mask = self.frame.constant(2**16 - 2 ** (16 - bits))
            fraction = self.emit(f"and {{}}, {mask}, {position}, lsl #{16 - bits}")
            entry = self.emit(self._indexed(table.origin, index))
            start = self.emit(f"asr {{}}, {entry}, #16")
            return Sum.of(self.emit(f"smlawb {{}}, {fraction}, {entry}, {start}"))
        fraction = self.emit(f"ubfx {{}}, {position}, #0, #{bits}")
        entry = self.emit(f"add {{}}, {self.frame.origin(table.origin)}, {index}, lsl #1")
        first, second = (self.emit(f"ldrsh {{}}, [{entry}, #{at}]") for at in (0, 2))
        rise = self.emit(f"mul {{}}, {self.emit(f'sub {{}}, {second}, {first}')}, {fraction}")
        return Sum.of(first).plus(Sum.of(rise, f", asr #{bits}"))

    def _choice(self, test: str, true: str, false: str, chosen: str, other: str) -> Sum:
        moves = f"mov{true} {{}}, {chosen}", f"mov{false} {{}}, {other}"
        return Sum.of(self.emit(test, f"ite {true}", *moves))

    def _binary(self, operator: Operator, left: Operand, right: Operand) -> Sum:
        if operator in (Operator.ADD, Operator.SUBTRACT):
            return self.value(left).plus(self.value(right), negated=operator is Operator.SUBTRACT)
        if operator is Operator.MULTIPLY:
            left, right = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(right, int) and right > 1 and right.bit_count() == 1:
                return Sum.of(self.register(left), f", lsl #{right.bit_length() - 1}")
            return Sum.of(self.register(left), factor=self.register(right))
        if operator is Operator.DIVIDE:
            return Sum.of(self.emit(f"sdiv {{}}, {self.register(left)}, {self.register(right)}"))
        if operator in (Operator.MINIMUM, Operator.MAXIMUM):
            beyond = "gt" if operator is Operator.MINIMUM else "lt"
            return Sum.of(self._bounded(self.register(left), right, beyond))
        if (
            operator is Operator.GREATER
            and sum(self.unit.interval(s).peak for s in (left, right)) < 2**31
        ):
            difference = self.emit(f"rsb {{}}, {self.register(left)}, {self._flexible(right)}")
            return Sum.of(difference, ", lsr #31")
        test = f"cmp {self.register(left)}, {self._flexible(right)}"
        conditions = ("gt", "le") if operator is Operator.GREATER else ("eq", "ne")
        return self._choice(test, *conditions, "#1", "#0")

    def _compute(self, instruction: ir.Instruction) -> Sum:
        source, *others = instruction.sources
        match instruction:
            case ir.Binary(operator=operator):
                return self._binary(operator, source, others[0])
            case ir.Clip():
                return self._clip(instruction)
            case ir.Lookup():
                return self._lookup(instruction)
            case Copy():
                return self.value(source)
            case ir.Row(matrix=matrix):
                return self._load(self.unit.place(matrix), source)
            case ir.Slice(start=start):
                return self._load(self.unit.place(str(source)).moved(start))
            case ir.Gather(indices=indices):
                place = self.unit.place(str(source))
                return Sum.of(self.emit(self._indexed(place, self.register(indices))))
            case ir.Select():
                test = f"cmp {self.register(source)}, #0"
                return self._choice(test, "ne", "eq", *map(self._flexible, others))
            case Leak():
                x, factor = self.register(source), self.register(others[0])
                sign = self.emit(f"lsr {{}}, {x}, #31")
                return Sum.of(self.emit(f"smlawb {{}}, {factor}, {x}, {sign}"))
        assert isinstance(instruction, ir.Shift)
        x = self.register(source)
        if instruction.toward_zero:
            sign = self.emit(f"asr {{}}, {x}, #31")
            x = self.emit(f"add {{}}, {x}, {sign}, lsr #{32 - instruction.bits}")
        return Sum.of(x, f", asr #{instruction.bits}")

    def _store(self, place: Place, source: Operand, row: Operand = 0) -> None:
        register = self.register(source)
        address, element = self.frame.address(place, self.offset, row)
        self.frame.store(f"{STORES[place.dtype.itemsize]} {register}, {address}", element)

    def add(self, instruction: ir.Instruction) -> None:
        name, place = instruction.output, destination(self.unit, instruction)
        if isinstance(instruction, ir.Store | Piece):
            assert place is not None
            self._store(place, *instruction.sources)
            self.values.pop(name, None)
            return
        self.values[name] = self._compute(instruction)
        if self.frame.uses[name] > 1 and self.values[name].terms:
            self.register(name)
        if place:
            self._store(place, name)

    def test(self, spike: ir.Binary) -> tuple[str, str]:
        """A comparison, and the condition under which it shows a spike."""
        return f"cmp {self.register(spike.sources[0])}, {self._flexible(spike.sources[1])}", "gt"
