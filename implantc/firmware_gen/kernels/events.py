"""The event-driven kernel: each non-zero count adds one column of weights.

The table holds the bias as 16-bit pairs, then the columns. The narrow routine lists the events
and adds their columns in 16-bit lanes, two rows a register. It declines a bin with more counts
than the lanes or the list can hold, and the wide routine then takes all columns with 32-bit sums.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels import events_arm
from implantc.firmware_gen.kernels.base import (
    BYTE,
    HALFWORD,
    WORD,
    Kernel,
    Problem,
    Routine,
    Source,
    padded,
    rounded_up,
    row_groups,
)
from implantc.firmware_gen.kernels.packing import Packing, words_of

LANE_LIMIT = 2**15 - 1
# The assembly reaches seven columns ahead with 12-bit offsets.
MOST_COLUMN_BYTES = 576


def room_for(expected: float) -> int:
    """A count that bins rarely pass: populations fire together, and rates drift."""
    return math.ceil(1.5 * expected + 5 * math.sqrt(expected) + 16)


@dataclass(frozen=True, eq=False)
class Events(Kernel):
    """With the DSP extension fields are signed, and a count of n is listed n times.

    Elsewhere fields are offset to be unsigned, and are multiplied by the count.
    """

    unrolled: bool  # whether each chunk of rows has its own code
    sum_bits: int  # the sums saturate to this width: 32, or at most 16

    @property
    def bits(self) -> int:
        return self.problem.bits

    @property
    def fields(self) -> int:
        return 32 // self.bits

    @property
    def stride(self) -> int:
        """The words of one column."""
        return -(-self.problem.rows // self.fields)

    @property
    def padded_rows(self) -> int:
        """The wide routine always takes eight rows, where there are more than four."""
        rows = self.stride * self.fields
        return rows if rows == 4 else rounded_up(rows, 8)

    @property
    def sums_type(self) -> np.dtype:
        return HALFWORD if self.sum_bits <= 16 else WORD

    @property
    def lane_shift(self) -> int:
        """SXTAB16 adds bytes, so a nibble is added as the top half of one."""
        return 8 - self.bits if self.problem.has_dsp else 0

    @cached_property
    def most_counts(self) -> int:
        """The total count up to which no lane can overflow or need saturating."""
        limit = min(LANE_LIMIT >> self.lane_shift, (1 << self.sum_bits - 1) - 1)
        spare = limit - int(np.abs(self.problem.bias).max())
        return spare // max(int(np.abs(self.problem.weights).max()), 1)

    @property
    def expected_counts(self) -> float:
        return sum(source.size * source.mean for source in self.problem.sources)

    @property
    def expected_events(self) -> float:
        problem = self.problem
        return self.expected_counts if problem.has_dsp else problem.density * problem.columns

    @property
    def capacity(self) -> int:
        """Of the list. It is never so long that the narrow routine is the slower one."""
        return min(room_for(self.expected_events), self.most_counts, self.problem.columns)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        """(rows, how many such chunks): the rows that the narrow routine holds in registers."""
        size = 8 if self.problem.is_m0 else 16 if self.problem.has_dsp else 32
        return row_groups(self.stride * self.fields, size)

    @property
    def cycles(self) -> float:
        problem, rows = self.problem, self.stride * self.fields
        chunks = sum(count for _, count in self.chunks)
        widening = self.sums_type == WORD
        if problem.has_dsp:
            scan = 0.75 * problem.columns + 14 * self.expected_events
            event = (0.75 if self.bits == 8 else 1) * rows + (6 - self.unrolled) * chunks
            finish = (1.1 + widening + self.lane_shift / 3) * rows + (
                10 - 5 * self.unrolled
            ) * chunks
            wide = 2 * rows * problem.columns
        else:
            scan = 1.6 * problem.columns + 22 * self.expected_events
            event = 2.2 * rows + 12 * chunks
            finish = (5 + 2 * widening) * rows + 12 * chunks
            wide = (2 + 5 * problem.density) * rows * problem.columns
        # A clip that the kernel does not make is left to the next loop.
        finish += (self.sum_bits > problem.kept_bits) * rows * (1 if problem.has_dsp else 4)
        tight = room_for(self.expected_counts) > self.most_counts
        crowded = self.capacity < min(problem.columns, room_for(self.expected_events))
        repeats = problem.has_dsp and 2 * self.expected_counts > self.capacity
        declined = 0.5 if tight or crowded or repeats else 0
        return 45 + scan + finish + event * self.expected_events + declined * wide

    @property
    def bytes(self) -> float:
        coded = sum(count if self.unrolled else 1 for _, count in self.chunks)
        code = 450 * len(self.problem.sources) + 150 + (190 if self.unrolled else 110) * coded
        return code + 2 * self.padded_rows + 4 * self.stride * self.problem.columns

    def row_of(self, field: int) -> int:
        """Fields that lie 16 bits apart are neighbouring rows, so that sums come out in order."""
        return 2 * (field % (self.fields // 2)) + field // (self.fields // 2)

    def tables(self) -> dict[str, np.ndarray]:
        problem = self.problem
        weights = padded(problem.weights, self.stride * self.fields, problem.columns)
        order = [self.row_of(field) for field in range(self.fields)]
        fields = weights.T.reshape(problem.columns, self.stride, self.fields)[:, :, order]
        offset = 0 if problem.has_dsp else 1 << self.bits - 1
        bias = padded(problem.bias << self.lane_shift, self.padded_rows).reshape(-1, 2)
        overrun = np.zeros(self.padded_rows // self.fields - self.stride, np.uint32)
        parts = [words_of(bias, 16), words_of(fields + offset, self.bits).ravel(), overrun]
        return {"weights": np.concatenate(parts)}

    def _scan(self, name: str, source: Source, first_column: int) -> list[str]:
        def note(count: str, column: str) -> list[str]:
            place = f"(uint32_t)({text.plus(column, first_column)}) * {self.stride << 10}u"
            lines = [f"*end++ = {place} + {count};", f"total += {count};"]
            return text.block(f"if ({count} != 0)", lines)

        full = text.block(f"if (end > &events[{self.capacity}])", ["return 0;"])
        bytewise = [*note(f"{name}[i]", "i"), *full]
        lines = ["i = 0;"]
        if words := source.size // 4 * 4:
            each = [
                line
                for k in range(4)
                for line in note(f"{name}[{text.plus('i', k)}]", text.plus("i", k))
            ]
            step = text.block(f"if (aligned_word(&{name}[i]) != 0)", [*each, *full])
            unrolling = text.unrolling(1 if self.problem.goal.small else 2)
            loop = text.block(f"for (; i < {words}; i += 4)", step)
            lines += text.block(f"if (is_aligned({name}))", [*unrolling, *loop])
        return [*lines, *text.block(f"for (; i < {source.size}; i++)", bytewise)]

    def _narrow_chunk(self, rows: int) -> list[str]:
        lanes, per_word = [f"lanes{k}" for k in range(rows // 2)], self.fields // 2
        mask = f"0x{((1 << self.bits) - 1) * 0x10001:08x}u"
        step = [
            "const uint32_t count = *event & 255u, *column = &chunk[*event >> 10];",
        ]
        finish = []
        for word in range(rows // self.fields):
            first, *others = lanes[word * per_word : (word + 1) * per_word]
            step.append(f"{first} += column[{word}] * count;")
            for k, each in enumerate(others, 1):
                step.append(f"{each} += (column[{word}] >> {self.bits * k} & {mask}) * count;")
                finish.append(f"{first} -= {each} << {self.bits * k};")
        store = "store_lanes" if self.sums_type == HALFWORD else "widen_lanes"
        for k, each in enumerate(lanes):
            finish.append(f"{store}(&sums[{2 * k}], with_biases({each} - offsets, weights[{k}]));")
        return [
            *(f"uint32_t {each} = 0;" for each in lanes),
            *text.block("for (const uint32_t *event = events; event != end; event++)", step),
            *finish,
            f"sums += {rows};",
            f"weights += {rows // 2};",
            f"chunk += {rows // self.fields};",
        ]

    def _portable_narrow(self) -> list[str]:
        if self.problem.has_dsp:
            names = ["sums", "weights", *(name for name, _ in self.problem.named_sources)]
            return [*(f"(void){name};" for name in names), "return 0;"]
        lines = [
            "/* An event is its column's place in the table times 1024, plus its count. */",
            f"uint32_t events[{self.capacity + 4}], *end = events, total = 0;",
            "int32_t i;",
        ]
        start = 0
        for name, source in self.problem.named_sources:
            lines += self._scan(name, source, start)
            start += source.size
        lines += [
            *text.block(f"if (total > {self.most_counts})", ["return 0;"]),
            f"const uint32_t offsets = total * 0x{0x10001 << self.bits - 1:08x}u;",
            f"const uint32_t *chunk = &weights[{self.padded_rows // 2}];",
        ]
        for rows, count in self.chunks:
            lines += text.counted("group", count, self._narrow_chunk(rows))
        return [*lines, "return 1;"]

    def _portable_wide(self) -> list[str]:
        """Flipping top bits gives the dense kernel's fields: the last signed, the rest offset."""
        packing = Packing(self.bits, paired=False)
        height = self.fields if self.problem.is_m0 else min(self.padded_rows, 8)
        signs = sum(1 << bit for bit in range(self.bits - 1, 32, self.bits))
        flip = signs - 2**31 if self.problem.has_dsp else 2**31
        sums, words = [f"sum{k}" for k in range(height)], height // self.fields
        body = [
            f"const uint32_t *column = &weights[{self.padded_rows // 2} + {words} * group];",
            f"uint32_t total = 0, {', '.join(f'{each} = 0' for each in sums)};",
        ]
        for name, source in self.problem.named_sources:
            work = ["total += count;"]
            for k in range(words):
                work.append(f"const uint32_t word{k} = column[{k}] ^ 0x{flip:08x}u;")
                part = sums[k * self.fields : (k + 1) * self.fields]
                work += packing.accumulate_c(f"word{k}", "count", part)
            step = [f"const uint32_t count = {name}[i];", *text.block("if (count != 0)", work)]
            body += text.counted("i", source.size, [*step, f"column += {self.stride};"])
        body += packing.separate_c(sums)
        for index, each in enumerate(sums):
            row = index // self.fields * self.fields + self.row_of(index % self.fields)
            bias = f"{('low', 'high')[row % 2]}_half(weights[{height // 2} * group + {row // 2}])"
            value = f"to_signed({each}) + {f'({bias} >> 4)' if self.lane_shift else bias}"
            if self.sums_type == HALFWORD:
                value = f"(int16_t)SATURATE({value}, {self.sum_bits})"
            body.append(f"sums[{height} * group + {row}] = {value};")
        return text.counted("group", self.padded_rows // height, body)

    def routines(self) -> list[Routine]:
        narrow = (
            f"Event-driven, {self.bits}-bit weights: adds the columns of the non-zero inputs in "
            f"16-bit lanes. It declines a bin with more than {self.capacity} events, or with so "
            "many counts that a lane could overflow."
        )
        wide = "The same sums in 32 bits, for a bin that the routine above declined."
        dsp = self.problem.has_dsp
        return [
            Routine(
                "events",
                narrow,
                self._portable_narrow(),
                events_arm.narrow_for_dsp(self) if dsp else None,
                may_decline=True,
            ),
            Routine("burst", wide, self._portable_wide(), events_arm.wide(self) if dsp else None),
        ]


def candidates(problem: Problem) -> Iterator[Events]:
    counts = all(source.dtype == BYTE and source.size >= 4 for source in problem.sources)
    if counts and len(problem.sources) <= 2 and problem.bits <= 8:
        widths = sorted({problem.kept_bits, max(problem.kept_bits, 16)})
        for unrolled, bits in itertools.product((False, True)[: 1 + problem.has_dsp], widths):
            kernel = Events(problem, unrolled, bits)
            if kernel.most_counts > 0 and 4 * kernel.stride <= MOST_COLUMN_BYTES:
                yield kernel
