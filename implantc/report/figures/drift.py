"""Finds the channels whose statistics have moved away from the calibration data's."""

from itertools import pairwise

import numpy as np

from implantc.ir.quantized import Scaling
from implantc.recordings import Recording
from implantc.report.records import (
    Count,
    Omissible,
    Record,
)

# A channel has drifted if its rate, or a feature's spread, changed by this factor either way,
RATIO = 1.4
RATE_HZ = 2.0  # and a rate by this much, since the quietest channels come and go all day,
# or if a feature's mean moved by this many of its standard deviations,
SHIFT = 0.5
# and if that is more than this many standard errors, so that a short recording raises no alarm.
# The margin is wide, as the calibration's means have an error of their own.
STANDARD_ERRORS = 4.0
# Behaviour makes neighbouring bins alike, so the errors come from the scatter of long blocks.
BLOCKS = 16
# Up to a tenth of real channels wander within a day. From this share on, recalibration is advised.
ALARMING_SHARE = 0.15
CHUNK_BINS = 4096


class Drift(Record):
    unit: str
    drifted: list[Count]
    names: list[str]
    recalibrate: bool
    mean_before: list[float]
    mean_now: list[float]
    deviation_before: Omissible[list[float]] = None
    deviation_now: Omissible[list[float]] = None


def measure_drift(recording: Recording, calibration: Scaling, unused: list[int]) -> Drift:
    """`calibration` holds each channel's mean as `offset` and its deviation as `scale`."""
    edges = np.linspace(0, recording.bins, min(BLOCKS, recording.bins) + 1).astype(int)
    blocks = [recording.inputs[start:stop] for start, stop in pairwise(edges)]
    means = np.array([block.mean(axis=0, dtype=np.float64) for block in blocks])
    mean = np.average(means, axis=0, weights=np.diff(edges))
    before, spread_before = calibration.offset, calibration.scale
    error = np.maximum(means.std(axis=0) / len(blocks) ** 0.5, spread_before / recording.bins**0.5)
    moved = np.abs(mean - before)
    significant = moved > STANDARD_ERRORS * error
    if recording.is_continuous:
        variances = np.array([_variance(block, mean) for block in blocks])
        variance, variance_before = variances.mean(axis=0), spread_before**2
        variance_error = variances.std(axis=0) / len(blocks) ** 0.5
        variance_error = np.maximum(variance_error, variance_before * (2 / recording.bins) ** 0.5)
        rescaled = _differ(variance**0.5, spread_before) & (
            np.abs(variance - variance_before) > STANDARD_ERRORS * variance_error
        )
        drifted = rescaled | (significant & (moved > SHIFT * spread_before))
        deviations = spread_before.tolist(), (variance**0.5).tolist()
    else:
        drifted, deviations = significant & _differ(mean, before), (None, None)
        drifted &= moved * 1000 / recording.bin_ms > RATE_HZ
        before, mean = before * 1000 / recording.bin_ms, mean * 1000 / recording.bin_ms
    worst_first = np.argsort(-moved / np.maximum(spread_before, 1e-12), kind="stable")
    drifted[unused] = False
    channels = worst_first[drifted[worst_first]]
    names = recording.channel_names or range(recording.channels)
    return Drift(
        unit="" if recording.is_continuous else "Hz",
        drifted=channels.tolist(),
        names=[str(names[channel]) for channel in channels],
        recalibrate=len(channels) >= max(1, ALARMING_SHARE * (recording.channels - len(unused))),
        mean_before=before.tolist(),
        mean_now=mean.tolist(),
        deviation_before=deviations[0],
        deviation_now=deviations[1],
    )


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first > RATIO * second) | (second > RATIO * first)


def _variance(block: np.ndarray, mean: np.ndarray) -> np.ndarray:
    pieces = (
        block[start : start + CHUNK_BINS] - mean for start in range(0, len(block), CHUNK_BINS)
    )
    return np.sum([np.einsum("ij,ij->j", piece, piece) for piece in pieces], axis=0) / len(block)
