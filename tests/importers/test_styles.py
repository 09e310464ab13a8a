"""Torch modules import as their authors run them, whatever the style."""

import pytest
import torch

from tests.importers.styles import STYLES
from tests.importers.support import CHANNELS, assert_same, built, counts, imported

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.mark.parametrize("style", STYLES)
def test_import_matches_the_module_as_its_lab_runs_it(style):
    module = built(STYLES[style])
    graph = imported(module, **module.options)
    with torch.no_grad():
        assert_same(graph, counts(), module.eval().usage(torch.tensor(counts())))


def test_hooks_and_lambdas_act_on_the_copy_alone():
    module, seen = built(STYLES["BatchFirstGru"]), []
    module.seen = seen
    module.fc1.register_forward_hook(lambda layer, inputs, output: module.seen.append(output))
    module.fc2.register_forward_hook(lambda layer, inputs, output: output * module.fc2.bias)
    graph = imported(module)
    assert not seen
    assert_same(graph, counts(), module.eval().usage(torch.tensor(counts())))


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, torch.jit.script])
def test_a_wrapped_module_imports_as_the_module_inside(wrap):
    module = built(lambda: torch.nn.Sequential(torch.nn.Linear(CHANNELS, 2), torch.nn.Tanh()))
    assert_same(imported(wrap(module)), counts(), module(torch.tensor(counts())))


WHOLE_NUMBERS = {
    "trunc": lambda y: (3 * y).trunc() + (2 * y).frac() + (5 * y).int(),
    "multiple spikes": lambda y: (y > 0) * torch.div(y, 0.3, rounding_mode="trunc") + y // 0.4,
    "remainders": lambda y: y.fmod(0.3) + y % 0.7 + y % -0.2 + y.fmod(y.sigmoid()),
}


@pytest.mark.parametrize("name", WHOLE_NUMBERS)
def test_division_to_whole_numbers_keeps_torchs_signs(name):
    class Computes(torch.nn.Linear):
        def forward(self, x):
            return WHOLE_NUMBERS[name](super().forward(x))

    module = built(lambda: Computes(CHANNELS, 4))
    assert_same(imported(module, outputs=0), counts(), module(torch.tensor(counts())))


def masked(y):
    y = y.clone()
    y[y < 0] = 0.25
    return y


ARITHMETIC = {
    "extremes": lambda y: (
        y.max(-1, keepdim=True)[0] - y.min(-1, keepdim=True)[0] + y.amax(-1, True)
    ),
    "pairwise": lambda y: torch.minimum(y, y.flip(-1)) + torch.max(y, y.roll(1, -1)),
    "logic": lambda y: (((y > 0) & (y <= 0.5)) | ~(y >= -0.5)).float() + (y.sign() == 1).float(),
    "where": lambda y: torch.where(y < 0.1, y * y, -y) + masked(y),
    "rounding": lambda y: (3 * y).floor() + (5 * y).round() + y.abs(),
    "roots": lambda y: (
        (y.pow(2) + 1).rsqrt() + y.exp().reciprocal() + (y.exp() + 1).log() + y.erf()
    ),
    "moments": lambda y: (y - y.mean(-1, keepdim=True)) / (y.std(-1, keepdim=True) + 0.1),
    "norms": lambda y: y.norm(dim=-1, keepdim=True) + y.norm(1, -1, True) + y.repeat(1, 2)[:, 3:7],
    "sums": lambda y: (
        y.logsumexp(-1, True) + y.prod(-1, True) + torch.var_mean(y, -1, True, True)[0]
    ),
    "rare cast": lambda y: y + (4 * (y - 2.5).relu()).int() + (y - 2.5).relu().bool(),
    "choice": lambda y: y.argmax(-1, keepdim=True) + y.clamp(torch.tensor([0, -1, 0.2, 0])),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_tensor_arithmetic_imports_from_torch_and_through_onnx(name, tmp_path):
    class Computes(torch.nn.Linear):
        def forward(self, x):
            return ARITHMETIC[name](super().forward(x))

    module = built(lambda: Computes(CHANNELS, 4))
    torch.onnx.export(module, torch.ones(1, CHANNELS), tmp_path / "step.onnx", dynamo=False)
    for source in (module, tmp_path / "step.onnx"):
        assert_same(imported(source, outputs=0), counts(), module(torch.tensor(counts())))
