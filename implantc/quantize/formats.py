"""Fixed-point formats. Every activation's scale is a power of two, so rescaling is a shift."""

import math
from dataclasses import dataclass

import numpy as np

from implantc.ir.graph import Curve, Floats
from implantc.ir.program import Integers

STATE_BITS = 16
# A wide value has this many bits, so that two of them add up within 32.
WIDE_BITS = 30
# A steady error may reach this share of an element's need. `needs` says what that is.
ALLOWED_ERROR = 1 / 32
# An element that moves by less than this share of its need hardly matters.
NEGLIGIBLE = 1 / 16
# Rounding to a wide format leaves this many bits below the need, and the rest are headroom.
NEED_BITS = 9
# A format spans at least this many times the largest magnitude seen in calibration.
HEADROOM = 2.0
WIDE_HEADROOM = 64.0
# Sums of counts stay bytes, which the event kernels read, if this many times their peak fits.
COUNT_HEADROOM = 4.0
# A constant is rounded no more coarsely than this many bits below the value that it joins.
CONSTANT_BITS = 13
# Beyond plus or minus this, each curve is within 0.0007 of its limit.
FLAT_BEYOND = {Curve.SIGMOID: 8.0, Curve.TANH: 4.0, Curve.ERF: 4.0}


def outgrows_16_bits(peak: float, need: float) -> bool:
    return 2 * HEADROOM * peak / 2 ** (STATE_BITS - 1) > ALLOWED_ERROR * need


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

    @classmethod
    def wide(cls, least: float, most: float, need: float) -> "Format":
        """Reaches `least`, and as far toward `most` as leaves a step well below the need."""
        resolving = need * 2.0 ** (WIDE_BITS - 2 - NEED_BITS)
        return cls.spanning(min(most, max(least, resolving)), WIDE_BITS)

    def hold(self, values: Floats) -> Integers:
        return to_integers(values, self.exponent).clip(self.low, self.high)


BYTE_COUNTS = Format(0, 0, 255)
