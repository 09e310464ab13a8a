"""The micro-operations of vector instructions."""

from typing import Any

from implantc.simulator.cores.engine.lanes import BY_PREDICATE, BY_TAIL, EVERY_BYTE, LaneOp, Lanes
from implantc.simulator.cores.engine.operations import FLOAT, SCRATCH_VECTOR, Op
from implantc.simulator.cores.instruction import ZERO, Constant, MicroOp, Operand
from implantc.simulator.cores.thumb.lowering import Site

VPT_SHIFT = 8  # of a VPT block's mask, in an instruction's IT state


def vector(number: int) -> int:
    return FLOAT + 4 * number


def predicates(at: Site) -> int:
    return BY_TAIL | BY_PREDICATE * at.in_vpt


def alternate(size: int, odd: int) -> int:
    """The mask of the even or the odd elements."""
    return EVERY_BYTE // ((1 << 2 * size) - 1) * ((1 << size) - 1) << size * odd


def limits(size: int, signed: int) -> dict[str, int]:
    lowest = -(1 << 8 * size - 1) if signed else 0
    return {"lowest": lowest, "highest": lowest + (1 << 8 * size) - 1}


def lanewise(
    at: Site,
    operation: LaneOp,
    size: int,
    d: int,
    a: Operand,
    b: Operand = ZERO,
    c: Operand = ZERO,
    **fields: Any,
) -> MicroOp:
    """Predicates apply to the instruction's own result, and not to the scratch vector."""
    usual: dict[str, Any] = {
        "pitch": size,
        "predicates": 0 if d == SCRATCH_VECTOR else predicates(at),
    }
    return MicroOp(Op.VECTOR, d, a, b, c, lanes=Lanes(size, operation=operation, **usual | fields))


def insert(first: int, byte: int, size: int, source: Operand, source_byte: int = 0) -> MicroOp:
    """Put part of a word into the vector that starts at register `first`."""
    word, position = first + byte // 4, 8 * (byte % 4)
    if size == 4:
        return MicroOp(Op.MOVE, word, source)
    mask = Constant((1 << 8 * size) - 1 << position)
    return MicroOp(Op.MERGE, word, word, source, mask, (8 * source_byte - position) & 31)


def scratch_of(values: list[int], size: int) -> list[MicroOp]:
    """Fill the scratch vector with constants."""
    whole = sum(value % (1 << 8 * size) << 8 * size * lane for lane, value in enumerate(values))
    return [
        MicroOp(Op.MOVE, SCRATCH_VECTOR + word, Constant(whole >> 32 * word & 0xFFFFFFFF))
        for word in range(4)
    ]
