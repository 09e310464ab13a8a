"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import math
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from implantc.errors import InputError
from implantc.recordings.arrays import check_expansion
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import Variable, kind_of


def read(path: Path, reading: Reading) -> list[Variable]:
    file_bytes = path.stat().st_size
    with parsing():
        stream = reading.open_files.enter_context(path.open("rb"))
        if path.suffix.lower() == ".npy":
            return [_variable(path.stem, stream, file_bytes)]
        archive = zipfile.ZipFile(stream)
        return [
            _variable(member.removesuffix(".npy"), archive.open(member), file_bytes)
            for member in archive.namelist()
            if member.endswith(".npy")
        ]


def _variable(name: str, stream: IO[bytes], file_bytes: int) -> Variable:
    """Describe an array from its header alone."""
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        return Variable(name, shape, "pickled objects", partial(_refuse_objects, name))

    def load() -> np.ndarray:
        check_expansion(name, math.prod(shape) * dtype.itemsize, file_bytes)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)

    return Variable(name, shape, kind_of(dtype), load)


def _refuse_objects(name: str) -> None:
    raise InputError(
        f"{name} holds pickled Python objects, and loading those could run code. "
        "Save it as an array of numbers or of str."
    )
