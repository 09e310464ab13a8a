"""Quantized and pruned layers keep what they were trained with."""

import brevitas.nn as qnn
import numpy as np
import pytest
import snntorch as snn
import torch
from brevitas import quant
from torch import nn
from torch.nn.utils import prune

from implantc.ir.cells import Gru
from implantc.ir.graph import Clip, Function
from tests.importers.styles.base import stepped
from tests.importers.styles.sequences import BatchFirstGru
from tests.importers.support import (
    CHANNELS,
    OUTPUTS,
    UNITS,
    assert_same,
    built,
    counts,
    imported,
    nodes,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def calibrated(make):
    module = built(make)
    module(torch.tensor(counts(seed=5) * 1.07))
    return module.eval()


@pytest.mark.parametrize(
    ("settings", "bits"),
    [
        ({"weight_bit_width": 4}, 4),
        ({"weight_bit_width": 3, "weight_scaling_per_output_channel": True}, 3),
        ({"weight_quant": quant.Int8WeightPerTensorFixedPoint}, 8),
        ({"weight_quant": quant.SignedBinaryWeightPerTensorConst}, 2),
    ],
)
def test_a_quantized_layer_keeps_its_steps_and_bits(settings, bits):
    module = calibrated(lambda: nn.Sequential(qnn.QuantLinear(CHANNELS, OUTPUTS, **settings)))
    graph = imported(module)
    (linear,) = graph.linears
    trained = module[0].quant_weight().scale.detach().numpy().ravel()
    assert linear.grid.bits == bits
    np.testing.assert_allclose(linear.grid.step, np.broadcast_to(trained, OUTPUTS), rtol=1e-6)
    assert_same(graph, counts(), module(torch.tensor(counts())))


def test_activation_quantizers_round_and_clip_as_trained():
    module = calibrated(
        lambda: nn.Sequential(
            qnn.QuantIdentity(bit_width=5, return_quant_tensor=True),
            qnn.QuantLinear(CHANNELS, UNITS, bias_quant=quant.Int16Bias, return_quant_tensor=True),
            qnn.QuantReLU(bit_width=3, return_quant_tensor=True),
            qnn.QuantLinear(UNITS, OUTPUTS, weight_bit_width=6, return_quant_tensor=True),
        )
    )
    graph = imported(module)
    assert len(nodes(graph, Function)) == 2
    assert {(-16, 15), (0, 7)} <= {(clip.low, clip.high) for clip in nodes(graph, Clip)}
    assert [linear.grid.bits for linear in graph.linears] == [8, 6]
    assert_same(graph, counts(), module(torch.tensor(counts())).value)


def test_quantized_layers_join_spiking_neurons():
    module = built(
        lambda: nn.Sequential(
            qnn.QuantLinear(CHANNELS, UNITS, weight_bit_width=4),
            snn.Leaky(0.9, init_hidden=True),
            qnn.QuantLinear(UNITS, OUTPUTS, weight_bit_width=4),
        )
    )
    graph = imported(module)
    assert [linear.grid.bits for linear in graph.linears] == [4, 4]
    assert_same(graph, counts(), stepped(module, torch.tensor(counts())))


def test_a_quantized_convolution_keeps_its_grid():
    module = built(
        lambda: nn.Sequential(
            nn.ConstantPad1d((2, 0), 0), qnn.QuantConv1d(CHANNELS, OUTPUTS, 3, weight_bit_width=5)
        )
    )
    graph = imported(module)
    assert graph.linears[0].grid.bits == 5
    assert_same(graph, counts(), module(torch.tensor(counts()).T[None])[0].T)


def test_a_gru_that_is_still_masked_gives_weight_times_mask():
    module = built(BatchFirstGru).eval()
    prune.l1_unstructured(module.gru, "weight_hh_l0", 0.5)
    prune.l1_unstructured(module.fc1, "weight", 0.5)
    module.gru.weight_hh_l0_orig.data += 0.1  # an optimizer step, after which the cache is stale
    graph = imported(module)
    kept = module.gru.weight_hh_l0_mask.numpy() == 1
    assert np.array_equal(nodes(graph, Gru)[0].hidden_weight != 0, kept)
    assert np.array_equal(graph.linears[0].weight != 0, module.fc1.weight_mask.numpy() == 1)
    assert prune.is_pruned(module)
    assert_same(graph, counts(), module.usage(torch.tensor(counts())))
