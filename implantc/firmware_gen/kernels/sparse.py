"""The kernel for very sparse matrices with no structure, which stores single weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import Kernel, Product, Routine
from implantc.ir.program import Integers


@dataclass(frozen=True, eq=False)
class Sparse(Kernel):
    """Compressed rows: `columns` holds a row's number of weights and then their places in x."""

    kept: int
    weight_cycles = 15
    index_tables = ("columns",)

    @classmethod
    def candidates(cls, product: Product) -> Iterator[Self]:
        if len(product.sources) == 1 and (kept := int(np.count_nonzero(product.nonzero))):
            yield cls(product, kept)

    @property
    def cycles(self) -> float:
        return 30 + 16 * self.product.rows + self.weight_cycles * self.kept

    @property
    def bytes(self) -> float:
        index = self.product.index_type.itemsize
        weight = max(self.product.bits, 8) // 8
        return 80 + self.product.rows * (4 + index) + self.kept * (weight + index)

    @property
    def stored_bits(self) -> int:
        return max(self.product.bits, 8)

    def tables(self, weights: Integers, bias: Integers) -> dict[str, np.ndarray]:
        rows = [np.flatnonzero(row) for row in self.product.nonzero]
        columns = np.concatenate([[len(row), *row] for row in rows])
        return {
            "weights": weights[self.product.nonzero].astype(f"int{self.stored_bits}"),
            "columns": columns.astype(self.product.index_type),
            "bias": bias.astype(np.int32),
        }

    def routines(self) -> list[Routine]:
        term = "sum += *weights++ * x[*columns++];"
        row = [
            "int32_t sum = bias[row];",
            *text.block("for (uint32_t i = *columns++; i != 0; i--)", [term]),
            "sums[row] = sum;",
        ]
        description = (
            f"Sparse: {self.kept} weights are not zero.\nFor each row, `columns` holds a count of "
            "weights and their places in x, and `weights` holds their values."
        )
        return [Routine("sparse", description, text.counted("row", self.product.rows, row))]
