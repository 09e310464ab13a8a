"""Bin widths, gaps and trials, from whatever a file says about time."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from implantc.recordings.arrays import changes, check_equal_lengths, is_whole
from implantc.recordings.interpreting import clocks
from implantc.recordings.reading import MS_PER_UNIT, Reading, ms_per_unit
from implantc.recordings.recording import same_bin_width
from implantc.recordings.variables import VECTORS, Variable, named, nearest, parent, plain
from implantc.support.errors import InputError

RAW_SIGNAL_MS = 0.5  # samples closer than this are voltage, not bins
# Patterns for plain names.
ROW = r"(bin|row|sample|frame)(id|idx|index|number)?|index|indexlevel0|unnamed0?"
TRIAL = (
    r"trial(s|id|ids|idx|index|num|number|no)?"
    r"|(trial|target|reach)(onsets?|starts?)(times?|bins?|idx|index|indices)?"
)


class Clock(NamedTuple):
    bin_ms: float
    gaps: np.ndarray  # bins that do not follow on from the one before
    trial_starts: np.ndarray | None
    source: Variable | None = None  # the time vector, if there is one
    ticks: np.ndarray | None = None  # its time for each bin
    step: float = math.nan  # and its usual step


def unit_of(clock: Clock) -> str | None:
    """Return the unit that the inputs' time vector turned out to be in."""
    if math.isnan(tick_ms := clock.bin_ms / clock.step):
        return None
    known = [unit for unit, ms in MS_PER_UNIT.items() if same_bin_width(ms, tick_ms)]
    return known[0] if known else f"{1000 / tick_ms:.6f}Hz"


def step_and_gaps(times: np.ndarray, name: str) -> tuple[float, np.ndarray]:
    """Return the usual step of rising bin times, and the bins that come more than a step late."""
    steps = np.diff(times.astype(np.float64, copy=False))
    if not steps.size:
        return math.nan, np.zeros(0, np.int64)
    usual = np.quantile(steps, 0.5, method="lower")
    if len(short := np.flatnonzero(steps < usual / 2)) > clocks.MOST_BAD_SHARE * len(steps):
        raise InputError(
            f"{name} is uneven: it mostly steps by {usual:.6g}, but by {steps[short[0]]:.6g} at "
            f"sample {short[0] + 1}. Bin the recording at one width."
        )
    is_late = steps >= 1.5 * usual
    step = steps.mean(where=~is_late & (steps > 0.51 * usual))
    return float(f"{step:.4g}"), np.flatnonzero(is_late) + 1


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


def _width_from(reading: Reading, variable: Variable, step: float) -> float:
    """Settle the width from a time step whose unit the file may not state."""
    options, name = reading.options, variable.name
    given = options.time_unit
    # A unit that makes the bins a raw signal was meant for another of the file's clocks.
    given = given if given and (step >= 1 or step * ms_per_unit(given) >= RAW_SIGNAL_MS) else None
    remembered = reading.remembered_time_unit if step > 1 else None
    if unit := given or clocks.stated_unit(variable) or remembered:
        return settle_bin_width(reading, float(f"{step * ms_per_unit(unit):.6g}"), name)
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
    reading: Reading,
    variables: Sequence[Variable],
    inputs: Variable,
    bins: int,
    movement: Variable | None,
) -> Clock:
    """Read the time base of binned arrays. `movement` is any behaviour that varies smoothly."""
    source = _own_clock(variables, inputs, bins)
    times = source.matrix.ravel()[:bins] if source else None
    starts, numbers = _read_trials(reading, variables, bins, times)
    if source and times is not None:
        clock = from_times(reading, variables, inputs, source, times, starts)
    else:
        gaps = np.zeros(0, np.int64)
        if starts is not None and numbers is not None:
            gaps = _gaps_between_trials(reading, bins, starts, numbers, movement)
        clock = Clock(read_width(reading, variables, inputs), gaps, starts)
    gaps = clock.gaps
    for counter in named(variables, ROW):
        if counter.is_numeric and (counter.length, counter.width) == (bins, 1):
            skips = np.flatnonzero(np.diff(counter.matrix.ravel().astype(np.float64)) != 1) + 1
            gaps = np.union1d(gaps, skips) if 2 * len(skips) < bins else gaps
    if gaps.size:
        reading.warn(f"Time breaks off in {len(gaps):,} places. A decoder is reset at each.")
    return clock._replace(gaps=gaps)


def _own_clock(variables: Sequence[Variable], inputs: Variable, bins: int) -> Variable | None:
    """A plain time vector beside the inputs has to fit them, unless it is another series'."""
    if clock := clocks.clock_of(inputs, variables, clocks.has_length(bins), clocks.OF_INPUTS):
        return clock
    # Where several clocks differ and none is named as the inputs', rows may not be paired either.
    clocks.clock_of(inputs, variables, clocks.has_length(bins), "", strangers=True)
    for other in named(variables, clocks.TIME):
        sharing = [v for v in variables if v is not other and v.length == other.length]
        if other.width == 1 < other.length and parent(other.name) == parent(inputs.name):
            if other.length == bins:
                return other
            if not sharing:
                check_equal_lengths(other.name, other.length, bins)
    return None


