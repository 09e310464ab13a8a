"""The chosen columns of a file of raw samples, and how they become the firmware's int16."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from implantc.recordings.arrays import is_whole
from implantc.recordings.raw.sampling import Sampling, joined_rows
from implantc.recordings.read_as import ReadAs
from implantc.recordings.reading import Reading, Request
from implantc.recordings.variables import Variable
from implantc.support.errors import InputError
from implantc.support.phrases import listed

LOWEST, HIGHEST, MID_SCALE = -32_768, 32_767, 32_768
HIGHEST_UNSHIFTED = 30_000  # unsigned samples that come nearer to 2^15 are centred on it
USUAL_PEAK = 16_384  # floats are scaled so that their peak is between half of this and this
SAMPLE_VALUES = 4_000_000
WILD_CHANNEL = 16  # a peak of more than this many times the median channel's is left to clip
LEAST_DEVIATION = 1.0  # steps, below which rounding adds over 8 % to the usual channel's power
TAPS_PER_SAMPLE = 8  # of the low-pass before a lower rate, for each sample that it leaves
# A channel is clipped if it stays at its lowest or highest value for this much of the time.
CLIPPED_SHARE, FEWEST_CLIPPED = 0.001, 50
COARSEST_RANGE = 64  # in a range of fewer steps, samples at its ends are no sign of clipping

Rows = Callable[[int, int], np.ndarray]
Source = Callable[[Reading], list[Variable]]  # lists a file again, in any process


@dataclass(frozen=True)
class Plan:
    """What a front end asks of raw samples. Only a model's own has a rate and a width already."""

    source: Source
    kind: str
    bin_samples: Callable[[float, int], int]  # given the rate and the number of electrodes
    sample_hz: float | None = None
    width: int | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """The electrodes' places in one file, from which any process can read them again."""

    source: Source
    options: Request
    places: tuple[tuple[str, int], ...]  # each electrode's variable, and its position there
    rows: int

    def opened(self, files: ExitStack) -> Rows:
        held = {v.name: v for v in self.source(Reading(self.options, open_files=files))}
        parts = []
        for name, group in groupby(self.places, lambda place: place[0]):
            if name not in held or held[name].length != self.rows:
                raise InputError("The file has changed since it was read. Read it again.")
            positions = [position for _, position in group]
            is_run = positions == list(range(positions[0], positions[-1] + 1))
            parts.append(
                (held[name], slice(positions[0], positions[-1] + 1) if is_run else positions)
            )

        def rows(start: int, stop: int) -> np.ndarray:
            blocks = [variable.rows(start, stop)[:, chosen] for variable, chosen in parts]
            return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

        return rows


