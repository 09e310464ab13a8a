"""Rates, clocks, types and faults of raw samples: the right result, or one clear message."""

import numpy as np
import pytest
from scipy import signal

import implantc
from implantc import signals
from implantc.support.errors import InputError
from tests.raw import writers
from tests.raw.support import assert_holds, bin_means, read, refusal
from tests.raw.writers import BIN, RATE, sample


@pytest.fixture
def saved(tmp_path):
    def save(name="a.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save


def test_behaviour_is_lined_up_by_whatever_clock_it_has(saved):
    samples, force = sample()
    slow, seconds = force[::40].astype(float), np.arange(320) / 250
    expected, raw = slow.reshape(-1, 5).mean(axis=1), saved(raw=samples, fs=RATE)
    for clock in ({"t": seconds}, {"time": 1000 * seconds}, {"t": RATE * seconds}, {"fs": 250}):
        recording = read(raw, behavior_file=saved("b.npz", force=slow, **clock))
        assert np.allclose(recording.labels[:, 0], expected), clock
    layouts = {"force": slow, "force_fs": 250}, {"force": slow, "bin_ms": 4}, {"force": expected}
    for arrays in layouts:
        assert np.allclose(read(saved(raw=samples, fs=RATE, **arrays)).labels[:, 0], expected)
    assert "force_fs" in refusal(saved(raw=samples, fs=RATE, force=slow))


def test_only_the_samples_that_have_behaviour_are_used(saved):
    samples, force = sample()
    late = slice(10 * BIN, None, 40)
    times = np.arange(len(force))[late] / RATE
    recording = read(saved(raw=samples, fs=RATE, force=force[late], force_time=times))
    assert_holds(recording, samples[10 * BIN :])
    assert np.allclose(recording.labels[:, 0], force[late].reshape(-1, 5).mean(axis=1))


def test_an_amplifiers_clock_need_not_start_with_the_file(tmp_path, saved):
    samples, force = sample()
    folder = writers.open_ephys(tmp_path / "session", samples, force, first_sample=7 * RATE)[0]
    for origin in (0, 7):
        behavior = saved(grip=force[::40], t=origin + np.arange(320) / 250)
        labels = read(folder, behavior_file=behavior).labels[:, 0]
        assert np.allclose(labels, force[::40].reshape(-1, 5).mean(axis=1))
    elsewhere = saved(grip=force[::40], t=500 + np.arange(320) / 250)
    assert "one clock" in refusal(folder, behavior_file=elsewhere)


def test_a_column_of_the_samples_can_be_the_behaviour(saved):
    samples, force = sample()
    recording = read(saved(raw=np.column_stack([samples, force]), fs=RATE), behavior="raw[5]")
    assert_holds(recording, samples)
    assert np.allclose(recording.labels, bin_means(force))


def test_a_bin_takes_the_last_class_of_its_samples(saved):
    samples, _ = sample()
    labels = (np.arange(len(samples)) + 1) // (16 * BIN) % 3
    recording = read(saved(raw=samples, fs=RATE, labels=labels), classes=True)
    assert np.array_equal(recording.labels[:, 0], labels[BIN - 1 :: BIN])


def test_a_wrong_rate(saved):
    samples, force = sample()
    behavior = {"force": force[::40], "force_time": np.arange(320) / 250}
    assert "end together at 10,000" in refusal(saved(raw=samples, **behavior), sample_hz=20_000)
    wrong = saved(raw=samples, fs=30_000, **behavior)
    assert "end together at 10,000" in refusal(wrong)
    assert_holds(read(wrong, sample_hz=RATE), samples)
    stated = saved(raw=samples, fs=RATE)
    assert "at 10,000 S/s, but --sample-hz says 30,000" in refusal(stated, sample_hz=30_000)
    kilohertz = saved(raw=samples, fs=10)
    assert "Check --sample-hz" in refusal(kilohertz)
    assert_holds(read(kilohertz, sample_hz=RATE), samples)
    assert "steps at 10,000" in refusal(saved(raw=samples, fs=8000, t=np.arange(12800) / RATE))


def test_a_lower_rate_is_that_of_a_slower_amplifier(saved):
    samples, force = sample()
    recording = read(saved(raw=samples, fs=RATE, force=force), sample_hz=2000)
    slow = signal.lfilter(signal.firwin(40, 0.2), 1, samples, axis=0)[4::5]
    assert recording.front_end.recipe.sample_hz == 2000
    assert np.abs(recording.origin.excerpt - slow)[8:].max() < 0.51
    assert np.allclose(recording.labels, bin_means(force))


def test_a_bin_that_is_no_whole_number_of_samples(saved):
    samples, _ = sample()
    clock = np.arange(len(samples)) / 19_531
    path = saved(raw=samples, fs=19_531, position=clock[::10], position_fs=1953.1)
    recording = read(path)
    assert recording.bin_ms == pytest.approx(1000 * 390 / 19_531)
    assert any("whole number of samples" in note for note in recording.notes)
    middles = (np.arange(recording.bins) + 0.5) * recording.bin_ms / 1000
    assert np.allclose(recording.labels[:, 0], middles, atol=3e-4)
    assert "Pass --bin-ms" in refusal(saved(raw=samples, fs=1000), front_end="emg", bin_ms=2.5)


def test_options_that_cannot_work(saved):
    path = saved(raw=sample()[0], fs=RATE)
    assert "Nyquist" in refusal(path, band=(300, 6000))
    assert "--bin-ms 50" in refusal(path, bin_ms=None)
    assert "Did you mean crossings" in refusal(path, front_end="crossing")
    assert "--band is for a front end" in refusal(path, front_end=None, band=(1, 2))
    assert "Pass --bin-ms 40" in refusal(path, rebin_ms=40)
    counts = saved(spikes=implantc.synthetic_reaching(seconds=5).inputs)
    assert "holds counts" in refusal(counts, sample_hz=RATE)


def test_clipped_flat_and_missing_samples_are_named(saved):
    samples, _ = sample()
    assert not [n for n in read(saved(raw=samples, fs=RATE)).notes if "Channel" in n]
    samples[:, 1], samples[:, 3] = 7, (60.0 * samples[:, 3]).clip(-8191, 8191)
    recording = read(saved(raw=samples, fs=RATE))
    assert_holds(recording, samples)
    notes = " ".join(recording.notes)
    assert "Channel 3 is clipped" in notes and "Channel 1 is flat" in notes
    holed = samples.astype(np.float32)
    holed[12_000, 2] = np.nan
    assert "Sample 12,000 of channel 2 is nan" in refusal(saved(raw=holed, fs=RATE))


def test_other_types_become_int16_and_a_later_file_keeps_their_scale(saved):
    samples, _ = sample()
    for stored in (samples.astype(np.int32), (samples.astype(int) + 32768).astype(np.uint16)):
        assert_holds(read(saved(raw=stored, fs=RATE)), samples)
    whole, volts = read(saved(raw=samples, fs=RATE)), read(saved(raw=samples * 1e-7, fs=RATE))
    assert np.allclose(volts.inputs, whole.inputs * 1e-7, rtol=0.01)
    like = {"default_front_end": volts.front_end, "default_read_as": volts.read_as}
    louder = read(saved(raw=samples * 1.5e-7, fs=RATE), **like)
    assert np.allclose(louder.inputs, 1.5 * volts.inputs, rtol=0.01)
    assert "far larger" in refusal(saved(raw=samples * 0.1, fs=RATE), **like)
    assert "far smaller" in refusal(saved(raw=samples * 1e-13, fs=RATE), **like)


def test_the_front_end_sees_only_the_training_part():
    samples, force = sample(bins=200)
    options = {"sample_hz": RATE, "front_end": "crossings", "bin_ms": 20}

    def noise(changed_from, split):
        changed = samples.copy()
        changed[changed_from * BIN :] *= 2
        recording = implantc.from_samples(changed, force, **options)
        return implantc.train(recording, "wiener", split=split).front_end.rms

    for split in ((50, 25, 25), (20, 40, 40)):
        assert np.array_equal(noise(2 * split[0], split), noise(200, split))
    assert not np.array_equal(noise(40, (50, 25, 25)), noise(200, (50, 25, 25)))


def test_samples_without_a_front_end_are_described_and_not_decoded(saved):
    samples, force = sample(bins=120)
    path = saved(data=samples * 0.195, fs=RATE, force=force)
    with pytest.raises(InputError, match="--front-end"):
        implantc.load_recording(path, bin_ms=20)
    summary = implantc.inspect(path)
    assert (summary["channels"], summary["samples"], summary["sample_hz"]) == (5, 24_000, RATE)
    assert "--front-end" in summary["questions"][0]
    summary = implantc.inspect(path, front_end="sbp", bin_ms=20)
    assert (summary["bins"], summary["front_end"]["kind"]) == (120, "sbp")


def test_synthetic_broadband_holds_its_recordings_spikes(tmp_path):
    spikes = implantc.synthetic_reaching(seconds=8, channels=6, bin_ms=20)
    assert implantc.synthesize_broadband(spikes, tmp_path / "a.npz") == (240_000, 6)
    recording = read(tmp_path / "a.npz", "crossings")
    assert np.abs(recording.inputs.astype(int) - spikes.inputs).sum() < 0.05 * spikes.inputs.sum()
    assert np.array_equal(recording.labels, spikes.labels)
    assert np.array_equal(recording.trial_starts, spikes.trial_starts)
    assert recording.output_names == spikes.output_names
    assert recording.notes[0].startswith("Synthetic data")
    stored = np.load(tmp_path / "a.npz")["raw"]
    assert np.array_equal(recording.inputs, signals.features(recording.front_end, stored))
    hertz, power = signal.welch(stored, 30_000, nperseg=3000, axis=0)
    assert power[hertz == 10].mean() > 1000 * power[hertz == 3000].mean()
