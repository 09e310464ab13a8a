"""Our counts beside the neurobench package's, on the same torch model and the same input."""

from dataclasses import replace

import numpy as np
import pytest
import snntorch
import torch
from neurobench.benchmarks import Benchmark
from neurobench.metrics.static import ConnectionSparsity, Footprint
from neurobench.metrics.workload import R2, ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from implantc.importers import import_model
from implantc.neurobench.harness import HarnessModel
from implantc.quantize import Quantization
from implantc.recordings import from_arrays
from implantc.recordings.scoring import lagged, score
from implantc.report.figures.operations import count_operations
from implantc.simulator.executors import Executor
from implantc.stages import quantize
from implantc.support.errors import InputError

CHANNELS, UNITS, BINS = 7, 5, 60


class Stepped(nn.Module):
    """Takes one bin a call, as NeuroBench's recurrent baselines do."""

    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.readout = nn.Linear(UNITS, 2)
        self.hidden, self.memory = torch.zeros(1, UNITS), torch.zeros(1, UNITS)


class Recurrent(Stepped):
    def forward(self, counts):
        if isinstance(self.cell, nn.LSTMCell):
            self.hidden, self.memory = self.cell(counts, (self.hidden, self.memory))
        else:
            self.hidden = self.cell(counts, self.hidden)
        return self.readout(self.hidden)


class Spiking(Stepped):
    def forward(self, counts):
        self.hidden, self.memory = self.neurons(3 * self.synapses(counts), self.hidden, self.memory)
        return self.readout(self.hidden)


MODELS = {
    "mlp": lambda: nn.Sequential(
        nn.Linear(CHANNELS, 9),
        nn.ReLU(),
        nn.BatchNorm1d(9),
        nn.Linear(9, 4),
        nn.Sigmoid(),
        nn.Linear(4, 2),
    ),
    "gru": lambda: Recurrent(cell=nn.GRUCell(CHANNELS, UNITS)),
    "lstm": lambda: Recurrent(cell=nn.LSTMCell(CHANNELS, UNITS)),
    "rnn": lambda: Recurrent(cell=nn.RNNCell(CHANNELS, UNITS, nonlinearity="relu")),
    "spiking": lambda: Spiking(
        synapses=nn.Linear(CHANNELS, UNITS),
        neurons=snntorch.RLeaky(beta=0.9, linear_features=UNITS),
    ),
}


def half_pruned(name):
    torch.manual_seed(0)
    module = MODELS[name]().eval()
    for weight in module.parameters():
        if weight.ndim == 2:
            weight.data *= torch.rand_like(weight) < 0.5
    return module


@pytest.fixture(scope="module")
def recording():
    """Some bins are empty, some binary and some hold higher counts."""
    random = np.random.default_rng(0)
    counts = random.poisson(0.4, (BINS, CHANNELS)).astype(np.uint8)
    return from_arrays(counts, random.normal(size=(BINS, 2)), bin_ms=4)


def compiled(module, recording):
    model = import_model(module, recording)
    unlabelled = from_arrays(recording.inputs, bin_ms=4)
    return model, quantize(model, unlabelled, unlabelled, Quantization())


def measured(model, recording, batch):
    arrays = (recording.inputs, recording.labels)
    data = TensorDataset(*(torch.tensor(array, dtype=torch.float32) for array in arrays))
    metrics = [[Footprint, ConnectionSparsity], [R2, ActivationSparsity, SynapticOperations]]
    return Benchmark(model, DataLoader(data, batch), [], [], metrics).run(quiet=True)


def assert_same_counts(ours, theirs):
    operations = theirs["SynapticOperations"]
    assert ours["dense"] == pytest.approx(operations["Dense"])
    assert ours["macs"] == pytest.approx(operations["Effective_MACs"])
    assert ours["acs"] == pytest.approx(operations["Effective_ACs"])
    assert ours["activation_sparsity"] == pytest.approx(theirs["ActivationSparsity"])
    assert ours["connection_sparsity"] == pytest.approx(theirs["ConnectionSparsity"], abs=6e-5)


@pytest.mark.parametrize("name", MODELS)
def test_our_metrics_equal_the_packages(name, recording):
    ours = count_operations(*compiled(half_pruned(name), recording), recording)
    wrapped = TorchModel(half_pruned(name))
    wrapped.add_activation_module(snntorch.SpikingNeuron)
    theirs = measured(wrapped, recording, batch=1)
    assert ours["macs"] > 0 and ours["acs"] > 0
    assert_same_counts(ours, theirs)
    assert ours["footprint_bytes"] == theirs["Footprint"]


@pytest.mark.parametrize("name", MODELS)
def test_the_harness_finds_the_reports_figures_in_a_build(name, recording):
    model, quantized = compiled(half_pruned(name), recording)
    ours = count_operations(model, quantized, recording)
    theirs = measured(HarnessModel(model, quantized), recording, batch=25)
    assert_same_counts(ours, theirs)
    assert theirs["Footprint"] == ours["fixed_footprint_bytes"]
    bits = Executor(quantized.program).decode(recording.inputs).outputs
    assert theirs["R2"] == pytest.approx(
        score(quantized.outputs.to_real(bits), recording.labels), abs=1e-5
    )


@pytest.mark.parametrize("lag_bins", [3, -3])
def test_the_harness_gets_each_output_at_the_bin_that_it_describes(lag_bins, recording):
    model, quantized = compiled(half_pruned("gru"), recording)
    batch = torch.tensor(recording.inputs)[:, None].float()
    plain = HarnessModel(model, quantized)(batch).numpy()
    shifted = HarnessModel(replace(model, lag_bins=lag_bins), quantized)(batch).numpy()
    assert np.array_equal(shifted[3:-3], lagged(plain, -lag_bins)[3:-3])


def test_a_cells_state_takes_multiplies_even_when_its_input_is_binary(recording):
    binary = replace(recording, inputs=recording.inputs.clip(0, 1))
    module = half_pruned("gru")
    ours = count_operations(*compiled(module, binary), binary)
    additions = (binary.inputs @ (module.cell.weight_ih != 0).sum(axis=0).numpy()).mean()
    assert ours["multiplies"] == pytest.approx(ours["macs"] + ours["acs"] - additions)
    assert ours["multiplies"] > 2 * ours["macs"]


def test_a_projected_lstm_counts_as_its_three_products(recording):
    class Projected(nn.LSTM):
        def forward(self, counts):
            return super().forward(counts)[0]

    module = Projected(CHANNELS, UNITS, proj_size=2, batch_first=True)
    ours = count_operations(*compiled(module, recording), recording)
    assert ours["dense"] == 4 * UNITS * (CHANNELS + 2) + 2 * UNITS


def test_the_harness_model_refuses_windows(recording):
    model = HarnessModel(*compiled(half_pruned("mlp"), recording))
    with pytest.raises(InputError, match="num_steps=1"):
        model(torch.zeros(4, 7, CHANNELS))
