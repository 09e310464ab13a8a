"""Bin widths, gaps and trials, from whatever a file says about time."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from implantc.errors import InputError
from implantc.recordings.arrays import changes, check_equal_lengths
from implantc.recordings.reading import MS_PER_UNIT, Reading
from implantc.recordings.recording import same_bin_width
from implantc.recordings.variables import VECTORS, Variable, named, plain

RAW_SIGNAL_MS = 0.5  # samples closer than this are voltage, not bins
# Patterns for plain names.
UNIT = r"(in)?(s|secs?|seconds|ms|msec|milliseconds|[uμ]s)?"
TIME = rf"(t|(bin)?times?|timestamps?){UNIT}"
WIDTH = rf"(dt|bin|binsize|binwidth){UNIT}"
RATE = r"(fs|srate|sampl(e|ing)(rate|frequency))(hz)?"
ROW = r"(bin|row|sample|frame)(id|idx|index|number)?|index|indexlevel0|unnamed0?"
TRIAL = r"trial(s|id|ids|idx|index|num|number|no)?|(trial|target|reach)(onsets?|starts?)"


class Clock(NamedTuple):
    bin_ms: float
    gaps: np.ndarray  # bins that do not follow on from the one before
    trial_starts: np.ndarray | None


def named_unit(name: str) -> str | None:
    """Return the unit in a name such as "time_ms" or "Time (s)"."""
    # "times" and "timestamps" are plurals, so a bare "s" counts only if it stands apart.
    if re.search(r"[\W_]s\W?$", name.casefold()) or re.search("(?<!m)(?<!milli)sec", plain(name)):
        return "s"
    if re.search("(ms|msec|milliseconds)$", plain(name)):
        return "ms"
    return "us" if re.search("[uμ]s$", plain(name)) else None


def in_seconds(clock: Variable, time_unit: str | None) -> np.ndarray:
    """Read sample times. Steps below 1 are taken for seconds unless the name says otherwise."""
    times = clock.matrix.ravel()
    check_sorted(times, clock.name)
    slow = len(times) > 1 and np.median(np.diff(times)) >= 1
    unit = named_unit(clock.name) or (time_unit if slow else None) or "s"
    return times / (1000 / MS_PER_UNIT[unit])


def check_sorted(times: np.ndarray, name: str, exempt: np.ndarray | None = None) -> None:
    """Refuse sample times that are missing or do not rise, except at the `exempt` samples."""
    if times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        at = np.isfinite(times).argmin() if times.dtype.kind == "f" else 0
        raise InputError(f"{name} holds no number at sample {at}. Give every sample its time.")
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
    steps = np.diff(times.astype(np.float64, copy=False))
    if not (steps > 0).any():
        return math.nan, np.zeros(0, np.int64)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower", overwrite_input=True)
    if (short := np.flatnonzero((steps > 0) & (steps < usual / 2))).size:
        raise InputError(
            f"{name} is uneven: it mostly steps by {usual:.6g}, but by {steps[short[0]]:.6g} at "
            f"sample {short[0] + 1}. Bin the recording at one width."
        )
    adjacent = (steps > 0) & (steps < 1.5 * usual)
    return float(f"{steps.mean(where=adjacent):.4g}"), np.flatnonzero(~adjacent) + 1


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
    if unit := options.time_unit or named_unit(name):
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
    reading: Reading, variables: Sequence[Variable], bins: int, movement: Variable | None
) -> Clock:
    """Read the time base of binned arrays. `movement` is any behaviour that varies smoothly."""
    trial_starts, trial_numbers = _read_trials(reading, variables, bins)
    step, source, gaps = math.nan, "", np.zeros(0, np.int64)
    if clocks := [clock for clock in named(variables, TIME) if clock.width == 1 < clock.length]:
        clock = min(clocks, key=lambda candidate: abs(candidate.length - bins))
        times = clock.matrix.ravel()
        times = times[:-1] if len(times) == bins + 1 else times  # bin edges
        check_equal_lengths(clock.name, len(times), bins)
        (step, gaps), source = step_and_gaps(times, clock.name, trial_starts), clock.name
    elif trial_starts is not None and trial_numbers is not None:
        gaps = _gaps_between_trials(reading, bins, trial_starts, trial_numbers, movement)
    for counter in named(variables, ROW):
        if counter.is_numeric and (counter.length, counter.width) == (bins, 1):
            skips = np.flatnonzero(np.diff(counter.matrix.ravel().astype(np.float64)) != 1) + 1
            gaps = np.union1d(gaps, skips) if 2 * len(skips) < bins else gaps
    if gaps.size:
        reading.warn(f"Time breaks off in {len(gaps):,} places. A decoder is reset at each.")
    return Clock(_read_width(reading, variables, step, source), gaps, trial_starts)


def _read_width(reading: Reading, variables: Sequence[Variable], step: float, source: str) -> float:
    """Take the clock's step if its unit is clear, else a stated width, else a sampling rate."""
    options = reading.options
    if math.isnan(step) or not (step < 1 or options.time_unit or named_unit(source)):
        for name, width in _constants(variables, WIDTH):
            return _width_from(reading, name, float(f"{width:.6g}"))
        # A rate may be the amplifier's rather than the bins', so the user's word goes before it.
        for name, hertz in _constants(variables, RATE):
            if options.bin_ms is None and 1000 / hertz >= RAW_SIGNAL_MS:
                return settle_bin_width(reading, float(f"{1000 / hertz:.6g}"), name)
    if math.isnan(step):
        return settle_bin_width(reading, None)
    return _width_from(reading, source, step)


