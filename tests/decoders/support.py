"""Small recordings, and ways to run a model on them."""

import functools
from dataclasses import replace

import numpy as np

from implantc.recordings import from_arrays, synthetic_reaching
from implantc.recordings.scoring import lagged, score
from implantc.simulator.executors import FloatExecutor


@functools.cache
def reaching(bin_ms=50.0, seconds=120.0, channels=64):
    return synthetic_reaching(seconds=seconds, channels=channels, bin_ms=bin_ms)


def with_features(recording):
    """Band powers: each channel has its own large offset, and a scale from 1e-3 to 1e3."""
    scales = np.logspace(-3, 3, recording.channels)
    return replace(recording, inputs=np.float32((recording.inputs + 200.5) * scales))


def with_classes(recording):
    """The third of the circle towards which the hand moves, with no label while it rests."""
    x, y = recording.labels.T
    thirds = np.where(np.hypot(x, y) > 5, np.floor(1.5 * np.arctan2(y, x) / np.pi % 3), np.nan)
    names = ("up", "left", "down")
    return from_arrays(recording.inputs, thirds, bin_ms=recording.bin_ms, classes=names)


def decode(model, recording):
    return FloatExecutor(model.graph).decode(recording.inputs, recording.resets).outputs


def held_out_score(model, recording):
    test = recording.split().test
    labels = lagged(test.labels, model.lag_bins, test.resets)
    return score(decode(model, test), labels, classes=bool(model.classes))
