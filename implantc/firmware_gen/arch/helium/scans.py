"""A Scan's kernel for Helium, which takes four channels at a time through the block.

If the channels do not divide by four, the first group keeps only the results of those left over,
and the next group starts after them. So nothing is read past the block.
"""

import contextlib

from implantc.firmware_gen.arch import armv7em
from implantc.firmware_gen.arch.armv7em.scan_pass import stash_parameters
from implantc.firmware_gen.arch.helium.function import VECTORS, Helium, vector_load
from implantc.firmware_gen.arch.helium.pipes import overlapped
from implantc.firmware_gen.arch.helium.scan_turn import KEPT, POWER_HIGH, Turn, is_buffered, slot_of
from implantc.firmware_gen.arch.thumb.instructions import add, moving
from implantc.firmware_gen.assembler.function import RETURN
from implantc.firmware_gen.assembler.instructions import Virtual
from implantc.firmware_gen.assembler.scheduling import Bundle, OutOfRegisters, allocated, placed
from implantc.firmware_gen.blocks.kernel import ScanKernel
from implantc.firmware_gen.kernels.base import row_groups
from implantc.ir.filters import MOST_POWER, Statistic

LANES = 4
MOST_ROWS = 32  # of a turn, each of which may need a bit of a lane
MOST_SLOTS = 32  # the vectors within a load's reach of the stack pointer
TURN_CYCLES, ROW_BYTES = 8, 36  # for each stage, roughly


