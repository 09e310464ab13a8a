"""Channel selection, and the report's electrode failures."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import implantc
from implantc import train
from implantc.decoders import DECODERS
from implantc.decoders.base import Task
from implantc.decoders.channels import narrowed
from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from implantc.training import seeded
from tests.command_line import refusal, succeeds
from tests.decoders.support import decode, held_out_score, reaching, with_classes, with_features

TUNED = [1, 4, 6, 11]


@functools.cache
def mostly_noise():
    """Four of twelve channels follow the behaviour, and the other eight fire much faster."""
    velocity = reaching().labels
    drive = np.hstack([velocity, -velocity]) / velocity.std()
    rates = np.full((len(velocity), 12), 9.0)
    rates[:, TUNED] = np.exp(0.8 * drive).clip(max=12)
    counts = np.random.default_rng(0).poisson(rates)
    return from_arrays(counts, velocity, bin_ms=50, channel_names=[f"e{i}" for i in range(12)])


@functools.cache
def selected():
    return train(mostly_noise(), "wiener", channels=4)


@pytest.mark.parametrize("kind", [lambda same: same, with_features, with_classes])
def test_selection_keeps_the_tuned_channels_and_not_the_busiest(kind):
    recording = kind(mostly_noise())
    model = train(recording, "lean", effort=0.04, channels=1 / 3)
    assert model.settings["channels"] == TUNED and model.graph.channels == 12
    assert held_out_score(model, recording) > 0.6


@pytest.mark.parametrize("name", DECODERS)
def test_every_decoder_can_be_narrowed_to_exactly_the_weights_of_its_channels(name):
    kind, kept = DECODERS[name].load(), np.array([0, 3, 4])
    with seeded(0):
        wide = kind(Task(5, 2, 20.0), **{"units": 9} if "units" in kind.defaults else {}).eval()
        for parameter in wide.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        inputs = torch.poisson(torch.full((2, 40, 5), 3.0))
    narrow = narrowed(wide, kept).eval()
    with torch.no_grad():
        outputs = narrow(inputs[..., kept])
        assert outputs.shape == (2, 40, 2)
        # Silent channels still count in these two: in a layer norm, and as ln(softplus(0)).
        if name not in ("snn3", "aegru"):
            inputs[..., [1, 2]] = 0
            torch.testing.assert_close(outputs, wide(inputs), rtol=1e-4, atol=1e-4)


def test_the_firmware_ignores_and_names_the_dropped_channels_and_saves_their_power():
    recording, dropped = mostly_noise(), sorted(set(range(12)) - set(TUNED))
    build = implantc.compile(selected(), recording)
    assert build.report.io.inputs == 12 and build.report.io.unused_inputs == dropped
    assert f"UNUSED_CHANNELS {{{', '.join(map(str, dropped))}}}" in build.sources.files["decoder.h"]
    whole = implantc.compile(train(recording, "wiener"), recording).report.power
    assert build.report.power.front_end_uw == pytest.approx(whole.front_end_uw / 3)
    switched_off = replace(recording, inputs=recording.inputs.copy())
    switched_off.inputs[:, dropped] = 255
    np.testing.assert_array_equal(*(build.simulate(r).outputs for r in (recording, switched_off)))


def test_fine_tuning_keeps_the_selection_and_can_narrow_it():
    recording = mostly_noise()
    names = recording.channel_names[::-1]
    reordered = replace(recording, inputs=recording.inputs[:, ::-1].copy(), channel_names=names)
    tuned = train(reordered, start_from=selected())
    assert tuned.settings["channels"] == TUNED and held_out_score(tuned, recording) > 0.6
    assert train(recording, start_from=tuned, channels=[11, 4]).settings["channels"] == [4, 11]
    assert set(train(recording, start_from=tuned, channels=0.25).settings["channels"]) < set(TUNED)
    with pytest.raises(InputError, match="from 1 to 4"):
        train(recording, start_from=tuned, channels=5)


def test_selection_never_reads_the_test_part():
    altered = replace(mostly_noise(), inputs=mostly_noise().inputs.copy())
    altered.split().test.inputs[:] = 0
    model = train(altered, "wiener", channels=4)
    np.testing.assert_array_equal(decode(model, altered), decode(selected(), altered))


@pytest.mark.parametrize("wanted", [0, 13, -0.5, 2.5, 0.0, float("nan"), [], [3, 12], [0.5], "all"])
def test_an_impossible_number_of_channels_is_refused(wanted):
    with pytest.raises(InputError, match="Cannot keep"):
        train(mostly_noise(), channels=wanted)


def test_the_command_takes_a_count_or_a_share(tmp_path):
    np.savez(tmp_path / "day.npz", spikes=mostly_noise().inputs, velocity=mostly_noise().labels)
    command = ["train", tmp_path / "day.npz", "--bin-ms", 50, "--decoder", "wiener"]
    command += ["-o", tmp_path / "model", "--channels"]
    for typed, count in (("1", 1), ("0.5", 6), ("25 %", 3), ("100%", 12)):
        succeeds(*command, typed)
        settings = implantc.load_model(tmp_path / "model").settings
        assert len(settings.get("channels", range(12))) == count
    assert "a share such as 25%" in refusal(*command, "half")


def test_a_builds_own_report_shows_what_the_firmware_scores_with_electrodes_dead(tmp_path):
    build, test = implantc.compile(selected(), mostly_noise()), mostly_noise().split().test
    build.save(tmp_path / "out")
    failures = json.loads((tmp_path / "out/report.json").read_text())["electrode_failures"]
    assert failures["electrodes"] == 4 and failures["failed"] == [0, 1, 2]
    assert failures["mean"][0] == pytest.approx(build.report.accuracy.fixed)
    assert failures["mean"] == sorted(failures["mean"], reverse=True)
    reports = [
        build.simulate(replace(test, inputs=test.inputs * (np.arange(12) != channel)))
        for channel in TUNED
    ]
    assert min(abs(each.accuracy.fixed - failures["worst"][1]) for each in reports) < 1e-6
    assert "electrode_failures" not in reports[0]
    assert "Accuracy as electrodes fail" in (tmp_path / "out/report.html").read_text()
