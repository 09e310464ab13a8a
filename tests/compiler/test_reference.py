"""The executor, and every Program pass and composition, against the plain reference."""

import numpy as np
import pytest

from implantc.ir import composition, program_passes
from implantc.ir import program as ir
from implantc.ir.graph import MalformedGraph
from implantc.ir.program_builder import ProgramBuilder
from implantc.ir.reference import Reference
from implantc.simulator.executors import Executor
from tests.programs import random_inputs, random_program

BINS = 30


def calls_for(program, seed):
    """A step in each bin, and for a learner a feedback after two bins in three."""
    for index, row in enumerate(random_inputs(program, BINS, seed)):
        yield ir.STEP, row
        if program.learns and index % 3:
            yield ir.FEEDBACK, index % 3 - 1


def outputs_of(engine, calls):
    results = (engine.call(*call) for call in calls)
    return [each.tolist() for each in results if each is not None]


@pytest.mark.parametrize("seed", range(60))
def test_the_executor_gives_the_references_outputs_and_state(seed):
    program = random_program(seed)
    executor, reference = Executor(program), Reference(program)
    for call in calls_for(program, seed):
        np.testing.assert_array_equal(executor.call(*call), reference.call(*call))
        for name, value in executor.state.items():
            np.testing.assert_array_equal(value, reference.values[name], name)


def test_the_random_programs_use_every_instruction():
    programs = [random_program(seed) for seed in range(20)]
    used = {type(each) for program in programs for each in ir.statements(program.bodies)}
    defined = {each for each in vars(ir).values() if isinstance(each, type)}
    kinds = {each for each in defined if issubclass(each, ir.Statement)}
    over_blocks = {each for each in kinds if issubclass(each, ir.OverBlock | ir.Settle)}
    assert used == kinds - {ir.Instruction, ir.Elementwise} - over_blocks  # tests/signals has those


@pytest.mark.parametrize("seed", range(30))
def test_no_pass_changes_an_output(seed):
    program = random_program(seed)
    calls = list(calls_for(program, seed))
    expected = outputs_of(Reference(program), calls)
    for program_pass in (*program_passes.TIDYING, *program_passes.SIMPLIFYING):
        program = program_pass(program)
        assert outputs_of(Reference(program), calls) == expected, program_pass.__name__


def running_sum(port, taken=()):
    builder = ProgramBuilder(port, taken)
    total = builder.register(np.zeros(port.size), 0, 1000, "total")
    result = builder.clip(builder.add(total, port.name), 0, 1000)
    builder.store(total, result)
    return builder, total, result


def test_a_new_entry_point_needs_no_word_in_the_engines():
    builder, total, result = running_sum(ir.Input("input", 2, 0, 255))
    floor = builder.start_entry("raise_to", ir.Input("floor", 2, 0, 1000))
    builder.store(total, builder.binary(ir.Operator.MAXIMUM, total, floor))
    program = builder.finish(result, raise_to=total)
    calls = [("step", [5, 200]), ("raise_to", [100, 100]), ("step", [1, 1])]
    for engine in (Reference(program), Executor(program)):
        assert outputs_of(engine, calls) == [[5, 200], [100, 200], [101, 201]]


def test_programs_join_and_split_again():
    builder, _, result = running_sum(ir.Input("input", 2, 0, 255))
    first = builder.finish(result)
    builder, _, result = running_sum(ir.Input("sums", 2, 0, 1000))
    joined = composition.followed_by(first, builder.finish(result))
    calls = [("step", [1, 2])] * 3
    assert outputs_of(Reference(joined), calls) == [[1, 2], [3, 6], [6, 12]]

    head, tail = composition.split_after(joined, first.output)
    sums = outputs_of(Reference(head), calls)
    assert sums == [[1, 2], [2, 4], [3, 6]]
    assert outputs_of(Reference(tail), [("step", row) for row in sums])[-1] == [6, 12]
    with pytest.raises(MalformedGraph, match="Both programs have"):
        composition.followed_by(first, first)
