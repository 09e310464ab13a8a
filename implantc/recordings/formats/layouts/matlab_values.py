"""MATLAB's values as scipy and mat-io load them, as nodes of `nested`."""

import math
import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from implantc.recordings.arrays import check_expansion, dense
from implantc.recordings.formats.layouts import tables
from implantc.recordings.formats.layouts.nested import Cells, Node
from implantc.recordings.interpreting.names import CHANNEL
from implantc.recordings.variables import Variable, kind_of

# Classes of object that cannot hold a recording.
NO_DATA = r"string|datetime|duration|calendarDuration|categorical|.*[Ff]unction.*"


def with_objects(path: Path, name: str) -> Any:
    """Load a variable that holds strings, times or tables. None if mat-io cannot."""
    import matio  # which imports pandas

    try:
        with warnings.catch_warnings(action="ignore"):
            return matio.load_from_mat(path, variable_names=[name]).get(name)
    except MemoryError:
        raise
    except Exception:  # MATLAB does not document these classes, so this is no sign of damage
        return None


def unread_object(matlab_class: str, shape: tuple[int, ...] = ()) -> Variable:
    may_be_inputs = not re.fullmatch(NO_DATA, matlab_class)
    remedy = "Save its numbers as plain arrays or a struct."
    return Variable.unread("", shape, matlab_class, may_be_inputs, remedy)


def node_of(name: str, file_bytes: int, value: Any) -> Node:
    """`name` is that of the whole variable, for messages."""
    inner, sort = partial(node_of, name, file_bytes), type(value).__name__
    if hasattr(value, "tocsc"):
        return Variable("", value.shape, "sparse", partial(densely, name, value, file_bytes))
    if sort == "DataFrame":
        return _table(value, inner)
    if sort == "Categorical":
        value = np.array(["", *map(str, value.categories)])[value.codes + 1]
    elif isinstance(value, str | int | float | np.generic):
        value = np.array(value)
    elif value is None or sort in ("MatlabCanonicalEmpty", "EmptyMatStruct"):
        value = np.zeros((0, 0))
    elif sort == "MatlabOpaque" and isinstance(value, np.ndarray):  # scipy's, with the class third
        return unread_object(value.flat[0][2].decode(errors="replace"))
    elif type(value) is not np.ndarray:
        return unread_object(getattr(value, "classname", None) or sort)
    if value.dtype.names:
        return {field: inner(value[field]) for field in value.dtype.names}
    if value.dtype == object:
        return Cells(value.shape, lambda index: inner(value.flat[index]))
    if value.dtype.kind in "mM":
        return Variable.of("", tables.seconds(value), time_unit="s")
    if value.dtype.kind == "T":  # MATLAB's strings, with NaN for a missing one
        texts = [text if isinstance(text, str) else "" for text in value.flat]
        value = np.array(texts, str).reshape(value.shape)
    return Variable.of("", value)


def densely(name: str, value: Any, file_bytes: int) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    check_expansion(name, math.prod(value.shape), file_bytes)
    columns = value.tocsc()
    return dense(value.shape, columns.data, columns.indices, columns.indptr)


def _table(frame: Any, inner: "partial[Node]") -> dict[str, Node]:
    """Columns of numbers are grouped as in any table. A timetable's row times are "Time"."""
    fields: dict[str, Node] = {}
    if frame.index.dtype.kind in "mM":
        fields["Time"] = inner(frame.index.to_numpy())
    columns = []
    for title, column in frame.items():
        values = column.to_numpy()
        if column.dtype.kind in "biuf":
            rows = partial(lambda start, stop, whole: whole[start:stop], whole=values)
            columns.append(tables.Column(title, kind_of(values.dtype), rows))
        elif column.dtype == object or column.dtype.kind in "mM":
            fields[title] = inner(values)
        else:
            fields[title] = inner(column.astype(object).fillna("").to_numpy(str))
    for group in tables.grouped(columns, len(frame)):
        # mat-io numbers the columns of a matrix within a table, which the file does not name.
        numbered = tuple(f"{group.name}_{index + 1}" for index in range(group.width))
        is_matrix = group.columns == numbered and not re.fullmatch(CHANNEL, group.name, re.I)
        names = None if is_matrix else group.columns
        fields[group.name] = Variable("", group.shape, group.kind, group.load, names, True)
    return fields
