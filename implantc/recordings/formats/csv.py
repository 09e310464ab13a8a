"""CSV and TSV as scripts and spreadsheets save them, with a row for each bin or each spike."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from implantc.recordings.arrays import compact
from implantc.recordings.formats.layouts import tables
from implantc.recordings.formats.layouts.text import MISSING, Layout, cells, find_layout
from implantc.recordings.interpreting import clocks
from implantc.recordings.reading import MS_PER_UNIT, Reading, parsing
from implantc.recordings.variables import Variable, kind_of, plain
from implantc.support import limits
from implantc.support.errors import InputError

MAX_TEXT_BYTES = 8_000_000_000
MAX_ROW_CHARACTERS = 1_000_000
SAMPLE_ROWS = 200
FILLERS = ',;|" \t\x1a'  # all that an empty row holds
BATCH_CHARACTERS = 4_000_000
# A number with a thousands separator or a unit, which must not pass for the name of a class.
MISSPELLED_NUMBER = r"[-+]?\d+(?:[^\w:/-]\d+)+\D*"

Row = tuple[int, str]  # line number, text
Batch = tuple[np.ndarray, str]  # the line number of each row, and the rows


def read(path: Path, reading: Reading) -> list[Variable]:
    size = path.stat().st_size
    limits.check_limit("bytes of text", size, MAX_TEXT_BYTES, "Save it as Parquet, NWB or .npz.")
    with (
        parsing(),
        path.open(encoding="utf-8-sig") as stream,
        reading.progress("rows", size) as advance,
    ):
        marks: dict[str, str] = {}
        line_numbers, batches = [], []
        try:
            layout, texts = _scan(stream)
            for numbers, text in texts:
                line_numbers.append(numbers)
                batches.append(_parse(text, layout, _decimal_mark(text, layout.separator, marks)))
                advance(len(text))
        except UnicodeDecodeError as error:
            raise InputError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if not batches:
        raise InputError("There are no rows below the header. Export the file again.")
    _check_not_thousands(marks)
    lines = np.concatenate(line_numbers)
    names = layout.names or [str(position) for position in range(layout.width)]
    decimal = "," if "," in marks else "."
    columns = []
    for position, name in enumerate(names):
        parts = [batch.pop(position) for batch in batches]
        if name or not all(pd.isna(part).all() for part in parts):
            columns.append(_column(name or "Unnamed", parts, lines, decimal))
    variables = tables.variables(reading, columns, len(lines))
    return variables if layout.names else [replace(v, columns=None) for v in variables]


def _scan(stream: TextIO) -> tuple[Layout, Iterator[Batch]]:
    """Learn the layout from the first rows, and return it with the rows of data."""
    sample = list(islice(_rows(stream, 1), SAMPLE_ROWS))
    last_line, last_row = sample[-1] if sample else (0, "")
    columns = len(re.findall("[,;|\t]", last_row))
    limits.check_limit("columns", columns, 2 * limits.MAX_CHANNELS, "Save one row for each bin.")
    layout = find_layout([text for _, text in sample])
    batches = chain(
        [_batch(sample[layout.first_row :], layout)], _rest(stream, last_line + 1, layout)
    )
    return layout, (batch for batch in batches if batch[1])


def _rest(stream: TextIO, line: int, layout: Layout) -> Iterator[Batch]:
    while text := stream.read(BATCH_CHARACTERS) + stream.readline(MAX_ROW_CHARACTERS):
        quotes, end = text.count('"'), len(text) + MAX_ROW_CHARACTERS
        while quotes % 2 and len(text) < end and (more := stream.readline(MAX_ROW_CHARACTERS)):
            text, quotes = text + more, quotes + more.count('"')
        count = text.count("\n")
        if _is_regular(text, count, layout):
            yield np.arange(line, line + count, dtype=np.uint32), text
        else:
            yield _batch(_rows(io.StringIO(text), line), layout)
        line += count


def _is_regular(text: str, rows: int, layout: Layout) -> bool:
    """Whether every line is a full row with no quotes, which is quick to tell at once."""
    structure = f'{layout.separator}\n"#'.encode()
    skeleton = text.encode().translate(None, bytes(set(range(256)) - set(structure)))
    row = f"{layout.separator * (layout.width - 1)}\n".encode()
    is_grid = layout.separator != " " and text[-1] == "\n" and skeleton == row * rows
    return is_grid and not re.search(f"\n[{FILLERS}]*\n", f"\n{text}")


def _rows(stream: TextIO, first_line: int) -> Iterator[Row]:
    """Yield the lines that hold anything, with a quoted line break kept inside its row."""
    row = ""
    for number, line in enumerate(
        iter(partial(stream.readline, MAX_ROW_CHARACTERS), ""), first_line
    ):
        row += line
        if len(row) >= MAX_ROW_CHARACTERS:
            raise InputError(
                f"The row at line {number} is past the limit of {MAX_ROW_CHARACTERS:,} "
                "characters. Save one row for each bin, and close every quotation mark."
            )
        if row.count('"') % 2 == 0:
            if row.strip(f"{FILLERS}\n"):
                yield number, row
            row = ""
    if row:
        raise InputError("The file ends inside a quotation. It may be truncated: export it again.")


def _batch(rows: Iterable[Row], layout: Layout) -> Batch:
    """Refuse a row with too few or too many cells, which pandas would pad or shift unasked."""
    kept = {}
    for number, text in rows:
        if layout.separator == " " or '"' in text:
            width = len(cells(text, layout.separator))
        else:
            width = text.count(layout.separator) + 1
        if text.startswith("# ") or (text[0] == "#" and width != layout.width):
            continue  # a comment, as opposed to a spreadsheet's #N/A or #DIV/0!
        if width != layout.width:
            cause = "Correct that row" if text[-1] == "\n" else "The file may be truncated"
            raise InputError(
                f"Line {number} has {width} cells, but the other rows have {layout.width}. {cause}."
            )
        kept[number] = text
    return np.array(list(kept), np.uint32), "".join(kept.values())


def _decimal_mark(text: str, separator: str, marks: dict[str, str]) -> str:
    """Return the file's decimal mark. `marks` keeps the most telling example of each so far."""
    edge = '"' if separator == "," else rf'[\s"{separator}]'
    if "," in text and (separator != "," or '"' in text):
        commas = re.finditer(rf"(?<={edge})[-+]?\d+,\d+(?i:e[-+]?\d+)?(?={edge})", f"\n{text}\n")
        for match in commas:
            if "," not in marks or _may_be_thousands(marks[","]):
                marks[","] = match[0]
            if not _may_be_thousands(marks[","]):
                break
    if "." in text and "." not in marks:
        edge = rf'[\s"{separator}]'
        if point := re.search(rf"(?<={edge})[-+]?\d+\.\d+(?={edge})", f"\n{text}\n"):
            marks["."] = point[0]
    if len(marks) > 1:
        raise InputError(
            f"Numbers are written both as {marks['.']} and as {marks[',']}. Save them with one "
            "decimal mark and no thousands separator."
        )
    return "," if "," in marks else "."


