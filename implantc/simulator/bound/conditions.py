"""Arm's flags, and every branch condition as a test of one form."""

from typing import NamedTuple

from implantc.simulator.bound import words
from implantc.simulator.bound.forms import SIGNED, UNSIGNED, WORD, Form, unknown
from implantc.simulator.bound.state import State
from implantc.simulator.cores.engine.operations import REGISTER_COUNT, Op
from implantc.simulator.cores.instruction import Condition, MicroOp

# The flags are kept as what they were set from, in registers that no core has. N and Z come from
# RESULT. SOURCE says how C comes from LEFT and RIGHT, and V counts only while WHOLE is there.
RESULT, LEFT, RIGHT, SOURCE, WHOLE = FLAG_REGISTERS = range(REGISTER_COUNT, REGISTER_COUNT + 5)
_SUM, _DIFFERENCE, _BIT = Form(0), Form(1), Form(2)  # _BIT: C is bit RIGHT of LEFT


class Test(NamedTuple):
    """`number` >= 0; or, if `equal` is not None, whether `number` == 0 is `equal`."""

    number: Form
    equal: bool | None = None

    def opposite(self) -> "Test":
        if self.equal is None:
            return Test(Form(-1).minus(self.number))
        return Test(self.number, not self.equal)

    def assume(self, state: State) -> bool:
        """Narrow the state to where the test holds, and return whether it can."""
        if self.equal is None:
            return state.assume(self.number, 0)
        if self.equal:
            return state.assume(self.number, 0, 0)
        low, high = state.range(self.number)
        if low == 0:
            return state.assume(self.number, 1)
        return high != 0 or state.assume(self.number, low, -1)


def _equality(state: State, difference: Form) -> Test:
    low, high = state.range(difference)
    is_exact = low > -WORD and high < WORD
    return Test(difference if is_exact else state.integer(difference, SIGNED), equal=True)


def _difference(state: State, a: Form, b: Form, start: int) -> Form:
    return state.integer(a, start).minus(state.integer(b, start))


def _carry(state: State) -> Form:
    """A number that is not negative if C is set. After arithmetic it is 0 only if Z is set too."""
    source, left, right = state.read(SOURCE), state.read(LEFT), state.read(RIGHT)
    if source == _DIFFERENCE:
        return _difference(state, left, right, UNSIGNED)
    if source == _SUM:
        return state.integer(left, UNSIGNED).plus(state.integer(right, UNSIGNED)).shifted(-WORD)
    if source == _BIT and not right.terms:
        moved = words.shift_right(state, left, right.offset, UNSIGNED)
        return words.low_bits(state, moved, 1).shifted(-1)
    return unknown(-1, 1)


def _ordered(state: State, condition: Condition) -> Form:
    """A number with the sign of the comparison behind HI, GE or GT."""
    source, left, right = state.read(SOURCE), state.read(LEFT), state.read(RIGHT)
    if WHOLE not in state.values or source not in (_SUM, _DIFFERENCE):
        return unknown(-1, 1)
    if condition is Condition.HI:
        return _carry(state)
    sign = 1 if source == _SUM else -1
    return state.integer(left, SIGNED).plus(state.integer(right, SIGNED), sign)


def flag_test(state: State, condition: Condition) -> Test:
    match even := Condition(condition & ~1):
        case Condition.EQ:
            test = _equality(state, state.read(RESULT))
        case Condition.CS:
            test = Test(_carry(state))
        case Condition.MI:
            test = Test(state.integer(state.read(RESULT), SIGNED)).opposite()
        case Condition.VS:
            test = Test(unknown(-1, 0))
        case _:
            test = Test(_ordered(state, even).shifted(0 if even is Condition.GE else -1))
    return test.opposite() if condition & 1 else test


def register_test(state: State, branch: MicroOp) -> Test:
    """When a branch that compares two registers is taken."""
    a, b = state.read(branch.a), state.read(branch.b)
    if branch.op in (Op.BRANCH_EQUAL, Op.BRANCH_NOT_EQUAL):
        test = _equality(state, a.minus(b).wrapped())
        return test if branch.op is Op.BRANCH_EQUAL else test.opposite()
    signed = branch.op in (Op.BRANCH_LESS, Op.BRANCH_NOT_LESS)
    test = Test(_difference(state, a, b, SIGNED if signed else UNSIGNED))
    return test.opposite() if branch.op in (Op.BRANCH_LESS, Op.BRANCH_LESS_UNSIGNED) else test


def forget_flags(state: State) -> None:
    for register in FLAG_REGISTERS:
        state.values.pop(register, None)


def _arithmetic(state: State, a: Form, b: Form, source: Form) -> Form:
    state.write(RESULT, a.plus(b, 1 if source == _SUM else -1))
    state.values.update({LEFT: a, RIGHT: b, SOURCE: source, WHOLE: Form(1)})
    return state.values[RESULT]


def _add_carry(state: State, a: Form, b: Form, sets_flags: bool) -> Form:
    total = a.plus(b).shifted(1).minus(words.is_negative(state, _carry(state)))
    if sets_flags:
        forget_flags(state)
        state.write(RESULT, total)
    return total


def _set(state: State, values: dict[int, Form | None]) -> None:
    for register, form in (values | {WHOLE: None}).items():
        state.write(register, form)


RULES: dict[Op, words.Rule] = {
    Op.ADD_FLAGS: lambda s, a, b, c, n: _arithmetic(s, a, b, _SUM),
    Op.SUBTRACT_FLAGS: lambda s, a, b, c, n: _arithmetic(s, a, b, _DIFFERENCE),
    Op.ADD_CARRY: lambda s, a, b, c, n: _add_carry(s, a, b, sets_flags=False),
    Op.ADD_CARRY_FLAGS: lambda s, a, b, c, n: _add_carry(s, a, b, sets_flags=True),
    Op.SET_NZ: lambda s, a, b, c, n: _set(s, {RESULT: a}),
    Op.SET_CARRY: lambda s, a, b, c, n: _set(s, {LEFT: a, RIGHT: Form(n), SOURCE: _BIT}),
    Op.SET_SHIFT_CARRY: lambda s, a, b, c, n: _set(s, {SOURCE: None}),
}
