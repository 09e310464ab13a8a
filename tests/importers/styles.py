"""Decoders as labs write them. `usage` runs each on [bins, channels] as its lab would."""

import collections
import dataclasses
import math

import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import surrogate, utils
from torch import nn
from torch.nn.utils import parametrizations, rnn

from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H

STYLES = {}


class Style(nn.Module):
    options = {}  # noqa: RUF012 - for import_model

    def __init_subclass__(cls):
        STYLES[cls.__name__] = cls

    def __init__(self, **layers):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(C, H), nn.Linear(H, O)
        for name, layer in layers.items():
            setattr(self, name, layer)

    def usage(self, x):
        return self(x[None])[0]


def stepped(module, x):
    return torch.cat([module(row[None]) for row in x])


def threaded(module, x, *state):
    outputs = []
    for row in x:
        output, *state = module(row[None], *state)
        outputs.append(output.reshape(-1))
    return torch.stack(outputs)


def windowed(module, x, bins):
    padded = F.pad(x, (0, 0, bins - 1, 0))
    return module(padded.unfold(0, bins, 1).transpose(1, 2))


def held(slow, stride, bins):
    return F.pad(slow.repeat_interleave(stride, 0), (0, 0, stride - 1, 0))[:bins]


class FunctionalMlp(Style):
    usage = stepped

    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d(H), drop=nn.Dropout(0.5))
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = F.relu(self.norm(self.fc1(x.view(x.size(0), -1).float())), inplace=True)
        return F.softmax(self.fc2(F.dropout(self.drop(x), 0.3, self.training)), dim=1)


class BatchFirstGru(Style):
    def __init__(self):
        super().__init__(gru=nn.GRU(H, H, 2, batch_first=True, dropout=0.2))

    def forward(self, x):
        h0 = torch.zeros(2, x.size(0), H, dtype=torch.float32).to(x.device)
        return self.fc2(self.gru(self.fc1(x), h0)[0])


class TimeFirstLstm(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, 9, 2, bias=False, proj_size=H))

    def forward(self, x, state=None):
        self.lstm.flatten_parameters()
        y, state = self.lstm(x, state)
        return self.fc2(y), state

    def usage(self, x):
        return self(x[:, None])[0][:, 0]


class LearnedInitialState(Style):
    def __init__(self):
        super().__init__(rnn=nn.RNN(C, H, nonlinearity="relu", batch_first=True))
        self.h0 = nn.Parameter(torch.rand(1, 1, H))

    def forward(self, x):
        return self.fc2(self.rnn(x, self.h0.tanh().expand(1, len(x), H).contiguous())[0])


class StepWithOptionalState(Style):
    def __init__(self):
        super().__init__(cell=nn.GRUCell(C, H))

    def forward(self, x, h=None):
        h = self.cell(x, h)
        return self.fc2(h), h

    def usage(self, x):
        return threaded(self, x, None)


class StepWithRequiredState(Style):
    def __init__(self):
        super().__init__(mix=nn.Linear(C + H, H))

    def forward(self, x, hidden):
        hidden = torch.tanh(self.mix(torch.cat((x, hidden), 1)))
        return self.fc2(hidden), hidden

    def usage(self, x):
        return threaded(self, x, torch.zeros(1, H))


class NestedState(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTMCell(C, H), gru=nn.GRUCell(H, H))

    def init_hidden(self, batch_size):
        return (torch.ones(batch_size, H), torch.zeros(batch_size, H)), torch.zeros(batch_size, H)

    def forward(self, x, state):
        first = self.lstm(x, state[0])
        second = self.gru(first[0], state[1])
        return self.fc2(second), (first, second)

    def usage(self, x):
        return threaded(self, x, self.init_hidden(1))


class SeparateStateArguments(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, H, batch_first=True))

    def forward(self, x, h, c):
        y, (h, c) = self.lstm(x.unsqueeze(1), (h, c))
        return self.fc2(y.squeeze(1)), h, c

    def usage(self, x):
        return threaded(self, x, torch.zeros(1, 1, H), torch.zeros(1, 1, H))


