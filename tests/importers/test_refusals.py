"""A model that cannot be imported faithfully is refused by layer, reason and remedy."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from implantc.importers import import_module
from implantc.importers.from_torch import operators
from implantc.importers.problems import Refusal
from implantc.importers.tracing.rolling import Roller
from implantc.ir.graph_builder import GraphBuilder
from implantc.support.errors import InputError, InternalError
from tests.importers.support import CHANNELS, OUTPUTS, UNITS, built, counts, imported


class Custom(nn.Module):
    """A GRU and a readout, with `between` applied to the [batch, bins, units] in between."""

    def __init__(self, between, **layers):
        super().__init__()
        self.gru, self.out = nn.GRU(CHANNELS, UNITS, batch_first=True), nn.Linear(UNITS, OUTPUTS)
        self.between, self.extra = between, nn.ModuleDict(layers)

    def forward(self, x):
        return self.out(self.between(self.gru(x)[0], self.extra))


def problems(module, **options):
    with pytest.raises(Refusal) as caught:
        imported(module, **options)
    assert all(problem.remedy in str(caught.value) for problem in caught.value.problems)
    return {problem.layer: problem.reason for problem in caught.value.problems}


def test_every_problem_is_listed_at_once():
    def between(h, layers):
        return layers["attention"](torch.sin(layers["both_ways"](h)[0]))

    module = Custom(
        between,
        both_ways=nn.LSTM(UNITS, UNITS // 2, bidirectional=True, batch_first=True),
        attention=nn.TransformerEncoderLayer(UNITS, 2, 8, batch_first=True),
    )
    found = problems(module)
    assert "bidirectional" in found.pop("extra.both_ways")
    assert "sin" in found["Custom"] and "test_refusals.py line" in found.pop("Custom")
    assert list(found) == ["extra.attention.self_attn"]


def test_attention_over_a_whole_sequence_asks_for_a_window():
    attention = nn.TransformerEncoderLayer(UNITS, 2, 8, batch_first=True)
    with pytest.raises(Refusal, match=r"extra.attention.self_attn: its attention .*--window-bins"):
        imported(Custom(lambda h, layers: layers["attention"](h), attention=attention))


def decays(h):
    ages = torch.arange(h.size(1))[:, None] - torch.arange(h.size(1))
    return (0.8**ages).tril()


def long_kernel(h):
    kernel = torch.cos(torch.arange(h.size(1)) / 3).expand(UNITS, 1, -1)
    return F.conv1d(F.pad(h.mT, (h.size(1) - 1, 0)), kernel, groups=UNITS).mT


def by_fft(h):
    bins = 2 * h.size(1)
    response = torch.fft.rfft(decays(h)[:, :1], bins, 0)
    return torch.fft.irfft(torch.fft.rfft(h, bins, 1) * response, bins, 1)[:, : h.size(1)]


@pytest.mark.parametrize(
    "between",
    [
        lambda h: h.logcumsumexp(1),
        lambda h: h.sigmoid().cumprod(1),
        lambda h: decays(h) @ h,
        lambda h: (0.01 * h).cumsum(1).exp() * (h * (-0.01 * h.cumsum(1)).exp()).cumsum(1),
        long_kernel,
        by_fft,
    ],
)
def test_a_recurrence_in_parallel_form_is_asked_for_its_step_form(between):
    with pytest.raises(Refusal, match=r"step form: .* one time step"):
        imported(built(lambda: Custom(lambda h, _: between(h))))


def test_a_failure_while_tracing_is_our_fault(monkeypatch):
    monkeypatch.setitem(operators.ARITHMETIC, "linear", lambda site: [][0])
    with pytest.raises(Refusal, match=r"IndexError.* fault in implantc"):
        imported(nn.Linear(CHANNELS, OUTPUTS))


def test_a_failure_of_the_float64_copy_alone_is_our_fault():
    class Single(nn.Linear):
        def forward(self, x):
            assert x.dtype is torch.float32
            return super().forward(x)

    with pytest.raises(Refusal, match="fault in implantc"):
        imported(Single(CHANNELS, OUTPUTS))


def test_a_failure_while_writing_the_graph_is_an_internal_error(monkeypatch):
    monkeypatch.setattr(Roller, "_linear", lambda *_: [][0])
    with pytest.raises(InternalError, match="IndexError"):
        imported(nn.Linear(CHANNELS, OUTPUTS))


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda h, _: h - h.mean(1, keepdim=True), "have not arrived"),
        (lambda h, _: h.flip(1), "have not arrived"),
        (lambda h, _: h.mean(1), "same thing in every bin"),
        (lambda h, _: h + torch.arange(h.size(1))[:, None].sin(), "same thing in every bin"),
        (lambda h, _: F.pad(h, (0, 0, 2, 0)), "outputs for 24 bins"),
        (lambda h, _: F.dropout(h, 0.5), "random numbers"),
        (lambda h, _: h + 0.1 * torch.randn_like(h), "random numbers"),
        (lambda h, _: h * 2 if h.sum() > 1e9 else h, "into Python"),
        (lambda h, _: h * 2 if h.sum().item() > 1e9 else h, "into Python"),
        (lambda h, _: h + torch.from_numpy(h.numpy() ** 2), "outside torch"),
        (lambda h, _: h / h.sum(-1, keepdim=True).sub(0.2), "zero or negative"),
        (lambda h, _: (1j * h).exp().real, "exp on complex numbers"),
        (lambda h, _: h + torch.zeros(100, 1)[: h.size(1)], "fails on 256 bins"),
        (lambda h, _: h.sort(-1).values, "sort"),
        (lambda h, _: F.instance_norm(h.mT).mT, "have not arrived"),
        (lambda h, _: F.batch_norm(h.mT, None, None, training=True).mT, "statistics"),
        (lambda h, _: h.log(), "NaN or infinite"),
        (lambda h, _: torch.zeros_like(h), "does not depend on its input"),
    ],
)
def test_what_cannot_stream_is_refused_with_its_reason(between, reason):
    assert reason in " ".join(problems(built(lambda: Custom(between))).values())


def test_the_layer_that_looks_ahead_is_named_and_not_the_recurrent_one_before_it():
    module = Custom(lambda h, layers: layers["norm"](h.mT).mT, norm=nn.InstanceNorm1d(UNITS))
    assert list(problems(module)) == ["extra.norm"]


def test_a_mismatch_names_the_layer():
    class SkipsThirdBin(nn.Module):
        def forward(self, h):
            gains = torch.ones(h.size(1), 1)
            gains[2:3] = 0
            return h * gains

    module = built(lambda: Custom(lambda h, layers: layers["odd"](h), odd=SkipsThirdBin()))
    assert "first differs in bin 2" in problems(module)["extra.odd"]


def test_a_warm_up_that_outlasts_the_trace_is_refused():
    class WarmsUp(nn.Linear):
        bins = 0

        def forward(self, x):
            self.bins += 1
            return super().forward(x if self.bins <= 300 else x - 1)

    with pytest.raises(Refusal, match="changes its behaviour in bin 300"):
        import_module(WarmsUp(CHANNELS, OUTPUTS), counts(320))


def test_a_scan_in_an_onnx_file_is_told_to_give_its_step_form(tmp_path):
    module = Custom(lambda h, _: (decay := h.sigmoid().log().cumsum(1)).exp() * (h - decay))
    torch.onnx.export(module, torch.ones(1, 20, CHANNELS), tmp_path / "scan.onnx", dynamo=False)
    with pytest.raises(Refusal, match="give its step form"):
        imported(tmp_path / "scan.onnx")


def test_a_description_that_differs_from_forward_is_refused():
    class Misdescribed(nn.Linear):
        def describe(self, builder: GraphBuilder, source):
            return builder.linear(source, self.weight.detach().numpy())

    with pytest.raises(Refusal, match="first differs in bin 0"):
        import_module(Misdescribed(CHANNELS, OUTPUTS), counts())


def test_state_that_is_taken_but_never_returned_is_refused():
    class Forgetful(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.out = nn.GRUCell(CHANNELS, UNITS), nn.Linear(UNITS, OUTPUTS)

        def forward(self, x, h=None):
            y = self.out(self.cell(x, h))
            return y, y.sum()

    assert "passed back" in problems(Forgetful())["Forgetful"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (nn.Linear(CHANNELS + 1, OUTPUTS), {}, "does not run on 7 channels"),
        (nn.GRU(CHANNELS - 1, OUTPUTS), {}, "does not run on 7 channels"),
        (nn.Sequential(nn.Flatten(), nn.Linear(14, 2)), {}, "takes 14 inputs.*--window-bins 2"),
        (nn.Linear(CHANNELS, 5), {}, "gives 5 outputs, but .* has 2 behaviour columns"),
        (nn.Linear(CHANNELS, OUTPUTS), {"model_output": 3}, "no output 3"),
        (nn.Linear(CHANNELS, OUTPUTS), {"layout": "nchw"}, "no layout nchw"),
        (nn.Linear(CHANNELS, OUTPUTS), {"window_bins": 0}, "Give 1 or more"),
        (nn.Linear(CHANNELS, OUTPUTS), {"dt_ms": 1}, "--dt-ms is for NIR"),
        (nn.Linear, {}, "the class Linear"),
        ("absent.onnx", {}, "There is no file"),
    ],
)
def test_a_model_that_does_not_fit_gets_one_clear_message(source, options, message):
    with pytest.raises(InputError, match=message):
        imported(source, **options)


def test_weights_that_hold_nan_are_refused_by_layer():
    module = nn.Sequential(nn.Linear(CHANNELS, OUTPUTS))
    module[0].weight.data[0, 0] = torch.nan
    with pytest.raises(InputError, match=r"Layer 0 .* NaN"):
        imported(module)
