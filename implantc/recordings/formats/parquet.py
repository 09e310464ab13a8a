"""Parquet tables, among them NeuroTask's, which hold many sessions end to end."""

import re
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from implantc.recordings.arrays import check_expansion
from implantc.recordings.formats.layouts import tables
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import TEXT, Variable
from implantc.support.errors import InputError, import_extra

# NeuroTask gives the bin width only in the name: <dataset>_<ms>_<author>_<task>.parquet.
NEUROTASK_NAME = r"\d\d?_([1-9]\d{0,2}(?:\.\d+)?)_[^\W\d].*"
BATCH_ROWS = 65_536


def read(path: Path, reading: Reading) -> list[Variable]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with parsing():
        # Buffered reads keep one page in memory, where the default keeps a whole column chunk.
        opened = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        file = reading.open_files.enter_context(opened)
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        groups = list(pairwise(accumulate(sizes, initial=0)))
        columns = [
            tables.Column(field.name, _kind(field.type), partial(_column, file, groups, field.name))
            for field in file.schema_arrow
        ]
    check_expansion("The table", sum(sizes) * len(columns), path.stat().st_size)  # a byte a cell
    variables = tables.variables(reading, columns, sum(sizes))
    if match := re.fullmatch(NEUROTASK_NAME, path.stem):
        variables.append(Variable.of("the file name/bin_ms", np.array(float(match[1]))))
    return variables


def _kind(arrow_type: Any) -> str:
    name = str(arrow_type)
    return TEXT if "string" in name or "binary" in name else name


def _column(
    file: Any, groups: list[tuple[int, int]], name: str, start: int, stop: int
) -> np.ndarray:
    """Read rows [start, stop) of one column, touching only the row groups that hold them."""
    wanted = [index for index, (low, high) in enumerate(groups) if low < stop and high > start]
    position, parts = groups[wanted[0]][0], []
    for batch in file.iter_batches(BATCH_ROWS, wanted, [name], use_threads=False):
        if position + len(batch) > start:
            parts.append(_numpy(name, batch.column(0)[max(start - position, 0) : stop - position]))
        position += len(batch)
        if position >= stop:
            break
    return np.concatenate(parts)


def _numpy(name: str, array: Any) -> np.ndarray:
    if array.type.num_fields:
        raise InputError(
            f"Each cell of {name} holds several values. Give each a column of its own."
        )
    if _kind(array.type) == TEXT:
        # Rows share one string for each distinct value.
        encoded = array.dictionary_encode()
        texts = np.array([*encoded.dictionary.cast("string").to_pylist(), ""], object)
        return texts[encoded.indices.fill_null(-1).to_numpy()]
    kind = str(array.type)
    if kind.startswith("decimal"):
        array = array.cast("float64")
    elif kind == "null" or (kind == "bool" and array.null_count):
        array = array.cast("float32")
    values = array.to_numpy(zero_copy_only=False)
    return tables.seconds(values) if values.dtype.kind in "mM" else values
