"""Blackrock, Intan, Open Ephys, SpikeGLX and BrainVision files, through neo's rawio."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from neo import rawio
from neo.rawio.brainvisionrawio import read_brainvsion_soup

from implantc.recordings.interpreting.trains import rows_by_owner
from implantc.recordings.raw.channels import (
    ELECTRODES,
    MICROVOLTS,
    Channel,
    stream_variables,
    with_distinct_names,
)
from implantc.recordings.raw.endings import NSX, header_of
from implantc.recordings.raw.maps import maps_in, released
from implantc.recordings.raw.sampling import LEAST_PAUSE_S, Sampling, joined_rows
from implantc.recordings.reading import Reading, damaged, parsing
from implantc.recordings.variables import INTERVALS, VECTORS, Variable
from implantc.support.blocks import row_blocks
from implantc.support.errors import InputError

# Blackrock's electrodes step by a quarter of a microvolt, and its analogue inputs by 153.
COARSEST_ELECTRODE_UV = 50
NOISE_UNIT = 255  # a .nev file's number for the snippets that sorting has thrown out
STAMPS_AT_ONCE = 1 << 16  # each touches a page of the file


def read(path: Path, reading: Reading) -> list[Variable]:
    header = header_of(path) or path
    logging.getLogger("neo").setLevel(logging.ERROR)
    with parsing(), warnings.catch_warnings(action="ignore"):
        try:
            variables = list(_BY_ENDING.get(header.suffix.lower(), _blackrock)(header, reading))
        except FileNotFoundError as error:
            raise InputError(
                f"A file that belongs with it is missing ({error}). Keep a recording's files "
                "together, under the names that the amplifier gave them."
            ) from error
    if header != path and path.is_dir() and header.suffix == ".meta":
        reading.note(f"Reading {header.stem} in that folder.")
    electrodes = [variable for variable in variables if variable.is_neural]
    if len(electrodes) == 1:  # then its stream's name says nothing, and differs between formats
        variables = [replace(v, name=ELECTRODES) if v.is_neural else v for v in variables]
    return with_distinct_names(variables)


def _streams(
    reader: Any, retimed: Callable[[Sampling, str], Sampling] | None = None
) -> Iterator[Variable]:
    """neo's blocks and segments, which are the times between pauses, are laid end to end.

    `retimed` corrects neo's sampling of a stream, given that and the name of its buffer.
    """
    blocks = range(reader.block_count())
    pieces = [
        (block, segment) for block in blocks for segment in range(reader.segment_count(block))
    ]
    maps, table = list(maps_in(vars(reader))), reader.header["signal_channels"]

    def rows(stream: int, edges: Any, columns: list[int], start: int, stop: int) -> np.ndarray:
        def piece(index: int, first: int, last: int) -> np.ndarray:
            chunk = reader.get_analogsignal_chunk(*pieces[index], first, last, stream, chosen)
            return released(chunk, maps)

        is_run = columns == list(range(columns[0], columns[-1] + 1))
        # A slice is the quicker, but neo cannot take one of a file with its channels in turn.
        is_sliced = is_run and not isinstance(reader, rawio.BrainVisionRawIO)
        chosen = slice(columns[0], columns[-1] + 1) if is_sliced else columns
        return joined_rows(edges, piece, start, stop)

    for stream, (name, identity, buffer) in enumerate(reader.header["signal_streams"]):
        lengths = [reader.get_signal_size(*piece, stream) for piece in pieces]
        starts = [reader.get_signal_t_start(*piece, stream) for piece in pieces]
        own = Sampling.of(reader.get_signal_sampling_rate(stream), lengths, starts)
        own = retimed(own, buffer) if retimed else own
        channels = [_channel(reader, row) for row in table[table["stream_id"] == identity]]
        read_rows = partial(rows, stream, np.r_[0, np.cumsum(lengths)])
        yield from stream_variables(str(name), channels, read_rows, own)


def _on_clock(reading: Reading, own: Sampling, clock: Sampling) -> Sampling:
    """Give a stream the times that are stored apart from it. A slower one shares their pauses."""
    if own.rate_hz != clock.rate_hz:
        return replace(clock, rate_hz=own.rate_hz, edges=clock.edges * own.rows // clock.rows)
    warning = "One of its files ends early. Only the samples that have a time are read."
    if own.rows != clock.rows and warning not in reading.warnings:
        reading.warn(warning)
    return clock.cut_to(own.rows)


def _channel(reader: Any, row: Any) -> Channel:
    name, unit, gain = str(row["name"]).strip() or str(row["id"]), str(row["units"]), row["gain"]
    is_coarse = gain * MICROVOLTS.get(unit.casefold(), 1) > COARSEST_ELECTRODE_UV
    is_sensor = is_coarse and isinstance(reader, rawio.BlackrockRawIO)
    return Channel(name, unit, float(gain), float(row["offset"]), is_sensor)


def _parsed(reader: Any) -> Any:
    reader.parse_header()
    return reader


class _Blackrock(rawio.BlackrockRawIO):
    """A file with a precision clock has a time on every sample, and neo reads them all at once."""

    @staticmethod
    def _create_mmap_view(*arguments: Any, **layout: Any) -> np.ndarray:
        view = rawio.BlackrockRawIO._create_mmap_view(*arguments, **layout)
        if view.ndim > 1:
            return view
        stamps, maps = np.empty(view.shape, view.dtype), list(maps_in(view))
        for rows in row_blocks(len(view), 1, STAMPS_AT_ONCE):
            stamps[rows] = released(view[rows], maps)
        return stamps


def _blackrock(path: Path, reading: Reading) -> Iterator[Variable]:
    """Read the named file's electrodes, and the analogue inputs of every .nsX with its name."""
    if path.suffix != path.suffix.lower():
        raise InputError(f"Rename it to end in {path.suffix.lower()}, as Blackrock writes it.")
    stem, sensors, observed = str(path.with_suffix("")), [], None
    for ending in (ending for ending in NSX if path.with_suffix(ending).is_file()):
        options = {"nsx_to_load": int(ending[-1]), "gap_tolerance_ms": 1000 * LEAST_PAUSE_S}
        for variable in _streams(_parsed(_Blackrock(stem, load_nev=False, **options))):
            observed = variable.sampling and variable.sampling()
            if not variable.is_neural:
                sensors.append(variable)
            elif ending == path.suffix:
                yield variable
    if path.suffix == ".nev":
        yield from _spikes(stem, reading, observed)
    yield from sensors


