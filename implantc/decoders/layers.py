"""Operations on [batch, bins, size] that match the graph's nodes, and ways to describe layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.importers import append_layer
from implantc.ir.graph_builder import GraphBuilder


def delayed(values: Tensor, steps: int) -> Tensor:
    """The values of `steps` earlier, and zero before there are any."""
    return functional.pad(values, (0, 0, steps, 0))[:, : values.shape[1]] if steps else values


def integrated(values: Tensor, decay: Tensor) -> Tensor:
    """y[t] = decay y[t-1] + values[t], in log2(bins) steps that each double the span summed."""
    span = 1
    while span < values.shape[1]:
        values = torch.addcmul(values, decay, delayed(values, span))
        span, decay = 2 * span, decay * decay
    return values


def grouped(values: Tensor, factor: int) -> Tensor:
    """[batch, steps, factor, size]. An unfinished last step is padded, and `held` drops it."""
    if missing := -values.shape[1] % factor:
        values = functional.pad(values, (0, 0, 0, missing))
    return values.unflatten(1, (-1, factor))


def pooled(values: Tensor, factor: int) -> Tensor:
    return values if factor == 1 else grouped(values, factor).sum(2)


def held(values: Tensor, factor: int, bins: int) -> Tensor:
    """Each step's value from the bin that completes it until the next, and zero before any."""
    return delayed(values.repeat_interleave(factor, dim=1), factor - 1)[:, :bins]


def while_held(labels: Tensor, factor: int, steps: int) -> Tensor:
    """[batch, steps, factor, size]: the labels of the bins in which each step's output is held."""
    missing = (steps + 1) * factor - labels.shape[1]
    padded = functional.pad(labels, (0, 0, 0, missing), value=torch.nan)
    return grouped(padded[:, factor - 1 : -1], factor)


def rows(values: Tensor, times: Tensor) -> Tensor:
    """values[w, times[w, ...]] for each window w."""
    windows = torch.arange(len(values), device=values.device)
    return values[windows.view(-1, *[1] * (times.ndim - 1)), times]


def causal(conv: nn.Module, values: Tensor) -> Tensor:
    """Convolve with zeros before the start. Projecting first leaves only narrow taps to delay."""
    kernel, bias = conv.get_parameter("weight"), conv.get_parameter("bias")
    taps = functional.linear(values, kernel.permute(2, 0, 1).flatten(0, 1)).split(len(kernel), 2)
    return sum((delayed(tap, age) for age, tap in enumerate(reversed(taps))), start=bias)


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    return values * dropout_mask(values, share) if training else values


def dropout_mask(like: Tensor, share: float) -> Tensor:
    """0 for about `share` of the elements, and 1 / (1 - share) for the rest.

    One random word decides eight elements. Torch's own dropout draws a number for each, which
    takes longer than all the arithmetic of a small decoder.
    """
    words = torch.empty(like.numel() // 8 + 1, dtype=torch.int64, device=like.device)
    draws = words.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)
    limit = round(256 * share)
    return draws.to(like.dtype).ge_(limit).mul_(256 / (256 - limit))


def append_layers(builder: GraphBuilder, owner: nn.Module, source: str, *names: str) -> str:
    """Describe the owner's named layers, each feeding the next."""
    for name in names:
        source = append_layer(builder, owner.get_submodule(name), source, name)
    return source
