"""Fixed-point filters, what can be measured of their output, and the bounds that they keep to.

A filter never saturates, so it is linear but for rounding. Each of its values is therefore a sum
of past inputs and past rounding errors, weighted by impulse responses, and can be no larger than
the sum of those responses' magnitudes. Some input comes arbitrarily near that bound.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from implantc.ir.graph import require

COEFFICIENT_BITS = 30
ONE = 1 << COEFFICIENT_BITS
MAX_SECTIONS, MAX_ROWS, MOST_DEAD = 6, 512, 2**14
MOST_POWER = 2**30 - 1
# Responses are followed for this many of their longest time constant, by when the rest of their
# sum is far within the margin. That time constant is at most LONGEST_DECAY samples.
TIME_CONSTANTS, MARGIN, LONGEST_DECAY = 50, 1 + 1e-6, 20_000


@dataclass(frozen=True)
class Section:
    """Two poles and two zeros. Coefficients are in units of 2^-30, and each product rounds down.

    w[n] = x[n] * 2^shift + a1 w[n-1] + a2 w[n-2]
    y[n] = w[n] + b1 w[n-1] + b2 w[n-2]
    """

    shift: int
    a1: int
    a2: int
    b1: int
    b2: int

    @property
    def decay(self) -> float:
        """The time constant of its slower pole, in samples: infinite unless it is stable."""
        if not (abs(self.a2) < ONE and abs(self.a1) < ONE - self.a2):
            return math.inf
        return 1 / max(1 - np.abs(np.roots([ONE, -self.a1, -self.a2])).max(), 1e-12)


@dataclass(frozen=True)
class Filter:
    """Sections in series, of which there may be none, for inputs from -limit to limit."""

    limit: int
    sections: tuple[Section, ...] = ()

    @property
    def blocks_constants(self) -> bool:
        return any(ONE + each.b1 + each.b2 == 0 for each in self.sections)

    @property
    def steady_gains(self) -> list[int]:
        """Each section's w over a constant input to the filter, as a coefficient."""
        gains, gain = [], Fraction(ONE)
        for each in self.sections:
            gain *= Fraction(2) ** each.shift * ONE / (ONE - each.a1 - each.a2)
            gains.append(round(gain))
            gain *= Fraction(ONE + each.b1 + each.b2, ONE)
        return gains


class Statistic(StrEnum):
    """Of a filter's output y over a block. d[n] is y[n] - y[n-1].

    The magnitude of v is |v| with no `bits`. With some it is max(v, -1 - v) >> bits, which is
    within one of |v| / 2^bits, and takes an instruction less.
    """

    SUM = "sum"  # of y >> bits
    MAGNITUDE = "magnitude"  # the sum of the magnitudes of y - level
    LENGTH = "length"  # the sum of the magnitudes of d
    POWER = "power"  # (the sum of y^2) >> bits, or MOST_POWER if that is less
    ZERO_CROSSINGS = "zero_crossings"  # how often y < 0 changes
    TURNS = "turns"  # how often d < 0 changes
    CROSSINGS = "crossings"  # samples below the level, after `dead` samples that were not
    LAST = "last"  # the block's last y


@dataclass(frozen=True)
class Measure:
    statistic: Statistic
    bits: int = 0
    dead: int = 0


# These look back at the two outputs before the block.
LOOKING_BACK = {Statistic.LENGTH, Statistic.ZERO_CROSSINGS, Statistic.TURNS}


class Peaks(NamedTuple):
    """Magnitudes that no input can make a filter exceed, from rest or from a steady state."""

    inner: int  # of every w, and of every section's y
    output: int
    rounding: int  # by which the output can differ from that of exact arithmetic


@lru_cache(maxsize=256)
def peaks(filter_: Filter) -> Peaks:
    """Raises MalformedGraph unless every section is stable."""
    sections = filter_.sections
    if not sections:
        return Peaks(filter_.limit, filter_.limit, 0)
    from scipy.signal import lfilter

    require(len(sections) <= MAX_SECTIONS, "a filter has too many sections")
    for each in sections:
        fits = all(-2 * ONE <= c < 2 * ONE for c in (each.a1, each.a2, each.b1, each.b2))
        require(fits and abs(each.shift) <= COEFFICIENT_BITS, "a filter is malformed")
        require(each.decay <= LONGEST_DECAY, "a filter is not stable, or too nearly so")
    impulse = np.eye(1, math.ceil(TIME_CONSTANTS * max(each.decay for each in sections)))
    # A row for the largest input, and one for the largest error of each place that rounds.
    responses, inner, unsteady = filter_.limit * impulse, 0.0, 0.0
    for each, gain in zip(sections, filter_.steady_gains, strict=True):
        poles, zeros = np.array([[ONE, -each.a1, -each.a2], [ONE, each.b1, each.b2]]) / ONE
        # Two products and a shift round. A steady state is off by under two, which is what some
        # constant error would have done in all of the past.
        error = 2 + (each.shift < 0) + 2 * bool(gain) * poles.sum() + unsteady * 2.0**each.shift
        unsteady = 2 * bool(gain) * abs(zeros.sum())
        states = lfilter([1], poles, np.vstack([responses * 2.0**each.shift, error * impulse]))
        outputs = lfilter(zeros, [1], states)
        responses = np.vstack([outputs, ((each.b1 % ONE > 0) + (each.b2 % ONE > 0)) * impulse])
        inner = max(inner, np.abs(states).sum(), np.abs(responses).sum())
    sums = np.abs(responses).sum(axis=1)
    return Peaks(*(math.ceil(MARGIN * each) for each in (inner, sums.sum(), sums[1:].sum())))


def measure_range(measure: Measure, peak: int, level: int, rows: int) -> tuple[int, int]:
    """The least and greatest result, for outputs and levels of at most these magnitudes."""
    require(0 <= measure.bits < 64 and 0 <= measure.dead <= MOST_DEAD, "a measure is malformed")
    require(rows <= MAX_ROWS, "a block has too many rows")
    require(measure.bits < 32 or measure.statistic is Statistic.POWER, "a shift is too long")
    match measure.statistic:
        case Statistic.SUM:
            return rows * (-peak >> measure.bits), rows * (peak >> measure.bits)
        case Statistic.MAGNITUDE | Statistic.LENGTH:
            reach = 2 * peak if measure.statistic is Statistic.LENGTH else peak + level
            require(reach < 2**31, "a difference could overflow 32 bits")
            return 0, rows * (reach >> measure.bits)
        case Statistic.POWER:
            require(rows * peak**2 < 2**63, "a sum of squares could overflow 64 bits")
            return 0, min(rows * peak**2 >> measure.bits, MOST_POWER)
        case Statistic.CROSSINGS:
            return 0, math.ceil(rows / (measure.dead + 1))
        case Statistic.LAST:
            return -peak, peak
    require(2 * peak < 2**31, "a difference could overflow 32 bits")
    return 0, rows
