"""The bound on generated firmware."""

import numpy as np
import pytest

from implantc.firmware_gen import link
from implantc.firmware_gen.kernels import KERNELS
from implantc.ir.intervals import prove
from implantc.quantize import Quantization
from implantc.simulator.bound import worst_case
from implantc.simulator.cores import Firmware, load_image
from implantc.stages import quantize
from implantc.targets.cores import CORES, CORTEX_M4, IBEX_SMALL
from implantc.targets.flash import Flash
from tests.bound.builds import ARM_CORES, compiler, search
from tests.firmware.test_kernels import choose_at_random, many_products
from tests.host import sources_of
from tests.programs import random_inputs, random_program
from tests.workloads import NAMES, calibration, workload_model, workload_program

# The mean cycles of the fastest library on the Cortex-M4, as docs/firmware.md gives them.
LIBRARY_CYCLES = {"mlp": 10_448, "gru": 29_279, "lif": 23_817}


def workload_image(name, core):
    return load_image(link(sources_of(workload_program(name), core), core), core)


@pytest.mark.parametrize("core", [*ARM_CORES, IBEX_SMALL])
@pytest.mark.parametrize("name", NAMES)
def test_a_search_finds_no_slower_input_and_one_nearly_as_slow(name, core):
    image = workload_image(name, core)
    worst = search(image, 96, 2, rounds=15)
    assert worst <= worst_case(image, "decoder_step", "decoder").cycles <= 1.5 * worst


@pytest.mark.parametrize("name", NAMES)
def test_the_bound_is_below_the_fastest_library(name):
    image = workload_image(name, CORTEX_M4)
    assert worst_case(image, "decoder_step", "decoder").cycles < LIBRARY_CYCLES[name]


def check(program, seed):
    """Seeds choose the core, the compiler, the goal and the wait states."""
    core = list(CORES.values())[seed % len(CORES)]
    cc = compiler("gcc" if core in ARM_CORES and seed // 5 % 2 else "clang")
    sources = sources_of(program, core, optimize="speed" if seed % 4 else "size")
    image = load_image(
        link(sources, core, cc=cc), core, Flash(2 * (seed % 5 == 4), cache_bytes=1024)
    )
    width, outputs = program.input.dtype.itemsize, prove(program)[program.output].size
    rewards = np.arange(100) % 2 if "feedback" in sources.entries else None
    run = Firmware(image, "decoder", width).run(random_inputs(program, 100, seed), outputs, rewards)
    calls = {"step": run.cycles} | (
        {"feedback": run.feedback_cycles} if "feedback" in sources.entries else {}
    )
    bounds = {call: worst_case(image, f"decoder_{call}", "decoder", width) for call in calls}
    for call, cycles in calls.items():
        assert bounds[call].cycles >= cycles.max()
    assert max(bound.stack_bytes for bound in bounds.values()) >= run.stack_bytes


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_have_bounds_that_hold(seed):
    check(random_program(seed), seed)


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 6])
@pytest.mark.parametrize("family", KERNELS)
def test_every_kernel_has_a_bound_that_holds(family, seed, monkeypatch):
    choose_at_random(monkeypatch, family, seed)
    check(many_products(seed, family, 5), seed)


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        (Quantization(sparsity=0.8, fine_tune=False), [0, 5, 1, 2]),
        (Quantization(weight_bits=4, fine_tune=False), [5, 6]),
        (Quantization(weight_bits=16), [5, 1]),
    ],
    ids=["pruned", "4-bit", "16-bit"],
)
def test_compressed_decoders_have_bounds_that_hold(options, seeds):
    train, validation, _ = calibration().split()
    program = quantize(workload_model("gru"), train, validation, options).program
    for seed in seeds:
        check(program, seed)
