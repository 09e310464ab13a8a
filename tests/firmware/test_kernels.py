"""Every kernel gives the executor's bits, whether or not the cost model would choose it."""

import numpy as np
import pytest

from implantc.firmware_gen import generator
from implantc.firmware_gen.arch.armv7em.crossed import Crossed
from implantc.firmware_gen.kernels import KERNELS, Events, Pruned, Sparse
from implantc.firmware_gen.kernels.base import Kernel
from implantc.ir import program as ir
from implantc.ir.graph import Operator
from implantc.ir.program_builder import ProgramBuilder
from tests.firmware.running import ARM_CORES, CORES, all_bits, expected, image_of, run_exactly
from tests.host import run_on_host, sources_of
from tests.programs import random_inputs

ROWS = (1, 2, 3, 4, 7, 8, 12, 17, 24, 33, 50)
COLUMNS = (1, 2, 4, 5, 7, 16, 23, 30, 61, 100, 263)


def random_weights(random, shape, family):
    limit = random.choice([8, 128, 128] if family is Events else [8, 128, 128, 300])
    least = -limit + (shape[0] % 3 > 0)  # the quantizer's weights are symmetric
    weights = random.integers(least, limit, shape)
    if random.random() < 0.3:
        weights[:] = random.choice([least, limit - 1], (shape[0], 1))
    if family in (Pruned, Sparse):
        kept = np.kron(random.random(shape) < random.choice([0.1, 0.6]), np.ones(ir.PRUNED_BLOCK))
        weights *= kept[: shape[0], : shape[1]].astype(int)
    return weights


def many_products(seed, family, count):
    """Products of odd shapes on counts, spikes, and signed and unsigned 16-bit values."""
    random = np.random.default_rng(seed)
    builder = ProgramBuilder(ir.Input("input", max(COLUMNS) + 3, 0, 255))
    kinds = ["input", builder.binary(Operator.GREATER, "input", 0)]
    if family is not Events:
        kinds += [builder.multiply("input", 128), builder.multiply("input", -128)]
    outputs = []
    while len(outputs) < 2 * count:
        builder.layer, sources = f"layer{len(outputs)}", []
        for size in random.choice(COLUMNS, random.choice([1, 1, 2, 3])).tolist():
            start = int(random.integers(4))
            kind = kinds[random.integers(len(kinds))]
            sources.append(builder.emit(ir.Slice, "part", [kind], start, start + size))
            builder.densities[sources[-1]] = random.choice([0.02, 0.2, 0.6])
        shape = random.choice(ROWS), sum(builder.interval(name).size for name in sources)
        weights = random_weights(random, shape, family)
        if np.abs(weights).sum(axis=1).max() * 2**15 >= 2**30 - 2**17 and family is not Events:
            continue
        bias = random.integers(-1, 2, shape[0]) * random.choice([0, 100, 30_000, 100_000])
        sums = builder.matvec(builder.constant(weights), sources, builder.constant(bias))
        saturated = random.random() < 0.5
        outputs += all_bits(builder, builder.clip(sums, -32768, 32767) if saturated else sums)
    return builder.finish(builder.emit(ir.Join, "all", outputs))


def varied_inputs(program, seed):
    """Also bins with a few large counts, which fill 16-bit lanes to their limit and past it."""
    random, size = np.random.default_rng(seed), program.input.size
    counts = random.choice([1, 1, 2, 9, 128, 255], (30, size)) * (random.random((30, size)) < 0.03)
    return np.vstack([random_inputs(program, 20, seed), counts.astype(np.uint8)])


def note_written(monkeypatch, family=Kernel):
    """Return a list that fills with the kernels of a family as they are written."""
    written, write = [], generator.write_kernel_call

    def noting(file, call):
        written.extend([call.kernel] * isinstance(call.kernel, family))
        return write(file, call)

    monkeypatch.setattr(generator, "write_kernel_call", noting)
    return written


def choose_at_random(monkeypatch, family, seed):
    """Return a list that fills with the kernels that are written. Others are the last resort."""
    random, written = np.random.default_rng(seed), note_written(monkeypatch, family)

    def cost(kernel):
        return 1e6 * (random.random() + 9 * (not isinstance(kernel, family)))

    monkeypatch.setattr(Kernel, "cost", property(cost))
    return written


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("family", KERNELS)
def test_machine_code_is_exact(family, core, seed, monkeypatch):
    written = choose_at_random(monkeypatch, family, seed)
    program = many_products(seed, family, 10)
    image = image_of(program, core, ("speed", "size")[seed % 2])
    assert len(written) >= 3
    for misalignment in (0, 1 + seed % 3):
        run_exactly(program, image, varied_inputs(program, seed), misalignment=misalignment)


@pytest.mark.parametrize("seed", range(3))
def test_shared_multiplications_are_exact_up_to_their_largest_input(seed, monkeypatch):
    written = choose_at_random(monkeypatch, Crossed, seed)
    program = many_products(seed, Crossed, 12)
    inputs = varied_inputs(program, seed)
    run_exactly(program, image_of(program, CORES[0]), inputs)
    assert len(written) >= 3
    if seed == 0:
        outputs = run_on_host(sources_of(program, CORES[0]), inputs)
        np.testing.assert_array_equal(outputs, expected(program, inputs))


@pytest.mark.parametrize("size", [4, 7, 32, 33, 62, 64, 96, 131])
def test_spikes_are_found_at_every_place(size):
    random, builder = np.random.default_rng(size), ProgramBuilder(ir.Input("input", size, 0, 1))
    builder.densities["input"], outputs = 0.02, []
    for rows in (3, 24):
        weights = builder.constant(random.integers(-128, 128, (rows, size)))
        outputs += all_bits(builder, builder.matvec(weights, ["input"]))
    program = builder.finish(builder.emit(ir.Join, "all", outputs))
    inputs = np.vstack([np.eye(size), random.random((30, size)) < np.linspace(0, 1, 30)[:, None]])
    run_exactly(program, image_of(program, CORES[0]), inputs.astype(np.uint8), misalignment=1)


@pytest.mark.parametrize("core", ARM_CORES)
@pytest.mark.parametrize("family", KERNELS)
def test_portable_path_reads_the_same_tables(family, core, monkeypatch, seed=7):
    written = choose_at_random(monkeypatch, family, seed)
    program = many_products(seed, family, 8)
    inputs = varied_inputs(program, seed)
    outputs = run_on_host(sources_of(program, core), inputs)
    assert len(written) >= 3
    np.testing.assert_array_equal(outputs, expected(program, inputs))


@pytest.mark.parametrize(
    ("shape", "mean"),
    [((1100, 50), 0.02), ((4100, 6), 0.05), ((9, 4100), 0.01), ((20, 4100), 0.4), ((5, 2500), 9)],
)
@pytest.mark.parametrize("core", ARM_CORES)
def test_sizes_past_the_reach_of_immediate_offsets(core, shape, mean):
    random = np.random.default_rng(0)
    builder = ProgramBuilder(ir.Input("input", shape[1], 0, 255))
    builder.densities["input"], builder.means["input"] = 1 - np.exp(-mean), mean
    sums = builder.matvec(builder.constant(random.integers(-128, 128, shape)), ["input"])
    program = builder.finish(builder.emit(ir.Join, "all", all_bits(builder, sums)))
    usual = random.poisson(mean, (6, shape[1])).astype(np.uint8)
    run_exactly(program, image_of(program, core), np.vstack([usual, random_inputs(program, 6, 0)]))
