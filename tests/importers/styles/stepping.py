"""Modules that are called once a bin."""

import collections

import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.styles.base import Style, stepped, threaded
from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H


class FunctionalMlp(Style):
    usage = stepped

    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d(H), drop=nn.Dropout(0.5))
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = F.relu(self.norm(self.fc1(x.view(x.size(0), -1).float())), inplace=True)
        return F.softmax(self.fc2(F.dropout(self.drop(x), 0.3, self.training)), dim=1)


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


class StateInADict(Style):
    def __init__(self):
        super().__init__(a=nn.GRUCell(C, H), b=nn.GRUCell(H, H))

    def forward(self, x, state=None):
        state = state or {}
        a = self.a(x, state.get("a"))
        b = self.b(a, state.get("b"))
        return (self.fc2(b), {"a": a, "b": b})

    def usage(self, x):
        return threaded(self, x, None)


class ListOfStates(Style):
    def __init__(self):
        super().__init__(cells=nn.ModuleList([nn.GRUCell(C, H), nn.GRUCell(H, H)]))

    def forward(self, x, hs):
        for i, c in enumerate(self.cells):
            x = hs[i] = c(x, hs[i])
        return (self.fc2(x), hs)

    def usage(self, x):
        return threaded(self, x, [torch.zeros(1, H)] * 2)


class RunningZScore(Style):
    usage = stepped

    def __init__(self):
        super().__init__()
        self.register_buffer("mu", torch.ones(C))
        self.register_buffer("var", torch.ones(C))

    @torch.no_grad()
    def forward(self, x):
        self.mu += 0.01 * (x[0] - self.mu)
        self.var.copy_(0.99 * self.var + 0.01 * (x[0] - self.mu) ** 2)
        return self.fc2(self.fc1((x - self.mu) / (self.var + 0.001).sqrt()))


class RingBuffer(Style):
    usage = stepped

    def __init__(self):
        super().__init__()
        self.register_buffer("ring", torch.zeros(5, C))
        self.position = 0

    def forward(self, x):
        self.ring[self.position % 5] = x[0]
        self.position += 1
        return self.fc2(self.fc1(self.ring.mean(0, keepdim=True)))
