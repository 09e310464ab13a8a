"""The file formats: a module here reads the files whose ending is its name.

Its `read(path, reading)` returns the file's named arrays, from which the spikes, behaviour and time
are then chosen in the same way for every format. A file with a fixed protocol gives a Recording.
It sets `MAY_CRASH = True` if a damaged file can crash or hang its library.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

from implantc.recordings.raw.endings import READERS, reader_of
from implantc.support.errors import InputError

OTHER_ENDINGS = {".hdf5": ".h5", ".npz": ".npy", ".tsv": ".csv", ".txt": ".csv"}


def format_of(path: Path) -> ModuleType:
    """Return a file's reader. It is imported, with the format's library, on first use."""
    if path.is_dir() or path.suffix in (".npy", ".py"):
        phy = import_module(".layouts.phy", __name__)
        if phy.folder_of(path):
            return phy
    if path.is_file() and path.stat().st_size == 0:
        raise InputError("The file is empty. Copy or export it again.")
    if reader := reader_of(path):
        return import_module(f"implantc.recordings.raw.{reader}")
    if not path.is_file():
        raise InputError(
            "This is not a file, nor an amplifier's folder, nor Kilosort's with spike_times.npy "
            "and spike_clusters.npy. Give the path of a recording."
        )
    endings = [f".{module.name}" for module in pkgutil.iter_modules(__path__) if not module.ispkg]
    ending = OTHER_ENDINGS.get(path.suffix.lower(), path.suffix.lower())
    if ending not in endings:
        raise InputError(
            f"The ending {path.suffix!r} is not one of the recording formats: "
            f"{' '.join(sorted([*endings, *OTHER_ENDINGS]))}, or for raw samples "
            f"{' '.join(READERS)}. Export the recording as one of them."
        )
    return import_module(ending, __name__)
