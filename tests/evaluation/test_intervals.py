"""Intervals cover a known true score, and are printed to the digits that they support."""

import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter
from scipy.stats import binomtest, norm

from implantc.recordings import scoring, uncertainty
from implantc.report import scores

RUNS, BINS = 200, 4000


def wandering(random, correlation_bins, columns=1):
    """Gaussian, of unit variance from the first bin on."""
    kept = np.exp(-1 / correlation_bins)
    noise = random.standard_normal((BINS, columns))
    noise[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], noise, axis=0)


def coverage(estimates, truth):
    return np.mean([each.low <= truth <= each.high for each in estimates])


@pytest.mark.parametrize("correlation_bins", [0.1, 8, 60])
def test_r2_is_covered(correlation_bins):
    random, estimates = np.random.default_rng(1), []
    for _ in range(RUNS):
        labels, errors = (wandering(random, correlation_bins, 2) for _ in range(2))
        estimates.append(uncertainty.r2(labels + 0.5 * errors, labels)[0])
    assert 0.90 <= coverage(estimates, 0.75) <= 0.99


@pytest.mark.parametrize(("correlation_bins", "truth"), [(0.1, 0.7), (8, 0.95), (60, 0.8)])
def test_accuracy_is_covered(correlation_bins, truth):
    random, estimates = np.random.default_rng(2), []
    for _ in range(RUNS):
        first, second = wandering(random, correlation_bins, 2).T
        labels = np.digitize(first, [-0.5, 0.5]).astype(float)
        decoded = (labels + (second > norm.ppf(truth))) % 3
        estimates.append(uncertainty.accuracies(decoded, labels, 3))
    for by_bin_or_balanced in (0, 1):
        assert 0.90 <= coverage([each[by_bin_or_balanced] for each in estimates], truth) <= 0.99


def test_the_values_are_the_scores_with_missing_and_constant_labels():
    random = np.random.default_rng(3)
    labels = 1e4 + wandering(random, 5, 3)
    decoded = labels + wandering(random, 5, 3)
    labels[:, 1], labels[100:900, 0], labels[2000:2500] = 7, np.nan, np.nan
    mean, *each = uncertainty.r2(decoded, labels)
    assert mean.value == approx(scoring.score(decoded, labels))
    assert [x.value for x in each] == approx(scoring.r2_by_output(decoded, labels), nan_ok=True)
    assert [x.interval is None for x in each] == [False, True, False]


def test_independent_trials_get_nearly_the_binomial_interval():
    hits = np.random.default_rng(4).random(3000) < 0.3
    exact = binomtest(int(hits.sum()), len(hits)).proportion_ci()
    assert uncertainty.share(hits, np.ones(3000)).interval == approx(list(exact), abs=0.004)


def test_a_perfect_score_is_not_certain_and_three_bins_have_no_interval():
    labels = np.repeat(np.arange(20.0) % 2, 50)
    assert uncertainty.accuracies(labels, labels, 2)[0] == approx((1, 0.83, 1), abs=0.01)
    few = np.arange(3.0)[:, None]
    assert uncertainty.r2(few / 2, few)[0].interval is None


@pytest.mark.parametrize(
    ("value", "interval", "metric", "text"),
    [
        (0.81234, [0.77, 0.8512], "r2", "0.81 (0.77 to 0.85)"),
        (0.81234, [0.7991, 0.8262], "r2", "0.812 (0.799 to 0.826)"),
        (0.9471, [0.9012, 0.9788], "accuracy", "95 % (90 to 98)"),
        (-0.0001, [-0.05, 0.05], "r2", "0.00 (-0.05 to 0.05)"),
    ],
)
def test_digits_follow_the_interval(value, interval, metric, text):
    assert scores.bracketed(value, interval, metric) == text
