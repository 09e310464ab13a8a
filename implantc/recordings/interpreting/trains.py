"""Find spike times among a file's variables, in whichever way they are stored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from implantc.recordings.arrays import changes, check_size, compact, is_whole, spelled
from implantc.recordings.interpreting import clocks, names
from implantc.recordings.reading import AmbiguityError, Reading, ms_per_unit
from implantc.recordings.recording import natural
from implantc.recordings.variables import (
    TEXT,
    VECTORS,
    Pick,
    Variable,
    named,
    nearest,
    parent,
    plain,
    unit_columns,
)
from implantc.support import limits
from implantc.support.errors import InputError
from implantc.support.phrases import listed

MAX_SPIKES = 1_000_000_000
# Patterns for plain names.
SPIKE_TIMES = rf".*(spike|spk)s?({clocks.TIME}|samples?|frames?|trains?|ind(ex|ices))"
LIST_TIMES = rf"{SPIKE_TIMES}|{clocks.TIME}|st|samples?(index)?"
OWNER = rf"(spike|spk)?({names.IDS}|clu|templates)"
ONE_UNIT = rf"(sig|spk|spikes?|spiketimes?|tt|{names.CHANNEL})+\d+(\D{{0,4}}\d*)"
COUNT = r"(n|num)?(spike)?(counts?|spikes)"
GRADE = r"heldout|(unit|cluster)?quality|kslabel|group"
WIDEST_BESIDE_UNITS = 9  # a wider matrix may be the inputs, and ch1 and ch2 something else
SLOWEST_SAMPLING_HZ = 1000  # a lower rate is the behaviour's, and no unit of spike times

Span = tuple[float, float]


@dataclass(frozen=True)
class SpikeTrains:
    trains: list[np.ndarray]  # sorted times in seconds, one array for each channel
    names: list[str] | None
    source: Pick
    unit: str  # of the times in the file
    omits_silent: bool = False

    @property
    def span(self) -> Span:
        ends = np.array([train[[0, -1]] for train in self.trains if train.size]).reshape(-1, 2)
        return float(ends.min(initial=np.inf)), float(ends.max(initial=-np.inf))


def check_spike_count(count: int) -> None:
    limits.check_limit("spikes", count, MAX_SPIKES, "Use a part of the recording.")


def checked_train(times: np.ndarray, owner: str) -> np.ndarray:
    """Return a unit's times as a vector, without the NaN that stands for no spike."""
    if len([side for side in times.shape if side > 1]) > 1 or times.dtype.kind not in "iuf":
        raise InputError(f"The spike times of {owner} are no vector of numbers. Choose others.")
    times = times.ravel().astype(np.float64, copy=False)
    finite = np.isfinite(times)
    if finite.all():
        return times
    if finite[finite.argmin() :].any():
        raise InputError(f"A spike time of {owner} is missing or is no number. Remove it.")
    return times[finite]


def are_times(name: str, vectors: Sequence[np.ndarray]) -> bool:
    """Tell times from binned values: they are named so, or rise, or are ragged and all differ."""
    if re.fullmatch(f"{SPIKE_TIMES}|{clocks.TIME}", plain(name)):
        return not all(np.ptp(v) <= 1 and is_whole(v.reshape(-1, 1)) for v in vectors if v.size)
    heads = [np.ravel(vector)[:2000] for vector in vectors[:200] if vector.dtype.kind in "iuf"]
    rises = sum(int((head[1:] > head[:-1]).sum()) for head in heads)
    falls = sum(int((head[1:] < head[:-1]).sum()) for head in heads)
    differ = sum(len(np.unique(head)) for head in heads) > sum(map(len, heads)) / 3
    is_ragged = len({vector.size for vector in vectors}) > 1
    return rises > 4 * falls + 2 or (is_ragged and differ)


