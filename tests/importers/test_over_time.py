"""Strides, padding and look-ahead along time: each output is the module's own, held or delayed."""

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

import implantc
from implantc.importers.from_torch.modules import translate_module
from implantc.importers.tracing.forms import Wanted
from tests.importers.styles.base import held, windowed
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

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


class Patches(nn.Module):
    """[batch, channels, bins] cut into overlapping patches, as speech decoders do."""

    def __init__(self, bins, stride):
        super().__init__()
        self.unfold = nn.Unfold((bins, 1), stride=stride)

    def forward(self, x):
        return self.unfold(x[..., None])


class Decoder(nn.Module):
    """Layers over time, and then a GRU, which would remember any wrong start."""

    def __init__(self, *layers, width=UNITS):
        super().__init__()
        self.front = nn.Sequential(*layers)
        self.gru, self.out = nn.GRU(width, UNITS, batch_first=True), nn.Linear(UNITS, OUTPUTS)

    def forward(self, x):
        return self.out(self.gru(self.front(x.mT).mT)[0])


def conv(kernel, inputs=CHANNELS, **settings):
    return nn.Conv1d(inputs, UNITS, kernel, **settings)


def smoothing(kernel):
    return nn.Conv1d(CHANNELS, CHANNELS, kernel, padding="same", groups=CHANNELS)


