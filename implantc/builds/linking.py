"""From an integer program to machine code: generate the C, link it, and bound its cycles."""

from typing import NamedTuple

from implantc.builds.settings import Interface, Settings
from implantc.firmware_gen import Sources, generate, link
from implantc.ir.program import FEEDBACK, STEP
from implantc.ir.quantized import Quantized
from implantc.simulator.bound import worst_case
from implantc.simulator.cores import Image, load_image
from implantc.targets.chips import Target


class Bounds(NamedTuple):
    """What no input or state can exceed."""

    step: int  # cycles
    feedback: int | None
    stack_bytes: int


def image_on(target: Target, elf: bytes) -> Image:
    return load_image(elf, target.core, target.wait_states, target.cache_bytes)


def link_firmware(
    quantized: Quantized, interface: Interface, settings: Settings
) -> tuple[Sources, bytes, Image, Bounds]:
    core, name = settings.target.core, settings.name
    sources = generate(
        quantized,
        name=name,
        core=core,
        optimize=settings.optimize,
        bin_ms=interface.bin_ms,
        classes=interface.classes,
    )
    elf = link(sources, core, cc=settings.cc)
    image = image_on(settings.target, elf)
    cases = {
        entry.name: worst_case(image, f"{name}_{entry.name}", name, entry.input.dtype.itemsize)
        for entry in quantized.program.entries
    }
    cycles = {entry: case.cycles for entry, case in cases.items()}
    stack_bytes = max(case.stack_bytes for case in cases.values())
    bounds = Bounds(cycles[STEP], cycles.get(FEEDBACK), stack_bytes)
    return sources, elf, image, bounds
