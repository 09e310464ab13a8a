"""Neurodata Without Borders, through pynwb: units tables, time series and NeuroTask's layout."""

import functools
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from implantc.errors import import_extra
from implantc.recordings import tables
from implantc.recordings.arrays import check_size
from implantc.recordings.formats.hdf5 import read_dataset
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.spike_times import check_spike_count
from implantc.recordings.variables import VECTORS, Variable, kind_of


def read(path: Path, reading: Reading) -> list[Variable]:
    pynwb = import_extra("pynwb", "nwb")
    # pynwb warns about departures from best practice, which only the file's author can mend.
    with parsing(), warnings.catch_warnings(action="ignore"):
        file = reading.open_files.enter_context(pynwb.NWBHDF5IO(path, "r")).read()
        objects = list(file.objects.values())
        series = sorted((o for o in objects if isinstance(o, pynwb.TimeSeries)), key=_path)
        counts = [one for one in series if _path(one) == "spikes/spikes_counts"]
        if counts and "indices" in file.processing:
            return _neurotask(reading, counts[0], series)
        units = [o for o in objects if isinstance(o, pynwb.misc.Units) and "spike_times" in o]
        uses = Counter(one.name for one in series)
        return [
            *(variable for table in units for variable in _units(table)),
            *(_series(one, short=uses[one.name] == 1) for one in series),
            *_intervals(file.trials),
            *_intervals(file.invalid_times),
        ]


def _path(item: Any) -> str:
    return item.name if item.parent.parent is None else f"{_path(item.parent)}/{item.name}"


def _values(series: Any, rows: slice = slice(None)) -> np.ndarray:
    stored = read_dataset(series.data, rows)
    is_final = (series.conversion, series.offset) == (1, 0) or stored.dtype == object
    return stored if is_final else stored * series.conversion + series.offset


def _series(series: Any, short: bool) -> Variable:
    # The processing module says little, but the container inside it may be what users know.
    name = _path(series)
    return Variable(
        name.partition("/")[2] if short and series.get_ancestor("ProcessingModule") else name,
        series.data.shape,
        kind_of(series.data.dtype),
        partial(_values, series),
        time_first=True,
        times=partial(_times, series),
    )


def _times(series: Any, rows: slice = slice(None)) -> np.ndarray:
    if series.timestamps is not None:
        return series.timestamps[rows]
    return series.starting_time + np.arange(*rows.indices(len(series.data))) / series.rate


def _ragged(column: Any) -> list[np.ndarray]:
    check_spike_count(len(column.target.data))
    return np.split(column.target.data[:], column.data[:-1].astype(np.int64))


def _units(table: Any) -> Iterator[Variable]:
    name, ids = _path(table), tuple(map(str, table.id.data[:]))
    yield Variable(name, (len(ids),), VECTORS, partial(_ragged, table["spike_times"]), columns=ids)
    if "obs_intervals" in table:
        spans = partial(_ragged, table["obs_intervals"])
        yield Variable(f"{name}/obs_intervals", (len(ids),), "lists of intervals", spans)


def _intervals(table: Any) -> Iterator[Variable]:
    for column in () if table is None else table.columns:
        data = column.data
        if getattr(data, "shape", None) == (len(table),) and data.dtype.kind != "V":
            name = f"{table.name}/{column.name}"
            yield Variable(name, data.shape, kind_of(data.dtype), partial(read_dataset, data))


def _neurotask(reading: Reading, counts: Any, series: list[Any]) -> list[Variable]:
    """Read the layout in which every series has one entry for each row of one long table."""
    rows = len(counts.data)

    @functools.lru_cache(maxsize=1)
    def block(one: Any, start: int, stop: int) -> np.ndarray:
        check_size(stop - start, one.data[:1].size)
        return _values(one, slice(start, stop)).reshape(stop - start, -1)

    def values(one: Any, position: int, start: int, stop: int) -> np.ndarray:
        return block(one, start, stop)[:, position]

    def clock(start: int, stop: int) -> np.ndarray:
        return _times(counts, slice(start, stop))

    columns: list[tables.Column] = []
    for one in series:
        if len(one.data) == rows:
            width, kind = one.data[:1].size, kind_of(one.data.dtype)
            names = [f"{one.name}[{i}]" if width > 1 else one.name for i in range(width)]
            columns += [
                tables.Column(n, kind, partial(values, one, i)) for i, n in enumerate(names)
            ]
    if counts.rate is None:
        columns.append(tables.Column("time_s", "float64", clock))
    variables = [
        # The file does not name its neurons, so they are matched to a model's by position.
        replace(variable, columns=None) if variable.name == counts.name else variable
        for variable in tables.variables(reading, columns, rows)
    ]
    if counts.rate:
        variables.append(Variable.of(f"{counts.name}/bin_ms", np.array(1000 / counts.rate)))
    return variables
