"""Memory: what the firmware takes, and NeuroBench's footprint of parameters and buffers."""

import dataclasses

import numpy as np

from implantc.ir.front_end import FrontEnd
from implantc.ir.intervals import Interval
from implantc.ir.model import Model
from implantc.ir.program import Program
from implantc.report.records import (
    Count,
    Omissible,
    PositiveCount,
    Record,
)
from implantc.simulator.cores import Image

FLOAT_BYTES = 4


class Memory(Record):
    flash_bytes: PositiveCount
    ram_bytes: Count
    static_ram_bytes: Count
    stack_bytes: Count
    buffer_bytes: Omissible[Count] = None  # with a front end, the DMA's two blocks


def measure_memory(image: Image, stack_bytes: int, front_end: FrontEnd | None) -> Memory:
    # The DMA fills one block of int16 samples while the core works on the other.
    buffer_bytes = 2 * front_end.block_samples * front_end.width * 2 if front_end else None
    return Memory(
        flash_bytes=image.flash_bytes,
        ram_bytes=image.static_ram_bytes + stack_bytes + (buffer_bytes or 0),
        static_ram_bytes=image.static_ram_bytes,
        stack_bytes=stack_bytes,
        buffer_bytes=buffer_bytes,
    )


def float_footprint(model: Model | None, program: Program) -> int:
    """A torch module's own figure if it was noted, and else that of its numbers in float32."""
    if model is None:
        return FLOAT_BYTES * sum(each.size for each in integer_tensors(program) if each.ndim == 2)
    if "footprint_bytes" in model.settings:
        return int(model.settings["footprint_bytes"])
    # A layer that is applied several times holds its numbers once. A bias of zeros is no bias.
    sizes = {
        (node.layer, field.name, hash(value.tobytes())): value.size
        for node in model.graph.nodes
        for field in dataclasses.fields(node)
        if isinstance(value := getattr(node, field.name), np.ndarray)
        and value.dtype.kind == "f"
        and value.any()
    }
    return FLOAT_BYTES * sum(sizes.values())


def integer_tensors(program: Program) -> list[np.ndarray]:
    """The program's constants and state, each in the narrowest whole-byte type that holds it."""
    ranges = [(values, values.min(), values.max()) for values in program.constants.values()]
    ranges += [(each.initial, each.low, each.high) for each in program.registers]
    return [values.astype(Interval.of(low, high).dtype) for values, low, high in ranges]
