"""Neurodata Without Borders 2, read as the HDF5 that it is: units, time series and intervals.

Objects are known by the fields that the schema requires of them, so extensions are read too.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from implantc.recordings.arrays import check_size, spelled
from implantc.recordings.formats.h5 import block_reader, lost_link, open_hdf5, read_dataset, walk
from implantc.recordings.formats.layouts import tables
from implantc.recordings.interpreting.trains import check_spike_count
from implantc.recordings.raw.sampling import Sampling
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import INTERVALS, VECTORS, Variable, kind_of
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError

MAY_CRASH = True
NEUROTASK_COUNTS = "/processing/spikes/spikes_counts"
SLOWEST_STREAMED_HZ = 2000  # beside raw samples, a faster behaviour is read in blocks as they are
TIME_TABLES = ("trials", "invalid_times")
DATA_FOLDERS = (
    "acquisition",
    "analysis",
    "intervals",
    "processing",
    "scratch",
    "stimulus",
    "units",
)


@dataclass(frozen=True, eq=False)
class _Series:
    """A TimeSeries: samples down the rows of `data`, with a rate or with timestamps."""

    place: str  # its path in this file, which a link to another does not share
    group: h5py.Group
    data: h5py.Dataset
    rate: float | None  # Hz; None with timestamps

    @classmethod
    def of(cls, place: str, group: h5py.Group) -> "_Series":
        rate = None if "timestamps" in group else float(group["starting_time"].attrs["rate"])
        return cls(place, group, group["data"], rate)

    def conversion(self) -> tuple[Any, float]:
        """value = stored * conversion * channel_conversion + offset"""
        scale: Any = np.float64(self.data.attrs.get("conversion", 1))
        if "channel_conversion" in self.group:
            scale = scale * read_dataset(self.group["channel_conversion"])
        return scale, float(self.data.attrs.get("offset", 0))

    def sampling(self) -> Sampling:
        with parsing():
            rows, (scale, offset) = len(self.data), self.conversion()
            if self.rate is None:
                even = Sampling.scanned(self.place, lambda *ends: self.times(slice(*ends)), rows)
            else:
                even = Sampling.of(self.rate, [rows], self.times(slice(1)))
        # Whole volts are no amplifier's steps, but a conversion that was left at its default.
        volts = float(np.median(scale))
        is_known = "electrodes" in self.group and (volts != 1 or self.data.dtype.kind == "f")
        return replace(
            even, gain=scale, offset=offset, microvolts=1e6 * volts if is_known else None
        )

    def values(self, rows: slice = slice(None)) -> np.ndarray:
        stored, (scale, offset) = read_dataset(self.data, rows), self.conversion()
        if stored.dtype.kind not in "biuf" or (np.all(scale == 1) and offset == 0):
            return stored
        values = np.empty(stored.shape, np.float32)
        for block in row_blocks(len(stored), stored[:1].size):
            values[block] = stored[block] * scale + offset
        return values

    def times(self, rows: slice = slice(None)) -> np.ndarray:
        if self.rate is None:
            return read_dataset(self.group["timestamps"], rows)
        samples = np.arange(*rows.indices(len(self.data)))
        return self.group["starting_time"][()] + samples / self.rate

    def usual_rate(self) -> float | None:
        if self.rate is not None or len(self.group["timestamps"]) < 2:
            return self.rate
        steps = np.diff(self.times(slice(1000)))
        return float(1 / np.median(steps[steps > 0])) if (steps > 0).any() else None


def read(path: Path, reading: Reading) -> list[Variable]:
    with parsing():
        file = open_hdf5(path, reading)
        items = dict(walk(file, _is_leaf))
        groups = {place: item for place, item in items.items() if isinstance(item, h5py.Group)}
        units = {place: group for place, group in groups.items() if _is_units(group)}
        series = [_Series.of(place, group) for place, group in groups.items() if _is_series(group)]
        used = {*units, *(one.place for one in series), *(f"/intervals/{t}" for t in TIME_TABLES)}
        rest = [v for place, item in items.items() if place not in used for v in _rest(place, item)]
        if not units and not series and not any(variable.may_be_inputs for variable in rest):
            raise InputError("There is no units table or time series of NWB 2. Export it again.")
        counts = [one for one in series if one.place == NEUROTASK_COUNTS]
        if counts and "processing/indices" in file:
            return _neurotask(reading, counts[0], series)
        series = _with_steps_as_rates(reading, series, list(units.values()))
        return [
            *chain.from_iterable(map(_units, map(_path, units), units.values())),
            *chain.from_iterable(map(_variables, _series_names(series), series)),
            *(v for table in TIME_TABLES for v in _columns(file.get(f"intervals/{table}"), table)),
            *rest,
        ]


def _is_leaf(place: str, group: h5py.Group) -> bool:
    is_table = "colnames" in group.attrs or _is_units(group)
    return place in ("/general", "/specifications") or is_table or _has_clock(group)


def _rest(place: str, item: h5py.Group | h5py.Dataset | h5py.ExternalLink) -> Iterator[Variable]:
    """List what is neither the units, a series nor the trials, leaving the file's metadata out."""
    if place.split("/")[1] not in DATA_FOLDERS:
        return
    name = _path(place)
    if isinstance(item, h5py.Group) and _has_clock(item):
        links = (item.get(key, getlink=True) for key in item if item.get(key) is None)
        item = next((link for link in links if isinstance(link, h5py.ExternalLink)), item)
    if isinstance(item, h5py.ExternalLink):
        yield lost_link(name, item)
    elif isinstance(item, h5py.Dataset):
        yield Variable.unread(name, item.shape or (), "values with no clock")
    else:
        yield Variable.unread(name, (), "table" if "colnames" in item.attrs else "series of events")


