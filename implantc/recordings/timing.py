"""Bin widths, gaps and trials, from whatever a file says about time."""

import math
import re
from collections.abc import Sequence

import numpy as np

from implantc.errors import InputError
from implantc.recordings.arrays import check_equal_lengths
from implantc.recordings.reading import Reading
from implantc.recordings.recording import same_bin_width
from implantc.recordings.variables import Variable, named, plain

MS_PER_UNIT = {"s": 1000.0, "ms": 1.0, "us": 0.001}
# Patterns for plain names.
UNIT = r"(in)?(s|secs?|seconds|ms|msec|milliseconds|[uμ]s)?"
TIME = rf"(t|(bin)?times?|timestamps?){UNIT}"
WIDTH = rf"(dt|bin|binsize|binwidth){UNIT}"
RATE = r"(fs|srate|sampl(e|ing)(rate|frequency))(hz)?"
TRIAL = r"trial(s|id|ids|idx|index|num|number|no)?|(trial|target|reach)(onsets?|starts?)"


def stated_unit(reading: Reading, name: str) -> str | None:
    """Return the unit of a time variable, from --time-unit or a name such as "time_ms"."""
    if reading.options.time_unit:
        return reading.options.time_unit
    # "times" and "timestamps" are plurals, so a bare "s" counts only if it stands apart.
    if re.search(r"[\W_]s\W?$", name.casefold()) or re.search("(?<!m)(?<!milli)sec", plain(name)):
        return "s"
    if re.search("(ms|msec|milliseconds)$", plain(name)):
        return "ms"
    return "us" if re.search("[uμ]s$", plain(name)) else None


def check_sorted(times: np.ndarray, name: str, exempt: np.ndarray | None = None) -> None:
    """Refuse sample times that are missing or do not rise, except at the `exempt` samples."""
    if times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(f"{name} holds a missing time, or one that is no number. Correct it.")
    falls = np.flatnonzero(times[1:] <= times[:-1]) + 1
    falls = falls if exempt is None else np.setdiff1d(falls, exempt)
    if falls.size:
        raise InputError(
            f"{name} is not sorted: sample {falls[0]} is at {times[falls[0]]:.10g}, after one at "
            f"{times[falls[0] - 1]:.10g}. Sort the samples by time and remove repeated ones."
        )


def step_and_gaps(
    times: np.ndarray, name: str, trial_starts: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Return the usual step of bin times, and the bins that come more than a step late.

    The clock may start again at a trial, which is a gap too.
    """
    check_sorted(times, name, trial_starts)
    steps = np.diff(times.astype(np.float64))
    if not (steps > 0).any():
        return math.nan, np.zeros(0, np.int64)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower")
    if (short := np.flatnonzero((steps > 0) & (steps < usual / 2))).size:
        raise InputError(
            f"{name} is uneven: it mostly steps by {usual:.6g}, but by {steps[short[0]]:.6g} at "
            f"sample {short[0] + 1}. Bin the recording at one width."
        )
    adjacent = (steps > 0) & (steps < 1.5 * usual)
    return float(f"{steps[adjacent].mean():.4g}"), np.flatnonzero(~adjacent) + 1


def settle_bin_width(reading: Reading, stated_ms: float | None, source: str = "") -> float:
    """Return the width that the file states, else the user's, else the model's."""
    given_ms = reading.options.bin_ms
    if stated_ms is not None:
        if given_ms is not None and not same_bin_width(given_ms, stated_ms):
            raise InputError(
                f"The bins are {stated_ms:g} ms wide according to {source}, but --bin-ms says "
                f"{given_ms:g}. Leave it out, or pass --rebin-ms to join bins into wider ones."
            )
        reading.note(f"Bin width: {stated_ms:g} ms, from {source}.")
        return given_ms or stated_ms
    if given_ms is not None:
        return given_ms
    if reading.options.default_bin_ms is not None:
        reading.warn(
            f"Taking the bins to be {reading.options.default_bin_ms:g} ms, as the model's."
        )
        return reading.options.default_bin_ms
    reading.ask("The file does not give a bin width. Pass it in milliseconds with --bin-ms.")
    return math.nan


def _width_from(reading: Reading, name: str, step: float) -> float:
    """Settle the width from a time step whose unit the file may not state."""
    options = reading.options
    if unit := stated_unit(reading, name):
        return settle_bin_width(reading, float(f"{step * MS_PER_UNIT[unit]:.6g}"), name)
    if step < 1 and not (options.bin_ms and same_bin_width(options.bin_ms, step)):
        return settle_bin_width(reading, float(f"{step * 1000:.6g}"), f"{name}, in seconds")
    # A step of 1 or more could be milliseconds, clock ticks or a row count.
    if options.bin_ms or step == 1 or same_bin_width(step, options.default_bin_ms or 0):
        return settle_bin_width(reading, None)
    reading.ask(
        f"{name} gives a bin width of {step:g} and no unit. If that is milliseconds, "
        f"pass --bin-ms {step:g}."
    )
    return math.nan


def read_clock(
    reading: Reading, variables: Sequence[Variable], bins: int, trial_starts: np.ndarray | None
) -> tuple[float, np.ndarray | None]:
    """Return the bin width in ms, and the bins that follow a gap."""
    step, source, gaps = math.nan, "", None
    if clocks := [clock for clock in named(variables, TIME) if clock.width == 1 < clock.length]:
        clock = min(clocks, key=lambda candidate: abs(candidate.length - bins))
        times = clock.matrix.ravel()
        times = times[:-1] if len(times) == bins + 1 else times  # bin edges
        check_equal_lengths(clock.name, len(times), bins)
        (step, gaps), source = step_and_gaps(times, clock.name, trial_starts), clock.name
    if not (step < 1 or stated_unit(reading, source)) or math.isnan(step):
        for variable in named(variables, f"{RATE}|{WIDTH}"):
            values = np.unique(variable.matrix) if variable.width == 1 else np.zeros(0)
            if values.size == 1 and values.dtype.kind in "iuf" and values[0] > 0:
                if re.fullmatch(RATE, plain(variable.name)):
                    return settle_bin_width(reading, 1000 / float(values[0]), variable.name), gaps
                step, source = float(f"{values[0]:.6g}"), variable.name
    if math.isnan(step):
        return settle_bin_width(reading, None), gaps
    return _width_from(reading, source, step), gaps


def changes(values: np.ndarray) -> np.ndarray:
    """Return the first index of every run of equal values. NaN equals NaN here."""
    differs = (values[1:] != values[:-1]) & (
        (values[1:] == values[1:]) | (values[:-1] == values[:-1])
    )
    return np.flatnonzero(np.r_[True, differs])


def read_trials(reading: Reading, variables: Sequence[Variable], bins: int) -> np.ndarray | None:
    """Return the bins where trials start, from trial numbers, onset flags or a list of starts."""
    for variable in named(variables, TRIAL):
        if variable.width != 1:
            continue
        values = variable.matrix.ravel()
        marks_starts = re.search("onset|start", plain(variable.name))
        if len(values) == bins:
            starts = changes(values)
            if marks_starts and values.dtype.kind in "biuf":
                starts = starts[values[starts] > 0]
        elif (
            marks_starts and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < bins
        ):
            starts = values
        else:
            continue
        reading.note(f"Trials: {len(starts):,}, from {variable.name}.")
        return starts
    return None
