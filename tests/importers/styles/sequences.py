"""Modules that take a whole sequence."""

import dataclasses
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

from tests.importers.styles.base import Style
from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H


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


class LastBinReadout(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, H, batch_first=True))

    def forward(self, x):
        _, (h, _) = self.lstm(x)
        return self.fc2(h[-1])

    def usage(self, x):
        return torch.cat([self(x[None, : t + 1]) for t in range(len(x))])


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


class LayerForEachDay(Style):
    def __init__(self):
        super().__init__(gru=nn.GRU(C, H, batch_first=True))
        self.day_weights = nn.Parameter(torch.randn(3, C, C) / 3)
        self.day_biases = nn.Parameter(torch.randn(3, 1, C))

    options: ClassVar = {"initial_state": torch.tensor([1])}

    def forward(self, x, day):
        x = torch.einsum(
            "btd,bdk->btk", x, torch.index_select(self.day_weights, 0, day)
        ) + torch.index_select(self.day_biases, 0, day)
        h0 = torch.zeros(1, x.size(0), H, device="cpu").requires_grad_()
        return self.fc2(self.gru(F.softsign(x), h0.detach())[0])

    def usage(self, x):
        return self(x[None], torch.tensor([1]))[0]


class TorchScriptInside(Style):
    def __init__(self):
        super().__init__(
            inner=torch.jit.script(nn.Sequential(nn.Linear(C, H), nn.ReLU())),
            gru=nn.GRU(H, H, batch_first=True),
        )

    def forward(self, x):
        return self.fc2(self.gru(self.inner(x))[0])


class LegacyTensors(Style):
    def forward(self, x):
        h = torch.FloatTensor(len(x), H).zero_()
        out = torch.empty(0)
        for t in range(x.size(1)):
            h = torch.autograd.Variable(0.7 * h.data + self.fc1(x[:, t, :])).type(torch.FloatTensor)
            out = torch.cat((out, self.fc2(h).unsqueeze(1)), 1)
        return out


class LowRankWithNoiseOff(Style):
    def __init__(self):
        super().__init__()
        self.m = nn.Parameter(torch.randn(H, 2))
        self.n = nn.Parameter(torch.randn(H, 2))
        self.sign = torch.diag(torch.tensor([1.0, 1, 1, 1, -1, -1]))
        self.noise = 0.0

    def forward(self, x):
        W = torch.relu(self.m @ self.n.t()) @ self.sign / H
        h = torch.zeros(x.size(1), H)
        outputs = []
        for xt in x:
            h = (
                0.8 * h
                + 0.2
                * (
                    F.linear(torch.tanh(h), W)
                    + torch.relu(h).matmul(self.n).matmul(self.m.t()) / 20
                    + self.fc1(xt)
                )
                + self.noise * torch.randn_like(h)
            )
            outputs.append(h)
        return (self.fc2(torch.stack(outputs)), torch.stack(outputs))

    def usage(self, x):
        return self(x[:, None])[0][:, 0]


class NumpyConstants(Style):
    def __init__(self):
        super().__init__()
        self.mu = np.linspace(0, 1, C, dtype="float32")
        self.keep = np.array([0, 1, 2, 3, 4, 5, 5])

    def forward(self, x):
        x = (x[..., self.keep] - torch.from_numpy(self.mu)) / torch.Tensor(self.mu + 1)
        return self.fc2(self.fc1(x)) @ torch.tensor([[0, 1.0], [1, 0]], dtype=torch.float32)


class Ensemble(Style):
    def __init__(self):
        super().__init__(
            gru=nn.ModuleList(nn.GRU(C, O, batch_first=True) for _ in range(3)),
            gate=nn.Linear(C, 3),
        )

    def forward(self, x):
        return (
            torch.stack([g(x)[0] for g in self.gru], -1) * self.gate(x).softmax(-1).unsqueeze(-2)
        ).sum(-1)


class StatefulChunks(Style):
    def __init__(self):
        super().__init__(lstm=nn.LSTM(C, H, batch_first=True))
        self.hidden = self.init_hidden(16)

    def init_hidden(self, batch_size):
        w = next(self.parameters()).data
        return (w.new(1, batch_size, H).zero_(), w.new(1, batch_size, H).zero_())

    def forward(self, x):
        y, self.hidden = self.lstm(x, self.hidden)
        self.hidden = tuple(h.detach() for h in self.hidden)
        return self.fc2(y)

    def usage(self, x):
        self.hidden = self.init_hidden(1)
        return self(x[None])[0]


class SparseReservoir(Style):
    def __init__(self):
        super().__init__()
        self.W = (torch.randn(H, H) * (torch.rand(H, H) < 0.5) / 3).to_sparse()

    def forward(self, x):
        h = torch.zeros(H, 1)
        outputs = []
        for r in x:
            h = torch.tanh(torch.sparse.mm(self.W, h) + self.fc1(r)[:, None])
            outputs.append(h[:, 0])
        return self.fc2(torch.stack(outputs))

    def usage(self, x):
        return self(x)
