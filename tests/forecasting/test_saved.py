"""Saved forecasters: one from an earlier release, and damaged ones. Never regenerate the first."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import implantc
from implantc.forecasting.network import SIZES, Size
from tests.compiler.saved_files import damaged_arrays, read_saved, write_saved
from tests.forecasting.conftest import circling
from tests.mutation import damaged_bytes, damaged_tree, message_of, outcomes

# Trained on circling(1, channels=4). Its size is none of the product's, to keep the file small.
SAVED = Path(__file__).parent / "saved" / "format-1.safetensors"
TINY = {"tiny": Size(levels=2, attended=1, width=8, features=4, embedding=4)}


@mock.patch.dict(SIZES, TINY)
def test_a_saved_forecaster_gives_the_forecasts_that_it_gave():
    with np.load(SAVED.with_suffix(".npz")) as before:
        recording = implantc.from_arrays(before["inputs"], bin_ms=50, name="day1")
        now = implantc.load_forecaster(SAVED).predict(recording)
        np.testing.assert_allclose(now.behaviour, before["behaviour"], atol=1e-4)
        np.testing.assert_allclose(now.activity, before["activity"], atol=1e-4)


def test_the_sizes_that_files_name_keep_their_meaning():
    assert (SIZES["small"], SIZES["paper"]) == (Size(3, 1, 48, 24, 32), Size(4, 3, 128, 64, 128))


@mock.patch.dict(SIZES, TINY)
def use(path):
    forecaster, recording = implantc.load_forecaster(path), circling(1, channels=4)
    forecaster.predict(recording.part(0, 40))
    implantc.forecasting.taught([recording], forecaster, 100, (0.05, 0.05, 0.9))


def attempt(case):
    damage, seed = case
    content, arrays = read_saved(SAVED)
    if damage == "structure":  # the weights' names would crowd out the rest
        content |= damaged_tree({k: v for k, v in content.items() if k != "weights"}, seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved")
        write_saved(path, content, damaged_arrays(arrays, seed) if damage == "arrays" else arrays)
        if damage == "bytes":
            path.write_bytes(damaged_bytes(path.read_bytes(), seed))
        use(path)


@pytest.mark.parametrize("damage", ["bytes", "structure", "arrays"])
def test_a_damaged_forecaster_is_refused_or_works(damage):
    found = outcomes(attempt, [(damage, seed) for seed in range(20)])
    assert found["refused"] and found["accepted"]


def attempt_with(fields):
    content, arrays = read_saved(SAVED)
    with tempfile.TemporaryDirectory() as folder:
        write_saved(Path(folder, "saved"), content | fields, arrays)
        use(Path(folder, "saved"))


@pytest.mark.parametrize(
    "fields", [{"history": 2**31}, {"history": 0, "horizon": 15}, {"known": []}]
)
def test_impossible_sizes_are_refused_before_they_are_allocated(fields):
    assert "out of range" in message_of(attempt_with, fields)
