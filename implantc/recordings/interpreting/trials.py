"""Make a Recording from trials that are stored apart: in cells, a struct array or a 3-D array.

They are laid end to end, and each starts from reset unless a clock shows that it follows on.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from implantc.errors import InputError
from implantc.recordings.arrays import check_size, compact, spelled
from implantc.recordings.assembling import assemble
from implantc.recordings.interpreting import choice, clocks, memory, names, spike_times, timing
from implantc.recordings.interpreting import trains as spike_trains
from implantc.recordings.interpreting.axes import Axes, find_axes
from implantc.recordings.reading import Reading
from implantc.recordings.recording import Recording
from implantc.recordings.resampling import labels_in_bins, sample_step
from implantc.recordings.selection import RESULT, select_trials, without_blank_bins
from implantc.recordings.variables import CELLS, TEXT, VECTORS, Pick, Variable, named, plain

LONGEST_VALUE = 8  # a longer vector in each trial is a series, and no property of the trial
EVENT_BIN = r"idx.+"  # a pattern for the plain name of each trial's bin of an event, from 1


@dataclass(frozen=True)
class Layout:
    """How to cut any of the file's variables into the trials of its inputs."""

    count: int
    axes: Axes = Axes(0, 1, 2)  # noqa: RUF009 - a tuple
    bins: int = 0  # in each trial of a 3-D array

    def parts(self, variable: Variable) -> list[np.ndarray] | None:
        if not self.cuts(variable):
            return None
        if variable.cell:
            return variable.parts
        if variable.is_stack:
            sides = variable.axes
            trials = self.axes.trials
            trials = trials if sides[trials] == self.count else sides.index(self.count)
            is_alike = self.axes.bins != trials and sides[self.axes.bins] == self.bins
            if is_alike:
                return list(np.moveaxis(variable.stack, (trials, self.axes.bins), (0, 1)))
            return list(np.moveaxis(variable.stack, trials, 0))
        matrix = variable.matrix
        if matrix.size == self.count:
            return list(matrix.reshape(-1, 1))
        if self.count not in matrix.shape:
            return np.split(variable.along(self.count * self.bins), self.count)
        is_square = matrix.shape == (self.count, self.count)
        by_row = self.axes.trials < self.axes.bins if is_square else len(matrix) == self.count
        return list(matrix if by_row else matrix.T)

    def cuts(self, variable: Variable) -> bool:
        if variable.cell or variable.is_unread:
            return variable.size == self.count and not variable.is_unread
        sides = variable.axes if variable.is_stack else (*(variable.sides or ()), variable.size)
        is_flat = bool(self.bins) and self.count * self.bins in (variable.sides or ())
        return self.count in sides or is_flat


def are_trials(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable], inputs: Variable
) -> bool:
    if inputs.kind == VECTORS:
        return inputs.cell is not None and _trial_side(reading, variables, behaviors, inputs) > 0
    return inputs.kind == CELLS or inputs.is_stack


def _trial_side(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable], cells: Variable
) -> int:
    """Return how many trials a grid of vectors has, or 0 if no behaviour is stored by trial."""
    for witness in choice.likely_behavior(reading, behaviors, cells):
        is_series = witness.cell is not None and witness.cell.length > LONGEST_VALUE
        for side in (cells.size,) * is_series + (cells.sides or ()) * (cells.width > 1):
            is_long = witness.is_numeric and side not in (witness.size, witness.length)
            if Layout(side).cuts(witness) and not is_long and not names.id_lists([witness], cells):
                return side
    return 0


