"""LIF neurons over whole sequences, [batch, bins, units]."""

from dataclasses import dataclass
from typing import Any

import torch
from snntorch import surrogate
from torch import Tensor

from implantc.decoders.layers import dropout_mask
from implantc.decoders.spiking import kernels


@dataclass(frozen=True)
class Neurons:
    """A layer with threshold 1, whose state starts at zero.

    i[t] = a i[t-1] + drive[t] + W s[t-delay]
    u[t] = (1 - s[t-1]) (b u[t-1] + g i[t])     if refractory
    u[t] = (1 - s[t-1]) b u[t-1] + g i[t]       if not
    s[t] = u[t] > 1

    Dropout hides a spike from its targets, and the neuron is reset all the same.
    """

    constants: Tensor  # [3, units]: a, b and g
    recurrent: Tensor  # W, [units, units], or [0, units] for none
    delay: int
    refractory: bool

    def spikes(self, drive: Tensor, dropout: float = 0.0) -> Tensor:
        drive = drive.transpose(0, 1).contiguous()
        kept = dropout_mask(drive, dropout) if dropout else torch.ones_like(drive)
        if drive.device.type != "cpu":
            return self.stepwise(drive, kept).transpose(0, 1)
        fields = (self.recurrent, self.constants, self.delay, self.refractory)
        return _Fused.apply(drive, kept, *fields).transpose(0, 1)

    def stepwise(self, drive: Tensor, kept: Tensor) -> Tensor:
        """What the fused kernels compute, left to autograd, for any device. Time comes first."""
        synapse_decay, membrane_decay, gain = self.constants
        fire = surrogate.fast_sigmoid(kernels.SURROGATE_SLOPE)
        current = membrane = torch.zeros_like(drive[0])
        spikes: list[Tensor] = []
        for time, inflow in enumerate(drive):
            current = synapse_decay * current + inflow
            if len(self.recurrent) and time >= self.delay:
                current = current + spikes[time - self.delay] @ self.recurrent.T
            quiet = membrane <= 1
            charged = gain * current * quiet if self.refractory else gain * current
            membrane = membrane_decay * membrane * quiet + charged
            spikes.append(fire(membrane - 1) * kept[time])
        return torch.stack(spikes)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, drive: Tensor, kept: Tensor, recurrent: Tensor, constants: Tensor, *rule: Any
    ) -> Tensor:
        outgoing = recurrent.T if len(recurrent) else recurrent
        results = kernels.forward(*_arrays(drive, kept, outgoing, constants), *rule)
        spikes, current, membrane = map(torch.from_numpy, results)
        context.save_for_backward(spikes, kept, recurrent, constants, current, membrane)
        context.rule = rule
        return spikes

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        spikes, *saved = context.saved_tensors
        results = kernels.backward(*_arrays(*gradients, *saved), *context.rule)
        drive, constants = map(torch.from_numpy, results)
        recurrent, delay = None, context.rule[0]
        if context.needs_input_grad[2]:
            recurrent = drive[delay:].flatten(0, 1).T @ spikes[:-delay].flatten(0, 1)
        return drive, None, recurrent, constants, None, None