def _turn_rows(kernel: ScanKernel, most: int) -> int:
    """Longer turns fetch their filters' memory less often, and one that divides needs less code."""
    scan = kernel.scan
    most = min([most, *(e.dead + 1 for e in scan.measures if e.statistic is Statistic.CROSSINGS)])
    stages = len(scan.filter.sections) + len(scan.measures)

    def cost(rows: int) -> float:
        turns = -(-kernel.rows // rows) * -(-kernel.channels // LANES)
        coded = rows + kernel.rows % rows
        return kernel.tuning.cost(TURN_CYCLES * stages * turns, ROW_BYTES * stages * coded / 2)

    return min(range(1, min(most, kernel.rows) + 1), key=cost)


def _memory_offsets(code: Helium, kernel: ScanKernel) -> None:
    code("movs spare, #0", "vidup.u32 offsets, spare, #4", "ldr pointer, [sp, #MEMORY]")
    code(f"movs spare, #{len(kernel.scan.memory)}", "vmul.i32 offsets, offsets, spare")


def _start_group(code: Helium, kernel: ScanKernel, totals: list[str]) -> None:
    code.note("Put what four channels remember on the stack, and clear their totals.")
    types = kernel.types
    if kernel.scan.memory:
        _memory_offsets(code, kernel)
    for word in kernel.scan.memory:
        code("vldrw.u32 moved, [pointer, offsets]", "adds pointer, #4")
        code(f"vstrw.32 moved, [sp, #{slot_of(word)}]")
    for role, word in (("levels", "level"), ("columns", "columns_of_group")):
        if role in types:
            code(f"ldr pointer, [sp, #{role.upper()}]")
            code(f"{vector_load(types[role], 32)} moved, [pointer]")
            code(f"vstrw.32 moved, [sp, #{slot_of(word)}]")
    code("vmov.i32 moved, #0", *(f"vstrw.32 moved, [sp, #{slot_of(each)}]" for each in totals))
    code("ldr sample, [sp, #BLOCK]", *["ldr common, [sp, #REFERENCE]"] * ("reference" in types))


def _narrow_power(code: Helium, bits: int) -> None:
    """moved = min(power >> bits, MOST_POWER). A shift of the high words saturates if it must."""
    code(f"vldrw.u32 moved, [sp, #{slot_of(POWER_HIGH)}]")
    if bits < 32:
        code(f"vqshl.u32 moved, moved, #{min(32 - bits, 31)}")
        code(f"vldrw.u32 other, [sp, #{slot_of(Statistic.POWER)}]")
        code(*[f"vshr.u32 other, other, #{bits}"] * (bits > 0), "vorr moved, moved, other")
    elif bits > 32:
        code(f"vshr.u32 moved, moved, #{bits - 32}")
    code.set("spare", MOST_POWER)
    code("vdup.32 other, spare", "vmin.u32 moved, moved, other")


def _end_group(code: Helium, kernel: ScanKernel) -> None:
    code.note("Store the memory and the results of the channels that are `taken`, and move on.")
    scan, types, is_uneven = kernel.scan, kernel.types, kernel.channels % LANES > 0

    def store(address: str) -> None:
        code(*["vpst"] * is_uneven, f"vstrw{'t' * is_uneven}.32 moved, {address}")

    code("ldr taken, [sp, #TAKEN]", *["vctp.32 taken"] * is_uneven)
    if scan.memory:
        _memory_offsets(code, kernel)
    for word in scan.memory:
        code(f"vldrw.u32 moved, [sp, #{slot_of(word)}]")
        store("[pointer, offsets]")
        code("adds pointer, #4")
    code("ldr pointer, [sp, #OUT]")
    for index, measure in enumerate(scan.measures):
        code(*add("pointer", "pointer", 4 * kernel.channels * (index > 0)))
        if measure.statistic is Statistic.POWER:
            _narrow_power(code, measure.bits)
        else:
            code(f"vldrw.u32 moved, [sp, #{slot_of(measure.statistic)}]")
        store("[pointer]")
    walked = "memory", "columns" if "columns" in types else "block", "levels", "out"
    for role in (each for each in walked if each in types):
        step = types[role].itemsize * (len(scan.memory) if role == "memory" else 1)
        code(f"ldr pointer, [sp, #{role.upper()}]", f"movs spare, #{step}")
        code("mla pointer, taken, spare, pointer", f"str pointer, [sp, #{role.upper()}]")
    code(f"movs taken, #{LANES}", "str taken, [sp, #TAKEN]")
    code("ldr spare, [sp, #END]", "cmp pointer, spare")


def _assembly(kernel: ScanKernel) -> list[str]:
    code, scan = Helium(), kernel.scan
    totals = [*sorted(scan.statistics), *[POWER_HIGH] * (Statistic.POWER in scan.statistics)]
    words = [*scan.memory, *totals, "level", "columns_of_group"]
    has_buffer = is_buffered(kernel) or len(scan.filter.sections) > 1
    stages = len(scan.filter.sections) + len(totals)
    rows = _turn_rows(
        kernel, min(MOST_SLOTS - len(words), 72 // stages) if has_buffer else MOST_ROWS
    )
    words += [f"row{row}" for row in range(rows * has_buffer)]
    code.reserve(**{slot_of(word): 16 for word in words})
    stash_parameters(code, kernel, 4 * kernel.channels)
    code.reserve("TAKEN")
    code.name(pointer="r0", taken="r1", spare="r2", sample="r4", common="r5")
    code.name(moved="q0", offsets="q1", other="q2")
    code(f"movs taken, #{kernel.channels % LANES or LANES}", "str taken, [sp, #TAKEN]")
    kept: dict[int, Virtual] = {}
    turns = [(Turn(kernel, n, kept).write(), count) for n, count in row_groups(kernel.rows, rows)]
    fixed = dict(zip(kept.values(), KEPT, strict=False))
    code(*placed((Bundle(moving(each, value)) for value, each in kept.items()), fixed))
    with code.loop("channels"):
        _start_group(code, kernel, totals)
        for bundles, count in turns:
            code.note("Filter and measure some rows.")
            order, _ = overlapped(bundles, len(VECTORS))
            with code.counted("rows", count):
                code(*placed(order, allocated(order, fixed, fixed)))
        _end_group(code, kernel)
    code(RETURN)
    return code.finished()


def scan_assembly(kernel: ScanKernel) -> list[str] | None:
    """Fewer channels than lanes are left to the scalar kernel."""
    statistics = kernel.scan.statistics
    has_level = "levels" in kernel.types or Statistic.CROSSINGS not in statistics
    suits = has_level and statistics != {Statistic.LAST}
    if suits and kernel.channels >= LANES and kernel.types["out"].itemsize == 4:
        with contextlib.suppress(OutOfRegisters):
            return _assembly(kernel)
    return armv7em.scan_assembly(kernel)
