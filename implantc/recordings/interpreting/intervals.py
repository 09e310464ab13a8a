"""Lay NWB's tables of time intervals over the bins: trials, obs_intervals and invalid_times."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from implantc.recordings.reading import Reading, parsing
from implantc.recordings.selection import RESULT, covered
from implantc.recordings.variables import Pick, Variable, named
from implantc.support.errors import InputError
from implantc.support.phrases import listed


@dataclass(frozen=True)
class Bins:
    """A recording's bins, and its file's variables by name. Times are in seconds."""

    starts: np.ndarray
    width: float
    variables: dict[str, Variable]

    @cached_property
    def middles(self) -> np.ndarray:
        return self.starts + self.width / 2

    def ranges(self, spans: np.ndarray) -> np.ndarray:
        """Return as rows the [first, stop) bins whose middles lie in each (start, stop) of time."""
        return np.maximum.accumulate(np.searchsorted(self.middles, spans), axis=1)

    def ranges_of(self, table: str) -> np.ndarray:
        ends = [self.variables.get(f"{table}/{end}_time") for end in ("start", "stop")]
        columns = [end.matrix for end in ends if end and end.matrix.dtype.kind in "iuf"]
        if len(columns) < 2:
            raise InputError(f"The {table} table lacks its start or stop times. Export it again.")
        return self.ranges(np.hstack(columns))

    def inside(self, table: str) -> np.ndarray:
        first, stop = self.ranges_of(table).T
        return covered(first, stop, len(self.starts))


def trial_starts(bins: Bins) -> np.ndarray:
    starts = np.unique(bins.ranges_of("trials")[:, 0])
    return starts[starts < len(bins.starts)]


def trial_values(bins: Bins) -> list[Variable]:
    """Return the columns of the trials table, with each trial's value in all of its bins."""

    def spread(column: Variable) -> np.ndarray:
        values = np.full(len(bins.starts), "", object)
        ranges = bins.ranges_of("trials")
        for (first, stop), value in zip(ranges, column.matrix.ravel().tolist(), strict=True):
            values[first:stop] = value
        return values

    return [_per_bin(bins, column, partial(spread, column)) for column in _trial_columns(bins)]


def results_and_events(bins: Bins) -> list[Variable]:
    """Return the trials' results, and every other column of numbers as the times of an event."""

    def flags(column: Variable) -> np.ndarray:
        times = column.matrix.ravel() + 1e-6 * bins.width
        times = times[(times >= bins.starts[0]) & (times < bins.starts[-1] + bins.width)]
        rows = np.searchsorted(bins.starts, times, "right") - 1
        return np.bincount(rows, minlength=len(bins.starts))

    results = named(_trial_columns(bins), RESULT)
    events = [v for v in _trial_columns(bins) if v.is_numeric and v not in results]
    return named(trial_values(bins), RESULT) + [
        _per_bin(bins, v, partial(flags, v)) for v in events
    ]


def _trial_columns(bins: Bins) -> Iterator[Variable]:
    return (column for name, column in bins.variables.items() if name.startswith("trials/"))


def _per_bin(bins: Bins, column: Variable, load: partial[np.ndarray]) -> Variable:
    return Variable(column.name, bins.starts.shape, column.kind, load)


def observed(reading: Reading, bins: Bins, spikes: Pick) -> np.ndarray:
    """Return the bins in which every chosen unit was observed and no time is marked invalid.

    A window around an event also ends with its trial.
    """
    keep = np.ones(len(bins.starts), bool)
    if intervals := bins.variables.get(f"{spikes.variable.name}/obs_intervals"):
        keep &= _units_observed(reading, bins, spikes, intervals)
    if "invalid_times/start_time" in bins.variables:
        invalid = bins.inside("invalid_times")
        if invalid.any():
            reading.warn(f"{invalid.sum():,} bins lie in invalid_times.")
        keep &= ~invalid
    if reading.options.align_event and "trials/start_time" in bins.variables:
        keep &= bins.inside("trials")
    return keep


def _units_observed(reading: Reading, bins: Bins, spikes: Pick, intervals: Variable) -> np.ndarray:
    with parsing():
        spans = intervals.load()
    chosen = spikes.positions(len(spans))
    # Counting the units that are observed takes one pass over the bins, however many there are.
    ranges = {unit: _disjoint(bins.ranges(spans[unit])) for unit in chosen if spans[unit].size}
    steps = np.zeros(len(bins.starts) + 1, np.int32)
    for unit_ranges in ranges.values():
        np.add.at(steps, unit_ranges, (1, -1))
    keep = np.cumsum(steps[:-1]) == len(ranges)
    if not keep.all():
        lengths = {unit: np.diff(found).sum() for unit, found in ranges.items()}
        usual = np.median(list(lengths.values()))
        brief = [unit for unit, length in lengths.items() if length < 0.9 * usual]
        remedy = (
            f" Units {listed(brief)}, counting from 0, were observed for less time than the rest. "
            f"--spikes '{spikes.variable.name}[{_slices(sorted({*chosen} - {*brief}))}]' "
            "leaves them out."
        )
        reading.warn(
            f"{(~keep).sum():,} bins lie outside a unit's obs_intervals.{remedy * bool(brief)}"
        )
    return keep


def _disjoint(ranges: np.ndarray) -> np.ndarray:
    """Trim [first, stop) rows so that they cover the same bins, each once."""
    first, stop = ranges[np.argsort(ranges[:, 0])].T
    reached = np.maximum.accumulate(stop)
    return np.column_stack([np.maximum(first, np.r_[0, reached[:-1]]), reached])


def _slices(positions: list[int]) -> str:
    """Write rising positions as in "0:3,5:8"."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return ",".join(f"{run[0]}:{run[-1] + 1}" for run in runs)
