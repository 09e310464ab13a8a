"""The derived cycle bound of each workload, beside the slowest call that a search finds.

python benchmarks/bounds.py
"""

import sys
import time
from pathlib import Path

from implantc.firmware_gen import link
from implantc.processors import Core
from implantc.simulator.bound import cycle_bound
from implantc.simulator.cores import Firmware, load_image

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' workloads and search

from tests.bound.builds import search
from tests.host import sources_of
from tests.workloads import NAMES, workload_inputs, workload_program

ROUNDS = 1000


def main() -> None:
    print("| Workload | Core | Mean | Slowest found | Bound | Ratio | Analysis, CPU s |")
    print("|---|---|" + "--:|" * 5)
    inputs = workload_inputs()
    for core in (Core.CORTEX_M4, Core.CORTEX_M0PLUS, Core.IBEX_SMALL):
        for name in NAMES:
            sources = sources_of(workload_program(name), core.instruction_set)
            image = load_image(link(sources, core), core)
            start = time.process_time()
            bound = cycle_bound(image, "decoder_step", "decoder")
            seconds = time.process_time() - start
            mean = Firmware(image, "decoder").run(inputs, 2).cycles.mean()
            worst = search(image, inputs.shape[1], 2, rounds=ROUNDS)
            figures = f"{mean:,.0f} | {worst:,} | {bound:,} | {bound / worst:.2f} | {seconds:.2f}"
            print(f"| {name} | {core} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
