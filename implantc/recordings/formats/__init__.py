"""The file formats. To add one, write a module with a `read` function and list it here.

`read(path, reading)` returns the file's named arrays, from which the spikes, behaviour and time
are then chosen in the same way for every format. A file with a fixed protocol gives a Recording.
"""

from importlib import import_module
from pathlib import Path

from implantc.errors import InputError
from implantc.recordings.reading import Reading
from implantc.recordings.recording import Recording
from implantc.recordings.variables import Variable

# File ending: module. A module, and with it the format's library, is imported on first use.
FORMATS = {
    ".mat": "matlab",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".npy": "numpy_files",
    ".npz": "numpy_files",
    ".nwb": "nwb",
    ".parquet": "parquet",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
}


def open_file(path: Path, reading: Reading) -> list[Variable] | Recording:
    module = FORMATS.get(path.suffix.lower())
    if module is None:
        raise InputError(
            f"The ending {path.suffix!r} is not one of the recording formats: "
            f"{' '.join(FORMATS)}. Export the recording as one of them."
        )
    if path.stat().st_size == 0:
        raise InputError("The file is empty. Copy or export it again.")
    return import_module(f"{__name__}.{module}").read(path, reading)
