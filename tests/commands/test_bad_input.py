"""Bad input gets one clear message, and loses nothing."""

import shutil

import numpy as np
import pytest

from implantc import load_build
from tests.command_line import refusal


def with_value(spikes, value):
    changed = spikes.astype(float)
    changed[7, 2] = value
    return changed


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (lambda d: d, ["--behavior", "velocty"], "velocity"),
        (lambda d: d | {"position": d["velocity"] + 1}, [], "--behavior"),
        (lambda d: d | {"velocity": d["velocity"][:-9]}, ["--behavior", "velocity"], "5991"),
        (lambda d: d | {"spikes": with_value(d["spikes"], -1)}, [], "negative"),
        (lambda d: d | {"spikes": with_value(d["spikes"], np.nan)}, [], "NaN"),
        (lambda d: d, ["--name", "2fast"], "2fast"),
        (lambda d: d, ["--target", "stm32l467"], "stm32l476"),
        (lambda d: d, ["--decoder", "grew"], "gru"),
        (lambda d: d, ["--weight-bits", "five"], "4, 8 or 16"),
        (lambda d: d, ["--split", "80,20,0"], "nothing to test"),
        (lambda d: d, ["--set", "seed=3"], "seed"),
    ],
)
def test_build_refuses_before_it_trains(recording_file, tmp_path, change, arguments, words):
    np.savez(tmp_path / "day.npz", **change(dict(np.load(recording_file))))
    assert words in refusal("build", tmp_path / "day.npz", *arguments, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_missing_files_are_named(built, recording_file, tmp_path):
    out, absent = ["-o", tmp_path / "out"], tmp_path / "absent.mat"
    assert "absent.mat does not exist" in refusal("build", absent, *out)
    assert "absent.mat does not exist" in refusal(
        "compile", absent, "--calibrate", recording_file, *out
    )
    assert "is not a build" in refusal("simulate", tmp_path, recording_file)


def test_another_channel_count_or_bin_width_is_refused(built, reaching, tmp_path):
    np.save(tmp_path / "fewer.npy", reaching.inputs[:, :20])
    np.savez(tmp_path / "slower.npz", spikes=reaching.inputs, bin_ms=50)
    assert "20 channels, but the model takes 24" in refusal(
        "simulate", built, tmp_path / "fewer.npy"
    )
    assert "takes 20 ms bins" in refusal("simulate", built, tmp_path / "slower.npz")


def test_files_that_are_not_ours_are_never_replaced(built, recording_file, reaching, tmp_path):
    mine = tmp_path / "mine.npy"
    np.save(mine, reaching.labels)
    before = mine.read_bytes()
    assert "did not write" in refusal("build", recording_file, "-o", tmp_path)
    assert "not a saved implantc model" in refusal("train", recording_file, "-o", mine)
    assert "earlier outputs" in refusal("simulate", built, recording_file, "--outputs", mine)
    assert "the build itself" in refusal("recalibrate", built, recording_file, "-o", built)
    assert mine.read_bytes() == before


def test_a_report_never_replaces_another_build(built, recording_file, tmp_path):
    shutil.copytree(built, tmp_path / "other")
    assert "holds a build" in refusal("simulate", built, recording_file, "-o", tmp_path / "other")


def test_saving_over_a_build_keeps_the_users_additions(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "out")
    (folder / "firmware" / "main.c").write_text("mine")
    load_build(built).save(folder)
    assert (folder / "firmware" / "main.c").read_text() == "mine"
    assert (folder / "report.html").read_bytes() == (built / "report.html").read_bytes()
