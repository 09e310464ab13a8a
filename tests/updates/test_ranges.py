"""The code, the proof and the bounds hold for every blob that the firmware accepts."""

from dataclasses import replace

import numpy as np
import pytest

from implantc.firmware_gen import link
from implantc.firmware_gen.blob import CRC_BYTES, HEADING, Load, sealed
from implantc.firmware_gen.kernels import KERNELS, Events, Pruned, Sparse
from implantc.ir import program as ir
from implantc.ir.graph import MalformedGraph
from implantc.ir.intervals import prove
from implantc.ir.program_builder import ProgramBuilder
from implantc.simulator.bound import worst_case
from implantc.simulator.cores import Firmware, load_image
from implantc.targets.flash import Flash
from tests import graphs
from tests.firmware.running import CORES, all_bits, expected
from tests.firmware.test_kernels import choose_at_random
from tests.host import sources_of
from tests.programs import random_inputs

BIAS = ir.Parameter(-3000, 3000)


def with_other_values(program, seed):
    """Every parameter is drawn anew: from its whole range, or from its two ends."""
    random = np.random.default_rng(seed)

    def drawn(name, values):
        if not (allowed := program.parameters.get(name)):
            return values
        shape = values.shape if name in program.constants else values.shape[-1]
        new = random.integers(allowed.low, allowed.high + 1, shape)
        new = random.choice([allowed.low, allowed.high], shape) if seed % 2 else new | allowed.odd
        return new * (np.ones_like(values) if allowed.kept is None else allowed.kept)

    return replace(
        program,
        constants={name: drawn(name, each) for name, each in program.constants.items()},
        registers=tuple(replace(r, initial=drawn(r.name, r.initial)) for r in program.registers),
    )


@pytest.mark.parametrize("seed", range(2, 8))
def test_any_values_in_range_run_exactly_in_the_same_code_within_its_bounds(seed):
    graph = graphs.awkward_graph(seed) if seed > 5 else graphs.random_graph(seed, spiking=seed > 3)
    counts, core = graphs.random_counts(graph.channels, 600, seed), CORES[seed % len(CORES)]
    program = graphs.quantized(graph, counts, updatable=True).program
    sources = sources_of(program, core)
    image = load_image(link(sources, core), core, Flash(2 * (seed % 2), 16))
    firmware, bound = Firmware(image, "decoder"), worst_case(image, "decoder_step", "decoder")
    inputs = np.vstack([counts[:40], random_inputs(program, 40, seed)])
    for other in (with_other_values(program, each) for each in (0, 1)):
        again = sources_of(other, core)
        assert again.files == sources.files and again.blob != sources.blob
        assert firmware.load(again.blob) == Load.OK
        firmware.reset()
        run = firmware.run(inputs, prove(program)[program.output].size)
        np.testing.assert_array_equal(run.outputs, expected(other, inputs))
        assert run.cycles.max() <= bound.cycles and run.stack_bytes <= bound.stack_bytes


def one_product(shape, allowed):
    builder = ProgramBuilder(ir.Input("input", shape[1], 0, 255))
    builder.densities["input"] = 0.1
    builder.prover.add_constant("weights", np.zeros(shape, np.int64), allowed)
    builder.prover.add_constant("bias", np.zeros(shape[0], np.int64), BIAS)
    sums = builder.matvec("weights", ["input"], "bias")
    return with_other_values(
        builder.finish(builder.emit(ir.Join, "all", all_bits(builder, sums))), 0
    )


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("family", KERNELS)
def test_a_blob_with_any_bits_and_a_right_crc_is_in_range_or_refused(family, core, monkeypatch):
    seed = KERNELS.index(family) + CORES.index(core)
    random, written = np.random.default_rng(seed), choose_at_random(monkeypatch, family, seed)
    (rows, columns), reach = (13, 11), (8, 128, 128 if family is Events else 512)[seed % 3]
    kept = random.random((rows, columns)) < 0.3 if family in (Pruned, Sparse) else None
    sources = sources_of(
        one_product((rows, columns), ir.Parameter(-reach, reach - 1, kept=kept)), core
    )
    assert written
    image = load_image(link(sources, core), core)
    firmware, bound = Firmware(image, "decoder"), worst_case(image, "decoder_step", "decoder")
    probes = np.vstack([np.zeros(columns), np.eye(columns), np.full(columns, 255)])
    probes = np.vstack([probes, random.integers(256, size=(4, columns))]).astype(np.uint8)
    verdicts = set()
    for _ in range(40):
        contents = bytearray(sources.blob[:-CRC_BYTES])
        for place in random.integers(HEADING.size, len(contents), 2):
            contents[place] ^= 1 << random.integers(8)
        verdicts.add(firmware.load(sealed(bytes(contents))))
        run = firmware.run(probes, 2 * rows)
        sums = (run.outputs[:, :rows].astype(np.int64) << 15) + run.outputs[:, rows:]
        bias, weights = sums[0], sums[1 : columns + 1] - sums[0]
        assert np.abs(bias).max() <= BIAS.high and -reach <= weights.min() <= weights.max() < reach
        np.testing.assert_array_equal(sums, probes @ weights + bias)
        assert run.cycles.max() <= bound.cycles
    assert verdicts == {Load.OK, Load.OUT_OF_RANGE}


@pytest.mark.parametrize("value", [-1, 0, 2, 65_537])
def test_a_vector_outside_its_range_is_refused(value):
    builder = ProgramBuilder(ir.Input("input", 8, 0, 255))
    builder.prover.add_constant("leaks", np.full(8, 12_345), ir.Parameter(1, 65_535, odd=True))
    program = builder.finish(builder.shift(builder.multiply("input", "leaks"), 16, leak=True))
    sources = sources_of(program)
    words = np.frombuffer(sources.blob[:-CRC_BYTES], "<i4").copy()
    words[-1] = value
    firmware = Firmware(load_image(link(sources, CORES[0]), CORES[0]), "decoder")
    assert firmware.load(sealed(words.tobytes())) == Load.OUT_OF_RANGE
    with pytest.raises(MalformedGraph, match="outside its range"):
        prove(replace(program, constants={"leaks": np.full(8, value)}))


def test_the_proof_ignores_the_present_values():
    builder = ProgramBuilder(ir.Input("input", 600, 0, 32_767))
    builder.prover.add_constant("weights", np.zeros((1, 600), np.int64), ir.Parameter(-128, 127))
    with pytest.raises(MalformedGraph, match="overflow"):
        builder.matvec("weights", ["input"])