class StateBeforePrediction(Style):
    def __init__(self):
        super().__init__(cell=nn.RNNCell(C, H))

    def forward(self, x, h=None):
        h = self.cell(x, h)
        return h, self.fc2(h)

    def usage(self, x):
        h, outputs = None, []
        for row in x:
            h, y = self(row[None], h)
            outputs.append(y)
        return torch.cat(outputs)


class StateInAnAttribute(Style):
    def __init__(self):
        super().__init__(cell=nn.GRUCell(C, H))
        self.h = None
        self(torch.rand(32, C))  # as training leaves it

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.fc2(self.h)

    def usage(self, x):
        self.h = None
        return stepped(self, x)


class StateInABuffer(Style):
    def __init__(self):
        super().__init__()
        self.register_buffer("rate", torch.rand(H))

    def reset_state(self):
        self.rate.fill_(0.25)

    def forward(self, x):
        self.rate.mul_(0.8).add_(self.fc1(x)[0].detach(), alpha=0.2)
        return self.fc2(self.rate[None])

    def usage(self, x):
        self.reset_state()
        return stepped(self, x)


class FixedBatchSize(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, H))
        self.batch_size = 4

    def forward(self, x):
        zeros = torch.zeros(1, self.batch_size, H)
        return self.fc2(self.lstm(x.view(len(x), self.batch_size, -1), (zeros, zeros))[0])

    def usage(self, x):
        return self(x[:, None].repeat(1, 4, 1))[:, 0]


class ContinuousTimeRnn(Style):
    def __init__(self):
        super().__init__()
        self.J = nn.Parameter(torch.randn(H, H) / H)
        self.log_tau = nn.Parameter(torch.rand(H) + 1)

    def forward(self, x):
        h = x.new_zeros(x.shape[0], H)
        out = torch.zeros(x.shape[0], x.shape[1], O)
        for t in range(x.shape[1]):
            h = h + (-h + torch.tanh(h) @ self.J.T + self.fc1(x[:, t])) / self.log_tau.exp()
            out[:, t] = self.fc2(torch.tanh(h))
        return out


class HandWrittenGru(Style):
    def __init__(self):
        super().__init__(x2h=nn.Linear(C, 3 * H), h2h=nn.Linear(H, 3 * H))

    def forward(self, x):
        h, states = torch.zeros(x.size(0), H), []
        for drive in self.x2h(x).unbind(1):
            (xr, xz, xn), (hr, hz, hn) = drive.chunk(3, 1), self.h2h(h).chunk(3, 1)
            z = (xz + hz).sigmoid()
            h = (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn) + z * h
            states.append(h)
        return self.fc2(torch.stack(states, 1))


class EinsumKalman(Style):
    def __init__(self):
        super().__init__()
        self.A, self.K, self.M = 0.9 * torch.eye(O), torch.randn(O, C) / 9, torch.randn(C, O) / 3

    def forward(self, observations):
        state, path = torch.zeros(O, 1), []
        for y in observations:
            prior = self.A @ state
            state = prior + torch.mm(self.K, y[:, None] - torch.einsum("co,ob->cb", self.M, prior))
            path.append(state[:, 0])
        return torch.stack(path)

    def usage(self, x):
        return self(x)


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


class LastBinReadout(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, H, batch_first=True))

    def forward(self, x):
        _, (h, _) = self.lstm(x)
        return self.fc2(h[-1])

    def usage(self, x):
        return torch.cat([self(x[None, : t + 1]) for t in range(len(x))])


class WindowedGru(Style):
    options = {"window_bins": 5}  # noqa: RUF012

    def __init__(self):
        super().__init__(gru=nn.GRU(H, H, batch_first=True))

    def forward(self, x):
        y, _ = self.gru(F.gelu(self.fc1(x)))
        return self.fc2(y[:, -1] + y.mean(dim=1))

    def usage(self, x):
        return windowed(self, x, 5)


class WienerFilter(Style):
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


class RollingBuffer(Style):
    usage = stepped

    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(20, C))

    def forward(self, x):
        self.history = torch.roll(self.history, -1, 0)
        self.history[-1] = x[0]
        return self.fc2(self.fc1(self.history.sum(0, keepdim=True) / 20).relu())


class DequeOfBins(Style):
    usage = stepped

    def __init__(self):
        super().__init__(out=nn.Linear(3 * C, O))
        self.recent = collections.deque([torch.zeros(1, C)] * 3, maxlen=3)

    def forward(self, x):
        self.recent.append(x)
        return self.out(torch.cat(list(self.recent), dim=-1))


