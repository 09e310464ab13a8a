"""Every format gives the features of its samples, and the behaviour beside them."""

import re
import tracemalloc
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import io
from scipy.io import wavfile

from implantc import load_recording
from implantc.extraction import features
from implantc.recordings.formats import mat
from implantc.support.errors import InputError
from tests import needs
from tests.raw import writers
from tests.raw.support import assert_holds, bin_means, read, refusal
from tests.raw.writers import BIN, RATE, sample
from tests.recordings.writers import matlab_73


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a small file is read in many blocks, as a large one is."""
    monkeypatch.setattr(features, "BLOCK_VALUES", 7_000)
    monkeypatch.setattr(mat, "SMALL_VARIABLE_BYTES", 1_000)


AMPLIFIERS = {
    "a.ns4": (writers.blackrock, "load", "elec1"),
    "clock.ns4": (partial(writers.blackrock, precision_clock=True), "load", "elec1"),
    "a.rhd": (writers.intan, "ANALOG-IN-00", "A-000"),
    "info.rhd": (writers.intan, "ANALOG-IN-00", "A-000"),
    "session": (writers.open_ephys, None, "CH1"),
    "legacy": (writers.legacy_open_ephys, None, "CH1"),
    "a.vhdr": (writers.brainvision, None, "E0"),
    "turned.vhdr": (partial(writers.brainvision, orientation="VECTORIZED"), None, "E0"),
    "a.edf": (writers.edf, None, "E0"),
}


@pytest.mark.parametrize("name", AMPLIFIERS)
def test_an_amplifiers_file(tmp_path, name):
    write, behavior, first = AMPLIFIERS[name]
    samples, force = sample(bins=128)
    path, gain, offset = write(tmp_path / name, samples, force)
    recording = read(path, behavior=behavior)
    assert_holds(recording, samples)
    assert recording.channel_names[0] == first
    assert np.allclose(recording.labels, bin_means(force) * gain + offset, atol=0.05 * gain)
    with pytest.raises(InputError, match=r"10,000 S/s.*--front-end"):
        load_recording(path)


def _hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            packing = {"chunks": (3000, 2), "compression": "gzip"} if name == "raw" else {}
            file.create_dataset(name, data=values, **packing)


ARRAYS = {
    "a.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "turned.npz": lambda path, raw, **rest: np.savez_compressed(path, raw=raw.T.copy(), **rest),
    "columns.npz": lambda path, raw, **rest: np.savez(path, raw=np.asfortranarray(raw), **rest),
    "swapped.npz": lambda path, raw, **rest: np.savez(path, raw=raw.astype(">i2"), **rest),
    "a.mat": lambda path, **arrays: io.savemat(path, arrays),
    "packed.mat": lambda path, **arrays: io.savemat(path, arrays, do_compression=True),
    "double.mat": lambda path, raw, **rest: io.savemat(path, {"signal": raw.T * 1.0, **rest}),
    "struct.mat": lambda path, **arrays: io.savemat(path, {"data": arrays}),
    "new.mat": lambda path, **arrays: matlab_73(path, arrays, "gzip"),
    "a.h5": _hdf5,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_a_file_of_arrays(tmp_path, name):
    samples, force = sample()
    ARRAYS[name](tmp_path / name, raw=samples, fs=np.array(RATE), force=force)
    recording = read(tmp_path / name)
    assert_holds(recording, samples)
    assert np.allclose(recording.labels, bin_means(force))
    if name != "double.mat":
        with pytest.raises(InputError, match=r"raw samples.*--front-end"):
            load_recording(tmp_path / name, bin_ms=20)


def test_a_damaged_npz_fails_its_checksum(tmp_path):
    samples, force = sample()
    np.savez(path := tmp_path / "a.npz", raw=samples, fs=RATE, force=force)
    read(path)
    with path.open("r+b") as file:
        file.seek(samples.nbytes // 2)
        file.write(bytes(300))
    assert "Bad CRC" in refusal(path)


@pytest.mark.parametrize("name", ["info.rhd", "session", "a.vhdr", "turned.vhdr"])
def test_samples_that_end_early_keep_their_times(tmp_path, name):
    write, behavior, _ = AMPLIFIERS[name]
    samples, force = sample()
    path, gain, offset = write(tmp_path / name, samples, force)
    file = max(filter(Path.is_file, tmp_path.rglob("*")), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    if name == "turned.vhdr":  # every channel but the first would start in the wrong place
        assert "its header says 12,800" in refusal(path)
        return
    recording = read(path, behavior=behavior)
    assert_holds(recording, samples[: 32 * BIN])
    assert np.allclose(recording.labels, bin_means(force)[:32] * gain + offset, atol=0.05 * gain)
    assert any("ends early" in note for note in recording.notes)


def test_samples_that_open_ephys_lost_are_a_pause(tmp_path):
    samples, force = sample()
    path, _, _ = writers.open_ephys(tmp_path / "session", samples, force)
    numbers = np.arange(len(samples)) + np.repeat([0, RATE // 2], len(samples) // 2)
    np.save(next(path.rglob("sample_numbers.npy")), numbers)
    times = np.arange(numbers[-1] + 1) / RATE
    np.savez(tmp_path / "hand.npz", t=times, position=2 * times)
    recording = read(path, behavior_file=tmp_path / "hand.npz")
    assert_holds(recording, samples, stretches=2)
    assert np.allclose(recording.labels, bin_means(2 * numbers / RATE), atol=1e-3)


def test_an_offset_that_leaves_no_bits_for_the_signal_is_refused(tmp_path):
    samples, force = sample()
    np.savez(tmp_path / "a.npz", raw=samples + 1e7, fs=RATE, force=force)
    assert "Subtract each channel's offset" in refusal(tmp_path / "a.npz")


def test_files_of_nothing_but_samples(tmp_path):
    samples, _ = sample()
    np.save(tmp_path / "a.npy", samples)
    wavfile.write(tmp_path / "a.wav", RATE, samples)
    samples.tofile(tmp_path / "a.dat")
    assert_holds(read(tmp_path / "a.npy", sample_hz=RATE), samples)
    assert_holds(read(tmp_path / "a.wav"), samples)
    assert_holds(read(tmp_path / "a.dat", sample_hz=RATE, raw_channels=5), samples)
    assert "Pass --sample-hz" in refusal(tmp_path / "a.npy")
    assert "--raw-channels" in refusal(tmp_path / "a.dat", sample_hz=RATE)
    assert "no multiple of 7" in refusal(tmp_path / "a.dat", sample_hz=RATE, raw_channels=7)


@pytest.mark.parametrize("paused", [False, True])
def test_nwb(tmp_path, paused):
    import pynwb

    from tests.recordings.writers import _electrodes

    samples, force = sample()
    times = 3 + np.arange(len(samples)) / RATE + paused * (np.arange(len(samples)) >= 32 * BIN)
    clock = {"timestamps": times} if paused else {"rate": float(RATE), "starting_time": 3.0}
    file = pynwb.NWBFile("", "id", datetime(2020, 1, 1, tzinfo=UTC))
    series = pynwb.ecephys.ElectricalSeries(
        name="wide", data=samples, electrodes=_electrodes(file, 5), conversion=2.5e-7, **clock
    )
    file.add_acquisition(series)
    slow = pynwb.TimeSeries(name="force", data=force[::20], unit="N", timestamps=times[::20])
    file.add_acquisition(slow)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as stream:
        stream.write(file)
    recording = read(tmp_path / "a.nwb")
    assert_holds(recording, samples, 1 + paused)
    assert recording.origin.front_end.recipe.step == pytest.approx(0.25)
    assert np.allclose(recording.labels[:, 0], force[::20].reshape(-1, 10).mean(axis=1))
    with pytest.raises(InputError, match="--front-end"):
        load_recording(tmp_path / "a.nwb")


def test_a_pause_resets_the_filters_and_keeps_the_behaviour_in_step(tmp_path):
    samples, force = sample()
    stamps = np.arange(len(samples)) + 7_013 * (np.arange(len(samples)) >= 32 * BIN)
    starts = stamps[[0, 32 * BIN]].tolist()
    np.savez(tmp_path / "a.npz", raw=samples, time_ms=stamps / 10)
    np.savez(tmp_path / "force.npz", force=force[::10], t=stamps[::10] / RATE)
    for path in (
        tmp_path / "a.npz",
        writers.blackrock(tmp_path / "a.ns4", samples, force, starts)[0],
        writers.blackrock(tmp_path / "b.ns4", samples, force, starts, precision_clock=True)[0],
        writers.intan(tmp_path / "a.rhd", samples, force, stamps)[0],
    ):
        recording = read(path, behavior_file=tmp_path / "force.npz")
        assert_holds(recording, samples, 2)
        assert np.allclose(recording.labels[:, 0], force[::10].reshape(-1, 20).mean(axis=1))


def test_an_edf_file_with_a_pause(tmp_path):
    samples, force = sample(bins=100)
    path = writers.edf(tmp_path / "a.edf", samples, force)[0]
    later = re.sub(rb"\+1((\.\d+)?\x14\x14)", rb"+7\1", path.read_bytes())
    path.write_bytes(later.replace(b"EDF+C", b"EDF+D"))
    assert_holds(read(path), samples, 2)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    samples, force = sample()
    np.save(tmp_path / "a.npy", samples)
    for path in (tmp_path / "a.npy", writers.blackrock(tmp_path / "a.ns4", samples, force)[0]):
        path.write_bytes(path.read_bytes()[:-5_001])
        assert "truncated" in refusal(path, sample_hz=RATE)
    writers.brainvision(tmp_path / "a.vhdr", samples, force)
    (tmp_path / "a.eeg").unlink()
    assert "missing" in refusal(tmp_path / "a.vhdr")


def test_a_folder_or_a_pattern_is_one_recording(tmp_path):
    samples, force = sample()
    for number, rows in zip((2, 10), np.split(np.arange(len(samples)), 2), strict=True):
        order = slice(None, None, 1 if number == 2 else -1)
        names = np.array(list("abcde"))[order]
        arrays = {"raw": samples[rows, order], "force": force[rows], "channel_names": names}
        np.savez(tmp_path / f"run{number}.npz", fs=RATE, **arrays)
    for path in (tmp_path, tmp_path / "run*.npz"):
        recording = read(path)
        assert_holds(recording, samples, 2)
        assert np.allclose(recording.labels, bin_means(force))
    np.savez(tmp_path / "run11.npz", raw=samples, fs=2 * RATE, force=force)
    assert "run11.npz has 5 channels at 20,000" in refusal(tmp_path)


def test_memory_does_not_follow_the_files_size(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "BLOCK_VALUES", 1 << 18)
    monkeypatch.setattr(features, "FITTED_VALUES", 1 << 18)
    samples, force = sample(bins=500, channels=32)
    peaks = []
    for copies in (3, 12):
        arrays = {"raw": np.tile(samples, (copies, 1)), "force": np.tile(force, copies)}
        np.savez(tmp_path / "a.npz", fs=RATE, **arrays)
        tracemalloc.start()
        read(tmp_path / "a.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 9 * samples.nbytes / 10


def test_the_real_files():
    data = needs.shared("data")
    gestures = read(data / "emg/Session1Train-1.mat", "emg", 100)
    assert (gestures.bins, gestures.channels) == (280, 4 * 64)
    held = [gestures.classes[int(index)] for index in gestures.labels[30:250:50, 0]]
    assert held == ["Rest", "Lower", "Open", "Raise", "Fist"]
    grip = read(data / "ecog", "bands", 100)
    assert (grip.origin.front_end.width, grip.output_names) == (9, ("MOV_RIGHT",))
    probe = read(data / "formats/spikeglx/Noise4Sam_g0_t0.imec0.ap.bin", bin_ms=10)
    stored = np.fromfile(data / "formats/spikeglx/Noise4Sam_g0_t0.imec0.ap.bin", "<i2")
    assert_holds(probe, stored.reshape(-1, 385)[:900, :384])
    blackrock = data / "formats/blackrock"
    spikes = load_recording(blackrock / "l101210-001.nev", behavior="none")
    assert spikes.channel_names == tuple(map(str, range(1, 97)))
    assert spikes.inputs.sum() == 14_210
    paused = load_recording(blackrock / "pause_correct.nev", behavior="HandXcm,HandYcm", bin_ms=50)
    assert (paused.bins, list(paused.resets)) == (160, [80]) and not np.isnan(paused.labels).any()
    assert list(read(blackrock / "pause_correct.ns2", "bands", 50).resets) == [80]
