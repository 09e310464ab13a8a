"""An imported classifier is tried on the labels before it is compiled."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import implantc

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(3, size=100).repeat(10)
COUNTS = RANDOM.poisson([1, 1, 12] + 12 * np.eye(3)[CLASSES] * [1, 1, 2])


@pytest.fixture(scope="module")
def recording():
    return implantc.from_arrays(COUNTS, CLASSES, bin_ms=50, classes=["up", "down", "rest"])


@pytest.fixture(scope="module")
def network():
    """It picks the channel with the highest standard score."""
    network = torch.nn.Linear(3, 3)
    network.weight.data, network.bias.data = torch.eye(3), torch.zeros(3)
    return network


@pytest.fixture(scope="module")
def model(network, recording):
    return implantc.import_model(
        network, recording, input_mean=COUNTS.mean(0), input_std=COUNTS.std(0)
    )


def test_a_classifier_that_works_is_built_and_its_header_lists_its_classes(model, recording):
    build = implantc.compile(model, recording)
    header = build.sources.files["decoder.h"]
    assert build.report.accuracy.fixed > 0.98
    assert 0 < header.index('"up"') < header.index('"down"') < header.index('"rest"')


def test_a_classifier_at_chance_is_refused(model, recording):
    with pytest.raises(implantc.InputError, match="no better than chance"):
        implantc.compile(model, replace(recording, labels=recording.labels[::-1]))


def test_forgotten_input_scaling_is_named_even_above_chance(network, recording):
    with pytest.raises(implantc.InputError, match="if the inputs are standardised first"):
        implantc.compile(network, recording)
