"""The events kernel's table, and the limits within which its 16-bit lanes are exact."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from implantc.firmware_gen.kernels.base import Kernel, padded, rounded_up, row_groups
from implantc.firmware_gen.kernels.packing import words_of
from implantc.ir.program import Integers

LANE_LIMIT = 2**15 - 1
MOST_EVENTS = 240  # the limit of the assembly's immediate offsets


def spread(expected: float) -> float:
    """A bin's standard deviation: Poisson noise, and a population that fires together."""
    return math.sqrt(expected + (0.13 * expected) ** 2)


class Form(Enum):
    """How the narrow routine finds and adds columns."""

    # Fields are offset to be unsigned, and are multiplied by the count.
    LISTED = auto()  # the events are listed once, for all chunks of rows
    SWEPT = auto()  # each chunk tests every input, which suits few rows or busy inputs
    # Fields are signed, SXTAB16 adds them, and a count of n is listed n times.
    REPEATED = auto()
    UNROLLED = auto()  # and each chunk has its own code


@dataclass(frozen=True, eq=False)
class EventsLayout(Kernel):
    form: Form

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
        return self.product.bits

    @property
    def fields(self) -> int:
        return 32 // self.bits

    @property
    def stride(self) -> int:
        """The words of one column."""
        return -(-self.product.rows // self.fields)

    @property
    def padded_rows(self) -> int:
        """The burst routine always takes eight rows, where there are more than four."""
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
        weights = np.maximum(np.abs(self.product.weights).max(axis=1), 1)
        return int(((limit - np.abs(self.product.bias)) // weights).min())

    @property
    def expected_counts(self) -> float:
        return sum(source.size * source.mean for source in self.product.sources)

    @property
    def expected_events(self) -> float:
        return self.expected_counts if self.repeats else self.product.density * self.product.columns

    @property
    def capacity(self) -> int:
        """Of the list: room for rates that drift, but never enough to be slower than a burst."""
        room = math.ceil(1.5 * self.expected_events + 4 * spread(self.expected_events) + 16)
        return 0 if self.sweeps else min(room, self.most_counts, self.product.columns, MOST_EVENTS)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        """(rows, how many such chunks): the rows that the narrow routine holds in registers."""
        return row_groups(self.stride * self.fields, 2 * self.product.tuning.most_sums)

    def row_of(self, field: int) -> int:
        """Fields that lie 16 bits apart are neighbouring rows, so that sums come out in order."""
        return 2 * (field % (self.fields // 2)) + field // (self.fields // 2)

    @property
    def stored_bits(self) -> int:
        return self.bits

    def tables(self, weights: Integers, bias: Integers) -> dict[str, np.ndarray]:
        product = self.product
        weights = padded(weights, self.stride * self.fields, product.columns)
        order = [self.row_of(field) for field in range(self.fields)]
        fields = weights.T.reshape(product.columns, self.stride, self.fields)[:, :, order]
        bias = padded(bias << self.lane_shift, self.padded_rows).reshape(-1, 2)
        if not self.repeats:
            # The low lane is offset too, so that it never borrows from the high one.
            fields, bias = fields + (1 << self.bits - 1), bias + np.array([2**15, 0])
        overrun = np.zeros(self.padded_rows // self.fields - self.stride, np.uint32)
        parts = [words_of(bias, 16), words_of(fields, self.bits).ravel(), overrun]
        return {"weights": np.concatenate(parts)}
