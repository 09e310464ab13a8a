"""The event-driven kernel: each non-zero count adds one column of weights.

The table holds the bias as 16-bit pairs, then the columns. The narrow routine adds the events'
columns in 16-bit lanes, two rows a register. It declines a bin with more counts than the lanes or
its list can hold, and the wide routine then takes all columns with 32-bit sums.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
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
from implantc.firmware_gen.kernels.events import cortex_m0, cortex_m4, portable
from implantc.firmware_gen.kernels.packing import words_of

LANE_LIMIT = 2**15 - 1
# The limits of the assembly's immediate offsets, and of an entry's 24 bits for a column's place.
MOST_ROWS, MOST_UNROLLED_ROWS, MOST_EVENTS, MOST_BYTES = 4080, 256, 240, 2**24
MOST_SWEPT_ROWS_M0 = 32


def _spread(expected: float) -> float:
    """A bin's standard deviation: Poisson noise, and a population that fires together."""
    return math.sqrt(expected + (0.13 * expected) ** 2)


def _chance_above(limit: int, expected: float) -> float:
    return math.erfc((limit - expected) / (_spread(expected) + 1e-9) / math.sqrt(2)) / 2


class Form(Enum):
    """How the narrow routine finds and adds columns."""

    # Fields are offset to be unsigned, and are multiplied by the count.
    LISTED = auto()  # the events are listed once, for all chunks of rows
    SWEPT = auto()  # each chunk tests every input, which suits few rows or busy inputs
    # Fields are signed, SXTAB16 adds them, and a count of n is listed n times.
    REPEATED = auto()
    UNROLLED = auto()  # and each chunk has its own code


def _forms(problem: Problem) -> Iterator[Form]:
    if problem.bits == 8 or not problem.has_dsp:
        yield Form.LISTED
        if problem.rows <= (MOST_SWEPT_ROWS_M0 if problem.is_m0 else MOST_UNROLLED_ROWS):
            yield Form.SWEPT
    if problem.has_dsp:
        yield Form.REPEATED
        if problem.rows <= MOST_UNROLLED_ROWS:
            yield Form.UNROLLED


@dataclass(frozen=True, eq=False)
class Events(Kernel):
    form: Form

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        counts = all(source.dtype == BYTE and source.size >= 4 for source in problem.sources)
        within_reach = problem.rows <= MOST_ROWS and problem.weights.size < MOST_BYTES // 2
        if not (counts and within_reach and len(problem.sources) <= 2 and problem.bits <= 8):
            return
        widths = sorted({problem.kept_bits, max(problem.kept_bits, 16)})
        for form, bits in itertools.product(_forms(problem), widths):
            if (kernel := cls(problem, form, sum_bits=bits)).most_counts > 0:
                yield kernel

    @property
    def repeats(self) -> bool:
        return self.form in (Form.REPEATED, Form.UNROLLED)

    @property
    def unrolled(self) -> bool:
        return self.form is Form.UNROLLED

    @property
    def sweeps(self) -> bool:
        return self.form is Form.SWEPT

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
        return 0 if self.sweeps else min(room, self.most_counts, self.problem.columns, MOST_EVENTS)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        """(rows, how many such chunks): the rows that the narrow routine holds in registers."""
        return row_groups(self.stride * self.fields, 2 * self.problem.goal.most_sums)

    def _narrow_cycles(self) -> tuple[float, float, float]:
        """For the scan, for each event's column, and for starting and storing the sums."""
        problem, rows, events = self.problem, self.stride * self.fields, self.expected_events
        chunks, widening = sum(count for _, count in self.chunks), self.sums_type == WORD
        if self.repeats:
            event = (0.75 if self.bits == 8 else 1) * rows + (8 - 3 * self.unrolled) * chunks
            storing = (1.1 + widening + self.lane_shift / 3) * rows
            finish = storing + (12 - 6 * self.unrolled) * chunks
            return 0.75 * problem.columns + 14 * events, event, finish
        finish = (4.5 + 2 * widening) * rows + 12 * chunks
        if problem.has_dsp:
            finish = (3.5 + widening) * rows
        if self.sweeps:
            # For adding up an input, for a chunk's test of it, and for each weight of an event.
            rates = problem.goal.on_arm((0.8, 5, 1.07), (3.5, 6.7, 1.95))
            total, test, weight = rates or (4, 6, 3)
            return (total + test * chunks) * problem.columns, weight * rows, finish + 15 * chunks
        if problem.has_dsp:
            return 4.6 * problem.columns + 2 * events, rows + 8.5 * chunks, finish
        words = problem.columns / 4 * (1 - (1 - problem.density) ** 4)
        scan = problem.columns + 22 * words + 10 * events
        return scan, (1.8 if problem.is_m0 else 2) * rows + 12 * chunks, finish

    @property
    def cycles(self) -> float:
        problem, (scan, event, finish) = self.problem, self._narrow_cycles()
        # A clip that the kernel does not make is left to the next loop.
        finish += (self.sum_bits > problem.kept_bits) * problem.rows * (1 if problem.has_dsp else 4)
        declined = _chance_above(self.most_counts, self.expected_counts)
        if self.repeats or 0 < self.capacity < problem.columns:
            declined = max(declined, _chance_above(self.capacity, self.expected_events))
        # Rates drift after calibration, so count on more declined bins than it predicts.
        declined = min(3 * declined, 1)
        wide = (2 if problem.has_dsp else 1.5 + 4 * problem.density) * problem.weights.size
        return 45 + scan + finish + event * self.expected_events + declined * wide

    @property
    def bytes(self) -> float:
        coded = sum(count if self.unrolled else 1 for _, count in self.chunks)
        sources, chunk = len(self.problem.sources), 120 if self.problem.bias.any() else 150
        scan = 60 + 20 * sum(rows for rows, _ in self.chunks) if self.sweeps else 250
        code = 480 + scan * sources + chunk * coded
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
        limit = f"over {self.capacity} events, or " * (not self.sweeps)
        limit += "counts that could overflow a lane"
        narrow = (
            f"Event-driven: {self.problem.rows} x {self.problem.columns} weights. It adds the "
            "columns of the non-zero inputs in 16-bit lanes, and returns 1. It returns 0 for a "
            f"bin with {limit}.\n"
            f"`weights` holds {self.padded_rows} 16-bit biases, "
            f"{biases if self.repeats else 'the even ones plus 32768'}, then {self.stride} words "
            f"for each column. A word holds the {self.bits}-bit weights of its rows {order}, "
            f"lowest first and {fields}."
        )
        wide = "The same sums in 32 bits, for a bin that the event-driven routine declined."
        core = self.problem.goal.on_arm(cortex_m4, cortex_m0)
        fast, burst = (core.narrow(self), core.wide(self)) if core else (None, None)
        return [
            Routine("events", narrow, portable.narrow(self), fast, may_decline=True),
            Routine("burst", wide, portable.wide(self), burst),
        ]
