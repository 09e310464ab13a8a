"""One pass of a Scan's kernel over one channel, in Thumb-2.

Samples are loaded in batches, since k loads in a row take k + 1 cycles, and each is filtered in
its own register. The sections' past values lie in a ring with one register to spare, and change
roles instead of moving, so a turn of the loop is a whole number of times round that ring.
"""

from itertools import pairwise
from typing import NamedTuple

from implantc.firmware_gen.arch.armv7em.scan_plan import REACH, Pass, coefficients
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import REGISTERS, add, is_immediate, load_of
from implantc.firmware_gen.assembler.instructions import StackArgument, asm, at
from implantc.firmware_gen.blocks.kernel import ScanKernel, split
from implantc.ir.filters import MOST_POWER, ONE, Statistic

# A turn of the loop has about this many instructions, so that it fits a 1 kB instruction cache.
TURN_INSTRUCTIONS, SMALL_TURN_INSTRUCTIONS = 220, 40


def stash_parameters(code: Thumb2, kernel: ScanKernel, out_bytes: int) -> None:
    """Keep each parameter on the stack under its name in capitals, and END so far past `out`."""
    code.reserve(*(role.upper() for role in kernel.types), "END")
    for index, role in enumerate(kernel.types):
        if index >= 4:
            code(asm("ldr", "r3", at("sp", StackArgument(index - 4))))
        code(f"str r{min(index, 3)}, [sp, #{role.upper()}]")
    code(*add("r0", "r0", out_bytes), "str r0, [sp, #END]")


def load_word(register: str, value: int) -> list[str]:
    value &= 0xFFFFFFFF
    if is_immediate(value):
        return [f"mov {register}, #{value}"]
    return [
        f"movw {register}, #{value & 0xFFFF}",
        *[f"movt {register}, #{value >> 16}"] * (value > 0xFFFF),
    ]


class Term(NamedTuple):
    register: str
    shift: int = 0
    is_negative: bool = False

    def __str__(self) -> str:
        kind = "lsl" if self.shift > 0 else "asr"
        return self.register + f", {kind} #{abs(self.shift)}" * (self.shift != 0)


class _RarePath(NamedTuple):
    """A batch in which some output is below the level."""

    label: str
    back: str
    first_row: int
    outputs: list[str]
    spare: str


