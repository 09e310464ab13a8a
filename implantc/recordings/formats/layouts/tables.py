"""Turn a table's columns into variables: ch1 to ch96 become "ch", vel_x and vel_y become "vel"."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from implantc.recordings.arrays import check_size, compact
from implantc.recordings.interpreting import choice
from implantc.recordings.interpreting.sessions import INDICES, choose_session
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import TEXT, Variable, list_contents, plain
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# A column's group is what its name has besides a number or an axis.
GROUP_PATTERNS = (
    r"(.+?)\[\d+\]",
    r"(\D*?)[\W_]*\d.*",
    r"(.+?)[\W_]+[xyz]",
    r"[xyz][\W_]*(vel\w*|pos\w*|acc\w*)",
    r"(.*(?:vel|pos|acc|force|velocity|position)|[vpaf]|)[xyz]",
)


class Column(NamedTuple):
    name: str
    kind: str
    read: Callable[[int, int], np.ndarray]  # rows [start, stop)


def seconds(times: np.ndarray) -> np.ndarray:
    """Convert numpy dates or durations."""
    origin = np.datetime64(0, "s") if times.dtype.kind == "M" else np.timedelta64(0, "s")
    return (times - origin) / np.timedelta64(1, "s")


def variables(reading: Reading, columns: Sequence[Column], length: int) -> list[Variable]:
    """Return the grouped columns of one session, without the neurons that only pad it."""
    if not length:
        raise InputError("The table has no rows. Export it again.")
    uses = Counter(column.name.casefold() for column in columns)
    if repeated := {column.name for column in columns if uses[column.name.casefold()] > 1}:
        raise InputError(f"More than one column is named {listed(sorted(repeated))}. Rename them.")
    groups, whole = _groups(columns), grouped(columns, length)
    list_contents(reading, whole)
    indices = {
        option: _blocks(column, length)
        for option, pattern in INDICES.items()
        for column in columns
        if re.fullmatch(pattern, plain(column.name))
    }
    rows = choose_session(reading, indices)
    if rows is None:
        return whole
    start, stop = int(rows[0]), int(rows[-1]) + 1
    adjacent = stop - start == len(rows)

    def read(column: Column) -> np.ndarray:
        values = column.read(start, stop)
        return values if adjacent else values[rows - start]

    found = [_variable(group, len(rows), read) for group in groups]
    for position, (variable, group) in enumerate(zip(found, groups, strict=True)):
        if len(group) > 1 and re.fullmatch(choice.SPIKES, plain(variable.name)):
            found[position] = _without_padding(reading, group, len(rows), read)
    return found if adjacent else [Variable.of("row", rows), *found]


def grouped(columns: Sequence[Column], length: int) -> list[Variable]:
    return [_variable(group, length, lambda c: c.read(0, length)) for group in _groups(columns)]


def _groups(columns: Sequence[Column]) -> list[list[Column]]:
    groups: dict[str, list[Column]] = {}
    for column in columns:
        key = _group(column).casefold()
        is_channel = key in ("chan", "channel") and key != column.name.casefold()
        groups.setdefault("ch" if is_channel else key, []).append(column)
    return list(groups.values())


def _group(column: Column) -> str:
    name = re.sub(r"\s*(\(.*\)|\[\D*\])$", "", column.name.strip())  # a unit, as in "vel_x (cm/s)"
    if column.kind != TEXT and not re.fullmatch(choice.BOOKKEEPING, plain(column.name)):
        for pattern in GROUP_PATTERNS:
            if match := re.fullmatch(pattern, name, re.IGNORECASE):
                return match[1] or ("xy" if name.isalpha() else "columns")
    return column.name


def _blocks(column: Column, length: int) -> Iterator[np.ndarray]:
    with parsing():
        for rows in row_blocks(length, 1):
            yield column.read(rows.start, rows.stop)


def _variable(group: list[Column], length: int, read: Callable[[Column], np.ndarray]) -> Variable:
    def stacked() -> np.ndarray:
        return _side_by_side([compact(read(column)) for column in group])

    name = _group(group[0]) if len(group) > 1 else group[0].name
    names = tuple(column.name for column in group)
    return Variable(name, (length, len(group)), group[0].kind, stacked, names, time_first=True)


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """Stack columns in blocks of rows that fit the processor's cache."""
    matrix = np.empty((len(columns[0]), len(columns)), np.result_type(*{c.dtype for c in columns}))
    for rows in row_blocks(*matrix.shape):
        matrix[rows] = np.stack([column[rows] for column in columns]).T
    return matrix


def _without_padding(
    reading: Reading, group: list[Column], length: int, read: Callable[[Column], np.ndarray]
) -> Variable:
    """Sessions are padded to the widest with empty columns, or with zeros after the last neuron.

    A silent neuron before the last is real, and so is one that the model expects.
    """
    check_size(length, len(group))
    kept = []
    with parsing():
        for column in group:
            values = compact(read(column))
            if not (values.dtype.kind == "f" and np.isnan(values).all()):
                kept.append((column, values))
    while len(kept) > (reading.options.default_channels or 1) and not kept[-1][1].any():
        kept.pop()
    if not kept:
        raise InputError(f"Every {_group(group[0])} column is empty in this session.")
    if len(kept) < len(group):
        reading.warn(f"Dropped {len(group) - len(kept)} padding columns of {_group(group[0])}.")
    matrix = _side_by_side([values for _, values in kept])
    names = tuple(column.name for column, _ in kept)
    return Variable.of(_group(group[0]), matrix, columns=names, time_first=True)
