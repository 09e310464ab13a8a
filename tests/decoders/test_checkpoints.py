"""Published checkpoints and bare state dicts, against plain references."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from implantc import train
from implantc.decoders import DECODERS, load_checkpoint, to_module
from implantc.ir.tracking import without_tracker
from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from implantc.training import seeded
from tests import needs
from tests.decoders import references
from tests.decoders.support import decode, reaching, with_classes

DAYS = ("indy_20160622_01", "loco_20170210_03")
PUBLISHED = [
    *(("tiny-rsnn", f"tinyrsnn/{day}.pth") for day in (*DAYS, "indy_20170131_02")),
    *(
        (name, f"neurobench/{name}_{day}.pth")
        for name in ("ann2d", "ann3d", "snn3")
        for day in DAYS
    ),
    *(("snn2", f"neurobench/snn2_{day}.pt") for day in DAYS),
]
REFERENCES = {
    "tiny-rsnn": references.rsnn,
    "ann2d": references.ann2d,
    "ann3d": references.ann3d,
    "snn2": references.snn2,
    "snn3": references.snn3,
}


def spikes(channels=96, bins=300):
    return from_arrays(np.random.default_rng(0).random((bins, channels)) < 0.06, bin_ms=4)


def published(file):
    """The checkpoint's path, and an input with its number of channels."""
    return needs.shared(f"data/checkpoints/{file}"), spikes(192 if "loco" in file else 96)


def run_reference(reference, state, recording, **options):
    widened = {key: tensor.double() for key, tensor in state.items()}
    return reference(widened, torch.tensor(recording.inputs).double(), **options).numpy()


def loaded(state, name, recording, folder):
    torch.save(state, folder / "state.pt")
    return load_checkpoint(folder / "state.pt", name, recording)


@pytest.mark.parametrize(("name", "file"), PUBLISHED)
def test_a_published_checkpoint_follows_its_equations(name, file):
    path, recording = published(file)
    state = torch.load(path, weights_only=True, map_location="cpu")
    expected = run_reference(REFERENCES[name], state.get("model_state_dict", state), recording)
    assert expected[100:].std(axis=0).min() > 1e-3
    actual = decode(load_checkpoint(path, name, recording), recording)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def random_state(layers):
    """A state dict with the authors' keys, for the models whose weights were not published."""
    return {
        f"{name}.{key}": tensor + torch.rand(tensor.shape) / 8 if tensor.ndim == 1 else tensor
        for name, layer in layers.items()
        for key, tensor in layer.state_dict().items()
    }


def test_aegru_in_its_authors_layout_follows_its_equations(tmp_path):
    with seeded(0):
        layers = {
            "encoder.fc1_mu": nn.Linear(96, 32),
            "encoder.bn_mu": nn.BatchNorm1d(32),
            "gru_cells.0": nn.GRUCell(32, 32),
            "lns.0": nn.LayerNorm(32),
            "fc.fc_layer": nn.Linear(32, 2),
            "decoder.fc3": nn.Linear(32, 96),
        }
        state = random_state(layers)
    recording = spikes(bins=130)
    saved, key = dict(state), "gru_cells.0.weight_hh"  # as torch.nn.utils.prune leaves it
    saved[f"{key}_orig"], saved[f"{key}_mask"] = saved.pop(key), 1.0 * (state[key].abs() > 0.1)
    state[key] = state[key] * saved[f"{key}_mask"]
    model = loaded(saved, "aegru", recording, tmp_path)
    expected = run_reference(references.aegru, state, recording)
    np.testing.assert_allclose(decode(model, recording), expected, atol=1e-6)
    assert model.settings["footprint_bytes"] == 39_184


