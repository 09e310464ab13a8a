"""The integer program: named entry points over shared state and constants.

Instructions run in order on vectors of exact integers; `intervals` proves that each result fits
in 32 bits, so no engine wraps or widens. Each `output` is assigned once and keeps its value even
if a state that it was read from is written later. Only Store, OuterUpdate and Random write
state. In element-wise instructions a literal int or a vector of size 1 broadcasts.
docs/arithmetic.md specifies the same in prose.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from implantc.ir.graph import Operator, Reduction
from implantc.limits import MAX_NODES

Integers = NDArray[np.int64]

# The name of an input, constant, register or earlier result, or a literal.
Operand = str | int

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MAX_INSTRUCTIONS = 10 * MAX_NODES

# The feedback entry point's one input: 1 for right, 0 for wrong.
REWARD = "reward"

# Pruning zeroes aligned blocks of this many rows and columns, which the pruned kernels skip.
PRUNED_BLOCK = (4, 2)


@dataclass(frozen=True, eq=False)
class Instruction:
    output: str
    sources: tuple[Operand, ...]
    layer: str  # the source model's name for it, for errors, C comments and profiles


@dataclass(frozen=True, eq=False)
class Elementwise(Instruction):
    """Element i of the output depends only on element i of each source."""


@dataclass(frozen=True, eq=False)
class Binary(Elementwise):
    operator: Operator


@dataclass(frozen=True, eq=False)
class Shift(Elementwise):
    """source / 2**bits, rounded down, or toward zero for a leak that must decay to rest."""

    bits: int
    toward_zero: bool = False


@dataclass(frozen=True, eq=False)
class Clip(Elementwise):
    """`saturates` says that its bounds, other than zero, come from a format and not the model."""

    low: int
    high: int
    saturates: bool = False


@dataclass(frozen=True, eq=False)
class Select(Elementwise):
    """Sources (condition, a, b): a where the condition is not zero, else b."""


@dataclass(frozen=True, eq=False)
class Lookup(Elementwise):
    """Linear interpolation in the constant `table`, whose entries lie 2**fraction_bits apart.

    index, fraction = divmod(source - first, 2**fraction_bits)
    output = table[index] + ((table[index + 1] - table[index]) * fraction >> fraction_bits)
    With no fraction bits it is table[source - first], and table[index + 1] need not exist.
    """

    table: str
    first: int
    fraction_bits: int


@dataclass(frozen=True, eq=False)
class SquareRoot(Elementwise):
    """Rounded down. The source is never negative."""


@dataclass(frozen=True, eq=False)
class MatVec(Instruction):
    """output = matrix @ concatenate(sources) + bias. Every partial sum fits in 32 bits too.

    `matrix` is a constant or a register, and only a register is ever transposed. `bias` is a
    constant. Matrix and sources fit in 16 bits.
    """

    matrix: str
    bias: str | None = None
    transposed: bool = False


@dataclass(frozen=True, eq=False)
class Reduce(Instruction):
    reduction: Reduction


@dataclass(frozen=True, eq=False)
class Slice(Instruction):
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Gather(Instruction):
    """output[i] = source[indices[i]], where `indices` is a constant."""

    indices: str


@dataclass(frozen=True, eq=False)
class Join(Instruction):
    pass


@dataclass(frozen=True, eq=False)
class Row(Instruction):
    """output = matrix[source], for a source of size 1 and a constant or register matrix."""

    matrix: str


@dataclass(frozen=True, eq=False)
class Store(Instruction):
    """Write the register `output`: all of it from sources (value,), or a row from (value, row).

    A history window is a matrix register written and read by rows.
    """


@dataclass(frozen=True, eq=False)
class OuterUpdate(Instruction):
    """Add the outer product of sources (left, right) to the matrix register `output`.

    output[i, j] += (left[i] * right[j] + (2**bits >> 1)) >> bits, clipped to the register's range.
    A row whose left[i] is zero does not change.
    """

    bits: int


@dataclass(frozen=True, eq=False)
class Random(Instruction):
    """`size` draws from 0 to 32767, from the one-element, 32-bit register `generator`.

    Each draw steps the register's bits as xorshift32 (x ^= x << 13; x ^= x >> 17; x ^= x << 5,
    unsigned) and is x >> 17.
    """

    generator: str
    size: int


@dataclass(frozen=True, eq=False)
class When:
    """Run `body` if the size-1 `condition` is not zero. Its results are not visible after it."""

    condition: str
    body: tuple["Statement", ...]


Statement = Instruction | When


@dataclass(frozen=True, eq=False)
class Register:
    """A vector or matrix that the caller keeps between calls. It never leaves [low, high]."""

    name: str
    initial: Integers
    low: int
    high: int


@dataclass(frozen=True)
class Input:
    name: str
    size: int
    low: int
    high: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.low >= 0 and self.high <= 255 else np.int16)


@dataclass(frozen=True, eq=False)
class Program:
    """`step` runs once a bin and leaves the 16-bit `output`, which may be a register.

    `feedback`, if a decoder learns, reads REWARD and sees nothing of `step` but the registers.
    The last three fields are hints, which never change a result.
    """

    input: Input
    constants: dict[str, Integers]
    registers: tuple[Register, ...]
    step: tuple[Statement, ...]
    output: str
    feedback: tuple[Statement, ...] = ()
    # Real value = integer * scale, for the results and registers that stand for a real quantity.
    scales: dict[str, float] = field(default_factory=dict)
    # The measured share of non-zero elements in sources of products. Unlisted ones are dense.
    densities: dict[str, float] = field(default_factory=dict)
    # For the same sources, the mean magnitude of their integers: of counts, the spikes per element.
    means: dict[str, float] = field(default_factory=dict)


def instructions(body: Sequence[Statement]) -> Iterator[Instruction]:
    """Every instruction of a body, those under a condition included."""
    for statement in body:
        if isinstance(statement, When):
            yield from instructions(statement.body)
        else:
            yield statement


def names_read(instruction: Instruction) -> list[str]:
    """The inputs, constants, registers and results that an instruction depends on."""
    fields = ("table", "matrix", "bias", "indices", "generator")
    operands = (*instruction.sources, *(getattr(instruction, name, None) for name in fields))
    return [operand for operand in operands if isinstance(operand, str)]
