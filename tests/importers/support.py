"""Small recordings, and running an imported graph beside its source."""

import numpy as np
import torch

from implantc.importers import import_model
from implantc.recordings import from_arrays
from implantc.simulator.executors import FloatExecutor

CHANNELS, UNITS, OUTPUTS = 7, 6, 2


def counts(bins=60, channels=CHANNELS, seed=1):
    return np.random.default_rng(seed).poisson(0.9, (bins, channels)).astype(np.float32)


def recording(outputs=OUTPUTS, bins=200, channels=CHANNELS, bin_ms=10):
    """Its counts differ from those that the tests then run."""
    labels = np.random.default_rng(2).normal(size=(bins, outputs)) if outputs else None
    return from_arrays(counts(bins, channels, seed=0), labels, bin_ms=bin_ms)


def built(make, seed=0):
    torch.manual_seed(seed)
    return make()


def imported(source, outputs=OUTPUTS, **options):
    return import_model(source, recording(outputs), **options).graph


def decoded(graph, inputs):
    return FloatExecutor(graph).decode(inputs).outputs


def assert_same(graph, inputs, expected):
    expected = np.asarray(expected.detach() if torch.is_tensor(expected) else expected)
    assert expected.std(axis=0).max() > 1e-4, "the source's output is too flat to compare"
    np.testing.assert_allclose(decoded(graph, inputs), expected, rtol=1e-4, atol=2e-5)


def nodes(graph, kind):
    return [node for node in graph.nodes if isinstance(node, kind)]
