"""The reaching recordings of O'Doherty, Cardoso, Makin and Sabes, binned as NeuroBench bins them.

`spikes` is a channels x units cell array of spike times, and `t`, `cursor_pos` and `target_pos`
are sampled at 250 Hz. The waveforms, which make up most of a file, are never read.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from implantc.recordings.arrays import check_equal_lengths, check_size
from implantc.recordings.assembling import assemble
from implantc.recordings.interpreting import choice, clocks, memory, names, timing
from implantc.recordings.interpreting.sessions import choose_session
from implantc.recordings.interpreting.spike_times import add_counts, check_overlap
from implantc.recordings.interpreting.trains import Span, checked_train
from implantc.recordings.reading import PROTOCOLS, Reading, ms_per_unit, parsing
from implantc.recordings.recording import Recording, same_bin_width
from implantc.recordings.resampling import rebin
from implantc.recordings.selection import select_trials
from implantc.recordings.variables import VECTORS, Pick, Variable, find, gather, list_contents
from implantc.support.errors import InputError

STEP_S = 0.004


def has_layout(variables: Sequence[Variable]) -> bool:
    held = {variable.name: variable for variable in variables}
    is_complete = {"spikes", "t", "cursor_pos", "target_pos"} <= set(held)
    return is_complete and held["spikes"].kind == VECTORS and held["spikes"].width > 1


def read(reading: Reading, variables: Sequence[Variable]) -> Recording:
    options = reading.options
    list_contents(reading, variables)
    choose_session(reading, {})
    protocol = options.protocol or reading.remembered.protocol or "neurobench"
    reading.note(f"Protocol {protocol}: {PROTOCOLS[protocol]}.")
    held = {variable.name: variable for variable in variables}
    asked = [Pick(held["spikes"])]
    if options.spikes:
        asked = find(options.spikes, [held["spikes"]], "--spikes")
    spikes = (memory.recalled_inputs(reading, [held["spikes"]]) or asked)[0]
    memory.note_inputs(reading, [], [spikes])
    bins, channels = held["t"].length, spikes.variable.shape[0]
    check_size(bins, channels)
    for name in ("cursor_pos", "target_pos"):
        check_equal_lengths(name, held[name].length, bins)
    span, starts = _read_clock(reading, held["t"]), _reach_starts(held["target_pos"])
    reading.note(f"Trials: {len(starts):,}, from changes of target_pos.")
    labels, output_names = _labels(reading, held, bins)
    inputs = _bin_spikes(reading, spikes.variable, bins, span, binary=protocol == "neurobench")
    recording = assemble(
        reading,
        inputs if spikes.index is None else inputs.take(spikes.positions(channels), axis=1),
        labels,
        STEP_S * 1000,
        channel_names=names.channel_names(reading, variables, [spikes], [channels]),
        output_names=output_names,
    )
    reading.remember(protocol=protocol, signal=memory.COUNTS, time_unit=options.time_unit)
    recording = replace(recording, trial_starts=starts, protocol=protocol, read_as=reading.read_as)
    recording = select_trials(reading, recording, [])
    return rebin(recording, options.bin_ms or options.default_bin_ms or recording.bin_ms)


def _samples(variable: Variable) -> np.ndarray:
    """Read through a copy, which unlike the variable itself does not keep the doubles in memory."""
    samples = replace(variable).along(variable.length)
    if samples.dtype.kind not in "iuf":
        raise InputError(f"{variable.name} must hold real numbers, not {samples.dtype}.")
    return samples


def _read_clock(reading: Reading, clock: Variable) -> Span:
    times = clocks.mended(reading, _samples(clock).ravel(), "t")
    step, gaps = timing.step_and_gaps(times, "t")
    if gaps.size or not same_bin_width(step, STEP_S):
        raise InputError(
            f"t must step by {STEP_S} s without gaps, as in the published files, but it steps by "
            f"{step:g} and has {gaps.size} gaps. Export the spike times as NWB instead."
        )
    return times[0], times[-1]


def _reach_starts(target: Variable) -> np.ndarray:
    """NeuroBench starts a reach one bin before the target moves.

    If that is bin 0, it counts an empty first reach towards the split, so a repeated 0 stays.
    """
    positions = _samples(target)
    return np.r_[0, np.flatnonzero((positions[1:] != positions[:-1]).any(axis=1))]


def _bin_spikes(
    reading: Reading, spikes: Variable, bins: int, span: Span, binary: bool
) -> np.ndarray:
    """Row i holds the spikes in [t[i-2], t[i-1]), by NeuroBench's own floating-point edges."""
    edges = np.arange(span[0] - STEP_S, span[1], STEP_S)
    inputs = np.zeros((bins, spikes.shape[0]), np.uint8)
    scale = ms_per_unit(reading.options.time_unit or "s") / 1000
    first, last = np.inf, -np.inf
    with parsing():
        cells = iter(spikes.load())  # one at a time, so that they are never all in memory
        for channel in range(spikes.shape[0]):
            units = islice(cells, spikes.shape[1])
            train = np.concatenate([checked_train(unit, f"channel {channel}") for unit in units])
            train *= scale
            first, last = train.min(initial=first), train.max(initial=last)
            rows = _rows(train[(train >= edges[0]) & (train <= edges[-1])], edges)
            rows = rows[rows < bins]
            if binary:
                inputs[rows, channel] = 1
            else:
                inputs = add_counts(inputs, channel, np.sort(rows, kind="stable"))
    check_overlap((first, last), span)
    return inputs


def _rows(train: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return how many edges are at or before each spike. The last interval is closed."""
    nearest = np.rint((train - edges[0]) / (edges[1] - edges[0])).astype(np.int64)
    return np.minimum(nearest + (train >= edges.take(nearest)), len(edges) - 1)


def _labels(
    reading: Reading, held: dict[str, Variable], bins: int
) -> tuple[np.ndarray | None, list[str] | None]:
    def velocity(position: Variable) -> Variable:
        def central_difference() -> np.ndarray:
            return np.gradient(_samples(position).astype(np.float32), axis=0)

        name = position.name.replace("_pos", "_vel")
        return Variable(name, (bins, position.width), "float32, derived", central_difference)

    positions = [held[name] for name in ("cursor_pos", "finger_pos") if name in held]
    series = [*map(velocity, positions), *positions]
    list_contents(reading, series)
    if reading.options.unlabelled:
        return None, None
    picks = choice.asked_behavior(reading, series)
    if not picks:
        reading.note("Behaviour: cursor_vel, NeuroBench's label, in mm per 4 ms.")
    return gather(picks or [Pick(series[0])], bins)
