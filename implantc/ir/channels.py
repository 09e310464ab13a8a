"""Finds the input channels that no output depends on, whose electrodes can be switched off."""

import numpy as np
from numpy.typing import NDArray

from implantc.ir import program as ir
from implantc.ir.graph import split_by
from implantc.ir.intervals import prove
from implantc.ir.program import Program

Mask = NDArray[np.bool_]


def _propagate(program: Program, instruction: ir.Instruction, used: dict[str, Mask]) -> None:
    """Mark the elements (of a matrix, the columns) that the used part of a result depends on."""
    wanted = used[instruction.output]
    names = ir.names_read(instruction)
    sources = [source for source in instruction.sources if isinstance(source, str)]
    match instruction:
        case ir.MatVec(matrix=matrix) if matrix in program.parameters:
            wanted = np.full(program.constants[matrix].shape[1], wanted.any())
        case ir.MatVec(matrix=matrix) if matrix in program.constants:
            wanted = np.count_nonzero(program.constants[matrix][wanted], axis=0) > 0
        case ir.Join():
            pass
        case ir.Slice(start=start, stop=stop):
            used[names[0]][start:stop] |= wanted
            return
        case ir.Gather(indices=indices):
            used[names[0]][program.constants[indices][wanted]] = True
            return
        case _:
            aligned = isinstance(instruction, ir.Elementwise | ir.Store | ir.Row)
            for name in names:
                used[name] |= wanted if aligned and used[name].size == wanted.size else wanted.any()
            return
    parts = split_by(wanted, [used[source].size for source in sources])
    for source, part in zip(sources, parts, strict=True):
        used[source] |= part


def unused_channels(program: Program) -> list[int]:
    used = {name: np.zeros(each.shape[-1], np.bool_) for name, each in prove(program).items()}
    body = program.bodies
    for name in (program.output, *ir.conditions(body)):
        used[name][:] = True
    backwards = list(ir.instructions(body))[::-1]
    marked = -1
    # Registers carry a need back into the previous call, so repeat until nothing is added.
    while marked < (marked := sum(int(mask.sum()) for mask in used.values())):
        for instruction in backwards:
            _propagate(program, instruction, used)
    return np.flatnonzero(~used[program.input.name]).tolist()


def unread_columns(program: Program) -> list[int]:
    """The channels of a block that the program's push never reads."""
    push = program.entry(ir.PUSH)
    readers = [
        each
        for each in ir.instructions(push.body)
        if isinstance(each, ir.OverBlock) and each.sources[0] == push.input.name
    ]
    read = np.concatenate([program.constants[each.indices] for each in readers])
    return np.setdiff1d(np.arange(readers[0].width), read).tolist()