def _may_be_thousands(number: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number))


def _check_not_thousands(marks: dict[str, str]) -> None:
    if _may_be_thousands(marks.get(",", "")):
        raise InputError(
            f"The comma in {marks[',']} could be a decimal mark or a thousands separator. "
            "Save the numbers with a decimal point and no thousands separator."
        )


def _parse(text: str, layout: Layout, decimal: str) -> dict[int, np.ndarray]:
    frame = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if layout.separator == " " else layout.separator,
        header=None,
        decimal=decimal,
        skipinitialspace=True,
        na_values=list(MISSING),
        keep_default_na=False,
        low_memory=False,
    )
    return {position: compact(frame[position].to_numpy()) for position in range(layout.width)}


def _column(name: str, parts: list[np.ndarray], lines: np.ndarray, decimal: str) -> tables.Column:
    """Join a column's parts. A word among numbers is a fault only if the column is used."""
    values = np.concatenate(parts)
    if values.dtype == object:
        texts = pd.Series(values).fillna("").astype(str).str.strip()
        is_time = re.fullmatch(clocks.TIME, plain(name))
        if is_time and ":" in texts[0]:
            values = _clock(texts) * (1000 / MS_PER_UNIT[clocks.named_unit(name) or "s"])
        else:
            spelled = texts.str.replace(decimal, ".").str.replace("\N{MINUS SIGN}", "-")
            values = pd.to_numeric(spelled, errors="coerce").to_numpy(np.float64)
        words = np.isnan(values) & ~texts.isin(MISSING).to_numpy()
        misspelled = texts[words][:100].str.fullmatch(MISSPELLED_NUMBER).any()
        if words.sum() > np.isfinite(values).sum() and not (is_time or misspelled):
            values = texts.to_numpy()
        elif words.any():
            row = words.argmax()
            return tables.Column(name, "float64", partial(_refuse, name, lines[row], texts[row]))
    return tables.Column(name, kind_of(values.dtype), lambda start, stop: values[start:stop])


def _clock(texts: pd.Series) -> np.ndarray:
    """Read 2024-05-01T10:00:00.050 or 00:01:02.050 as seconds. Anything else becomes NaN."""
    if re.match(r"\d{4}-", texts[0]):
        moments = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        return tables.seconds(moments.dt.tz_localize(None).to_numpy())
    return tables.seconds(pd.to_timedelta(texts, errors="coerce").to_numpy())


def _refuse(name: str, line: int, text: str, start: int, stop: int) -> np.ndarray:
    raise InputError(
        f"Line {line} has {text[:40]!r} in the column {name}, which is not a number. "
        "Write numbers bare, with no unit or thousands separator, or remove the row."
    )
