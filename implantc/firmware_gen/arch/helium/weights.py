"""How Helium's kernels store weights, and the instructions that load and multiply them.

A table is a run of vectors, in the order of their use. At 4 bits two neighbours, L and H, share
one vector of bytes 16 H + L, from which a rounding shift gives H. The bytes themselves stand in for
L, so L's sum is too large by 16 times H's, which is taken out at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from implantc.firmware_gen.arch.helium.function import vector_load
from implantc.firmware_gen.kernels.base import Product
from implantc.ir.program import Integers

# In C, takes a row's start value from a table. Volatile, or compilers would call memcpy.
STARTING = "((volatile int32_t *)sums)[row] = to_signed(*weights++);"


@dataclass(frozen=True)
class Weights:
    bits: int

    @classmethod
    def of(cls, product: Product) -> "Weights":
        """16 H + L would not fit a byte for H = -8, which the quantizer never gives."""
        return cls(8 if product.bits == 4 and product.weights.min() < -7 else product.bits)

    @property
    def share(self) -> int:
        """The vectors that one load gives, and also the registers that `multiplied` needs."""
        return 2 if self.bits == 4 else 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int16 if self.bits == 16 else np.int8)

    @property
    def widest(self) -> int:
        """In bits, of the weights that any contents of a table stand for."""
        return self.bits + (self.bits == 4)

    @property
    def description(self) -> str:
        shared = " Each two vectors, L and H, are stored as the bytes 16 H + L."
        return f"Weights have {self.bits} bits." + shared * (self.bits == 4)

    def packed(self, vectors: Integers) -> np.ndarray:
        """The words that hold [vectors, lanes] weights."""
        stored = vectors[::2] + 16 * vectors[1::2] if self.bits == 4 else vectors
        return np.ascontiguousarray(stored, self.dtype.newbyteorder("<")).ravel().view("<u4")

    def element_c(self, table: str, index: str, lanes: int) -> str:
        if self.bits == 4:
            return f"nibble_at({table}, {index}, {lanes})"
        return f"field_at({table}, {index}, {self.bits})"

    def multiplied(self, lane_bits: int, steps: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
        """Each step is an address, and an instruction for each of its vectors, which is `{}`.

        Loads and multiplications take turns, so that each pipe rests while the other starts.
        """
        load, lines, waiting = vector_load(self.dtype, lane_bits), [], list[str]()
        for address, (first, *others) in steps:
            lines += [f"{load} loaded, {address}", *waiting]
            lines += [f"vrshr.s{lane_bits} upper, loaded, #4"] * len(others)
            lines.append(first.format("loaded"))
            waiting = [each.format("upper") for each in others]
        return lines + waiting

    def in_order(self, lane_bits: int, lines: Sequence[str]) -> list[str]:
        """The same for the next vectors at `weights`, which moves past them."""
        address = f"[weights], #{128 // lane_bits * self.dtype.itemsize}"
        starts = range(0, len(lines), self.share)
        return self.multiplied(lane_bits, [(address, lines[k : k + self.share]) for k in starts])

    def mixing(self, mnemonic: str, sums: Sequence[str]) -> list[str]:
        """ADD prepares the sums of neighbouring rows, and SUB separates them again."""
        pairs = zip(sums[::2], sums[1::2], strict=True) if self.bits == 4 else ()
        return [f"{mnemonic} {low}, {low}, {high}, lsl #4" for low, high in pairs]
