"""ONNX files, against onnxruntime and the modules that they were exported from."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import snntorch as snn
import torch
from onnx import helper, numpy_helper
from torch import nn

from implantc.export import float_onnx
from implantc.importers import import_model
from implantc.importers.problems import Refusal
from implantc.ir.cells import Gru, GruVariant
from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from tests.engines import run_onnx
from tests.importers.styles import STYLES
from tests.importers.support import (
    CHANNELS,
    OUTPUTS,
    UNITS,
    assert_same,
    built,
    counts,
    decoded,
    imported,
    nodes,
)

WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads"
pytestmark = pytest.mark.filterwarnings("ignore")


def saved(folder, node_list, inputs, outputs, opset=17, **weights):
    def ports(shapes):
        return [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()
        ]

    stored = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(node_list, "test", ports(inputs), ports(outputs), stored)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def exported(folder, module, example, dynamo, **options):
    torch.onnx.export(
        module.eval(), example, folder / "model.onnx", dynamo=dynamo, verbose=False, **options
    )
    return folder / "model.onnx"


@pytest.mark.parametrize("name", ["mlp", "gru", "lif"])
def test_a_one_step_graph_matches_onnxruntime(name):
    inputs = np.load(WORKLOADS / "inputs.npy")[:200].astype(np.float32)
    graph = import_model(WORKLOADS / f"{name}.onnx", from_arrays(inputs, bin_ms=4)).graph
    assert_same(graph, inputs, run_onnx(onnx.load(WORKLOADS / f"{name}.onnx"), inputs))


def test_importing_onnx_does_not_load_torch():
    script = (
        "import sys, numpy, implantc.importers as i, implantc.recordings as r;"
        "i.import_model(sys.argv[1], r.from_arrays(numpy.eye(96), bin_ms=4));"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, WORKLOADS / "gru.onnx"], check=True)


def gru_file(folder, linear_before_reset, scale=0.4, **attributes):
    """Only the candidate's recurrent bias is set, and it is large."""
    random, bias = np.random.default_rng(0), np.zeros((1, 6 * 8))
    bias[0, -8:] = 3
    gru = helper.make_node(
        "GRU",
        ["x", "W", "R", "B", "", "h"],
        ["", "next"],
        hidden_size=8,
        linear_before_reset=linear_before_reset,
        **attributes,
    )
    weights = {
        "W": random.normal(0, scale, (1, 24, CHANNELS)),
        "R": random.normal(0, scale, (1, 24, 8)),
    }
    inputs = {"x": [1, 1, CHANNELS], "h": [1, 1, 8]}
    copy = helper.make_node("Identity", ["next"], ["y"])
    return saved(
        folder, [gru, copy], inputs, {"y": [1, 1, 8], "next": [1, 1, 8]}, B=bias, **weights
    )


@pytest.mark.parametrize("variant", GruVariant)
def test_each_gru_variant_matches_onnxruntime(tmp_path, variant):
    path = gru_file(tmp_path, int(variant is GruVariant.RESET_AFTER))
    graph = imported(path, outputs=8)
    assert [cell.variant for cell in nodes(graph, Gru)] == [variant]
    assert_same(graph, counts(), run_onnx(onnx.load(path), counts()[:, None])[:, 0])


@pytest.mark.parametrize(("linear_before_reset", "recalled"), [(1, 1.5), (0, 3.0)])
def test_the_candidate_bias_moves_the_first_output(tmp_path, linear_before_reset, recalled):
    graph = imported(gru_file(tmp_path, linear_before_reset, scale=0), outputs=8)
    np.testing.assert_allclose(decoded(graph, counts())[0], np.tanh(recalled) / 2)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = getattr(nn, kind)(CHANNELS, UNITS, 2, batch_first=True)
        self.out = nn.Linear(UNITS, OUTPUTS)

    def forward(self, x):
        return self.out(self.rnn(x)[0])


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", ["GRU", "LSTM", "RNN"])
def test_stacked_recurrent_layers_of_both_exporters_stream(tmp_path, kind, dynamo):
    module = built(lambda: Recurrent(kind))
    graph = imported(exported(tmp_path, module, (torch.zeros(1, 4, CHANNELS),), dynamo))
    assert {node.layer for node in graph.linears} <= {"rnn", "out"}
    assert_same(graph, counts(), module(torch.tensor(counts())[None])[0])


