"""Make a Recording from spike times, or from series that each have their own clock."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from implantc.errors import InputError
from implantc.recordings.arrays import changes, check_equal_lengths
from implantc.recordings.assembling import assemble
from implantc.recordings.interpreting import choice, intervals, spike_times, timing
from implantc.recordings.interpreting.spike_times import Span, SpikeTrains
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.resampling import labels_in_bins, sample_step
from implantc.recordings.selection import select_trials
from implantc.recordings.variables import TEXT, Pick, Variable, find, gather, lookup, named, plain

# Spike times are binned at the behaviour's own step, unless that is finer than decoders run.
FINEST_DEFAULT_MS, DEFAULT_MS = 4.0, 20.0
# Patterns for the plain names of series that mark time, and are no behaviour unless asked for.
MASK = r"evalmask"
TRIAL_NUMBER = r"trial(s|id|idx|index|num|number|no)?"


class Series(NamedTuple):
    times: np.ndarray  # seconds
    values: np.ndarray
    names: list[str]


def read_timed(
    reading: Reading,
    variables: Sequence[Variable],
    behaviors: Sequence[Variable],
    spikes: SpikeTrains | None,
) -> Recording:
    """`behaviors` are the variables among which the behaviour is sought."""
    source = [spikes.source] if spikes else _binned_series(reading, variables)
    asked = reading.options.behavior or "".join(reading.options.default_outputs or ())
    by_trial = asked.startswith("trials/")  # a column of the trials table, as classes
    series = [] if by_trial else _behavior(reading, behaviors, source[0].variable)
    span = _shared_span(series)
    if spikes:
        bin_ms, names, gaps = _bin_width(reading, series), spikes.names, None
        bin_starts = spike_times.bin_grid(reading, spikes, span, bin_ms / 1000)
        inputs = spike_times.count_spikes(spikes.trains, bin_starts, bin_ms / 1000)
    else:
        bin_starts, bin_ms, gaps = _own_bins(reading, source[0].variable)
        inputs, names = gather(source, len(bin_starts))[0], None
        covering = (bin_starts[0], bin_starts[-1])
        spike_times.check_overlap(covering, span or covering)
    bins = intervals.Bins(bin_starts, bin_ms / 1000, {v.name: v for v in variables})
    if by_trial:
        columns = find(asked, intervals.trial_values(bins), "--behavior")
        labels, output_names = gather(columns, len(bin_starts))
    else:
        labels, output_names = _resampled(reading, series, bin_starts, bins.width)
    observed = intervals.observed(reading, bins, source[0])
    if not spikes:
        inputs, observed = _without_blank_bins(reading, inputs, observed)
    recording = assemble(
        reading,
        inputs,
        labels if output_names else None,
        bin_ms,
        channel_names=names,
        output_names=output_names,
        trial_starts=_trial_starts(reading, bins),
        resets=gaps,
    )
    recording = _masked(reading, recording, bins)
    return select_trials(reading, recording, intervals.results_and_events(bins), observed)


def _without_blank_bins(
    reading: Reading, inputs: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A series at a fixed rate can mark a pause only as NaN in every channel."""
    if inputs.dtype.kind != "f":
        return inputs, observed
    blank = np.isnan(np.fmax.reduce(inputs, axis=1))
    if blank.any():
        reading.warn(f"{blank.sum():,} bins have NaN in every channel.")
        inputs[blank] = 0
    return inputs, observed & ~blank


def _marker(bins: intervals.Bins, pattern: str) -> tuple[str, np.ndarray] | None:
    """Return the name of a series that marks time, and its value in each bin or NaN."""
    for variable in named(bins.variables.values(), pattern):
        if variable.times and variable.is_numeric and variable.width == 1 < variable.length:
            times, values, _ = _series(Pick(variable))
            return variable.name, labels_in_bins(times, values, bins.starts, bins.width, True)[:, 0]
    return None


def _masked(reading: Reading, recording: Recording, bins: intervals.Bins) -> Recording:
    """FALCON's mask is true where the behaviour counts. The spikes are sound throughout."""
    if recording.labels is None or not (marker := _marker(bins, MASK)):
        return recording
    name, mask = marker
    if not (mask == 0).any():
        return recording
    reading.warn(f"Labels are kept only where {name} is true.")
    return replace(recording, labels=np.where(mask[:, None] == 0, np.nan, recording.labels))


def _trial_starts(reading: Reading, bins: intervals.Bins) -> np.ndarray | None:
    if "trials/start_time" in bins.variables:
        source, starts = "the trials table", intervals.trial_starts(bins)
    elif marker := _marker(bins, TRIAL_NUMBER):
        source, numbers = marker
        known = np.flatnonzero(~np.isnan(numbers))
        starts = known[changes(numbers[known])] if known.size else known
    else:
        return None
    reading.note(f"Trials: {len(starts):,}, from {source}.")
    return starts


def _shared_span(series: list[Series]) -> Span | None:
    starts = [one.times[0] for one in series]
    stops = [one.times[-1] + sample_step(one.times) for one in series]
    return (max(starts), min(stops)) if series else None


def _resampled(
    reading: Reading, series: list[Series], bin_starts: np.ndarray, bin_s: float
) -> tuple[np.ndarray, list[str]]:
    columns = [np.zeros((len(bin_starts), 0), np.float32)]
    for times, values, _ in series:
        classes = reading.options.classes or values.dtype.kind not in "biuf"
        columns.append(labels_in_bins(times, values, bin_starts, bin_s, classes))
    return np.hstack(columns), [name for one in series for name in one.names]


