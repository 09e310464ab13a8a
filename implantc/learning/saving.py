"""Writes a synthetic recording as an .npz file that every command reads with no options."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from implantc.errors import InputError
from implantc.files import atomic_file
from implantc.recordings import Recording

SIGNATURE = "Written by implantc synthesize, format 1."


def check_destination(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot write a recording as {path.name}. End the name in .npz.")
    try:
        with np.load(path) as archive:
            ours = SIGNATURE in archive["notes"]
    except FileNotFoundError:
        return
    except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile):
        ours = False
    if not ours:
        raise InputError(f"{path} exists and implantc did not write it. Choose another name.")


def save_synthetic(recording: Recording, path: Path) -> None:
    check_destination(path)
    assert recording.labels is not None and recording.trial_starts is not None
    arrays: dict[str, Any] = {
        "spikes": recording.inputs,
        "bin_ms": np.array(recording.bin_ms),
        "time_ms": np.arange(recording.bins) * recording.bin_ms,  # shows that trials are adjacent
        "trial": np.searchsorted(recording.trial_starts, np.arange(recording.bins), "right"),
        "notes": np.array([*recording.notes, SIGNATURE]),
    }
    if recording.classes:
        arrays["labels"] = np.array(recording.classes)[recording.labels[:, 0].astype(int)]
    else:
        arrays["velocity"] = recording.labels
    if recording.channel_names:
        arrays["channel_names"] = np.array(recording.channel_names)
    with atomic_file(path) as temporary, temporary.open("wb") as stream:
        np.savez_compressed(stream, **arrays)
