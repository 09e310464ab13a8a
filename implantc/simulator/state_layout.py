"""The bytes that a firmware's state struct holds, for given values of its program's registers."""

from collections.abc import Mapping

import numpy as np

from implantc.ir.intervals import Interval
from implantc.ir.program import Program


class StateLayout:
    """Each member has its narrowest type and fills whole words, and the smallest come first."""

    def __init__(self, program: Program) -> None:
        self._types: dict[str, np.dtype] = {}
        for register in program.registers:
            narrowest = Interval.of(register.low, register.high).dtype
            is_widened = narrowest == np.int8 and register.initial.ndim == 1
            self._types[register.name] = np.dtype(np.int16) if is_widened else narrowest

    def pack(self, values: Mapping[str, np.ndarray]) -> bytes:
        members = [values[name].astype(dtype).tobytes() for name, dtype in self._types.items()]
        members = sorted((each + bytes(-len(each) % 4) for each in members), key=len)
        is_aligned = np.dtype(np.int32) in self._types.values()  # or else a spare word aligns it
        return b"".join(members) + bytes(0 if is_aligned else 4)
