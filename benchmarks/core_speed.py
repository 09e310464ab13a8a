"""Instructions a second of the core simulator and of Unicorn, on generated firmware.

    python benchmarks/core_speed.py [WORKLOAD...] [--targets TARGET...]

The simulator counts cycles and checks every access; Unicorn only computes. So that Python's call
overhead does not count against Unicorn, it runs a loop over all the bins in machine code. Times
are CPU time, the best of several runs that take turns. Unicorn has translated its code by then, and
the simulator is timed both before and after it has translated its hot loops.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import implantc
from implantc.firmware_gen import generate
from implantc.firmware_gen import link as link_firmware
from implantc.signals import Recipe
from implantc.simulator.cores import Firmware, Image, load_image, native
from implantc.targets.chips import Target, load_target

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' Unicorn and linker

from tests.cores.emulator import Emulator
from tests.cores.toolchains import WORKLOADS, link
from tests.signals.decoders import attached
from tests.signals.samples import spiky

INSTRUCTIONS, REPEATS = 30_000_000, 3
DRIVER, INPUTS, OUTPUTS, STACK, RETURN = (0x1000_0000 * n for n in (1, 3, 4, 5, 7))
CHANNELS = 96
OUTPUT_COUNT = 1024  # room for any of their outputs
FRONT_ENDS = {
    "crossings": Recipe("crossings", 30_000, 20),
    "sbp": Recipe("sbp", 2000, 50),
    "bands": Recipe("bands", 1000, 50),
    "emg": Recipe("emg", 1000, 50),
}
DRIVER_SOURCE = """
typedef void Step(void *state, const char *counts, short *out);
void run(Step *step, void *state, int bins, int bytes) {{
    for (int bin = 0; bin < bins; bin++)
        step(state, (const char *){inputs} + bin * bytes, (short *){outputs} + bin * {count});
}}
"""


def unicorn_runner(
    image: Image, inputs: np.ndarray, state: bytes, entry: str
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
    instance = image.symbols["decoder_instance"].address
    step = image.symbols[f"decoder_{entry}"].address | convention.code_bit
    registers = np.zeros(64, np.int64)
    registers[convention.arguments[:4]] = step, instance, len(inputs), inputs[0].nbytes
    registers[[convention.stack_pointer, convention.link]] = STACK, RETURN | convention.code_bit

    def run() -> bytes:
        emulator.map(instance, state)
        emulator.set_registers(registers)
        emulator.run(driver.symbols["run"].address, RETURN)
        return emulator.read(instance, len(state))

    return run


def our_runner(image: Image, inputs: np.ndarray, entry: str) -> Callable[[], tuple[bytes, int]]:
    """It gives the state that the inputs leave, and the instructions that they took."""
    firmware = Firmware(image, "decoder")
    state, call = firmware.state, firmware.run if entry == "step" else firmware.push

    def run() -> tuple[bytes, int]:
        firmware.state = state
        instructions = call(inputs, OUTPUT_COUNT).instructions
        return firmware.state, instructions

    return run


def measure(image: Image, recorded: np.ndarray, entry: str) -> tuple[float, list[float]]:
    """Instructions a call, and millions a second: interpreted, translated, and Unicorn's."""
    per_call = our_runner(image, recorded, entry)()[1] / len(recorded)
    inputs = np.resize(recorded, (round(INSTRUCTIONS / per_call), recorded.shape[1]))
    interpreted, translated = (our_runner(image, inputs, entry) for _ in range(2))
    native.HOT_RUNS = 1000  # as after a run that is a few hundred times as long
    expected, instructions = translated()
    native.HOT_RUNS = sys.maxsize
    unicorn = unicorn_runner(image, inputs, Firmware(image, "decoder").state, entry)
    runners = (lambda: interpreted()[0], lambda: translated()[0], unicorn)
    rates = [0.0] * len(runners)
    for _ in range(REPEATS):
        for index, runner in enumerate(runners):
            start = time.process_time()
            state = runner()
            rates[index] = max(rates[index], instructions / (time.process_time() - start) / 1e6)
            if state != expected:
                raise SystemExit("Unicorn and the core simulator disagree.")
    return per_call, rates


def prepared(workload: str, target: Target) -> tuple[bytes, np.ndarray, str]:
    """The ELF file, a row of inputs for each call, and the entry point."""
    if recipe := FRONT_ENDS.get(workload):
        quantized = attached(recipe, CHANNELS)
        sources = generate(quantized, core=target.core, bin_ms=recipe.bin_ms)
        blocks = spiky(50 * quantized.front_end.block_samples, CHANNELS).reshape(50, -1)
        return link_firmware(sources, target.core), blocks, "push"
    calibration = implantc.load_recording(WORKLOADS / "calibration.npy", bin_ms=4)
    elf = implantc.compile(WORKLOADS / f"{workload}.onnx", calibration, target=target).elf
    return elf, np.load(WORKLOADS / "inputs.npy").astype(np.uint8), "step"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["gru", "lif", "mlp", *FRONT_ENDS])
    parser.add_argument("--targets", nargs="+", default=["stm32l476", "stm32l053", "ibex"])
    arguments = parser.parse_args()
    print("| Core | Code | Instructions a call | Unicorn | Interpreted | Translated | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for target in map(load_target, arguments.targets):
        for workload in arguments.workloads:
            elf, recorded, entry = prepared(workload, target)
            image = load_image(elf, target.core, target.flash)
            per_call, (interpreted, translated, unicorn) = measure(image, recorded, entry)
            print(
                f"| {target.core} | {workload} | {per_call:,.0f} | {unicorn:,.0f} "
                f"| {interpreted:,.0f} | {translated:,.0f} | {translated / unicorn:.1f} |"
            )


if __name__ == "__main__":
    main()
