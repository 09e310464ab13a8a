"""A Scan's kernel in Thumb-2. Each channel goes through the block in one pass, or in a few if its
filter and measures need more registers than there are. Passes meet in a buffer on the stack.
"""

from collections.abc import Iterator

from implantc.firmware_gen.arch.armv7em.magnitudes import paired_magnitudes, suits_pairs
from implantc.firmware_gen.arch.armv7em.scan_pass import Pass, PassWriter, stash_parameters
from implantc.firmware_gen.arch.thumb.functions import Thumb2
from implantc.firmware_gen.arch.thumb.instructions import add
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.blocks.kernel import ScanKernel


def _partitions(kernel: ScanKernel, first: int = 0) -> Iterator[list[Pass]]:
    """Every way to cut the stages from `first` on into passes that have registers enough."""
    stages = len(kernel.scan.filter.sections) + 2
    for stop in range(stages, first, -1):
        if (head := Pass(kernel, first, stop)).batch > 0:
            rests = _partitions(kernel, stop) if stop < stages else [[]]
            yield from ([head, *rest] for rest in rests)


def scan_assembly(kernel: ScanKernel) -> list[str] | None:
    if suits_pairs(kernel):
        return paired_magnitudes(kernel)
    passes = min(_partitions(kernel), key=lambda each: sum(p.overhead for p in each), default=[])
    # Slopes take the registers of the outputs, which crossings still need.
    mixed = {"y_1", "wait"} <= set(kernel.scan.memory)
    if not passes or mixed or kernel.rows == 1:
        return None
    code, types = Thumb2(), kernel.types
    stash_parameters(code, kernel, 4 * kernel.channels)
    code.reserve("SPILL", "FREE", "EVENTS", BUFFER=4 * kernel.rows * (len(passes) > 1))
    writers = [PassWriter(code, each) for each in passes]
    if len(writers) == 1:
        writers[0].load_coefficients()
    with code.loop("channels"):
        for writer in writers:
            if len(writers) > 1:
                writer.load_coefficients()
            writer.write()
        code.note("On to the next channel.")
        walked = "columns" if "columns" in types else "block"
        steps = {role: types[role].itemsize for role in ("out", walked, "levels") if role in types}
        steps |= {"memory": 4 * len(kernel.scan.memory)} if "memory" in types else {}
        # The last pass's coefficients stay in the high registers.
        code.name(**{f"next_{role}": f"r{k}" for k, role in enumerate([*steps, "end"])})
        code(*(f"ldr next_{role}, [sp, #{role.upper()}]" for role in [*steps, "end"]))
        for role, step in steps.items():
            code(
                *add(f"next_{role}", f"next_{role}", step),
                f"str next_{role}, [sp, #{role.upper()}]",
            )
        code("cmp next_out, next_end")
    code(RETURN)
    for writer in writers:
        writer.write_rare_paths()
    return code.finished()
