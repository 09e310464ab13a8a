"""Clocks, and the many ways in which spike times are stored."""

import h5py
import numpy as np
import pytest
from scipy import io

from implantc import inspect, load_recording
from tests.recordings.writers import cells, kilosort, nwb, refusal, sample, spike_trains

COUNTS, VELOCITY = sample()
TIMES = 3 + 0.02 * np.arange(400)
TRAINS = spike_trains(COUNTS, 3, 0.02)
OWNERS = np.repeat(np.arange(8), COUNTS.sum(0, int))
SAMPLES = np.rint(np.concatenate(TRAINS) * 30_000).astype(np.uint64)
FAST = np.repeat(VELOCITY, 10, axis=0)


@pytest.fixture
def mat(tmp_path):
    def write(**variables):
        io.savemat(tmp_path / "day.mat", variables)
        return tmp_path / "day.mat"

    return write


def assert_is_sample(recording, rows=slice(None)):
    np.testing.assert_array_equal(recording.inputs, COUNTS[rows])
    np.testing.assert_allclose(recording.labels, VELOCITY[rows], atol=1e-6)
    assert recording.bin_ms == 20 and not recording.resets.size


def test_a_time_vector_beats_a_sampling_rate(mat):
    for step, rate in ((0.02, 1000), (20, 1000), (20, 50), (1, 50)):
        assert load_recording(mat(spikes=COUNTS, t=np.arange(400) * step, fs=rate)).bin_ms == 20
    for other in ({"fs": 500}, {"dt": 0.001}):
        assert "--bin-ms 20" in refusal(mat(spikes=COUNTS, t=np.arange(400) * 20, **other))


def test_series_with_their_own_clocks_are_aligned_by_them(mat):
    neural, kin = (
        {"spikes": COUNTS[20:], "t": TIMES[20:]},
        {"vel": VELOCITY[:380], "t": TIMES[:380]},
    )
    assert_is_sample(load_recording(mat(neural=neural, kin=kin)), slice(20, 380))
    for ours, theirs in (
        ("t_neural", "t_kin"),
        ("spike_times", "velTimes"),
        ("t", "veltime"),
        ("tspk", "daq_time"),
    ):
        flat = {"spikes": COUNTS[20:], ours: TIMES[20:], "vel": VELOCITY[:380], theirs: TIMES[:380]}
        assert_is_sample(load_recording(mat(**flat)), slice(20, 380))
    in_ms = {"vel": FAST, "time_ms": 3000 + 2 * np.arange(4000)}
    assert_is_sample(load_recording(mat(neural=neural, kin=in_ms)), slice(20, None))
    by_rate = mat(neural={"spikes": COUNTS, "fs": 50}, kin={"vel": FAST, "fs": 500})
    assert_is_sample(load_recording(by_rate))
    assert "barely overlap" in refusal(mat(neural=neural, kin={"vel": VELOCITY, "t": TIMES + 99}))
    unclear = mat(spikes=COUNTS, t1=TIMES, vel=VELOCITY, t2=TIMES + 1)
    assert "could be t1, t2, which differ" in refusal(unclear, bin_ms=20)
    lost = mat(spikes=COUNTS, bin_ms=20, vel=FAST, vel_t=3 + np.arange(4000) / 500)
    assert "no time vector to line it up by" in refusal(lost)


@pytest.mark.parametrize("fault", [np.nan, 0, 1e9, TIMES[199]])
def test_a_few_bad_timestamps_cost_no_bin(mat, tmp_path, fault):
    times = TIMES.copy()
    times[200] = fault
    assert_is_sample(load_recording(mat(spikes=COUNTS, vel=VELOCITY, t=times)))
    series = {"behavior/vel": {"data": VELOCITY, "timestamps": times}}
    recording = load_recording(nwb(tmp_path / "day.nwb", TRAINS, series))
    np.testing.assert_array_equal(recording.inputs, COUNTS)
    np.testing.assert_array_equal(np.delete(recording.labels, 200, 0), np.delete(VELOCITY, 200, 0))


def test_a_bin_s_label_is_the_mean_of_its_known_samples(mat):
    holed = np.where(np.random.default_rng(0).random(FAST.shape) < 0.1, np.nan, FAST)
    path = mat(spikes=cells(TRAINS), vel=holed, t=3 + np.arange(4000) / 500)
    assert_is_sample(load_recording(path))


@pytest.mark.parametrize("starts", [np.arange(8) * 50, np.arange(8) * 50.0, np.arange(8) * 50 + 1])
def test_trial_starts_give_resets_where_the_behaviour_jumps(mat, starts):
    apart = VELOCITY.reshape(8, 50, 2)[::-1].reshape(400, 2)
    recording = load_recording(mat(spikes=COUNTS, vel=apart, trial_starts=starts, bin_ms=20))
    assert recording.resets.tolist() == list(range(50, 400, 50))
    assert_is_sample(load_recording(mat(spikes=COUNTS, vel=VELOCITY, trial_starts=starts, fs=50)))