def _constants(variables: Sequence[Variable], pattern: str) -> Iterator[tuple[str, float]]:
    """Yield the positive scalars, and the columns that repeat one, whose names match."""
    for variable in named(variables, pattern):
        if variable.is_numeric and variable.width == 1:
            values = np.unique(variable.matrix)
            if values.size == 1 and values.dtype.kind in "iuf" and 0 < values[0] < math.inf:
                yield variable.name, float(values[0])


def _read_trials(
    reading: Reading, variables: Sequence[Variable], bins: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the bins where trials start, and the trials' numbers if the file numbers them."""
    for variable in named(variables, TRIAL):
        if variable.width != 1 or variable.kind == VECTORS:
            continue
        values = variable.matrix.ravel()
        marks_starts = re.search("onset|start", plain(variable.name))
        is_index = values.dtype.kind in "iu" and ((values >= 0) & (values < bins)).all()
        if len(values) == bins and marks_starts and values.dtype.kind in "biuf":
            starts = changes(values > 0)
            starts = starts[values[starts] > 0]
        elif len(values) == bins:
            starts = changes(values)
        elif marks_starts and is_index:
            starts = values
        else:
            continue
        reading.note(f"Trials: {len(starts):,}, from {variable.name}.")
        return starts, None if marks_starts else values[starts]
    return None, None


def _gaps_between_trials(
    reading: Reading, bins: int, starts: np.ndarray, numbers: np.ndarray, movement: Variable | None
) -> np.ndarray:
    """With no clock, join two trials only if their numbers follow and the movement runs on.

    Trials that were cut from a longer recording show a jump in behaviour at most of their joins.
    """
    joins = starts[1:]
    if numbers.dtype.kind in "iuf" and movement and movement.matrix.dtype.kind == "f":
        follows = np.diff(numbers.astype(np.float64)) == 1
        around = movement.along(bins).take(joins[follows, None] + np.arange(-2, 2), 0, mode="clip")
        steps = np.abs(np.diff(around, axis=1)).sum(axis=2)  # before, across and after each join
        steps = steps[np.isfinite(steps).all(axis=1)]
        if steps.size and np.median(steps[:, 1]) <= 2 * np.median(steps[:, ::2].max(axis=1)):
            reading.note("Trials with consecutive numbers are adjacent: the behaviour runs on.")
            return joins[~follows]
    reading.note("Nothing shows that the trials are adjacent, so each starts from reset.")
    return joins
