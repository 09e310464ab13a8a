"""The denoiser: a convolutional U-Net over time steps, with attention on its coarse levels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_CHANNELS = 8
NOISE_FREQUENCIES = 8
DROPOUT = 0.2


@dataclass(frozen=True)
class Size:
    levels: int  # each has half the time steps of the one above
    attended: int  # how many of the coarsest levels have attention
    width: int
    features: int  # the length of a neuron's vector
    embedding: int


SIZES = {"small": Size(3, 1, 48, 24, 32), "paper": Size(4, 3, 128, 64, 128)}


def _neighbourhoods(values: Tensor) -> Tensor:
    """Each step beside its two neighbours. A product with it is quicker on a CPU than Conv1d."""
    padded = functional.pad(values, (0, 0, 1, 1))
    return torch.cat([padded[:, :-2], values, padded[:, 2:]], dim=2)


class _Block(nn.Module):
    """Two convolutions of three steps, and optionally attention, on [windows, steps, width]."""

    def __init__(self, size: Size, *, attends: bool) -> None:
        super().__init__()
        width = size.width
        self.norm = nn.LayerNorm(width)
        self.first, self.second = nn.Linear(3 * width, width), nn.Linear(3 * width, width)
        self.condition = nn.Linear(size.embedding, width)
        self.attention = _Attention(width) if attends else nn.Identity()
        nn.init.zeros_(self.second.weight)

    def forward(self, values: Tensor, condition: Tensor) -> Tensor:
        hidden = self.first(_neighbourhoods(self.norm(values))) + self.condition(condition)[:, None]
        hidden = functional.silu(hidden)
        if self.training:
            hidden = hidden * functional.dropout(torch.ones_like(hidden[:, :1]), DROPOUT)
        return self.attention(values + self.second(_neighbourhoods(hidden)))


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)

    def forward(self, values: Tensor) -> Tensor:
        heads = self.project(values).unflatten(2, (3, -1, HEAD_CHANNELS))
        queries, keys, contents = heads.permute(2, 0, 3, 1, 4)
        weights = (queries @ keys.mT / math.sqrt(HEAD_CHANNELS)).softmax(-1)
        return values + self.merge((weights @ contents).transpose(1, 2).flatten(2))


class UNet(nn.Module):
    """The part that all recordings share."""

    def __init__(self, size: Size, steps: int) -> None:
        super().__init__()
        width, plain = size.width, size.levels - size.attended
        self.entry, self.exit = nn.Linear(size.features, width), nn.Linear(width, size.features)
        self.position = nn.Parameter(0.1 * torch.randn(steps, width))
        self.noise = nn.Linear(NOISE_FREQUENCIES, size.embedding)
        self.down, self.up = (
            nn.ModuleList(_Block(size, attends=level >= plain) for level in range(levels))
            for levels in (size.levels, size.levels - 1)
        )
        self.halve = nn.ModuleList(nn.Linear(2 * width, width) for _ in self.up)
        self.redouble = nn.ModuleList(nn.Linear(width, 2 * width) for _ in self.up)

    def forward(self, values: Tensor, signal: Tensor, embedding: Tensor) -> Tensor:
        waves = torch.cos(signal[:, None] * torch.arange(NOISE_FREQUENCIES).to(signal) * math.pi)
        condition = functional.silu(self.noise(waves) + embedding)
        values, skips = self.down[0](values + self.position, condition), []
        for level, halve in enumerate(self.halve):
            skips.append(values)
            even = functional.pad(values, (0, 0, 0, values.shape[1] % 2))
            pairs = even.unflatten(1, (-1, 2)).flatten(2)
            values = self.down[level + 1](halve(pairs), condition)
        for level, skip in reversed(list(enumerate(skips))):
            finer = self.redouble[level](values).unflatten(2, (2, -1)).flatten(1, 2)
            values = self.up[level](skip + finer[:, : skip.shape[1]], condition)
        return values


class Embeddings(nn.Module):
    """What is learned of each recording: one vector, and two for each neuron and output.

    Neurons enter as the sum of their vectors, weighted by their activity, so their order is of no
    account. Recordings are padded to the widest.
    """

    def __init__(self, size: Size, recordings: int, neurons: int, outputs: int) -> None:
        super().__init__()

        def table(*shape: int, spread: float) -> nn.Parameter:
            return nn.Parameter((spread * torch.randn(shape)).expand(recordings, *shape).clone())

        self.vector = table(size.embedding, spread=0.0)
        self.neurons_in = table(neurons, size.features, spread=0.02)
        self.neurons_out = table(neurons, size.features, spread=0.02)
        self.outputs_in = table(outputs, size.width, spread=0.3)
        self.outputs_out = table(outputs, size.width, spread=0.05)


class Network(nn.Module):
    def __init__(self, size: Size, steps: int, recordings: int, neurons: int, outputs: int) -> None:
        super().__init__()
        self.unet = UNet(size, steps)
        self.embeddings = Embeddings(size, recordings, neurons, outputs)

    def forward(
        self, activity: Tensor, behaviour: Tensor, signal: Tensor, which: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map activity and behaviour [recordings, windows, steps, columns] to two more like them.

        `signal` [recordings, windows] is the noise level, and `which` indexes the embeddings.
        """
        own, neurons, outputs = self.embeddings, activity.shape[3], behaviour.shape[3]
        values = self.unet.entry(activity.flatten(1, 2) @ own.neurons_in[which, :neurons])
        values = values + behaviour.flatten(1, 2) @ own.outputs_in[which, :outputs]
        vectors = own.vector[which].repeat_interleave(activity.shape[1], dim=0)
        hidden = self.unet(
            values.view(len(vectors), activity.shape[2], -1), signal.flatten(), vectors
        )
        hidden = hidden.reshape(values.shape)
        return (
            (self.unet.exit(hidden) @ own.neurons_out[which, :neurons].mT).view(activity.shape),
            (hidden @ own.outputs_out[which, :outputs].mT).view(behaviour.shape),
        )
