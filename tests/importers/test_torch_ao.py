"""Models from torch.ao's quantization tools, beside torch's own quantized kernels."""

import numpy as np
import pytest
import torch
import torch.ao.quantization as ao
from torch import nn
from torch.ao.quantization import quantize_fx

from implantc.importers.problems import Refusal
from tests.importers.support import CHANNELS, OUTPUTS, UNITS, built, counts, decoded, imported

pytestmark = pytest.mark.filterwarnings("ignore")
BINS = torch.tensor(counts(200))[None]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = ao.QuantStub(), ao.DeQuantStub()
        self.conv, self.relu = nn.Conv1d(CHANNELS, UNITS, 3, padding=2), nn.ReLU()
        self.hidden, self.out = nn.Linear(UNITS, UNITS), nn.Linear(UNITS, OUTPUTS)
        self.sum = torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        h = self.relu(self.conv(self.enter(x).transpose(1, 2)))[..., :-2].transpose(1, 2)
        return self.leave(self.out(self.sum.add(h, self.hidden(h))))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers, self.out = kind(CHANNELS, UNITS, 2, batch_first=True), nn.Linear(UNITS, 2)

    def forward(self, x):
        return self.out(self.layers(x)[0])


def prepared(prepare, qconfig, calibrate=True):
    """For the engine that this machine runs."""
    module = ao.fuse_modules(Residual().eval(), ["conv", "relu"]).train()
    module.qconfig = qconfig(torch.backends.quantized.engine)
    module = prepare(module)
    if calibrate:
        module(BINS)
    return module.eval()


def trained():
    return prepared(ao.prepare_qat, ao.get_default_qat_qconfig).apply(ao.disable_observer)


def through_fx():
    mapping = ao.get_default_qconfig_mapping(torch.backends.quantized.engine)
    module = quantize_fx.prepare_fx(Residual().eval(), mapping, (BINS,))
    module(BINS)
    return quantize_fx.convert_fx(module)


# With the error allowed, as a share of the outputs' deviation. A static model may round the odd
# value the other way in float32. A dynamic one rounds its activations to 7 bits in each call.
MODELS = {
    "prepare_qat": (trained, 0.01),
    "observed": (lambda: prepared(ao.prepare, ao.get_default_qconfig), 1e-5),
    "converted": (lambda: ao.convert(trained()), 0.03),
    "converted by fx": (through_fx, 0.03),
    "dynamic GRU": (lambda: ao.quantize_dynamic(Recurrent(nn.GRU)), 0.05),
    "dynamic LSTM": (lambda: ao.quantize_dynamic(Recurrent(nn.LSTM)), 0.05),
    "float16": (lambda: ao.quantize_dynamic(Recurrent(nn.GRU), dtype=torch.float16), 1e-3),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model_imports_as_torch_runs_it(name):
    make, allowed = MODELS[name]
    module = built(make)
    graph, expected = imported(module), module(BINS)[0].detach().numpy()
    assert (
        np.sqrt(np.mean((decoded(graph, counts(200)) - expected) ** 2)) < allowed * expected.std()
    )
    if name.startswith(("prepare", "converted")):
        assert [node.grid.bits for node in graph.linears[1:]] == [8, 8]


@pytest.mark.parametrize("function", [nn.Tanh, nn.Sigmoid, nn.Hardsigmoid, nn.GELU])
def test_a_function_between_converted_layers_rounds_as_torchs_does(function):
    layers = built(lambda: [nn.Linear(CHANNELS, UNITS), function()])
    module = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()).eval()
    module.qconfig = ao.get_default_qconfig(torch.backends.quantized.engine)
    ao.prepare(module, inplace=True)(BINS)
    ao.convert(module, inplace=True)
    errors = decoded(imported(module, outputs=0), counts(200)) - module(BINS)[0].numpy()
    assert np.mean(np.abs(errors) < 1e-6) > 0.98


def test_quantization_that_has_seen_no_data_is_refused():
    with pytest.raises(Refusal, match="its quantization has seen no data"):
        imported(prepared(ao.prepare_qat, ao.get_default_qat_qconfig, calibrate=False))


def test_an_unknown_quantized_operator_is_refused_by_name():
    norm = torch.ao.nn.quantized.GroupNorm(1, CHANNELS, None, None, 0.1, 64)
    module = nn.Sequential(torch.ao.nn.quantized.Quantize(0.1, 0, torch.quint8), norm)
    with pytest.raises(Refusal, match=r"quantized.group_norm: .* quantization"):
        imported(module)
