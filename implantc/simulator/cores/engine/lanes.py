"""What a vector micro-operation does, beyond what fits in its row.

A vector is four registers in a row. Any other operand is a scalar, whose low bits stand in every
lane. A lane's value is computed exactly, and then shifted, rounded and limited.
"""

from enum import IntEnum, auto
from typing import NamedTuple

VECTOR_BYTES = 16
EVERY_BYTE = 0xFFFF  # masks have a bit for each byte

# Bits of `Lanes.predicates`. A lane that they switch off is not written, summed or accessed.
BY_TAIL = 1  # the lanes past the end of a tail-predicated loop
BY_PREDICATE = 2  # those whose bit of PREDICATE is clear


class LaneOp(IntEnum):
    MOVE = 0  # a
    ADD = auto()
    MULTIPLY = auto()
    MULTIPLY_ADD = auto()  # a * b + (c << shift)
    DOUBLE_PRODUCT = auto()  # 2 * a * b
    DUAL_ADD = auto()  # a * b + the product in the other lane of its pair
    DUAL_SUBTRACT = auto()
    DISTANCE = auto()  # |a - b|
    MINIMUM = auto()
    MAXIMUM = auto()
    AND = auto()
    AND_NOT = auto()
    OR = auto()
    OR_NOT = auto()
    XOR = auto()
    MERGE = auto()  # b where c has ones, a elsewhere
    SELECT = auto()  # a where PREDICATE has ones, b elsewhere
    SHIFT = auto()  # to the left by the signed low byte of b
    LEADING = auto()  # the leading bits of a, as 64 bits, that equal its sign, less b
    REVERSE = auto()  # the low b bits of a, mirrored
    EQUAL = auto()  # -1 or 0, like the rest
    UNEQUAL = auto()
    LESS = auto()
    NOT_LESS = auto()
    FIRST = auto()  # whether the lane is one of the first a


class Result(IntEnum):
    VECTOR = 0
    SUM = auto()  # d = c + the lanes
    LONG_SUM = auto()  # the pair c:d += the lanes
    LEAST = auto()  # d = the least of b and the lanes
    MOST = auto()
    PREDICATE = auto()  # d = a bit for each byte of the lanes that are -1


class Lanes(NamedTuple):
    """Sizes are in bytes. Loads and stores use only the fields down to `predicates`."""

    size: int  # of the elements that are read, or of those in memory
    pitch: int  # from one lane to the next: the larger of the sizes that are read and written
    signed: int = 0
    shift: int = 0  # to the right; of a gather's offsets, to the left
    predicates: int = BY_TAIL
    operation: LaneOp = LaneOp.MOVE
    result: Result = Result.VECTOR
    flip_a: int = 0  # a lane reads the element at its own byte position XOR this
    flip_b: int = 0
    negated: int = 0  # the mask of the lanes in which b is negated
    rounds: int = 0  # 1 if shifts to the right round to nearest
    lowest: int = 0  # results saturate if this is below `highest`
    highest: int = 0
    narrows: int = 0  # 1 if a result is half as wide as its lane, and fills both halves
    written: int = EVERY_BYTE
