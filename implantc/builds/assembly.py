"""From an integer program to a build: generate the C, link it, and bound its cycles."""

from implantc.builds.decoder import Bounds, Build
from implantc.builds.settings import Interface, Settings
from implantc.firmware_gen import generate, link
from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.simulator.bound import worst_case
from implantc.simulator.cores import load_image


def assemble(
    quantized: Quantized, model: Model | None, interface: Interface, settings: Settings
) -> Build:
    """The build has no report until `Build.assess` has verified it on a recording."""
    core = settings.target.core
    sources = generate(
        quantized,
        name=settings.name,
        instruction_set=core.instruction_set,
        optimize=settings.optimize,
        bin_ms=interface.bin_ms,
    )
    elf = link(sources, core, cc=settings.cc)
    image = load_image(elf, core, settings.target.wait_states, settings.target.cache_bytes)

    entries = ("step", "feedback") if sources.learns else ("step",)
    input_bytes = quantized.program.input.dtype.itemsize
    cases = [worst_case(image, f"{settings.name}_{e}", settings.name, input_bytes) for e in entries]
    feedback = cases[1].cycles if sources.learns else None
    bounds = Bounds(cases[0].cycles, feedback, max(case.stack_bytes for case in cases))
    build = Build(model, quantized, interface, settings, sources, elf, bounds)
    build.image = image  # already decoded for the bound
    return build