# By name: the module, its stride, the zeros before reset that fill its first kernel, and its delay.
STREAMS = {
    "kernel as long as a trial": (lambda: Decoder(conv(24, stride=4)), 4, 20, 0),
    "long stride": (lambda: Decoder(conv(64, stride=16)), 16, 48, 0),
    "odd stride": (lambda: Decoder(conv(10, stride=7)), 7, 3, 0),
    "stride beyond the kernel": (lambda: Decoder(conv(3, stride=25)), 25, 0, 0),
    "two strides": (
        lambda: Decoder(conv(5, stride=2), nn.ReLU(), conv(5, UNITS, stride=3)),
        *(6, 7, 0),
    ),
    "patches of 32": (lambda: Decoder(Patches(32, 4), width=32 * CHANNELS), 4, 28, 0),
    "smoothed patches of 14": (
        lambda: Decoder(smoothing(20), nn.Softsign(), Patches(14, 4), width=14 * CHANNELS),
        *(4, 10, 12),
    ),
    "smoothed patches of 32": (
        lambda: Decoder(smoothing(20), nn.Sigmoid(), Patches(32, 4), width=32 * CHANNELS),
        *(4, 28, 12),
    ),
    "kernel beyond two trials": (lambda: Decoder(conv(130, stride=20)), 20, 110, 0),
    "centred": (lambda: Decoder(conv(5, padding="same")), 1, 0, 2),
    "centred and long": (lambda: Decoder(conv(31, padding="same", dilation=2)), 1, 0, 30),
    "centred twice": (
        lambda: Decoder(conv(4, padding="same"), nn.Tanh(), conv(7, UNITS, padding=3)),
        *(1, 0, 5),
    ),
    "centred on its edge": (lambda: Decoder(conv(5, padding=2, padding_mode="replicate")), 1, 0, 2),
    "centred with a stride": (lambda: Decoder(conv(5, padding=2, stride=2)), 2, 0, 2),
    "padded maximum": (lambda: Decoder(conv(1), nn.MaxPool1d(3, 2, 1)), 2, 0, 0),
    "centred maximum": (lambda: Decoder(conv(3, padding=1), nn.MaxPool1d(5, 1, 2)), 1, 0, 3),
    "maximum with ceil_mode": (lambda: Decoder(conv(1), nn.MaxPool1d(2, ceil_mode=True)), 2, 0, 0),
    "average of padding too": (lambda: Decoder(conv(3, padding=1), nn.AvgPool1d(5, 1, 2)), 1, 0, 3),
    "average of bins alone": (
        lambda: Decoder(conv(1), nn.AvgPool1d(7, 2, 3, count_include_pad=False)),
        *(2, 0, 2),
    ),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_the_modules_outputs_from_its_first(name):
    make, stride, zeros, delay = STREAMS[name]
    module, inputs = built(make), counts(160)
    translation = translate_module(module, counts(200, seed=0), Wanted(OUTPUTS), None)
    assert translation.delay_bins == delay
    with torch.no_grad():
        outputs = module(F.pad(torch.tensor(inputs), (0, 0, zeros, 0))[None])[0]
    expected = held(outputs, stride, len(inputs) - delay)[stride - 1 :]
    actual = decoded(translation.graph, inputs)[delay + stride - 1 :]
    torch.testing.assert_close(torch.tensor(actual).float(), expected, rtol=1e-4, atol=2e-5)


def test_the_delay_of_a_centred_filter_is_the_models_lag_and_part_of_the_latency():
    module = built(lambda: Decoder(conv(7, padding="same")))
    build = implantc.compile(module, recording(outputs=0, bins=400, bin_ms=10))
    assert build.model.lag_bins == 3
    assert build.report.latency.lookahead_ms == 30
    assert build.report.latency.total_ms > 30 + 10


def test_a_filter_that_reflects_its_start_is_given_zeros_to_reflect():
    module = built(lambda: Decoder(conv(5, padding=2, padding_mode="reflect")))
    translation = translate_module(module, counts(200, seed=0), Wanted(OUTPUTS), None)
    assert translation.delay_bins == 2
    outputs = module(F.pad(torch.tensor(counts()), (0, 0, 5, 0))[None])[0]
    assert_same(translation.graph, counts(), outputs[3:-2])


def test_a_causal_filter_that_reflects_its_start_is_not_late(tmp_path):
    class Causal(Decoder):
        def forward(self, x):
            return self.front(x.transpose(1, 2)).transpose(1, 2)

    module = built(lambda: Causal(nn.ReflectionPad1d((3, 0)), conv(4)))
    bins = torch.tensor(counts())[None]
    torch.onnx.export(module, bins, tmp_path / "causal.onnx", dynamo=False)
    for source in (module, tmp_path / "causal.onnx"):
        model = implantc.import_model(source, recording(outputs=0))
        assert model.lag_bins == 0
        assert_same(model.graph, counts(), module(F.pad(bins, (0, 0, 4, 0)))[0, 4:])


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool1d(3, 2, 1),
        nn.MaxPool1d(3, 2, dilation=2, ceil_mode=True),
        nn.MaxPool2d(3, 1, 1),
        nn.AvgPool1d(3, 2, 1, ceil_mode=True),
        nn.AvgPool1d(2, 3, 1, ceil_mode=True),
        nn.AvgPool2d(3, (1, 2), 1, count_include_pad=False),
    ],
    ids=str,
)
def test_padded_pooling_within_a_window(pool):
    class Pools(nn.Linear):
        def forward(self, x):
            return pool(super().forward(x).mT).flatten(1)

    module = built(lambda: Pools(CHANNELS, 3))
    graph = imported(module, outputs=0, window_bins=8)
    assert_same(graph, counts(), windowed(module, torch.tensor(counts()), 8))


@pytest.mark.parametrize("taps", [None, 16])
def test_state_leaky_imports_as_the_leak_that_it_convolves(taps):
    class Spiking(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.out = nn.Linear(CHANNELS, UNITS), nn.Linear(UNITS, OUTPUTS)
            decays = torch.linspace(0.5, 0.9, UNITS)
            self.lif = snn.StateLeaky(decays, UNITS, kernel_truncation_steps=taps)

        def forward(self, x):
            return self.out(self.lif(self.first(x))[0])

    module = built(Spiking)
    assert_same(imported(module), counts(), module(torch.tensor(counts())[:, None])[:, 0])
