"""Linear forms: a constant plus multiples of unknown integers.

A form says more than an interval. Its coefficients give a pointer's stride and alignment, and two
forms that share a symbol are related, as the start and the end of a list are.
"""

import itertools
import math
from typing import NamedTuple

WORD = 1 << 32
SIGNED, UNSIGNED = -(1 << 31), 0  # where the 2^32 values of a word start

_serials = itertools.count()


class Symbol:
    """An unknown integer from `low` to `high`.

    `origin` is None for data. A loop counter is its own origin, and is the origin of whatever is
    made from it and from constants alone: such a symbol would be known if the loop were unrolled.
    """

    __slots__ = ("high", "low", "meaning", "origin", "serial")

    def __init__(self, low: int, high: int, origin: "Symbol | None" = None) -> None:
        self.low, self.high, self.origin, self.serial = low, high, origin, next(_serials)
        self.meaning: Test | None = None  # if it is 1 where a test holds and 0 elsewhere

    @property
    def is_counter(self) -> bool:
        return self.origin is self

    def __repr__(self) -> str:
        return f"s{self.serial}[{self.low}, {self.high}]"


def new_counter(high: int) -> Symbol:
    counter = Symbol(0, high)
    counter.origin = counter
    return counter


Terms = tuple[tuple[Symbol, int], ...]  # oldest symbol first; no coefficient is zero


class Form(NamedTuple):
    offset: int
    terms: Terms = ()

    @classmethod
    def of(cls, symbol: Symbol, coefficient: int = 1, offset: int = 0) -> "Form":
        return cls(offset, ((symbol, coefficient),) if coefficient else ())

    @property
    def stride(self) -> int:
        """Its values are the offset plus multiples of this, which is 0 for a constant."""
        return math.gcd(*(coefficient for _, coefficient in self.terms))

    def coefficient(self, symbol: Symbol) -> int:
        return next((coefficient for each, coefficient in self.terms if each is symbol), 0)

    def shifted(self, amount: int) -> "Form":
        return Form(self.offset + amount, self.terms)

    def times(self, factor: int) -> "Form":
        terms = tuple((symbol, coefficient * factor) for symbol, coefficient in self.terms)
        return Form(self.offset * factor, terms if factor else ())

    def over(self, divisor: int) -> "Form":
        """Divide, rounding down, by something that divides every coefficient."""
        terms = tuple((symbol, coefficient // divisor) for symbol, coefficient in self.terms)
        return Form(self.offset // divisor, terms)

    def plus(self, other: "Form", factor: int = 1) -> "Form":
        """self + factor * other."""
        offset = self.offset + factor * other.offset
        if not other.terms:
            return Form(offset, self.terms)
        merged = dict(self.terms)
        for symbol, coefficient in other.terms:
            merged[symbol] = merged.get(symbol, 0) + factor * coefficient
        terms = [term for term in merged.items() if term[1]]
        return Form(offset, tuple(sorted(terms, key=lambda term: term[0].serial)))

    def minus(self, other: "Form") -> "Form":
        return self.plus(other, -1)

    def given(self, symbol: Symbol, value: int) -> "Form":
        return self.plus(Form.of(symbol, -1, value), self.coefficient(symbol))

    def modulo(self, modulus: int) -> "Form":
        """Without the terms that are multiples of the modulus."""
        return Form(self.offset % modulus, tuple(term for term in self.terms if term[1] % modulus))

    def wrapped(self) -> "Form":
        """The one spelling of the form as a 32-bit word: every number in it is an int32."""
        terms = self.terms
        if terms and not all(SIGNED <= coefficient < -SIGNED for _, coefficient in terms):
            terms = tuple((symbol, as_int32(factor)) for symbol, factor in terms if factor % WORD)
        return Form((self.offset - SIGNED) % WORD + SIGNED, terms)


class Test(NamedTuple):
    """Whether `number` lies from 0 to `span`, or the opposite if `inside` is False."""

    number: Form
    span: float = math.inf
    inside: bool = True

    def opposite(self) -> "Test":
        if self.span == math.inf:
            return Test(Form(-1).minus(self.number))
        return Test(self.number, self.span, not self.inside)


def as_int32(number: int) -> int:
    return (number - SIGNED) % WORD + SIGNED


def factored(terms: Terms) -> tuple[int, Terms]:
    """A scale and coprime terms that start positive, which all multiples of a form share."""
    scale = math.gcd(*(coefficient for _, coefficient in terms)) * (1 if terms[0][1] > 0 else -1)
    if scale == 1:
        return 1, terms
    return scale, tuple((symbol, coefficient // scale) for symbol, coefficient in terms)


def origin_of(*forms: Form) -> Symbol | None:
    """The innermost loop counter behind the forms, if they hold no data."""
    innermost = None
    for form in forms:
        for symbol, _ in form.terms:
            if symbol.origin is None:
                return None
            if innermost is None or symbol.origin.serial > innermost.serial:
                innermost = symbol.origin
    return innermost


def unknown(low: int, high: int, *sources: Form) -> Form:
    """A new symbol for something computed from the sources, or for data if there are none."""
    return Form(low) if low == high else Form.of(Symbol(low, high, origin_of(*sources)))


def unknown_word(*sources: Form) -> Form:
    return unknown(SIGNED, -SIGNED - 1, *sources)
