"""The instructions that take four channels, one to a lane, through some rows of a block.

Each stage does all the rows before the next begins, and takes what it remembers from the stack and
puts it back. So no filter or set of measures needs more registers than one stage does.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from implantc.firmware_gen.arch.helium.function import VECTORS, vector_load
from implantc.firmware_gen.arch.helium.pipes import COPY, vector_bundle
from implantc.firmware_gen.arch.thumb.frame import RESULT
from implantc.firmware_gen.arch.thumb.instructions import add, load_of, moving
from implantc.firmware_gen.assembler.instructions import (
    Instruction,
    Operand,
    ShiftBy,
    Virtual,
    asm,
    at,
)
from implantc.firmware_gen.assembler.scheduling import Bundle
from implantc.firmware_gen.blocks.kernel import ScanKernel
from implantc.ir.filters import ONE, Measure, Section, Statistic

TEMPORARIES = ("r0", "r1", "r2", "r3", "r12")
KEPT = ("r6", "r7", "r8", "r9", "r10", "r11")  # for the constants that are asked for first
POWER_HIGH = "power_high"
REACH = 127  # in elements, of a load's step

Term = tuple[Virtual, int]  # a vector times a whole number
Reader = Callable[[int], Term]  # gives a row's input to a stage


def slot_of(word: str) -> str:
    """The name of a vector's place on the stack."""
    return word.upper()