def guess_times(variables: Sequence[Variable], has_binned: bool) -> list[Pick]:
    """Return the variables that their names show to hold spike times, if any."""
    cells = [v for v in variables if v.kind == VECTORS]
    cells = [v for v in cells if re.search("spike|spk|unit|neuron", v.name, re.IGNORECASE)]
    cells = named(cells, LIST_TIMES) or named(cells, r".*(spike|spk|unit|neuron|count)s?") or []
    cells = [v for v in cells if _is_of_spikes(v)]
    if len(cells) > 1:
        raise AmbiguityError(
            f"The spike times could be {listed(v.name for v in cells)}. Choose one with --spikes."
        )
    if cells or has_binned:
        return [*map(Pick, cells)]
    vectors = [v for v in variables if v.times is None and (v.width == 1 or not v.size)]
    # Electrodes go first: their units are merged, and an electrode is the same on another day.
    owners = sorted(
        named(vectors, OWNER), key=lambda v: not re.search(names.ELECTRODE, plain(v.name))
    )
    for owner in owners:
        if _times_beside(owner, variables):
            return [Pick(owner)]
    units = [v for v in vectors if v.kind != TEXT and _is_one_unit(v)]
    wide = [v for v in variables if v.width > WIDEST_BESIDE_UNITS and v.is_numeric]
    if len(units) > 1 and len(named(wide, ".*(wf|wave|emg|kin).*")) == len(wide):
        return [*map(Pick, units)]
    lone = [v for v in named(variables, SPIKE_TIMES) if v.is_numeric and not v.times]
    others = [v for v in variables if v.width > 1 and v not in lone]
    return (
        [Pick(lone[0])]
        if len(lone) == 1 and all(v.length != lone[0].length for v in others)
        else []
    )


def _is_of_spikes(cells: Variable) -> bool:
    """A trial's `time` is no spike train, and a unit's is."""
    return not re.fullmatch(clocks.TIME, plain(cells.name)) or bool(parent(cells.name))


def _is_one_unit(variable: Variable) -> bool:
    is_field = re.fullmatch(LIST_TIMES, plain(variable.name)) and parent(variable.name)
    name = plain(parent(variable.name)[:-1] if is_field else variable.name)
    return bool(re.fullmatch(ONE_UNIT, name)) and not re.search("wf|wave", name)


def _times_beside(owner: Variable, variables: Sequence[Variable]) -> Variable | None:
    fitting = [v for v in variables if v.width == 1 and v.length == owner.length and not v.times]
    fitting = [v for v in fitting if v.kind != VECTORS]
    return next(iter(named(fitting, SPIKE_TIMES) or named(fitting, LIST_TIMES)), None)


def _owner_beside(times: Variable, variables: Sequence[Variable]) -> Variable | None:
    fitting = [v for v in variables if v.width == 1 and v.length == times.length and v is not times]
    return next(iter(named(fitting, OWNER)), None)


def read_trains(
    reading: Reading, variables: Sequence[Variable], picks: Sequence[Pick]
) -> SpikeTrains | None:
    """Return the spike times in the picked variables, or None if those hold binned values."""
    first = picks[0].variable
    if first.times or first.is_unread:
        return None
    if len(picks) == 1 and first.width == 1 and first.kind != VECTORS:
        if re.fullmatch(OWNER, plain(first.name)) and (times := _times_beside(first, variables)):
            return _from_list(reading, variables, times, first)
        if re.fullmatch(LIST_TIMES, plain(first.name)) and (
            owner := _owner_beside(first, variables)
        ):
            return _from_list(reading, variables, first, owner)
    if len(picks) == 1 and (pair := _as_list(first)):
        return _from_list(reading, variables, *pair)
    held = [_vectors(reading, pick.variable) for pick in picks]
    if any(vectors is None for vectors in held):
        return None
    parts = [vectors or [] for vectors in held]
    chosen = {
        f"{pick.variable.name}[{position}]": vectors[position]
        for pick, vectors in zip(picks, parts, strict=True)
        for position in pick.positions(len(vectors))
    }
    if not (first.time_unit or first.width > 1 or are_times(first.name, list(chosen.values()))):
        return None
    check_size(1, len(chosen))
    if picks[0].index is None and first.kind == VECTORS:
        _note_grades(reading, variables, first)
    trains = [checked_train(vector, owner) for owner, vector in chosen.items()]
    channels = names.channel_names(reading, variables, picks, [*map(len, parts)])
    omits_silent = first.omits_silent or (len(picks) > 1 and len(chosen) == len(picks))
    trains, unit = in_seconds(reading, variables, first, trains)
    return SpikeTrains(trains, channels, picks[0], unit, omits_silent)


def _vectors(reading: Reading, variable: Variable) -> list[np.ndarray] | None:
    """Return a vector for each channel, unless the variable cannot be spike times."""
    if variable.kind == VECTORS:
        return variable.parts if variable.width == 1 else _merged(reading, variable)
    if not variable.size:
        return [np.zeros(0)]
    if not variable.is_numeric:
        return None
    return [variable.matrix.ravel()] if variable.width == 1 else _padded(variable)