def test_streamed_conv_gru_gives_the_published_blocks_outputs_eight_bins_later(tmp_path):
    with seeded(0):
        layers = {
            "net.conv.0": nn.Conv1d(96, 10, 3),
            "net.conv.1": nn.Conv1d(10, 10, 3),
            "net.grus.0": nn.GRUCell(10, 20),
            "net.lynm.0": nn.LayerNorm(20),
            "net.fc.x": nn.Linear(20, 1),
            "net.fc.y": nn.Linear(20, 1),
        }
        state = random_state(layers)
    block = spikes(bins=400)
    stream = block.part(1, 400)  # the stream's keypoints fall one bin before the block's
    model = loaded({"state_dict": state}, "conv-gru", stream, tmp_path)
    assert (model.lag_bins, model.settings["footprint_bytes"]) == (8, 20_808)
    expected = run_reference(references.gru_t2, state, block)
    settled = 200  # by when the GRU has forgotten that the two are padded differently
    np.testing.assert_allclose(
        decode(model, stream)[settled + 8 :], expected[settled + 1 : -8], atol=1e-5
    )

    labelled = replace(stream, labels=np.float32(10 + 3 * (-1) ** np.arange(399)[:, None] * [1, 2]))
    scaled = decode(loaded(state, "conv-gru", labelled, tmp_path), stream)
    np.testing.assert_allclose(scaled, 10 + decode(model, stream) * [3, 6], atol=0.05)


def test_big_rsnn_in_its_authors_layout_averages_five_heads(tmp_path):
    with seeded(0):
        state = {"con1.op.weight": torch.randn(1024, 96) / 3}
        state["con2.op.weight"] = torch.randn(1024, 1024) / 30
        state |= {f"group2.{kind}_param": torch.rand(1024) for kind in ("mem", "syn")}
        for head in range(3, 8):
            state[f"con{head}.op.weight"] = torch.randn(2, 1024) / 30
            state |= {f"group{head}.{k}_param_readout": torch.rand(2) for k in ("mem", "syn")}
    recording = spikes(bins=60)
    model = loaded(state, "big-rsnn", recording, tmp_path)
    heads_ms = ((50, 10), (20, 5), (20, 20), (30, 10), (100, 30))
    expected = run_reference(references.rsnn, state, recording, heads_ms=heads_ms)
    assert expected.std() > 0.01
    np.testing.assert_allclose(decode(model, recording), expected, atol=1e-6)
    assert model.settings["footprint_bytes"] == 4_636_752


@pytest.mark.parametrize("name", DECODERS)
def test_a_bare_state_dict_rebuilds_its_decoder_with_its_sizes(name, tmp_path):
    recording = reaching(20.0, seconds=20.0, channels=9)
    sizes = {"units": 11} if "units" in DECODERS[name].load().defaults else {}
    model = train(recording, name, effort=0.001, **sizes)
    rebuilt = loaded(to_module(model).state_dict(), name, recording, tmp_path)
    network = replace(model, graph=without_tracker(model.graph))  # a state dict has no tracker
    np.testing.assert_array_equal(decode(rebuilt, recording), decode(network, recording))
    assert rebuilt.imported and rebuilt.lag_bins == model.lag_bins


def test_a_classifiers_state_dict_stays_a_classifier(tmp_path):
    recording = with_classes(reaching())
    model = train(recording, "wiener")
    rebuilt = loaded(to_module(model).state_dict(), "wiener", recording, tmp_path)
    assert rebuilt.classes == recording.classes
    np.testing.assert_array_equal(decode(rebuilt, recording), decode(model, recording))


@pytest.mark.parametrize(
    ("name", "recording", "cause"),
    [
        ("snn2", spikes(), "not a checkpoint of snn2: it lacks"),
        ("gru", spikes(), "not a checkpoint of gru: it lacks"),
        ("ann3d", spikes(), r"fc1.weight of shape \[32, 96\].*needs \[32, 672\]"),
        ("ann2d", spikes(30), "on 30 channels"),
        ("ann2d", reaching(channels=96), "takes 4 ms bins"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(name, recording, cause):
    path, _ = published(f"neurobench/ann2d_{DAYS[0]}.pth")
    with pytest.raises(InputError, match=cause):
        load_checkpoint(path, name, recording)
