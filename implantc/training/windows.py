"""Cuts labelled recordings into windows that never cross a reset."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from implantc.errors import InputError
from implantc.recordings import Recording
from implantc.scoring import lagged

# Inputs [windows, bins, channels] and targets [windows, bins, columns], NaN where not scored.
Batch = tuple[Tensor, Tensor]

VALUES_PER_PASS = 2_000_000  # input values that are evaluated at once
MAX_EVALUATED_BINS = 400_000  # a longer part is sampled evenly: 27 minutes of 4 ms bins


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

    def __init__(self, recordings: Sequence[Recording], lag_bins: int, warm_up: int) -> None:
        self.inputs = _joined([recording.inputs for recording in recordings])
        self.targets = _joined([targets_of(recording, lag_bins) for recording in recordings])
        lengths = [stop - start for each in recordings for start, stop in each.segments()]
        self.edges = np.cumsum([0, *lengths])
        self.longest = max(lengths)
        self.warm_up = warm_up
        self.labelled = np.flatnonzero(~np.isnan(self.targets).all(axis=1))

    def draw(self, count: int, scored: int, warp: float = 0.0) -> Batch:
        """Place each window at random around a labelled bin, so that sparse labels waste none.

        With `warp`, each plays up to that share faster or slower, by skipping or repeating bins.
        """
        length = min(self.warm_up + scored, self.longest)
        anchors = self.labelled[torch.randint(len(self.labelled), (count,)).numpy()]
        first, stop = self._segments_of(anchors)
        starts = anchors - self.warm_up - torch.randint(scored, (count,)).numpy()
        paces = torch.empty(count, 1).uniform_(1 - warp, 1 + warp).numpy() if warp else 1
        return self._cut(np.maximum(np.minimum(starts, stop - length), first), length, paces)

    def cover(self, scored: int, most_bins: int = MAX_EVALUATED_BINS) -> Iterator[Batch]:
        """Yield windows in which every bin is scored once."""
        length = min(self.warm_up + scored, self.longest)
        starts = np.concatenate(
            [
                np.arange(first, max(stop - self.warm_up, first + 1), scored)
                for first, stop in zip(self.edges[:-1], self.edges[1:], strict=True)
            ]
        )
        starts = starts[:: -(-len(self.inputs) // most_bins)]
        count = max(1, VALUES_PER_PASS // (length * self.inputs.shape[1]))
        for index in range(0, len(starts), count):
            yield self._cut(starts[index : index + count], length)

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