FREE_LENGTH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "bins"}}}


@pytest.mark.parametrize(
    ("style", "example", "dynamo", "options"),
    [
        ("FunctionalMlp", [(16, CHANNELS)], False, {}),
        ("StepWithOptionalState", [(1, CHANNELS), (1, UNITS)], False, {}),
        ("StepWithOptionalState", [(1, CHANNELS), (1, UNITS)], True, {}),
        ("SeparateStateArguments", [(1, CHANNELS), (1, 1, UNITS), (1, 1, UNITS)], False, {}),
        ("BatchFirstGru", [(1, 9, CHANNELS)], False, FREE_LENGTH),
        ("LearnedInitialState", [(1, 9, CHANNELS)], False, FREE_LENGTH),
        ("LastBinReadout", [(1, 9, CHANNELS)], False, FREE_LENGTH),
        ("TemporalConvolutionNetwork", [(1, CHANNELS, 50)], False, {}),
        ("CausalPooling", [(1, 40, CHANNELS)], True, {}),
        ("HandWrittenGru", [(1, 6, CHANNELS)], False, {}),
        ("EinsumKalman", [(8, CHANNELS)], False, {}),
        ("SpyTorch", [(1, 14, CHANNELS)], False, {}),
        ("PositionFromVelocity", [(1, 6, CHANNELS)], False, {}),
        ("SnntorchTutorial", [(6, 1, CHANNELS)], False, {}),
        ("ImageShapedInput", [(1, 1, CHANNELS, 8)], False, {"opset_version": 9}),
        ("MixtureOfExperts", [(1, 5, CHANNELS)], False, {}),
        ("AttentionPooling", [(1, 5, CHANNELS)], False, {}),
        ("LeakyParallel", [(6, 1, CHANNELS)], False, {}),
        ("WienerFilter", [(1, 10, CHANNELS)], False, {}),
        ("WindowedConvolutions", [(1, 8, CHANNELS)], False, {}),
    ],
)
def test_an_exported_module_imports_as_its_lab_runs_it(tmp_path, style, example, dynamo, options):
    module = built(STYLES[style])
    path = exported(tmp_path, module, tuple(map(torch.rand, example)), dynamo, **options)
    assert_same(imported(path), counts(), module.usage(torch.tensor(counts())))


@pytest.mark.parametrize(
    "style",
    ["NestedState", "SmoothedThenGru", "CausalPooling", "SnntorchExplicitStep", "WindowedGru"],
)
def test_our_own_float_export_reads_back(tmp_path, style):
    graph = imported(built(STYLES[style]), **STYLES[style].options)
    onnx.save(float_onnx(graph), tmp_path / "decoder.onnx")
    assert_same(imported(tmp_path / "decoder.onnx"), counts(), decoded(graph, counts()))


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_file_whose_state_was_lost_in_export_is_refused(tmp_path, dynamo):
    spiking = nn.Sequential(nn.Linear(CHANNELS, OUTPUTS), snn.Leaky(0.5, init_hidden=True))
    with pytest.raises(Refusal, match="1: its state was lost"):
        imported(exported(tmp_path, spiking, (torch.zeros(1, CHANNELS),), dynamo))
    with pytest.raises(Refusal, match="rnn: its state was lost"):
        imported(exported(tmp_path, Recurrent("GRU"), (torch.zeros(1, 1, CHANNELS),), dynamo))


