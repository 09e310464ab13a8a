"""The default options on synthetic recordings that are unlike those the rules were made for."""

from dataclasses import replace

import numpy as np
import pytest

from implantc.learning import leaky_average
from implantc.learning.rules import RULES
from implantc.learning.study import (
    HELD_OUT,
    SHUFFLED,
    VARIANTS,
    Conditions,
    Repeat,
    run_study,
    usual_repeats,
)
from implantc.learning.study_inputs import make_session
from implantc.recordings import from_arrays
from tests.engines import assert_engines_agree
from tests.learning.lessons import rule_and_lessons, tuned

ADAPTIVE = RULES["adaptive"]
SHORT_BINS = {"channels": 48, "bins": 20_000, "rate": 0.04, "hold": 200, "bin_ms": 4}
LONG_BINS = {"channels": 24, "depth": 0.25, "hold": 10}


def score(recording, variant=SHUFFLED):
    session = make_session(ADAPTIVE, recording)
    return run_study(ADAPTIVE, None, [session], Conditions(repeats=1), [variant]).mean(variant)


def spoiled(recording, fault):
    inputs, random = recording.inputs.astype(int), np.random.default_rng(0)
    usual = inputs.mean()
    if fault == "an artefact":
        inputs[100] = 3000 * usual
    elif fault == "a busy channel":
        inputs = np.column_stack([inputs, random.poisson(1000 * usual, len(inputs))])
    elif fault == "silent channels":
        inputs = np.pad(inputs, ((0, 0), (0, 100)))
    return from_arrays(inputs, recording.labels, bin_ms=recording.bin_ms, classes=recording.classes)


@pytest.mark.parametrize("shape", [SHORT_BINS, LONG_BINS], ids=["4 ms", "100 ms"])
@pytest.mark.parametrize("fault", ["an artefact", "a busy channel", "silent channels"])
def test_a_fault_in_the_inputs_costs_the_other_channels_little(shape, fault):
    recording = tuned(**shape)
    assert score(spoiled(recording, fault)) > score(recording) - 0.04 > 0.8


@pytest.mark.parametrize("bin_ms", [4, 100])
def test_every_engine_agrees_where_channels_have_formats_of_their_own(bin_ms):
    recording = spoiled(
        tuned(5, 3, 300, rate=bin_ms / 10, hold=100, bin_ms=bin_ms), "a busy channel"
    )
    session = make_session(ADAPTIVE, recording)
    repeat = Repeat(ADAPTIVE, None, session, Conditions(), 0)
    program = session.front.followed_by(repeat.rule.program).program
    assert any(name.endswith(".gains") for name in program.constants)
    actions = repeat.outcome("fixed", "in_order").actions
    outputs = assert_engines_agree(program, recording.inputs, session.lessons.rewards(actions))
    np.testing.assert_array_equal(outputs[:, 0], actions)


def test_sparse_spikes_in_1_ms_bins_are_smoothed_as_in_float():
    recording = tuned(4, bins=8000, rate=0.01, hold=1000, bin_ms=1)
    session, level, expected = make_session(ADAPTIVE, recording), 0.0, []
    for counts in recording.inputs:
        expected.append(level := level + (counts - level) / 128)
    actual = session.lessons.inputs / session.front.sources[0].gains
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("hold", "flicker", "bits"), [(200, 0, 5), (200, 0.3, 5), (20, 0, 3), (1, 0, 0)]
)
def test_smoothing_follows_how_long_labels_last_and_not_their_noise(hold, flicker, bits):
    recording, random = tuned(1, bins=20_000, hold=hold, bin_ms=4), np.random.default_rng(1)
    noise = random.integers(4, size=recording.labels.shape).astype(np.float32)
    labels = np.where(random.random(noise.shape) < flicker, noise, recording.labels)
    assert leaky_average.bits_for(replace(recording, labels=labels), None) == bits


def test_the_held_out_score_is_chance_for_untuned_neurons_where_the_shuffled_one_is_not():
    recording = tuned(96, bins=20_000, rate=0.05, depth=0, hold=100, bin_ms=4)
    assert score(recording, HELD_OUT) < 0.33 < score(recording, SHUFFLED)


@pytest.mark.parametrize("channels", [255, 511, 1023])
def test_the_biases_fit_beside_a_product_that_nearly_fills_32_bits(channels):
    rule, lessons = rule_and_lessons("adaptive", tuned(channels, bins=10))
    assert rule.program.input.size == lessons.inputs.shape[1] == channels


@pytest.mark.parametrize("name", ["adaptive", "banditron"])
@pytest.mark.parametrize("asked", [{}, {"shuffle": True}, {"feedback_missing": 0.3}], ids=str)
def test_a_run_is_reused_only_where_another_repeat_would_give_the_same(name, asked):
    session, conditions = make_session(RULES[name], tuned(bins=300)), Conditions(repeats=2, **asked)
    study = run_study(RULES[name], None, [session], conditions)
    second = Repeat(RULES[name], None, session, conditions, 1)
    for variant in VARIANTS:
        judged = replace(second.lessons(variant), labels=second.scored_labels(variant))
        expected = judged.accuracy(second.outcome("fixed", variant).actions)
        assert study.scores[variant][1, 0, 1] == expected


def test_long_recordings_are_repeated_less():
    assert [usual_repeats(bins) for bins in (1, 20_000, 100_000, 10**7)] == [20, 20, 4, 2]
