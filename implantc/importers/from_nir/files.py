"""Reads a NIR file, and refuses one that is damaged or that would expand past the limits."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from implantc.importers.problems import first_line
from implantc.support import isolation
from implantc.support.errors import InputError, import_extra
from implantc.support.limits import MAX_MODEL_BYTES, MAX_NODES, MAX_WEIGHTS, check_limit


def read_nir(path: Path) -> Any:
    """Return its nir.NIRGraph."""
    work = partial(_read, import_extra("nir", "nir"), path)
    try:
        if not isolation.IS_AVAILABLE:
            return work()
        return isolation.isolated(f"Reading {path.name}", work, path.stat().st_size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read(nir: Any, path: Path) -> Any:
    try:
        with h5py.File(path) as file:
            _check_sizes(file["node"])
        graph = nir.read(path, type_check=False)
    except InputError:
        raise
    except Exception as error:  # h5py and nir each have their own
        raise InputError(
            f"Cannot read it as NIR ({first_line(error)}). Export it again."
        ) from error
    if not isinstance(graph, nir.NIRGraph):
        raise InputError("It holds one NIR node. Export a whole NIRGraph.")
    return graph


def _check_sizes(root: h5py.Group) -> None:
    """Go by what the file declares. nir reads every array whole, and follows every link."""
    pending, groups, weights, size, remedy = [root], {root}, 0, 0, "Use a smaller model."
    while pending:
        for key in (group := pending.pop()):
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise ValueError(f"{key} is a link")
            if isinstance(item := group[key], h5py.Group):
                if item in groups:
                    raise ValueError(f"it holds {key} twice")
                groups.add(item)
                pending.append(item)
            elif item.external or item.is_virtual:
                raise ValueError(f"{key} is a link")
            else:
                weights += math.prod(item.shape)
                size += math.prod(item.shape) * item.dtype.itemsize
        # A node is a group, and may have another for its metadata.
        check_limit("groups", len(groups), 2 * MAX_NODES, remedy)
        check_limit("weights", weights, MAX_WEIGHTS, remedy)
        check_limit("unpacked bytes", size, MAX_MODEL_BYTES, remedy)
