"""What micro-operations do to forms. One that is not listed here leaves an unknown word.

That is always sound, and it costs nothing for the arithmetic of data, which steers no loop.
"""

from collections.abc import Callable

from implantc.simulator.bound.forms import SIGNED, UNSIGNED, WORD, Form, Test, unknown, unknown_word
from implantc.simulator.bound.state import State
from implantc.simulator.cores.engine.operations import Op

Rule = Callable[[State, Form, Form, Form, int], Form | None]  # of the state, a, b, c and n


def _alignment(form: Form) -> int:
    """The largest power of two that divides every value of the form."""
    bits = form.offset | form.stride | WORD
    return bits & -bits


def _floor(state: State, number: Form, bits: int) -> Form:
    if number.stride % (1 << bits) == 0:
        return number.over(1 << bits)
    low, high = state.range(number)
    return unknown(low >> bits, high >> bits, number)


def shift_right(state: State, word: Form, bits: int, start: int) -> Form:
    return _floor(state, state.integer(word, start), bits) if bits else word


def low_bits(state: State, word: Form, bits: int, start: int = 0) -> Form:
    """The integer from `start` up that has the word's low bits."""
    size = 1 << bits
    word = word.modulo(size)
    low, high = state.range(word)
    turns = (low - start) // size
    if (high - start) // size == turns:
        return word.shifted(-turns * size)
    step = word.stride & -word.stride
    first = start + (word.offset - start) % step
    return unknown(0, size // step - 1, word).times(step).shifted(first)


def _masked(state: State, word: Form, mask: int) -> Form:
    if not word.terms or not mask:
        return Form(word.offset & mask)
    lowest, bits = (mask & -mask).bit_length() - 1, mask.bit_length()
    if mask == (1 << bits) - (1 << lowest):
        field = word if bits == 32 else low_bits(state, word, bits)
        return _floor(state, field, lowest).times(1 << lowest)
    return unknown(0, mask >> lowest, word).times(1 << lowest)


def _are_truths(state: State, *forms: Form) -> bool:
    return all(low >= 0 and high <= 1 for low, high in map(state.range, forms))


def _and(state: State, a: Form, b: Form) -> Form:
    if not (a.terms and b.terms):
        word, mask = (a, b) if a.terms else (b, a)
        return _masked(state, word, mask.offset % WORD)
    if _are_truths(state, a, b):
        return state.truth(Test(a.plus(b).shifted(-2)))
    most = min(state.range(state.integer(each, UNSIGNED))[1] for each in (a, b))
    step = max(_alignment(a), _alignment(b))
    return unknown(0, most // step, a, b).times(step)


def _or(state: State, a: Form, b: Form, exclusive: bool) -> Form:
    if not (a.terms or b.terms):
        return Form(a.offset ^ b.offset if exclusive else a.offset | b.offset)
    if exclusive and Form(-1) in (a, b):
        return _inverted(a if a.terms else b)
    if _are_truths(state, a, b):
        return state.truth(Test(a.plus(b).shifted(-1), 0 if exclusive else 1))
    tops = [state.range(state.integer(each, UNSIGNED))[1] for each in (a, b)]
    if tops[0] < _alignment(b) or tops[1] < _alignment(a):  # no bit is set in both
        return a.plus(b)
    step = min(_alignment(a), _alignment(b))
    return unknown(0, ((1 << max(tops).bit_length()) - 1) // step, a, b).times(step)


def _inverted(word: Form) -> Form:
    return Form(-1).minus(word)


def _product(state: State, a: Form, b: Form) -> Form:
    if not (a.terms and b.terms):
        return a.times(b.offset) if a.terms else b.times(a.offset)
    corners = [x * y for x in state.range(a) for y in state.range(b)]
    if max(corners) - min(corners) >= WORD:
        return unknown_word(a, b)
    return unknown(min(corners), max(corners), a, b)


def _shift_by(state: State, word: Form, amount: Form, start: int | None) -> Form:
    """To the left if `start` is None, else to the right as a signed or an unsigned word."""
    if not amount.terms:
        bits = min(amount.offset & 255, 32)
        return word.times(1 << bits) if start is None else shift_right(state, word, bits, start)
    if start is None:
        return unknown_word(word, amount).times(_alignment(word))
    low, high = state.range(state.integer(word, start))
    return unknown(min(low, 0), max(high, 0), word, amount)


def _rotated(state: State, word: Form, bits: int, mask: int = WORD - 1) -> Form:
    """The word rotated right and then masked."""
    if mask < WORD >> bits:
        return _masked(state, shift_right(state, word, bits, UNSIGNED), mask)
    if mask % (WORD >> bits) == 0:
        return _masked(state, word.times(WORD >> bits).wrapped(), mask)
    if word.terms:
        return unknown(0, mask, word)
    return Form((word.offset % WORD) * (WORD + 1) >> bits & mask)


def _merge(state: State, a: Form, b: Form, c: Form, n: int) -> Form | None:
    if c.terms:
        return None
    return _masked(state, a, ~c.offset % WORD).plus(_rotated(state, b, n, c.offset % WORD))


def _extract(state: State, a: Form, b: Form, c: Form, n: int) -> Form:
    return low_bits(state, shift_right(state, a, n, SIGNED), b.offset, -(1 << b.offset - 1))


def equality(state: State, difference: Form) -> Test:
    """That a word is zero."""
    low, high = state.range(difference)
    is_exact = low > -WORD and high < WORD
    return Test(difference if is_exact else state.integer(difference, SIGNED), span=0)


def at_least(state: State, a: Form, b: Form, start: int, margin: int = 0) -> Test:
    """That a >= b + margin, for signed or unsigned words."""
    if start == UNSIGNED:
        # Compilers check both ends of a range at once: a negative number is a huge unsigned one.
        if not b.terms and b.offset >= 1 - margin and state.exact(a, UNSIGNED) is None:
            return Test(state.integer(a, SIGNED), b.offset + margin - 1, inside=False)
        if not a.terms and a.offset >= margin and state.exact(b, UNSIGNED) is None:
            return Test(state.integer(b, SIGNED), a.offset - margin)
    return Test(state.integer(a, start).minus(state.integer(b, start)).shifted(-margin))


def _leading_zeros(state: State, a: Form) -> Form:
    low, high = state.range(state.integer(a, UNSIGNED))
    return unknown(32 - high.bit_length(), 32 - low.bit_length(), a)


def _clamp(state: State, a: Form, b: Form, c: Form, n: int) -> Form:
    number = state.integer(shift_right(state, a, n, SIGNED), SIGNED)
    low, high = state.range(number)
    if b.offset <= low and high <= c.offset:
        return number
    low, high = (min(max(end, b.offset), c.offset) for end in (low, high))
    return unknown(low, high, a)


def _multiply_halves(state: State, a: Form, b: Form, c: Form, n: int) -> Form:
    left, right = (
        _extract(state, word, Form(16), c, 16 * bool(n & bit)) for word, bit in ((a, 2), (b, 1))
    )
    return c.plus(_product(state, left, right))


RULES: dict[Op, Rule] = {
    Op.MOVE: lambda s, a, b, c, n: a,
    Op.ADD: lambda s, a, b, c, n: a.plus(b),
    Op.SUBTRACT: lambda s, a, b, c, n: a.minus(b),
    Op.AND: lambda s, a, b, c, n: _and(s, a, b),
    Op.AND_NOT: lambda s, a, b, c, n: _and(s, a, _inverted(b)),
    Op.OR: lambda s, a, b, c, n: _or(s, a, b, exclusive=False),
    Op.XOR: lambda s, a, b, c, n: _or(s, a, b, exclusive=True),
    Op.SHIFT_LEFT: lambda s, a, b, c, n: _shift_by(s, a, b, None),
    Op.SHIFT_RIGHT: lambda s, a, b, c, n: _shift_by(s, a, b, UNSIGNED),
    Op.SHIFT_RIGHT_SIGNED: lambda s, a, b, c, n: _shift_by(s, a, b, SIGNED),
    Op.ROTATE: lambda s, a, b, c, n: None if b.terms else _rotated(s, a, b.offset & 31),
    Op.ADD_LEFT: lambda s, a, b, c, n: a.plus(b, 1 << n),
    Op.ADD_RIGHT_SIGNED: lambda s, a, b, c, n: a.plus(shift_right(s, b, n, SIGNED)),
    Op.MERGE: _merge,
    Op.EXTRACT_SIGNED: _extract,
    Op.LESS: lambda s, a, b, c, n: s.truth(at_least(s, a, b, SIGNED).opposite()),
    Op.LESS_UNSIGNED: lambda s, a, b, c, n: s.truth(at_least(s, a, b, UNSIGNED).opposite()),
    Op.LEADING_ZEROS: lambda s, a, b, c, n: _leading_zeros(s, a),
    Op.MULTIPLY: lambda s, a, b, c, n: _product(s, a, b),
    Op.MULTIPLY_ADD: lambda s, a, b, c, n: c.plus(_product(s, a, b)),
    Op.MULTIPLY_SUBTRACT: lambda s, a, b, c, n: c.minus(_product(s, a, b)),
    Op.MULTIPLY_HALVES: _multiply_halves,
    Op.CLAMP: _clamp,
}
