"""The bins that trained or calibrated a model, and how they are recognised in any recording.

Each step from one bin to the next is reduced to a byte, from how many channels rose and how many
fell. That does not depend on labels, file format, units, the order of the channels or silent ones.
A run of steps is recognised if the same bytes were seen, and chance cannot explain that.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from implantc.recordings.recording import Recording
from implantc.support.blocks import row_blocks

# A run must hold this much information, so it is a dozen busy bins or many sparse ones. Between
# two recordings of a million bins, chance then gives a match less than once in a million times.
RUN_BITS = 64
PARTS_OF_A_BIT = 1024  # information is summed in integers, so equal runs end at equal places
PRIOR_STEPS = 16  # what follows a byte seen less often than this is judged mostly by all bytes
# Rounding in a text file alters a step here and there. Runs this close, and in step, are joined.
LONGEST_GAP = 256
BASE = 0x9E3779B97F4A7C15  # of the polynomial hash. It is odd, so it has an inverse modulo 2^64


@dataclass(frozen=True, eq=False)
class Stretch:
    """Adjacent bins of one recording."""

    steps: NDArray[np.uint8]
    opens_bins: int = 0  # the length of the recording that a model was trained on the start of


@dataclass(frozen=True, eq=False)
class Seen:
    stretches: tuple[Stretch, ...] = ()
    # Format 1 kept no more than a whole recording's digest, and how many of its first bins it saw.
    digests: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, *parts: Recording) -> "Seen":
        """All the bins of parts that follow each other."""
        pieces = [_steps(parts[0].inputs)]
        for before, part in pairwise(parts):
            pieces += [
                _steps(np.vstack([before.inputs[-1:], part.inputs[:1]])),
                _steps(part.inputs),
            ]
        return cls((Stretch(np.concatenate(pieces)),))

    @classmethod
    def start_of(cls, recording: Recording, bins: int) -> "Seen":
        """The first bins of a recording, which `first_bins` will know again."""
        return cls((Stretch(_steps(recording.inputs[:bins]), recording.bins),))

    @staticmethod
    def from_version_1(digests: Any) -> dict[str, Any]:
        return {"type": "Seen", "digests": digests}

    def __or__(self, other: "Seen") -> "Seen":
        new = [each for each in other.stretches if not any(_has(s, each) for s in self.stretches)]
        digests = {key: max(bins, self.digests.get(key, 0)) for key, bins in other.digests.items()}
        return Seen((*self.stretches, *new), self.digests | digests)

    def first_bins(self, recording: Recording) -> int:
        """If this is a whole recording that was trained on, how many of its bins were. Else 0."""
        counts = [self._by_digest(recording)]
        for each in self.stretches:
            bins = len(each.steps) + 1
            if each.opens_bins == recording.bins and np.array_equal(
                each.steps, _steps(recording.inputs[:bins])
            ):
                counts.append(bins)
        return max(counts)

    def among(self, recording: Recording, as_read: Recording | None = None) -> NDArray[np.bool_]:
        """For each bin, whether it was seen. `as_read` is the recording before it was matched."""
        found = np.arange(recording.bins) < self._by_digest(as_read or recording)
        if not self.stretches:
            return found
        steps = _steps(recording.inputs)
        for seen in (each.steps.ravel() for each in self.stretches):
            if len(steps) and len(seen) and (shared := _shared(seen, steps)).any():
                # A run ends with its last informative step, so silence is reached from both sides.
                found |= shared | _shared(seen[::-1], steps[::-1])[::-1]
        return found

    def _by_digest(self, recording: Recording) -> int:
        return self.digests.get(recording.digest, 0) if self.digests else 0


def _has(whole: Stretch, part: Stretch) -> bool:
    alike = part.opens_bins in (0, whole.opens_bins)
    return alike and np.array_equal(whole.steps[: len(part.steps)], part.steps)


def _steps(inputs: np.ndarray) -> NDArray[np.uint8]:
    before, after = inputs[:-1], inputs[1:]
    steps = np.empty(len(after), np.uint8)
    for rows in row_blocks(len(after), inputs.shape[1]):
        rose = (after[rows] > before[rows]).sum(axis=1, dtype=np.uint8)  # modulo 256
        fell = (after[rows] < before[rows]).sum(axis=1, dtype=np.uint8)
        steps[rows] = rose + np.uint8(16) * fell
    return steps


def _information(steps: np.ndarray) -> np.ndarray:
    """[256, 256]: -log2 of the chance that one byte follows another, with itself left out."""
    pairs = np.bincount(steps[:-1].astype(np.uint16) << 8 | steps[1:], minlength=1 << 16)
    pairs = pairs.reshape(256, 256)
    overall = (pairs.sum(axis=0) + 1 / 256) / len(steps)
    others = np.maximum(pairs.sum(axis=1, keepdims=True) - 1, 0)
    chance = (np.maximum(pairs - 1, 0) + PRIOR_STEPS * overall) / (others + PRIOR_STEPS)
    return (-np.log2(chance) * PARTS_OF_A_BIT).clip(0, 8 * PARTS_OF_A_BIT).astype(np.int64)


def _runs(steps: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The end and the hash of the shortest run of RUN_BITS from each step that starts one."""
    total = np.r_[0, information[steps[:-1], steps[1:]].cumsum()]
    stops = np.searchsorted(total, total + RUN_BITS * PARTS_OF_A_BIT) + 1
    stops = stops[stops <= len(steps)]
    # hash = the sum over the run of (byte + 1) BASE^(its place in the run), modulo 2^64
    powers = np.full(len(steps), BASE, np.uint64).cumprod()
    inverses = np.full(len(stops), pow(BASE, -1, 1 << 64), np.uint64).cumprod()
    sums = np.zeros(len(steps) + 1, np.uint64)
    np.cumsum((steps + np.uint64(1)) * powers, out=sums[1:])
    return stops, (sums[stops] - sums[: len(stops)]) * inverses


def _shared(seen: np.ndarray, steps: np.ndarray) -> NDArray[np.bool_]:
    """For each bin around `steps`, whether it lies in a run that `seen` has too."""
    information = _information(seen)
    known, (stops, hashes) = _runs(seen, information)[1], _runs(steps, information)
    edges = np.zeros(len(steps) + 2, np.int64)
    if len(known):
        order = np.argsort(known)
        places = order[np.searchsorted(known[order], hashes).clip(max=len(known) - 1)]
        starts = np.flatnonzero(known[places] == hashes)
        stops, offsets = stops[starts], places[starts] - starts
        joined = (np.diff(offsets) == 0) & (starts[1:] - stops[:-1] <= LONGEST_GAP)
        stops[:-1][joined] = stops[1:][joined]
        np.add.at(edges, starts, 1)
        np.add.at(edges, stops + 1, -1)  # n steps lie between n + 1 bins
    return edges.cumsum()[:-1] > 0
