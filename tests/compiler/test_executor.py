"""The integer executor against Python's own integers, and the overflow proof against both."""

import math
from fractions import Fraction

import numpy as np
import pytest

from implantc.ir import program as ir
from implantc.ir import storage
from implantc.ir.graph import MalformedGraph, Operator
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.intervals import prove
from implantc.ir.program import INT32_MAX, INT32_MIN, Program
from implantc.ir.program_builder import ProgramBuilder
from implantc.simulator.executors import Executor, FloatExecutor
from implantc.support.errors import InputError
from tests.engines import assert_engines_agree
from tests.programs import random_inputs, random_program

EXTREMES = [INT32_MIN, INT32_MIN + 1, -(2**30), -6, -3, -2, -1, 0, 1, 2, 3, 6, 2**30, INT32_MAX]


def builder_holding(values, high=INT32_MAX):
    builder = ProgramBuilder(ir.Input("input", 1, 0, 255))
    return builder, builder.register(values, INT32_MIN, high)


def results(builder, names):
    """The values, after checking in every engine that each equals the executor's."""
    trace = Executor(builder.finish("input")).run(np.zeros((1, 1), np.uint8), names)
    values = [trace.tensors[name][0].tolist() for name in names]
    pairs = zip(names, values, strict=True)
    same = [builder.binary(Operator.EQUAL, name, builder.constant(value)) for name, value in pairs]
    program = builder.finish(builder.emit(ir.Join, "same", same))
    assert assert_engines_agree(program, np.zeros((1, 1))).all()
    return values


def test_rescaling_rounds_to_nearest_with_ties_up_at_every_shift():
    values = [*EXTREMES[:-1], INT32_MAX - 1]  # the proof refuses to halve INT32_MAX with rounding
    builder, source = builder_holding(values, INT32_MAX - 1)
    shifts = range(1, 32)
    expected = [[math.floor(Fraction(x, 2**s) + Fraction(1, 2)) for x in values] for s in shifts]
    assert results(builder, [builder.rescale(source, bits) for bits in shifts]) == expected


def test_a_leak_rounds_toward_zero_at_every_shift():
    builder, source = builder_holding(EXTREMES)
    shifts = range(1, 32)
    expected = [[math.trunc(Fraction(x, 2**s)) for x in EXTREMES] for s in shifts]
    assert results(builder, [builder.shift(source, bits, leak=True) for bits in shifts]) == expected


def test_division_truncates_and_square_roots_floor():
    builder, source = builder_holding(EXTREMES)
    squares = [0, 1, 2, 3, 4, 46340**2 - 1, 46340**2, INT32_MAX]
    roots = builder.emit(ir.SquareRoot, "root", [builder.register(squares, 0, INT32_MAX)])
    assert results(builder, [builder.binary(Operator.DIVIDE, source, 4), roots]) == [
        [math.trunc(Fraction(x, 4)) for x in EXTREMES],
        [math.isqrt(x) for x in squares],
    ]


def test_random_draws_follow_xorshift32():
    builder, generator = builder_holding([1])
    # Marsaglia's generator goes from 1 through these states.
    states = [270369, 67634689, 2647435461, 307599695]
    draws = builder.emit(ir.Random, "draws", (), generator, 4)
    assert results(builder, [draws]) == [[state >> 17 for state in states]]


@pytest.mark.parametrize("seed", range(40))
def test_every_value_stays_inside_its_proven_interval(seed):
    program = random_program(seed)
    names = [each.output for each in program.step.body if not isinstance(each, ir.When)]
    trace = Executor(program).run(random_inputs(program, 60, seed), names)
    for name, interval in prove(program).items():
        if name in trace.tensors:
            assert (interval.lows.ravel() <= trace.tensors[name]).all(), name
            assert (trace.tensors[name] <= interval.highs.ravel()).all(), name


