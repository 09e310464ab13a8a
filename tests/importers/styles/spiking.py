"""Spiking networks, in snntorch and written by hand."""

import math

import snntorch as snn
import torch
from snntorch import surrogate, utils
from torch import nn

from tests.importers.styles.base import Style, stepped, threaded
from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H


class SnntorchTutorial(Style):
    def __init__(self):
        super().__init__(
            lif1=snn.Leaky(
                beta=torch.rand(H), learn_beta=True, spike_grad=surrogate.fast_sigmoid()
            ),
            lif2=snn.Leaky(beta=0.9, reset_mechanism="none"),
        )

    def forward(self, x):
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        spikes, membranes = [], []
        for step in range(x.size(0)):
            spk1, mem1 = self.lif1(self.fc1(x[step]), mem1)
            spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
            spikes.append(spk2)
            membranes.append(mem2)
        return torch.stack(spikes), torch.stack(membranes)

    def usage(self, x):
        return self(x[:, None])[1][:, 0]


class SnntorchFixedSteps(Style):
    def __init__(self):
        super().__init__(lif=snn.RSynaptic(0.6, 0.8, linear_features=H))
        self.num_steps = 60

    def forward(self, x):
        spk, syn, mem = self.lif.init_rsynaptic()
        outputs = []
        for step in range(self.num_steps):
            spk, syn, mem = self.lif(self.fc1(x[:, step]), spk, syn, mem)
            outputs.append(self.fc2(spk))
        return torch.stack(outputs, dim=1)


class SnntorchResetInForward(Style):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            self.fc1,
            snn.Synaptic(0.5, 0.7, init_hidden=True),
            self.fc2,
            snn.Leaky(0.9, threshold=1e3, init_hidden=True, output=True),
        )
        self.spike_count = 0.0

    def forward(self, x):
        utils.reset(self.net)
        outputs = []
        for row in x.unbind(-1):
            spk, mem = self.net(row)
            self.spike_count += spk.sum().item()
            outputs.append(mem)
        return torch.stack(outputs, -1)

    def usage(self, x):
        return self(x.T[None])[0].T


class SnntorchExplicitStep(Style):
    def __init__(self):
        super().__init__(lif=snn.RLeaky(0.9, all_to_all=False, V=torch.rand(H)), drop=nn.Dropout())

    def forward(self, x, spk, mem):
        spk, mem = self.lif(self.fc1(x), spk, mem)
        return self.fc2(self.drop(spk)), spk, mem

    def usage(self, x):
        return threaded(self, x, *self.lif.reset_mem())


class SnntorchRateCode(Style):
    usage = stepped

    def __init__(self):
        super().__init__(lif=snn.Leaky(0.9))

    def forward(self, x):
        mem, total = self.lif.init_leaky(), 0
        for _ in range(4):
            spk, mem = self.lif(self.fc1(x), mem)
            total = total + self.fc2(spk)
        return total / 4


class SnntorchOtherNeurons(Style):
    usage = stepped

    def __init__(self):
        super().__init__(
            first=snn.Lapicque(beta=0.6, threshold=0.2, init_hidden=True),
            second=snn.Alpha(0.9, 0.8, threshold=0.5, init_hidden=True),
        )

    def forward(self, x):
        return self.fc2(self.second(self.first(self.fc1(x))))


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, margin):
        ctx.save_for_backward(margin)
        out = torch.zeros_like(margin)
        out[margin > 0] = 1.0
        return out


class SpyTorch(Style):
    """Every right-hand side is from the step before, so an input takes five bins to come out."""

    def __init__(self):
        super().__init__()
        self.w1, self.v1 = nn.Parameter(torch.randn(C, H)), nn.Parameter(torch.randn(H, H) / 3)

    def forward(self, x):
        drive = torch.einsum("abc,cd->abd", (x, self.w1))
        syn = mem = out = torch.zeros((len(x), H), dtype=torch.float)
        spikes = []
        for t in range(x.shape[1]):
            total = drive[:, t] + torch.einsum("ab,bc->ac", (out, self.v1))
            out = Spike.apply(mem - 1.0)
            syn, mem = 0.7 * syn + total, (0.8 * mem + syn) * (1.0 - out.detach())
            spikes.append(out)
        current = self.fc2(torch.stack(spikes, dim=1))
        filtered = y = torch.zeros(len(x), O)
        outputs = []
        for t in range(x.shape[1]):
            filtered, y = 0.7 * filtered + current[:, t], 0.8 * y + filtered
            outputs.append(y)
        return torch.stack(outputs, dim=1)


class AdaptiveThreshold(Style):
    def forward(self, x):
        v, a, z = (torch.zeros(x.size(0), H) for _ in range(3))
        v, outputs = v - 0.3, []
        for t in range(x.size(1)):
            v = torch.where(z.bool(), torch.full_like(v, -0.3), math.exp(-0.1) * v)
            v += self.fc1(x[:, t])
            a = 0.95 * a + z
            z = (v >= 0.5 + 0.2 * a).to(v.dtype)
            outputs.append(self.fc2(z))
        return torch.stack(outputs, 1)


class SnntorchTwoMembranes(Style):
    def __init__(self):
        super().__init__(lif1=snn.Leaky(0.9), lif2=snn.Leaky(0.8, reset_mechanism="none"))

    def forward(self, x, mem1, mem2):
        spk, mem1 = self.lif1(self.fc1(x), mem1)
        _, mem2 = self.lif2(self.fc2(spk), mem2)
        return (mem2, mem1, mem2)

    def usage(self, x):
        return threaded(self, x, torch.zeros(1, H), torch.zeros(1, O))


class RefractoryCounter(Style):
    def forward(self, x):
        v = torch.zeros(len(x), H)
        resting = torch.zeros(len(x), H, dtype=torch.long)
        outputs = []
        for t in range(x.size(1)):
            v = 0.9 * v + self.fc1(x[:, t]) * (resting <= 0)
            spikes = v > 0.5
            v[spikes] = 0.0
            resting = (resting - 1).clamp(min=0)
            resting[spikes] = 2
            outputs.append(self.fc2(spikes.float()))
        return torch.stack(outputs, 1)


class StraightThroughSpikes(Style):
    def forward(self, x):
        v = 0
        outputs = []
        for t in range(x.size(1)):
            v = 0.9 * v + self.fc1(x[:, t])
            soft = torch.atan(v - 1)
            z = ((v > 1).float() - soft).detach() + soft
            v = v - z
            outputs.append(z)
        return self.fc2(torch.stack(outputs, 1))
