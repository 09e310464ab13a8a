"""The C gives the executor's bits on the host and on every core, with any compiler and level."""

import numpy as np
import pytest

from implantc.firmware_gen import link
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program_builder import ProgramBuilder
from implantc.simulator.cores import load_image
from implantc.targets.cores import CORTEX_M4
from tests.firmware.running import ARM_CORES, CORES, expected, image_of, run_exactly
from tests.host import run_on_host, sources_of
from tests.needs import tool
from tests.programs import random_inputs, random_program
from tests.workloads import NAMES, workload_inputs, workload_program


def random_case(seed, bins=40):
    program = random_program(seed)
    rewards = np.random.default_rng(seed).integers(-1, 2, bins) if program.learns else None
    return program, random_inputs(program, bins, seed), rewards


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_under_sanitizers(seed):
    program, inputs, rewards = random_case(seed)
    sources = sources_of(program, CORES[seed // 2 % 4])
    outputs = run_on_host(sources, inputs, rewards=rewards)
    np.testing.assert_array_equal(outputs, expected(program, inputs, rewards))


@pytest.mark.parametrize("seed", range(100, 108))
@pytest.mark.parametrize("core", CORES)
def test_random_programs_as_machine_code(core, seed):
    program, inputs, rewards = random_case(seed)
    image = image_of(program, core, "size" if seed % 4 == 3 else "speed")
    run_exactly(program, image, inputs, rewards, misalignment=seed * inputs.itemsize % 4)


def with_extremes(inputs):
    bursts = np.random.default_rng(0).choice([0, 0, 1, 3, 255], (6, inputs.shape[1]))
    return np.vstack([inputs[:30], bursts, np.full_like(inputs[:3], 255), inputs[:9]]).astype(
        np.uint8
    )


@pytest.mark.parametrize("level", ["-O0", "-O3", "-Os"])
@pytest.mark.parametrize("compiler", [None, "arm-none-eabi-gcc"])
def test_every_compiler_and_level_gives_the_same_bits(compiler, level):
    """The link has no library, so a call of memset or of a float helper would fail it too."""
    cc = compiler and tool(compiler)
    counts = with_extremes(workload_inputs())
    cases = [(workload_program(name), counts, None) for name in ("gru", "lif")] + [random_case(3)]
    for core in ARM_CORES if cc else CORES:
        for index, (program, inputs, rewards) in enumerate(cases):
            image = image_of(program, core, cc=cc, level=level)
            run_exactly(program, image, inputs, rewards, index * inputs.itemsize)


@pytest.mark.parametrize("name", NAMES)
def test_workloads_on_the_host_with_clang_and_junk_in_scratch_memory(name):
    program, inputs = workload_program(name), with_extremes(workload_inputs())
    flags = ["-O3", "-ftrivial-auto-var-init=pattern"]
    outputs = run_on_host(sources_of(program), inputs, cc="clang", flags=flags)
    np.testing.assert_array_equal(outputs, expected(program, inputs))


def test_a_hundred_thousand_bins_with_no_reset():
    program = workload_program("gru")
    inputs = np.random.default_rng(0).poisson(0.03, (100_000, 96)).astype(np.uint8)
    run = run_exactly(program, image_of(program, CORTEX_M4), inputs)
    flags = ["-O2", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
    np.testing.assert_array_equal(
        run_on_host(sources_of(program), inputs, flags=flags), run.outputs
    )


def check_everywhere(program, inputs, wanted):
    np.testing.assert_array_equal(run_on_host(sources_of(program), inputs), wanted)
    for core in CORES:
        image = load_image(link(sources_of(program, core), core), core)
        np.testing.assert_array_equal(run_exactly(program, image, inputs).outputs, wanted)


def test_rescaling_rounds_ties_up_at_every_shift_against_python_integers():
    """Each output is 15 bits of a rescaled value. The values include the int32 extremes."""
    builder = ProgramBuilder(ir.Input("input", 12, -32768, 32767))
    high, low = (builder.emit(ir.Slice, "half", ["input"], at, at + 6) for at in (0, 6))
    value = builder.add(builder.multiply(high, 65536), builder.add(low, 32768))
    parts = []
    for bits in range(2, 32):
        rescaled = builder.rescale(value, bits)
        parts += [builder.clip(rescaled, -32768, 32767), builder.shift(rescaled, 16)]
    program = builder.finish(builder.emit(ir.Join, "all", parts))
    ties = [sign * odd << bits for bits in range(30) for sign in (1, -1) for odd in (1, 3)]
    values = np.array([-(2**31), 2**31 - 1, 0, -1, 1, 2**31 - 2, *ties]).reshape(-1, 6)
    inputs = np.hstack([values >> 16, (values & 0xFFFF) - 32768]).astype(np.int16)
    rounded = [(values + (1 << bits - 1)) >> bits for bits in range(2, 32)]
    wanted = [part for each in rounded for part in (each.clip(-32768, 32767), each >> 16)]
    check_everywhere(program, inputs, np.hstack(wanted))


@pytest.mark.parametrize("density", [0.02, 0.4, 1.0])
def test_full_scale_counts_with_weights_of_one_sign_do_not_wrap(density):
    builder = ProgramBuilder(ir.Input("input", 192, 0, 255))
    builder.densities["input"] = density
    weights = np.outer([127, -128] * 16, np.ones(192, int))
    program = builder.finish(builder.shift(builder.matvec(builder.constant(weights), ["input"]), 8))
    inputs = np.outer([255, 1, 2, 0], np.ones(192)).astype(np.uint8)
    check_everywhere(program, inputs, inputs.astype(int) @ weights.T >> 8)


def test_division_and_square_root_at_their_extremes():
    builder = ProgramBuilder(ir.Input("input", 10, -32768, 32767))
    left, right = (builder.emit(ir.Slice, "half", ["input"], at, at + 5) for at in (0, 5))
    divisor = builder.clip(builder.multiply(right, right), 1, ir.INT32_MAX)
    quotient = builder.binary(Operator.DIVIDE, builder.multiply(left, 65536), divisor)
    root = builder.shift(builder.emit(ir.SquareRoot, "root", [divisor]), 1)
    parts = [builder.clip(quotient, -32768, 32767), builder.shift(quotient, 16), root]
    values = [-32768, 32767, -1, 0, 1, 255, -256, 4097, 17, -3]
    inputs = np.random.default_rng(0).choice(values, (60, 10)).astype(np.int16)
    a, b = inputs[:, :5].astype(int) * 65536, np.maximum(inputs[:, 5:].astype(int) ** 2, 1)
    exact = np.sign(a) * (np.abs(a) // b)
    wanted = np.hstack([exact.clip(-32768, 32767), exact >> 16, np.sqrt(b).astype(int) >> 1])
    check_everywhere(builder.finish(builder.emit(ir.Join, "all", parts)), inputs, wanted)


def test_a_quotient_that_is_clipped_is_right_at_and_past_its_limits():
    builder = ProgramBuilder(ir.Input("input", 10, -32768, 32767))
    left, right = (builder.emit(ir.Slice, "half", ["input"], at, at + 5) for at in (0, 5))
    limits = [(-128, 127), (0, 1), (-1000, 3), (5, 256), (-32768, 32767)]
    parts = [
        builder.clip(builder.binary(Operator.DIVIDE, left, builder.clip(right, 1, 32767)), *each)
        for each in limits
    ]
    random = np.random.default_rng(0)
    inputs = random.integers(-32768, 32768, (300, 10)) >> random.integers(16, size=(300, 10))
    a, b = inputs[:, :5], np.maximum(inputs[:, 5:], 1)
    wanted = np.hstack([(np.sign(a) * (np.abs(a) // b)).clip(*each) for each in limits])
    program = builder.finish(builder.emit(ir.Join, "all", parts))
    check_everywhere(program, inputs.astype(np.int16), wanted)


@pytest.mark.parametrize("columns", [2, 7, 16])
def test_learned_matrices_saturate_and_multiply(columns):
    builder = ProgramBuilder(ir.Input("input", columns, 0, 255))
    initial = np.random.default_rng(0).integers(-32768, 32768, (9, columns))
    matrix = builder.register(initial, -32768, 32767)
    scores = builder.clip(builder.shift(builder.matvec(matrix, ["input"]), 12), -2000, 2000)
    back = builder.shift(builder.matvec(matrix, [scores], transposed=True), 16)
    builder.outer_update(matrix, scores, builder.multiply("input", -100), 11)
    program = builder.finish(builder.emit(ir.Join, "all", [scores, back]))
    inputs = random_inputs(program, 80, 0)
    check_everywhere(program, inputs, expected(program, inputs))


@pytest.mark.parametrize(
    ("tuned_for", "core"), [CORES[:2], CORES[1::-1], CORES[2::-2], CORES[::2], CORES[::-3]]
)
def test_c_that_was_tuned_for_one_core_runs_on_another(tuned_for, core):
    program = workload_program("lif")
    image = load_image(link(sources_of(program, tuned_for), core), core)
    run_exactly(program, image, with_extremes(workload_inputs()))
