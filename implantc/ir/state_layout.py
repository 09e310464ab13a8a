"""How firmware stores a program's values, and lays its registers out as the state struct.

`firmware_gen` declares that struct, and the simulator fills it in to start in the middle of a run.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from implantc.ir.intervals import Interval
from implantc.ir.program import Register


def vector_type(interval: Interval) -> np.dtype:
    """Signed bytes are widened, since halfwords are what the kernels load."""
    return np.dtype(np.int16) if interval.dtype == np.int8 else interval.dtype


def storage_type(interval: Interval) -> np.dtype:
    """For a constant or a register, which may be a matrix."""
    return interval.dtype if len(interval.shape) == 2 else vector_type(interval)


def whole_words(size: int, dtype: np.dtype) -> int:
    """The number of elements, rounded up to fill a 32-bit word."""
    return size + -size % (4 // dtype.itemsize)


class Member(NamedTuple):
    register: Register
    dtype: np.dtype
    length: int  # padded to whole words

    @property
    def byte_count(self) -> int:
        return self.length * self.dtype.itemsize


class StateLayout:
    """Short members come first, within reach of the shortest load instructions."""

    def __init__(self, registers: Iterable[Register]) -> None:
        self.members: list[Member] = []
        for register in registers:
            bounds = Interval.of(register.low, register.high, register.initial.shape)
            dtype = storage_type(bounds)
            self.members.append(Member(register, dtype, whole_words(bounds.size, dtype)))
        self.members.sort(key=lambda member: member.byte_count)
        # Kernels move the state a word at a time, and in C99 only a member can align a struct.
        self.ends_in_spare_word = all(member.dtype != np.int32 for member in self.members)
        used = sum(member.byte_count for member in self.members)
        self.byte_count = used + 4 * self.ends_in_spare_word

    def pack(self, values: Mapping[str, np.ndarray]) -> bytes:
        """The struct that holds these values of the registers."""
        parts = (
            values[each.register.name].astype(each.dtype).tobytes().ljust(each.byte_count, b"\0")
            for each in self.members
        )
        return b"".join(parts).ljust(self.byte_count, b"\0")
