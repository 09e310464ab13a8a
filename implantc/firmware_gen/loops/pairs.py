"""Writes the work on two elements at once, as 16-bit halves of a word, for the DSP extension.

An instruction that has no paired form, or whose result needs more than 16 bits, is done for each
half by the scalar writer. Values change form when a reader needs the other.
"""

import copy
from collections.abc import Sequence

import numpy as np

from implantc.firmware_gen.loops.scalar import ScalarWriter, saturation
from implantc.firmware_gen.loops.scope import Scope, grouped
from implantc.firmware_gen.loops.shortcuts import Copy, Leak
from implantc.firmware_gen.memory import Place
from implantc.firmware_gen.schedule import Piece
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program import Operand

LOW, HIGH = -(2**15), 2**15 - 1
PAIR = "uint32_t"


class PairWriter:
    def __init__(self, scope: Scope, offset: int) -> None:
        self.scope, self.unit, self.offset = scope, scope.unit, offset
        self.pairs: dict[str, str] = {}  # C expressions, by the program's names
        self.halves = [ScalarWriter(scope, offset + half) for half in (0, 1)]
        self._connect()
        # A sum that is about to be clipped to 16 bits may saturate as it is made.
        self.may_saturate = {
            str(each.sources[0])
            for each in scope.loop.body
            if isinstance(each, ir.Clip)
            and LOW <= each.low <= each.high <= HIGH
            and scope.uses[str(each.sources[0])] == 1
            and each.sources[0] not in scope.unit.places
        }

    def _connect(self) -> None:
        for writer, half in zip(self.halves, ("low", "high"), strict=True):
            writer.unpacked = lambda name, half=half: self._unpacked(name, half)  # type: ignore[misc]

    def _unpacked(self, name: str, half: str) -> str | None:
        if name not in self.pairs:
            return None
        self.scope.cost += 1
        return f"{half}_half({self.pairs[name]})"

    def copy(self) -> "PairWriter":
        other = copy.copy(self)
        other.pairs, other.halves = dict(self.pairs), [half.copy() for half in self.halves]
        other._connect()
        return other

    def _fits(self, operand: Operand, low: int = LOW, high: int = HIGH) -> bool:
        return self.unit.interval(operand).within(low, high)

    def _is_paired(self, operand: Operand) -> bool:
        """Whether a vector is at hand as a pair, or can be loaded as one."""
        if isinstance(operand, int) or self.scope.is_broadcast(operand):
            return False
        if operand in self.pairs or operand in self.halves[0].values:
            return operand in self.pairs
        return self.unit.place(operand).dtype.itemsize <= 2

    def _load(self, name: str, place: Place, index: str) -> str:
        bytewise = place.dtype == np.uint8
        self.scope.cost += 2 * bytewise
        expression = f"{'load_byte_pair' if bytewise else 'load_pair'}(&{place.at(index)})"
        return self.scope.load(name, place, expression, PAIR)

    def pair(self, operand: Operand) -> str:
        if isinstance(operand, int):
            return f"BOTH({operand})"
        if self.scope.is_broadcast(operand):
            return f"BOTH({self.scope.broadcast(operand)})"
        if operand not in self.pairs:
            if self._is_paired(operand):
                expression = self._load(operand, self.unit.place(operand), self.halves[0].index)
            else:
                low, high = (half.value(operand) for half in self.halves)
                expression = self.scope.declare(operand, f"pack({low}, {high})", PAIR)
                self.scope.cost += 1
            self.pairs[operand] = expression
        return self.pairs[operand]

    def test(self, spike: ir.Binary) -> str:
        """An expression with a half's top bit set where that half spikes."""
        if all(map(self._fits, spike.sources)):
            self.scope.cost += 2.5
            return f"subtract_pairs({self.pair(spike.sources[1])}, {self.pair(spike.sources[0])})"
        return f"({self.halves[0].any_of([half.test(spike) for half in self.halves])} ? ~0u : 0u)"

    def any_of(self, tests: Sequence[str]) -> str:
        return f"({' | '.join(tests)}) & 0x80008000u"

    def _product(self, name: str, left: Operand, right: Operand) -> tuple[str, int] | None:
        if not self._fits(name):
            return None
        for value, factor in ((left, right), (right, left)):
            if self.scope.is_broadcast(factor) and self._fits(factor, 0) and self._fits(value, 0):
                return f"{grouped(self.pair(value))} * (uint32_t){self.scope.broadcast(factor)}", 1
            if isinstance(factor, int) and factor > 0 and factor.bit_count() == 1:
                return f"shift_pair_left({self.pair(value)}, {factor.bit_length() - 1})", 2
            if self._fits(factor, 0, 1):
                return f"{grouped(self.pair(value))} & ({grouped(self.pair(factor))} * 0xffffu)", 2
        return None

    def _clip(self, clip: ir.Clip) -> tuple[str, int] | None:
        if not LOW <= clip.low <= clip.high <= HIGH:
            return None
        bounds, source = self.unit.interval(clip.sources[0]), self.pair(clip.sources[0])
        below, above = max(bounds.low, LOW) < clip.low, min(bounds.high, HIGH) > clip.high
        if (below or above) and (width := saturation(clip.low, clip.high)):
            return f"SATURATE_{'' if width[0] else 'UNSIGNED_'}PAIR({source}, {width[1]})", 1
        source = f"larger_pair({source}, BOTH({clip.low}))" if below else source
        return f"smaller_pair({source}, BOTH({clip.high}))" if above else source, 2 * (
            below + above
        )

    def _paired_form(self, instruction: ir.Instruction) -> tuple[str, int] | None:
        """The expression for an element-wise instruction, and its cost."""
        name, sources = instruction.output, instruction.sources
        saturated = sources[0] in self.may_saturate and sources[0] in self.pairs
        if not any(map(self._is_paired, sources)):
            return None
        if isinstance(instruction, Leak):
            factors = [half.value(sources[1]) for half in self.halves]
            return f"leak_pair({self.pair(sources[0])}, {', '.join(factors)})", 5
        if not (saturated or all(map(self._fits, sources))):
            return None
        match instruction:
            case ir.Clip():
                return self._clip(instruction)
            case ir.Binary(operator=Operator.MULTIPLY):
                return self._product(name, *sources)
            case ir.Binary(operator=Operator.ADD | Operator.SUBTRACT as operator):
                if self._fits(name) or name in self.may_saturate:
                    return f"{operator}_pairs({', '.join(map(self.pair, sources))})", 1
            case ir.Binary(operator=Operator.GREATER):
                return f"greater_pair({', '.join(map(self.pair, sources))})", 2
            case ir.Binary(operator=Operator.MINIMUM | Operator.MAXIMUM as operator):
                function = "smaller_pair" if operator is Operator.MINIMUM else "larger_pair"
                return f"{function}({', '.join(map(self.pair, sources))})", 2
        return None

    def _write(self, place: Place, index: str, value: str) -> None:
        bytewise = place.dtype == np.uint8
        self.scope.cost += bytewise and value != "BOTH(0)"
        function = "store_byte_pair" if bytewise else "store_pair"
        self.scope.store(place, f"{function}(&{place.at(index)}, {value});")

    def _move(self, instruction: ir.Instruction) -> bool:
        """Store or copy a pair whole, if it is one."""
        name, source, first = instruction.output, instruction.sources[0], self.halves[0]
        place, index = self.scope.destination(instruction), first.index
        if len(instruction.sources) == 2:
            place, index = first.row(name, instruction.sources[1])
        whole = self._is_paired(source) or (self.scope.is_broadcast(source) and self._fits(source))
        if not whole or (place and place.dtype.itemsize > 2):
            return False
        value = self.pair(source)
        if isinstance(instruction, Copy):
            self.pairs[name] = value
        if place:
            self._write(place, index, value)
        return True

    def _add_paired(self, instruction: ir.Instruction) -> bool:
        name = instruction.output
        if isinstance(instruction, ir.Store | Piece | Copy):
            return self._move(instruction)
        destination = self.scope.destination(instruction)
        if isinstance(instruction, ir.Gather) or (destination and destination.dtype.itemsize > 2):
            return False
        if isinstance(instruction, ir.Row | ir.Slice):
            place, index = self.halves[0].element(instruction)
            if place.dtype not in (np.uint8, np.int16):
                return False
            self.pairs[name] = self._load(name, place, index)
        elif form := self._paired_form(instruction):
            self.pairs[name] = self.scope.result(name, form[0], PAIR)
            self.scope.cost += form[1]
        else:
            return False
        if destination:
            self._write(destination, self.halves[0].index, self.pairs[name])
        return True

    def add(self, instruction: ir.Instruction) -> None:
        if not self._add_paired(instruction):
            for half in self.halves:
                half.add(instruction)
        if isinstance(instruction, ir.Store):
            for values in (self.pairs, *(half.values for half in self.halves)):
                values.pop(instruction.output, None)
