"""Models after other libraries, tutorials and papers."""

from typing import ClassVar

import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import utils
from torch import nn
from torch.nn.utils import parametrizations

from tests.importers.styles.base import Style, stepped, threaded, windowed
from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H


class TimeFirst(Style):
    def usage(self, x):
        return self(x[:, None])[:, 0]


class LeakyParallel(TimeFirst):
    def __init__(self):
        super().__init__(lif=snn.LeakyParallel(C, H, beta=0.8, threshold=0.3))

    def forward(self, x):
        return self.fc2(self.lif(x))


class BatchNormThroughTime(TimeFirst):
    """One normalization for a whole sequence, with time folded into the batch."""

    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d(H), lif=snn.Leaky(0.8, 0.4, learn_threshold=True))

    def forward(self, x):
        current = self.norm(self.fc1(x).flatten(0, 1)).unflatten(0, x.shape[:2])
        membrane, out = self.lif.init_leaky(), x.new_empty(*x.shape[:2], O)
        for t, row in enumerate(current.unbind(0)):
            spikes, membrane = self.lif(row, membrane)
            out[t] = self.fc2(spikes)
        return out


class OneToOneRecurrence(TimeFirst):
    def __init__(self):
        lif = snn.RLeaky(0.8, V=torch.rand(H), all_to_all=False, threshold=0.4)
        super().__init__(lif=lif)

    def forward(self, x):
        spikes, membrane = self.lif.init_rleaky()
        outputs = []
        for row in x:
            spikes, membrane = self.lif(self.fc1(row), spikes, membrane)
            outputs.append(self.fc2(spikes))
        return torch.stack(outputs)


class SpikingConvolutionOverChannels(TimeFirst):
    def __init__(self):
        layers = nn.Sequential(
            nn.Unflatten(1, (1, C)),
            nn.Conv1d(1, 2, 3, padding="same"),
            nn.MaxPool1d(2),
            snn.Leaky(0.7, 0.3, init_hidden=True),
            nn.Flatten(),
            nn.Linear(6, O),
            snn.Leaky(0.7, init_hidden=True, output=True),
        )
        super().__init__(net=layers)

    def forward(self, x):
        utils.reset(self.net)
        return torch.stack([self.net(row)[1] for row in x])


class DeltaModulation(TimeFirst):
    def forward(self, x):
        from snntorch import spikegen

        return self.fc2(self.fc1(spikegen.delta(x, threshold=0.5, off_spike=True)))


class SpikingJellyNeuron(Style):
    """Its potential is a Python float until the first bin."""

    def __init__(self):
        super().__init__(v=0.0, w=nn.Parameter(torch.tensor(0.3)))

    def reset(self):
        self.v = 0.0

    def forward(self, x):
        x = self.fc1(x)
        if isinstance(self.v, float):
            self.v = torch.full_like(x.data, self.v)
        self.v = self.v + (x - self.v) * self.w.sigmoid()
        spike = (self.v - 0.3 >= 0).to(x)
        self.v = (1.0 - spike) * self.v + spike * 0.0
        return self.fc2(spike)

    usage = stepped


class WeightNormTcn(Style):
    def __init__(self):
        conv = parametrizations.weight_norm(nn.Conv1d(C, 2 * H, 3, dilation=2))
        super().__init__(conv=conv, skip=nn.Conv1d(C, H, 1), drop=nn.Dropout1d(0.2))
        parametrizations.spectral_norm(self.fc2)

    def forward(self, x):
        x = x.permute(0, 2, 1)
        a, b = self.drop(self.conv(nn.ConstantPad1d((4, 0), 0)(x))).chunk(2, 1)
        return self.fc2((a.tanh() * b.sigmoid() + self.skip(x)).transpose(1, 2))


class EegNet(Style):
    options: ClassVar = {"window_bins": 8, "layout": "bct"}

    def __init__(self):
        layers = nn.Sequential(
            nn.Conv2d(1, 2, (1, 3), padding="same", bias=False),
            nn.BatchNorm2d(2),
            nn.Conv2d(2, 4, (C, 1), groups=2, bias=False),
            nn.ELU(),
            nn.AvgPool2d((1, 2)),
            nn.AdaptiveAvgPool2d((1, 2)),
            nn.Flatten(),
            nn.Linear(8, O),
        )
        super().__init__(net=layers)

    def forward(self, x):
        return self.net(x.unsqueeze(1))

    def usage(self, x):
        return windowed(lambda windows: self(windows.mT), x, 8)


