"""Arm's flags, and every branch condition as a test of one form."""

from implantc.simulator.bound import words
from implantc.simulator.bound.forms import SIGNED, UNSIGNED, WORD, Form, Test, unknown
from implantc.simulator.bound.state import State
from implantc.simulator.cores.engine.operations import REGISTER_COUNT, Op
from implantc.simulator.cores.instruction import Condition, MicroOp

# The flags are kept as what they were set from, in registers that no core has. N and Z come from
# RESULT. SOURCE says how C comes from LEFT and RIGHT, and V counts only while WHOLE is there.
RESULT, LEFT, RIGHT, SOURCE, WHOLE = FLAG_REGISTERS = range(REGISTER_COUNT, REGISTER_COUNT + 5)
_SUM, _DIFFERENCE, _BIT = Form(0), Form(1), Form(2)  # _BIT: C is bit RIGHT of LEFT


def _compared(state: State, start: int, margin: int) -> Test:
    """CS and HI for unsigned words, GE and GT for signed ones. The second of each has a margin."""
    source, left, right = state.read(SOURCE), state.read(LEFT), state.read(RIGHT)
    is_carry = start == UNSIGNED and not margin
    if is_carry or WHOLE in state.values:
        if source == _DIFFERENCE:
            return words.at_least(state, left, right, start, margin)
        if source == _SUM:
            total = state.integer(left, start).plus(state.integer(right, start))
            return Test(total.shifted(-margin - WORD * (start == UNSIGNED)))
    if is_carry and source == _BIT and not right.terms:
        moved = words.shift_right(state, left, right.offset, UNSIGNED)
        return Test(words.low_bits(state, moved, 1).shifted(-1))
    return Test(unknown(-1, 0))


def flag_test(state: State, condition: Condition) -> Test:
    match even := Condition(condition & ~1):
        case Condition.EQ:
            test = words.equality(state, state.read(RESULT))
        case Condition.MI:
            test = Test(state.integer(state.read(RESULT), SIGNED)).opposite()
        case Condition.VS:
            test = Test(unknown(-1, 0))
        case _:
            start = SIGNED if even in (Condition.GE, Condition.GT) else UNSIGNED
            test = _compared(state, start, margin=even in (Condition.HI, Condition.GT))
    return test.opposite() if condition & 1 else test


def register_test(state: State, branch: MicroOp) -> Test:
    """When a branch that compares two registers is taken."""
    a, b = state.read(branch.a), state.read(branch.b)
    if branch.op in (Op.BRANCH_EQUAL, Op.BRANCH_NOT_EQUAL):
        test = words.equality(state, a.minus(b).wrapped())
        return test if branch.op is Op.BRANCH_EQUAL else test.opposite()
    signed = branch.op in (Op.BRANCH_LESS, Op.BRANCH_NOT_LESS)
    test = words.at_least(state, a, b, SIGNED if signed else UNSIGNED)
    return test.opposite() if branch.op in (Op.BRANCH_LESS, Op.BRANCH_LESS_UNSIGNED) else test


def forget_flags(state: State) -> None:
    for register in FLAG_REGISTERS:
        state.values.pop(register, None)


def _arithmetic(state: State, a: Form, b: Form, source: Form) -> Form:
    state.write(RESULT, a.plus(b, 1 if source == _SUM else -1))
    state.values.update({LEFT: a, RIGHT: b, SOURCE: source, WHOLE: Form(1)})
    return state.values[RESULT]


def _add_carry(state: State, a: Form, b: Form, sets_flags: bool) -> Form:
    total = a.plus(b).plus(state.truth(flag_test(state, Condition.CS)))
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
