"""Means, deviations, wider bins and classes are folded into the graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from implantc.importers import import_model
from implantc.importers.framing import Framing
from implantc.ir.graph import Function
from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from tests.importers.styles.base import held, windowed
from tests.importers.styles.sequences import BatchFirstGru
from tests.importers.styles.windows import CausalPooling, StridedPooling, WienerFilter
from tests.importers.support import (
    CHANNELS,
    assert_same,
    built,
    counts,
    decoded,
    imported,
    nodes,
)

MEAN, STD = np.linspace(0.5, 3, CHANNELS), np.linspace(2, 0.7, CHANNELS)


def usage(module, inputs):
    return module.eval().usage(torch.tensor(inputs, dtype=torch.float32)).detach()


def classes(names):
    labels = np.arange(200) % len(names)
    return from_arrays(counts(200, seed=0), labels, bin_ms=10, classes=names)


@pytest.mark.parametrize("style", [BatchFirstGru, CausalPooling, StridedPooling])
def test_the_graph_takes_raw_narrow_bins_and_gives_real_units(style):
    module = built(style)
    graph = imported(
        module, input_mean=MEAN, input_std=STD, output_mean=[5, -3], output_std=10, model_bin_ms=30
    )
    wide = counts().reshape(-1, 3, CHANNELS).sum(axis=1)
    slow = usage(module, (wide - MEAN) / STD)
    assert_same(graph, counts(), held(slow, 3, 60) * 10 + torch.tensor([5, -3]))


def test_wider_bins_of_continuous_features_are_means():
    module, features = built(BatchFirstGru), counts() * 0.37
    model = import_model(module, from_arrays(features, bin_ms=10), model_bin_ms=20, input_mean=MEAN)
    slow = usage(module, features.reshape(-1, 2, CHANNELS).mean(axis=1) - MEAN)
    assert_same(model.graph, features, held(slow, 2, 60))


def test_numbers_may_be_typed_or_saved_or_tensors(tmp_path):
    module = built(lambda: nn.Linear(CHANNELS, 2))
    np.save(tmp_path / "mean.npy", MEAN[None])
    expected = module(torch.tensor(counts() - MEAN).float())
    for mean in (str(tmp_path / "mean.npy"), str(MEAN.tolist()), torch.tensor(MEAN)):
        assert_same(imported(module, input_mean=mean), counts(), expected)


def test_a_channel_that_was_silent_in_training_is_ignored():
    module, deviations = built(lambda: nn.Linear(CHANNELS, 2)), np.r_[1e-8, 0, STD[2:]]
    scaled = np.c_[np.zeros((60, 2)), counts()[:, 2:] / STD[2:]]
    graph = imported(module, input_std=deviations)
    assert_same(graph, counts(), module(torch.tensor(scaled).float()))


@pytest.mark.parametrize("units", [[1e-6] * 3 + [50] * 4, [1e-9] * 7, [1e7] + [1] * 6])
def test_live_channels_are_kept_whatever_their_units(units):
    module = built(lambda: nn.Linear(CHANNELS, 2))
    features = np.float32((counts(200) + 0.3) * units)
    mean, std = features.mean(axis=0), features.std(axis=0)
    model = import_model(module, from_arrays(features, bin_ms=10), input_mean=mean, input_std=std)
    assert_same(model.graph, features, module(torch.tensor((features - mean) / std)))


@pytest.mark.parametrize("epsilon", [0, 1e-8, 1e-5, 1e-4])
@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize("wakes", [False, True])
def test_an_epsilon_is_harmless_among_counts_and_features(epsilon, scale, wakes):
    module, bins = built(lambda: nn.Linear(CHANNELS, 2)), counts(200) * scale
    trained = bins * (np.arange(CHANNELS) > 0)
    std = trained.std(axis=0) + epsilon
    model = import_model(module, from_arrays(bins if wakes else trained, bin_ms=10), input_std=std)
    assert_same(model.graph, bins, module(torch.tensor(trained / np.r_[1, std[1:]]).float()))


@pytest.mark.parametrize(
    "fault", [{"mean": MEAN * 1.01}, {"deviation": STD[::-1]}, {"factor": 2}, {"averages": True}]
)
def test_a_fault_in_our_framing_is_caught_and_owned(monkeypatch, fault):
    around = Framing.around
    monkeypatch.setattr(Framing, "around", lambda self, *a: around(replace(self, **fault), *a))
    with pytest.raises(InputError, match=r"on real bins.*a fault in implantc"):
        imported(built(BatchFirstGru), input_mean=MEAN, input_std=STD, model_bin_ms=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_bin_ms": 25}, "not a whole number"),
        ({"model_bin_ms": 5}, "not a whole number"),
        ({"model_bin_ms": float("nan")}, "not a whole number"),
        ({"model_bin_ms": 1e6}, "shorter than one bin"),
        ({"input_mean": [1, 2]}, "has 2 numbers. Give one, or 7"),
        ({"input_mean": "1,two"}, "Cannot read the input mean"),
        ({"input_mean": "absent.npy"}, "Cannot read the input mean"),
        ({"input_std": -1}, "impossible"),
        ({"input_std": 0}, "is zero"),
        ({"output_mean": [np.nan, 0]}, "impossible"),
    ],
)
def test_impossible_framing_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        imported(nn.Linear(CHANNELS, 2), **options)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(-1), nn.Sigmoid()])
def test_a_classifier_ends_in_argmax_with_no_softmax(last):
    module = built(lambda: nn.Sequential(nn.Linear(CHANNELS, 3), last))
    model = import_model(module, classes(names := ["left", "right", "up"]), model_classes=names)
    expected = module(torch.tensor(counts())).argmax(1, keepdim=True)
    assert model.classes == ("left", "right", "up")
    assert not nodes(model.graph, Function)
    assert_same(model.graph, counts(), expected.double())


def test_one_probability_decides_between_two_classes():
    module = built(lambda: nn.Sequential(nn.Linear(CHANNELS, 1, bias=False), nn.Sigmoid()))
    graph = import_model(module, classes(["rest", "move"]), model_classes="move,rest").graph
    assert_same(graph, counts(), (module(torch.tensor(counts())) > 0.5).double())


def test_numbered_classes_need_not_all_occur():
    module = built(lambda: nn.Linear(CHANNELS, 4))
    assert import_model(module, classes(["0", "3"])).classes == ("0", "1", "2", "3")
    with pytest.raises(InputError, match=r"tells 4 classes apart, but .* has 3 classes"):
        import_model(module, classes(["left", "right", "up"]))


def test_the_user_may_choose_the_output_the_layout_and_the_initial_state():
    gru, start = built(lambda: nn.GRU(CHANNELS, 2)), torch.ones(1, 1, 2)
    inputs = torch.tensor(counts())
    assert_same(imported(gru, initial_state=start), counts(), gru(inputs[:, None], start)[0][:, 0])
    wiener = built(WienerFilter)
    by_channel = windowed(lambda windows: wiener(windows.mT), inputs, 10)
    assert_same(imported(wiener, layout="BCT", window_bins=10), counts(), by_channel)
    cell = built(lambda: nn.LSTMCell(CHANNELS, 2))
    memory = decoded(imported(cell, model_output=1), counts())[0]
    np.testing.assert_allclose(memory, cell(inputs[0])[1].detach(), atol=1e-6)
