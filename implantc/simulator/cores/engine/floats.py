"""Single-precision arithmetic as Arm's FPU does it after reset.

That is IEEE 754 with rounding to nearest and with subnormals. The host does the arithmetic; only
the choice of NaN differs between the two, and is made here. Operands and results are bit patterns.
"""

import math

import numpy as np

from implantc.simulator.cores.engine.integers import signed, unsigned
from implantc.simulator.cores.engine.operations import HALFWORD, SIGNED, TRUNCATE, Op, Rounding
from implantc.simulator.cores.engine.primitives import (
    as_bits,
    as_float,
    fused_multiply_add,
    helper,
)

MAGNITUDE, INFINITY, QUIET = 0x7FFFFFFF, 0x7F800000, 0x00400000


@helper
def is_nan(bits: int) -> bool:
    return bits & MAGNITUDE > INFINITY


@helper
def _choose_nan(a: int, b: int, c: int) -> int:
    """The first signalling NaN, else the first quiet one, else the default NaN."""
    for bits in (a, b, c):
        if is_nan(bits) and not bits & QUIET:
            return bits | QUIET
    for bits in (a, b, c):
        if is_nan(bits):
            return bits
    return INFINITY | QUIET


@helper
def _fused(a: int, b: int, c: int) -> int:
    result = as_bits(fused_multiply_add(as_float(a), as_float(b), as_float(c)))
    if not is_nan(result):
        return result
    # Infinity times zero is invalid even when the addend is a quiet NaN.
    x, y = a & MAGNITUDE, b & MAGNITUDE
    invalid = min(x, y) == 0 and max(x, y) == INFINITY
    return INFINITY | QUIET if invalid and c & QUIET else _choose_nan(c, a, b)


@helper
def _compare(a: int, b: int) -> int:
    if is_nan(a) or is_nan(b):
        return 0b0011
    if as_float(a) == as_float(b):
        return 0b0110
    return 0b1000 if as_float(a) < as_float(b) else 0b0010


@helper
def _to_fixed(a: int, fraction_bits: int, mode: int) -> int:
    if is_nan(a):
        return 0
    size = 1 << (16 if mode & HALFWORD else 32)
    lowest = -(size >> 1) if mode & SIGNED else 0
    value = min(max(float(as_float(a)) * float(1 << fraction_bits), lowest), lowest + size - 1)
    return int(value if mode & TRUNCATE else np.rint(value))


@helper
def _from_fixed(a: int, fraction_bits: int, mode: int) -> int:
    bits = 16 if mode & HALFWORD else 32
    value = signed(a, bits) if mode & SIGNED else a & ((1 << bits) - 1)
    return as_bits(np.float32(value / (1 << fraction_bits)))


@helper
def _round(a: int, mode: int) -> int:
    if is_nan(a):
        return a | QUIET
    size = float(as_float(a & MAGNITUDE))
    if mode == Rounding.EVEN:
        size = np.rint(size)
    elif mode == (Rounding.DOWN.value if a < 0 else Rounding.UP.value):
        size = np.ceil(size)
    else:
        size = np.floor(size + 0.5 * (mode == Rounding.AWAY))
    return a & ~MAGNITUDE | as_bits(np.float32(size))


@helper
def _extreme(a: int, b: int, is_least: int) -> int:
    if is_nan(a) != is_nan(b) and (a if is_nan(a) else b) & QUIET:
        return b if is_nan(a) else a
    if is_nan(a) or is_nan(b):
        return _choose_nan(a, b, 0)
    is_less = a ^ (a >> 31 & MAGNITUDE) < b ^ (b >> 31 & MAGNITUDE)  # so -0 is less than 0
    return a if is_less == is_least else b


@helper
def _to_half(a: int) -> int:
    sign = a >> 16 & 0x8000
    if is_nan(a):
        return sign | 0x7E00 | (a >> 13 & 0x1FF)
    exponent = max((a >> 23 & 255) - 127, -14)
    if exponent > 15:
        return sign | 0x7C00
    # The significand has its leading one at bit 10, so rounding up carries into the exponent.
    significand = np.rint(math.ldexp(float(as_float(a & MAGNITUDE)), 10 - exponent))
    return sign | ((exponent + 14 << 10) + int(significand))


@helper
def _from_half(a: int) -> int:
    sign, exponent, fraction = (a & 0x8000) << 16, a >> 10 & 31, a & 0x3FF
    if exponent == 31:
        return sign | INFINITY | fraction << 13 | (QUIET if fraction else 0)
    significand = fraction | 0x400 if exponent else fraction
    return sign | as_bits(np.float32(math.ldexp(float(significand), max(exponent, 1) - 25)))


@helper
def float_result(op: int, a: int, b: int, c: int, n: int) -> int:
    if op == Op.FLOAT_FUSED:
        return _fused(a, b, c)
    if op == Op.FLOAT_COMPARE:
        return _compare(a, b) << 28 | unsigned(c) & 0x0FFFFFFF
    if op == Op.FLOAT_TO_FIXED:
        return _to_fixed(a, b, n)
    if op == Op.FLOAT_FROM_FIXED:
        return _from_fixed(a, b, n)
    if op == Op.FLOAT_ROUND:
        return _round(a, n)
    if op == Op.FLOAT_EXTREME:
        return _extreme(a, b, n)
    if op == Op.FLOAT_TO_HALF:
        return _to_half(a)
    if op == Op.FLOAT_FROM_HALF:
        return _from_half(a)
    if op == Op.FLOAT_ADD:
        result = as_float(a) + as_float(b)
    elif op == Op.FLOAT_SUBTRACT:
        result = as_float(a) - as_float(b)
    elif op == Op.FLOAT_MULTIPLY:
        result = as_float(a) * as_float(b)
    elif op == Op.FLOAT_DIVIDE:
        result = as_float(a) / as_float(b)
    else:
        result = np.sqrt(as_float(a))
    return _choose_nan(a, b, 0) if is_nan(as_bits(result)) else as_bits(result)
