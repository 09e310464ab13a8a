"""A real recording, written by each format's own library, reads back identical."""

from itertools import pairwise

import numpy as np
import pytest

from implantc.recordings import load_recording
from tests.needs import shared
from tests.recordings.writers import neurotask_nwb, nwb, spike_trains, table

START = 4644.642


def write_everywhere(recording, folder):
    """Return the recording's path in each format."""
    counts, velocity, bin_s = recording.inputs, recording.labels, recording.bin_ms / 1000
    trial = np.searchsorted(recording.trial_starts, np.arange(recording.bins), side="right")
    times = START + bin_s * np.arange(recording.bins + 1)
    frame = table(counts, velocity, datasetID=1, animal=1, session=1, trial_id=trial)
    edges = times[[*recording.trial_starts, -1]]
    trials = [{"start_time": a, "stop_time": b} for a, b in pairwise(edges)]
    series = {"behavior/hand_vel": {"data": velocity, "timestamps": times[:-1]}}
    names = ("units.nwb", "binned.nwb", "1_10_Makin_RT.parquet", "table.csv", "arrays.npz")
    paths = [folder / name for name in names]
    nwb(paths[0], spike_trains(counts, START, bin_s, place=0), series, trials=trials)
    neurotask_nwb(paths[1], frame, rate=1 / bin_s)
    frame.to_parquet(paths[2])
    frame.assign(time=times[:-1]).to_csv(paths[3], index=False)
    np.savez(paths[4], spikes=counts, vel=velocity, trial=trial, bin_ms=recording.bin_ms)
    return paths


@pytest.fixture(scope="module")
def indy():
    return load_recording(shared("data/recordings/indy_20160927_04.mat"), behavior="stateXt")


def test_indy_reads_back_identical_from_every_format_with_no_options(indy, tmp_path):
    for path in write_everywhere(indy, tmp_path):
        recording = load_recording(path)
        np.testing.assert_array_equal(recording.inputs, indy.inputs, path.name)
        np.testing.assert_array_equal(recording.labels, indy.labels, path.name)
        np.testing.assert_array_equal(recording.trial_starts, indy.trial_starts, path.name)
        assert recording.digest == indy.digest, path.name
