"""Size checks and small operations on arrays that may be as long as a whole recording."""

import math
from typing import Any

import numpy as np

from implantc.support import limits
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError

SMALL_ARRAY_BYTES = 200_000_000  # harmless, however well it is packed


def check_size(bins: float, channels: int) -> None:
    """Refuse a recording past the limits. Readers call this before they allocate one."""
    limits.check_limit("bins", bins, limits.MAX_BINS, "Use a part of the recording, or wider bins.")
    limits.check_limit("channels", channels, limits.MAX_CHANNELS, "Pick fewer with --spikes.")
    limits.check_limit(
        "input values", bins * channels, limits.MAX_RECORDING_VALUES, "Use a part of the recording."
    )


def check_expansion(name: str, array_bytes: int, file_bytes: int) -> None:
    """Refuse an array that is far larger than its file could honestly hold, before reading it."""
    if array_bytes > max(SMALL_ARRAY_BYTES, limits.MAX_EXPANSION * file_bytes):
        raise InputError(
            f"{name} would unpack to {array_bytes / 1e6:,.0f} MB, past the limit of "
            f"{limits.MAX_EXPANSION} times the file's size. It is damaged or all but empty: "
            "export it again, uncompressed or in wider bins."
        )


def check_equal_lengths(what: str, length: int, bins: int) -> None:
    if length != bins:
        raise InputError(
            f"{what} has {length} bins, but the spikes have {bins}. Their lengths must be equal: "
            "cut or resample them to the same bins."
        )


def is_whole(values: np.ndarray) -> bool:
    """Whether a matrix holds no fraction. NaN is none, so that it gets its own message."""
    if values.dtype.kind != "f":
        return values.dtype.kind in "biu"
    return not any(
        (np.floor(values[rows]) < values[rows]).any() for rows in row_blocks(*values.shape)
    )


def compact(values: np.ndarray) -> np.ndarray:
    """Return numbers that could be counts in a narrow type, and anything else as it is."""
    if values.dtype.kind in "iuf" and values.size and 0 <= values.min() <= values.max() < 2**32:
        counts = narrowed(values)
        return counts if values.dtype.kind != "f" or np.array_equal(counts, values) else values
    return values


def dense(
    shape: tuple[int, int], values: np.ndarray, rows: np.ndarray, column_starts: np.ndarray
) -> np.ndarray:
    """Expand MATLAB's sparse columns. Unlike scipy, this checks indices and keeps counts narrow."""
    values = compact(values)
    columns = np.repeat(np.arange(shape[1]), np.diff(column_starts).astype(np.int64))
    matrix = np.zeros(shape, values.dtype)
    matrix.put(np.ravel_multi_index((rows.astype(np.int64), columns), shape), values)
    return matrix


def changes(values: np.ndarray) -> np.ndarray:
    """Return the first index of every run of equal values. NaN equals NaN here."""
    differs = values[1:] != values[:-1]
    if values.dtype.kind == "f":
        differs &= ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    return np.flatnonzero(np.r_[True, differs])


def spelled(value: Any) -> str:
    """Write a file's value as a user would type it: 3.0 is "3", b"R" is "R" and NaN is empty."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.15g}"
    return (
        value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
    ).strip()


def narrowed(counts: np.ndarray) -> np.ndarray:
    """Return counts, C-contiguous, in the narrowest unsigned type that holds them."""
    return np.ascontiguousarray(counts, np.min_scalar_type(int(counts.max(initial=0))))
