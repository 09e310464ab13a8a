import numpy as np
import pytest

from implantc import load_recording, signals
from implantc.support.errors import InputError
from tests.raw.writers import BIN, BIN_MS


def read(path, front_end="sbp", bin_ms=BIN_MS, **options):
    return load_recording(path, front_end=front_end, bin_ms=bin_ms, **options)


def refusal(path, **options):
    with pytest.raises(InputError) as refused:
        read(path, **options)
    return str(refused.value)


def assert_holds(recording, samples, stretches=1):
    """Its inputs are the features of these very samples, with a reset after each stretch."""
    front_end = recording.origin.front_end
    expected = [signals.features(front_end, part) for part in np.split(samples, stretches)]
    assert np.array_equal(recording.inputs, np.vstack(expected))
    assert list(recording.resets) == [len(expected[0]) * i for i in range(1, stretches)]
    excerpt = recording.origin.excerpt
    assert len(excerpt) and np.array_equal(excerpt, samples[-len(excerpt) :])


def bin_means(values):
    return values.reshape(len(values) // BIN, BIN, -1).mean(axis=1)
