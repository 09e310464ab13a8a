"""From a file of samples to firmware that takes samples."""

import json
import re

import numpy as np
import pytest
import torch

import implantc
from implantc import signals
from implantc.simulator.verification import run_pushed
from implantc.support.errors import InputError
from tests.command_line import implantc_command, refusal, succeeds

RATE, NAMES = 10_000, np.array([f"e{index}" for index in range(12)])


def built(*arguments):
    result = implantc_command(*arguments)
    assert result.status in (0, 3), result.err + result.out  # within its budget or not
    return implantc.load_build(arguments[-1])


def pushed(build, samples):
    """The machine code's outputs, in real units."""
    integers = run_pushed(build.program, build.image, "decoder", samples).outputs
    return build.quantized.outputs.to_real(integers)


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Two halves of one synthetic recording. The later has its channels in reverse."""
    folder = tmp_path_factory.mktemp("days")
    spikes = implantc.synthetic_reaching(seconds=50, channels=12, bin_ms=50)

    counts = implantc.from_arrays(
        spikes.inputs, spikes.labels, bin_ms=50, channel_names=list(NAMES)
    )
    implantc.synthesize_broadband(counts, folder / "both.npz", sample_hz=RATE)
    raw, cut = np.load(folder / "both.npz")["raw"], 800
    for name, bins, order in (("one", slice(cut), 1), ("two", slice(cut, None), -1)):
        rows = raw.reshape(1000, -1, 12)[bins].reshape(-1, 12)[:, ::order]
        arrays = {"raw": rows, "channel_names": NAMES[::order], "velocity": spikes.labels[bins]}
        np.savez(folder / f"{name}.npz", fs=RATE, **arrays)
    return folder, counts.part(0, cut), raw[cut * 500 :]


@pytest.fixture(scope="module")
def crossings(days):
    folder = days[0]
    options = ("--front-end", "crossings", "--bin-ms", 50, "--decoder", "wiener")
    return built(
        "build", folder / "one.npz", *options, "--test", folder / "two.npz", "-o", folder / "a"
    )


def test_the_firmware_gives_from_samples_what_simulate_reports(days, crossings, tmp_path):
    folder, _, later = days
    implantc_command(
        "simulate", folder / "a", folder / "two.npz", "--outputs", tmp_path / "out.npy"
    )
    outputs = crossings.quantized.outputs.to_real(np.load(tmp_path / "out.npy"))
    assert np.array_equal(pushed(crossings, later), outputs)
    assert "decoder_push" in (folder / "a/firmware/decoder.h").read_text()
    # A file that was read through a front end of its own is filtered again with the build's.
    own = implantc.load_recording(folder / "two.npz", front_end="sbp", bin_ms=50)
    assert np.array_equal(crossings.simulate(own).outputs, outputs)
    found = succeeds("inspect", folder / "two.npz", "--build", folder / "a", "--json")
    assert json.loads(found.out)["channel_names"] == list(NAMES)


def test_a_later_file_has_to_suit_the_front_end(days, crossings, tmp_path):
    folder, counts, later = days

    def refused(*options, **arrays):
        np.savez(tmp_path / "later.npz", **arrays)
        return refusal("simulate", folder / "a", tmp_path / "later.npz", *options)

    assert "front end takes 10,000" in refused(raw=later, fs=15_000)
    assert "has 11 channels" in refused(raw=later[:, 1:], fs=RATE)
    assert "--threshold would change" in refused("--threshold", 3, raw=later, fs=RATE)
    assert "holds counts" in refused(spikes=counts.inputs)


def test_recalibration_measures_the_noise_again(days, crossings, tmp_path):
    folder, _, later = days
    np.savez(tmp_path / "loud.npz", raw=2 * later, fs=RATE)
    again = built("recalibrate", folder / "a", tmp_path / "loud.npz", "-o", tmp_path / "b")
    before, after = (build.quantized.front_end for build in (crossings, again))
    assert after.recipe == before.recipe
    assert np.allclose(after.rms, 2 * before.rms, rtol=0.15)


@pytest.mark.parametrize("unsigned", [False, True])
def test_the_header_says_how_to_make_samples_of_the_files_values(days, tmp_path, unsigned):
    _, counts, later = days
    values = np.uint16(later.astype(int) + 32_768) if unsigned else later * 1e-6
    options = {"sample_hz": RATE, "front_end": "sbp", "bin_ms": 50}
    recording = implantc.from_samples(values, counts.labels[:200], **options)
    build = implantc.compile(implantc.train(recording, "wiener", taps=1), recording)
    build.save(tmp_path / "build")
    header = (tmp_path / "build/firmware/decoder.h").read_text()
    zero, step = map(float, re.findall(r"DECODER_SAMPLE_(?:ZERO|STEP) \(?([\d.e+-]+)", header))
    excerpt = recording.origin.excerpt
    assert np.abs((values[-len(excerpt) :] - zero) / step - excerpt).max() <= 0.501


def test_numbered_classes_are_pointed_out(days):
    later, options = days[2], {"sample_hz": RATE, "front_end": "sbp", "bin_ms": 50}
    gestures = np.arange(len(later)) // 7_777 % 3
    for labels, is_noted in ((gestures, True), (np.sin(np.arange(len(later)) / 900), False)):
        notes = implantc.from_samples(later, labels, **options).notes
        assert any("--classes" in note for note in notes) == is_noted


def test_a_dropped_channel_is_not_filtered_and_a_small_chip_gets_short_blocks(days):
    folder, _, later = days
    options = {"front_end": "bands", "band": [(300, 1000), (1000, 3000)], "bin_ms": 50}
    recording = implantc.load_recording(folder / "one.npz", **options)
    model = implantc.train(recording, "wiener", channels=4, taps=2)
    build = implantc.compile(model, recording, target="stm32l053")
    assert len(model.settings["channels"]) == 4 * 3
    assert signals.filtered_channels(build.quantized) == model.settings["channels"][:4]
    assert 2 * 12 * build.quantized.front_end.block_samples <= 2048
    outputs = build.simulate(build.load_recording(folder / "two.npz").part(0, 20)).outputs
    assert np.array_equal(pushed(build, later[: 20 * 500]), outputs)


def test_a_model_of_counts_goes_behind_a_front_end(days):
    folder, counts, later = days
    model = implantc.train(counts, "wiener", taps=2)
    reversed_file = implantc.load_recording(folder / "two.npz", front_end="crossings", bin_ms=50)
    build = implantc.compile(model, reversed_file)
    features = signals.features(build.quantized.front_end, later[:, ::-1])
    assert np.corrcoef(features.T[0], reversed_file.inputs.T[-1])[0, 1] > 0.99
    outputs = build.simulate(build.load_recording(folder / "two.npz")).outputs
    assert np.array_equal(pushed(build, np.ascontiguousarray(later[:, ::-1])), outputs)
    power = implantc.load_recording(folder / "two.npz", front_end="sbp", bin_ms=50)
    with pytest.raises(InputError, match="takes counts"):
        implantc.compile(model, power)


def test_an_imported_model_goes_behind_a_front_end(days):
    later = days[2]
    options = {"sample_hz": RATE, "front_end": "sbp", "bin_ms": 50}
    recording = implantc.from_samples(later, None, **options)
    torch.manual_seed(0)
    layer = torch.nn.Linear(12, 2)
    build = implantc.compile(layer, recording)
    features = signals.float_features(build.quantized.front_end, later)
    expected = layer(torch.tensor(features, dtype=torch.float32)).detach().numpy()
    decoded = pushed(build, later)
    assert np.abs(decoded - expected).max() < 0.05 * expected.std(axis=0).max()


def test_synthesize_writes_samples_that_replace_only_their_own_kind(tmp_path):
    options = ("broadband", "--seconds", 1, "--sample-hz", 2000, "-o", tmp_path / "a.npz")
    for _ in range(2):
        assert "2,000 synthetic samples of 96" in succeeds("synthesize", *options).out
    np.savez(tmp_path / "a.npz", mine=1)
    assert "did not write it" in refusal("synthesize", *options)
