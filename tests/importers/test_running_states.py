"""Running z-scores, and diagonal recurrences of complex numbers."""

import pytest
import torch
from torch import nn

from tests.importers.styles.base import stepped, threaded
from tests.importers.support import (
    CHANNELS,
    OUTPUTS,
    UNITS,
    assert_same,
    built,
    counts,
    imported,
)

SCORES = {
    "sqrt": lambda gap, variance: gap / torch.sqrt(variance + 0.1),
    "epsilon outside": lambda gap, variance: gap / (variance.sqrt() + 0.1),
    "rsqrt": lambda gap, variance: gap * torch.rsqrt(variance + 0.1),
    "clamped power": lambda gap, variance: (gap / variance.clamp(min=0.2) ** 0.5).clamp(-3, 3),
}


class ZScore(nn.Module):
    def __init__(self, score):
        super().__init__()
        self.score, self.out = score, nn.Linear(CHANNELS, OUTPUTS)
        self.register_buffer("mean", torch.rand(CHANNELS))
        self.register_buffer("variance", torch.rand(CHANNELS) + 0.5)

    def forward(self, x, mean=None, variance=None):
        if mean is None:
            mean, variance = self.mean, self.variance
        gap = x - mean
        output = self.out(self.score(gap, variance))
        return output, mean + 0.05 * gap, 0.95 * variance + 0.05 * gap**2


class ZScoreInBuffers(ZScore):
    def forward(self, x):
        gap = x[0] - self.mean
        output = self.out(self.score(gap, self.variance))
        self.mean.lerp_(x[0], 0.05)
        self.variance.mul_(0.95).addcmul_(gap, gap, value=0.05)
        return output[None]


class Looped(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        outputs, state = [], ()
        for row in x.unbind(1):
            output, *state = self.step(row, *state)
            outputs.append(output)
        return torch.stack(outputs, 1)


@pytest.mark.parametrize("name", SCORES)
def test_a_running_z_score_imports_however_its_state_is_kept(name):
    step, inputs = built(lambda: ZScore(SCORES[name])), torch.tensor(counts())
    expected = threaded(step, inputs)
    in_buffers = built(lambda: ZScoreInBuffers(SCORES[name]))
    for module in (step, Looped(step), in_buffers):
        assert_same(imported(module), counts(), expected)
    torch.testing.assert_close(stepped(in_buffers, inputs), expected)


class Lru(nn.Module):
    """A linear recurrent unit, whose complex numbers are built from real parameters."""

    def __init__(self):
        super().__init__()
        self.rate, self.turn = (nn.Parameter(torch.randn(UNITS) - 1) for _ in range(2))
        self.into = nn.Parameter(torch.randn(2, UNITS, CHANNELS) / 3)
        self.out = nn.Parameter(torch.randn(2, OUTPUTS, UNITS) / 3)
        self.skip = nn.Linear(CHANNELS, OUTPUTS)

    def forward(self, x, h=None):
        poles = torch.exp(-self.rate.exp() + 1j * self.turn.exp())
        drive = x.to(torch.cfloat) @ torch.complex(*self.into).T
        h = torch.zeros_like(drive) if h is None else h
        h = poles * h + (1 - poles.abs() ** 2).sqrt() * drive
        return (h @ torch.complex(*self.out).T).real + self.skip(x), h


class S4d(nn.Module):
    """Each unit has three poles, as complex parameters."""

    def __init__(self):
        super().__init__()
        self.first, self.out = nn.Linear(CHANNELS, UNITS), nn.Linear(UNITS, OUTPUTS)
        self.poles = nn.Parameter(torch.polar(torch.rand(UNITS, 3), torch.randn(UNITS, 3)))
        self.into = nn.Parameter(torch.randn(UNITS, 3, dtype=torch.cfloat))
        self.weights = nn.Parameter(torch.randn(UNITS, 3, 2))

    def forward(self, x, state):
        drive = torch.einsum("hn,bh->bhn", self.into, self.first(x) + 0j)
        state = torch.einsum("hn,bhn->bhn", self.poles, state) + drive
        read = torch.einsum("hn,bhn->bh", torch.view_as_complex(self.weights).conj(), state)
        return self.out(nn.functional.gelu(2 * read.real)), state


class Resonators(nn.Module):
    """Complex layers, with the state in an attribute and its magnitude as the output."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(CHANNELS, UNITS, dtype=torch.cfloat)
        self.out = nn.Linear(2 * UNITS, OUTPUTS)
        self.register_buffer("state", torch.zeros(1, UNITS, dtype=torch.cfloat))

    def forward(self, x):
        self.state *= 0.6 + 0.5j
        self.state += self.first(x.cfloat()) / (2 - 1j)
        return self.out(torch.cat([self.state.abs(), self.state.conj().imag], -1))


def test_a_linear_recurrent_unit_imports_in_step_form_and_as_a_loop():
    step = built(Lru)
    for module in (step, Looped(step)):
        graph = imported(module)
        assert_same(graph, counts(), threaded(step, torch.tensor(counts())))
        assert sum(state.initial.size for state in graph.states) == 2 * UNITS


def test_s4d_imports_with_complex_parameters_and_a_required_state():
    module, start = built(S4d), torch.zeros(1, UNITS, 3, dtype=torch.cfloat)
    assert_same(imported(module), counts(), threaded(module, torch.tensor(counts()), start))


def test_a_complex_state_may_start_as_the_number_zero():
    class FromZero(Resonators):
        def forward(self, x, h=None):
            h = self.first(x.cfloat()) + (0 if h is None else (0.6 + 0.5j) * h)
            return self.out(torch.view_as_real(h).flatten(-2)), h

    module = built(FromZero)
    assert_same(imported(module), counts(), threaded(module, torch.tensor(counts())))


def test_complex_layers_and_state_that_changes_in_place():
    module = built(Resonators)
    graph = imported(module)
    with torch.no_grad():
        assert_same(graph, counts(), stepped(module, torch.tensor(counts())))
