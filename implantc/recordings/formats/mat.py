"""MATLAB files up to version 7, through scipy, and mat-io for objects. Version 7.3 is HDF5."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import h5py
import numpy as np
from scipy import io

from implantc.recordings.arrays import check_expansion
from implantc.recordings.formats import h5
from implantc.recordings.formats.layouts import matlab_values, nested, sabes
from implantc.recordings.raw.flat import FlatArray, unpacked
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import Variable

MAY_CRASH = True
CONTAINERS = {"struct", "cell", "char"}
NUMBERS = {"double", "single"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
ARRAYS = NUMBERS | {"logical", "sparse"}
# By the number in its tag, the type that values are stored as, which may be narrower than theirs.
STORED = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
HEADER_BYTES, COMPRESSED = 128, 15  # of version 5, and the type in the tag of a packed variable
OBJECT_STORE = "__function_workspace__"  # scipy's name for the element that objects point into
SMALL_VARIABLE_BYTES = 20_000_000  # cheap to copy


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        variables = None if h5py.is_hdf5(path) else list(_variables(path, reading))
    if variables is None:
        return h5.read(path, reading)
    return sabes.read(reading, variables) if sabes.has_layout(variables) else variables


class _Element(NamedTuple):
    """Where a variable lies in a file of version 5, and the bytes that scipy allocates for it."""

    start: int
    stop: int
    unpacked_bytes: int


def _variables(path: Path, reading: Reading) -> Iterator[Variable]:
    file_bytes = path.stat().st_size
    with path.open("rb") as stream:
        is_version_4 = io.matlab.matfile_version(stream)[0] == 0
        elements = [] if is_version_4 else list(_elements(stream))
        directory = _directory(path, stream)
        # Readers skip from header to header, and stop quietly if that leads past the end.
        if (elements[-1].stop if elements else stream.tell()) > file_bytes:
            raise EOFError("it ends inside a variable")
    places: list[_Element | None] = [*elements] or [None] * len(directory)
    if has_objects := len(places) > len(directory):
        check_expansion("The store of objects", elements[-1].unpacked_bytes, file_bytes)
        places.pop()

    def load_array(name: str, element: _Element | None) -> np.ndarray:
        return matlab_values.densely(name, _load(path, name, element), file_bytes)

    for (name, shape, kind), element in zip(directory, places, strict=True):
        if kind.removeprefix("complex ") in ARRAYS:
            block = None
            if element and element.unpacked_bytes > SMALL_VARIABLE_BYTES and kind in NUMBERS:
                check = partial(check_expansion, name, element.unpacked_bytes, file_bytes)
                array = cache(partial(_flat, path, reading, element, shape, check))
                block = partial(lambda array, *where: array().block(*where), array)
            yield Variable(name, shape, kind, partial(load_array, name, element), block=block)
            continue
        check_expansion(name, element.unpacked_bytes if element else 0, file_bytes)
        value = matlab_values.with_objects(path, name) if has_objects else None
        if value is None and kind in CONTAINERS:
            value = _load(path, name, element)
        if value is None:
            yield from nested.flattened(name, matlab_values.unread_object(kind, shape))
        else:
            yield from nested.flattened(name, matlab_values.node_of(name, file_bytes, value))


def _directory(path: Path, stream: BinaryIO) -> list[tuple[str, tuple[int, ...], str]]:
    try:
        return [entry for entry in io.whosmat(stream) if entry[0] != OBJECT_STORE]
    except TypeError:  # scipy cannot list an object, and mat-io is slow to import
        import matio

        return [(name, tuple(shape), kind) for name, (shape, kind) in matio.whosmat(path).items()]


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


def _flat(
    path: Path,
    reading: Reading,
    element: _Element,
    shape: tuple[int, ...],
    check: Callable[[], None],
) -> FlatArray:
    """Find a matrix's values, which follow its flags, its dimensions and its name."""
    stream: IO[bytes] = reading.open_files.enter_context(path.open("rb"))
    order = "<" if stream.read(HEADER_BYTES).endswith(b"IM") else ">"
    tag = struct.Struct(f"{order}II")
    stream.seek(element.start)
    if tag.unpack(stream.read(tag.size))[0] == COMPRESSED:
        check()
        stream = unpacked(reading, _inflated(stream, element.stop))
        stream.seek(tag.size)
    for _ in range(3):
        kind, size = tag.unpack(stream.read(tag.size))
        stream.seek(0 if kind >> 16 else size + -size % 8, 1)  # a few bytes lie within their tag
    dtype = np.dtype(order + STORED[tag.unpack(stream.read(tag.size))[0]])
    return FlatArray(lambda _: stream, stream.tell(), dtype, shape, is_column_major=True)


def _inflated(stream: IO[bytes], stop: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while packed := stream.read(min(1 << 16, stop - stream.tell())):
        yield inflater.decompress(packed)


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