def read_trials(
    reading: Reading,
    variables: Sequence[Variable],
    behaviors: Sequence[Variable],
    picks: Sequence[Pick],
) -> Recording:
    source = picks[0].variable
    everything = list(dict.fromkeys([*variables, *behaviors]))
    layout = _layout(reading, everything, behaviors, source)
    described = [_shared(variable, layout, source) for variable in everything]
    units, unit_names = _units_by_trial(everything, layout, picks)
    if units:
        return _read_spike_times(reading, described, behaviors, picks, layout, units, unit_names)
    behavior = _choose_behavior(reading, behaviors, picks, layout)
    parts = [_binned(reading, pick.variable, layout, behavior, described) for pick in picks]
    lengths = np.array([len(trial) for trial in parts[0]])
    for pick, part in zip(picks, parts, strict=True):
        _check_lengths(pick.variable, [*map(len, part)], lengths)
    order = _order(reading, source, layout, lengths)
    widths = [part[order[0]].shape[1] for part in parts]
    check_size(lengths.sum(), sum(widths))
    inputs = np.hstack(
        [
            np.concatenate([compact(part[trial]) for trial in order])[:, pick.positions(width)]
            for pick, part, width in zip(picks, parts, widths, strict=True)
        ]
    )
    own = _clock(everything, layout, source, lengths, clocks.OF_INPUTS)
    clock = _read_clock(reading, everything, source, own, lengths, order)
    bin_s, grids = clock.bin_ms / 1000, []
    for trial, length in enumerate(lengths):
        has_times = own is not None and length > 1
        ticks = own[1][trial] if own and has_times else np.zeros(1)
        start = ticks[0] * bin_s / sample_step(ticks.astype(float)) if has_times else 0.0
        grids.append(start + bin_s * np.arange(length))
    unit = reading.options.time_unit or timing.unit_of(clock)
    labels = [
        _joined(reading, pick, everything, layout, source, grids, bin_s, order, own, unit)
        for pick in behavior
    ]
    inputs, observed = without_blank_bins(reading, inputs, np.ones(len(inputs), bool))
    channels = names.channel_names(reading, described, picks, widths)
    inputs = memory.settled_inputs(reading, inputs, source.name, clock.bin_ms)
    recording = _assembled(reading, described, inputs, labels, clock, channels)
    return select_trials(reading, recording, _markers(everything, layout, lengths, order), observed)


def _layout(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable], source: Variable
) -> Layout:
    if source.kind == VECTORS:
        return Layout(_trial_side(reading, variables, behaviors, source))
    if source.kind == CELLS:
        return Layout(source.size)
    axes = find_axes(reading, source, variables, choice.likely_behavior(reading, behaviors, source))
    return Layout(source.axes[axes.trials], axes, source.axes[axes.bins])


def _order(reading: Reading, source: Variable, layout: Layout, lengths: np.ndarray) -> np.ndarray:
    """Return the trials that hold anything. A grid of repeats and conditions is interleaved."""
    order = np.arange(layout.count)
    if source.size == layout.count and len(source.axes) == 2 and source.axes[0] < source.axes[1]:
        order = order.reshape(source.axes).T.ravel()
    order = order[lengths[order] > 0]
    if not order.size:
        raise InputError(f"Every trial of {source.name} is empty. Choose others with --spikes.")
    if len(order) < layout.count:
        reading.warn(f"{layout.count - len(order):,} trials of {source.name} are empty.")
    return order


def _shared(variable: Variable, layout: Layout, source: Variable) -> Variable:
    """Return a list of channels or columns once, if each trial repeats it."""
    is_list = re.fullmatch(f".*{names.IDS}|{names.COLUMN_NAMES}", plain(variable.name))
    is_text = variable.kind == TEXT and variable.width > 1 and variable.shape[0] == layout.count
    is_grid = variable.shape == source.shape and source.kind == VECTORS and not variable.cell
    is_owner = variable.cell and source.kind == VECTORS and source.size == layout.count
    if not is_list or is_owner or variable is source or not (variable.cell or is_text or is_grid):
        return variable
    parts = [part for part in layout.parts(variable) or () if part.size]
    if any(not np.array_equal(part, parts[0]) for part in parts):
        raise InputError(
            f"{variable.name} differs between trials, so their columns are not the same channels. "
            "Give every trial the same ones, in one order."
        )
    return Variable.of(variable.name, parts[0]) if parts else variable


