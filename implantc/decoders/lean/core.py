"""A gated recurrence whose every connection passes through a few features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from implantc.decoders.lean import kernels
from implantc.importers.from_torch.copies import numbers
from implantc.ir.graph_builder import GraphBuilder

# The gate is learned as the argument of a hard sigmoid, 1/2 + x/4, so it starts half open.
GATE_SLOPE, GATE_CENTRE = 0.25, 0.5
INITIAL_GAIN = 1.5


class Core(nn.Module):
    """Maps a drive [batch, steps, features] to outputs [batch, steps, outputs], from h = 0.

    m = drive + A h                    the features, mixed with what the units feed back
    n = clip(N m + b, 0, 4)            each unit's candidate
    z = clip(Z m + c, 0, 1)            and its rate of change: a time constant that m sets
    h' = h + z (n - h)
    y = R h' + d

    That is 3 x features weights a unit, where a GRU has 3 (features + units). The firmware needs
    two products, [N; Z] m and [A; R] h', and saturating instructions in place of tables.
    """

    def __init__(self, features: int, units: int, outputs: int) -> None:
        super().__init__()

        def uniform(rows: int, columns: int, limit: float) -> nn.Parameter:
            return nn.Parameter(torch.empty(rows, columns).uniform_(-limit, limit))

        self.spreading = uniform(2 * units, features, INITIAL_GAIN / units**0.5)
        self.spreading_bias = uniform(2 * units, 1, 0.1)
        self.feedback = uniform(features, units, INITIAL_GAIN / units**0.5)
        self.readout = uniform(outputs, units, 1 / units**0.5)
        self.readout_bias = nn.Parameter(torch.zeros(outputs))

    def matrices(self) -> tuple[Tensor, Tensor]:
        """[N b; Z c] and [A; R]."""
        candidates, gates = torch.cat([self.spreading, self.spreading_bias], 1).chunk(2)
        centre = nn.functional.pad(gates.new_full((1,), GATE_CENTRE), (len(self.feedback), 0))
        spreading = torch.cat([candidates, centre.add(gates, alpha=GATE_SLOPE)])
        return spreading, torch.cat([self.feedback, self.readout])

    def forward(self, drive: Tensor) -> Tensor:
        run = _Fused.apply if drive.device.type == "cpu" else stepwise
        return run(drive.permute(1, 2, 0), *self.matrices()).permute(2, 0, 1) + self.readout_bias

    def describe(self, builder: GraphBuilder, drive: str) -> str:
        spreading, gathering = map(numbers, self.matrices())
        features, units = self.feedback.shape
        period = builder.tensors[drive].period
        builder.layer = "core"
        hidden = builder.state(np.zeros(units), "hidden", period)
        fed_back = builder.state(np.zeros(features), "fed_back", period)
        mixed = builder.add(drive, fed_back, "mixed")
        spread = builder.linear(mixed, spreading[:, :-1], spreading[:, -1], "spread")
        candidate, gate = builder.split(spread, ("candidate_drive", "gate_drive"))
        gap = builder.subtract(builder.clip(candidate, 0, kernels.CEILING, "candidate"), hidden)
        change = builder.multiply(builder.clip(gate, 0, 1, "gate"), gap, "change")
        updated = builder.add(hidden, change, "updated")
        builder.set_next(hidden, updated)

        builder.layer = "readout"
        bias = np.pad(numbers(self.readout_bias), (features, 0))
        gathered = builder.linear(updated, gathering, bias, "gathered")
        builder.set_next(fed_back, builder.gather(gathered, np.arange(features), "feedback"))
        return builder.gather(gathered, np.arange(features, len(bias)), "output")


def stepwise(drive: Tensor, spreading: Tensor, gathering: Tensor) -> Tensor:
    """What the fused kernels compute, left to autograd, for any device."""
    _, features, batch = drive.shape
    hidden, fed_back = drive.new_zeros(gathering.shape[1], batch), drive.new_zeros(features, batch)
    outputs = []
    for inflow in drive:
        candidate, gate = (spreading[:, :-1] @ (inflow + fed_back) + spreading[:, -1:]).chunk(2)
        hidden = hidden + gate.clamp(0, 1) * (candidate.clamp(0, kernels.CEILING) - hidden)
        fed_back, output = (gathering @ hidden).tensor_split([features])
        outputs.append(output)
    return torch.stack(outputs)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Tensor:
        drive, *matrices = (tensor.detach().contiguous().numpy() for tensor in tensors)
        remembered = len(drive) if any(context.needs_input_grad) else 1
        outputs, *history = kernels.forward(drive, *matrices, remembered)
        context.arrays = (*matrices, *history)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        results = kernels.backward(gradients[0].contiguous().numpy(), *context.arrays)
        return tuple(map(torch.from_numpy, results))
