"""EDF and BDF files, through edfio."""

import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from implantc.recordings.raw.channels import (
    ELECTRODES,
    Channel,
    stream_variables,
    with_distinct_names,
)
from implantc.recordings.raw.maps import maps_in, released
from implantc.recordings.raw.sampling import Sampling
from implantc.recordings.reading import Reading, parsing
from implantc.recordings.variables import Variable
from implantc.support import limits

MAX_BDF_BYTES = 2_000_000_000  # edfio reads a BDF file whole, in six times its size


def read(path: Path, reading: Reading) -> list[Variable]:
    with parsing(), warnings.catch_warnings(record=True, action="always") as caught:
        file: Any
        if path.suffix.lower() == ".bdf":
            file = edfio.read_bdf(limits.small_file(path, MAX_BDF_BYTES), header_encoding="latin-1")
        else:
            file = edfio.read_edf(path, header_encoding="latin-1")
        loaders = [getattr(signal, "_lazy_loader", None) for signal in file.signals[:1]]
        maps = list(maps_in([loader.buffer for loader in loaders if loader]))
        onsets, variables = _onsets(file), list[Variable]()
        rates = sorted({signal.sampling_frequency for signal in file.signals}, reverse=True)
        for rate_hz in rates:
            signals = [signal for signal in file.signals if signal.sampling_frequency == rate_hz]
            lengths = np.full(len(onsets), signals[0].samples_per_data_record)
            variables += stream_variables(
                ELECTRODES if rate_hz == rates[0] else f"{ELECTRODES}_{rate_hz:g}Hz",
                [*map(_channel, signals)],
                partial(_rows, signals, maps),
                Sampling.of(rate_hz, lengths, onsets),
            )
    if any(
        "ncomplete" in str(each.message) or "header" in str(each.message) for each in caught or ()
    ):
        reading.warn("The file ends early, and is read up to its last whole record.")
    return with_distinct_names(variables)


def _onsets(file: Any) -> np.ndarray:
    """Each record's start. An EDF+ file that may have pauses writes it first in its annotations."""
    records = file.num_data_records
    if not file.reserved.endswith("+D"):
        return np.arange(records) * file.data_record_duration
    texts = file._timekeeping_signal.digital.reshape(records, -1)
    return np.array([float(re.split(b"[\x14\x15]", text.tobytes())[0]) for text in texts])


def _channel(signal: Any) -> Channel:
    gain = (signal.physical_max - signal.physical_min) / (signal.digital_max - signal.digital_min)
    offset = signal.physical_min - gain * signal.digital_min
    return Channel(signal.label, signal.physical_dimension, gain, offset)


def _rows(signals: list[Any], maps: Any, columns: list[int], start: int, stop: int) -> np.ndarray:
    start_s, stop_s = (row / signals[0].sampling_frequency for row in (start, stop))
    lines = np.array([signals[column].get_digital_slice(start_s, stop_s) for column in columns])
    return released(lines.T, maps)
