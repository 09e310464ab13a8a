"""Make a Recording from spike times, or from series that each have their own clock."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from implantc.errors import InputError
from implantc.recordings import choice, spike_times, timing
from implantc.recordings.arrays import assemble, check_equal_lengths, check_size
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.recording import Recording
from implantc.recordings.resampling import labels_in_bins, sample_step
from implantc.recordings.selection import covered, select_trials
from implantc.recordings.spike_times import Span, SpikeTrains
from implantc.recordings.variables import TEXT, Pick, Variable, find, gather, lookup, named, plain

# Spike times are binned at the behaviour's own step, unless that is finer than decoders run.
FINEST_DEFAULT_MS, DEFAULT_MS = 4.0, 20.0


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
    middles, held = bin_starts + bin_ms / 2000, {v.name: v for v in variables}
    per_bin = list(_trial_columns(held, bin_starts, bin_ms / 1000))
    if by_trial:
        labels, output_names = gather(find(asked, per_bin, "--behavior"), len(bin_starts))
    else:
        labels, output_names = _resampled(reading, series, bin_starts, bin_ms / 1000)
    recording = assemble(
        reading,
        inputs,
        labels if output_names else None,
        bin_ms,
        channel_names=names,
        output_names=output_names,
        trial_starts=_trial_starts(reading, held, middles),
        resets=gaps,
    )
    return select_trials(reading, recording, per_bin, _observed(reading, held, source[0], middles))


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
    behavior = lookup(reading.options.behavior or "", series)
    return [Pick(choice.guess_spikes(reading, series, behavior))]


def _times(variable: Variable) -> np.ndarray:
    assert variable.times is not None
    with parsing():
        times = np.asarray(variable.times(), np.float64)
    check_equal_lengths(f"The clock of {variable.name}", len(times), variable.length)
    timing.check_sorted(times, f"The clock of {variable.name}")
    if len(times) < 2:
        raise InputError(f"{variable.name} has a single sample. Choose another series.")
    return times


def _own_bins(reading: Reading, spikes: Variable) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the start times, width and gaps of a series that is binned already."""
    check_size(spikes.length, spikes.width)
    times, source = _times(spikes), f"the clock of {spikes.name}"
    step, gaps = timing.step_and_gaps(times, source)
    if step * 1000 < timing.RAW_SIGNAL_MS:
        raise InputError(
            f"{spikes.name} is sampled at {1 / step:,.0f} Hz: a raw signal. Extract spikes "
            "or binned features from it first, or choose another series with --spikes."
        )
    return times, timing.settle_bin_width(reading, float(f"{step * 1000:.6g}"), source), gaps


def _with_clocks(
    reading: Reading, variables: Sequence[Variable], spikes: Variable
) -> list[Variable]:
    """Return the variables with sample times: their own, or a time vector of their length."""
    if any(variable.times for variable in variables):
        return [variable for variable in variables if variable.times and variable is not spikes]
    variables = [v for v in variables if not v.name.startswith(("trials/", "invalid_times/"))]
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
    narrow = [variable for variable in timed if 0 < variable.width <= choice.WIDEST_BEHAVIOR]
    picks = choice.asked_behavior(reading, timed) or choice.only_behavior(reading, narrow)
    taken = [pick.take(pick.variable.length) for pick in picks]
    return [Series(_times(pick.variable), *found) for pick, found in zip(picks, taken, strict=True)]


def _bin_width(reading: Reading, series: list[Series]) -> float:
    if (bin_ms := reading.options.bin_ms or reading.options.default_bin_ms) is None:
        step_ms = float(f"{sample_step(series[0].times) * 1000:.7g}") if series else 0.0
        # Timestamp jitter leaves the mean step a hair off the clock's round figure.
        if abs(round(step_ms, 1) - step_ms) < 1e-4 * step_ms:
            step_ms = round(step_ms, 1)
        bin_ms = step_ms if step_ms >= FINEST_DEFAULT_MS else DEFAULT_MS
        reading.warn(f"Spikes are counted in {bin_ms:g} ms bins. --bin-ms chooses another width.")
    return bin_ms


def _trial_starts(
    reading: Reading, held: dict[str, Variable], middles: np.ndarray
) -> np.ndarray | None:
    if "trials/start_time" not in held:
        return None
    starts = np.unique(np.searchsorted(middles, held["trials/start_time"].matrix.ravel()))
    starts = starts[starts < len(middles)]
    reading.note(f"Trials: {len(starts):,}, from the trials table.")
    return starts


def _within(held: dict[str, Variable], table: str) -> np.ndarray:
    return np.hstack([held[f"{table}/{end}_time"].matrix for end in ("start", "stop")])


def _trial_columns(
    held: dict[str, Variable], bin_starts: np.ndarray, bin_s: float
) -> Iterator[Variable]:
    """Spread the trials table over the bins: times become event flags, the rest trial values."""

    def flags(column: Variable) -> np.ndarray:
        times = column.matrix.ravel() + 1e-6 * bin_s
        times = times[(times >= bin_starts[0]) & (times < bin_starts[-1] + bin_s)]
        return np.bincount(
            np.searchsorted(bin_starts, times, "right") - 1, minlength=len(bin_starts)
        )

    def values(column: Variable) -> np.ndarray:
        spread = np.full(len(bin_starts), "", object)
        spans = np.searchsorted(bin_starts + bin_s / 2, _within(held, "trials"))
        for (start, stop), value in zip(spans, column.matrix.ravel().tolist(), strict=True):
            spread[start:stop] = value
        return spread

    for name, column in held.items():
        if name.startswith("trials/"):
            is_time = re.search("time|onset|cue", plain(name)) and column.kind != TEXT
            load = partial(flags if is_time else values, column)
            yield Variable(name, bin_starts.shape, column.kind, load)


def _observed(
    reading: Reading, held: dict[str, Variable], spikes: Pick, middles: np.ndarray
) -> np.ndarray:
    """Return the bins in which every chosen unit was observed and no time is marked invalid."""

    def inside(spans: np.ndarray) -> np.ndarray:
        starts, stops = np.searchsorted(middles, spans.reshape(-1, 2).T)
        return covered(starts, np.maximum(starts, stops), len(middles))

    observed, causes = np.ones(len(middles), bool), []
    if intervals := held.get(f"{spikes.variable.name}/obs_intervals"):
        with parsing():
            units = intervals.load()
        chosen = [units[position] for position in spikes.positions(len(units))]
        for spans in {spans.tobytes(): spans for spans in chosen if spans.size}.values():
            observed &= inside(spans)
        causes.append("outside a unit's obs_intervals")
    if "invalid_times/start_time" in held:
        observed &= ~inside(_within(held, "invalid_times"))
        causes.append("in invalid_times")
    if not observed.all():
        reading.warn(f"{int((~observed).sum()):,} bins lie {' or '.join(causes)}.")
    return observed
