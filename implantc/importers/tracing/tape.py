"""A record of what a model computed over a few bins, number by number.

Every number that a model handles is an element with an integer id, and a tensor is an array of
ids. Reshaping, slicing, stacking and looping only move ids about, so they leave no trace. What is
recorded is arithmetic: calls that turn rows of elements into rows of new ones.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from implantc.importers.problems import Obstacle, Unsupported
from implantc.ir.graph import Floats, Grid, split_by
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError
from implantc.support.limits import check_limit

Ids = NDArray[np.int64]
# An array of int64 holds ids. Anything else is numbers that do not depend on the input.
Operand = Ids | Floats | float

MAX_ELEMENTS = 30_000_000
TRACED_WINDOWS = 16  # of a model that is run afresh on each
BLOCK_ELEMENTS = 50_000  # are worked on at once, so that temporaries stay in the cache
ZERO = 0  # the id of the constant 0, so that padding ids with zeros pads with zeros
NEVER = 1 << 30  # a bin beyond any trace

ELEMENT = np.dtype(
    [
        ("value", np.float64),  # NaN if the model never showed it
        ("fingerprint", np.uint64),  # equal for equal operations on equal operands
        ("oldest", np.int32),  # the first and last input bins that it depends on
        ("newest", np.int32),
        ("call", np.int32),  # -1 for an input or a constant that no call made
    ]
)


class Shape(Enum):
    ELEMENTWISE = auto()  # each row is one element of each operand
    VECTORS = auto()  # each row is one vector of each operand
    FOLD = auto()  # each row is the elements that one sum or maximum covers


@dataclass(frozen=True, eq=False)
class Call:
    """`operation(builder, *sources, *parameters)` adds the nodes that compute one row."""

    shape: Shape
    operation: Callable[..., Any] | None
    parameters: tuple[Any, ...]
    signature: int  # equal for equal operations and parameters
    layer: str
    operands: tuple[Ids, ...]  # each [rows, its width]
    start: int  # the results' ids follow on from here, row by row
    widths: tuple[int, ...]  # of each result in a row

    @property
    def stands_in(self) -> bool:
        """Whether it takes the place of an operation that was refused."""
        return self.operation is None and self.shape is not Shape.FOLD

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def results(self) -> Ids:
        rows = len(self.operands[0])
        return np.arange(self.start, self.start + rows * self.width).reshape(rows, self.width)


def _mixed(words: np.ndarray) -> NDArray[np.uint64]:
    """The finalizer of SplitMix64."""
    words = words.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _signature(parts: Sequence[Any]) -> int:
    digest = hashlib.sha1(usedforsecurity=False)
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part.bits if isinstance(part, Grid) else part).encode())
    return int.from_bytes(digest.digest()[:8])


def fingerprints(signature: int, operands: np.ndarray, width: int) -> NDArray[np.uint64]:
    """Those of the `width` results of an operation on each row of elements."""
    constants = _mixed((operands["value"] + 0.0).view(np.uint64))
    prints = np.where(operands["newest"] > -NEVER, operands["fingerprint"], constants)
    by_slot = _mixed(prints ^ _mixed(np.arange(operands.shape[1])))
    by_row = by_slot.sum(axis=1, keepdims=True, dtype=np.uint64) ^ np.uint64(signature)
    return _mixed(by_row + np.arange(width, dtype=np.uint64))


class TooLarge(InputError):
    """A trace that would not fit in memory."""


def check_elements(count: int) -> None:
    """Refuse a trace, or the operands of one operation, before they fill the memory."""
    remedy = "Use a smaller model or a shorter window."
    try:
        check_limit("numbers computed in a few bins", count, MAX_ELEMENTS, remedy)
    except InputError as error:
        raise TooLarge(str(error)) from None


def is_ids(operand: Operand) -> bool:
    return isinstance(operand, np.ndarray | np.generic) and operand.dtype == np.int64


class Tape:
    """`inputs` are [bins, channels], and the first `history` of them come before reset."""

    def __init__(self, inputs: Floats, history: int = 0) -> None:
        self._store = np.zeros(4096, ELEMENT)
        self._count = 0
        self._parameters: dict[int, tuple[Any, ...]] = {}
        self.calls: list[Call] = []
        self.layer = "input"  # the front end keeps this up to date
        self.problems: list[Obstacle] = []
        self.untranslated: list[Obstacle] = []  # these matter only if the output depends on one
        self.suspects: list[Obstacle] = []  # and these only as the explanation of a mismatch
        self.endless: list[Obstacle] = []  # and these only if the model is not run on a window
        self.attends = False
        self.running_totals: set[int] = set()  # the calls that add a term to a cumulative sum
        self.reach = 0  # the most bins that one convolution or pooling may span
        self.ids(0.0)
        self.inputs = self.ids(inputs)
        bins = np.arange(len(inputs))[:, None] - history
        self.elements["oldest"][self.inputs] = self.elements["newest"][self.inputs] = bins
        self.elements["fingerprint"][self.inputs] = _mixed(self.inputs)

    @property
    def elements(self) -> np.ndarray:
        return self._store[: self._count]

    def _allocate(self, count: int) -> int:
        start, self._count = self._count, self._count + count
        check_elements(self._count)
        if self._count > len(self._store):
            grown = np.zeros(min(self._count * 3 // 2, MAX_ELEMENTS), ELEMENT)
            grown[:start] = self._store[:start]
            self._store = grown
        self._store[start : self._count] = (np.nan, 0, NEVER, -NEVER, -1)
        return start

    def ids(self, operand: Operand) -> Ids:
        """Give numbers ids of their own, as constants."""
        if is_ids(operand):
            return np.asarray(operand)
        values = np.asarray(operand, dtype=np.float64)
        start = self._allocate(values.size)
        self._store["value"][start : self._count] = values.ravel()
        return np.arange(start, self._count).reshape(values.shape)

    def values(self, operand: Operand) -> Floats:
        return np.asarray(self._store["value"][operand] if is_ids(operand) else operand, float)  # type: ignore[index]

    def observe(self, ids: Ids, values: np.ndarray) -> None:
        """Note what the model really computed."""
        self._store["value"][ids] = values

    def varying(self, ids: Ids) -> NDArray[np.bool_]:
        """Which elements depend on the input."""
        return self._store["newest"][ids] > -NEVER

    def varies(self, operand: Operand) -> bool:
        return is_ids(operand) and bool(self.varying(np.asarray(operand)).any())

    def fixed(self, operand: Operand, what: str = "weights") -> Floats:
        """The values of something that firmware must hold as constants."""
        if self.varies(operand):
            raise Unsupported(f"its {what} depend on the input", f"Use fixed {what}.")
        return self.values(operand)

    def elementwise(
        self, operation: Callable[..., str] | None, operands: Sequence[Operand], *parameters: Any
    ) -> Ids:
        spread = np.broadcast_arrays(*map(self.ids, operands))
        check_elements(spread[0].size)
        columns = [ids.reshape(-1, 1) for ids in spread]
        results = self._record(Shape.ELEMENTWISE, operation, parameters, columns, (1,))
        return results.reshape(spread[0].shape)

    def vectors(
        self,
        operation: Callable[..., Any] | None,
        operands: Sequence[Operand],
        widths: Sequence[int],
        *parameters: Any,
    ) -> list[Ids]:
        """Apply an operation along the last axis, giving one result of each width."""
        arrays = [self.ids(operand) for operand in operands]
        leading = np.broadcast_shapes(*(ids.shape[:-1] for ids in arrays))
        spread = [np.broadcast_to(ids, (*leading, ids.shape[-1])) for ids in arrays]
        rows = [ids.reshape(-1, ids.shape[-1]) for ids in spread]
        results = self._record(Shape.VECTORS, operation, parameters, rows, tuple(widths))
        return split_by(results.reshape(*leading, -1), widths)

    def fold(self, operand: Operand, *parameters: Any) -> Ids:
        """Combine the elements along the last axis. The parameter is a Reduction."""
        ids = self.ids(operand)
        rows = ids.reshape(-1, ids.shape[-1])
        return self._record(Shape.FOLD, None, parameters, [rows], (1,)).reshape(ids.shape[:-1])

    def refuse(
        self, problem: Unsupported, operand: Ids, shapes: Sequence[Sequence[int]]
    ) -> list[Ids]:
        """Note a problem, and stand in for the results so that later layers are examined too."""
        self.untranslated.append(problem.of(self.layer))
        results = []
        for shape in map(tuple, shapes):
            if 0 in shape:
                results.append(np.zeros(shape, np.int64))
            elif shape == operand.shape:
                results.append(self.elementwise(None, [operand]))
            elif shape and shape[:-1] == operand.shape[:-1]:
                results += self.vectors(None, [operand], shape[-1:])
            else:
                size = int(np.prod(shape))
                results.append(self.vectors(None, [operand.ravel()], [size])[0].reshape(shape))
        return results

    def _record(
        self,
        shape: Shape,
        operation: Callable[..., Any] | None,
        parameters: tuple[Any, ...],
        operands: list[Ids],
        widths: tuple[int, ...],
    ) -> Ids:
        sizes = [ids.shape[1] for ids in operands]
        signature = _signature([shape, operation, sizes, widths, *parameters])
        parameters = self._parameters.setdefault(signature, parameters)  # one copy of the weights
        read = np.hstack(operands)

        start = self._allocate(len(read) * sum(widths))
        made = self._store[start : self._count].reshape(len(read), sum(widths))
        for rows in row_blocks(len(read), read.shape[1] + sum(widths), BLOCK_ELEMENTS):
            elements = self._store[read[rows]]
            made["fingerprint"][rows] = fingerprints(signature, elements, sum(widths))
            made["oldest"][rows] = elements["oldest"].min(axis=1, keepdims=True)
            made["newest"][rows] = elements["newest"].max(axis=1, keepdims=True)
        made["call"] = len(self.calls)
        columns = tuple(split_by(read, sizes))
        call = Call(shape, operation, parameters, signature, self.layer, columns, start, widths)
        self.calls.append(call)
        return call.results
