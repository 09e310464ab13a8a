"""The fused time loop against autograd."""

import numpy as np
import pytest
import torch

from benchmarks.rsnn_training import SnntorchRsnn
from implantc.decoders.base import Task
from implantc.decoders.layers import dropout_mask
from implantc.decoders.spiking.neurons import Neurons, _Fused
from implantc.decoders.spiking.rsnn import TinyRsnn
from implantc.training import seeded
from tests.decoders.support import reaching


@pytest.mark.parametrize("bin_ms", [4.0, 10.0], ids=["pipelined", "same-step"])
def test_tiny_rsnn_has_the_outputs_and_gradients_of_a_plain_snntorch_loop(bin_ms):
    recording = reaching(bin_ms, seconds=20.0)
    inputs = torch.tensor(recording.inputs[:360]).double().view(3, 120, -1)
    results = []
    for kind in (TinyRsnn, SnntorchRsnn):
        with seeded(0):
            network = kind(Task.of(recording), units=19)
            network.initialise([recording])
        spikes = network.double().eval().hidden_spikes(inputs)
        outputs = network.read_out(spikes)
        network.regularised(outputs.square().mean(), spikes).backward()
        results.append([spikes, outputs, *(each.grad for each in network.parameters())])
    assert 0.002 < results[0][0].mean() < 0.5
    for fused, plain in zip(*results, strict=True):
        assert plain.abs().max() > 0
        torch.testing.assert_close(fused, plain, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("sources", "delay", "refractory"), [(7, 3, True), (7, 1, False), (0, 1, True)]
)
def test_the_loop_for_other_devices_matches_the_kernels_under_dropout(sources, delay, refractory):
    with seeded(0):
        drive, weights = torch.randn(40, 3, 7).double() + 0.5, torch.randn(40, 3, 7).double()
        constants, recurrent = torch.rand(3, 7).double(), torch.randn(sources, 7).double()
        kept = dropout_mask(drive, 0.3)
    leaves = [each.requires_grad_() for each in (drive, constants, recurrent) if each.numel()]
    fused = _Fused.apply(drive, kept, recurrent, constants, delay, refractory)
    plain = Neurons(constants, recurrent, delay, refractory).stepwise(drive, kept)
    assert fused.any() and torch.equal(fused, plain)
    gradients = [torch.autograd.grad((spikes * weights).sum(), leaves) for spikes in (fused, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-7)


def test_dropout_drops_its_share_in_every_position_and_keeps_the_mean():
    with seeded(0):
        mask = dropout_mask(torch.empty(20_000, 8), 0.3)
    np.testing.assert_allclose((mask == 0).float().mean(0), 0.3, atol=0.015)
    assert mask.mean() == pytest.approx(1, abs=0.01)
