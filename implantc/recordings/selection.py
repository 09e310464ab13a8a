"""Keep some of a recording's bins: trials by their result, and windows around an event."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from implantc.recordings.arrays import changes, spelled
from implantc.recordings.reading import Reading
from implantc.recordings.recording import Recording
from implantc.recordings.variables import Variable, lookup, named
from implantc.support.arguments import verb
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Patterns for plain names.
RESULT = r"(trial)?(result|outcome|success)"
EVENT = r"event.*"


def keep_bins(recording: Recording, keep: np.ndarray) -> Recording:
    """Drop the bins where `keep` is false. Bins that were not adjacent get a reset between them."""
    rows = np.flatnonzero(keep)

    def carried(starts: np.ndarray) -> np.ndarray:
        return changes(np.searchsorted(starts, rows, side="right"))

    starts = recording.trial_starts
    return replace(
        recording,
        inputs=recording.inputs[rows],
        labels=None if recording.labels is None else recording.labels[rows],
        trial_starts=None if starts is None else carried(starts),
        resets=np.union1d(carried(recording.resets)[1:], np.flatnonzero(np.diff(rows) > 1) + 1),
        protocol=None,
        first_samples=None if recording.first_samples is None else recording.first_samples[rows],
    )


@verb
def align_event(
    recording: Recording, events: "ArrayLike", before_ms: float = 0.0, after_ms: float | None = None
) -> Recording:
    """Keep each event's bin and those around it in the same trial. `events` are bin numbers.

    With no `after_ms` the rest of the trial is kept. A trial without an event is dropped.
    """
    return keep_bins(recording, _near_events(recording, np.asarray(events), before_ms, after_ms))


def _near_events(
    recording: Recording, events: np.ndarray, before_ms: float, after_ms: float | None
) -> np.ndarray:
    bins = recording.bins
    if not (0 <= before_ms < math.inf and 0 <= (after_ms or 0) < math.inf):
        raise InputError("--before-ms and --after-ms are lengths of time. Give 0 or more.")
    if events.dtype.kind not in "iu" or not events.size or events.min() < 0 or events.max() >= bins:
        raise InputError(f"The event must occur, and in bins 0 to {bins - 1}. Choose another.")

    def whole_bins(milliseconds: float) -> int:
        return min(math.floor(milliseconds / recording.bin_ms + 1e-9), bins)

    edges = np.r_[0, recording.resets, bins]
    if recording.trial_starts is not None:
        edges = np.union1d(edges, recording.trial_starts)
    trial = np.searchsorted(edges, events, side="right")
    after = bins if after_ms is None else whole_bins(after_ms)
    first = np.maximum(events - whole_bins(before_ms), edges[trial - 1])
    return covered(first, np.minimum(events + after + 1, edges[trial]), bins)


def without_blank_bins(
    reading: Reading, inputs: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """NaN in every channel marks a pause in a series, or pads a short trial."""
    if inputs.dtype.kind != "f":
        return inputs, observed
    blank = np.isnan(np.fmax.reduce(inputs, axis=1))
    if blank.any():
        reading.warn(f"{blank.sum():,} bins have NaN in every channel.")
        inputs[blank] = 0
    return inputs, observed & ~blank


def covered(starts: np.ndarray, stops: np.ndarray, bins: int) -> np.ndarray:
    """Return which bins lie in any of the ranges [start, stop)."""
    opened = np.bincount(starts, minlength=bins + 1) - np.bincount(stops, minlength=bins + 1)
    return np.cumsum(opened[:bins]) > 0


def select_trials(
    reading: Reading,
    recording: Recording,
    variables: Sequence[Variable],
    observed: np.ndarray | None = None,
) -> Recording:
    """Apply --keep-results and --align-event, given variables with one value for each bin."""
    options = reading.options
    keep = np.ones(recording.bins, bool) if observed is None else observed
    columns = [v for v in variables if (v.length, v.width) == (recording.bins, 1)]
    if options.keep_results:
        keep = keep & _with_results(options.keep_results, columns)
    if options.align_event:
        events = _events(options.align_event, columns)
        keep = keep & _near_events(recording, events, options.before_ms, options.after_ms)
    if keep.all():
        return recording
    if not keep.any():
        raise InputError(
            "No bin is both observed and selected. Choose other units, results or events."
        )
    kept = keep_bins(recording, keep)
    runs = f", in {len(kept.resets) + 1:,} runs that each start from reset" * bool(kept.resets.size)
    reading.warn(f"Kept {kept.bins:,} of {recording.bins:,} bins{runs}.")
    return kept


def _with_results(wanted: str, columns: Sequence[Variable]) -> np.ndarray:
    results = named(columns, RESULT)
    if not results:
        raise InputError("There is no column of trial results. Leave --keep-results out.")
    values = results[0].matrix.ravel()
    starts = changes(values)
    runs = [spelled(value) for value in values[starts]]
    asked = {word.strip().casefold() for word in wanted.split(",")}
    keep = np.array([result.casefold() in asked for result in runs])
    if not keep.any():
        held = listed(sorted(set(runs) - {""}))
        raise InputError(f"No trial has the result {wanted}. --keep-results can name {held}.")
    return np.repeat(keep, np.diff(starts, append=len(values)))


def _events(name: str, columns: Sequence[Variable]) -> np.ndarray:
    picks = lookup(name, columns) or lookup(f"Event{name}", columns)
    if len(picks) != 1:
        held = listed(v.name for v in named(columns, rf"{EVENT}|.*(onset|time)")) or "none"
        raise InputError(f"--align-event {name} names no one event. The file's events: {held}.")
    flags = picks[0].variable.matrix.ravel()
    if flags.dtype.kind in "biuf":
        if (flags > 0).all():
            raise InputError(f"{name} marks every bin, so it is no event. Choose another.")
        return np.flatnonzero(flags > 0)
    return np.flatnonzero(np.strings.lower(flags.astype(str)) == "true")
