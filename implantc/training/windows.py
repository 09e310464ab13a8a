"""Cuts labelled recordings into windows that never cross a reset."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from implantc.recordings import Recording
from implantc.recordings.scoring import lagged
from implantc.support.errors import InputError

# Inputs [windows, bins, channels] and targets [windows, bins, columns], NaN where not scored.
Batch = tuple[Tensor, Tensor]

VALUES_PER_PASS = 2_000_000  # bins times width that are evaluated at once
# A longer part is sampled evenly, down to this many bins or input values, but not below this time.
MOST_EVALUATED_BINS, MOST_EVALUATED_VALUES = 400_000, 12_000_000
LEAST_EVALUATED_MS = 180_000


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def targets_of(recording: Recording, lag_bins: int) -> np.ndarray:
    if recording.labels is None:
        raise InputError(
            f"{recording.name} has no behaviour to train on. Name its variable with --behavior."
        )
    return lagged(recording.labels, lag_bins, recording.resets)


class Windows:
    """Recordings laid end to end, with a reset between them.

    A window's first `warm_up` bins are not scored, unless it starts at a reset, where the decoder
    really does start cold. One that outlasts its segment repeats the last bin, unscored.
    """

    def __init__(
        self, recordings: Sequence[Recording], lag_bins: int, warm_up: int, width: int = 0
    ) -> None:
        self.bin_ms = recordings[0].bin_ms
        self.width = max(width, recordings[0].channels)  # values that each bin takes in memory
        self.inputs = _joined([recording.inputs for recording in recordings])
        self.targets = _joined([targets_of(recording, lag_bins) for recording in recordings])
        lengths = [stop - start for each in recordings for start, stop in each.segments()]
        self.edges = np.cumsum([0, *lengths])
        self.longest = max(lengths)
        self.warm_up = warm_up
        self.labelled = np.flatnonzero(~np.isnan(self.targets).all(axis=1))

    def length(self, scored: int) -> int:
        return min(self.warm_up + scored, self.longest)

    def draw(self, count: int, scored: int, warp: float = 0.0) -> Batch:
        """Place each window at random around a labelled bin, so that sparse labels waste none.

        With `warp`, each plays up to that share faster or slower, by skipping or repeating bins.
        """
        length = self.length(scored)
        anchors = self.labelled[torch.randint(len(self.labelled), (count,)).numpy()]
        first, stop = self._segments_of(anchors)
        starts = anchors - self.warm_up - torch.randint(scored, (count,)).numpy()
        paces = torch.empty(count, 1).uniform_(1 - warp, 1 + warp).numpy() if warp else 1
        return self._cut(np.maximum(np.minimum(starts, stop - length), first), length, paces)

    def cover(self, scored: int, most_bins: int | None = None) -> Iterator[Batch]:
        """Yield windows in which every bin is scored once, or an even sample of a long part."""
        starts = np.concatenate(
            [
                np.arange(first, max(stop - self.warm_up, first + 1), scored)
                for first, stop in zip(self.edges[:-1], self.edges[1:], strict=True)
            ]
        )
        lengths = np.minimum(self._segments_of(starts)[1] - starts, self.warm_up + scored)
        chosen = self._sample(starts, np.minimum(lengths, scored), most_bins or self._most_bins())
        count = max(1, VALUES_PER_PASS // (self.length(scored) * self.width))
        for together in np.split(chosen, range(count, len(chosen), count)):
            yield self._cut(starts[together], lengths[together].max())

    def _most_bins(self) -> int:
        affordable = min(MOST_EVALUATED_BINS, MOST_EVALUATED_VALUES // self.inputs.shape[1])
        return max(affordable, round(LEAST_EVALUATED_MS / self.bin_ms))

    def _sample(self, starts: np.ndarray, lengths: np.ndarray, most_bins: int) -> np.ndarray:
        """Every kth window, of those that have labels if any has."""
        chosen = np.arange(len(starts))
        if lengths.sum() > most_bins and len(self.labelled):
            before, after = np.searchsorted(
                self.labelled, [starts, starts + self.warm_up + lengths]
            )
            chosen = chosen[after > before]
        return chosen[:: -(-lengths[chosen].sum() // most_bins)]

    def _segments_of(self, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        following = np.searchsorted(self.edges, bins, side="right")
        return self.edges[following - 1], self.edges[following]

    def _cut(self, starts: np.ndarray, length: int, paces: np.ndarray | int = 1) -> Batch:
        first, stop = self._segments_of(starts)
        offsets = np.arange(length)
        bins = starts[:, None] + np.rint(paces * offsets).astype(np.int64)
        warming = (offsets < self.warm_up) & (starts != first)[:, None]
        unscored = warming | (bins >= stop[:, None])
        bins = np.minimum(bins, stop[:, None] - 1)
        targets = self.targets.take(bins, axis=0)
        targets[unscored] = np.nan
        inputs = self.inputs.take(bins, axis=0).astype(np.float32, copy=False)
        return torch.from_numpy(inputs), torch.from_numpy(targets)
