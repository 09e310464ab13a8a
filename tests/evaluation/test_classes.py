"""Balanced accuracy, trials, and the events of a rare class."""

import numpy as np
from pytest import approx

from implantc.report import scores
from implantc.report.figures.accuracy import measure_accuracy
from implantc.report.page import Headline
from implantc.report.series import Series

BIN_MS, BINS = 20, 6000  # two minutes
CLICKS = (np.arange(BINS) % 100 >= 50) & (np.arange(BINS) % 100 < 55)


def measured(decoded, labels, names=("rest", "click"), **more):
    series = Series(decoded[:, None] * 1.0, None, labels[:, None] * 1.0, np.ones(len(labels)))
    known = {"classes": True, "lag_ms": 0, "imported": False, "bin_ms": BIN_MS} | more
    return measure_accuracy(series, list(names), np.zeros(len(labels), bool), **known)


def test_a_decoder_that_never_clicks_is_not_flattered():
    accuracy = measured(np.zeros(BINS), CLICKS)
    assert (accuracy.fixed, accuracy.chance) == approx((0.95, 0.95))
    first, second, last = scores.with_class_headlines(accuracy, Headline("Accuracy", "95 %"))
    assert (first.label, first.value[:2], last.label) == ("Balanced accuracy", "50", "Accuracy")
    assert (second.label, second.value) == ("Events found: click", "0 %")


def test_one_that_always_clicks_finds_nothing():
    (events,) = measured(np.ones(BINS), CLICKS).events
    assert (events.found, events.delay_ms) == (0, None)


def test_events_are_found_late_missed_or_false():
    decoded = np.roll(CLICKS, 3)
    decoded[:1500] = False  # 15 of 60 are missed
    decoded[[10, 12, 210, 410]] = True  # three are false, since the first two bins make one
    (events,) = measured(decoded, CLICKS, lag_ms=40).events
    assert (events.name, events.events) == ("click", 60)
    assert (events.found, events.false_per_minute, events.delay_ms) == approx((0.75, 1.5, 100))
    assert events.false_per_minute_interval[0] < 1.5 < events.false_per_minute_interval[1]


def test_trials_are_scored_by_their_vote_and_rest_is_no_trials_class():
    targets = np.arange(40) % 4 + 1
    labels = np.column_stack([np.zeros((40, 6)), np.tile(targets[:, None], 5)])
    decoded = labels.copy()
    decoded[:, 6:8] = 0  # outvoted
    decoded[:10, 8] = 0  # now the majority
    trials = measured(decoded.ravel(), labels.ravel(), "01234", trial_starts=11 * np.arange(40))
    assert (trials.by_trial.fixed, trials.by_trial.chance, trials.by_trial.count) == (
        0.75,
        0.25,
        40,
    )


def test_even_classes_have_no_events_and_clicks_no_score_by_trial():
    even = measured(np.zeros(BINS), np.arange(BINS) // 50 % 2)
    assert "events" not in even and even.balanced.fixed == even.balanced.chance == 0.5
    assert "by_trial" not in measured(CLICKS, CLICKS, trial_starts=np.arange(0, BINS, 100))