def from_times(
    reading: Reading,
    variables: Sequence[Variable],
    inputs: Variable,
    source: Variable,
    times: np.ndarray,
    trial_starts: np.ndarray | None,
) -> Clock:
    times = clocks.mended(reading, times, source.name, trial_starts)
    step, gaps = step_and_gaps(times, source.name)
    bin_ms = read_width(reading, variables, inputs, source, step)
    return Clock(bin_ms, gaps, trial_starts, source, times, step)


def read_width(
    reading: Reading,
    variables: Sequence[Variable],
    inputs: Variable,
    clock: Variable | None = None,
    step: float = math.nan,
) -> float:
    """Take the step of the time vector, else a stated width, else a sampling rate.

    A width or a rate may give the step its unit, but never overrules it.
    """
    options = reading.options
    if clock and (step < 1 or options.time_unit or clocks.stated_unit(clock)):
        return _width_from(reading, clock, step)
    only_counts = not step > 1  # there is no time vector, or it numbers the rows
    for variable, width in _constants(variables, inputs, clocks.WIDTH):
        is_the_step = any(same_bin_width(width * scale, step) for scale in (1, 1e3, 1e6))
        if is_the_step and width >= 1 and not clocks.stated_unit(variable):
            break
        if only_counts or is_the_step or "bin" in plain(variable.name):
            return _width_from(reading, variable, float(f"{width:.6g}"))
    # A rate may be the amplifier's rather than the bins', so the user's word goes before it.
    for variable, hertz in _constants(variables, inputs, clocks.RATE) * (not options.bin_ms):
        if only_counts and 1000 / hertz >= RAW_SIGNAL_MS:
            return settle_bin_width(reading, float(f"{1000 / hertz:.6g}"), variable.name)
        if clock and not only_counts and (hertz == 1000 or same_bin_width(1000 / hertz, step)):
            return settle_bin_width(reading, step, f"{clock.name}, in ms as {variable.name} shows")
    if clock and not math.isnan(step):
        return _width_from(reading, clock, step)
    return settle_bin_width(reading, None)


def _constants(
    variables: Sequence[Variable], inputs: Variable, role: str
) -> list[tuple[Variable, float]]:
    """Return the positive widths or rates that speak of the inputs, and not of another series."""
    stems = clocks.stems(variables, role)
    values = {variable: clocks.constant(variable) or 0 for variable in stems}
    series = {parent(v.name) for v in variables if v.is_numeric and v.length > 100}
    foreign = {home for home in series if not inputs.name.startswith(home)}
    stems = {
        v: stem for v, stem in stems.items() if values[v] > 0 and parent(v.name) not in foreign
    }
    return [(variable, values[variable]) for variable in nearest(inputs, stems, clocks.OF_INPUTS)]


def _read_trials(
    reading: Reading, variables: Sequence[Variable], bins: int, times: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the bins where trials start and, unless they are only events, the trials' numbers."""
    for variable in named(variables, TRIAL):
        if variable.width != 1 or variable.kind == VECTORS:
            continue
        values, name = variable.matrix.ravel(), plain(variable.name)
        marks_starts = re.search("onset|start", name) and values.dtype.kind in "biuf"
        are_flags = marks_starts and "time" not in name
        if len(values) == bins and are_flags:
            starts = changes(values > 0)
            starts = starts[values[starts] > 0]
        elif len(values) == bins:
            starts = changes(values)
        elif marks_starts and (found := _listed_starts(name, values, bins, times)) is not None:
            starts = found
        else:
            continue
        reading.note(f"Trials: {len(starts):,}, from {variable.name}.")
        if not marks_starts:
            return starts, values[starts]
        edges = np.union1d([0], starts)
        return (edges, np.arange(len(edges))) if name.startswith("trial") else (starts, None)
    return None, None


def _listed_starts(
    name: str, values: np.ndarray, bins: int, times: np.ndarray | None
) -> np.ndarray | None:
    """Read bin numbers, which count from 1 as in MATLAB if the first is 1, or else times."""
    values = np.unique(values[np.isfinite(values)]).astype(np.float64)
    if values.size and is_whole(values[:, None]) and "time" not in name:
        starts = values.astype(np.int64) - (values[0] == 1)
        return starts if starts[0] >= 0 and starts[-1] < bins else None
    if times is None or times.dtype.kind not in "iuf" or not (times[1:] >= times[:-1]).all():
        return None
    inside = values[(values >= times[0]) & (values <= times[-1])]
    slack = 1e-6 * (times[-1] - times[0]) / bins
    return np.unique(np.searchsorted(times, inside + slack, "right") - 1) if inside.size else None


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
