"""The integer features beside the same recipes in scipy's floating point."""

import numpy as np
import pytest
from scipy import signal

from implantc import signals
from implantc.signals import Recipe
from tests.signals import samples as data


def both(recipe, samples):
    front_end = signals.fit(recipe, [samples])
    return signals.features(front_end, samples), signals.float_features(front_end, samples)


def least_correlation(ours, theirs):
    return min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours.T, theirs.T, strict=True))


def f1(ours, theirs):
    return 2 * np.minimum(ours, theirs).sum() / (ours.sum() + theirs.sum())


OPTIONS = [{"order": 1}, {"order": 2, "common_average": True, "blank_share": 0.7}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("source", "kind"),
    [(data.n1, "sbp"), (data.locust, "sbp"), (data.emg, "emg"), (data.ecog, "bands")],
)
def test_features_of_real_samples_correlate_with_float(source, kind, options):
    samples, rate = source()
    ours, theirs = both(Recipe(kind, rate, 100, step=0.25, **options), samples)
    assert least_correlation(ours, theirs) >= 0.999
    assert np.abs(ours - theirs).mean() < 0.002 * np.abs(theirs).mean()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("source", [data.n1, data.locust])
def test_crossings_of_real_samples_are_those_of_float(source, options):
    samples, rate = source()
    ours, theirs = both(Recipe("crossings", rate, 4, **options), samples)
    assert theirs.sum() > 20 and f1(ours, theirs) >= 0.99


def test_crossings_are_those_of_a_lab_s_few_lines_of_scipy():
    samples = data.spiky(60_000, 4, noise=6, offset=0)
    sections = signal.butter(2, (250, 5000), "bandpass", fs=30_000, output="sos")
    y = signal.sosfilt(sections, samples, axis=0)
    below = y < -4.5 * y.std(axis=0)
    theirs = (below & ~np.roll(below, 1, axis=0)).reshape(-1, 30, 4).sum(axis=1)
    recipe = Recipe("crossings", 30_000, 1, order=2, dead_ms=0, follow_s=0)
    assert theirs.sum() > 300 and f1(both(recipe, samples)[0], theirs) >= 0.99


def test_a_sine_has_its_known_features():
    hertz, height = 125, 1000
    sine = height * np.sin(2 * np.pi * hertz * (np.arange(8000) + 0.3) / 8000)
    samples = (sine[:, None] + [0, 5000]).round().astype(np.int16)
    emg = both(Recipe("emg", 8000, 200, ((20, 800),), 2, mains_hz=0, decimation=1), samples)[0]
    length = 4 * height * hertz / 8000
    np.testing.assert_allclose(
        emg[-1], np.repeat([2 * height / np.pi, length, 50, 50], 2), rtol=0.01
    )
    bands = both(Recipe("bands", 8000, 200, ((70, 220),), 2, decimation=1), samples)[0]
    np.testing.assert_allclose(bands[-1], [*[np.log10(height**2 / 2)] * 2, 0, 5000], atol=0.02)


def test_dead_time_joins_excursions_that_are_close():
    samples = data.spiky(30_000, 1, noise=1, offset=0)
    samples[:] = np.random.default_rng(0).normal(0, 20, samples.shape)
    front_ends = [
        signals.fit(Recipe("crossings", 30_000, 50, dead_ms=ms), [samples]) for ms in (0, 1)
    ]
    bursts = np.zeros((1500, 1), np.int16)
    bursts[[100, 120, 140, 400, 440]] = -1000
    assert [signals.features(each, bursts).item() for each in front_ends] == [5, 3]


@pytest.mark.parametrize("gain", [0.5, 2])
def test_thresholds_follow_the_noise(gain):
    before = data.spiky(100_000, 8, noise=30, offset=0)
    after = (gain * data.spiky(400_000, 8, seed=1, noise=30, offset=0)).astype(np.int16)
    rates = {}
    for seconds in (0, 4):
        front_end = signals.fit(Recipe("crossings", 10_000, 10, follow_s=seconds), [before])
        usual, later = (signals.features(front_end, each) for each in (before, after))
        rates[seconds] = later[-1000:].mean() / usual.mean()
    assert 0.85 < rates[4] < 1.15 and not 0.7 < rates[0] < 1.3
    assert f1(later, signals.float_features(front_end, after)) > 0.98


@pytest.mark.parametrize("kind", ["crossings", "sbp"])
def test_blanking_hides_an_artefact_on_all_channels(kind):
    clean = data.spiky(30_000, 24)
    clean[:] = np.random.default_rng(0).normal(0, 20, clean.shape)
    hit = clean.copy()
    hit[15_010:15_020] -= 3000
    changes = []
    for share in (0, 0.5):
        front_end = signals.fit(Recipe(kind, 30_000, 50, blank_share=share), [clean])
        changes.append(
            np.abs(
                signals.features(front_end, hit) - 1.0 * signals.features(front_end, clean)
            ).mean()
        )
    assert changes[1] < 0.1 * changes[0]


def test_an_artefact_or_a_gap_in_calibration_does_not_move_a_threshold():
    clean = data.spiky(90_000, 2, offset=0)
    spoilt = clean.copy()
    spoilt[1000:1100], spoilt[30_000:80_000] = 20_000, 0
    usual, found = (
        signals.fit(Recipe("crossings", 30_000, 20, order=1), [x]) for x in (clean, spoilt)
    )
    np.testing.assert_allclose(found.rms, usual.rms, rtol=0.1)


def test_pieces_of_any_length_give_the_same_features():
    samples = data.spiky(5000, 3)
    front_end = signals.fit(Recipe("emg", 1000, 60, block_samples=20), [samples])
    stream, cuts = signals.FeatureStream(front_end), [0, 1, 2, 19, 20, 21, 700, 700, 705, 4000]
    stream.push(samples[:33])
    stream.reset()
    pieces = np.vstack([stream.push(piece) for piece in np.split(samples, cuts)])
    np.testing.assert_array_equal(pieces, signals.features(front_end, samples))
    assert pieces.shape == (83, 12) and pieces.dtype == np.float32


def test_the_spectrum_decides_the_order_and_the_notch():
    noise, seconds = data.spiky(30_000, 3), np.arange(30_000)[:, None]
    slow = (noise + 3000 * np.sin(2 * np.pi * 20 * seconds / 30_000)).astype(np.int16)
    assert [signals.fit(Recipe("sbp", 30_000, 20), [x]).recipe.order for x in (noise, slow)] == [
        1,
        2,
    ]
    for mains in (50, 60):
        hum = (noise + 30 * np.sin(2 * np.pi * mains * seconds / 1000)).astype(np.int16)
        assert signals.fit(Recipe("emg", 1000, 100), [hum]).recipe.mains_hz == mains
