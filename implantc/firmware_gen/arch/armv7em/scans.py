"""A Scan's kernel in Thumb-2: the loop over its channels."""

from implantc.firmware_gen.arch.armv7em.magnitudes import paired_magnitudes, suits_pairs
from implantc.firmware_gen.arch.armv7em.scan_pass import PassWriter, stash_parameters
from implantc.firmware_gen.arch.armv7em.scan_plan import quickest_passes
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.blocks.kernel import ScanKernel


def _next_channel(code: Thumb2, kernel: ScanKernel) -> None:
    """Move the parameters on the stack on. The high registers keep their coefficients."""
    types, walked = kernel.types, "columns" if "columns" in kernel.types else "block"
    steps = {role: types[role].itemsize for role in ("out", walked, "levels") if role in types}
    steps |= {"memory": 4 * len(kernel.scan.memory)} if "memory" in types else {}
    code.note("On to the next channel.")
    code.name(**{f"next_{role}": f"r{k}" for k, role in enumerate([*steps, "end"])})
    code(*(f"ldr next_{role}, [sp, #{role.upper()}]" for role in [*steps, "end"]))
    for role, step in steps.items():
        code(f"adds next_{role}, #{step}", f"str next_{role}, [sp, #{role.upper()}]")
    code("cmp next_out, next_end")


def scan_assembly(kernel: ScanKernel) -> list[str] | None:
    if suits_pairs(kernel):
        return paired_magnitudes(kernel)
    passes = quickest_passes(kernel)
    # Slopes take the registers of the outputs, which crossings still need.
    mixed = {"y_1", "wait"} <= set(kernel.scan.memory)
    if not passes or mixed or kernel.rows == 1:
        return None
    code = Thumb2()
    stash_parameters(code, kernel, 4 * kernel.channels)
    code.reserve("SPILL", "TALLY", BUFFER=4 * kernel.rows * (len(passes) > 1))
    writers = [PassWriter(code, each) for each in passes]
    if len(writers) == 1:
        writers[0].load_coefficients()
    for role in kernel.types if passes[0].resident else ():
        code(f"ldr {'cursor' if role == 'block' else role}, [sp, #{role.upper()}]")
    with code.loop("channels"):
        for writer in writers:
            if len(writers) > 1:
                writer.load_coefficients()
            writer.write()
        if not passes[0].resident:
            _next_channel(code, kernel)
    code(RETURN)
    for writer in writers:
        writer.write_rare_paths()
    return code.finished()