def padded(filler):
    matrix = np.full((8, max(map(len, TRAINS)) + 3), filler, float)
    for row, train in zip(matrix, TRAINS, strict=True):
        row[: len(train)] = train
    return matrix


SHUFFLED = np.random.default_rng(0).permutation(len(OWNERS))
SPIKE_TIMES = {
    "a variable for each unit": {f"sig{i:03}a": train for i, train in enumerate(TRAINS)},
    "a struct for each unit": {f"unit{i}": {"times": train} for i, train in enumerate(TRAINS)},
    "padded with zeros": {"spike_times": padded(0)},
    "padded with NaN": {"spikes": padded(np.nan).T},
    "padded with -1": {"st": padded(-1)},
    "samples": {"spike_times": SAMPLES, "spike_clusters": OWNERS, "sample_rate": 3e4},
    "cells of samples": {"spikes": cells([np.rint(t * 4e4) for t in TRAINS]), "fs": 4e4},
    "milliseconds": {"spike_times_ms": cells([train * 1000 for train in TRAINS])},
    "two columns": {"spikes": np.c_[OWNERS, SAMPLES / 3e4]},
    "an unsorted list": {"spike_times": SAMPLES[SHUFFLED] / 3e4, "unit_ids": OWNERS[SHUFFLED]},
    "unsorted cells": {"spikes": cells([np.roll(train, 9) for train in TRAINS])},
}


@pytest.mark.parametrize("layout", SPIKE_TIMES)
def test_spike_times_are_found_however_they_are_stored(mat, layout):
    assert_is_sample(load_recording(mat(**SPIKE_TIMES[layout], vel=VELOCITY, t=TIMES)))


def test_behaviour_in_milliseconds_beside_spikes_in_samples(mat):
    assert_is_sample(load_recording(mat(**SPIKE_TIMES["samples"], vel=VELOCITY, t=TIMES * 1000)))


def test_one_unit_beside_its_behaviour(mat):
    recording = load_recording(mat(spiketimes=TRAINS[0], X=VELOCITY, t=TIMES))
    np.testing.assert_array_equal(recording.inputs, COUNTS[:, :1])


def test_times_that_start_again_in_each_trial_are_not_sorted_together(mat):
    path = mat(spikes=cells([(train - 3) % 0.5 for train in TRAINS]))
    assert "start again about 15 times" in refusal(path)
    path = mat(spike_times=SAMPLES % 3000 / 3e4, unit=OWNERS, trial=SAMPLES // 3000)
    assert "start again with each trial" in refusal(path)


def test_a_kilosort_folder_whose_parameters_are_never_run(tmp_path):
    folder = kilosort(tmp_path / "sorted", SAMPLES, OWNERS * 2)
    np.savez(tmp_path / "hand.npz", vel=VELOCITY, t=TIMES)
    with (folder / "params.py").open("a") as parameters:
        parameters.write(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    (folder / "cluster_group.tsv").write_text("cluster_id\tgroup\n2\tgood\n4\tnoise\n6\tgood\n")
    for path in (folder, folder / "spike_times.npy"):
        recording = load_recording(path, behavior_file=tmp_path / "hand.npz")
        assert_is_sample(recording)
        assert recording.from_spike_list and recording.channel_names[-1] == "14"
    assert load_recording(folder, spikes="units[group=good]").channel_names == ("2", "6")
    assert not (tmp_path / "ran").exists()
    (folder / "params.py").write_text("sample_rate = rate()\n")
    assert "--time-unit 30000Hz" in refusal(folder)
    assert load_recording(folder, time_unit="30kHz").inputs.sum() == COUNTS.sum()


@pytest.mark.parametrize("link", ["acquisition/vel", "acquisition/vel/data"])
def test_an_nwb_series_may_be_in_another_file(tmp_path, link):
    series = {"acquisition/vel": {"data": VELOCITY, "timestamps": TIMES}}
    other, path = nwb(tmp_path / "hand.nwb", (), series), nwb(tmp_path / "day.nwb", TRAINS, series)
    with h5py.File(path, "r+") as file:
        del file[link]
        file[link] = h5py.ExternalLink(other.name, link)
    assert_is_sample(load_recording(path))
    other.unlink()
    assert "missing file hand.nwb" in refusal(path)
    assert "not read" in inspect(path, behavior="none")["contents"]["vel"]


def test_rates_in_hz_are_counts_unless_they_are_smoothed_or_asked_for(mat):
    path = mat(spikeratedata=COUNTS * 50.0, vel=VELOCITY, timeframe=TIMES)
    assert_is_sample(load_recording(path))
    np.testing.assert_array_equal(load_recording(path, features=True).inputs, COUNTS * 50.0)
    rounded = load_recording(mat(rates=np.rint(COUNTS / 0.03), bin_ms=30))
    np.testing.assert_array_equal(rounded.inputs, COUNTS)
    assert load_recording(mat(firing_rates=COUNTS * 7 + 3, bin_ms=20)).is_continuous
    large = COUNTS * 37.0 + 30_000
    np.testing.assert_array_equal(load_recording(mat(power=large, bin_ms=20)).inputs, large)