def _spikes(stem: str, reading: Reading, observed: Sampling | None) -> Iterator[Variable]:
    """An electrode's units are merged, since only the electrode is the same on another day."""
    reader = _parsed(rawio.BlackrockRawIO(stem, nsx_to_load=[]))
    packets, runs = reader.nev_data["Spikes"]
    kept = packets["unit_class_nb"] != NOISE_UNIT
    if not kept.any():
        raise InputError("The file holds no spikes. Give the .nsX file beside it.")
    kept &= runs == np.bincount(runs).argmax()
    if np.ptp(runs):
        reading.warn("The clock starts again, so only its longest run of spikes is read.")
    times = reader.rescale_spike_timestamp(packets["timestamp"][kept], "float64")
    rows = rows_by_owner("electrode", packets["packet_id"][kept])
    trains = [times[found] for found in rows.values()]
    yield Variable(
        "spikes", (len(rows),), VECTORS, lambda: trains, time_unit="s", omits_silent=True
    )
    yield Variable.of("spikes/electrodes", np.array(list(rows)))
    if observed is not None and len(observed.starts) > 1:
        spans = [np.column_stack([observed.starts, observed.stops])] * len(rows)
        yield Variable("spikes/obs_intervals", (len(rows),), INTERVALS, lambda: spans)


