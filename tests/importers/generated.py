"""Seeded random models, made of the supported layers in several calling styles."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import brevitas.nn as qnn
import numpy as np
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

from tests.importers.support import CHANNELS, OUTPUTS

ACTIVATIONS = (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus)


class Block(nn.Module):
    """Maps [batch, bins, inputs] to [batch, bins, size] by `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def dense(rng, inputs, size):
    layer = nn.Linear(inputs, size, bias=rng.random() < 0.7)
    if rng.random() < 0.3:
        prune.l1_unstructured(layer, "weight", 0.4)
    return nn.Sequential(layer, rng.choice(ACTIVATIONS)(), nn.Dropout(0.3))


def quantized(rng, inputs, size):
    return qnn.QuantLinear(inputs, size, weight_bit_width=rng.choice([3, 4, 8]))


def recurrent(rng, inputs, size):
    kind, batch_first = rng.choice([nn.GRU, nn.LSTM, nn.RNN]), rng.random() < 0.5
    layer = kind(inputs, size, rng.randint(1, 2), bias=rng.random() < 0.7, batch_first=batch_first)
    if batch_first:
        return Block(lambda x, rnn: rnn(x)[0], layer)
    return Block(lambda x, rnn: rnn(x.transpose(0, 1))[0].transpose(0, 1), layer)


def looped_cell(rng, inputs, size):
    def loop(x, cell):
        state, outputs = None, []
        for row in x.unbind(1):
            state = cell(row, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs, 1)

    return Block(loop, rng.choice([nn.GRUCell, nn.LSTMCell, nn.RNNCell])(inputs, size))


def convolution(rng, inputs, size):
    taps, dilation = rng.randint(2, 4), rng.randint(1, 3)
    reach = (taps - 1) * dilation
    if rng.random() < 0.5:
        layer = nn.Conv1d(inputs, size, taps, dilation=dilation)
        return Block(lambda x, conv: conv(F.pad(x.mT, (reach, 0))).mT, layer)
    layer = nn.Conv1d(inputs, size, taps, dilation=dilation, padding=reach)
    return Block(lambda x, conv: conv(x.mT)[..., :-reach].mT, layer)


def pooling(rng, inputs, size):
    taps = rng.randint(2, 5)
    pool = rng.choice([nn.AvgPool1d, nn.MaxPool1d])(taps, stride=1)
    return Block(
        lambda x, p, fc: fc(p(F.pad(x.mT, (taps - 1, 0))).mT), pool, nn.Linear(inputs, size)
    )


def normalized(rng, inputs, size):
    if rng.random() < 0.5:
        return nn.Sequential(nn.Linear(inputs, size), nn.LayerNorm(size, eps=1e-2))
    norm = nn.BatchNorm1d(size)
    norm.running_mean.normal_(0, 0.3)
    norm.running_var.uniform_(0.3, 2)
    return Block(lambda x, fc, bn: bn(fc(x).mT).mT, nn.Linear(inputs, size), norm)


def residual(rng, inputs, size):
    inner = rng.choice([dense, recurrent, convolution])(rng, size, size)
    return Block(lambda x, fc, branch: (y := fc(x)) + branch(y), nn.Linear(inputs, size), inner)


def concatenated(rng, inputs, size):
    branches = dense(rng, inputs, 2), recurrent(rng, inputs, size - 2)
    return Block(lambda x, a, b: torch.cat([a(x), b(x)], -1), *branches)


def spiking(rng, inputs, size):
    kind = rng.choice(["Leaky", "Synaptic", "RLeaky", "RSynaptic"])
    settings = {"alpha": torch.rand(size) * 0.7} if "Synaptic" in kind else {}
    settings |= {"linear_features": size} if kind[0] == "R" else {}
    neurons = getattr(snn, kind)(
        beta=torch.rand(size) * 0.9,
        threshold=torch.rand(size) * 0.3 + 0.1,
        reset_mechanism=rng.choice(["subtract", "zero", "none"]),
        reset_delay=kind == "RSynaptic" or rng.random() < 0.5,
        init_hidden=True,
        **settings,
    )

    def loop(x, fc, lif):
        lif.reset_mem()
        return torch.stack([lif(row) for row in fc(x).unbind(1)], 1)

    return Block(loop, nn.Linear(inputs, size), neurons)


SMOOTH = (
    dense,
    quantized,
    recurrent,
    looped_cell,
    convolution,
    pooling,
    normalized,
    residual,
    concatenated,
)


def random_module(seed):
    """Each kind of block comes first in turn. Returns a module over [batch, bins, channels]."""
    rng, kinds = random.Random(seed), (*SMOOTH, spiking, spiking)
    torch.manual_seed(seed)
    sizes = [CHANNELS, *(rng.randint(5, 11) for _ in range(rng.randint(1, 3)))]
    makers = [kinds[seed % len(kinds)], *rng.choices(SMOOTH, k=len(sizes) - 2)]
    blocks = [make(rng, *sizes[index : index + 2]) for index, make in enumerate(makers)]
    return nn.Sequential(*blocks, nn.Linear(sizes[-1], OUTPUTS)).eval()


def looped(start, step, *layers):
    """A block that runs `output, *state = step(row, *state, *layers)` from `start`, bin by bin."""

    def loop(x, *layers):
        state, outputs = [each.to(x).expand(len(x), -1) for each in start], []
        for row in x.unbind(1):
            output, *state = step(row, *state, *layers)
            outputs.append(output)
        return torch.stack(outputs, 1)

    return Block(loop, *layers)


def resting(rng, inputs, size):
    rest, decay = rng.choice([-65.0, 40.0]), rng.choice([0.9, 0.99])

    def step(row, level, fc):
        level = rest + decay * (level - rest) + 0.2 * fc(row)
        return level - rest, level

    return looped([torch.full((size,), rest)], step, nn.Linear(inputs, size))


def running_score(rng, inputs, size):
    rate, as_leak = 1 / rng.choice([400, 3000]), rng.random() < 0.5

    def moved(level, goal):
        return (1 - rate) * level + rate * goal if as_leak else level + rate * (goal - level)

    def step(row, mean, variance, fc):
        gap = row - mean
        return fc(gap / torch.sqrt(variance + 0.3)), moved(mean, row), moved(variance, gap * gap)

    return looped([torch.ones(inputs), torch.ones(inputs)], step, nn.Linear(inputs, size))


def slow_recurrent(rng, inputs, size):
    layer = rng.choice([nn.GRU, nn.LSTM])(inputs, size, batch_first=True)
    keeping = torch.empty(size).uniform_(4, 8)  # time constants of 50 to 3,000 bins
    layer.bias_ih_l0.data[size : 2 * size] = keeping
    if isinstance(layer, nn.LSTM):
        layer.bias_ih_l0.data[:size] = -keeping
    return Block(lambda x, rnn: rnn(x)[0], layer)


def uneven(rng, inputs, size):
    first, second, sizes = (
        nn.Linear(inputs, size),
        nn.Linear(size, size),
        torch.logspace(-2, 2, size),
    )
    first.weight.data *= sizes[:, None]
    first.bias.data *= sizes
    second.weight.data /= sizes
    return nn.Sequential(first, nn.ReLU(), second)


def inhibited(rng, inputs, size):
    fc, neurons = nn.Linear(inputs, size), snn.Leaky(rng.choice([0.99, 1.0]))
    fc.weight.data = fc.weight.data.abs() * 0.2
    fc.weight.data[0], fc.bias.data[:] = -rng.choice([0.5, 4]), 0.05

    def step(row, membrane, rate, fc, lif):
        spikes, membrane = lif(fc(row), membrane)
        rate = 0.98 * rate + 0.02 * spikes
        return rate, membrane, rate

    return looped([torch.zeros(size), torch.zeros(size)], step, fc, neurons)


AWKWARD = (resting, running_score, slow_recurrent, uneven, inhibited)


def awkward_module(seed):
    """Has an offset, a slow state, or outlying units."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    first, second = rng.randint(6, 11), rng.randint(6, 11)
    after = rng.choice([dense, convolution, residual, uneven])
    blocks = AWKWARD[seed % len(AWKWARD)](rng, CHANNELS, first), after(rng, first, second)
    return nn.Sequential(*blocks, nn.Linear(second, OUTPUTS)).eval()


@dataclass
class Framed:
    """A model, the options that frame it, and what its owner does with what it returns."""

    module: nn.Module
    options: dict = field(default_factory=dict)
    read: Callable = lambda outputs: outputs
    classes: tuple = ()


def random_framing(seed, module, usual):
    """`usual` are outputs of the module, about whose middle a classifier decides."""
    middle, spread = usual.median(0).values, usual.std(0)

    def ending(function):
        return nn.Sequential(module, Block(lambda y: function((y - middle) / spread)))

    mean, deviation, two = np.array([-300.0, 0.02]), np.array([40.0, 1e-3]), ("rest", "move")
    framings = [
        Framed(module),
        Framed(ending(lambda y: y[..., :1].sigmoid()), {}, lambda y: y[:, 0] > 0.5, two),
        Framed(
            module, {"output_mean": mean, "output_std": deviation}, lambda y: y * deviation + mean
        ),
        Framed(ending(lambda y: y.log_softmax(-1)), {}, lambda y: y.argmax(1), two),
        Framed(ending(lambda y: y[..., :1]), {}, lambda y: y[:, 0] > 0, two),
        Framed(ending(lambda y: 500 + y * torch.tensor([1.0, 100.0]))),
    ]
    return framings[seed % len(framings)]
