"""Chooses Cortex-M4 instructions for the work on one element. Thumb-1 overrides the primitives.

A result that is read once stays a sum of terms until then, so that shifts become operands,
products become MLA, and constants are added once. Sums may be reordered freely modulo 2^32.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from implantc.firmware_gen.assembly import add
from implantc.firmware_gen.loops.frame import LOADS, STORES, Frame
from implantc.firmware_gen.loops.machine import is_immediate
from implantc.firmware_gen.loops.operands import destination, is_broadcast, saturation, table_of
from implantc.firmware_gen.loops.shortcuts import Copy, Gate, Leak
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

    def _term(self, term: Term) -> str:
        if term.factor:
            return self.emit(f"mul {{}}, {term.register}, {term.factor}")
        if not term.shift:
            return term.register
        kind, amount = term.shift[2:].split()
        return self.emit(f"{kind} {{}}, {term.register}, {amount}")

    def _accumulated(self, total: str, term: Term) -> str:
        if term.factor:
            mnemonic = "mls" if term.negative else "mla"
            return self.emit(f"{mnemonic} {{}}, {term.register}, {term.factor}, {total}")
        mnemonic = "sub" if term.negative else "add"
        return self.emit(f"{mnemonic} {{}}, {total}, {term.register}{term.shift}")

    def _moved(self, total: str, amount: int) -> str:
        if len(steps := add("{}", total, amount)) == 1:
            return self.emit(*steps)
        return self._accumulated(total, Term(self.frame.constant(amount)))

    def evaluated(self, value: Sum) -> str:
        terms = sorted(value.terms, key=lambda t: (t.negative, bool(t.factor), bool(t.shift)))
        constant = (value.constant + 2**31) % 2**32 - 2**31
        if not terms or terms[0].negative or (constant and terms[0] != Term(terms[0].register)):
            total, constant = self.frame.constant(constant), 0
        else:
            total = self._term(terms.pop(0))
        for term in terms:
            total = self._accumulated(total, term)
        return self._moved(total, constant) if constant else total

    def register(self, operand: Operand) -> str:
        result = self.evaluated(self.value(operand))
        if operand in self.values:
            self.values[str(operand)] = Sum.of(result)
            self.frame.name(result, str(operand))
        return result

    def _flexible(self, operand: Operand) -> str:
        """The last operand of a compare or a move."""
        small = isinstance(operand, int) and operand >= 0 and is_immediate(operand)
        return f"#{operand}" if small else self.register(operand)

    def _bounded(self, register: str, limit: Operand, beyond: str) -> str:
        bound = self._flexible(limit)
        moves = f"it {beyond}", f"mov{beyond} {{}}, {bound}"
        return self.emit(f"mov {{}}, {register}", f"cmp {{}}, {bound}", *moves)

    def _rectified(self, register: str) -> str:
        return self.emit(f"usat {{}}, #31, {register}")

    def _saturated(self, source: Operand, signed: bool, bits: int) -> str:
        match self.value(source):
            case Sum((Term(register, shift, "", False),), 0) if "lsr" not in shift:
                operand = register + shift
            case _:
                operand = self.register(source)
        return self.emit(f"{'ssat' if signed else 'usat'} {{}}, #{bits}, {operand}")

    def _clip(self, clip: ir.Clip) -> Sum:
        source, bounds = clip.sources[0], self.unit.interval(clip.sources[0])
        if bounds.within(clip.low, clip.high):
            return self.value(source)
        if width := saturation(clip.low, clip.high):
            return Sum.of(self._saturated(source, *width))
        result = self.register(source)
        if bounds.low < clip.low:
            result = self._bounded(result, clip.low, "lt") if clip.low else self._rectified(result)
        return Sum.of(self._bounded(result, clip.high, "gt") if bounds.high > clip.high else result)

    def _indexed(self, place: Place, index: str) -> str:
        origin, scale = self.frame.origin(place), place.dtype.itemsize.bit_length() - 1
        return self.emit(f"{LOADS[place.dtype.name]} {{}}, [{origin}, {index}, lsl #{scale}]")

    def _low_bits(self, register: str, bits: int) -> str:
        return self.emit(f"ubfx {{}}, {register}, #0, #{bits}")

    def _halfword(self, pointer: str, offset: int) -> str:
        return self.emit(f"ldrsh {{}}, [{pointer}, #{offset}]")

    def _lookup(self, lookup: ir.Lookup) -> Sum:
        table, bits = table_of(self.unit, lookup), lookup.fraction_bits
        position = self.evaluated(self.value(lookup.sources[0]).plus(Sum(constant=table.bias)))
        if not bits:
            return Sum.of(self._indexed(table.origin, position))
        index = self._term(Term(position, f", asr #{bits}"))
        if table.has_rises:
            # SMLAWB drops 16 bits of its product, so the fraction moves up to meet them.
            mask = self.frame.constant(2**16 - 2 ** (16 - bits))
            fraction = self.emit(f"and {{}}, {mask}, {position}, lsl #{16 - bits}")
            entry = self._indexed(table.origin, index)
            start = self.emit(f"asr {{}}, {entry}, #16")
            return Sum.of(self.emit(f"smlawb {{}}, {fraction}, {entry}, {start}"))
        fraction = self._low_bits(position, bits)
        entry = self._accumulated(self.frame.origin(table.origin), Term(index, ", lsl #1"))
        first, second = self._halfword(entry, 0), self._halfword(entry, 2)
        slope = self._accumulated(second, Term(first, negative=True))
        return Sum.of(first).plus(
            Sum.of(self._term(Term(slope, factor=fraction)), f", asr #{bits}")
        )

    def _leak(self, x: str, factor: str) -> Sum:
        sign = self._term(Term(x, ", lsr #31"))
        return Sum.of(self.emit(f"smlawb {{}}, {factor}, {x}, {sign}"))

    def _margin(self, left: Operand, right: Operand) -> str:
        """A register that is negative where left > right."""
        return self.evaluated(self.value(right).plus(self.value(left), negated=True))

    def _gated(self, x: str, margin: str, *, opens: bool) -> str:
        return self.emit(f"{'and' if opens else 'bic'} {{}}, {x}, {margin}, asr #31")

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
        reach = self.unit.interval(left).peak + self.unit.interval(right).peak
        if operator is Operator.GREATER and reach < 2**31:
            return Sum.of(self._margin(left, right), ", lsr #31")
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
                return Sum.of(self._indexed(place, self.register(indices)))
            case ir.Select():
                test = f"cmp {self.register(source)}, #0"
                return self._choice(test, "ne", "eq", *map(self._flexible, others))
            case Gate(opens=opens):
                margin = self._margin(source, others[0])
                return Sum.of(self._gated(self.register(others[1]), margin, opens=opens))
            case Leak():
                return self._leak(self.register(source), self.register(others[0]))
        assert isinstance(instruction, ir.Shift)
        x = self.register(source)
        if instruction.toward_zero:
            sign = self._term(Term(x, ", asr #31"))
            x = self._accumulated(x, Term(sign, f", lsr #{32 - instruction.bits}"))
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
        if len(self.frame.loop.readers[name]) > 1 and self.values[name].terms:
            self.register(name)
        if place:
            self._store(place, name)

    def run(self, body: Sequence[ir.Instruction]) -> None:
        for instruction in body:
            self.add(instruction)

    def test(self, spike: ir.Binary) -> str:
        """A comparison, after which GT shows a spike."""
        return f"cmp {self.register(spike.sources[0])}, {self._flexible(spike.sources[1])}"