def _merged(reading: Reading, grid: Variable) -> list[np.ndarray]:
    """Join a grid of cells along its trials, which follow each other, or else along its units."""
    rows, columns = grid.sides or (0, 0)
    cells = [checked_train(cell, grid.name) for cell in grid.parts]
    lines = [
        [np.concatenate(cells[row * columns : (row + 1) * columns]) for row in range(rows)],
        [np.concatenate(cells[column::columns]) for column in range(columns)],
    ]

    def follow(trains: list[np.ndarray]) -> bool:
        ends = np.ravel([(train.min(), train.max()) for train in trains if train.size])
        return len(ends) > 2 and bool((np.diff(ends) >= 0).all())

    by_row = follow(lines[1]) or (rows >= columns and not follow(lines[0]))
    reading.warn(f"The cells in each {'row' if by_row else 'column'} of {grid.name} are a channel.")
    return [np.sort(train) for train in lines[not by_row]]


def _padded(variable: Variable) -> list[np.ndarray] | None:
    """Recognise a line of times for each unit, filled up with NaN, zeros or a negative number."""

    def unpadded(line: np.ndarray) -> np.ndarray:
        is_filler = ~np.isfinite(line) | ((line == line[-1]) & (line[-1] <= 0))
        return line[: len(line) - int(np.argmin(np.r_[is_filler[::-1], False]))]

    lines = variable.along(variable.length).T
    if lines.dtype.kind not in "iuf" or _are_counts(lines[:16]):
        return None
    is_named = re.fullmatch(SPIKE_TIMES, plain(variable.name))
    for candidates in (lines, lines.T) if is_named else (lines,):
        sample = [unpadded(line) for line in candidates[:16]]
        steps = np.concatenate([np.diff(line[:2000].astype(np.float64)) for line in sample])
        if (steps > 0).sum() > 50 * (steps < 0).sum() + 2:
            return [unpadded(line) for line in candidates]
    return [unpadded(line) for line in lines] if is_named else None


def _are_counts(lines: np.ndarray) -> bool:
    return is_whole(lines[:, :2000]) and bool(np.nan_to_num(lines[:, :2000]).max() < 50)


def _as_list(variable: Variable) -> tuple[Variable, Variable] | None:
    """Recognise two columns with a row for each spike: its time, and the number of its unit."""
    if not variable.is_numeric or variable.width != 2 or variable.columns:
        return None
    table = variable.along(variable.length)
    for times, owners in (table.T, table.T[::-1]) if table.dtype.kind in "iuf" else ():
        is_owner = is_whole(owners[:, None]) and 4 * len(np.unique(owners)) < len(owners)
        if is_owner and np.isfinite(owners).all() and are_times("", [times]):
            return Variable.of(variable.name, times), Variable.of("its other column", owners)
    return None


def in_seconds(
    reading: Reading, variables: Sequence[Variable], source: Variable, trains: list[np.ndarray]
) -> tuple[list[np.ndarray], str]:
    """Return the trains sorted and in seconds, and the unit that they were in."""
    unit = (
        reading.options.time_unit
        or clocks.stated_unit(source)
        or _sample_rate(variables, source, trains)
        or reading.remembered_time_unit
        or "s"
    )
    reading.note(f"Spikes: the times in {source.name}, read in {unit}.")
    unsorted = [bool((train[1:] < train[:-1]).any()) for train in trains]
    if any(unsorted):
        _check_one_clock(
            source.name, [t for t, falls in zip(trains, unsorted, strict=True) if falls]
        )
        reading.warn(f"The spike times of {sum(unsorted):,} channels were put in order.")
        trains = [np.sort(train) for train in trains]
    per_second = 1000 / ms_per_unit(unit)
    return trains if per_second == 1 else [train / per_second for train in trains], unit


def _check_one_clock(name: str, trains: Sequence[np.ndarray]) -> None:
    """Sorting would lay trials over each other if their times each start again from zero."""

    def restarts(train: np.ndarray) -> int:
        falls = -np.diff(train)[np.diff(train) < 0]
        is_mostly_rising = 4 * len(falls) < len(train)
        return len(falls) if is_mostly_rising and np.median(falls) > np.ptp(train) / 2 else 0

    if (usual := np.median([restarts(train) for train in trains])) >= 8 and len(trains) > 1:
        raise InputError(
            f"The spike times in {name} start again about {usual:.0f} times, as if each trial had "
            "its own clock. Put them on one clock, or save a cell for each trial and unit."
        )


