"""Bins are recognised by what they hold, and fresh ones never are."""

import numpy as np
import pytest
from scipy.signal import lfilter

from implantc.recordings import from_arrays
from implantc.recordings.seen import Seen

BINS = 20_000


def with_dropouts(random):
    return random.poisson(1, (BINS, 24)) * (np.arange(BINS)[:, None] % 500 < 400)


KINDS = {
    "busy": lambda random: random.poisson(2, (BINS, 96)),
    "sparse": lambda random: random.poisson(0.005, (BINS, 8)),
    "one channel": lambda random: random.poisson(1, (BINS, 1)),
    "dropouts": with_dropouts,
    "features": lambda random: random.normal(1000, 1, (BINS, 24)),
    "smooth": lambda random: lfilter([1], [1, -1.98, 0.9801], random.normal(size=(BINS, 6)), 0),
    "held": lambda random: random.poisson(1, (BINS // 10, 12)).repeat(10, axis=0),
}


def recording(inputs):
    return from_arrays(inputs, bin_ms=4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_is_found_at_any_offset_and_in_any_channel_order(kind):
    random = np.random.default_rng(1)
    first, fresh = KINDS[kind](random), KINDS[kind](random)
    seen = Seen.start_of(recording(first), 15_000)
    assert not seen.among(recording(fresh)).any()
    assert not seen.among(recording(first[15_000:])).any()
    copy = first[12_345:, random.permutation(first.shape[1])]
    np.testing.assert_array_equal(seen.among(recording(copy)), np.arange(12_345, BINS) < 15_000)
    found = seen.among(recording(np.vstack([fresh[:3000], first[777:4777], fresh[3000:6000]])))
    assert found[3000:7000].all() and found.sum() < 4200


def test_features_are_found_after_rounding_and_a_change_of_unit():
    features = np.random.default_rng(2).normal(size=(4000, 96))
    seen = Seen.of(recording(features))
    assert seen.among(recording(1000 * features[1000:3000].round(3))).mean() > 0.98


def test_only_the_whole_recording_is_the_one_that_was_trained_on():
    whole = recording(KINDS["busy"](np.random.default_rng(3))[:1000])
    seen = Seen.start_of(whole, 750) | Seen.of(*whole.split()[:2])
    assert len(seen.stretches) == 1
    assert (seen.first_bins(whole), seen.first_bins(whole.part(0, 800))) == (750, 0)
    assert seen.among(whole.part(700, 725)).all()
    assert not seen.among(whole.part(0, 1)).any()