class PassWriter:
    def __init__(self, code: Thumb2, plan: Pass) -> None:
        self.code, self.plan, self.kernel, self.scan = code, plan, plan.kernel, plan.kernel.scan
        # The ring has low registers, whose 16-bit instructions let an IT after them cost nothing.
        self.ring = [f"ring{k}" for k in range(plan.ring)]
        self.values = [f"value{k}" for k in range(plan.batch * (1 + plan.is_referenced))]
        self.homes = dict(zip([*self.ring, *self.values], REGISTERS, strict=False))
        self.homes |= dict(zip(plan.fixed, reversed(REGISTERS), strict=False))
        self.stride = plan.stride
        self.memory, self.out = ("memory", "out") if plan.resident else ("left", "cursor")
        self.moved = 0  # rows by which `cursor` has gone on since the turn began
        self.last = ""  # the register of the latest output
        self.rare_paths: list[_RarePath] = []
        most = SMALL_TURN_INSTRUCTIONS if self.kernel.tuning.small else TURN_INSTRUCTIONS
        each = 2 + 5 * len(plan.sections) + 2 * len(plan.measures)
        period = max(plan.ring, 1)
        lengths = range(period, max(min(most // each, 32), period) + 1, period)
        self.turn = min(lengths, key=self._cost)
        self.turns = self._turns(self.turn)
        self.tail = self.kernel.rows - self.turns * self.turn

    def _turns(self, turn: int) -> int:
        turns = self.kernel.rows // turn
        return turns if turns > 1 else 0

    def _cost(self, turn: int) -> float:
        """Of the loop and the batches, with a little for the code of the turn and of the tail."""
        turns, batch = self._turns(turn), self.plan.batch
        tail = self.kernel.rows - turns * turn
        batches = turns * -(-turn // batch) + -(-tail // batch)
        per_batch = 1 + (Statistic.CROSSINGS in self.plan.measures) + 2 * self.plan.looks_back
        return 4 * turns + per_batch * batches + 0.3 * (tail + turn * bool(turns))

    def load_coefficients(self) -> None:
        self.code.name(**self.homes)
        for index, word in enumerate(self.plan.words):
            fractions = [coefficients(self.plan.sections[k])[name].fraction for k, name in word]
            value = fractions[0] | (fractions[1] >> 16 & 0xFFFF if fractions[1:] else 0)
            self.code(*load_word(f"coefficient{index}", value))

    def write(self) -> None:
        code, plan = self.code, self.plan
        code.name(**self.homes)
        parts = [f"section {k}" for k in plan.sections] + ["the measures"] * bool(plan.measures)
        code.note(f"Take the channel through {', '.join(parts) or 'its reference'}.")
        self._begin()
        if self.turns:
            with code.loop("samples"):
                self._rows(self.turn, moves_on=True)
                code(f"subs left, #{self.turn}")
        self._rows(self.tail, moves_on=False)
        self._end()

    def _past(self, k: int) -> tuple[str, str]:
        index = 2 * [*self.plan.sections].index(k)
        return self.ring[index], self.ring[index + 1]

    def _memory(self) -> dict[str, int]:
        """The offset in the channel's memory of each register that is kept there."""
        kept = {self._past(k)[age]: f"w{k}_{age + 1}" for k in self.plan.sections for age in (0, 1)}
        kept |= {"y_1": "y_1", "slope_1": "y_2"} if self.plan.looks_back else {}
        return {register: 4 * self.scan.memory.index(name) for register, name in kept.items()}

    def _begin(self) -> None:
        code, plan, types = self.code, self.plan, self.kernel.types
        crosses, memory = Statistic.CROSSINGS in plan.measures, self._memory()
        has_level, is_listed = "level" in plan.fixed, plan.first == 0 and "columns" in types
        pointers = {"left": "MEMORY"} if memory or crosses else {}
        pointers |= {"level": "LEVELS"} if has_level and "levels" in types else {}
        pointers |= {"value0": "COLUMNS"} if is_listed else {}
        pointers |= {"averages": "REFERENCE"} if plan.is_referenced else {}
        pointers |= {"cursor": "BLOCK"} if plan.first == 0 else {}
        code(*(f"ldr {to}, [sp, #{slot}]" for to, slot in pointers.items() if not plan.resident))
        if has_level and "levels" in types:
            source = f"[levels], #{types['levels'].itemsize}" if plan.resident else "[level]"
            code(f"{load_of(types['levels'])} level, {source}")
        code(*["mov level, #0"] * (has_level and "levels" not in types))
        code(*[f"{load_of(types['columns'])} value0, [value0]"] if is_listed else [])
        code(*(f"ldr {to}, [{self.memory}, #{offset}]" for to, offset in memory.items()))
        looped, spare = self.turns * self.turn, self.ring[-1] if self.ring else ""
        if crosses:
            # TALLY has the events so far, and in its top half the first row that can be another,
            # counted from the end of the loop.
            code(f"ldr {spare}, [{self.memory}, #{4 * self.scan.memory.index('wait')}]")
            code(*add(spare, spare, -looped), f"lsls {spare}, #16", f"str {spare}, [sp, #TALLY]")
        if is_listed:
            code(f"add cursor, cursor, value0, lsl #{types['block'].itemsize // 2}")
        code(*["add cursor, sp, #BUFFER"] * (plan.first > 0))
        code(*["add sink, sp, #BUFFER"] * ("sink" in plan.fixed))
        code(*["sub slope_1, y_1, slope_1"] * plan.looks_back)
        totals = [each for each in plan.fixed if each.startswith(("total_", "power_"))]
        if plan.telescopes:
            self._sum("total_magnitude", self._telescoped(), [])
        code(*(f"mov {each}, #0" for each in totals if not plan.telescopes))
        code(*[f"movw left, #{looped}"] * (looped > 0 or crosses))

    def _telescoped(self) -> list[Term]:
        """The last section's output is this sum of its states, less the same sum a sample ago."""
        k, section = [*self.plan.sections.items()][-1]
        (w1, w2), factor = self._past(k), 1 + section.b1 // ONE
        return [Term(w1), *[Term(w2, is_negative=factor < 0)] * abs(factor)]

    def _rows(self, count: int, *, moves_on: bool) -> None:
        code, plan, self.moved = self.code, self.plan, 0
        batches = -(-count // plan.batch)
        edges = [count * each // max(batches, 1) for each in range(batches + 1)]
        for start, stop in pairwise(edges):
            outputs, run = self.values[: stop - start], plan.run
            for first in range(start, stop, run):
                rows = range(first, min(first + run, stop))
                self._load(rows, start)
                is_final = rows.stop == count
                following = rows.stop + min(run, plan.batch) - 1
                if moves_on if is_final else (following - self.moved) * self.stride > REACH:
                    code(*add("cursor", "cursor", (rows.stop - self.moved) * self.stride))
                    self.moved = rows.stop
                for row in rows:
                    self._sample(row - start)
            self._finish_batch(start, outputs)
        if moves_on:
            code(*[f"add sink, #{4 * count}"] * ("sink" in plan.fixed))
            size = self.kernel.types["reference"].itemsize if plan.is_referenced else 0
            code(*[f"add averages, #{size * count}"] * plan.is_referenced)
        self.last = self.values[edges[-1] - edges[-2] - 1] if count else self.last

    def _load(self, rows: range, start: int) -> None:
        types, plan = self.kernel.types, self.plan
        load = load_of(types["block"]) if plan.first == 0 else "ldr"
        for row in rows:
            self.code(f"{load} value{row - start}, [cursor, #{(row - self.moved) * self.stride}]")
        for row in rows if plan.is_referenced else ():
            value, dtype = f"value{plan.batch + row - start}", types["reference"]
            self.code(f"{load_of(dtype)} {value}, [averages, #{row * dtype.itemsize}]")

    def _sample(self, slot: int) -> None:
        code, plan, y = self.code, self.plan, f"value{slot}"
        bits = self.scan.fraction_bits * (plan.first == 0)
        if plan.is_referenced:
            code(f"rsb {y}, value{plan.batch + slot}, {Term(y, bits)}")
        elif bits:
            code(f"lsl {y}, {y}, #{bits}")
        for k, section in plan.sections.items():
            (w1, w2), w = self._past(k), self.ring[-1]
            self._filter(w, Term(y, section.shift), k, "a", {w1: section.a1, w2: section.a2})
            sets_flags = plan.telescopes and k == max(plan.sections)
            y = w2 if sets_flags else y
            self._filter(y, Term(w), k, "b", {w2: section.b2, w1: section.b1}, sets_flags)
            index = self.ring.index(w1)
            self.ring[index], self.ring[index + 1], self.ring[-1] = w, w1, w2
        if plan.telescopes:
            code("it pl", f"addpl total_magnitude, total_magnitude, {y}, lsl #1")
        elif plan.measures:
            self._measure(slot)

    def _filter(
        self,
        result: str,
        own: Term,
        k: int,
        kind: str,
        weights: dict[str, int],
        flags: bool = False,
    ) -> None:
        terms, products = [own], []
        for register, weight in weights.items():
            (whole, fraction), name = split(weight), f"{kind}{1 + self._past(k).index(register)}"
            terms += [Term(register, abs(whole) - 1, whole < 0)] * (whole != 0)
            for index, word in enumerate(self.plan.words):
                if (k, name) in word:
                    half = "tb"[word.index((k, name))]
                    mnemonic = "smmla" if fraction % 2**16 else f"smlaw{half}"
                    products.append(f"{mnemonic} {result}, {register}, coefficient{index}")
        self._sum(result, terms, products, flags)

    def _sum(
        self, result: str, terms: list[Term], products: list[str], flags: bool = False
    ) -> None:
        """The first term is positive. An instruction can shift only its last operand."""
        lines, (first, *rest) = [], terms
        plain = next((each for each in rest if not each.shift), None)
        if not first.shift:
            total = first.register
        elif plain:
            lines.append(("rsb" if plain.is_negative else "add", f"{plain.register}, {first}"))
            rest.remove(plain)
            total = result
        else:
            kind = "lsl" if first.shift > 0 else "asr"
            lines.append((kind, f"{first.register}, #{abs(first.shift)}"))
            total = result
        for term in rest:
            lines.append(("sub" if term.is_negative else "add", f"{total}, {term}"))
            total = result
        if total != result and not products:
            lines.append(("mov", total))
        for index, (mnemonic, operands) in enumerate(lines, 1):
            self.code(f"{mnemonic}{'s' * (flags and index == len(lines))} {result}, {operands}")
        for product in products:
            self.code(f"{product}, {total}")
            total = result

    def _add_magnitude(self, total: str, value: str, bits: int) -> None:
        spare = self.ring[-1]
        if not bits:
            self.code(f"add {total}, {total}, {value}, lsr #31")
        self.code(
            f"eor {spare}, {value}, {value}, asr #31", f"add {total}, {total}, {Term(spare, -bits)}"
        )

    def _add_sign_change(self, total: str, value: str, earlier: str) -> None:
        spare = self.ring[-1]
        self.code(f"eor {spare}, {value}, {earlier}", f"add {total}, {total}, {spare}, lsr #31")

    def _measure(self, slot: int) -> None:
        """Each slope takes the register of the output before its own, which is then done with."""
        code, measures, y = self.code, self.plan.measures, f"value{slot}"
        *_, slope_1, y_1 = "slope_1", "y_1", *self.values[:slot]
        if Statistic.SUM in measures:
            code(f"add total_sum, total_sum, {Term(y, -measures[Statistic.SUM].bits)}")
        if Statistic.POWER in measures:
            code(f"smlal power_low, power_high, {y}, {y}")
        if magnitude := measures.get(Statistic.MAGNITUDE):
            gap = self.ring[-1] if "levels" in self.kernel.types else y
            code(*[f"sub {gap}, {y}, level"] * (gap != y))
            self._add_magnitude("total_magnitude", gap, magnitude.bits)
        if Statistic.ZERO_CROSSINGS in measures:
            self._add_sign_change("total_zero_crossings", y, y_1)
        if self.plan.looks_back:
            code(f"sub {y_1}, {y}, {y_1}")
        if length := measures.get(Statistic.LENGTH):
            self._add_magnitude("total_length", y_1, length.bits)
        if Statistic.TURNS in measures:
            self._add_sign_change("total_turns", y_1, slope_1)

    def _finish_batch(self, start: int, outputs: list[str]) -> None:
        code, plan = self.code, self.plan
        if not plan.measures:
            pointer, back = ("sink", 0) if "sink" in plan.fixed else ("cursor", self.moved)
            code(
                *(f"str {e}, [{pointer}, #{4 * (start + k - back)}]" for k, e in enumerate(outputs))
            )
        if plan.looks_back:
            code(f"mov slope_1, {['y_1', *outputs][-2]}", f"mov y_1, {outputs[-1]}")
        if Statistic.CROSSINGS in plan.measures:
            # Each comparison is made only while none before it has found an output below.
            code(f"cmp {outputs[0]}, level")
            for group in (outputs[k : k + 4] for k in range(1, len(outputs), 4)):
                code(f"i{'t' * len(group)} ge", *(f"cmpge {each}, level" for each in group))
            path = _RarePath(code.label("below"), code.label("back"), start, outputs, self.ring[-1])
            code(f"blt {path.label}")
            code.place(path.back)
            self.rare_paths.append(path)

    def write_rare_paths(self) -> None:
        code = self.code
        code.name(**self.homes)
        for label, back, first_row, outputs, tally in self.rare_paths:
            dead, gap = self.plan.measures[Statistic.CROSSINGS].dead, outputs[0]
            code.note("An output below the level is an event, unless it comes in dead time.")
            code.place(label)
            code(*[f"str {gap}, [sp, #SPILL]"] * (len(outputs) == 1))  # it may be the last
            code(f"ldr {tally}, [sp, #TALLY]", f"add {tally}, {tally}, left, lsl #16")
            for row, y in enumerate(outputs, first_row):
                code(f"cmp {y}, level", "ittt lt", f"sublt {gap}, {tally}, #{row + 1 << 16}")
                code(
                    f"addlt {tally}, {tally}, {gap}, lsr #31", f"movtlt {tally}, #{row + dead + 1}"
                )
            code(f"sub {tally}, {tally}, left, lsl #16", f"str {tally}, [sp, #TALLY]")
            code(*[f"ldr {gap}, [sp, #SPILL]"] * (len(outputs) == 1), f"b {back}")

    def _end(self) -> None:
        code, plan, memory = self.code, self.plan, self._memory()
        crosses, spare = Statistic.CROSSINGS in plan.measures, self.ring[-1] if self.ring else ""
        if not plan.resident:
            code(*["ldr left, [sp, #MEMORY]"] * bool(memory or crosses))
            code(*["ldr cursor, [sp, #OUT]"] * bool(plan.measures))
        if crosses:
            code(f"ldr {spare}, [sp, #TALLY]", f"uxth level, {spare}", f"asrs {spare}, #16")
            code(*add(spare, spare, -self.tail), f"usat {spare}, #31, {spare}")
            memory[spare] = 4 * self.scan.memory.index("wait")
        code(*["sub slope_1, y_1, slope_1"] * plan.looks_back)
        if plan.telescopes:
            for term in self._telescoped():
                code(f"{'add' if term.is_negative else 'sub'} total_magnitude, {term.register}")
        code(*(f"str {each}, [{self.memory}, #{offset}]" for each, offset in memory.items()))
        offset, moved, results = 0, 0, {Statistic.CROSSINGS: "level", Statistic.POWER: "left"}
        results[Statistic.LAST] = self.last
        for measure in self.scan.measures if plan.measures else ():
            if offset > REACH:
                code(*add(self.out, self.out, offset))
                offset, moved = 0, moved + offset
            result = results.get(measure.statistic, f"total_{measure.statistic}")
            if measure.statistic is Statistic.POWER:
                self._narrow_power(measure.bits)
            code(f"str {result}, [{self.out}, #{offset}]")
            offset += 4 * self.kernel.channels
        if plan.resident:
            rows, size = self.turns * self.turn + self.moved, self.kernel.types["block"].itemsize
            code(*add("cursor", "cursor", size - rows * self.stride), *add("out", "out", 4 - moved))
            code(*[f"add memory, #{4 * len(self.scan.memory)}"] * bool(self.scan.memory))
            code("ldr left, [sp, #END]", "cmp out, left")

    def _narrow_power(self, bits: int) -> None:
        """To `left`. It saturates if any bit is set from the 30th of those kept up."""
        code, top = self.code, bits + MOST_POWER.bit_length() - 32
        if bits >= 32:
            code(f"lsr left, power_high, #{bits - 32}" if bits > 32 else "mov left, power_high")
        elif bits:
            code(f"lsr left, power_low, #{bits}", f"orr left, left, power_high, lsl #{32 - bits}")
        else:
            code("mov left, power_low")
        if top < 0:
            code("cmp power_high, #1", "it cc", f"cmpcc left, #{MOST_POWER + 1}")
        else:
            code(f"cmp power_high, #{1 << min(top, 31)}")
        code("it cs", f"mvncs left, #{~MOST_POWER & 0xFFFFFFFF}")
