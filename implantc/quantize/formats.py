"""Fixed-point formats. Every activation's scale is a power of two, so rescaling is a shift."""

import math
from dataclasses import dataclass

import numpy as np

from implantc.ir.graph import Floats
from implantc.ir.program import Integers

STATE_BITS = 16
# Rounding a leak toward zero takes half a step from the state in every update. A state that keeps
# more than this share of itself would feel that, so it gets more bits.
SLOW_LEAK, SLOW_STATE_BITS = 0.995, 24
# A format spans at least this many times the largest magnitude seen in calibration.
HEADROOM = 2.0
# Sums of counts stay bytes, which the event kernels read, if this many times their peak fits.
COUNT_HEADROOM = 4.0
# A constant is rounded no more coarsely than this many bits below the value that it joins.
CONSTANT_BITS = 13


def is_slow_leak(factors: Floats) -> bool:
    return bool(((np.abs(factors) > SLOW_LEAK) & (np.abs(factors) < 1)).any())


def exponent_above(magnitude: float) -> int:
    """The least e with magnitude <= 2**e."""
    return math.ceil(math.log2(max(magnitude, 1e-30)))


def to_integers(values: Floats | float, exponent: int) -> Integers:
    return np.floor(np.ldexp(values, -exponent) + 0.5).clip(-(2**62), 2**62).astype(np.int64)


def exact_exponent(values: Floats, finest: int) -> int:
    """The largest exponent that holds the values as well as `finest` does."""
    lowest_bits = int(np.bitwise_or.reduce(np.abs(to_integers(values, finest)), axis=None))
    return finest + ((lowest_bits & -lowest_bits).bit_length() - 1 if lowest_bits else 64)


@dataclass(frozen=True)
class Format:
    """Real value = integer * 2**exponent, for integers from low to high."""

    exponent: int
    low: int
    high: int

    @classmethod
    def spanning(cls, magnitude: float, bits: int, *, signed: bool = True) -> "Format":
        """The finest format of `bits` bits that reaches `magnitude`."""
        magnitude_bits = bits - (signed or bits >= STATE_BITS)
        low = -(1 << magnitude_bits) if signed else 0
        return cls(exponent_above(magnitude) - magnitude_bits, low, (1 << magnitude_bits) - 1)

    def hold(self, values: Floats) -> Integers:
        return to_integers(values, self.exponent).clip(self.low, self.high)


BYTE_COUNTS = Format(0, 0, 255)
