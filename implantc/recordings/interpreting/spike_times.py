"""Count spike times in bins that cover the behaviour."""

import math

import numpy as np

from implantc.recordings.arrays import changes, check_size
from implantc.recordings.interpreting.trains import Span, SpikeTrains
from implantc.recordings.reading import Reading
from implantc.support.errors import InputError

# A silence at either end, in which this many spikes were due, means that nothing was recorded.
SPIKES_DUE_IN_A_SILENCE = 50
# Spike times are binned at the behaviour's own step, unless that is finer than decoders run.
FINEST_DEFAULT_MS, DEFAULT_MS = 4.0, 20.0


def bin_width(reading: Reading, behavior_step_s: float) -> float:
    if (bin_ms := reading.options.bin_ms or reading.options.default_bin_ms) is None:
        step_ms = float(f"{behavior_step_s * 1000:.7g}")
        # Timestamp jitter leaves the mean step a hair off the clock's round figure.
        if abs(round(step_ms, 1) - step_ms) < 1e-4 * step_ms:
            step_ms = round(step_ms, 1)
        bin_ms = step_ms if step_ms >= FINEST_DEFAULT_MS else DEFAULT_MS
        reading.warn(f"Spikes are counted in {bin_ms:g} ms bins. --bin-ms chooses another width.")
    return bin_ms


def check_rate(busiest: int, first: float, last: float) -> None:
    """No array is this quiet for this long, and no channel fires this fast."""
    if last - first > 1000 + 5 * busiest or busiest > 100 + 5000 * (last - first):
        raise InputError(
            f"The busiest channel fires {busiest:,} times from {first:.6g} to {last:.6g} s, so "
            "the spike times are probably in another unit. Pass it with --time-unit s, ms, us or "
            "a rate such as 30000Hz, or remove a stray time."
        )


def check_overlap(spikes: Span, behavior: Span) -> None:
    """Refuse spikes and behaviour that cannot be on the same clock."""
    if spikes[0] > spikes[1]:
        raise InputError("There are no spikes. Choose other units with --spikes.")
    lengths = sorted(stop - start for start, stop in (spikes, behavior))
    overlap = min(spikes[1], behavior[1]) - max(spikes[0], behavior[0])
    if overlap < max(0.5 * lengths[0], 0.02 * lengths[1]):
        raise InputError(
            f"The spikes run from {spikes[0]:.7g} to {spikes[1]:.7g} s and the behaviour from "
            f"{behavior[0]:.7g} to {behavior[1]:.7g} s, so they barely overlap. If the spike times "
            "are in another unit, pass --time-unit ms, us or a rate such as 30000Hz. Otherwise "
            "put both on one clock."
        )


def bin_grid(
    reading: Reading, spikes: SpikeTrains, behavior: Span | None, bin_s: float
) -> np.ndarray:
    """Return the bins' start times. They begin with the behaviour, if there is one."""
    first, last = spikes.span
    check_overlap((first, last), behavior or (first, last))
    duration, sizes = last - first, [len(train) for train in spikes.trains]
    check_rate(max(sizes), first, last)
    silence = max(1.0, SPIKES_DUE_IN_A_SILENCE * duration / sum(sizes))
    origin, end = behavior or (min(0, math.floor(first / bin_s)) * bin_s, last + bin_s)
    start, stop = 0, math.floor((end - origin) / bin_s + (0.25 if behavior else 1e-6))
    if first - origin > silence:
        start = math.floor((first - origin) / bin_s + 1e-6)
    if end - last > silence + bin_s:
        stop = math.floor((last - origin) / bin_s + 1e-6) + 1
    if stop <= start:
        raise InputError(f"The recording is shorter than one bin of {bin_s * 1000:g} ms.")
    check_size(stop - start, len(sizes))
    span = f"{origin + start * bin_s:.7g} to {origin + stop * bin_s:.7g} s"
    reading.note(f"Bins cover {span}{', where there is behaviour' * bool(behavior)}.")
    return origin + np.arange(start, stop) * bin_s


def count_spikes(trains: list[np.ndarray], bin_starts: np.ndarray, bin_s: float) -> np.ndarray:
    """Count spikes in [start, start + bin_s). One on an edge, to rounding, opens the later bin."""
    counts = np.zeros((len(bin_starts), len(trains)), np.uint8)
    slack = 1e-6 + 4 * np.spacing(np.abs(bin_starts[-1])) / bin_s
    for channel, train in enumerate(trains):
        rows = np.floor((train - bin_starts[0]) / bin_s + slack)
        first, stop = np.searchsorted(rows, [0, len(counts)])
        counts = add_counts(counts, channel, rows[first:stop].astype(np.int64))
    return counts


def add_counts(counts: np.ndarray, channel: int, rows: np.ndarray) -> np.ndarray:
    """Enter a channel's spikes by their sorted bin numbers, in a wider type if they need one."""
    if rows.size:
        starts = changes(rows)
        spikes = np.diff(starts, append=len(rows))
        wide_enough = np.promote_types(counts.dtype, np.min_scalar_type(spikes.max()))
        counts = counts.astype(wide_enough, copy=False)
        counts[rows[starts], channel] = spikes
    return counts