def test_a_product_that_could_overflow_is_refused():
    builder = ProgramBuilder(ir.Input("input", 600, -32768, 32767))
    with pytest.raises(MalformedGraph, match="could overflow"):
        builder.matvec(builder.constant(np.full((1, 600), 127)), ["input"])


def test_a_sum_that_could_leave_its_register_is_refused():
    builder = ProgramBuilder(ir.Input("input", 3, 0, 255))
    total = builder.register([0, 0, 0], 0, 32767)
    with pytest.raises(MalformedGraph, match="could leave its range"):
        builder.store(total, builder.add(total, "input"))


def test_a_look_up_that_could_miss_its_table_is_refused():
    builder = ProgramBuilder(ir.Input("input", 3, 0, 255))
    with pytest.raises(MalformedGraph, match="miss its table"):
        builder.emit(ir.Lookup, "curve", ["input"], builder.constant(np.arange(255)), 0, 0)


def test_a_run_in_pieces_and_from_saved_state_gives_the_same_bits():
    program = random_program(6)
    inputs, rewards = random_inputs(program, 100, 0), np.arange(100) % 3 - 1
    whole = Executor(program).run(inputs, rewards=rewards).outputs
    first, second = Executor(program), Executor(program)
    head = first.run(inputs[:37], rewards=rewards[:37]).outputs
    second.state = first.state
    tail = second.run(inputs[37:], rewards=rewards[37:]).outputs
    np.testing.assert_array_equal(np.vstack([head, tail]), whole)
    np.testing.assert_array_equal(second.decode(inputs, rewards=rewards).outputs, whole)


def test_single_steps_and_pieces_with_resets_give_the_bits_of_one_run():
    program = random_program(4)
    inputs, resets = random_inputs(program, 5000, 0), np.array([7, 30, 4500])
    whole, executor = Executor(program).decode(inputs, resets).outputs, Executor(program)
    steps = [executor.step(row) for row in inputs[:5]]
    pieces = [
        executor.run(inputs[a:b], resets=resets - a).outputs for a, b in [(5, 30), (30, 5000)]
    ]
    np.testing.assert_array_equal(np.vstack([*steps, *pieces]), whole)
    np.testing.assert_array_equal(Executor(program).run(inputs[4500:]).outputs, whole[4500:])


def test_the_taps_of_a_long_window_share_one_history():
    builder, ages = GraphBuilder(1), [*range(300, 0, -1), 300]
    executor = FloatExecutor(
        builder.finish(builder.join([builder.delay("input", a) for a in ages]))
    )
    ramp = np.arange(400)[:, None]
    np.testing.assert_array_equal(executor.run(ramp).outputs, np.maximum(ramp - ages, 0))
    assert sum(values.size for values in executor.state.values()) < 3 * len(ages)


def test_state_and_inputs_outside_the_proof_are_refused():
    builder = ProgramBuilder(ir.Input("input", 1, 0, 3))
    head = builder.register([0], 0, 4)
    executor = Executor(builder.finish(head))
    with pytest.raises(InputError, match="between 0 and 4"):
        executor.state = {head: np.array([5])}
    with pytest.raises(InputError, match="between 0 and 3"):
        executor.run(np.array([[4]]))


def test_a_saved_program_runs_the_same(tmp_path):
    program = random_program(12)
    storage.save(program, tmp_path / "program")
    inputs, rewards = random_inputs(program, 40, 0), np.arange(40) % 2
    loaded = storage.load(Program, tmp_path / "program")
    np.testing.assert_array_equal(
        Executor(loaded).run(inputs, rewards=rewards).outputs,
        Executor(program).run(inputs, rewards=rewards).outputs,
    )


def test_a_value_made_under_a_condition_cannot_be_read_outside_it():
    builder = ProgramBuilder(ir.Input("input", 1, 0, 255))
    with builder.when("input"):
        inside = builder.add("input", 1)
    with pytest.raises(MalformedGraph, match="not defined here"):
        prove(builder.finish(inside))
