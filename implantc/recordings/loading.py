"""Open a recording file of any supported format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from implantc.console import note
from implantc.errors import InputError
from implantc.recordings.binned import read_variables
from implantc.recordings.reading import Options, Reading
from implantc.recordings.recording import Recording


def load_recording(
    path: str | Path,
    *,
    bin_ms: float | None = None,
    spikes: str | None = None,
    behavior: str | None = None,
    **options: Any,
) -> Recording:
    """Read a recording. The keyword arguments are the fields of `reading.Options`."""
    path = Path(path)
    reading = Reading(Options(bin_ms=bin_ms, spikes=spikes, behavior=behavior, **options))
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix == ".mat":
            from implantc.recordings.matlab import matlab_variables as variables
        elif path.suffix == ".npz":
            from implantc.recordings.numpy_files import npz_variables as variables
        else:
            from implantc.recordings.numpy_files import npy_variables as variables
        recording = read_variables(reading, variables(path))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    for warning in reading.warnings:
        note(f"{path.name}: {warning}")
    return replace(recording, name=path.stem, notes=tuple(reading.notes))