class ImageShapedInput(EegNet):
    """The script adds the axis of one, as EEG code does."""

    options: ClassVar = {"window_bins": 8}

    def forward(self, x):
        return self.net(x)

    def usage(self, x):
        return windowed(lambda windows: self(windows.mT[:, None]), x, 8)


class AttentionPooling(Style):
    options: ClassVar = {"window_bins": 5}

    def __init__(self):
        super().__init__(score=nn.Linear(H, 1))

    def forward(self, x):
        h = self.fc1(x).tanh()
        return self.fc2(torch.bmm(self.score(h).softmax(1).transpose(1, 2), h).squeeze(1))

    def usage(self, x):
        return windowed(self, x, 5)


class InstanceNormWindow(AttentionPooling):
    def forward(self, x):
        return self.fc2(F.instance_norm(self.fc1(x).transpose(1, 2), eps=0.1)[..., -1])


class MinimalGru(Style):
    """Gates that read only the input, and a selective decay as in Mamba."""

    def __init__(self):
        super().__init__(gate=nn.Linear(C, H), log_rate=nn.Parameter(torch.randn(H)))

    def forward(self, x):
        decay = torch.exp(-F.softplus(self.gate(x)) * self.log_rate.exp())
        h, outputs = torch.zeros(len(x), H), []
        for a, b in zip(decay.unbind(1), F.silu(self.fc1(x)).unbind(1), strict=True):
            outputs.append(h := torch.lerp(b, h, a))
        return self.fc2(torch.stack(outputs, 1))


class LatentDynamics(Style):
    """As LFADS: a latent that is sampled only in training, and unit-length factors."""

    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, 3 * H, proj_size=2 * H, batch_first=True))

    def forward(self, x):
        mean, log_variance = self.lstm(torch.sqrt(x + 0.375))[0].split(H, -1)
        z = mean + torch.randn_like(mean) * log_variance.exp() if self.training else mean
        return F.linear(F.normalize(z, dim=-1, eps=0.5), F.normalize(self.fc2.weight, dim=1))


class SessionEmbedding(Style):
    def __init__(self):
        super().__init__(days=nn.Embedding(3, H))

    def forward(self, x, day=1):
        h = self.fc1(x)
        return self.fc2(h * self.days(torch.tensor(day)))


class KalmanWithFixedGain(Style):
    """Column vectors, and a gain that is solved for in every call."""

    def __init__(self):
        super().__init__(A=nn.Parameter(torch.eye(O) * 0.8), H=nn.Parameter(torch.randn(C, O)))

    def forward(self, y, state):
        gain = self.H.T @ torch.linalg.inv(self.H @ self.H.T + torch.eye(C))
        prior = self.A @ state.T
        state = (prior + gain @ (y.T - self.H @ prior)).T
        return state, state

    def usage(self, x):
        return threaded(self, x, torch.zeros(1, O))


class MixtureOfExperts(Style):
    def __init__(self):
        super().__init__(experts=nn.ModuleList(nn.Linear(C, O) for _ in range(H)))

    def forward(self, x):
        outputs = torch.stack([expert(x) for expert in self.experts], -2)
        return torch.einsum("...e,...eo->...o", self.fc1(x).softmax(-1), outputs)


class CompressedCounts(Style):
    def forward(self, x):
        h = self.fc1(torch.log2(x + 1) + torch.log10(x + 2))
        return self.fc2(torch.expm1(-h.square()) + h.ceil())


class FakeQuantized(Style):
    def forward(self, x):
        weight = torch.fake_quantize_per_tensor_affine(self.fc1.weight, 0.01, 0, -128, 127)
        return self.fc2(torch.fake_quantize_per_tensor_affine(x @ weight.T, 0.0317, 3, 0, 31))


class LazyLayers(Style):
    def __init__(self):
        super().__init__(net=nn.Sequential(nn.LazyLinear(H), nn.Hardshrink(0.1), nn.LazyLinear(O)))
        self.net(torch.zeros(1, C))

    def forward(self, x):
        return self.net(x.to(next(self.parameters()).device).type(torch.float32))


class GaussianSmoothing(Style):
    """A filter for each channel, written by unfolding."""

    def forward(self, x):
        kernel = torch.exp(-0.5 * torch.arange(4.0).flip(0) ** 2)
        return self.fc2(self.fc1(F.pad(x, (0, 0, 3, 0)).unfold(1, 4, 1) @ (kernel / kernel.sum())))
