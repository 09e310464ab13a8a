"""Turns a two-dimensional behaviour into classes of direction, for decoders that choose one."""

from dataclasses import replace

import numpy as np

from implantc.recordings.recording import Recording
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Slower than this share of the root-mean-square speed, a direction is mostly noise.
RESTING_SPEED = 0.25


def direction_names(count: int) -> tuple[str, ...]:
    """Evenly spaced angles in degrees, anticlockwise from the first axis."""
    return tuple(f"{360 * index / count:g}" for index in range(count))


def as_directions(recording: Recording, count: int) -> Recording:
    """Label each bin with the nearest of `count` directions. Bins at rest get no label."""
    if recording.labels is None or recording.labels.shape[1] != 2:
        raise InputError(
            f"Directions need two behaviour columns, and {recording.name} has "
            f"{listed(recording.output_names)}. Pick two with --behavior, or pass --classes if "
            "this is a column of class labels."
        )
    x, y = recording.labels.T
    speed = np.hypot(x, y)
    nearest = np.floor(np.arctan2(y, x) * count / (2 * np.pi) + 0.5) % count
    moving = speed > RESTING_SPEED * np.sqrt(np.nanmean(speed**2))
    note = f"The behaviour was cut into {count} directions. Bins at rest have no label."
    return replace(
        recording,
        labels=np.where(moving, nearest, np.nan).astype(np.float32)[:, None],
        classes=direction_names(count),
        output_names=("direction",),
        notes=(*recording.notes, note),
    )
