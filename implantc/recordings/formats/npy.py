"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from implantc.recordings.arrays import check_expansion
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import Variable, kind_of


def read(path: Path, reading: Reading) -> list[Variable]:
    file_bytes = path.stat().st_size
    with parsing():
        stream = reading.open_files.enter_context(path.open("rb"))
        if path.suffix.lower() == ".npy":
            return _variables(path.stem, stream, file_bytes)
        archive = zipfile.ZipFile(stream)
        return [
            variable
            for member in archive.namelist()
            if member.endswith(".npy")
            for variable in _variables(member[:-4], archive.open(member), file_bytes)
        ]


def _variables(name: str, stream: IO[bytes], file_bytes: int) -> list[Variable]:
    """Describe an array, or each field of an array of records, from its header alone."""
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        remedy = "Loading them could run code: save them as arrays of numbers or of str."
        return [Variable.unread(name, shape, "pickled objects", True, remedy)]

    def load() -> np.ndarray:
        check_expansion(name, math.prod(shape) * dtype.itemsize, file_bytes)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)

    def field(key: str) -> Variable:
        kind = kind_of(dtype[key].base)
        return Variable(f"{name}.{key}", shape + dtype[key].shape, kind, lambda: load()[key])

    return [*map(field, dtype.names or ())] or [Variable(name, shape, kind_of(dtype), load)]
