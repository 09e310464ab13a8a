import numpy as np
import pytest

from implantc import signals
from implantc.signals import Recipe, planned
from implantc.support.errors import InputError
from tests.signals.samples import spiky


@pytest.mark.parametrize("kind", signals.KINDS)
@pytest.mark.parametrize("rate", [10_000, 19_531, 24_414.0625, 29_999.87, 30_000, 44_100])
def test_a_bin_is_whole_blocks_and_within_half_a_per_cent(kind, rate):
    for bin_ms in (10, 20, 32, 50, 100, 250):
        for width in (1, 96, 1024):
            recipe = planned(Recipe(kind, rate, bin_ms), width)
            assert recipe.bin_samples == pytest.approx(recipe.bin_ms * rate / 1000, abs=1e-6)
            assert recipe.bin_samples % recipe.block_samples == 0
            assert recipe.block_samples % recipe.decimation == 0
            assert recipe.bin_ms == pytest.approx(bin_ms, rel=0.005)
            assert recipe.bin_ms == bin_ms or rate not in (10_000, 30_000)
            assert planned(recipe, width) == recipe


def test_blocks_fit_the_memory_allowed():
    assert planned(Recipe("sbp", 30_000, 20), 96).block_samples == 120
    assert planned(Recipe("sbp", 2000, 50), 32, most_block_bytes=2048).block_samples == 25


def test_usual_bands_fit_the_rate():
    assert planned(Recipe("sbp", 2000, 50), 1).bands == ((300, 1000),)
    assert planned(Recipe("crossings", 10_000, 50), 1).bands == ((250, 4500),)
    assert planned(Recipe("bands", 128, 250), 1).bands == ((4, 8), (8, 13), (13, 30))
    assert planned(Recipe("bands", 30_000, 50), 1).decimation == 30


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Recipe("crossing", 30_000, 20), "Did you mean crossings"),
        (Recipe("crossings", 1000, 20), "at least 4,000 S/s, and this is 1,000 S/s"),
        (Recipe("sbp", 30, 100), "Check --sample-hz"),
        (Recipe("sbp", 2000, 20, ((300, 3000),)), "above 1,000 Hz, the Nyquist frequency"),
        (Recipe("sbp", 8000, 20, ((300, 3000),), decimation=4), "Lower --decimation"),
        (Recipe("sbp", 2000, 20, ((900, 300),)), "no band"),
        (Recipe("sbp", 2000, 20, ((100, 200), (300, 400))), "at most 1 --band"),
        (Recipe("bands", 256, 50), "12.8 samples .* --bin-ms 46.875 or 50.7812"),
        (Recipe("sbp", 2000, 50, block_samples=30), "blocks of 30. Pass --bin-ms 45 or 60"),
        (Recipe("emg", 1000, 50, order=0), "--filter-order must be from 1 to 4"),
        (Recipe("emg", float("nan"), 50), "--sample-hz must be"),
        (Recipe("emg", 1000, 50, channels=(0, 4)), "distinct channels, from 0 to 3"),
        (Recipe("emg", 1000, 50, channels=(2,), common_average=True), "only one"),
        (Recipe("bands", 30_000, 50, ((1, 2),), 2, decimation=1), "Raise --decimation"),
    ],
)
def test_what_cannot_be_done_is_said(recipe, message):
    with pytest.raises(InputError, match=message):
        signals.fit(recipe, [spiky(3000, 4)])


def test_samples_of_another_type_or_too_few_are_refused():
    with pytest.raises(InputError, match="takes int16 samples"):
        signals.fit(Recipe("sbp", 2000, 50), [np.zeros((3000, 4))])
    with pytest.raises(InputError, match="at least 256 unbroken samples"):
        signals.fit(Recipe("sbp", 2000, 50), [spiky(100, 4)])


@pytest.mark.parametrize("kind", signals.KINDS)
def test_flat_channels_calibrate(kind):
    samples = np.zeros((6000, 3), np.int16)
    samples[:, 1] = 32767
    found = signals.features(signals.fit(Recipe(kind, 5000, 50), [samples]), samples)
    assert np.isfinite(found).all() and (kind == "bands" or found.max() < 0.05)
