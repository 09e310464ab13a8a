"""Real and synthetic samples for the front ends' tests."""

import numpy as np
from scipy import io
from scipy.io import wavfile

from tests.needs import shared

N1_FILES = ("0052503c", "0ab237b7", "ff970660")


def n1():
    rates, columns = zip(
        *(wavfile.read(shared(f"data/raw/n1_{name}.wav")) for name in N1_FILES), strict=True
    )
    length = min(map(len, columns))
    return np.stack([each[:length] for each in columns], axis=1), rates[0]


def locust():
    return np.fromfile(shared("data/raw/locust_trial_01.raw"), "<i2").reshape(-1, 4), 15_000


def emg():
    return io.loadmat(shared("data/emg/Session1Train-1.mat"))["raw"][:, :64].astype(np.int16), 1000


def ecog():
    (path,) = shared("data/ecog").glob("*.eeg")
    volts = np.fromfile(path, "<f4").reshape(-1, 10)[:, :9]
    return np.round(volts * (8000 / np.abs(volts).max())).astype(np.int16), 1000


def spiky(rows, channels, seed=0, noise=20.0, offset=300):
    """White noise on offsets, with spikes of six to ten times its size."""
    random = np.random.default_rng(seed)
    signal = random.normal(0, noise, (rows + 8, channels))
    times = random.random((rows, channels)) < 0.004
    for lag, share in enumerate((0.3, 0.8, 1.0, 0.6, -0.2, -0.4, -0.2)):
        signal[lag : lag + rows] -= times * share * noise * random.uniform(6, 10, channels)
    signal += random.integers(-offset, offset + 1, channels)
    return signal[:rows].round().clip(-32768, 32767).astype(np.int16)