def _has_clock(group: h5py.Group) -> bool:
    return any(group.get(key, getlink=True) for key in ("timestamps", "starting_time"))


def _is_units(group: h5py.Group) -> bool:
    return "spike_times" in group and "spike_times_index" in group


def _is_series(group: h5py.Group) -> bool:
    def holds(key: str) -> bool:  # and not as a link to a lost file
        return isinstance(group.get(key), h5py.Dataset)

    return holds("data") and (holds("timestamps") or holds("starting_time"))


def _path(place: str) -> str:
    """Drop the folders that every file has, such as "acquisition" and "processing"."""
    _, folder, *rest = place.split("/")
    return "/".join(rest[folder == "stimulus" :]) or folder


def _series_names(series: Sequence[_Series]) -> list[str]:
    """The processing module says little, so a name has it only to tell two series apart."""
    spellings = []
    for one in series:
        full, path = one.place.strip("/"), _path(one.place)
        spellings.append(
            (path.partition("/")[2] if full.startswith("processing/") else path, path, full)
        )
    uses = Counter(name for names in spellings for name in set(names))
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in spellings]


def _variables(name: str, series: _Series) -> Iterator[Variable]:
    rate_hz, is_neural = series.usual_rate(), "electrodes" in series.group
    is_even = is_neural or (rate_hz or 0) >= SLOWEST_STREAMED_HZ
    yield Variable(
        name,
        series.data.shape,
        kind_of(series.data.dtype),
        series.values,
        time_first=True,
        times=series.times,
        rate_hz=rate_hz,
        is_neural=is_neural,
        block=block_reader(series.data) if is_even else None,
        sampling=functools.cache(series.sampling) if is_even else None,
    )
    yield from _electrodes(name, series.group)


def _electrodes(name: str, owner: h5py.Group) -> Iterator[Variable]:
    """Name the electrode of each channel, or the first of each unit, by the table of electrodes."""
    region = owner.get("electrodes")
    if not isinstance(region, h5py.Dataset) or "table" not in region.attrs:
        return
    rows, table = read_dataset(region), region.file[region.attrs["table"]]
    if "electrodes_index" in owner:
        each = _ragged(owner, "electrodes")
        if not all(len(found) for found in each):
            return
        rows = np.array([found[0] for found in each], np.int64)
    ids = read_dataset(table["channel_name" if "channel_name" in table else "id"])
    yield Variable.of(f"{name}/electrodes", ids[rows])


