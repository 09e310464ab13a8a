"""MATLAB files up to version 7, through scipy. Version 7.3 is HDF5."""

import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np
from scipy import io

from implantc.recordings.arrays import check_expansion
from implantc.recordings.formats import h5
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import CELLS, VECTORS, Variable, kind_of

MAY_CRASH = True
CONTAINERS = {"struct", "cell", "char"}
NOT_DATA = {"object", "function", "opaque", "unknown"}
HEADER_BYTES, COMPRESSED = 128, 15  # of version 5, and the type in the tag of a packed variable
SMALL_VARIABLE_BYTES = 20_000_000  # cheap to copy


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        if not h5py.is_hdf5(path):
            return list(_variables(path))
    return h5.read(path, reading)


class _Element(NamedTuple):
    """Where a variable lies in a file of version 5, and the bytes that scipy allocates for it."""

    start: int
    stop: int
    unpacked_bytes: int


def _variables(path: Path) -> Iterator[Variable]:
    file_bytes = path.stat().st_size
    with path.open("rb") as stream:
        directory = io.whosmat(stream)
        # scipy skips from header to header, and stops quietly if that leads past the end.
        if stream.tell() > file_bytes:
            raise EOFError("it ends inside a variable")
        is_version_4 = io.matlab.matfile_version(stream)[0] == 0
        elements = [None] * len(directory) if is_version_4 else list(_elements(stream))

    def load_array(name: str, element: _Element | None) -> np.ndarray:
        return _dense(name, _load(path, name, element), file_bytes)

    for (name, shape, kind), element in zip(directory, elements, strict=True):
        if kind in CONTAINERS:
            yield from _unpack(name, _load(path, name, element), file_bytes)
        elif kind not in NOT_DATA:
            yield Variable(name, shape, kind, partial(load_array, name, element))


def _elements(stream: BinaryIO) -> Iterator[_Element]:
    stream.seek(HEADER_BYTES - 2)
    tag, start = struct.Struct("<II" if stream.read(2) == b"IM" else ">II"), HEADER_BYTES
    while head := stream.read(tag.size):
        kind, size = tag.unpack(head)
        stop = start + tag.size + size
        if kind == COMPRESSED:
            _, size = tag.unpack(zlib.decompressobj().decompress(stream.read(4096), tag.size))
        yield _Element(start, stop, size)
        start = stream.seek(stop)


def _load(path: Path, name: str, element: _Element | None) -> Any:
    with path.open("rb") as stream:
        source: BinaryIO = stream
        if element:
            check_expansion(name, element.unpacked_bytes, path.stat().st_size)
            # scipy searches from the start each time, which is slow with a variable per channel.
            if element.stop - element.start <= SMALL_VARIABLE_BYTES:
                header = stream.read(HEADER_BYTES)
                stream.seek(element.start)
                source = BytesIO(header + stream.read(element.stop - element.start))
        return io.loadmat(source, variable_names=[name])[name]


def _dense(name: str, value: Any, file_bytes: int) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    check_expansion(name, math.prod(value.shape), file_bytes)
    columns = value.tocsc()
    return h5.dense(value.shape, columns.data, columns.indices, columns.indptr)


def _unpack(name: str, value: Any, file_bytes: int) -> Iterator[Variable]:
    """List what a value holds. The fields of a struct are named "struct.field"."""
    if value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _unpack(f"{name}.{field}", value[field].item(), file_bytes)
    elif value.dtype != object:
        yield Variable(
            name, value.shape, kind_of(value.dtype), partial(_dense, name, value, file_bytes)
        )
    elif all(cell.dtype.kind == "U" and cell.size <= 1 for cell in value.flat):
        texts = np.array(["".join(cell.flat) for cell in value.flat])
        yield Variable.of(name, texts.reshape(value.shape))
    elif all(min(array.shape) <= 1 for array in (value, *value.flat)):
        yield Variable(name, (value.size,), VECTORS, lambda: [cell.ravel() for cell in value.flat])
    else:
        yield Variable(name, value.shape, CELLS, lambda: value)
