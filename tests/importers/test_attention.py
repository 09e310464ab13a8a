"""Self-attention over a sliding window."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from implantc.ir.graph import Curve, Function
from tests.importers.styles.base import windowed
from tests.importers.support import CHANNELS, OUTPUTS, assert_same, built, counts, imported, nodes

WINDOW, WIDTH, HEADS = 6, 8, 2
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


class Transformer(nn.Module):
    def __init__(self, layer, mix=lambda layer, h: layer(h)[:, -1]):
        super().__init__()
        self.first, self.out = nn.Linear(CHANNELS, WIDTH), nn.Linear(WIDTH, OUTPUTS)
        self.positions = nn.Parameter(torch.randn(WINDOW, WIDTH))
        self.layer, self.mix = layer, mix

    def forward(self, x):
        return self.out(self.mix(self.layer, self.first(x) + self.positions))


def encoder(batch_first=True, **settings):
    return nn.TransformerEncoderLayer(WIDTH, HEADS, 12, batch_first=batch_first, **settings)


def later():
    return torch.ones(WINDOW, WINDOW, dtype=torch.bool).triu(1)


def with_heads(attend):
    def mix(layer, h):
        query, key, value = layer(h).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return attend(query, key, value).transpose(1, 2).flatten(2).mean(1)

    return lambda: Transformer(nn.Linear(WIDTH, 3 * WIDTH), mix)


MODELS = {
    "last bin": lambda: Transformer(encoder()),
    "time first, norm first": lambda: Transformer(
        encoder(False, norm_first=True, activation="gelu"),
        lambda layer, h: layer(h.transpose(0, 1)).mean(0),
    ),
    "two causal layers": lambda: Transformer(
        nn.TransformerEncoder(encoder(), 2, nn.LayerNorm(WIDTH)),
        lambda layer, h: layer(h, nn.Transformer.generate_square_subsequent_mask(WINDOW))[:, -1],
    ),
    "class token": lambda: Transformer(
        encoder(), lambda layer, h: layer(F.pad(h, (0, 0, 1, 0), value=0.5))[:, 0]
    ),
    "masked MultiheadAttention": lambda: Transformer(
        nn.MultiheadAttention(WIDTH, HEADS, batch_first=True),
        lambda layer, h: layer(h, h, h, attn_mask=later())[0].mean(1),
    ),
    "boolean mask": with_heads(lambda *qkv: F.scaled_dot_product_attention(*qkv, ~later().T)),
    "filled": with_heads(lambda q, k, v: (q @ k.mT / 2).masked_fill(later(), -1e9).softmax(-1) @ v),
}


@pytest.mark.parametrize("name", MODELS)
def test_attention_over_a_window_matches_the_module(name):
    module = built(MODELS[name]).eval()
    graph = imported(module, window_bins=WINDOW)
    assert_same(graph, counts(), windowed(module, torch.tensor(counts()), WINDOW))
    exponentials = [node for node in nodes(graph, Function) if node.curves == (Curve.EXP,)]
    assert len(exponentials) == 1 + name.startswith("two")
    assert all(abs(array).max() < 1e3 for node in graph.nodes for array in node.arrays)


def test_a_layer_that_takes_time_first_is_not_given_time_as_its_batch():
    class TimeFirst(Transformer):
        def forward(self, x):
            return self.out(self.layer(self.first(x))[-1])

    module = built(lambda: TimeFirst(encoder(batch_first=False))).eval()
    expected = windowed(lambda x: module(x.transpose(0, 1)), torch.tensor(counts()), WINDOW)
    assert_same(imported(module, window_bins=WINDOW), counts(), expected)


def test_attention_among_the_channels_of_one_bin_needs_no_window():
    class AcrossChannels(Transformer):
        def forward(self, x):
            tokens = x.reshape(-1, CHANNELS, 1) * self.first.weight.T
            return self.out(self.layer(tokens).mean(1)).reshape(*x.shape[:-1], OUTPUTS)

    module = built(lambda: AcrossChannels(encoder())).eval()
    assert_same(imported(module), counts(), module(torch.tensor(counts())))


def test_a_layer_that_is_read_at_its_last_bin_holds_and_runs_each_matrix_once():
    module = built(MODELS["last bin"]).eval()
    own = sum(each.weight.numel() for each in module.modules() if isinstance(each, nn.Linear))
    own += module.layer.self_attn.in_proj_weight.numel()
    assert sum(node.weight.size for node in imported(module).linears) == own