def _binned(
    reading: Reading,
    variable: Variable,
    layout: Layout,
    behavior: Sequence[Pick],
    variables: Sequence[Variable],
) -> list[np.ndarray]:
    """Return each trial as [bins, channels]."""
    if variable.kind == VECTORS and variable.size > layout.count:
        rows = _grid(variable, layout)
        if any(len({cell.size for cell in row}) > 1 for row in rows):
            raise InputError(f"The units of {variable.name} differ in length within a trial.")
        return [np.column_stack([cell.ravel() for cell in row]) for row in rows]
    parts = layout.parts(variable)
    if parts is None:
        raise InputError(f"{variable.name} does not hold {layout.count} trials, as the others do.")
    if variable.is_stack:
        return parts
    if variable.kind == VECTORS:
        return [part.reshape(-1, 1) for part in parts]
    shapes = {part.shape for part in parts if part.size}
    steady = [
        a for a in (0, 1) if all(len(s) == 2 for s in shapes) and len({s[a] for s in shapes}) == 1
    ]
    if not steady:
        raise InputError(
            f"The trials of {variable.name} are not matrices of the same channels: they are "
            f"{' and '.join(' x '.join(map(str, shape)) for shape in sorted(shapes)[:2])}."
        )
    if len(steady) == 2:  # all trials are equally long
        shape = shapes.pop()
        times = [*(pick.variable for pick in behavior), *clocks.stems(variables, clocks.TIME)]
        bins = {side for v in times for side in (v.cell or v).axes}
        channels = {v.length for v in names.id_lists(variables, variable)}
        channels.add(reading.options.default_channels or 0)
        steady.sort(
            key=lambda a: (shape[1 - a] not in bins, shape[a] not in channels, shape[a], -a)
        )
    return [(part if steady[0] else part.T) if part.size else np.zeros((0, 0)) for part in parts]


def _grid(variable: Variable, layout: Layout) -> list[list[np.ndarray]]:
    """Return each trial's cells."""
    cells, width = variable.parts, variable.size // layout.count
    if variable.axes[0] == layout.count:
        return [cells[trial * width : (trial + 1) * width] for trial in range(layout.count)]
    return [cells[trial :: layout.count] for trial in range(layout.count)]


def _units_by_trial(
    variables: Sequence[Variable], layout: Layout, picks: Sequence[Pick]
) -> tuple[list[list[np.ndarray]], list[str] | None]:
    """Return each trial's spike times by unit, and their ids if they were a list. Else nothing."""
    source = picks[0].variable
    if source.kind != VECTORS:
        return [], None
    if source.size > layout.count or len(picks) > 1:
        grids = [_grid(pick.variable, layout) for pick in picks]
        units = [
            [
                row[i]
                for pick, row in zip(picks, rows, strict=True)
                for i in pick.positions(len(row))
            ]
            for rows in zip(*grids, strict=True)
        ]
        return units if spike_trains.are_times(source.name, max(units, key=_spikes)) else [], None
    for owner in named(variables, spike_trains.OWNER):
        if owner.cell and [p.size for p in owner.parts] == [p.size for p in source.parts]:
            ids, times = (np.concatenate([p.ravel() for p in v.parts]) for v in (owner, source))
            trial = np.repeat(np.arange(layout.count), [part.size for part in source.parts])
            rows = spike_trains.rows_by_owner(owner.name, ids)
            joins = np.arange(1, layout.count)
            cut = [np.split(times[r], np.searchsorted(trial[r], joins)) for r in rows.values()]
            return [list(row) for row in zip(*cut, strict=True)], list(rows)
    are_times = spike_trains.are_times(source.name, source.parts)
    return [[part] for part in source.parts] if are_times else [], None


def _spikes(row: Sequence[np.ndarray]) -> int:
    return sum(train.size for train in row)


