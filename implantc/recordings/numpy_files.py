"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from implantc.errors import InputError
from implantc.recordings.reading import parsing
from implantc.recordings.variables import Variable, kind_of


def npy_variables(path: Path) -> list[Variable]:
    with parsing(), path.open("rb") as stream:
        return [_variable(path, path.stem, stream, member=None)]


def npz_variables(path: Path) -> list[Variable]:
    with parsing(), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        members = [name for name in archive.zip.namelist() if name.endswith(".npy")]
        return [
            _variable(path, member.removesuffix(".npy"), archive.zip.open(member), member)
            for member in members
        ]


def _variable(path: Path, name: str, stream: IO[bytes], member: str | None) -> Variable:
    """Describe an array from its header alone."""
    major, _ = npy_format.read_magic(stream)
    read_header = (
        npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        return Variable(name, shape, "text", partial(_refuse_objects, name))
    return Variable(name, shape, kind_of(dtype), partial(_load, path, member))


def _load(path: Path, member: str | None) -> np.ndarray:
    if member is None:
        return np.load(path, allow_pickle=False)
    with np.load(path, allow_pickle=False) as archive:
        return archive[member]


def _refuse_objects(name: str) -> None:
    raise InputError(
        f"{name} holds pickled Python objects, and loading those could run code. "
        "Save it as an array of numbers or of str."
    )