class Turn:
    """`kept` holds the constants that stay in registers, and gains any for which there is room."""

    def __init__(self, kernel: ScanKernel, rows: int, kept: dict[int, Virtual]) -> None:
        self.kernel, self.scan, self.rows, self.kept = kernel, kernel.scan, rows, kept
        self.bundles: list[Bundle] = []
        self.constants: dict[int, Virtual] = {}  # of the current stage
        self.work = Counter[str]()  # the instructions so far on each arithmetic pipe

    def _constant(self, value: int) -> Virtual:
        if value not in self.kept and len(self.kept) < len(KEPT):
            self.kept[value] = Virtual(KEPT, f"const_{value}".replace("-", "minus_"))
        if value not in self.kept | self.constants:
            register = self.constants[value] = Virtual(TEMPORARIES)
            self.bundles.append(Bundle(moving(register, value), register))
        return (self.kept | self.constants)[value]

    def _vector(self, *lines: Instruction, element: object = None) -> Virtual:
        result = Virtual(VECTORS)
        self.bundles.append(vector_bundle(result, lines, element))
        return result

    def _operation(self, mnemonic: str, *sources: Operand) -> Virtual:
        self.work["multiply" if "mul" in mnemonic else "integer"] += 1
        return self._vector(asm(f"{mnemonic}32", RESULT, *sources))

    def _fetch(self, word: str) -> Virtual:
        return self._vector(asm("vldrw.u32", RESULT, at("sp", slot_of(word))), element=word)

    def _put(self, word: str, vector: Virtual) -> None:
        self.bundles.append(Bundle([asm("vstrw.32", vector, at("sp", slot_of(word)))], None, word))

    def _added(self, total: Virtual, term: Term, *, is_spare: bool = True) -> Virtual:
        """VMLA can take a plain addition off a busy pipe, if `total` may be changed in place."""
        vector, factor = term
        if abs(factor) == 1 and not (is_spare and self.work["integer"] > self.work["multiply"] + 1):
            return self._operation("vadd.i" if factor > 0 else "vsub.i", total, vector)
        self.work["multiply"] += 1
        line = asm("vmla.s32", RESULT, vector, self._constant(factor))
        return self._vector(asm(COPY, RESULT, total), line)

    def _plain(self, term: Term) -> Virtual:
        vector, factor = term
        return vector if factor == 1 else self._operation("vmul.i", vector, self._constant(factor))

    def _weighted(self, total: Virtual | None, vector: Virtual, coefficient: int) -> Virtual | None:
        """VQDMULH takes the part that is under one, rounding down, and an addition the rest."""
        whole = int(coefficient / ONE)
        if fraction := coefficient - whole * ONE:
            part = self._operation("vqdmulh.s", vector, self._constant(2 * fraction))
            total = part if total is None else self._added(part, (total, 1))
        if whole and total is None:
            return self._plain((vector, whole))
        return (
            self._added(total, (vector, whole), is_spare=fraction != 0)
            if whole and total
            else total
        )

    def _sampler(self) -> Reader:
        types, scale = self.kernel.types, 1 << self.scan.fraction_bits
        load, size = vector_load(types["block"], 32), types["block"].itemsize
        offsets = self._fetch("columns_of_group") if "columns" in types else None

        def sample(_: int) -> Term:
            onward = add("sample", "sample", self.kernel.stride)
            if offsets:
                address = at("sample", offsets, *[ShiftBy("uxtw", size // 2)] * (size > 1))
                lines = [asm(load, RESULT, address), *onward]
            elif self.scan.width > REACH:
                lines = [asm(load, RESULT, at("sample")), *onward]
            else:
                lines = [asm(load, RESULT, at("sample"), self.kernel.stride)]
            x = self._vector(*lines, element="block")
            if "reference" not in types:
                return x, scale
            common, kind = Virtual(TEMPORARIES), types["reference"]
            line = asm(load_of(kind), common, at("common"), kind.itemsize)
            x = self._plain((x, scale))
            self.bundles.append(Bundle([line], common, "reference"))
            return self._operation("vsub.i", x, common), 1

        return sample

    def _section(self, index: int, section: Section, read: Reader) -> Reader:
        past = [self._fetch(f"w{index}_{age}") for age in (1, 2)]

        def output(row: int) -> Term:
            x, scale = read(row)
            if section.shift < 0:
                x, scale = self._operation("vshr.s", self._plain((x, scale)), -section.shift), 1
            term = x, scale << max(section.shift, 0)
            older = self._weighted(None, past[1], section.a2)
            older = self._added(older, term) if older else self._plain(term)
            w = self._weighted(older, past[0], section.a1)
            y = self._weighted(self._weighted(w, past[1], section.b2), past[0], section.b1)
            assert w and y
            past[:] = w, past[0]
            if row == self.rows - 1:
                self._put(f"w{index}_2", past[1])
                self._put(f"w{index}_1", w)
            return y, 1

        return output

    def _buffered(self, read: Reader) -> Reader:
        """End a stage."""
        for row in range(self.rows):
            self._put(f"row{row}", self._plain(read(row)))
        self.constants = {}
        return lambda row: (self._fetch(f"row{row}"), 1)

    def _magnitude(self, bits: int, value: Virtual, less: Virtual | None) -> Virtual:
        if not bits:
            return (
                self._operation("vabd.s", value, less) if less else self._operation("vabs.s", value)
            )
        value = self._operation("vsub.i", value, less) if less else value
        sign = self._operation("vshr.s", value, 31)
        return self._operation("veor.i", self._operation("vshr.s", value, bits), sign)

    def _sign_changes(self, now: Virtual, before: Virtual) -> Virtual:
        return self._operation("vshr.u", self._operation("veor.i", now, before), 31)

    def _total(self, measure: Measure, output: Callable[[int], Virtual]) -> None:
        statistic, bits = measure.statistic, measure.bits
        has_level = statistic is Statistic.MAGNITUDE and "levels" in self.kernel.types
        total, level = self._fetch(statistic), self._fetch("level") if has_level else None
        looks_back = statistic not in (Statistic.SUM, Statistic.MAGNITUDE)
        before = slope = self._fetch("y_1") if looks_back else total
        if statistic is Statistic.TURNS:
            slope = self._operation("vsub.i", before, self._fetch("y_2"))
        for y in map(output, range(self.rows)):
            match statistic:
                case Statistic.SUM:
                    part = self._operation("vshr.s", y, bits) if bits else y
                case Statistic.MAGNITUDE:
                    part = self._magnitude(bits, y, level)
                case Statistic.LENGTH:
                    part = self._magnitude(bits, y, before)
                case Statistic.ZERO_CROSSINGS:
                    part = self._sign_changes(y, before)
                case _:
                    earlier, slope = slope, self._operation("vsub.i", y, before)
                    part = self._sign_changes(slope, earlier)
            total, before = self._added(total, (part, 1)), y
        self._put(statistic, total)

    def _power(self, output: Callable[[int], Virtual]) -> None:
        """A sum of 64 bits, in two vectors. The low words carry where they wrap."""
        low, high = self._fetch(Statistic.POWER), self._fetch(POWER_HIGH)
        for y in map(output, range(self.rows)):
            high = self._added(high, (self._operation("vmulh.s", y, y), 1))
            part = self._operation("vmul.i", y, y)
            low = self._operation("vadd.i", low, part)
            test = asm("vpt.u32", "hi", part, low)
            carry = asm("vaddt.i32", RESULT, RESULT, self._constant(1))
            high = self._vector(asm(COPY, RESULT, high), test, carry)
        self._put(Statistic.POWER, low)
        self._put(POWER_HIGH, high)

    def _crossings(self, dead: int, output: Callable[[int], Virtual]) -> None:
        """A bit for each row says if it was below. A turn is too short to count more than one."""
        level, below = self._fetch("level"), self._operation("vmov.i", 0)
        for y in map(output, range(self.rows)):
            margin = self._operation("vqsub.s", y, level)
            self.work["integer"] += 1
            below = self._vector(asm(COPY, RESULT, margin), asm("vsri.32", RESULT, below, 1))
        self.constants = {}
        self.bundles[-1].remark = "the rows below, last highest"
        any_below, wait = partial(Instruction, operands=("ne", below, "zr")), self._fetch("wait")
        reversal = self._operation("vbrsr.", below, self._constant(32))
        first = self._operation("vclz.i", reversal)  # plus 32 - rows
        lead = self._operation("vsub.i", first, wait)
        counting = [
            any_below("vptt.i32"),
            asm("vcmpt.s32", "ge", lead, self._constant(32 - self.rows)),
            asm("vaddt.i32", RESULT, RESULT, self._constant(1)),
        ]
        count = self._fetch(Statistic.CROSSINGS)
        self._put(Statistic.CROSSINGS, self._vector(asm(COPY, RESULT, count), *counting))
        wait = self._operation("vqsub.u", wait, self._constant(self.rows))
        since = self._operation("vneg.s", self._operation("vclz.i", below))
        again = any_below("vpt.i32"), asm("vaddt.i32", RESULT, since, self._constant(dead))
        self._put("wait", self._vector(asm(COPY, RESULT, wait), *again))

    def write(self) -> Sequence[Bundle]:
        read = self._sampler()
        for index, section in enumerate(self.scan.filter.sections):
            read = self._section(index, section, self._buffered(read) if index else read)
        measures = {e.statistic: e for e in self.scan.measures if e.statistic is not Statistic.LAST}
        if is_buffered(self.kernel):
            read = self._buffered(read)

        def output(row: int) -> Virtual:
            y = self._plain(read(row))
            if row == self.rows - 1 and Statistic.LAST in self.scan.statistics:
                self._put(Statistic.LAST, y)
            return y

        for measure in measures.values():
            if measure.statistic is Statistic.CROSSINGS:
                self._crossings(measure.dead, output)
            elif measure.statistic is Statistic.POWER:
                self._power(output)
            else:
                self._total(measure, output)
        if "y_1" in self.scan.memory:
            self._put("y_2", output(self.rows - 2) if self.rows > 1 else self._fetch("y_1"))
            self._put("y_1", output(self.rows - 1))
        return self.bundles


def is_buffered(kernel: ScanKernel) -> bool:
    """Whether the measures read the filter's output from the stack. Else there is just one."""
    return len(kernel.scan.statistics - {Statistic.LAST}) > 1 or "y_1" in kernel.scan.memory
