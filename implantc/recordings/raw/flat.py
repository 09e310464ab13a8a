"""Arrays whose bytes lie in order in a file: bare int16 samples, .wav, and other formats' parts."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from implantc.recordings.raw.channels import sampled_variable
from implantc.recordings.raw.sampling import Sampling
from implantc.recordings.reading import AmbiguityError, Reading, parsing
from implantc.recordings.variables import Variable
from implantc.support.errors import InputError

# Gives a stream, told whether reads will jump back and forth, which a packed one does slowly.
Streams = Callable[[bool], IO[bytes]]


@dataclass(frozen=True)
class FlatArray:
    """It is read and not mapped, since the pages of a map stay in a process's memory."""

    stream: Streams
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    is_column_major: bool = False

    def block(self, axis: int, start: int, stop: int) -> np.ndarray:
        if self.is_column_major:
            rows_first = replace(self, shape=self.shape[::-1], is_column_major=False)
            return rows_first.block(len(self.shape) - 1 - axis, start, stop).T
        before, length, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        lines = np.empty((math.prod(before), (stop - start) * math.prod(after)), self.dtype)
        stream, row_bytes = self.stream(len(lines) > 1), math.prod(after) * self.dtype.itemsize
        for index, line in enumerate(lines):
            stream.seek(self.offset + (index * length + start) * row_bytes)
            if stream.readinto(line.view(np.uint8)) < line.nbytes:  # type: ignore[attr-defined]
                raise EOFError("it ends inside an array")
        native = lines.astype(self.dtype.newbyteorder("="), copy=False)
        return native.reshape(*before, stop - start, *after)


def unpacked(reading: Reading, pieces: Iterable[bytes]) -> IO[bytes]:
    """Write bytes to a file that lasts as long as the reading, in which seeking is quick."""
    try:
        copy = reading.open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(pieces)
        copy.flush()
    except OSError as error:
        raise InputError(
            f"Cannot unpack its samples into {tempfile.gettempdir()}: {error.strerror}. Free some "
            "space, set TMPDIR, or save the file uncompressed."
        ) from error
    return copy


def read(path: Path, reading: Reading) -> list[Variable]:
    with parsing():
        stream = reading.open_files.enter_context(path.open("rb"))
        if path.suffix.lower() == ".wav":
            return _wav(path, stream)
    width = reading.options.raw_channels or reading.remembered.raw_channels
    if not width:
        raise AmbiguityError(
            "A file of bare int16 samples does not say how they are laid out. Pass --raw-channels "
            "and --sample-hz with a --front-end, or put the amplifier's header file beside it."
        )
    rows, spare = divmod(path.stat().st_size, 2 * width)
    if spare:
        raise InputError(f"Its size is no multiple of {width} int16 samples. Check --raw-channels.")
    reading.remember(raw_channels=width)
    array = FlatArray(lambda _: stream, 0, np.dtype("<i2"), (rows, width))
    load = partial(array.block, 0, 0, rows)
    return [Variable("raw", array.shape, "int16", load, time_first=True, block=array.block)]


def _wav(path: Path, stream: IO[bytes]) -> list[Variable]:
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore"):  # about chunks of metadata
        rate_hz, mapped = wavfile.read(path, mmap=True)
    shape = (len(mapped), math.prod(mapped.shape[1:]))
    array = FlatArray(lambda _: stream, mapped.offset, mapped.dtype, shape)
    sampling = Sampling.of(rate_hz, shape[:1])
    return [sampled_variable("raw", shape[1], partial(array.block, 0), sampling, is_neural=True)]