def _read_spike_times(
    reading: Reading,
    variables: Sequence[Variable],
    behaviors: Sequence[Variable],
    picks: Sequence[Pick],
    layout: Layout,
    units: list[list[np.ndarray]],
    ids: list[str] | None,
) -> Recording:
    """A trial's bins cover its behaviour or, if that is one value, its spikes."""
    source, width = picks[0].variable, len(units[0])
    cells = [spike_trains.checked_train(cell, source.name) for row in units for cell in row]
    cells, unit = spike_trains.in_seconds(reading, variables, source, cells)
    by_trial = [
        spike_trains.SpikeTrains(cells[first : first + width], None, picks[0], unit)
        for first in range(0, len(cells), width)
    ]
    behavior = _choose_behavior(reading, behaviors, picks, layout)
    series = [pick.variable for pick in behavior if not _is_value(pick.variable, layout)]
    times = _times(variables, layout, series[0], source, unit) if series else []
    sound = [t for t in times if len(t) > 1]
    bin_ms = spike_times.bin_width(reading, sample_step(sound[0]) if sound else 0.0)
    bin_s, spans = bin_ms / 1000, np.array([trial.span for trial in by_trial])
    if times:
        ends = [(t[0], t[-1] + sample_step(t)) if len(t) > 1 else (0, 0) for t in times]
        covering = (min(start for start, _ in ends), max(stop for _, stop in ends))
        spike_times.check_overlap((spans[:, 0].min(), spans[:, 1].max()), covering)
    else:
        spans[np.isinf(spans)] = 0
        starts = np.floor(spans[:, 0] / bin_s) * bin_s
        if np.ptp(starts) < np.median(np.diff(spans)):  # every trial has a clock of its own
            starts[:] = starts.min()
        stops = np.floor(spans[:, 1] / bin_s + 1) * bin_s
        ends = list(zip(starts, stops, strict=True))
    lengths = np.array([max(0, math.floor((stop - start) / bin_s + 0.25)) for start, stop in ends])
    busiest = max(sum(trial.trains[channel].size for trial in by_trial) for channel in range(width))
    spike_times.check_rate(busiest, 0, lengths.sum() * bin_s)
    check_size(lengths.sum(), width)
    grids = [start + bin_s * np.arange(n) for (start, _), n in zip(ends, lengths, strict=True)]
    order = _order(reading, source, layout, lengths)
    inputs = np.concatenate(
        [spike_times.count_spikes(by_trial[trial].trains, grids[trial], bin_s) for trial in order]
    )
    starts = np.cumsum(lengths[order]) - lengths[order]
    labels = [
        _joined(reading, pick, variables, layout, source, grids, bin_s, order, None, unit, True)
        for pick in behavior
    ]
    widths = [pick.variable.size // layout.count for pick in picks]
    channels = ids or names.channel_names(reading, variables, picks, widths)
    inputs = memory.settled_inputs(reading, inputs, "", bin_ms)
    clock = timing.Clock(bin_ms, starts, starts)
    recording = _assembled(reading, variables, inputs, labels, clock, channels)
    recording = replace(recording, from_spike_list=ids is not None)
    return select_trials(reading, recording, _markers(variables, layout, lengths, order))


def _is_value(variable: Variable, layout: Layout) -> bool:
    """Whether a variable has one value or a short vector for each trial, such as its target."""
    if variable.cell:
        return variable.cell.size <= LONGEST_VALUE
    each = variable.size // layout.count
    return each <= LONGEST_VALUE and each != layout.bins and not variable.is_stack


def _choose_behavior(
    reading: Reading, behaviors: Sequence[Variable], inputs: Sequence[Pick], layout: Layout
) -> list[Pick]:
    """A series goes before what only describes each trial."""
    if reading.options.unlabelled:
        return []
    if picks := choice.asked_behavior(reading, behaviors):
        return picks
    source = inputs[0].variable
    taken = {*(p.variable for p in inputs), *choice.bookkeeping(behaviors)}
    taken |= {*names.id_lists(behaviors, source), *named(behaviors, choice.BOOKKEEPING)}
    taken |= set(named(behaviors, rf".+{names.ID}")) - set(named(behaviors, choice.BEHAVIOR))
    free = [v for v in behaviors if v not in taken and layout.cuts(v)]
    series = [v for v in free if not _is_value(v, layout)]
    narrow = [v for v in series if min((v.cell or v).axes) <= choice.WIDEST_BEHAVIOR]
    narrow = [v for v in series if v in narrow or (v.cell or v).width == 1 or layout.bins in v.axes]
    return choice.only_behavior(reading, narrow or [v for v in free if v not in series])


def _check_lengths(variable: Variable, found: Sequence[int], lengths: np.ndarray) -> None:
    if (unequal := (np.array(found) != lengths) & (lengths > 0)).any():
        trial = int(unequal.argmax())
        raise InputError(
            f"{variable.name} has {found[trial]} bins in trial {trial + 1}, but the spikes have "
            f"{lengths[trial]}. Cut them to the same bins, or give it a time vector in each trial."
        )


def _samples(variable: Variable, layout: Layout, lengths: np.ndarray | None) -> list[np.ndarray]:
    """Return each trial's series as [samples, columns], along `lengths` if it has those."""
    parts = layout.parts(variable)
    if parts is None or any(part.ndim > 2 for part in parts):
        raise InputError(
            f"{variable.name} is {variable.description}, which does not fit {layout.count} trials. "
            "Choose another with --behavior."
        )
    parts = [part.reshape(-1, 1) if part.ndim < 2 else part for part in parts]
    sides = np.array([part.shape for part in parts])
    fits = [0, 0] if lengths is None else (sides == lengths[:, None]).sum(axis=0)
    by_row = (fits[0], sides[:, 0].sum()) >= (fits[1], sides[:, 1].sum())
    return [(part if by_row else part.T) if part.size else np.zeros((0, 0)) for part in parts]


def _clock(
    variables: Sequence[Variable],
    layout: Layout,
    owner: Variable,
    lengths: np.ndarray,
    aliases: str,
) -> tuple[Variable, list[np.ndarray]] | None:
    """Return a series' time vector, and its times in each trial. All trials may share one."""

    def times(clock: Variable) -> list[np.ndarray] | None:
        is_shared = len(set(lengths)) == 1 and clocks.has_length(lengths[0])(clock)
        parts = [clock.matrix] * layout.count if is_shared else layout.parts(clock)
        if (
            parts is None
            or clock.kind == TEXT
            or re.fullmatch(spike_trains.SPIKE_TIMES, plain(clock.name))
        ):
            return None
        pairs = list(zip(parts, lengths, strict=True))
        fit = all(part.size - length in (0, 1) for part, length in pairs if length)
        return [part.ravel()[:length] for part, length in pairs] if fit else None

    clock = clocks.clock_of(owner, variables, lambda v: times(v) is not None, aliases)
    return (clock, times(clock) or []) if clock else None


def _read_clock(
    reading: Reading,
    variables: Sequence[Variable],
    source: Variable,
    own: tuple[Variable, list[np.ndarray]] | None,
    lengths: np.ndarray,
    order: np.ndarray,
) -> timing.Clock:
    starts = np.cumsum(lengths[order]) - lengths[order]
    reading.note(f"Trials: {len(order):,}, laid end to end.")
    if own is None:
        return timing.Clock(timing.read_width(reading, variables, source), starts, starts)
    times = np.concatenate([own[1][trial] for trial in order])
    return timing.from_times(reading, variables, source, own[0], times, starts)


def _times(
    variables: Sequence[Variable],
    layout: Layout,
    series: Variable,
    source: Variable,
    unit: str | None,
) -> list[np.ndarray]:
    """Return each trial's sample times in seconds, for behaviour beside spike times."""
    lengths = np.array([len(part) for part in _samples(series, layout, None)])
    if clock := _clock(variables, layout, series, lengths, clocks.OF_BEHAVIOR):
        return [clocks.in_seconds(clock[0], times, unit) for times in clock[1]]
    inputs = source if (unit or "").endswith("Hz") else None
    regular = clocks.regular_times(series, variables, lengths.max(), inputs)
    if regular is None:
        raise InputError(
            f"{series.name} needs its own sample times to be lined up with the spikes. Give each "
            "trial a time vector or a sampling rate, or pass --behavior none."
        )
    return [regular[:length] for length in lengths]


def _joined(
    reading: Reading,
    pick: Pick,
    variables: Sequence[Variable],
    layout: Layout,
    source: Variable,
    grids: Sequence[np.ndarray],
    bin_s: float,
    order: np.ndarray,
    own: tuple[Variable, list[np.ndarray]] | None,
    unit: str | None,
    needs_clock: bool = False,
) -> Pick:
    """Return a behaviour with a row for each bin of the trials, end to end."""
    variable, lengths = pick.variable, np.array([len(grid) for grid in grids])
    parts = _samples(variable, layout, None if needs_clock else lengths)
    if _is_value(variable, layout):
        values = _repeated(variable, parts, lengths, order)
        return Pick(Variable.of(variable.name, values, time_first=True), pick.index)
    found = np.array([len(part) for part in parts])
    clock = _clock(variables, layout, variable, found, clocks.OF_BEHAVIOR)
    has_own_clock = clock and (clock[0] is not own[0] if own else (found != lengths).any())
    has_own_rate = not clock and clocks.regular_times(variable, variables, 1, source) is not None
    if (needs_clock or has_own_clock or has_own_rate) and not math.isnan(bin_s):
        times = _times(variables, layout, variable, source, unit)
        width = max(part.shape[1] for part in parts)
        classes = reading.options.classes or variable.kind == TEXT
        for trial in order:
            rows = clocks.sound_samples(reading, times[trial], f"The clock of trial {trial + 1}")
            parts[trial] = (
                labels_in_bins(times[trial][rows], parts[trial][rows], grids[trial], bin_s, classes)
                if found[trial] > 1
                else np.full((lengths[trial], width), np.nan)
            )
    _check_lengths(variable, [*map(len, parts)], lengths)
    if len({parts[trial].shape[1] for trial in order}) > 1:
        raise InputError(f"The trials of {variable.name} differ in their columns. Make them alike.")
    values = np.concatenate([parts[trial] for trial in order])
    return Pick(Variable.of(variable.name, values, time_first=True), pick.index)


def _repeated(
    variable: Variable, parts: Sequence[np.ndarray], lengths: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Give each bin its trial's value. A single number that recurs is a class."""
    size = max(part.size for part in parts)
    if any(part.size not in (0, size) for part in parts):
        raise InputError(f"The trials of {variable.name} differ in size. Choose another behaviour.")
    values = np.array([parts[i].ravel() if parts[i].size else [np.nan] * size for i in order])
    if size == 1 and 2 * len(np.unique(values)) <= len(values):
        values = np.array([[spelled(value)] for value in values[:, 0]], object)
    return np.repeat(values, lengths[order], axis=0)


def _markers(
    variables: Sequence[Variable], layout: Layout, lengths: np.ndarray, order: np.ndarray
) -> list[Variable]:
    """Return the trials' results and events, with a value for each bin."""

    def marker(variable: Variable) -> Variable:
        def per_bin() -> np.ndarray:
            values = np.repeat(variable.matrix.ravel()[order], lengths[order])
            if not re.fullmatch(EVENT_BIN, plain(variable.name)):
                return values
            return values == np.concatenate([np.arange(n) + 1 for n in lengths[order]])

        return Variable(variable.name, (int(lengths[order].sum()),), variable.kind, per_bin)

    found = named(variables, f"{RESULT}|{EVENT_BIN}")
    return [marker(v) for v in found if v.size == layout.count and v.sides and not v.cell]


def _assembled(
    reading: Reading,
    variables: Sequence[Variable],
    inputs: np.ndarray,
    labels: Sequence[Pick],
    clock: timing.Clock,
    channels: list[str] | None,
) -> Recording:
    taken = [
        Pick(names.with_column_names(pick.variable, variables), pick.index).take(len(inputs))
        for pick in labels
    ]
    return assemble(
        reading,
        inputs,
        np.hstack([values for values, _ in taken]) if taken else None,
        clock.bin_ms,
        channel_names=channels,
        output_names=[name for _, columns in taken for name in columns] or None,
        trial_starts=clock.trial_starts,
        resets=clock.gaps,
    )
