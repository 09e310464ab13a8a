"""The leaky average before a rule, over 2**bits bins: its length, number format and program."""

import math

import numpy as np

from implantc.ir.program_builder import ProgramBuilder
from implantc.recordings import Recording

USUAL_MS, MOST_BITS = 100, 10
# A label lasts for a lag if its agreement with itself over that lag, beyond chance, is at least
# LASTING of that over one bin. Labels whose agreement over one bin is under FLEETING do not last.
LASTING, FLEETING = 0.5, 0.2
STRETCHES = 32  # of 2**MOST_BITS bins, spread over the recording, that set the number format
LEVEL_BITS, PEAK_QUANTILE = 13, 0.995  # of an int16, for this quantile of a channel's level
ALIKE_BITS = 3  # channels share a format unless they are this much busier than the median one


def bits_for(recording: Recording, smooth_ms: float | None) -> int:
    """By default 100 ms, or less if the labels do not last that long."""
    bins = (USUAL_MS if smooth_ms is None else smooth_ms) / recording.bin_ms
    bits = min(round(math.log2(bins)), MOST_BITS) if bins >= 2 else 0
    if smooth_ms is None and bits:
        assert recording.labels is not None
        labels = recording.labels[:, 0]
        adjacent = _agreement(labels, 1)
        while bits and (adjacent < FLEETING or _agreement(labels, 2**bits) < LASTING * adjacent):
            bits -= 1
    return bits


def _agreement(labels: np.ndarray, lag: int) -> float:
    """Cohen's kappa between each known label and the first one known at least `lag` bins later."""
    rows = np.flatnonzero(~np.isnan(labels))
    known, later = labels[rows].astype(int), np.searchsorted(rows, rows + lag)
    paired = later < len(rows)
    chance = np.square(np.bincount(known) / len(known)).sum()
    if chance == 1 or not paired.any():
        return 0.0
    return float((np.mean(known[paired] == known[later[paired]]) - chance) / (1 - chance))


def sample_of(inputs: np.ndarray) -> np.ndarray:
    length = 2**MOST_BITS
    if len(inputs) <= STRETCHES * length:
        return inputs
    starts = np.linspace(0, len(inputs) - length, STRETCHES).astype(int)
    return np.concatenate([inputs[start : start + length] for start in starts])


def gains_for(sample: np.ndarray, largest: int, bits: int) -> np.ndarray:
    """The power of two that brings each channel's level to LEVEL_BITS.

    It is the level that has to fill them, since the leak's rounding swamps a small one. So neither
    an artefact nor one busy channel sets the others' format. No value is ever above `largest`.
    """
    padded = np.pad(np.abs(sample), ((0, -len(sample) % 2**bits), (0, 0)))
    sums = padded.reshape(-1, 2**bits, sample.shape[1]).sum(axis=1, dtype=np.int32)
    peaks = np.maximum(np.quantile(sums, PEAK_QUANTILE, axis=0, method="lower"), 1)
    room = LEVEL_BITS + bits - np.frexp(peaks)[1]
    shared = room[room >= np.median(room) - ALIKE_BITS].min()
    return 2.0 ** np.minimum(room, shared).clip(0, 30 - largest.bit_length())


def write(builder: ProgramBuilder, value: str, gains: np.ndarray, bits: int) -> str:
    """level += (gain value - level) / 2**bits, with a leak that ends at exactly zero."""
    bounds = builder.interval(value)
    low, high = (-(2**15) if bounds.low < 0 else 0), 2**15 - 1
    level = builder.register(np.zeros(bounds.size), low, high, "level")
    kept = builder.multiply(level, 2**bits - 1, "kept")
    scaled = builder.multiply(value, builder.operand(gains, "gains"), "scaled")
    total = builder.add(kept, scaled, "total")
    smoothed = builder.clip(builder.shift(total, bits, leak=low < 0), low, high, "smoothed")
    builder.store(level, smoothed)
    return smoothed
