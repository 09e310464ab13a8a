"""Turn MATLAB's structs, cells and tables into flat variables, reading as little as possible.

A struct array is a struct of cell arrays: trial(i).spikes is cell i of "trial.spikes". Cells within
cells add an axis, so trial(i).unit(j).times is cell (i, j) of "trial.unit.times".
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from implantc.recordings.variables import CELLS, TEXT, VECTORS, Variable
from implantc.support import limits
from implantc.support.errors import InputError

PROBES = 24  # so many cells, spread over an array, stand for all of them
FEW_CELLS = 8  # up to so many unlike cells are variables of their own, as in {spikes, vel}
MAX_CELLS, MAX_DEPTH = 10_000_000, 24
EMPTY = Variable.of("", np.zeros((0, 0)))


@dataclass(frozen=True)
class Cells:
    shape: tuple[int, ...]
    at: Callable[[int], "Node"]  # counting row by row

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Node: TypeAlias = "Variable | Cells | dict[str, Node]"


def flattened(name: str, node: Node, depth: int = 0) -> Iterator[Variable]:
    limits.check_limit("levels of cells and structs", depth, MAX_DEPTH, "Save the data less deep.")
    if isinstance(node, Variable):
        yield replace(node, name=name)
    elif isinstance(node, dict):
        for field, content in node.items() or [("", EMPTY)]:
            yield from flattened(f"{name}.{field}".rstrip("."), content, depth + 1)
    else:
        limits.check_limit(f"cells in {name}", node.size, MAX_CELLS, "Save a part of them.")
        for inner_name, inner in _opened(name, node):
            yield from flattened(inner_name, inner, depth + 1)


def _opened(name: str, cells: Cells) -> list[tuple[str, Node]]:
    """Take one level of nesting off a cell array."""
    if cells.size <= 1:
        return [(name, cells.at(0) if cells.size else EMPTY)]
    filled = (node for node in map(cells.at, _spread(cells.size)) if not _is_empty(node))
    probes = list(islice(filled, PROBES))
    structs = [probe for probe in probes if isinstance(probe, dict)]
    leaves = [probe for probe in probes if isinstance(probe, Variable)]
    if structs and len(structs) == len(probes):
        fields = dict.fromkeys(field for struct in structs for field in struct)
        at = cache(cells.at)
        return [(f"{name}.{f}", Cells(cells.shape, partial(_field, at, f))) for f in fields]
    if not structs and len(leaves) < len(probes):
        return [(name, _with_inner_axis(cells))]
    if not structs and (alike := _alike(name, cells, leaves)):
        return [(name, alike)]
    if cells.size <= FEW_CELLS:
        return [(f"{name}{{{index + 1}}}", cells.at(index)) for index in range(cells.size)]
    may_be_inputs = bool(structs) or any(leaf.may_be_inputs for leaf in leaves)
    remedy = "Save its numbers as variables of their own."
    return [(name, Variable.unread(name, cells.shape, "mixed cells", may_be_inputs, remedy))]


def _spread(count: int) -> Iterator[int]:
    """Yield every index, with the first few spread over the range."""
    stride = max(1, count // PROBES)
    return (index for start in range(stride) for index in range(start, count, stride))


def _is_empty(node: Node) -> bool:
    return not isinstance(node, dict) and not node.size


def _field(at: Callable[[int], Node], field: str, index: int) -> Node:
    struct = at(index)
    return struct.get(field, EMPTY) if isinstance(struct, dict) else EMPTY


def _with_inner_axis(outer: Cells) -> Cells:
    """The shorter inner arrays are filled up with empty cells."""
    inner = [outer.at(index) for index in range(outer.size)]
    width = max(node.size for node in inner if isinstance(node, Cells))

    def at(index: int) -> Node:
        node, position = inner[index // width], index % width
        if isinstance(node, Cells):
            return node.at(position) if position < node.size else EMPTY
        return EMPTY if position else node

    return Cells((outer.size, width), at)


def _alike(name: str, cells: Cells, probes: Sequence[Variable]) -> Variable | None:
    """Return one variable for cells that all hold the same sort of thing."""

    def arrays() -> Iterator[np.ndarray]:
        for node in map(cells.at, range(cells.size)):
            if not isinstance(node, Variable) and not _is_empty(node):
                raise InputError(f"The cells of {name} hold unlike things. Make them alike.")
            yield np.asarray(node.load()) if isinstance(node, Variable) else np.zeros(0)

    def singles(missing: Any) -> np.ndarray:
        values = list(arrays())
        if any(value.size > 1 for value in values):
            raise InputError(f"Most cells of {name} hold one value, and some more. Pad them.")
        return np.array([v.item() if v.size else missing for v in values]).reshape(cells.shape)

    if not probes:
        return Variable.unread(name, cells.shape, "empty cells")
    if any(probe.is_unread for probe in probes):
        return None
    if any(probe.kind == TEXT for probe in probes):
        are_words = all(probe.kind == TEXT and probe.size == 1 for probe in probes)
        return Variable(name, cells.shape, TEXT, partial(singles, "")) if are_words else None
    largest = max(probes, key=lambda probe: probe.size)
    if largest.size == 1:
        return Variable(name, cells.shape, largest.kind, partial(singles, np.nan))
    side_by_side = len({p.length for p in probes}) == 1 < len({p.width for p in probes})
    if side_by_side and cells.size <= FEW_CELLS:
        return None
    kind = VECTORS if all(probe.width == 1 for probe in probes) else CELLS
    return Variable(name, cells.shape, kind, arrays, cell=largest, time_unit=largest.time_unit)
