"""A slip in a Python call gets a message that names the argument, and NumPy's numbers just work."""

from pathlib import Path

import numpy as np
import pytest

import implantc
from tests.command_line import refusal


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("implantc.train('day1.npz')", "`recordings` of train .* not str.*load_recording"),
        ("implantc.train(recording.inputs, recording.labels)", "not ndarray.*from_arrays"),
        ("implantc.train(recording, seed=1.5)", "`seed` of train must be int"),
        ("implantc.train(recording, split='50,25,25')", r"must be Sequence\[float\]"),
        ("implantc.compile(recording, build)", "`recording` of compile must be Recording"),
        ("implantc.compile(build, recording, test='day2.npz')", "`test` of compile"),
        ("implantc.compile(build, recording, sparsity='0.5')", "must be float"),
        ("implantc.compile(build, recording, weightbits=4)", "Did you mean weight_bits"),
        ("implantc.compile(build, recording, seed=-1)", "seed -1 is out of range"),
        ("implantc.recalibrate(build.model, recording)", "`build` of recalibrate"),
        ("build.simulate(recording.inputs)", "`recording` of simulate"),
        ("build.simulate(recording.part(0, 0))", "no bins"),
    ],
)
def test_a_slip_is_named(built, reaching, call, words):
    names = {"implantc": implantc, "recording": reaching, "build": implantc.load_build(built)}
    with pytest.raises(implantc.InputError, match=words):
        eval(call, names)


def test_a_negative_seed_is_refused_on_the_command_line(built, recording_file, tmp_path):
    arguments = [built, "--calibrate", recording_file, "--seed", -1, "-o", tmp_path / "out"]
    assert "out of range" in refusal("compile", *arguments)


def test_numpy_numbers_and_a_home_path_are_understood(built, reaching, tmp_path, monkeypatch):
    options = {"seed": np.int64(3), "max_count": np.uint8(30), "split": np.array([2, 1, 1]) / 4}
    build = implantc.compile(built, reaching, **options)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    build.save("~/out")
    assert not Path("~").exists()
    assert implantc.load_build("~/out").report.provenance.seed == 3
