"""Writes the tape rows that the two executors have in common."""

from collections.abc import Sequence

import numpy as np

from implantc.ir.graph import Operator, Reduction
from implantc.simulator.executors import vectors
from implantc.simulator.executors.engine import Assembler

FEW_ROWS = 8  # below this a column is too short to vectorise, so a product goes row by row


class VectorAssembler(Assembler):
    fill = vectors.FILL  # the opcode

    def result(self, name: str, size: int) -> int:
        return self.allocate(np.zeros(size), name)

    def spread(self, operand: str | int, size: int) -> int:
        """The address of an operand, broadcast to `size` elements."""
        if isinstance(operand, int):
            return self.allocate(np.full(size, operand))
        place = self.places[operand]
        if place.size == size:
            return place.address
        address = self.allocate(np.zeros(size))
        self.write(self.fill, address, size, place.address)
        return address

    def binary(self, out: int, size: int, operator: Operator, sources: Sequence[str | int]) -> None:
        operands = [self.spread(source, size) for source in sources]
        self.write(vectors.ADD + list(Operator).index(operator), out, size, *operands)

    def reduce(self, out: int, reduction: Reduction, source: str) -> None:
        place = self.places[source]
        self.write(vectors.SUM + list(Reduction).index(reduction), out, place.size, place.address)

    def gather(self, out: int, source: str, indices: np.ndarray) -> None:
        start = self.places[source].address
        self.write(vectors.GATHER, out, len(indices), start, self.allocate(indices))

    def join(self, out: int, sources: Sequence[str]) -> None:
        for place in (self.places[source] for source in sources):
            self.write(vectors.COPY, out, place.size, place.address)
            out += place.size

    def constant_product(
        self, out: int, matrix: np.ndarray, bias: np.ndarray, sources: Sequence[str]
    ) -> None:
        by_columns = len(matrix) >= FEW_ROWS
        address = self.allocate(matrix.T if by_columns else matrix)
        self.product(out, address, by_columns, bias, sources)

    def product(
        self, out: int, matrix: int, by_columns: bool, bias: np.ndarray, sources: Sequence[str]
    ) -> None:
        rows, places = len(bias), [self.places[source] for source in sources]
        stride = rows if by_columns else sum(place.size for place in places)
        opcode = vectors.ADD_COLUMNS if by_columns else vectors.ADD_ROWS
        self.write(vectors.COPY, out, rows, self.allocate(bias))
        for place in places:
            self.write(opcode, out, rows, place.address, matrix, place.size, stride)
            matrix += place.size * (rows if by_columns else 1)