def _with_steps_as_rates(
    reading: Reading, series: list[_Series], units: list[h5py.Group]
) -> list[_Series]:
    """Some files, FALCON's H1 among them, hold the step in seconds where the rate belongs.

    That is taken to be so only if the series then lasts as long as the spikes, within a tenth.
    """
    slow = [one for one in series if one.rate is not None and 0 < one.rate < 0.5]
    if not slow or not units:
        return series
    times = read_dataset(units[0]["spike_times"])
    duration = np.ptp(times) if times.size else 0
    mended = {
        one: replace(one, rate=float(f"{1 / one.rate:.6g}"))
        for one in slow
        if one.rate and abs(len(one.data) * one.rate - duration) < 0.1 * duration
    }
    for rate in {one.rate for one in mended}:
        reading.warn(
            f"A rate of {rate:g} is read as seconds per sample: only that fits the spikes."
        )
    return [mended.get(one, one) for one in series]


def _ragged(table: h5py.Group, column: str) -> list[np.ndarray]:
    """Split a column at the ends that its index lists, one for each row of the table."""
    check_spike_count(len(table[column]))
    values, ends = read_dataset(table[column]), read_dataset(table[f"{column}_index"])
    edges = np.r_[0, ends.astype(np.int64)]
    if len(ends) != len(table["id"]) or (np.diff(edges) < 0).any() or edges[-1] != len(values):
        raise ValueError(f"{column}_index does not fit {column}")
    return np.split(values, edges[1:-1])


def _units(name: str, table: h5py.Group) -> Iterator[Variable]:
    check_size(1, len(table["id"]))
    ids, trains = read_dataset(table["id"]), partial(_ragged, table, "spike_times")
    yield Variable(name, (len(ids),), VECTORS, trains, time_unit="s")
    yield Variable.of(f"{name}/id", ids)
    yield from _electrodes(name, table)
    if "obs_intervals" in table:

        def spans() -> list[np.ndarray]:
            return [one.reshape(-1, 2).astype(float) for one in _ragged(table, "obs_intervals")]

        yield Variable(f"{name}/obs_intervals", (len(ids),), INTERVALS, spans)
    yield from _columns(table, name)


def _columns(table: h5py.Group | None, name: str) -> Iterator[Variable]:
    """Yield a table's columns that hold one number or text for each row."""
    if table is None:
        return
    for key in map(spelled, table.attrs["colnames"]):
        if key in ("spike_times", "electrodes", "obs_intervals"):
            continue
        column = table[key]
        is_plain = isinstance(column, h5py.Dataset) and not h5py.check_ref_dtype(column.dtype)
        is_single = is_plain and column.shape == table["id"].shape and f"{key}_index" not in table
        if is_single and column.dtype.kind != "V":
            load = partial(read_dataset, column)
            yield Variable(f"{name}/{key}", column.shape, kind_of(column.dtype), load)
        else:
            yield Variable.unread(f"{name}/{key}", table["id"].shape, "rows of several values")


def _neurotask(reading: Reading, counts: _Series, series: list[_Series]) -> list[Variable]:
    """Read the layout in which every series has one entry for each row of one long table."""
    rows, counts_name = len(counts.data), NEUROTASK_COUNTS.rpartition("/")[2]

    @functools.lru_cache(maxsize=1)
    def block(one: _Series, start: int, stop: int) -> np.ndarray:
        check_size(stop - start, math.prod(one.data.shape[1:]))
        return one.values(slice(start, stop)).reshape(stop - start, -1)

    def values(one: _Series, position: int, start: int, stop: int) -> np.ndarray:
        return block(one, start, stop)[:, position]

    def clock(start: int, stop: int) -> np.ndarray:
        return counts.times(slice(start, stop))

    columns: list[tables.Column] = []
    for one in series:
        if one.data.shape[:1] == (rows,):
            name, width = one.place.rpartition("/")[2], math.prod(one.data.shape[1:])
            check_size(1, width)
            for position in range(width):
                title = f"{name}[{position}]" if width > 1 else name
                read = partial(values, one, position)
                columns.append(tables.Column(title, kind_of(one.data.dtype), read))
    if counts.rate is None:
        columns.append(tables.Column("time_s", "float64", clock))
    variables = [
        # The file does not name its neurons, so they are matched to a model's by position.
        replace(variable, columns=None) if variable.name == counts_name else variable
        for variable in tables.variables(reading, columns, rows)
    ]
    if counts.rate:
        variables.append(Variable.of(f"{counts_name}/bin_ms", np.array(1000 / counts.rate)))
    return variables
