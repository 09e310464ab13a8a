"""Standardisation of inputs and labels, kept inside the decoder so that firmware takes raw data."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from implantc.importers.from_torch.copies import numbers
from implantc.ir.graph import Floats
from implantc.ir.graph_builder import GraphBuilder
from implantc.recordings import Recording

# Added to the variance of counts, so that one spike of a nearly silent channel is no outlier.
COUNT_VARIANCE_FLOOR = 0.3
BLOCK_VALUES = 2_000_000


class InputScaling(nn.Module):
    """(x - mean) gain for each channel. It starts as the identity.

    A channel that never changed in training has gain 0: nothing has taught its weights, so they
    must not matter if it wakes up later.
    """

    mean: Tensor  # of one bin
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(channels))

    def estimate(self, recordings: Sequence[Recording], summed: int, scale_counts: bool) -> None:
        """Give sums of `summed` bins zero mean and about unit variance."""
        mean, variance = _moments(recordings, min(summed, max(1, recordings[-1].bins // 8)))
        live = variance > 0
        if recordings[0].is_continuous:
            gain = live / np.sqrt(np.where(live, variance, 1))
        elif scale_counts:
            gain = live / np.sqrt(variance + COUNT_VARIANCE_FLOOR)
        else:
            mean, gain = np.zeros_like(mean), live.astype(np.float64)
        self.mean.copy_(torch.from_numpy(mean))
        self.gain.copy_(torch.from_numpy(gain))

    def forward(self, inputs: Tensor, summed: int | Tensor = 1) -> Tensor:
        return (inputs - summed * self.mean).mul_(self.gain)

    def describe(self, builder: GraphBuilder, source: str, summed: int = 1) -> str:
        builder.layer = "input_scaling"
        if self.mean.any():
            source = builder.subtract(source, summed * numbers(self.mean), "centred")
        if (self.gain != 1).any():
            source = builder.multiply(source, numbers(self.gain), "scaled")
        return source

    def folded(self, weight: Tensor) -> tuple[Floats, Floats]:
        """The weight and bias that do to raw inputs what `weight` does to scaled ones."""
        raw_weight = numbers(weight) * numbers(self.gain)
        return raw_weight, -raw_weight @ numbers(self.mean)


def _moments(recordings: Sequence[Recording], summed: int) -> tuple[Floats, Floats]:
    """Each channel's mean in one bin, and its variance in sums of `summed` bins."""
    # Measured from the first bin, a constant channel has no variance whatever its offset.
    origin = recordings[0].inputs[0].astype(np.float64)
    count, total, squares = 0, np.zeros_like(origin), np.zeros_like(origin)
    rows = summed * max(1, BLOCK_VALUES // (summed * len(origin)))
    for recording in recordings:
        whole = recording.inputs[: recording.bins // summed * summed]
        for start in range(0, len(whole), rows):
            sums = (whole[start : start + rows] - origin).reshape(-1, summed, len(origin)).sum(1)
            count += len(sums)
            total += sums.sum(axis=0)
            squares += np.square(sums).sum(axis=0)
    return origin + total / count / summed, squares / count - np.square(total / count)


class OutputScaling(nn.Module):
    """y deviation + mean, from standard scores to the labels' units. It starts as the identity."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("deviation", torch.ones(outputs))

    def estimate(self, recordings: Sequence[Recording]) -> None:
        if recordings[0].classes:
            return
        known = [recording.labels for recording in recordings if recording.labels is not None]
        labels = np.ma.masked_invalid(np.concatenate(known, dtype=np.float64))
        self.mean.copy_(torch.from_numpy(labels.mean(axis=0).filled(0)))
        self.deviation.copy_(torch.from_numpy(labels.std(axis=0).filled(0)))

    def forward(self, scores: Tensor) -> Tensor:
        return scores * self.deviation + self.mean

    def describe(self, builder: GraphBuilder, source: str) -> str:
        builder.layer = "output_scaling"
        if (self.deviation != 1).any():
            source = builder.multiply(source, numbers(self.deviation), "scaled")
        return builder.add(source, numbers(self.mean), "output") if self.mean.any() else source
