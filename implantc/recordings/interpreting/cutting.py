"""Cut a file's variables into trials, whether they are cells, a struct array or a 3-D array."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from implantc.recordings.interpreting import choice, clocks, names
from implantc.recordings.interpreting import trains as spike_trains
from implantc.recordings.interpreting.axes import Axes, find_axes
from implantc.recordings.reading import Reading
from implantc.recordings.variables import (
    CELLS,
    TEXT,
    VECTORS,
    Pick,
    Variable,
    named,
    nearest,
    plain,
)
from implantc.support.errors import InputError

LONGEST_VALUE = 8  # a longer vector in each trial is a series, and no property of the trial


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
            if Layout(side).cuts(witness) and not is_long:
                return side
    return 0


def find_layout(
    reading: Reading, variables: Sequence[Variable], behaviors: Sequence[Variable], source: Variable
) -> Layout:
    if source.kind == VECTORS:
        return Layout(_trial_side(reading, variables, behaviors, source))
    if source.kind == CELLS:
        return Layout(source.size)
    axes = find_axes(reading, source, variables, choice.likely_behavior(reading, behaviors, source))
    return Layout(source.axes[axes.trials], axes, source.axes[axes.bins])


def trial_order(
    reading: Reading, source: Variable, layout: Layout, lengths: np.ndarray
) -> np.ndarray:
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


def said_once(variable: Variable, layout: Layout, source: Variable) -> Variable:
    """Return a list of channels or columns once, if each trial repeats it."""
    stem = names.id_lists([variable], source).get(variable)
    is_text = variable.kind == TEXT and variable.width > 1 and variable.shape[0] == layout.count
    names_columns = is_text and re.fullmatch(r".+(names|labels|guide)", plain(variable.name))
    is_owner = variable.cell and source.kind == VECTORS and source.size == layout.count
    is_repeated = is_text or (variable.cell and variable.size == layout.count and not is_owner)
    is_ours = stem is not None and bool(nearest(source, {variable: stem}, names.ANY_CHANNEL))
    is_ours = is_ours and (is_text or not re.fullmatch(names.ID, plain(variable.name)))
    if variable.shape == source.shape and source.width > 1 and not variable.cell and is_ours:
        is_repeated = True  # a field beside each trial's units
    if not (names_columns or (is_ours and is_repeated)):
        return variable
    parts = [part for part in layout.parts(variable) or () if part.size]
    if any(not np.array_equal(part, parts[0]) for part in parts):
        raise InputError(
            f"{variable.name} differs between trials, so their columns are not the same channels. "
            "Give every trial the same ones, in one order."
        )
    return Variable.of(variable.name, parts[0]) if parts else variable


def binned_trials(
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


def units_by_trial(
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


def is_value(variable: Variable, layout: Layout) -> bool:
    """Whether a variable has one value or a short vector for each trial, such as its target."""
    if variable.cell:
        return variable.cell.size <= LONGEST_VALUE
    each = variable.size // layout.count
    return each <= LONGEST_VALUE and each != layout.bins and not variable.is_stack


def samples_by_trial(
    variable: Variable, layout: Layout, lengths: np.ndarray | None
) -> list[np.ndarray]:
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
