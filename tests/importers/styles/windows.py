"""Convolutions, pooling and windows over time."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from tests.importers.styles.base import Style, held, windowed
from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H


class Chomp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x[:, :, : -self.size].contiguous()


class TemporalConvolutionNetwork(Style):
    def __init__(self):
        def block(inputs, dilation):
            convolution = nn.Conv1d(inputs, H, 3, padding=2 * dilation, dilation=dilation)
            return nn.Sequential(
                parametrizations.weight_norm(convolution), Chomp(2 * dilation), nn.ELU()
            )

        super().__init__(first=block(C, 1), second=block(H, 8), skip=nn.Conv1d(C, H, 1))

    def forward(self, x):
        y = F.relu(self.first(x) + self.skip(x))
        return self.fc2((y + self.second(y)).transpose(1, 2))

    def usage(self, x):
        return self(x.T[None])[0]


class SmoothedThenGru(Style):
    def __init__(self):
        super().__init__(gru=nn.GRU(C, H, batch_first=True), norm=nn.LayerNorm(H))
        self.register_buffer("kernel", torch.exp(-torch.arange(5.0).flip(0) / 2).repeat(C, 1, 1))

    def forward(self, x):
        x = F.conv1d(F.pad(torch.sqrt(x + 0.375).permute(0, 2, 1), (4, 0)), self.kernel, groups=C)
        return self.fc2(self.norm(self.gru(F.softsign(x.permute(0, 2, 1)))[0]))


class CausalPooling(Style):
    def __init__(self):
        super().__init__(conv=nn.Conv1d(H, H, 2, groups=2), pad=nn.ConstantPad1d((9, 0), 0.0))

    def forward(self, x):
        rates = F.avg_pool1d(self.pad(x.transpose(1, 2)), 10, stride=1)
        y = self.conv(F.pad(self.fc1(rates.mT).mT, (1, 0)))
        return self.fc2(F.max_pool1d(F.pad(y, (2, 0)), 3, 1).mT)


class UnpaddedConvolution(Style):
    def __init__(self):
        super().__init__(conv=nn.Conv1d(C, H, 4), gru=nn.GRU(H, H, batch_first=True))

    def forward(self, x):
        return self.fc2(self.gru(self.conv(x.transpose(1, 2)).transpose(1, 2))[0])

    def usage(self, x):
        return self(F.pad(x, (0, 0, 3, 0))[None])[0]


class StridedPooling(Style):
    def __init__(self):
        super().__init__(conv=nn.Conv1d(C, H, 2), gru=nn.GRU(H, H, batch_first=True))

    def forward(self, x):
        x = F.avg_pool1d(x.mT, 2)
        return self.fc2(self.gru(F.max_pool1d(self.conv(F.pad(x, (1, 0))), 2).mT)[0])

    def usage(self, x):
        return held(self(x[None])[0], 4, len(x))


class PatchedGru(Style):
    def __init__(self):
        super().__init__(
            gru=nn.GRU(5 * C, H, batch_first=True), patches=nn.Unfold((5, 1), stride=2)
        )

    def forward(self, x):
        return self.fc2(self.gru(self.patches(x.permute(0, 2, 1).unsqueeze(3)).permute(0, 2, 1))[0])

    def usage(self, x):
        return held(self(F.pad(x, (0, 0, 3, 0))[None])[0], 2, len(x))


class WindowedGru(Style):
    options: ClassVar = {"window_bins": 5}

    def __init__(self):
        super().__init__(gru=nn.GRU(H, H, batch_first=True))

    def forward(self, x):
        y, _ = self.gru(F.gelu(self.fc1(x)))
        return self.fc2(y[:, -1] + y.mean(dim=1))

    def usage(self, x):
        return windowed(self, x, 5)


class WienerFilter(Style):
    options: ClassVar = {"window_bins": 10}

    def __init__(self):
        super().__init__(filter=nn.Sequential(nn.Flatten(), nn.Linear(10 * C, O)))

    def forward(self, x):
        return self.filter(x)

    def usage(self, x):
        return windowed(self, x, 10)


class WindowedConvolutions(Style):
    def __init__(self):
        super().__init__(
            temporal=nn.Conv2d(1, 2, (1, 3), padding=(0, 1)),
            norm=nn.BatchNorm2d(2),
            spatial=nn.Conv2d(2, 4, (C, 1), groups=2),
            pool=nn.AvgPool2d((1, 4)),
            out=nn.Linear(8, O),
        )
        self.samples = 8

    def forward(self, x):
        x = self.norm(self.temporal(x.transpose(1, 2).reshape(-1, 1, C, self.samples)))
        return self.out(self.pool(F.elu(self.spatial(x))).flatten(1))

    def usage(self, x):
        return windowed(self, x, 8)


class ReplicatePadding(Style):
    def __init__(self):
        super().__init__(conv=nn.Conv1d(C, O, 4))

    def forward(self, x):
        return self.conv(F.pad(x.mT, (3, 0), mode="replicate")).mT


class ConvolutionOverHistory(Style):
    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d(C), conv=nn.Conv1d(3, 4, 1), out=nn.Linear(4 * C, O))

    def forward(self, x):
        return self.out(F.relu(self.conv(self.norm(x).permute(0, 2, 1)).flatten(1)))

    def usage(self, x):
        return windowed(lambda w: self(w.mT), x, 3)


class Rebinning(Style):
    def __init__(self):
        super().__init__(gru=nn.GRU(C, H, batch_first=True))

    def forward(self, x):
        batch, bins, _ = x.shape
        return self.fc2(self.gru(x[:, : bins // 5 * 5].reshape(batch, bins // 5, 5, C).sum(2))[0])

    def usage(self, x):
        return held(self(x[None])[0], 5, len(x))


class LongReceptiveField(Style):
    def __init__(self):
        super().__init__(
            convolutions=nn.ModuleList(nn.Conv1d(H, H, 2, dilation=2**i) for i in range(7))
        )

    def forward(self, x):
        y = self.fc1(x).mT
        for c in self.convolutions:
            y = y + torch.tanh(c(F.pad(y, (c.dilation[0], 0))))
        return self.fc2(y.mT)
