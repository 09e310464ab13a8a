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
from typing import Self

import numpy as np

from implantc.firmware_gen.kernels.base import (
    BYTE,
    WORD,
    Kernel,
    Problem,
    Routine,
    padded,
    rounded_up,
    row_groups,
)
from implantc.firmware_gen.kernels.base import HALFWORD as HALFWORD
from implantc.firmware_gen.kernels.events import cortex_m0, cortex_m4, cortex_m4_burst, portable
from implantc.firmware_gen.kernels.packing import words_of

LANE_LIMIT = 2**15 - 1
# The limits of the assembly's immediate offsets, and of an entry's 24 bits for a column's place.
MOST_ROWS, MOST_UNROLLED_ROWS, MOST_EVENTS, MOST_BYTES = 4080, 256, 240, 2**24


def _spread(expected: float) -> float:
    """A bin's standard deviation: Poisson noise, and a population that fires together."""
    return math.sqrt(expected + (0.13 * expected) ** 2)


def _chance_above(limit: int, expected: float) -> float:
    return math.erfc((limit - expected) / (_spread(expected) + 1e-9) / math.sqrt(2)) / 2


@dataclass(frozen=True, eq=False)
class Events(Kernel):
    # If so, fields are signed, SXTAB16 adds them, and a count of n is listed n times. If not,
    # they are offset to be unsigned, and are multiplied by the count.
    repeats: bool
    unrolled: bool  # whether each chunk of rows has its own code

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        counts = all(source.dtype == BYTE and source.size >= 4 for source in problem.sources)
        within_reach = problem.rows <= MOST_ROWS and problem.weights.size < MOST_BYTES // 2
        if not (counts and within_reach and len(problem.sources) <= 2 and problem.bits <= 8):
            return
        forms = [(False, False)] if problem.bits == 8 or not problem.has_dsp else []
        if problem.has_dsp:
            forms += [(True, False), *[(True, True)] * (problem.rows <= MOST_UNROLLED_ROWS)]
        widths = sorted({problem.kept_bits, max(problem.kept_bits, 16)})
        for (repeats, unrolled), bits in itertools.product(forms, widths):
            if (kernel := cls(problem, repeats, unrolled, sum_bits=bits)).most_counts > 0:
                yield kernel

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
    def lane_shift(self) -> int:
        """SXTAB16 adds bytes, so a nibble is added as the top half of one."""
        return 8 - self.bits if self.repeats else 0

    @cached_property
    def most_counts(self) -> int:
        """The total count up to which no lane can overflow or need saturating."""
        limit = min(LANE_LIMIT >> self.lane_shift, (1 << self.sum_bits - 1) - 1)
        weights = np.maximum(np.abs(self.problem.weights).max(axis=1), 1)
        return int(((limit - np.abs(self.problem.bias)) // weights).min())

    @property
    def expected_counts(self) -> float:
        return sum(source.size * source.mean for source in self.problem.sources)

    @property
    def expected_events(self) -> float:
        return self.expected_counts if self.repeats else self.problem.density * self.problem.columns

    @property
    def capacity(self) -> int:
        """Of the list: room for rates that drift, but never enough to be slower than wide."""
        room = math.ceil(1.5 * self.expected_events + 4 * _spread(self.expected_events) + 16)
        return min(room, self.most_counts, self.problem.columns, MOST_EVENTS)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        """(rows, how many such chunks): the rows that the narrow routine holds in registers."""
        roomy = not (self.problem.has_dsp or self.problem.is_m0 or self.problem.goal.small)
        return row_groups(self.stride * self.fields, 32 if roomy else 16)

    def _narrow_cycles(self) -> tuple[float, float, float]:
        """For the scan, for each event's column, and for starting and storing the sums."""
        problem, rows, events = self.problem, self.stride * self.fields, self.expected_events
        chunks, widening = sum(count for _, count in self.chunks), self.sums_type == WORD
        if self.repeats:
            event = (0.75 if self.bits == 8 else 1) * rows + (8 - 2 * self.unrolled) * chunks
            finish = (1.1 + widening + self.lane_shift / 3) * rows + (
                12 - 6 * self.unrolled
            ) * chunks
            return 0.75 * problem.columns + 14 * events, event, finish
        if problem.has_dsp:
            return 5.3 * problem.columns + 2 * events, rows + 9 * chunks, (3.5 + widening) * rows
        words = problem.columns / 4 * (1 - (1 - problem.density) ** 4)
        scan = problem.columns + 22 * words + 10 * events
        event = 1.8 * rows + 14 * chunks if problem.is_m0 else 2 * rows + 14 * chunks
        return scan, event, (4.5 + 2 * widening) * rows + 12 * chunks

    @property
    def cycles(self) -> float:
        problem, (scan, event, finish) = self.problem, self._narrow_cycles()
        # A clip that the kernel does not make is left to the next loop.
        finish += (self.sum_bits > problem.kept_bits) * problem.rows * (1 if problem.has_dsp else 4)
        declined = _chance_above(self.most_counts, self.expected_counts)
        if self.repeats or self.capacity < problem.columns:
            declined = max(declined, _chance_above(self.capacity, self.expected_events))
        # Rates drift after calibration, so count on more declined bins than it predicts.
        declined = min(3 * declined, 1)
        wide = (2 if problem.has_dsp else 1.5 + 4 * problem.density) * problem.weights.size
        return 45 + scan + finish + event * self.expected_events + declined * wide

    @property
    def bytes(self) -> float:
        coded = sum(count if self.unrolled else 1 for _, count in self.chunks)
        code = (
            250 * len(self.problem.sources)
            + 500
            + (100 if self.problem.bias.any() else 120) * coded
        )
        return code + 2 * self.padded_rows + 4 * self.stride * self.problem.columns

    @property
    def stack(self) -> int:
        return max(4 * self.capacity, 2 * self.problem.columns * self.problem.has_dsp)

    def row_of(self, field: int) -> int:
        """Fields that lie 16 bits apart are neighbouring rows, so that sums come out in order."""
        return 2 * (field % (self.fields // 2)) + field // (self.fields // 2)

    def tables(self) -> dict[str, np.ndarray]:
        problem = self.problem
        weights = padded(problem.weights, self.stride * self.fields, problem.columns)
        order = [self.row_of(field) for field in range(self.fields)]
        fields = weights.T.reshape(problem.columns, self.stride, self.fields)[:, :, order]
        bias = padded(problem.bias << self.lane_shift, self.padded_rows).reshape(-1, 2)
        if not self.repeats:
            # The low lane is offset too, so that it never borrows from the high one.
            fields, bias = fields + (1 << self.bits - 1), bias + np.array([2**15, 0])
        overrun = np.zeros(self.padded_rows // self.fields - self.stride, np.uint32)
        parts = [words_of(bias, 16), words_of(fields, self.bits).ravel(), overrun]
        return {"weights": np.concatenate(parts)}

    def routines(self) -> list[Routine]:
        order = ", ".join(str(self.row_of(field)) for field in range(self.fields))
        fields = "signed" if self.repeats else f"with {1 << self.bits - 1} added"
        biases = f"times {1 << self.lane_shift}" if self.lane_shift else "as they are"
        narrow = (
            f"Event-driven: {self.problem.rows} x {self.problem.columns} weights. It adds the "
            "columns of the non-zero inputs in 16-bit lanes, and returns 1. It returns 0 for a "
            f"bin with over {self.capacity} events, or counts that could overflow a lane.\n"
            f"`weights` holds {self.padded_rows} 16-bit biases, "
            f"{biases if self.repeats else 'the even ones plus 32768'}, then {self.stride} words "
            f"for each column. A word holds the {self.bits}-bit weights of its rows {order}, "
            f"lowest first and {fields}."
        )
        wide = "The same sums in 32 bits, for a bin that the event-driven routine declined."
        writers = self.problem.goal.on_arm(
            (cortex_m4.narrow, cortex_m4_burst.wide), (cortex_m0.narrow, cortex_m0.wide)
        )
        fast, burst = (write(self) for write in writers) if writers else (None, None)
        return [
            Routine("events", narrow, portable.narrow(self), fast, may_decline=True),
            Routine("burst", wide, portable.wide(self), burst),
        ]
