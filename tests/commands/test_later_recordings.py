"""A build meets another file: it reads it as the first, and says which bins it has seen."""

import json
from dataclasses import replace

import numpy as np
import pytest

import implantc
from implantc.recordings.scoring import score
from tests.command_line import refusal, succeeds

WIENER = ["--decoder", "wiener"]
NAMES = np.array([f"e{index}" for index in range(24)])


def day(reaching, start, order=slice(None)):
    """The behaviour can be decoded from `power`, in whole numbers, and not from `spikes`."""
    part = reaching.part(start, start + 3000)
    noise = np.random.default_rng(start).poisson(1, part.inputs.shape)
    arrays = {"spikes": noise, "power": part.inputs[:, order], "channel_names": NAMES[order]}
    return arrays | {"vel": part.labels, "pos": part.labels.cumsum(axis=0), "bin_ms": 20}


@pytest.fixture(scope="module")
def folder(reaching, tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    np.savez(folder / "day1.npz", **day(reaching, 0))
    np.savez(folder / "day2.npz", **day(reaching, 3000, np.random.default_rng(0).permutation(24)))
    reading = ["--spikes", "power", "--behavior", "vel", "--features", "--rebin-ms", 40]
    succeeds("build", folder / "day1.npz", *reading, *WIENER, "-o", folder / "out")
    return folder


def simulated(build, path):
    return json.loads(succeeds("simulate", build, path, "--json").out)["accuracy"]


def test_every_command_reads_a_later_file_as_the_first_was_read(folder, reaching, tmp_path):
    out, day1, day2 = folder / "out", folder / "day1.npz", folder / "day2.npz"
    build, later = implantc.load_build(out), reaching.part(3000, 6000)
    inputs, labels = (each.reshape(1500, 2, -1).mean(1) for each in (later.inputs, later.labels))
    expected = score(np.array(list(map(build.stream().step, inputs))), labels)
    accuracy = simulated(out, day2)
    assert accuracy["fixed"] == pytest.approx(expected, abs=1e-6) and expected > 0.2
    assert not accuracy["may_include_training_data"]
    succeeds("train", day2, "--from", out, "-o", tmp_path / "model")
    succeeds("recalibrate", out, day2, "-o", tmp_path / "a")
    succeeds("compile", tmp_path / "model", "--calibrate", day2, "-o", tmp_path / "b")
    succeeds("compile", out, "--calibrate", day1, "--test", day2, "-o", tmp_path / "c")
    for made in (implantc.load_build(tmp_path / name) for name in "abc"):
        assert made.interface.channel_names == tuple(NAMES)
        assert made.interface.read_as.spikes == "power"
        assert made.report.accuracy.fixed == pytest.approx(expected, abs=0.15)


def test_python_refuses_a_recording_that_was_read_another_way(folder):
    build, path = implantc.load_build(folder / "out"), folder / "day2.npz"
    for options, remedy in (({}, "--spikes 'power'"), ({"spikes": "power"}, "--features")):
        with pytest.raises(implantc.InputError, match=remedy):
            build.simulate(implantc.load_recording(path, behavior="vel", rebin_ms=40, **options))


def test_a_stream_takes_channels_in_the_order_that_it_is_told(folder):
    build = implantc.load_build(folder / "out")
    later = build.load_recording(folder / "day2.npz").part(0, 50)
    outputs = list(map(build.stream(later.channel_names).step, later.inputs))
    np.testing.assert_array_equal(outputs, build.simulate(later).outputs)
    with pytest.raises(implantc.InputError, match="lacks the model's channels e0"):
        build.stream(list(NAMES[1:]))


def test_a_score_on_training_bins_says_so_and_gives_the_others(built, recording_file, tmp_path):
    data = dict(np.load(recording_file))
    spikes, velocity = data["spikes"][4001:], data["velocity"][4001:]
    np.savez(tmp_path / "copy.npz", spikes=spikes, velocity=velocity, bin_ms=20)
    outputs = ["--outputs", tmp_path / "o.npy", "--real-units", "-o", tmp_path / "report"]
    printed = succeeds("simulate", built, tmp_path / "copy.npz", *outputs).out
    accuracy = json.loads((tmp_path / "report" / "report.json").read_text())["accuracy"]
    assert accuracy["may_include_training_data"] and accuracy["seen_bins"] == 499
    others = score(np.load(tmp_path / "o.npy")[499:], velocity[499:])
    assert accuracy["unseen"]["fixed"] == pytest.approx(others)
    for text in (printed, (tmp_path / "report" / "report.html").read_text()):
        assert "499 of the 1,899 scored bins" in text and f"scores {others:.2f} (" in text
    np.save(tmp_path / "bare.npy", data["spikes"][100:400])
    accuracy = simulated(built, tmp_path / "bare.npy")
    assert (accuracy["seen_bins"], accuracy["unseen"]) == (300, None)


def test_bins_that_only_calibrated_a_build_count_as_seen(built, reaching, tmp_path):
    other = implantc.synthetic_reaching(seed=5, seconds=20, channels=24, bin_ms=20)
    other = replace(other, labels=None, trial_starts=None)
    build = implantc.compile(built, other, test=other.part(200, 600))
    assert build.report.accuracy.seen_bins == 400
    build.save(tmp_path / "out")
    assert implantc.load_build(tmp_path / "out").simulate(other).accuracy.seen_bins == 1000


def test_a_rebuild_keeps_edited_c_and_crlf_is_no_edit(folder, tmp_path, monkeypatch):
    out, day2 = tmp_path / "out", folder / "day2.npz"
    build = implantc.load_build(folder / "out")
    build.save(out)
    for path in (out / "firmware").glob("*.[ch]"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "edited" not in succeeds("simulate", out, day2).err
    build.save(out)
    source = out / "firmware" / "decoder.c"
    source.write_text(source.read_text() + "/* mine */")
    monkeypatch.setattr(implantc.api, "train", lambda *_, **__: pytest.fail("It trained."))
    assert "firmware/decoder.c was edited" in refusal("build", day2, "-o", out)
    with pytest.raises(implantc.InputError, match="was edited"):
        build.save(out)
    assert source.read_text().endswith("/* mine */")
