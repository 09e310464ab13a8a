"""Arithmetic that fixed point would get wrong as it is spelt, in firmware beside the module."""

import numpy as np
import pytest
import torch
from torch import nn

import implantc
from implantc.recordings.scoring import agreement
from tests.importers.support import CHANNELS, built, counts, recording


class Spelt(nn.Linear):
    def __init__(self, function):
        super().__init__(CHANNELS, CHANNELS)
        self.function = function

    def forward(self, x):
        return self.function(x, 6 * super().forward(x))


def decoded(source, inputs):
    stream = implantc.compile(source, recording(outputs=0, bins=250)).stream()
    return np.array([stream.step(row) for row in inputs])


TIES = {
    "floor": lambda x, _: torch.floor(x / 3) + x % 3,
    "truncation": lambda x, _: torch.div(x - 4, 3, rounding_mode="trunc"),
    "comparison": lambda x, _: 1.0 * (x / 10 >= 0.3) + 2.0 * (x / 3 > 1) + 4.0 * (x / 5 == 0.4),
}


@pytest.mark.parametrize("name", TIES)
def test_a_scaled_count_that_lands_on_a_step_goes_the_modules_way(name):
    module, later = built(lambda: Spelt(TIES[name])), counts(200)
    expected = module(torch.tensor(later)).detach()
    np.testing.assert_allclose(decoded(module, later), expected, atol=0.01)


EXPONENTIALS = {
    "sigmoid": lambda _, z: 1 / (1 + torch.exp(-z)) + 1 / (1 + 2**z),
    "elu": lambda _, z: (
        torch.where(z > 0, z, z.exp() - 1) + torch.where(z < 0, z.exp(), 0.5 * z + 1)
    ),
    "log softmax": lambda _, z: z - z.exp().sum(-1, keepdim=True).log(),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_an_exponential_that_the_model_bounds_keeps_its_precision(name, tmp_path):
    module, later = built(lambda: Spelt(EXPONENTIALS[name])), counts(200)
    torch.onnx.export(module, torch.ones(1, CHANNELS), tmp_path / "step.onnx", dynamo=False)
    expected = module(torch.tensor(later)).detach().numpy()
    for source in (module, tmp_path / "step.onnx"):
        assert agreement(decoded(source, later), expected) > 0.999
