"""NIR graphs, in and out."""

from pathlib import Path

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.import_nir import import_from_nir
from torch import nn

from implantc.export.nir import to_nir, write_nir
from implantc.importers import import_model
from implantc.recordings import from_arrays
from implantc.support.errors import InputError
from tests.importers.styles import STYLES
from tests.importers.styles.base import stepped
from tests.importers.support import (
    CHANNELS,
    OUTPUTS,
    UNITS,
    assert_same,
    built,
    counts,
    decoded,
    imported,
    recording,
)

DT = 1e-4  # snntorch's exporter's
ONES, ZEROS = np.ones(UNITS), np.zeros(UNITS)


def affine(layer):
    return nir.Affine(layer.weight.detach().numpy(), layer.bias.detach().numpy())


def network(neurons):
    return nn.Sequential(nn.Linear(CHANNELS, UNITS), neurons, nn.Linear(UNITS, OUTPUTS))


def steps(decay):
    """The number of steps in a time constant."""
    return np.float32(ONES / (1 - decay))


def around(module, node):
    return nir.NIRGraph.from_list(affine(module[0]), node, affine(module[2]))


def assert_follows(module, source, **options):
    graph = imported(source, dt_ms=DT * 1000, **options)
    assert_same(graph, counts(), stepped(module, torch.tensor(counts())))


@pytest.mark.parametrize(("mechanism", "reset"), [("zero", None), ("subtract", "subtract-delayed")])
def test_lif_follows_snntorch_with_the_reset_that_the_user_names(tmp_path, mechanism, reset):
    module = built(lambda: network(snn.Leaky(0.75, reset_mechanism=mechanism, init_hidden=True)))
    nir.write(
        tmp_path / "net.nir", around(module, nir.LIF(steps(0.75) * DT, steps(0.75), ZEROS, ONES))
    )
    assert_follows(module, tmp_path / "net.nir", nir_reset=reset)


def test_a_nested_recurrent_graph_follows_snntorch():
    module = built(
        lambda: network(snn.RSynaptic(0.5, 0.75, linear_features=UNITS, init_hidden=True))
    )
    neurons = nir.CubaLIF(
        steps(0.5) * DT, steps(0.75) * DT, steps(0.75), ZEROS, ONES, w_in=steps(0.5)
    )
    ports = {"input": nir.Input(np.array([UNITS])), "output": nir.Output(np.array([UNITS]))}
    inner = nir.NIRGraph(
        {**ports, "lif": neurons, "w_rec": affine(module[1].recurrent)},
        [("input", "lif"), ("lif", "w_rec"), ("w_rec", "lif"), ("lif", "output")],
    )
    assert_follows(module, around(module, inner), nir_reset="subtract-delayed")


def alone(node, inputs, dt_ms):
    source = from_arrays(np.full((8, inputs.shape[1]), 0.3), bin_ms=1)
    return decoded(import_model(nir.NIRGraph.from_list(node), source, dt_ms=dt_ms).graph, inputs)


@pytest.mark.parametrize("dt_ms", [1000, 125])
def test_integrate_and_fire_has_no_leak(dt_ms):
    neuron = nir.IF(np.array([1000 / dt_ms]), np.ones(1))
    assert alone(neuron, np.full((20, 1), 1 / 16), dt_ms).argmax() + 1 == 17


def test_rest_and_reset_potentials_are_kept():
    neuron = nir.LIF(*np.array([[0.002], [20.0], [-60.0], [-45.0], [-70.0]]))
    # From -60 mV the membrane goes half way to -40 mV in each step: -50, -45, -42.5. Then from -70.
    assert alone(neuron, np.ones((9, 1)), 1)[:, 0].tolist() == [0, 0, 1] * 3


def test_each_element_has_its_own_delay():
    inputs = counts(channels=2)
    outputs = alone(nir.Delay(np.array([0.003, 0.001])), inputs, 1)
    assert np.array_equal(outputs[3:], np.c_[inputs[:-3, 0], inputs[2:-1, 1]])


def test_nir_that_cannot_be_stepped_is_refused():
    module = network(nn.Identity())
    graph = around(module, nir.LIF(ONES * 1e-3, ONES, ZEROS, ONES))
    with pytest.raises(InputError, match="--dt-ms"):
        imported(graph)
    with pytest.raises(InputError, match="no reset soft"):
        imported(graph, dt_ms=1, nir_reset="soft")
    with pytest.raises(InputError, match="takes 7 inputs, but the recording has 9"):
        import_model(graph, recording(channels=9), dt_ms=1)
    graph.nodes["affine"] = nir.Conv1d(CHANNELS, np.ones((1, 1, 2)), 1, 0, 1, 1, np.zeros(1))
    with pytest.raises(InputError, match=r"(?s)affine: a NIR Conv1d.*lif: its tau, 1 ms, is below"):
        imported(graph, dt_ms=4)


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (lambda: snn.Leaky(torch.rand(UNITS), reset_mechanism="zero", init_hidden=True), {"LIF"}),
        (lambda: snn.Leaky(1.0, reset_mechanism="zero", init_hidden=True), {"IF"}),
        (lambda: snn.RLeaky(0.8, linear_features=UNITS, init_hidden=True), {"LI", "Threshold"}),
        (
            lambda: snn.RSynaptic(0.5, 0.8, linear_features=UNITS, init_hidden=True),
            {"LI", "Threshold"},
        ),
        (
            lambda: snn.Synaptic(
                0.5, 0.8, reset_mechanism="zero", reset_delay=False, init_hidden=True
            ),
            {"CubaLIF"},
        ),
    ],
)
def test_exported_neurons_read_back_the_same(tmp_path, make, kinds):
    module = built(lambda: network(make()))
    write_nir(import_model(module, recording()), tmp_path / "net.nir", dt_ms=10)
    written = {type(node).__name__ for node in nir.read(tmp_path / "net.nir").nodes.values()}
    assert written - {"Input", "Output", "Affine", "Linear", "Scale"} == kinds
    assert_same(imported(tmp_path / "net.nir"), counts(), stepped(module, torch.tensor(counts())))


