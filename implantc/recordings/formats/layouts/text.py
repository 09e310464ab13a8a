"""Find the separator, the header and the first row of data in the top lines of a text table."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from implantc.support.errors import InputError

# In order of preference. A comma comes late because it may be a decimal mark.
SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = ("", "NaN", "nan", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "null", "NULL")
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
# A first row of at least this many rising whole numbers names channels and is no row of counts.
NUMBERED_HEADER = 6


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    names: list[str] | None  # None without a header
    first_row: int  # index of the first line of data


def cells(line: str, separator: str) -> list[str]:
    line = line.replace("\n", " ").strip(" ")
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def _numbers(row: Sequence[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in row)


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def find_layout(lines: Sequence[str]) -> Layout:
    """The lower half of the lines shows what a row of data looks like."""
    half = len(lines) // 2
    last = lines[half:][-20:]
    separator = max(SEPARATORS, key=lambda mark: sum(_numbers(cells(x, mark)) for x in last))
    # numpy.savetxt writes its header as a comment.
    rows = [cells(line.removeprefix("# "), separator) for line in lines]
    body = [row for row in rows[half:] if _numbers(row)]
    if not body:
        raise InputError(
            "No rows of numbers were found. Save one row for each bin or spike, with commas, "
            "semicolons or tabs between the columns."
        )
    width = Counter(map(len, body)).most_common(1)[0][0]
    body = [row for row in body if len(row) == width]
    numeric = [i for i in range(width) if 2 * _numbers([row[i] for row in body]) > len(body)]
    filled = min(map(_filled, body))

    def is_data(row: list[str]) -> bool:
        values = [row[i] for i in numeric if i < len(row) and row[i] not in MISSING]
        return _numbers(values) == len(values) > 0 and 2 * _filled(row) >= filled

    first = next((i for i, row in enumerate(rows) if is_data(row) and lines[i][0] != "#"), 0)
    # A title fills few cells, even where a spreadsheet pads it to the full width.
    above = [i for i in range(first) if 2 * _filled(rows[i]) > filled]
    fitting = [i for i in above if len(rows[i]) >= _used(body) and not any(rows[i][width:])]
    if fitting:
        header, first = _header_and_first_row(rows, fitting, first, body)
        return Layout(separator, width, (rows[header] + [""] * width)[:width], first)
    if above and lines[above[-1]][0] != "#":
        raise InputError(
            f"The header has {len(rows[above[-1]])} names, but the rows have {width} cells. "
            "Give each column a name. With decimal commas, separate the columns by semicolons."
        )
    if _numbers_channels(rows[first]):
        return Layout(separator, width, rows[first], first + 1)
    return Layout(separator, width, None, first)


def _header_and_first_row(
    rows: list[list[str]], candidates: list[int], first_sound: int, body: list[list[str]]
) -> tuple[int, int]:
    """The header has the most words of its own: units repeat, and faulty data shares the body's."""
    values = {cell for row in body for cell in row if cell}

    def words(row: list[str]) -> list[str]:
        return [c for c in row if c not in values and c not in MISSING and not NUMBER.fullmatch(c)]

    header = max(candidates, key=lambda i: (len(set(words(rows[i]))), i))
    faulty = (i for i in range(header + 1, first_sound) if len(words(rows[i])) < _filled(rows[i]))
    return header, next(faulty, first_sound)


def _used(body: list[list[str]]) -> int:
    """The number of columns, less the empty ones that a trailing separator makes."""
    return max(i for row in body for i, cell in enumerate(row, start=1) if cell)


def _numbers_channels(row: list[str]) -> bool:
    """Whether a row of numbers is a header, such as the 0,1,2 that pandas writes."""
    names = [cell for cell in row if cell]
    if not all(name.isdecimal() for name in names):
        return False
    numbers = list(map(int, names))
    rising = all(low < high for low, high in pairwise(numbers))
    return rising and (
        len(numbers) >= NUMBERED_HEADER or numbers == list(range(max(3, len(numbers))))
    )
