"""MATLAB 7.3 and other HDF5 files. MATLAB's arrays appear there with their axes reversed."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from implantc.blocks import BLOCK_VALUES
from implantc.errors import InputError
from implantc.recordings.arrays import check_expansion, compact, spelled
from implantc.recordings.formats.layouts import sabes
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import CELLS, TEXT, VECTORS, Variable, kind_of

MAY_CRASH = True
NARROW = 8  # a matrix no wider than this is small enough to read whole


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        variables = list(_variables(open_hdf5(path, reading)))
    return sabes.read(reading, variables) if sabes.has_layout(variables) else variables


def open_hdf5(path: Path, reading: Reading) -> h5py.File:
    return reading.open_files.enter_context(h5py.File(path, "r", rdcc_nbytes=1 << 20))


def walk(
    group: h5py.Group, is_leaf: Callable[[h5py.Group], bool], seen: set[h5py.Group] | None = None
) -> Iterator[h5py.Group | h5py.Dataset]:
    """Yield the datasets below a group, and the leaf groups in place of their contents."""
    seen = {group} if seen is None else seen  # links may form a cycle
    for key in group:
        # "#refs#" holds the contents of cells, and other kinds of link may lead out of the file.
        if key.startswith("#") or not isinstance(group.get(key, getlink=True), h5py.HardLink):
            continue
        item = group[key]
        if isinstance(item, h5py.Dataset) or (isinstance(item, h5py.Group) and is_leaf(item)):
            yield item
        elif isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from walk(item, is_leaf, seen)


def _variables(file: h5py.File) -> Iterator[Variable]:
    for item in walk(file, is_leaf=lambda group: "MATLAB_sparse" in group.attrs):
        name = item.name.strip("/").replace("/", ".")
        if isinstance(item, h5py.Group):
            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            yield Variable(name, shape, "sparse", partial(_read_sparse, name, item, shape))
        elif item.size and "MATLAB_empty" not in item.attrs:
            yield _variable(name, item)


def _variable(name: str, dataset: h5py.Dataset) -> Variable:
    if h5py.check_ref_dtype(dataset.dtype):
        return _cell_array(name, dataset)
    if _is_text(dataset):
        rows = dataset.shape[-1]
        return Variable(name, (rows,), TEXT, lambda: [_text(row) for row in _whole(dataset).T])
    kind = kind_of(dataset.dtype)
    if "MATLAB_class" in dataset.attrs:
        return Variable(name, dataset.shape[::-1], kind, lambda: read_dataset(dataset).T)
    return Variable(name, dataset.shape, kind, partial(read_dataset, dataset))


def _cell_array(name: str, references: h5py.Dataset) -> Variable:
    file, shape = references.file, references.shape[::-1]

    def contents(reference: h5py.Reference) -> np.ndarray:
        cell = file[reference]
        # An empty cell is stored as its own dimensions, which are not data.
        return np.zeros(0) if "MATLAB_empty" in cell.attrs else _whole(cell).ravel()

    def cells() -> list[np.ndarray]:
        return [contents(reference) for reference in _whole(references).T.flat]

    def rows() -> Iterator[list[np.ndarray]]:
        """One at a time, so that a whole table of spike times is never in memory."""
        return ([contents(reference) for reference in row] for row in _whole(references).T)

    if min(shape) > 1:
        return Variable(name, shape, CELLS, rows)
    first = file[references[(0,) * references.ndim]]
    if _is_text(first) or first.dtype == np.uint16:
        return Variable(name, shape, TEXT, lambda: [_text(codes) for codes in cells()])
    if min(first.shape) > 1 and "MATLAB_empty" not in first.attrs and first.ndim > 1:
        return Variable(name, shape, CELLS, cells)
    return Variable(name, (references.size,), VECTORS, cells)


def _is_text(dataset: h5py.Dataset) -> bool:
    return dataset.attrs.get("MATLAB_class") in (b"char", "char")


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


def _read_sparse(name: str, group: h5py.Group, shape: tuple[int, int]) -> np.ndarray:
    check_expansion(name, math.prod(shape), group.file.id.get_filesize())
    if "data" not in group:
        return np.zeros(shape, np.uint8)
    return dense(shape, *(_whole(group[part]) for part in ("data", "ir", "jc")))


def dense(
    shape: tuple[int, int], values: np.ndarray, rows: np.ndarray, column_starts: np.ndarray
) -> np.ndarray:
    """Expand MATLAB's sparse columns. Unlike scipy, this checks indices and keeps counts narrow."""
    values = compact(values)
    columns = np.repeat(np.arange(shape[1]), np.diff(column_starts).astype(np.int64))
    matrix = np.zeros(shape, values.dtype)
    matrix.put(np.ravel_multi_index((rows.astype(np.int64), columns), shape), values)
    return matrix


def _check(dataset: h5py.Dataset) -> None:
    if dataset.nbytes > BLOCK_VALUES:  # asking for the file is slow, and there may be many cells
        check_expansion(dataset.name.strip("/"), dataset.nbytes, dataset.file.id.get_filesize())
    if dataset.external:
        raise InputError(
            f"{dataset.name} points at the bytes of another file. Save it in this one."
        )


def _whole(dataset: h5py.Dataset) -> np.ndarray:
    _check(dataset)
    return dataset[()]


def read_dataset(dataset: h5py.Dataset, rows: slice = slice(None)) -> np.ndarray:
    """Read in blocks, so that counts stored as doubles never take eight bytes each in memory."""
    _check(dataset)
    if dataset.dtype.kind in "OS":
        return np.vectorize(spelled, [object])(dataset[rows if dataset.ndim else ()])
    if dataset.ndim != 2 or min(dataset.shape) <= NARROW or dataset.dtype.itemsize == 1:
        return dataset[rows if dataset.ndim else ()]
    start, stop, _ = rows.indices(len(dataset))
    matrix = np.zeros((stop - start, dataset.shape[1]), np.uint8)
    for down, across in _blocks(stop - start, dataset.shape[1], dataset.chunks or (1, 1)):
        block = compact(dataset[start + down.start : start + down.stop, across])
        matrix = matrix.astype(np.promote_types(matrix.dtype, block.dtype), copy=False)
        matrix[down, across] = block
    return matrix


def _blocks(height: int, width: int, chunk: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    """Cut a matrix along the edges of its chunks, so that none is unpacked many times."""
    columns = width if height >= width else max(1, BLOCK_VALUES // max(1, height))
    columns = min(columns, BLOCK_VALUES // chunk[0])
    columns = max(1, math.ceil(columns / chunk[1])) * chunk[1]
    rows = math.ceil(BLOCK_VALUES / columns / chunk[0]) * chunk[0]
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            yield slice(top, min(top + rows, height)), slice(left, left + columns)
