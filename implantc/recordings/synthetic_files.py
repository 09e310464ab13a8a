"""Writes a synthetic recording as an .npz file that describes itself to every command."""

from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from implantc.recordings.raw.broadband import Broadband
from implantc.recordings.recording import Recording
from implantc.support.console import progress
from implantc.support.errors import InputError
from implantc.support.files import atomic_file, check_output_file, ends_with

# The archive's comment, which ends the file. A copy that the user edits and saves loses it.
SIGNATURE = b"Written by implantc synthesize, format 1."


def check_destination(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot write a recording as {path.name}. End the name in .npz.")
    check_output_file(path, partial(ends_with, SIGNATURE))


def save_synthetic(recording: Recording, path: Path) -> None:
    check_destination(path)
    assert recording.labels is not None and recording.trial_starts is not None
    arrays: dict[str, Any] = {
        "spikes": recording.inputs,
        "bin_ms": np.array(recording.bin_ms),
        "time_ms": np.arange(recording.bins) * recording.bin_ms,  # shows that trials are adjacent
        "trial": np.searchsorted(recording.trial_starts, np.arange(recording.bins), "right"),
        "notes": np.array(recording.notes),
    }
    if recording.classes:
        arrays["labels"] = np.array(recording.classes)[recording.labels[:, 0].astype(int)]
    else:
        arrays["velocity"] = recording.labels
    if recording.channel_names:
        arrays["channel_names"] = np.array(recording.channel_names)
    with atomic_file(path) as temporary, progress(f"Writing {path.name}"):
        with temporary.open("wb") as stream:
            np.savez_compressed(stream, **arrays)
        with ZipFile(temporary, "a") as archive:
            archive.comment = SIGNATURE


def save_broadband(broadband: Broadband, path: Path) -> None:
    check_destination(path)
    with atomic_file(path) as temporary:
        broadband.write(temporary, SIGNATURE)
