"""MATLAB files up to version 7, through scipy. Version 7.3 is HDF5."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from implantc.recordings.formats import hdf5
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import CELLS, VECTORS, Variable, kind_of

CONTAINERS = {"struct", "cell", "char"}
NOT_DATA = {"object", "function", "opaque", "unknown"}


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        if h5py.is_hdf5(path):
            return hdf5.read(path, reading)
        return list(_variables(path))


def _variables(path: Path) -> Iterator[Variable]:
    from scipy import io

    def load(name: str) -> Any:
        return io.loadmat(path, variable_names=[name])[name]

    with path.open("rb") as stream:
        directory = io.whosmat(stream)
        # scipy skips from header to header, and stops quietly if that leads past the end.
        if stream.tell() > path.stat().st_size:
            raise EOFError("it ends inside a variable")
    for name, shape, kind in directory:
        if kind in CONTAINERS:
            yield from _unpack(name, load(name))
        elif kind not in NOT_DATA:
            yield Variable(name, shape, kind, partial(lambda name: _dense(load(name)), name))


def _dense(value: Any) -> np.ndarray:
    return value if isinstance(value, np.ndarray) else value.toarray()


def _unpack(name: str, value: Any) -> Iterator[Variable]:
    """List what a value holds. The fields of a struct are named "struct.field"."""
    if value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _unpack(f"{name}.{field}", value[field].item())
    elif value.dtype != object:
        yield Variable(name, value.shape, kind_of(value.dtype), partial(_dense, value))
    elif all(cell.dtype.kind == "U" and cell.size <= 1 for cell in value.flat):
        texts = np.array(["".join(cell.flat) for cell in value.flat])
        yield Variable.of(name, texts.reshape(value.shape))
    elif all(min(array.shape) <= 1 for array in (value, *value.flat)):
        yield Variable(name, (value.size,), VECTORS, lambda: [cell.ravel() for cell in value.flat])
    else:
        yield Variable(name, value.shape, CELLS, lambda: value)