def _sample_rate(
    variables: Sequence[Variable], source: Variable, trains: Sequence[np.ndarray]
) -> str | None:
    """Whole-numbered times count samples if the file gives an amplifier's rate."""
    rates = {
        variable: stem
        for variable, stem in clocks.stems(variables, clocks.RATE).items()
        if (clocks.constant(variable) or 0) >= SLOWEST_SAMPLING_HZ
    }
    if not rates or not all(is_whole(train.reshape(-1, 1)) for train in trains):
        return None
    found = {clocks.constant(v) for v in nearest(source, rates, clocks.OF_INPUTS)}
    if len(found) > 1:
        raise AmbiguityError(
            f"{source.name} could count samples at any of {listed(v.name for v in rates)}. "
            "Pass its rate, as in --time-unit 30000Hz."
        )
    return f"{found.pop():.12g}Hz" if found else None


def _note_grades(reading: Reading, variables: Sequence[Variable], units: Variable) -> None:
    """Say so if the units that are read include those that the file sets apart."""
    for column in named(unit_columns(units, variables), GRADE):
        grades = sorted(set(map(spelled, column.matrix.ravel())))
        if len(grades) > 1 and column.kind in (TEXT, "bool"):
            key = column.name.removeprefix(parent(column.name))
            usual = "good" if "good" in grades else grades[0]
            reading.warn(
                f"Every unit is read, whatever its {key} ({listed(grades)}). "
                f"--spikes '{units.name}[{key}={usual}]' picks some."
            )


def rows_by_owner(name: str, owners: np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows of a list of spikes that each id has, with the ids in natural order."""
    owners = owners.astype(str) if owners.dtype == object else owners
    order = np.argsort(owners, kind="stable")
    starts = changes(owners[order])
    check_size(1, len(starts))
    rows = dict(zip(map(spelled, owners[order[starts]]), np.split(order, starts[1:]), strict=True))
    if "" in rows:
        raise InputError(f"Spike {rows[''][0]} has no {name}. Give it one or remove it.")
    return {owner: rows[owner] for owner in sorted(rows, key=natural)}


def _from_list(
    reading: Reading, variables: Sequence[Variable], times: Variable, owner: Variable
) -> SpikeTrains:
    """Group a list with one (time, channel) row for each spike, or for each count of spikes."""
    reading.note(f"Channels: one for each value of {owner.name}.")
    moments, rows = times.matrix.ravel(), rows_by_owner(owner.name, owner.matrix.ravel())
    if moments.dtype.kind == "f" and np.isnan(moments).any():
        raise InputError(f"The time of spike {np.isnan(moments).argmax()} is missing. Remove it.")
    for trials in named(variables, r"trial(s|ids?|idx|index|num|number|no)?"):
        if trials.sides == times.sides:
            _check_trials_follow(times.name, moments, trials)
    tallies = [v for v in named(variables, COUNT) if v.sides == times.sides and v is not times]
    if tallies:
        repeats = _repeats(reading, tallies[0])
        rows = {name: np.repeat(found, repeats[found]) for name, found in rows.items()}
    elif len(rows) > 1 and len(np.unique(moments)) * len(rows) == len(moments):
        raise InputError(
            f"Every {owner.name} has a row at every {times.name}, so these rows are samples and "
            "not spikes. Name their values count, or give each channel a column of its own."
        )
    trains = [checked_train(moments[found], f"{owner.name} {name}") for name, found in rows.items()]
    trains, unit = in_seconds(reading, variables, times, trains)
    return SpikeTrains(trains, list(rows), Pick(times), unit, omits_silent=True)


def _check_trials_follow(name: str, moments: np.ndarray, trials: Variable) -> None:
    numbers = np.unique(trials.matrix.ravel().astype(str), return_inverse=True)[1]
    in_time = numbers[np.argsort(moments, kind="stable")]
    if len(changes(in_time)) > 4 * (numbers.max() + 1):
        raise InputError(
            f"The times in {name} start again with each {trials.name}. Put them on one clock, or "
            "save a cell for each trial and unit."
        )


def _repeats(reading: Reading, tally: Variable) -> np.ndarray:
    repeats = compact(tally.matrix.ravel())
    if repeats.dtype.kind != "u":
        raise InputError(f"{tally.name} must hold whole counts, with none negative or missing.")
    if not (reading.options.bin_ms or reading.options.default_bin_ms):
        raise AmbiguityError(f"Pass the width of the bins that {tally.name} counts with --bin-ms.")
    check_spike_count(int(repeats.sum()))
    return repeats
