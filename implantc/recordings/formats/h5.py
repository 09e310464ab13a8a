"""MATLAB 7.3 and other HDF5 files. MATLAB's arrays appear there with their axes reversed."""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from implantc.recordings.arrays import check_expansion, compact, dense, spelled
from implantc.recordings.formats.layouts import matlab_values, nested, sabes
from implantc.recordings.formats.layouts.nested import Cells, Node
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.variables import TEXT, Variable, kind_of
from implantc.support.blocks import BLOCK_VALUES
from implantc.support.errors import InputError

MAY_CRASH = True
NARROW = 8  # a matrix no wider than this is small enough to read whole
MOST_SLAB_BYTES = 400_000_000


def read(path: Path, reading: Reading) -> list[Variable] | Recording:
    with parsing():
        variables = list(_variables(path, open_hdf5(path, reading)))
    return sabes.read(reading, variables) if sabes.has_layout(variables) else variables


def open_hdf5(path: Path, reading: Reading) -> h5py.File:
    return reading.open_files.enter_context(h5py.File(path, "r", rdcc_nbytes=1 << 20))


def walk(
    group: h5py.Group,
    is_leaf: Callable[[str, h5py.Group], bool],
    place: str = "",
    seen: set[h5py.Group] | None = None,
) -> Iterator[tuple[str, h5py.Group | h5py.Dataset | h5py.ExternalLink]]:
    """Yield the datasets and leaf groups below a group, each with its path from the root.

    A link to another file is followed, and is yielded itself if that file is lost.
    """
    seen = {group} if seen is None else seen  # links may form a cycle
    for key in group:
        link, path = group.get(key, getlink=True), f"{place}/{key}"
        # "#refs#" holds the contents of cells, and a soft link is a second name for something.
        if key.startswith("#") or isinstance(link, h5py.SoftLink):
            continue
        item = group[key] if isinstance(link, h5py.HardLink) else group.get(key)
        if item is None:
            yield path, link
        elif isinstance(item, h5py.Dataset) or (
            isinstance(item, h5py.Group) and is_leaf(path, item)
        ):
            yield path, item
        elif isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from walk(item, is_leaf, path, seen)


def lost_link(name: str, link: h5py.ExternalLink) -> Variable:
    what = f"link to the missing file {link.filename}"
    return Variable.unread(name, (), what, True, "Put that file beside this one.")


def _variables(path: Path, file: h5py.File) -> Iterator[Variable]:
    for place, item in walk(file, lambda _, group: _is_matlab_value(group)):
        name = place.strip("/").replace("/", ".")
        if isinstance(item, h5py.ExternalLink):
            yield lost_link(name, item)
            continue
        found = list(nested.flattened(name, _node(file, item)))
        if "#subsystem#" in file and any(variable.is_unread for variable in found):
            file.visititems(lambda _, one: _check(one) if isinstance(one, h5py.Dataset) else None)
            if (value := matlab_values.with_objects(path, name)) is not None:
                loaded = matlab_values.node_of(name, path.stat().st_size, value)
                found = list(nested.flattened(name, loaded))
        yield from found


def _is_matlab_value(group: h5py.Group) -> bool:
    return "MATLAB_class" in group.attrs or "MATLAB_sparse" in group.attrs


def _node(file: h5py.File, item: h5py.Group | h5py.Dataset) -> Node:
    marks = set(item.attrs)
    if "MATLAB_empty" in marks:  # it is stored as its own dimensions, which are not data
        return nested.EMPTY
    if "MATLAB_object_decode" in marks:
        return matlab_values.unread_object(spelled(item.attrs.get("MATLAB_class", "object")))
    if "MATLAB_sparse" in marks:
        shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        return Variable("", shape, "sparse", partial(_read_sparse, item.name[1:], item, shape))
    if isinstance(item, h5py.Group):
        return {field: _node(file, content) for field, content in item.items()}
    if not item.size:
        return nested.EMPTY
    if h5py.check_ref_dtype(item.dtype):  # a cell array, or a field of a struct array
        references = cache(lambda: _whole(item).T.ravel())
        return Cells(item.shape[::-1], lambda index: _node(file, file[references()[index]]))
    if item.dtype == np.uint16 and item.attrs.get("MATLAB_class") in (b"char", "char"):
        return Variable("", item.shape[-1:], TEXT, lambda: [_text(row) for row in _whole(item).T])
    kind, block = kind_of(item.dtype), block_reader(item)
    if "MATLAB_class" not in marks:
        return Variable("", item.shape, kind, partial(read_dataset, item), block=block)

    turned = block and (lambda axis, start, stop: block(item.ndim - 1 - axis, start, stop).T)
    return Variable("", item.shape[::-1], kind, lambda: read_dataset(item).T, block=turned)


def block_reader(dataset: h5py.Dataset) -> Callable[[int, int, int], np.ndarray] | None:
    """Read packed numbers in slabs of whole chunks, so that no chunk is unpacked many times."""

    def cut(values: Any, axis: int, start: int, stop: int) -> np.ndarray:
        return values[(*[slice(None)] * axis, slice(start, stop))]

    slab = lru_cache(1)(partial(cut, dataset))

    def block(axis: int, start: int, stop: int) -> np.ndarray:
        _check(dataset)
        length, step = dataset.shape[axis], (dataset.chunks or dataset.shape)[axis]
        fits = stop - start < step <= MOST_SLAB_BYTES * length / dataset.nbytes
        if not (dataset.compression and fits):
            return cut(dataset, axis, start, stop)
        firsts = range(start - start % step, stop, step)
        parts = [
            cut(slab(axis, at, at + step), axis, max(start - at, 0), stop - at) for at in firsts
        ]
        return np.concatenate(parts, axis)

    return block if dataset.dtype.kind in "biuf" else None


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


def _read_sparse(name: str, group: h5py.Group, shape: tuple[int, int]) -> np.ndarray:
    check_expansion(name, math.prod(shape), group.file.id.get_filesize())
    if "data" not in group:
        return np.zeros(shape, np.uint8)
    return dense(shape, *(_whole(group[part]) for part in ("data", "ir", "jc")))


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