def test_a_squeeze_that_was_exported_as_a_branch_is_followed(tmp_path):
    class Squeezes(Recurrent):
        def forward(self, x):
            return super().forward(x).squeeze(0)

    module = built(lambda: Squeezes("GRU"))
    path = exported(tmp_path, module, (torch.zeros(1, 4, CHANNELS),), False, **FREE_LENGTH)
    assert "If" in {node.op_type for node in onnx.load(path).graph.node}
    assert_same(imported(path), counts(), module(torch.tensor(counts())[None]))


def test_our_own_export_at_several_rates_points_to_its_build(tmp_path):
    graph = imported(nn.Linear(CHANNELS, OUTPUTS), model_bin_ms=30)
    onnx.save(float_onnx(graph), tmp_path / "decoder.onnx")
    with pytest.raises(InputError, match="several rates"):
        imported(tmp_path / "decoder.onnx")


def test_a_scikit_learn_pipeline_matches_onnxruntime(tmp_path):
    random, domain = np.random.default_rng(0), "ai.onnx.ml"
    scaling = {"offset": random.random(CHANNELS), "scale": random.random(CHANNELS)}
    ridge = {"coefficients": random.normal(size=2 * CHANNELS), "intercepts": [1.0, -2.0]}
    pipeline = [
        helper.make_node("Scaler", ["x"], ["z"], domain=domain, **scaling),
        helper.make_node("LinearRegressor", ["z"], ["y"], domain=domain, targets=2, **ridge),
    ]
    path = saved(tmp_path, pipeline, {"x": [None, CHANNELS]}, {"y": [None, 2]})
    assert_same(imported(path), counts(), run_onnx(onnx.load(path), counts()))


def test_normalization_and_rounding_up_match_onnxruntime(tmp_path):
    norm = helper.make_node("RMSNormalization", ["x", "gain"], ["z"], epsilon=0.1)
    layers, ports = [norm, helper.make_node("Ceil", ["z"], ["y"])], [1, CHANNELS]
    path = saved(tmp_path, layers, {"x": ports}, {"y": ports}, 23, gain=np.arange(CHANNELS) - 2.5)
    assert_same(imported(path, outputs=0), counts(), run_onnx(onnx.load(path), counts()))


def test_an_argument_that_became_an_input_is_named(tmp_path):
    module = built(STYLES["SessionEmbedding"])
    with pytest.raises(InputError, match="input day is taken as state"):
        imported(
            exported(tmp_path, module, torch.ones(1, CHANNELS), False, input_names=["x", "day"])
        )


def test_every_unsupported_node_is_listed(tmp_path):
    both = helper.make_node(
        "RNN", ["x", "rnn.W", "rnn.R"], ["a"], hidden_size=1, direction="bidirectional"
    )
    others = [
        helper.make_node("Sin", ["a"], ["b"], "/wave/Sin"),
        helper.make_node("Cos", ["b"], ["y"]),
    ]
    weights = {"rnn.W": np.ones((2, 1, CHANNELS)), "rnn.R": np.ones((2, 1, 1))}
    path = saved(tmp_path, [both, *others], {"x": [None, 1, CHANNELS]}, {"y": None}, **weights)
    with pytest.raises(Refusal, match=r"(?s)rnn: it is bidirectional.*wave: .*Sin.*Cos"):
        imported(path)


def test_files_that_do_not_fit_get_one_clear_message(tmp_path):
    with pytest.raises(InputError, match="takes 96 inputs, but the recording has 7 channels"):
        imported(WORKLOADS / "mlp.onnx")
    (tmp_path / "cut.onnx").write_bytes((WORKLOADS / "gru.onnx").read_bytes()[:999])
    with pytest.raises(InputError, match=r"Cannot read .* as ONNX"):
        imported(tmp_path / "cut.onnx")
    with pytest.raises(Refusal, match="uses clip"):
        imported(gru_file(tmp_path, 1, clip=1.0), outputs=8)
    mine = helper.make_node("Spike", ["x"], ["y"], "/lif/Spike")
    with pytest.raises(Refusal, match="lif: the operator Spike"):
        imported(saved(tmp_path, [mine], {"x": [1, CHANNELS]}, {"y": [1, CHANNELS]}))
