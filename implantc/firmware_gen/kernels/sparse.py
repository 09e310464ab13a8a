"""The kernel for very sparse matrices with no structure, which stores single weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.kernels.base import Kernel, Problem, Routine


@dataclass(frozen=True, eq=False)
class Singles(Kernel):
    """Compressed rows: `columns` holds a row's number of weights and then their places in x."""

    kept: int

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        if len(problem.sources) == 1 and (kept := int(np.count_nonzero(problem.weights))):
            yield cls(problem, kept)

    @property
    def index_type(self) -> np.dtype:
        return np.min_scalar_type(self.problem.columns)

    @property
    def padded_rows(self) -> int:
        return self.problem.rows

    @property
    def cycles(self) -> float:
        weight = 10 if self.problem.has_dsp else 15
        return 30 + 16 * self.problem.rows + weight * self.kept

    @property
    def bytes(self) -> float:
        index = self.index_type.itemsize
        weight = max(self.problem.bits, 8) // 8
        return 80 + self.problem.rows * (4 + index) + self.kept * (weight + index)

    def tables(self) -> dict[str, np.ndarray]:
        weights = self.problem.weights
        rows = [np.flatnonzero(row) for row in weights]
        columns = np.concatenate([[len(row), *row] for row in rows])
        return {
            "weights": weights[weights != 0].astype(np.int16 if self.problem.bits > 8 else np.int8),
            "columns": columns.astype(self.index_type),
            "bias": self.problem.bias.astype(np.int32),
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
        return [Routine("sparse", description, text.counted("row", self.problem.rows, row))]
