"""What the styles share."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.support import CHANNELS as C
from tests.importers.support import OUTPUTS as O
from tests.importers.support import UNITS as H

STYLES = {}


class Style(nn.Module):
    options: ClassVar = {}  # for import_model

    def __init_subclass__(cls):
        if cls.forward is not nn.Module.forward:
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
