"""Instructions a second of the core simulator and of Unicorn, on generated firmware.

    python benchmarks/core_speed.py [WORKLOAD...] [--targets TARGET...]

The simulator counts cycles and checks every access; Unicorn only computes. So that Python's call
overhead does not count against Unicorn, it runs a loop over all the bins in machine code. Times
are CPU time with code already translated, the best of several runs that take turns.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import unicorn

import implantc
from implantc.simulator.cores import Firmware, Image, load_image
from implantc.targets.chips import load_target

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' Unicorn and linker

from tests.cores.emulator import Emulator
from tests.cores.toolchains import WORKLOADS, link

INSTRUCTIONS, HOOKED_INSTRUCTIONS, REPEATS = 30_000_000, 3_000_000, 5
DRIVER, INPUTS, OUTPUTS, STACK, RETURN = (0x1000_0000 * n for n in (1, 3, 4, 5, 7))
OUTPUT_COUNT = 2
DRIVER_SOURCE = """
typedef void Step(void *state, const char *counts, short *out);
void run(Step *step, void *state, int bins, int channels) {{
    for (int bin = 0; bin < bins; bin++)
        step(state, (const char *){inputs} + bin * channels, (short *){outputs} + bin * {count});
}}
"""


def unicorn_runner(
    image: Image, inputs: np.ndarray, state: bytes, hooked: bool
) -> Callable[[], bytes]:
    source = DRIVER_SOURCE.format(inputs=INPUTS, outputs=OUTPUTS, count=OUTPUT_COUNT)
    driver = load_image(link(source, image.core, flash=DRIVER), image.core)
    emulator, convention = Emulator(image), image.convention
    output_bytes = 2 * OUTPUT_COUNT * len(inputs)
    emulator.map(DRIVER, driver.regions[0].data)
    emulator.map(INPUTS, inputs.tobytes())
    emulator.map(OUTPUTS, bytes(output_bytes))
    emulator.map(STACK - 65536, bytes(65536))
    emulator.map(RETURN, bytes(4))
    if hooked:
        emulator.cpu.hook_add(unicorn.UC_HOOK_BLOCK, lambda *_: None)
    instance = image.symbols["decoder_instance"].address
    step = image.symbols["decoder_step"].address | convention.code_bit
    registers = np.zeros(64, np.int64)
    registers[convention.arguments[:4]] = step, instance, *inputs.shape
    registers[[convention.stack_pointer, convention.link]] = STACK, RETURN | convention.code_bit

    def run() -> bytes:
        emulator.map(instance, state)
        emulator.set_registers(registers)
        emulator.run(driver.symbols["run"].address, RETURN)
        return emulator.read(OUTPUTS, output_bytes)

    return run


def measure(image: Image, recorded: np.ndarray) -> tuple[float, list[float]]:
    """Instructions a step, and millions a second: ours, Unicorn's, and Unicorn's with a hook."""
    firmware = Firmware(image, "decoder")
    state = firmware.state
    per_step = firmware.run(recorded, OUTPUT_COUNT).instructions / len(recorded)
    long, short = (
        np.resize(recorded, (round(count / per_step), recorded.shape[1]))
        for count in (INSTRUCTIONS, HOOKED_INSTRUCTIONS)
    )

    def ours(inputs: np.ndarray = long) -> tuple[bytes, int]:
        firmware.state = state
        run = firmware.run(inputs, OUTPUT_COUNT)
        return run.outputs.tobytes(), run.instructions

    runners = [
        (lambda: ours()[0], *ours(long)),
        (unicorn_runner(image, long, state, hooked=False), *ours(long)),
        (unicorn_runner(image, short, state, hooked=True), *ours(short)),
    ]
    rates = [0.0] * len(runners)
    for _ in range(REPEATS):
        for index, (runner, expected, instructions) in enumerate(runners):
            start = time.process_time()
            outputs = runner()
            rates[index] = max(rates[index], instructions / (time.process_time() - start) / 1e6)
            if outputs != expected:
                raise SystemExit("Unicorn and the core simulator disagree.")
    return per_step, rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["gru", "lif", "mlp"])
    parser.add_argument("--targets", nargs="+", default=["stm32l476", "stm32l053", "ibex"])
    arguments = parser.parse_args()
    calibration = implantc.load_recording(WORKLOADS / "calibration.npy", bin_ms=4)
    recorded = np.load(WORKLOADS / "inputs.npy").astype(np.uint8)
    print(
        "| Core | Decoder | Instructions a step | Ours, M/s | Unicorn, M/s | Ratio "
        "| With a block hook, M/s | Ratio |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for target in map(load_target, arguments.targets):
        for workload in arguments.workloads:
            elf = implantc.compile(WORKLOADS / f"{workload}.onnx", calibration, target=target).elf
            image = load_image(elf, target.core, target.flash)
            per_step, (ours, plain, hooked) = measure(image, recorded)
            print(
                f"| {target.core} | {workload} | {per_step:,.0f} | {ours:,.0f} | {plain:,.0f} "
                f"| {ours / plain:.1f} | {hooked:,.0f} | {ours / hooked:.0f} |"
            )


if __name__ == "__main__":
    main()
