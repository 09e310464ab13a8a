"""The reaching recordings of O'Doherty, Cardoso, Makin and Sabes, binned as NeuroBench bins them.

`spikes` is a channels x units cell array of spike times, and `t`, `cursor_pos` and `target_pos`
are sampled at 250 Hz. The waveforms, which make up most of a file, are never read.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from implantc.errors import InputError
from implantc.recordings import choice, timing
from implantc.recordings.arrays import assemble, check_equal_lengths, check_size
from implantc.recordings.reading import MS_PER_UNIT, PROTOCOLS, Reading, parsing
from implantc.recordings.recording import Recording, same_bin_width
from implantc.recordings.resampling import rebin
from implantc.recordings.selection import select_trials
from implantc.recordings.sessions import choose_session
from implantc.recordings.spike_times import add_counts, check_overlap, checked_train
from implantc.recordings.variables import CELLS, Pick, Variable, find, gather

STEP_S = 0.004


def has_layout(variables: Sequence[Variable]) -> bool:
    kinds = {variable.name: variable.kind for variable in variables}
    return kinds.get("spikes") == CELLS and {"t", "cursor_pos", "target_pos"} <= set(kinds)


def read(reading: Reading, variables: Sequence[Variable]) -> Recording:
    options, held = reading.options, {variable.name: variable for variable in variables}
    reading.list_contents(variables)
    choose_session(reading, {})
    protocol = options.protocol or "neurobench"
    reading.note(f"Protocol {protocol}: {PROTOCOLS[protocol]}.")
    times = held["t"].matrix.ravel()
    step, gaps = timing.step_and_gaps(times, "t")
    if gaps.size or not same_bin_width(step, STEP_S):
        raise InputError(
            f"t must step by {STEP_S} s without gaps, as in the published files, but it steps by "
            f"{step:g} and has {gaps.size} gaps. Export the spike times as NWB instead."
        )
    (spikes,) = find(options.spikes or "spikes", [held["spikes"]], "--spikes")[:1]
    channels = spikes.positions(held["spikes"].shape[0])
    inputs = _bin_spikes(reading, held["spikes"], channels, times, binary=protocol == "neurobench")
    labels, output_names = _labels(reading, held, len(times))
    recording = assemble(
        reading,
        inputs,
        labels,
        STEP_S * 1000,
        channel_names=choice.channel_names(variables, spikes, held["spikes"].shape[0]),
        output_names=output_names,
    )
    # NeuroBench starts a reach one bin before the target moves. If that is bin 0, it counts an
    # empty first reach towards the split, so a repeated 0 has to stay.
    targets = held["target_pos"].along(len(times))
    check_equal_lengths("target_pos", len(targets), len(times))
    starts = np.r_[0, np.flatnonzero((targets[1:] != targets[:-1]).any(axis=1))]
    reading.note(f"Trials: {len(starts):,}, from changes of target_pos.")
    recording = select_trials(
        reading, replace(recording, trial_starts=starts, protocol=protocol), []
    )
    return rebin(recording, options.bin_ms or options.default_bin_ms or recording.bin_ms)


def _bin_spikes(
    reading: Reading, spikes: Variable, channels: list[int], times: np.ndarray, binary: bool
) -> np.ndarray:
    """Row i holds the spikes in [t[i-2], t[i-1]), by NeuroBench's own floating-point edges."""
    check_size(len(times), spikes.shape[0])
    edges = np.arange(times[0] - STEP_S, times[-1], STEP_S)
    inputs = np.zeros((len(times), spikes.shape[0]), np.uint8)
    scale = MS_PER_UNIT[reading.options.time_unit or "s"] / 1000
    first, last = np.inf, -np.inf
    with parsing():
        for channel, units in enumerate(spikes.load()):
            train = np.concatenate([checked_train(unit, f"channel {channel}") for unit in units])
            train *= scale
            first, last = train.min(initial=first), train.max(initial=last)
            rows = _rows(train[(train >= edges[0]) & (train <= edges[-1])], edges)
            rows = rows[rows < len(times)]
            if binary:
                inputs[rows, channel] = 1
            else:
                inputs = add_counts(inputs, channel, np.sort(rows, kind="stable"))
    check_overlap((first, last), (times[0], times[-1]))
    return inputs if channels == list(range(inputs.shape[1])) else inputs.take(channels, axis=1)


def _rows(train: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return how many edges are at or before each spike. The last interval is closed."""
    nearest = np.rint((train - edges[0]) / (edges[1] - edges[0])).astype(np.int64)
    return np.minimum(nearest + (train >= edges.take(nearest)), len(edges) - 1)


def _labels(
    reading: Reading, held: dict[str, Variable], bins: int
) -> tuple[np.ndarray | None, list[str] | None]:
    def velocity(position: Variable) -> Variable:
        def central_difference() -> np.ndarray:
            return np.gradient(position.along(bins).astype(np.float32), axis=0)

        name = position.name.replace("_pos", "_vel")
        return Variable(name, (bins, position.width), "float32, derived", central_difference)

    positions = [held[name] for name in ("cursor_pos", "finger_pos") if name in held]
    series = [*map(velocity, positions), *positions, held["target_pos"]]
    reading.list_contents(series)
    if reading.options.unlabelled:
        return None, None
    check_equal_lengths("cursor_pos", held["cursor_pos"].length, bins)
    picks = choice.asked_behavior(reading, series)
    if not picks:
        reading.note("Behaviour: cursor_vel, NeuroBench's label, in mm per 4 ms.")
    return gather(picks or [Pick(series[0])], bins)
