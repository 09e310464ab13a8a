"""Cycles, flash, RAM and error of the three workloads' firmware on each core.

    python benchmarks/workloads.py [--optimize size] [--yardstick PATH/yardstick.py]

The weights are random and the inputs synthetic. docs/firmware.md gives the method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from implantc.firmware_gen import Sources, generate, link
from implantc.ir.graph import Graph
from implantc.ir.quantized import Quantized
from implantc.simulator.cores import load_image
from implantc.simulator.executors import Executor, FloatExecutor
from implantc.simulator.verification import run_verified
from implantc.targets.cores import CORES, CORTEX_M0PLUS, CORTEX_M4, Core

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' workloads

from tests.host import write_files
from tests.workloads import NAMES, WORKLOADS, workload_inputs, workload_model, workload_quantized

YARDSTICK_CORES = {CORTEX_M4: "m4", CORTEX_M0PLUS: "m0plus"}


def error_of(quantized: Quantized, graph: Graph, inputs: np.ndarray) -> float:
    """The RMS error of the outputs, over the RMS of the float model's."""
    wanted = FloatExecutor(graph).decode(inputs).outputs
    outputs = quantized.outputs.to_real(Executor(quantized.program).decode(inputs).outputs)
    return float(np.sqrt(np.mean((outputs - wanted) ** 2) / np.mean(wanted**2)))


def by_yardstick(script: Path, sources: Sources, core: Core, wanted: np.ndarray) -> list[int]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, saved = Path(temporary), Path(temporary, "outputs.npy")
        write_files(sources.files, folder)
        arguments = [folder, WORKLOADS / "inputs.npy", "--core", YARDSTICK_CORES[core]]
        command = [sys.executable, script, *arguments, "--outputs", saved]
        figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        np.testing.assert_array_equal(np.load(saved), wanted)
    return [figures[key] for key in ("mean_cycles", "flash_bytes", "ram_bytes")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--optimize", choices=["speed", "size"], default="speed")
    parser.add_argument("--yardstick", type=Path, help="a second cycle meter, which uses gcc")
    options, inputs = parser.parse_args(), workload_inputs()
    titles = ["Workload", "Error", "Core", "Cycles", "Flash", "RAM"]
    titles += ["Yardstick cycles", "Flash", "RAM"] if options.yardstick else []
    print(f"| {' | '.join(titles)} |\n|---|--:|---|{'--:|' * (len(titles) - 3)}")
    for name in NAMES:
        quantized = workload_quantized(name, options.optimize)
        error = error_of(quantized, workload_model(name).graph, inputs)
        for core in CORES.values():
            goal = {"core": core, "optimize": options.optimize}
            sources = generate(quantized, **goal, bin_ms=4)
            image = load_image(link(sources, core), core)
            run = run_verified(quantized.program, image, sources.name, inputs)
            ram = image.static_ram_bytes + run.stack_bytes
            figures = [round(run.cycles.mean()), image.flash_bytes, ram]
            if options.yardstick and core in YARDSTICK_CORES:
                figures += by_yardstick(options.yardstick, sources, core, run.outputs)
            cells = [name, f"{100 * error:.2f} %", core.name, *(f"{each:,}" for each in figures)]
            print(f"| {' | '.join(cells)} |" + " |" * (len(titles) - len(cells)), flush=True)


if __name__ == "__main__":
    main()
