"""How tight the cycle bound is on the workloads, and how long it takes on large products.

python benchmarks/bounds.py
"""

import sys
import time
from pathlib import Path

import numpy as np

from implantc.firmware_gen import link
from implantc.ir.program import PRUNED_BLOCK, Input, Program
from implantc.ir.program_builder import ProgramBuilder
from implantc.simulator.bound import worst_case
from implantc.simulator.cores import Firmware, Image, load_image
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, IBEX_SMALL, Core

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' workloads and search

from tests.bound.builds import search
from tests.host import sources_of
from tests.workloads import NAMES, workload_inputs, workload_program

ROUNDS = 1000
CORES = (CORTEX_M4, CORTEX_M0PLUS, IBEX_SMALL)
LARGE = 1024  # rows and columns


def analyzed(program: Program, core: Core) -> tuple[Image, int, float]:
    """The image, its bound and the CPU seconds that the bound took."""
    image = load_image(link(sources_of(program, core), core), core)
    start = time.process_time()
    bound = worst_case(image, "decoder_step", "decoder", program.input.dtype.itemsize).cycles
    return image, bound, time.process_time() - start


def print_workloads() -> None:
    print("| Workload | Core | Mean | Slowest found | Bound | Ratio | Analysis, CPU s |")
    print("|---|---|" + "--:|" * 5)
    inputs = workload_inputs()
    for core in CORES:
        for name in NAMES:
            image, bound, seconds = analyzed(workload_program(name), core)
            mean = Firmware(image, "decoder").run(inputs, 2).cycles.mean()
            worst = search(image, inputs.shape[1], 2, rounds=ROUNDS)
            figures = f"{mean:,.0f} | {worst:,} | {bound:,} | {bound / worst:.2f} | {seconds:.2f}"
            print(f"| {name} | {core} | {figures} |", flush=True)


def large_product(highest_input: int, density: float, kept: float) -> Program:
    random, builder = np.random.default_rng(0), ProgramBuilder(Input("x", LARGE, 0, highest_input))
    blocks = random.random(LARGE // np.array(PRUNED_BLOCK)) < kept
    weights = random.integers(-127, 128, (LARGE, LARGE)) * np.kron(
        blocks, np.ones(PRUNED_BLOCK, int)
    )
    builder.densities["x"] = density
    sums = builder.matvec(builder.constant(weights), ["x"])
    return builder.finish(builder.clip(sums, -32768, 32767))


def print_large_products() -> None:
    print(f"| CPU s for {LARGE:,} x {LARGE:,} weights | {' | '.join(CORES)} |")
    print("|---|" + "--:|" * len(CORES))
    cases = {"Dense": (2047, 1, 1), "Events": (255, 0.02, 1), "80 % pruned": (2047, 1, 0.2)}
    for name, case in cases.items():
        program = large_product(*case)
        seconds = (f"{analyzed(program, core)[2]:.2f}" for core in CORES)
        print(f"| {name} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    print_workloads()
    print()
    print_large_products()
