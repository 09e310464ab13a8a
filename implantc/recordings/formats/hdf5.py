"""MATLAB 7.3 and other HDF5 files. MATLAB's arrays appear there with their axes reversed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from implantc.recordings.arrays import compact, row_blocks, spelled
from implantc.recordings.formats import sabes
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import CELLS, TEXT, VECTORS, Variable, kind_of

NARROW = 8  # a matrix no wider than this is small enough to read whole


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        file = reading.open_files.enter_context(h5py.File(path, "r", rdcc_nbytes=1 << 20))
        variables = _variables(file, ancestors=())
    return sabes.read(reading, variables) if sabes.has_layout(variables) else variables


def _variables(group: h5py.Group, ancestors: tuple[h5py.Group, ...]) -> list[Variable]:
    found = []
    for key in group:
        # "#refs#" holds the contents of cells, and other kinds of link may lead out of the file.
        if key.startswith("#") or not isinstance(group.get(key, getlink=True), h5py.HardLink):
            continue
        item = group[key]
        name = item.name.strip("/").replace("/", ".")
        if "MATLAB_sparse" in item.attrs:
            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            found.append(Variable(name, shape, "sparse", partial(_read_sparse, item, shape)))
        elif isinstance(item, h5py.Group) and item not in ancestors:
            found.extend(_variables(item, (*ancestors, group)))
        elif isinstance(item, h5py.Dataset) and item.size and "MATLAB_empty" not in item.attrs:
            found.append(_variable(name, item))
    return found


def _variable(name: str, dataset: h5py.Dataset) -> Variable:
    if h5py.check_ref_dtype(dataset.dtype):
        return _cell_array(name, dataset)
    if _is_text(dataset):
        rows = dataset.shape[-1]
        return Variable(name, (rows,), TEXT, lambda: [_text(row) for row in dataset[()].T])
    kind = kind_of(dataset.dtype)
    if "MATLAB_class" in dataset.attrs:
        return Variable(name, dataset.shape[::-1], kind, lambda: read_dataset(dataset).T)
    return Variable(name, dataset.shape, kind, partial(read_dataset, dataset))


def _cell_array(name: str, references: h5py.Dataset) -> Variable:
    file, shape = references.file, references.shape[::-1]

    def contents(reference: h5py.Reference) -> np.ndarray:
        cell = file[reference]
        # An empty cell is stored as its own dimensions, which are not data.
        return np.zeros(0) if "MATLAB_empty" in cell.attrs else cell[()].ravel()

    def cells() -> list[np.ndarray]:
        return [contents(reference) for reference in references[()].T.flat]

    def rows() -> Iterator[list[np.ndarray]]:
        """One at a time, so that a whole table of spike times is never in memory."""
        return ([contents(reference) for reference in row] for row in references[()].T)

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


def _read_sparse(group: h5py.Group, shape: tuple[int, int]) -> np.ndarray:
    dense = np.zeros(shape, np.uint8)
    if "data" in group:
        values = compact(group["data"][()])
        columns = np.repeat(np.arange(shape[1]), np.diff(group["jc"][()].astype(np.int64)))
        dense = dense.astype(values.dtype, copy=False)
        dense[group["ir"][()], columns] = values
    return dense


def read_dataset(dataset: h5py.Dataset, rows: slice = slice(None)) -> np.ndarray:
    """Read in blocks, so that counts stored as doubles never take eight bytes each in memory."""
    if dataset.dtype.kind in "OS":
        return np.vectorize(spelled, [object])(dataset[rows if dataset.ndim else ()])
    if dataset.ndim != 2 or min(dataset.shape) <= NARROW:
        return dataset[rows if dataset.ndim else ()]
    start, stop, _ = rows.indices(len(dataset))
    height, width = stop - start, dataset.shape[1]
    if height < width:
        return np.hstack([compact(dataset[rows, block]) for block in row_blocks(width, height)])
    blocks = row_blocks(height, width)
    return np.vstack([compact(dataset[start + b.start : start + b.stop]) for b in blocks])
