"""MATLAB files up to version 7, through scipy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from implantc.recordings.reading import parsing
from implantc.recordings.variables import Variable, kind_of

CONTAINERS = {"struct", "cell", "char"}
NOT_DATA = {"object", "function", "opaque", "unknown"}


def matlab_variables(path: Path) -> list[Variable]:
    """List the file's arrays. The fields of a struct are named "struct.field"."""
    variables: list[Variable] = []
    with parsing():
        for name, shape, kind in io.whosmat(path):
            if kind in CONTAINERS:
                variables.extend(_unpack(name, _load(path, name)))
            elif kind not in NOT_DATA:
                variables.append(Variable(name, shape, kind, partial(_load, path, name)))
    return variables


def _load(path: Path, name: str) -> Any:
    value = io.loadmat(path, variable_names=[name])[name]
    return value.toarray() if sparse.issparse(value) else value


def _unpack(name: str, value: Any) -> Iterator[Variable]:
    if sparse.issparse(value):
        yield Variable(name, value.shape, kind_of(value.dtype), value.toarray)
    elif value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _unpack(f"{name}.{field}", value[field].item())
    elif value.dtype != object:
        yield Variable.of(name, value)
    elif all(cell.dtype.kind == "U" and cell.size <= 1 for cell in value.flat):
        texts = np.array(["".join(cell.flat) for cell in value.flat])
        yield Variable.of(name, texts.reshape(value.shape))