def through_snntorch(path, inputs):
    network, state, outputs = import_from_nir(nir.read(path)), None, []
    for row in torch.tensor(inputs):
        output, state = network(row[None], state)
        outputs.append(output[0].detach())
    return torch.stack(outputs)


def spiking(kind, *decays, **settings):
    if kind.startswith("R"):
        settings["linear_features"] = UNITS
    return lambda: network(getattr(snn, kind)(*decays, init_hidden=True, **settings))


TO_ZERO = {"reset_mechanism": "zero", "reset_delay": False}
THRESHOLDS = torch.linspace(0.3, 1.1, UNITS)
FOR_SNNTORCH = {
    "zero": spiking("Leaky", torch.linspace(0.5, 0.95, UNITS), **TO_ZERO),
    "zero, late": spiking("Leaky", 0.8, reset_mechanism="zero"),
    "no leak": spiking("Leaky", 1.0, **TO_ZERO),
    "thresholds": spiking("Leaky", 0.8, threshold=THRESHOLDS, **TO_ZERO),
    "subtract": spiking("Leaky", 0.8),
    "subtract, thresholds": spiking("Leaky", 0.8, threshold=THRESHOLDS),
    "no reset": spiking("Synaptic", 0.5, 0.8, reset_mechanism="none"),
    "synapse": spiking("Synaptic", 0.5, 0.8, **TO_ZERO),
    "recurrent": spiking("RLeaky", 0.8, **TO_ZERO),
    "recurrent, subtract": spiking("RSynaptic", 0.5, 0.8),
}


@pytest.mark.parametrize("kind", FOR_SNNTORCH)
def test_the_default_export_comes_back_through_snntorch(tmp_path, kind):
    module = built(FOR_SNNTORCH[kind])
    write_nir(import_model(module, recording()), tmp_path / "net.nir")
    expected = stepped(module, torch.tensor(counts())).detach()
    assert_same(imported(tmp_path / "net.nir"), counts(), expected)
    np.testing.assert_allclose(
        through_snntorch(tmp_path / "net.nir", counts()), expected, atol=1e-5
    )


@pytest.mark.parametrize("style", ["SnntorchTutorial", "WienerFilter", "EinsumKalman"])
def test_membranes_delays_and_linear_loops_come_back_through_snntorch(tmp_path, style):
    model = import_model(built(STYLES[style]), recording(), **STYLES[style].options)
    write_nir(model, tmp_path / "net.nir")
    assert_same(model.graph, counts(), through_snntorch(tmp_path / "net.nir", counts()))


def test_an_exported_lif_has_the_constants_of_its_time_step():
    module = network(snn.Leaky(0.75, threshold=0.5, reset_mechanism="zero", init_hidden=True))
    neurons = to_nir(import_model(module, recording()), dt_ms=2).nodes["1"]
    np.testing.assert_allclose(
        [neurons.tau, neurons.r, neurons.v_threshold], np.outer([0.008, 4, 0.5], ONES)
    )


@pytest.mark.parametrize("style", ["SnntorchTutorial", "WienerFilter", "EinsumKalman"])
@pytest.mark.parametrize("dt_ms", [None, 10])
def test_other_exported_models_read_back_the_same(style, dt_ms):
    model = import_model(built(STYLES[style]), recording(), **STYLES[style].options)
    assert_same(imported(to_nir(model, dt_ms)), counts(), decoded(model.graph, counts()))


def test_neurons_written_as_arithmetic_are_exported():
    folder = Path(__file__).parents[2] / "benchmarks" / "workloads"
    source = from_arrays(np.load(folder / "inputs.npy")[:300], bin_ms=4)
    model = import_model(folder / "lif.onnx", source)
    again = import_model(to_nir(model), source)
    assert_same(again.graph, source.inputs, decoded(model.graph, source.inputs))


def test_export_refuses_what_nir_lacks_and_files_that_are_not_ours(tmp_path):
    with pytest.raises(InputError, match="gru: NIR has no Gru"):
        to_nir(import_model(built(STYLES["BatchFirstGru"]), recording()))
    model = import_model(nn.Linear(CHANNELS, OUTPUTS), recording())
    for _ in range(2):
        write_nir(model, tmp_path / "ours.nir")
    nir.write(tmp_path / "theirs.nir", around(network(None), nir.Scale(ONES)))
    with pytest.raises(InputError, match="did not write it"):
        write_nir(model, tmp_path / "theirs.nir")