class TwoArrays(Style):
    def __init__(self):
        super().__init__(
            m1=nn.Linear(3, 4), pmd=nn.Linear(3, 2), x=nn.Linear(H, 1), y=nn.Linear(H, 1)
        )
        self.gru = nn.GRU(H, H, batch_first=True)

    def forward(self, x):
        joined = torch.cat([self.m1(x[..., :3]), self.pmd(x[..., [6, 4, 5]])], -1)
        h = self.gru(joined)[0]
        return {"latent": h, "velocity": torch.cat([self.x(h), self.y(h)], dim=2), "sd": h.std()}

    def usage(self, x):
        return self(x[None])["velocity"][0]


@dataclasses.dataclass
class Prediction:
    behaviour: torch.Tensor
    loss: torch.Tensor | None = None


class PackedSequences(Style):
    def __init__(self):
        super().__init__(gru=nn.GRU(C, H, batch_first=True))

    def forward(self, x, lengths, targets=None):
        assert (x >= 0).all()
        if torch.isnan(x).any():
            raise ValueError
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        return Prediction(self.fc2(rnn.pad_packed_sequence(self.gru(packed)[0], True)[0]))

    def usage(self, x):
        return self(x[None], torch.tensor([len(x)])).behaviour[0]


class FoldedBatchNorm(Style):
    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d(H), gate=nn.Linear(H, 2 * H), rms=nn.RMSNorm(H, 1e-3))
        self.act = nn.PReLU(H)

    def forward(self, x):
        batch, bins, _ = x.shape
        y = self.act(self.norm(self.fc1(torch.log1p(x).reshape(batch * bins, -1))))
        y = self.rms(F.glu(self.gate(y))).view(batch, bins, -1)
        return self.fc2(y - 0.5 * F.pad(y, (0, 0, 1, -1)))


class PositionFromVelocity(Style):
    def forward(self, x):
        return torch.cumsum(self.fc2(F.normalize(self.fc1(x), dim=-1)) * 0.01, dim=1)


class DiagonalStateSpace(Style):
    def __init__(self):
        super().__init__(select=nn.Linear(C, H))

    def forward(self, x):
        keep, drive = torch.sigmoid(self.select(x)), self.fc1(x)
        h, states = None, []
        for t in range(x.size(1)):
            h = drive[:, t] if h is None else torch.addcmul(drive[:, t], keep[:, t], h)
            states += [h.unsqueeze(1)]
        return self.fc2(F.silu(torch.cat(states, dim=1)))


class OutputFeedback(Style):
    def __init__(self):
        super().__init__(cell=nn.LSTMCell(C + O, H))

    def forward(self, x):
        y, state, outputs = torch.ones(x.size(1), O), None, []
        for row in x:
            state = self.cell(torch.cat([row, y], 1), state)
            y = self.fc2(state[0]).clamp(-1, 1)
            outputs.append(y)
        return outputs

    def usage(self, x):
        return torch.cat(self(x[:, None]))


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


class SmoothingFromFirstSample(Style):
    def forward(self, x):
        smooth, rows = x[:, 0], []
        for t in range(x.size(1)):
            smooth = 0.8 * smooth + 0.2 * x[:, t]
            rows.append(smooth)
        return self.fc2(self.fc1(torch.stack(rows, 1)))


class LoopFromOne(Style):
    def forward(self, x):
        y = self.fc2(self.fc1(x))
        smooth = torch.zeros_like(y)
        smooth[:, 0] = y[:, 0]
        for t in range(1, x.size(1)):
            smooth[:, t] = torch.lerp(smooth[:, t - 1], y[:, t], 0.3)
        return smooth


class DeltaFeatures(Style):
    def forward(self, x):
        change = torch.cat([torch.zeros_like(x[:, :1]), torch.diff(x, dim=1)], dim=1)
        return self.fc2(self.fc1(x + change).tanh())


class ReplicatePadding(Style):
    def __init__(self):
        super().__init__(conv=nn.Conv1d(C, O, 4))

    def forward(self, x):
        return self.conv(F.pad(x.mT, (3, 0), mode="replicate")).mT