def _binned_series(reading: Reading, variables: Sequence[Variable]) -> list[Pick]:
    series = [variable for variable in variables if variable.times]
    if reading.options.spikes:
        return find(reading.options.spikes, series, "--spikes")
    # A raw signal is the largest matrix by far, but it is the inputs only for want of any other.
    raw = [v for v in series if (v.rate_hz or 0) * timing.RAW_SIGNAL_MS > 1000]
    series = [v for v in series if v not in raw and not named([v], f"{MASK}|{TRIAL_NUMBER}")]
    neural = [v for v in series if v.is_neural or v.width > choice.KINEMATIC_COLUMNS]
    if raw and not (neural or named(series, choice.SPIKES)):
        return [Pick(raw[0])]
    behavior = lookup(reading.options.behavior or "", series)
    return [Pick(choice.guess_spikes(reading, series, behavior))]


def _times(variable: Variable) -> np.ndarray:
    assert variable.times is not None
    samples = len(variable.along(variable.length))  # which checks the size before any clock is made
    with parsing():
        times = np.asarray(variable.times(), np.float64)
    check_equal_lengths(f"The clock of {variable.name}", len(times), samples)
    timing.check_sorted(times, f"The clock of {variable.name}")
    if len(times) < 2:
        raise InputError(f"{variable.name} has a single sample. Choose another series.")
    return times


def _own_bins(reading: Reading, spikes: Variable) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the start times, width and gaps of a series that is binned already."""
    _check_not_raw(spikes, spikes.rate_hz or 0)  # before reading a clock of such a length
    times, source = _times(spikes), f"the clock of {spikes.name}"
    step, gaps = timing.step_and_gaps(times, source)
    _check_not_raw(spikes, 1 / step)
    return times, timing.settle_bin_width(reading, float(f"{step * 1000:.6g}"), source), gaps


def _check_not_raw(spikes: Variable, rate_hz: float) -> None:
    if rate_hz * timing.RAW_SIGNAL_MS > 1000:
        raise InputError(
            f"{spikes.name} is sampled at {rate_hz:,.0f} Hz: a raw signal. Extract spikes "
            "or binned features from it first, or choose another series with --spikes."
        )


def _with_clocks(
    reading: Reading, variables: Sequence[Variable], spikes: Variable
) -> list[Variable]:
    """Return the variables with sample times: their own, or a time vector of their length."""
    if any(variable.times for variable in variables):
        return [variable for variable in variables if variable.times and variable is not spikes]
    tables = ("trials/", "invalid_times/", f"{spikes.name}/")
    variables = [v for v in variables if not v.name.startswith(tables)]
    vectors = [v for v in variables if v.width == 1 < v.length and v.kind != TEXT]
    clocks = named(vectors, rf"{timing.TIME}|.*time(s|stamps)?{timing.UNIT}")
    # What has a value for each spike, such as its amplitude, is not behaviour.
    clocks = [c for c in clocks if spikes not in variables or c.length != spikes.length]
    skipped = {spikes, *clocks, *choice.bookkeeping(variables)}

    found = []
    for variable in variables:
        own = [clock for clock in clocks if clock.length == variable.length]
        if own and variable not in skipped:
            # With several clocks of one length, vel_times belongs to vel.
            clock = max(own, key=lambda clock: plain(clock.name)[:3] == plain(variable.name)[:3])
            times = partial(timing.in_seconds, clock, reading.options.time_unit)
            found.append(replace(variable, times=times))
    return found


def _behavior(reading: Reading, variables: Sequence[Variable], spikes: Variable) -> list[Series]:
    options = reading.options
    if options.unlabelled:
        return []
    timed = _with_clocks(reading, variables, spikes)
    unclocked = named([v for v in variables if "/" not in v.name], choice.BEHAVIOR)
    if not timed and (options.behavior or options.behavior_file or unclocked):
        raise InputError(
            "Behaviour needs its own sample times to be lined up with the spikes. Give it a time "
            "vector in seconds, in this file or in a --behavior-file, or pass --behavior none."
        )
    markers = named(timed, f"{MASK}|{TRIAL_NUMBER}")
    narrow = [v for v in timed if 0 < v.width <= choice.WIDEST_BEHAVIOR]
    narrow = [v for v in narrow if not v.is_neural and v not in markers]
    picks = choice.asked_behavior(reading, timed) or choice.only_behavior(reading, narrow)
    return [_series(pick) for pick in picks]


def _series(pick: Pick) -> Series:
    values, names = pick.take(pick.variable.length)
    if values.dtype.kind not in "biufOSU":
        raise InputError(
            f"{pick.variable.name} must hold real numbers or text, not {values.dtype}."
        )
    return Series(_times(pick.variable), values, names)


def _bin_width(reading: Reading, series: list[Series]) -> float:
    if (bin_ms := reading.options.bin_ms or reading.options.default_bin_ms) is None:
        step_ms = float(f"{sample_step(series[0].times) * 1000:.7g}") if series else 0.0
        # Timestamp jitter leaves the mean step a hair off the clock's round figure.
        if abs(round(step_ms, 1) - step_ms) < 1e-4 * step_ms:
            step_ms = round(step_ms, 1)
        bin_ms = step_ms if step_ms >= FINEST_DEFAULT_MS else DEFAULT_MS
        reading.warn(f"Spikes are counted in {bin_ms:g} ms bins. --bin-ms chooses another width.")
    return bin_ms
