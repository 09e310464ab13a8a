"""Products of up to 30 bits by 30, and rounding with no bias, for what 16 bits cannot hold."""

from dataclasses import replace
from functools import reduce

import numpy as np

from implantc.ir.graph import Floats, Operator
from implantc.quantize import formats
from implantc.quantize.formats import WIDE_BITS, WIDE_HEADROOM, Format, exponent_above, to_integers
from implantc.quantize.lowering.arithmetic import WIDE_LIMIT, Arithmetic, Fixed, Value, peak_of

HALF_BITS = 15
# The dither steps by the golden ratio of its range, which spreads any run of its values evenly.
DITHER_BITS, DITHER_STEP = 24, 10_368_889
# A factor's rounding may change its product by this share of the product's need.
FACTOR_ERROR = 1 / 32


class WideArithmetic:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self.builder = arithmetic, arithmetic.builder
        self._dither: str | None = None

    def finish(self) -> None:
        """Step the dither, once in each bin."""
        if self._dither:
            self.builder.layer = "dither"
            stepped = self.builder.add_modulo(self._dither, DITHER_STEP, 1 << DITHER_BITS)
            self.builder.store(self._dither, stepped)

    def settle(self, value: Value, state: Format) -> Value:
        """Round to a state's step, up as often as the fraction says, so that nothing is lost."""
        if not isinstance(value, Fixed) or value.exponent >= state.exponent:
            return value
        builder, name = self.builder, f"{self.arithmetic.stem(value)}_settled"
        if self._dither is None:
            reader, builder.layer = builder.layer, "dither"
            self._dither = builder.register(0, 0, (1 << DITHER_BITS) - 1, "phase")
            builder.layer = reader
        bits = min(state.exponent - value.exponent, DITHER_BITS)
        source = builder.shift(value.name, min(31, state.exponent - value.exponent - bits))
        dither = builder.shift(self._dither, DITHER_BITS - bits, "dither")
        dithered = builder.add(source, dither, f"{name}_dithered")
        return Fixed(builder.shift(dithered, bits, name), state.exponent, value.peak)

    def integrate(
        self, operator: Operator, left: Value, right: Value, state: Format, peak: float
    ) -> Fixed:
        left, right = self.settle(left, state), self.settle(right, state)
        return self.arithmetic.integrate(operator, left, right, state, peak)

    def leak(self, value: Fixed, factors: Floats, state: Format, peak: float) -> Fixed:
        """k v = v - (1 - k) v, where 1 - k is the smaller and so the better known."""
        if peak_of(1 - factors) >= peak_of(factors):
            return self.multiply(value, factors, peak, state)
        lost = self.multiply(value, 1 - factors, peak, state)
        return self.integrate(Operator.SUBTRACT, value, lost, state, peak)

    def multiply(
        self, left: Fixed, right: Value, peak: float, state: Format | None = None
    ) -> Fixed:
        """Add up the products of the factors' halves, in the state's format if there is one."""
        arithmetic, builder = self.arithmetic, self.builder
        if not isinstance(right, Fixed):
            right = self._constant(right, left.peak)
        pairs = [(left, right)]
        if self._bound(left) * self._bound(right) > WIDE_LIMIT:
            lefts, rights = self._halves(left), self._halves(right)
            pairs = [(first, second) for first in lefts for second in rights]
        name = arithmetic.name if len(pairs) == 1 else f"{arithmetic.name}_part"
        terms = [
            Fixed(
                builder.binary(Operator.MULTIPLY, first.name, self._operand(second), name),
                first.exponent + second.exponent,
                peak,
            )
            for first, second in pairs
        ]
        if len(terms) == 1:
            return terms[0]
        if state:
            return reduce(lambda a, b: self.integrate(Operator.ADD, a, b, state, peak), terms)
        bound = arithmetic.bound(left) * arithmetic.bound(right)
        target = arithmetic.wide_format(min(bound, WIDE_HEADROOM * peak or np.inf), peak)
        return reduce(lambda a, b: arithmetic.integrate(Operator.ADD, a, b, target, peak), terms)

    def _bound(self, value: Fixed) -> int:
        return self.arithmetic.interval(value).peak

    def _operand(self, value: Fixed) -> str | int:
        bounds = self.arithmetic.interval(value)
        return bounds.low if bounds.low == bounds.high else value.name

    def _constant(self, factors: Floats, other_peak: float) -> Fixed:
        """15 bits if they will do, else 30."""
        top = exponent_above(peak_of(factors) or 1.0)
        error = np.abs(np.ldexp(to_integers(factors, top - HALF_BITS), top - HALF_BITS) - factors)
        will_do = error.max() * other_peak <= FACTOR_ERROR * self.arithmetic.need
        finest = top - (HALF_BITS if will_do else WIDE_BITS)
        exponent = formats.exact_exponent(factors, finest) if factors.any() else 0
        name = self.builder.constant(to_integers(factors, exponent), "factor")
        return Fixed(name, exponent, peak_of(factors))

    def _halves(self, value: Fixed) -> list[Fixed]:
        """Parts of at most 15 bits. Both have the value's sign, so their products never cancel."""
        builder = self.builder
        if self._bound(value) <= 1 << HALF_BITS:
            return [value]
        if self._bound(value) > 1 << WIDE_BITS:
            value = self.arithmetic.narrow(value, WIDE_BITS + 1)
        bits = max(1, (self._bound(value) - 1).bit_length() - HALF_BITS)
        known = builder.prover.constants.get(value.name)
        if known is not None and value.name not in builder.prover.parameters:
            rest = np.fmod(known, 1 << bits)
            high, low = builder.constant((known - rest) >> bits), builder.constant(rest)
        else:
            high = builder.shift(value.name, bits, "high", leak=True)
            below = builder.subtract(value.name, builder.multiply(high, 1 << bits), "rest")
            low = builder.clip(below, -(1 << bits), (1 << bits) - 1, "low")
        return [replace(value, name=low), Fixed(high, value.exponent + bits, value.peak)]
