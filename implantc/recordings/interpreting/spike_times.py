"""Find spike times among a file's variables, check them, and count them in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from implantc import limits
from implantc.errors import InputError
from implantc.phrases import listed
from implantc.recordings.arrays import changes, check_size, compact, spelled
from implantc.recordings.interpreting import choice, timing
from implantc.recordings.reading import MS_PER_UNIT, AmbiguityError, Reading, parsing
from implantc.recordings.recording import natural
from implantc.recordings.variables import TEXT, VECTORS, Pick, Variable, find, named

MAX_SPIKES = 1_000_000_000
# Patterns for plain names.
SPIKE_TIME = rf"(spike|spk)?{timing.TIME}"
ELECTRODE = r"(spike)?(ch|chan|channel|electrode)s?(id|ids|idx|index|name|number|no)?"
UNIT = r"(spike)?(unit|neuron|cluster|cell)s?(id|ids|idx|index|name|number|no)?"
COUNT = r"(n|num)?(spike)?(counts?|spikes)"
GRADE = r"heldout|(unit|cluster)?quality|kslabel"
# A silence at either end, in which this many spikes were due, means that nothing was recorded.
SPIKES_DUE_IN_A_SILENCE = 50

Span = tuple[float, float]


@dataclass(frozen=True)
class SpikeTrains:
    trains: list[np.ndarray]  # sorted times in seconds, one array for each channel
    names: list[str] | None
    source: Pick

    @property
    def span(self) -> Span:
        ends = np.array([train[[0, -1]] for train in self.trains if train.size]).reshape(-1, 2)
        return float(ends.min(initial=np.inf)), float(ends.max(initial=-np.inf))


def check_spike_count(count: int) -> None:
    limits.check_limit("spikes", count, MAX_SPIKES, "Use a part of the recording.")


def checked_train(times: np.ndarray, owner: str) -> np.ndarray:
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(f"A spike time of {owner} is missing or is no number. Remove it.")
    if (falls := times[1:] < times[:-1]).any():
        at = falls.argmax()
        raise InputError(
            f"The spike times of {owner} are not sorted: {times[at + 1]:.10g} comes after "
            f"{times[at]:.10g}. Sort them, on one clock for the whole recording."
        )
    return times.astype(np.float64, copy=False)


def find_trains(reading: Reading, variables: Sequence[Variable]) -> SpikeTrains | None:
    """Return the spike times, if the inputs are stored that way: by channel or as one list."""
    asked = find(reading.options.spikes, variables, "--spikes") if reading.options.spikes else []
    picks = asked or [
        Pick(v) for v in named(variables, r".*(spike|spk|unit).*") if v.kind == VECTORS
    ]
    if picks and picks[0].variable.kind == VECTORS:
        if len(picks) > 1:
            names = listed(pick.variable.name for pick in picks)
            raise AmbiguityError(f"The spike times could be {names}. Choose one with --spikes.")
        return _by_channel(reading, variables, picks[0])
    vectors = [v for v in variables if v.width == 1 and v.times is None]
    owners = named(vectors, ELECTRODE) + named(vectors, UNIT)
    owners = [v for v in owners if not asked or v is asked[0].variable]
    binned = [v for v in named(variables, choice.SPIKES) if v.width > 1]
    for owner in owners:
        for times in named(vectors, SPIKE_TIME):
            if times.length == owner.length and not binned:
                return _from_list(reading, variables, times, owner)
    for pick in asked[:1] or map(Pick, binned + named(variables, "spiketimes?" + timing.UNIT)):
        if ragged := _padded_columns(pick.variable):
            return _by_channel(reading, variables, Pick(ragged, pick.index))
    return None


def _padded_columns(variable: Variable) -> Variable | None:
    """Recognise a column of rising times for each unit, with the shorter ones left empty."""
    if not variable.is_numeric or variable.times or variable.width < 2:
        return None
    matrix = variable.along(variable.length)
    if matrix.dtype.kind != "f" or not np.isnan(matrix[-1]).any():
        return None
    trains = [column[~np.isnan(column)] for column in matrix.T]
    if all((np.diff(train) > 0).all() for train in trains):
        return Variable(variable.name, (len(trains),), VECTORS, lambda: trains, variable.columns)
    return None


def _in_seconds(reading: Reading, name: str, trains: list[np.ndarray]) -> list[np.ndarray]:
    unit = reading.options.time_unit or timing.named_unit(name) or "s"
    reading.note(f"Spikes: the times in {name}, read in {unit}.")
    per_second = 1000 / MS_PER_UNIT[unit]
    return trains if per_second == 1 else [train / per_second for train in trains]


def _unless_positions(names: list[str]) -> list[str] | None:
    """Numbers that only count the channels, from 0 or 1, are not names."""
    counting = [str(number) for number in range(len(names) + 1)]
    return None if names in (counting[:-1], counting[1:]) else names


def _by_channel(reading: Reading, variables: Sequence[Variable], pick: Pick) -> SpikeTrains:
    variable = pick.variable
    check_size(1, variable.length)
    with parsing():
        vectors = variable.load()
    positions = pick.positions(len(vectors))
    trains = [checked_train(vectors[i], f"{variable.name}[{i}]") for i in positions]
    names = choice.channel_names(variables, pick, len(vectors))
    if pick.index is None:
        _note_grades(reading, variables, variable.name)
    if variable.columns and _unless_positions(list(variable.columns)):
        names = [variable.columns[position] for position in positions]
    return SpikeTrains(_in_seconds(reading, variable.name, trains), names, pick)


def _note_grades(reading: Reading, variables: Sequence[Variable], units: str) -> None:
    """Say so if the units that are read include those that the file sets apart."""
    for column in named((v for v in variables if v.name.startswith(f"{units}/")), GRADE):
        grades = sorted(set(map(spelled, column.matrix.ravel())))
        if len(grades) > 1 and column.kind in (TEXT, "bool"):
            key, usual = column.name.rpartition("/")[2], "good" if "good" in grades else grades[0]
            reading.warn(
                f"Every unit is read, whatever its {key} ({listed(grades)}). "
                f"--spikes '{units}[{key}={usual}]' picks some."
            )


def _from_list(
    reading: Reading, variables: Sequence[Variable], times: Variable, owner: Variable
) -> SpikeTrains:
    """Group a list with one (time, channel) row for each spike, or for each count of spikes."""
    reading.note(f"Channels: one for each value of {owner.name}.")
    moments, owners = times.matrix.ravel(), owner.matrix.ravel()
    owners = owners.astype(str) if owners.dtype == object else owners
    order = np.argsort(owners, kind="stable")
    starts = changes(owners[order])
    check_size(1, len(starts))
    rows = dict(zip(map(spelled, owners[order[starts]]), np.split(order, starts[1:]), strict=True))
    if "" in rows:
        raise InputError(f"Spike {rows[''][0]} has no {owner.name}. Give it one or remove it.")
    tallies = [v for v in named(variables, COUNT) if v.sides == times.sides]
    if tallies:
        repeats = _repeats(reading, tallies[0])
        rows = {name: np.repeat(found, repeats[found]) for name, found in rows.items()}
    elif len(rows) > 1 and len(np.unique(moments)) * len(rows) == len(moments):
        raise InputError(
            f"Every {owner.name} has a row at every {times.name}, so these rows are samples and "
            "not spikes. Name their values count, or give each channel a column of its own."
        )
    names = _with_silent(sorted(rows, key=natural), reading.options.default_channels)
    trains = [checked_train(moments[rows.get(name, [])], f"{owner.name} {name}") for name in names]
    return SpikeTrains(
        _in_seconds(reading, times.name, trains), _unless_positions(names), Pick(times)
    )


def _repeats(reading: Reading, tally: Variable) -> np.ndarray:
    repeats = compact(tally.matrix.ravel())
    if repeats.dtype.kind != "u":
        raise InputError(f"{tally.name} must hold whole counts, with none negative or missing.")
    if not (reading.options.bin_ms or reading.options.default_bin_ms):
        raise AmbiguityError(f"Pass the width of the bins that {tally.name} counts with --bin-ms.")
    check_spike_count(int(repeats.sum()))
    return repeats


def _with_silent(names: list[str], channels: int | None) -> list[str]:
    """A list of spikes leaves silent channels out. Restore those that the model numbers."""
    numberings = [[str(first + i) for i in range(channels or 0)] for first in (0, 1)]
    fitting = [numbering for numbering in numberings if set(names) <= set(numbering)]
    return fitting[0] if len(fitting) == 1 and 2 * len(names) > len(fitting[0]) else names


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
            "are in another unit, pass --time-unit ms or us. Otherwise put both on one clock."
        )


def bin_grid(
    reading: Reading, spikes: SpikeTrains, behavior: Span | None, bin_s: float
) -> np.ndarray:
    """Return the bins' start times. They begin with the behaviour, if there is one."""
    first, last = spikes.span
    check_overlap((first, last), behavior or (first, last))
    duration, sizes = last - first, [len(train) for train in spikes.trains]
    # No array is this quiet for this long, and no channel fires this fast.
    if duration > 1000 + 5 * max(sizes) or max(sizes) > 100 + 5000 * duration:
        raise InputError(
            f"The busiest channel fires {max(sizes):,} times from {first:.6g} to {last:.6g} s, so "
            "the spike times are probably in another unit. Pass it with --time-unit s, ms or us, "
            "or remove a stray time."
        )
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
