"""The loop that trains every decoder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from implantc.training import Recipe, bins_in, evaluate, fit, seeded
from implantc.training.windows import Windows

QUICK = Recipe(150, 8, warm_up_ms=20, scored_ms=200, learning_rate=0.2, weight_decay=0, checks=3)


def linear_task(scales=(1.0, 1.0), shift=0):
    inputs = np.random.default_rng(0).normal(size=(600, 3))
    labels = np.roll(inputs[:, :2], -shift, axis=0) * scales
    return from_arrays(inputs, labels, bin_ms=10)


def layer(outputs=2):
    with seeded(0):
        return nn.Linear(3, outputs)


def fitted(recording, recipe=QUICK, module=None, seed=0):
    module = module or layer(recording.outputs)
    parts = recording.split()
    return module, fit(module, [parts.train], [parts.validation], recipe, seed=seed)


def numbered(lengths):
    """Each bin holds its segment's number and its own, and is labelled with its own."""
    segments = np.repeat(np.arange(len(lengths)), lengths)
    bins = np.arange(len(segments))
    whole = from_arrays(np.c_[segments, bins], bin_ms=10, resets=np.cumsum(lengths)[:-1])
    return replace(whole, labels=np.float32(bins[:, None]))


@settings(max_examples=30)
@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.integers(0, 9), st.integers(1, 12))
def test_windows_stay_in_one_segment_and_score_only_warm_bins(lengths, warm_up, scored):
    inputs, targets = Windows([numbered(lengths)], 0, warm_up).draw(20, scored)
    firsts = {0, *np.cumsum(lengths)}
    for window, labels in zip(inputs, targets[..., 0], strict=True):
        assert (window[:, 0] == window[0, 0]).all()
        known = ~labels.isnan()
        assert known.any() and (labels[known] == window[known, 1]).all()
        assert int(window[0, 1]) in firsts or not known[:warm_up].any()


@settings(max_examples=30)
@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.integers(0, 9), st.integers(1, 12))
def test_validation_scores_every_bin_once(lengths, warm_up, scored):
    batches = Windows([numbered(lengths)], 0, warm_up).cover(scored)
    labels = torch.cat([targets.flatten() for _, targets in batches])
    assert labels[~labels.isnan()].tolist() == list(range(sum(lengths)))


def test_a_long_part_is_sampled_where_it_has_labels():
    recording = numbered([1000, 1000, 1000])
    recording.labels[np.arange(3000) % 100 // 10 != 5] = np.nan  # one window in ten has labels
    labels = torch.cat([each for _, each in Windows([recording], 0, 0).cover(10, most_bins=100)])
    assert labels[:, 0, 0].tolist() == list(range(50, 3000, 300))


def test_short_trials_are_not_padded_to_a_long_one():
    batches = Windows([numbered([5000] + [2] * 1000)], 0, 0, width=400).cover(5000)
    assert sum(targets.numel() for _, targets in batches) == 7000


def test_durations_round_to_the_nearest_bin_and_never_to_none():
    assert [bins_in(ms, 50) for ms in (4, 74, 75, 125, 200)] == [1, 1, 2, 3, 4]


def test_missing_labels_are_left_out_of_the_loss():
    recording = linear_task()
    recording.labels[np.random.default_rng(1).random(recording.labels.shape) < 0.9] = np.nan
    module, score = fitted(recording)
    assert score > 0.99
    np.testing.assert_allclose(module.weight.detach(), np.eye(2, 3), atol=0.05)


def test_an_output_in_small_units_counts_as_much_as_one_in_large_units():
    class Bottleneck(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) * torch.tensor([1e-3, 1e3])

    with seeded(0):
        module = Bottleneck(3, 1)
    fitted(linear_task(scales=(1e-3, 1e3)), module=module)
    np.testing.assert_allclose(module.weight.detach()[0], [0.5, 0.5, 0], atol=0.12)


@pytest.mark.parametrize("lag", [3, -2])
def test_outputs_are_scored_against_the_labels_of_the_lag(lag):
    recording = linear_task(shift=lag)
    assert fitted(recording, replace(QUICK, lag_bins=lag))[1] > 0.99
    assert fitted(recording)[1] < 0.1


def test_classes_are_learned_by_cross_entropy():
    inputs = linear_task().inputs
    assert fitted(from_arrays(inputs, inputs.argmax(1), bin_ms=10, classes=True))[1] > 0.93


def test_training_that_only_harms_leaves_the_starting_point():
    recording = linear_task()
    module, score = fitted(recording)
    before = module.weight.detach().clone()
    assert fitted(recording, replace(QUICK, batches=3, learning_rate=50), module)[1] == score
    assert torch.equal(module.weight, before) and not module.training
    assert evaluate(module, [recording.split().validation], QUICK) == score


def test_without_validation_labels_the_last_checkpoint_is_kept():
    recording = linear_task()
    recording.labels[300:] = np.nan
    module, score = fitted(recording)
    assert np.isnan(score) and evaluate(module, [recording.split().train], QUICK) > 0.99


def test_a_seed_repeats_a_run_and_the_callers_state_is_untouched():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    brief = replace(QUICK, batches=10)
    weights = [fitted(linear_task(), brief, seed=seed)[0].weight for seed in (1, 1, 2)]
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[0], weights[2])
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_a_recording_shorter_than_a_window_trains():
    recipe = replace(QUICK, warm_up_ms=5000, scored_ms=5000)
    assert fitted(linear_task().part(0, 40), recipe)[1] > 0.95


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_an_unusable_device_is_refused(device):
    with pytest.raises(InputError, match="--device cpu"):
        fit(layer(), [linear_task()], [linear_task()], QUICK, device=device)


def test_a_training_part_without_labels_is_refused():
    recording = linear_task()
    recording.labels[:300] = np.nan
    with pytest.raises(InputError, match="no labelled bins"):
        fitted(recording)