class _Intan(rawio.IntanRawIO):
    def _assert_timestamp_continuity(self) -> None:
        """neo would read every timestamp at once, and refuse a file with a pause."""

    def sampling(self) -> Sampling:
        stamps = self._raw_data["timestamp"]
        stamps = stamps[0] if isinstance(stamps, list) else stamps
        each, maps = stamps[:1].size, list(maps_in(stamps))
        rate_hz = self.header["signal_channels"]["sampling_rate"].max()

        def times(start: int, stop: int) -> np.ndarray:
            blocks = stamps[start // each : -(-stop // each)]
            parts = [
                released(blocks[rows], maps) for rows in row_blocks(len(blocks), each, 1 << 16)
            ]
            return np.concatenate(parts).ravel()[start % each :][: stop - start] / rate_hz

        return replace(Sampling.scanned("its samples", times, stamps.size), rate_hz=rate_hz)


def _intan(path: Path, reading: Reading) -> Iterator[Variable]:
    reader = _parsed(_Intan(path))
    clock = reader.sampling()
    return _streams(reader, lambda own, _: _on_clock(reading, own, clock))


def _open_ephys(path: Path, reading: Reading) -> Iterator[Variable]:
    """neo reads only the first sample's number, and the others show where samples were lost."""
    reader = _parsed(rawio.OpenEphysBinaryRawIO(path.resolve().parent))

    def retimed(own: Sampling, buffer: str) -> Sampling:
        folder = Path(reader.get_analogsignal_buffer_description(0, 0, buffer)["file_path"]).parent
        file = folder / "sample_numbers.npy"  # which was timestamps.npy before version 0.6
        numbers = np.load(file if file.is_file() else folder / "timestamps.npy", mmap_mode="r")
        count, maps = len(numbers), list(maps_in(numbers))
        if count < 2:
            return own

        def times(start: int, stop: int) -> np.ndarray:
            return released(numbers[start:stop], maps) / own.rate_hz

        if numbers[-1] - numbers[0] == count - 1:
            clock = Sampling.of(own.rate_hz, [count], own.starts)
        else:
            clock = replace(Sampling.scanned("its samples", times, count), rate_hz=own.rate_hz)
        return _on_clock(reading, own, clock)

    return _streams(reader, retimed)


def _brainvision(path: Path, reading: Reading) -> Iterator[Variable]:
    """neo takes the length from the file's size, which also says where each channel starts."""
    reader = _parsed(rawio.BrainVisionRawIO(path))
    header, rows = read_brainvsion_soup(path)["Common Infos"], reader.get_signal_size(0, 0, 0)
    stated = int(header.get("DataPoints") or 0)
    if stated and stated != rows and header["DataOrientation"] == "VECTORIZED":
        raise damaged(f"it holds {rows:,} samples of each channel, and its header says {stated:,}")
    if rows < stated:
        reading.warn("The file ends early, and is read up to its last sample.")
    return _streams(reader)


def _spikeglx(path: Path, reading: Reading) -> Iterator[Variable]:
    """neo reads a whole folder, so it gets one with only this file and its run's NI channels."""
    folder = Path(reading.open_files.enter_context(tempfile.TemporaryDirectory()))
    path = path.resolve()
    others = (place / f"{path.name.split('.')[0]}.nidq.meta" for place in path.parents[:2])
    for meta in {path, *[other for other in others if other.is_file()][:1]}:
        for file in (meta, meta.with_suffix(".bin")):
            (folder / file.name).symlink_to(file.resolve(strict=True))
    return _streams(_parsed(rawio.SpikeGLXRawIO(folder)))


_BY_ENDING = {
    ".rhd": _intan,
    ".rhs": _intan,
    ".meta": _spikeglx,
    ".vhdr": _brainvision,
    ".continuous": lambda path, _: _streams(_parsed(rawio.OpenEphysRawIO(path.parent))),
    ".oebin": _open_ephys,
}
