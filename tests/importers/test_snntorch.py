"""snntorch's neurons, against the installed library."""

import itertools

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.functional import quant
from torch import nn

from implantc.importers import import_module
from implantc.importers.problems import Refusal
from implantc.ir.cells import Lif
from implantc.simulator.executors import FloatExecutor
from tests.importers.styles.base import stepped
from tests.importers.styles.spiking import SnntorchResetInForward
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

KINDS = ("Leaky", "Synaptic", "RLeaky", "RSynaptic")


def neuron(kind, size=UNITS, **settings):
    settings = {"beta": torch.rand(size) * 1.1, "threshold": torch.rand(size) + 0.2} | settings
    settings |= {"alpha": torch.rand(size), "learn_alpha": True} if "Synaptic" in kind else {}
    settings |= {"linear_features": size} if kind[0] == "R" else {}
    return getattr(snn, kind)(learn_beta=True, learn_threshold=True, **settings)


def network(middle):
    return nn.Sequential(nn.Linear(CHANNELS, UNITS), middle, nn.Linear(UNITS, OUTPUTS))


def spikes_and_membranes(graph, inputs):
    (cell,) = nodes(graph, Lif)
    trace = FloatExecutor(graph).decode(np.array(inputs)[:, None], traces=cell.outputs)
    return trace.tensors[cell.output][:, 0].tolist(), trace.tensors[cell.membrane][:, 0].tolist()


def single(kind, **settings):
    """One neuron with explicit state, and no recurrent weight."""
    settings |= {"all_to_all": False, "V": 0.0} if kind == "RLeaky" else {}
    module = getattr(snn, kind)(**{"beta": 0.5} | settings)
    return import_module(module, np.full((8, 1), 0.8))


@pytest.mark.parametrize(
    ("kind", "mechanism", "delay"),
    list(itertools.product(KINDS, ["subtract", "zero", "none"], [True, False])),
)
def test_every_neuron_and_reset_is_one_cell_that_follows_snntorch(kind, mechanism, delay):
    class Explicit(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = network(neuron(kind, reset_mechanism=mechanism, reset_delay=delay))

        def forward(self, x):
            first, cells, last = self.layers
            state, outputs = cells.reset_mem(), []
            state = state if isinstance(state, tuple) else (state,)
            state = [torch.zeros(1, UNITS) for _ in state]
            for row in x:
                result = cells(first(row), *state)
                state = result[-len(state) :]
                outputs.append(last(result[0] + result[-1]))
            return torch.stack(outputs)

    module = built(Explicit)
    graph = imported(module)
    assert len(nodes(graph, Lif)) == 1
    assert_same(graph, counts(), module(torch.tensor(counts())[:, None])[:, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_hidden_state_is_found_and_starts_from_rest(kind):
    module = built(lambda: network(neuron(kind, init_hidden=True)))
    expected = stepped(module, torch.tensor(counts()))
    assert_same(imported(module), counts(), expected)


@pytest.mark.parametrize(
    ("kind", "mechanism", "delay", "spikes", "membranes"),
    [
        ("Leaky", "subtract", True, [1, 0, 1, 0], [1.5, 1.0, 1.25, 0.375]),
        ("RLeaky", "subtract", True, [1, 0, 1, 0], [1.5, 1.0, 1.25, 0.375]),
        ("Leaky", "subtract", False, [1, 1, 0, 1], [0.5, 0.5, 1.0, 0.25]),
        ("RLeaky", "subtract", False, [1, 1, 0, 1], [0.5, 0.5, 1.0, 0.25]),
        ("Leaky", "zero", True, [1, 1, 0, 1], [1.5, 1.25, 0.75, 1.125]),
        ("RLeaky", "zero", True, [1, 0, 0, 1], [1.5, 0, 0.75, 1.125]),
        ("Leaky", "zero", False, [1, 1, 0, 1], [0, 0, 0.75, 0]),
        ("RLeaky", "zero", False, [1, 1, 0, 1], [0, 0, 0.75, 0]),
    ],
)
def test_reset_rules_give_the_known_trajectories(kind, mechanism, delay, spikes, membranes):
    graph = single(kind, reset_mechanism=mechanism, reset_delay=delay)
    assert spikes_and_membranes(graph, [1.5, 1.25, 0.75, 0.75]) == (spikes, membranes)


def test_a_membrane_left_above_threshold_needs_one_more_threshold_to_fire():
    graph = single("Leaky", reset_delay=False)
    assert spikes_and_membranes(graph, [3, 0.5]) == ([1, 0], [2, 1.5])


@pytest.mark.parametrize("beta", [1.0, 1.3])
def test_a_neuron_with_no_leak_fires_only_strictly_above_threshold(beta):
    spikes, _ = spikes_and_membranes(single("Leaky", beta=beta), [1 / 16] * 20)
    assert spikes.index(1) + 1 == 17


@pytest.mark.parametrize("delay", [True, False])
def test_a_reset_set_after_construction_is_imported_as_it_runs_not_as_labelled(delay):
    module = built(lambda: network(neuron("Leaky", init_hidden=True, reset_delay=delay)))
    module[1].reset_mechanism = "zero"
    assert_same(imported(module), counts(), stepped(module, torch.tensor(counts())))


def test_import_leaves_every_network_in_the_process_untouched():
    module, bystander = built(SnntorchResetInForward), network(neuron("Leaky", init_hidden=True))
    module.usage(torch.tensor(counts()))
    bystander(torch.tensor(counts()))
    neurons = [module.net[1], module.net[3], bystander[1]]
    membranes = [each.mem for each in neurons]
    values = [each.detach().clone() for each in membranes]
    instances, random = list(snn.SpikingNeuron.instances), torch.get_rng_state()
    imported(module)
    assert all(each.mem is held for each, held in zip(neurons, membranes, strict=True))
    assert all(
        each.any() and torch.equal(each, v) for each, v in zip(membranes, values, strict=True)
    )
    assert snn.SpikingNeuron.instances == instances
    assert torch.equal(torch.get_rng_state(), random)
    assert module.training and module.fc1.weight.requires_grad
    assert module.fc1.weight.dtype == torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(
    "settings",
    [
        {"graded_spikes_factor": 0.5},
        {"state_quant": quant.state_quant(num_bits=5, uniform=True, threshold=1.0)},
        {"threshold": -0.1, "reset_mechanism": "zero", "reset_delay": False},
    ],
)
def test_less_common_settings_follow_snntorch(settings):
    module = built(lambda: network(neuron("Leaky", init_hidden=True, **settings)))
    assert_same(imported(module), counts(), stepped(module, torch.tensor(counts())))


@pytest.mark.filterwarnings("ignore:Inhibition")
@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"state_quant": quant.state_quant(num_bits=4, uniform=False)}, "state_quant"),
        ({"inhibition": True}, "inhibition"),
    ],
)
def test_settings_with_no_translation_are_refused_by_name(settings, name):
    with pytest.raises(Refusal, match=f"1: .*{name}"):
        imported(network(neuron("Leaky", init_hidden=True, **settings)))


def test_the_recurrent_bias_acts_from_the_first_bin():
    module = snn.RLeaky(0.5, linear_features=OUTPUTS, init_hidden=True, output=True)
    graph = import_module(module, counts(channels=OUTPUTS))
    bias = module.recurrent.bias.detach().numpy()
    np.testing.assert_allclose(decoded(graph, np.zeros((1, OUTPUTS)))[0], bias)