@dataclass(frozen=True, eq=False)
class Electrodes:
    files: tuple[Columns, ...]  # whose rows are laid end to end
    names: tuple[str, ...] | None
    sampling: Sampling
    factor: int  # the files' samples for each one of the firmware's

    @property
    def width(self) -> int:
        return len(self.files[0].places)

    @property
    def sample_hz(self) -> float:
        return self.sampling.rate_hz / self.factor

    @contextmanager
    def opened(self) -> Iterator[Rows]:
        """Yield a function that reads a range of rows as they are stored, with one file open."""
        edges = np.cumsum([0, *(file.rows for file in self.files)])

        @lru_cache(1)
        def reader(index: int) -> Rows:
            files.close()
            return self.files[index].opened(files)

        def rows(start: int, stop: int) -> np.ndarray:
            values = joined_rows(edges, lambda at, *ends: reader(at)(*ends), start, stop)
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                row, column = np.argwhere(~np.isfinite(values))[0]
                raise InputError(
                    f"Sample {start + row:,} of channel {self.name_of(column)} is "
                    f"{values[row, column]}. Fill it in, or cut the pause out and give every "
                    "sample its time."
                )
            return values

        with ExitStack() as files:
            yield rows

    @property
    def microvolts(self) -> float | None:
        return self.sampling.microvolts

    def sample(self, rows: Rows, pieces: Sequence[tuple[int, int]]) -> np.ndarray:
        """Enough of each piece to show the stored values' type and size."""
        most = max(SAMPLE_VALUES // self.width // len(pieces), 1)
        return np.vstack([rows(start, min(stop, start + most)) for start, stop in pieces])

    def name_of(self, column: int | np.integer) -> str:
        return self.names[column] if self.names else str(column)

    def slowed(self, rows: Rows, start: int, stop: int) -> np.ndarray:
        """What an amplifier that is `factor` times slower would give, after a causal low-pass."""
        if self.factor == 1:
            return rows(start, stop)
        from scipy.signal import firwin

        history = (TAPS_PER_SAMPLE - 1) * self.factor
        first = max(start - history, int(self.sampling.edges[self.sampling.stretch_of(start)]))
        values = rows(first, stop).astype(np.float32, order="C")
        if missing := history - (start - first):
            values = np.pad(values, ((missing, 0), (0, 0)), "edge")
        taps = firwin(TAPS_PER_SAMPLE * self.factor, 1 / self.factor).astype(np.float32)
        # Each group of `factor` samples, weighted by each part of the filter in turn.
        sums = taps.reshape(-1, self.factor) @ values.reshape(-1, self.factor, values.shape[1])
        count = (stop - start) // self.factor
        parts = [sums[age : age + count, age] for age in range(TAPS_PER_SAMPLE)]
        return _saturated(sum(parts[1:], parts[0]))


@dataclass(frozen=True)
class Conversion:
    """sample = (stored - zero) * scale, rounded and saturated. One scale serves all channels."""

    step: float  # the real size of a sample's step: in microvolts, if the file has a unit
    zero: int = 0
    scale: float | None = None  # None for whole numbers, which keep their size

    @classmethod
    def chosen_for(cls, stored: np.ndarray, microvolts: float | None) -> "Conversion":
        step, low, high = microvolts or 1.0, stored.min(), stored.max()
        if stored.dtype == np.int16 or (is_whole(stored) and LOWEST <= low < 0 and high <= HIGHEST):
            return cls(step)
        if is_whole(stored) and low >= 0 and high < 2 * MID_SCALE:
            return cls(step, MID_SCALE if high > HIGHEST_UNSHIFTED else 0)
        peaks = np.maximum(stored.max(axis=0).astype(float), -stored.min(axis=0).astype(float))
        peak = min(peaks.max(), WILD_CHANNEL * np.median(peaks[peaks > 0]))
        scale = 2.0 ** math.floor(math.log2(USUAL_PEAK / peak))
        deviations = stored[:, np.ptp(stored, axis=0) > 0].std(axis=0, dtype=float) * scale
        if deviations.size and np.median(deviations) < LEAST_DEVIATION:
            raise InputError(
                f"Its values reach {peak:.4g} but usually vary by only "
                f"{np.median(deviations) / scale:.3g}, which 16 bits would lose. Subtract each "
                "channel's offset, as the amplifier or your driver will have to."
            )
        return cls(step / scale, scale=scale)

    @classmethod
    def like(
        cls, first: ReadAs, step: float, stored: np.ndarray, microvolts: float | None
    ) -> "Conversion":
        """For a later file, whose samples have to be on the scale of the first one's."""
        own = cls.chosen_for(stored, microvolts)
        is_converted = stored.dtype == np.int16 and not microvolts
        if own.scale is None and (is_converted or not first.sample_scale):
            is_unsigned = stored.dtype != np.int16 and stored.min() >= 0
            return cls(own.step, own.zero or (first.sample_zero if is_unsigned else 0))
        scale = microvolts / step if microvolts else first.sample_scale or 1 / step
        ratio = (own.scale or USUAL_PEAK / max(np.abs(stored.astype(float)).max(), 1)) / scale
        if not 1 / 32 < ratio < 500 * (1 if first.sample_scale else 16):
            raise InputError(
                f"Its samples are far {'smaller' if ratio > 1 else 'larger'} than the model's, "
                f"whose step is {step:.4g}. Save them in the unit of the model's recording."
            )
        return cls(step, scale=scale)

    @property
    def summary(self) -> str:
        formula = f"times {self.scale:.9g}, rounded" if self.scale else f"less {self.zero:,}"
        return f"The firmware takes int16 samples: this file's values {formula}."

    def of(self, rows: Rows) -> Rows:
        return lambda start, stop: self(rows(start, stop))

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        if stored.dtype == np.int16 and not self.zero and not self.scale:
            return stored
        if stored.dtype == np.uint16 and self.zero == MID_SCALE:
            return (stored ^ np.uint16(MID_SCALE)).view(np.int16)
        return _saturated((stored - np.float64(self.zero)) * (self.scale or 1))


def _saturated(values: np.ndarray) -> np.ndarray:
    return np.rint(values, out=values).clip(LOWEST, HIGHEST, out=values).astype(np.int16)


class Extremes:
    """Watches the samples go by, for channels that are flat or clipped."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.ends = np.array([[HIGHEST] * width, [LOWEST] * width])  # each channel's least and most
        self.counts = np.zeros((2, width), np.int64)  # how often it has stayed at each

    def watched(self, samples: np.ndarray) -> np.ndarray:
        self.rows += len(samples)
        own = np.array([samples.min(axis=0), samples.max(axis=0)])
        ends = np.array([np.minimum(own[0], self.ends[0]), np.maximum(own[1], self.ends[1])])
        self.counts[ends != self.ends], self.ends = 0, ends
        self.counts[(own == ends) & (own[0] == own[1])] += len(samples)
        for side in np.flatnonzero(((own == ends) & (own[0] < own[1])).any(axis=1)):
            at_end = samples == ends[side].astype(np.int16)
            stays = np.flatnonzero(at_end[1:] & at_end[:-1] & (own[0] < own[1]))
            self.counts[side] += np.bincount(stays % len(own[0]), minlength=len(own[0]))
        return samples

    def warnings(self, electrodes: Electrodes) -> Iterator[str]:
        ranges, shares = self.ends[1] - self.ends[0], self.counts.sum(axis=0) / self.rows
        is_often = (shares > CLIPPED_SHARE) & (shares * self.rows > FEWEST_CLIPPED)
        if not ranges.any():
            raise InputError("Every channel is flat. Choose the electrodes with --spikes.")
        if (flat := np.flatnonzero(ranges == 0)).size:
            yield f"Channel {listed(map(electrodes.name_of, flat), 4)} is flat throughout."
        if (clipped := np.flatnonzero(is_often & (ranges > COARSEST_RANGE))).size:
            yield (
                f"Channel {listed(map(electrodes.name_of, clipped), 4)} is clipped, in up to "
                f"{shares[clipped].max():.1%} of its samples, and features are taken from what is "
                "left. Lower the amplifier's gain, or leave it out with --spikes."
            )
