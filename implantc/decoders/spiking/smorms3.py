"""SMORMS3 (Funk 2015), the optimiser of the recurrent spiking networks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-16


class Smorms3(torch.optim.Optimizer):
    """RMSprop in which each weight's memory m lengthens, and its step shrinks, with the noise.

    r = 1 / (m + 1);  g += r (gradient - g);  g2 += r (gradient^2 - g2);  x = g^2 / g2
    m = 1 + m (1 - x);  w -= gradient min(rate, x) / sqrt(g2)
    """

    def __init__(self, parameters: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                self._update(weight, weight.grad, group["lr"], group["weight_decay"])

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            zeros = torch.zeros_like(weight)
            state.update(memory=zeros + 1, mean=zeros.clone(), square=zeros)
        memory, mean, square = state["memory"], state["mean"], state["square"]
        share = (memory + 1).reciprocal_()
        mean.lerp_(gradient, share)
        square.lerp_(gradient.square(), share)
        signal = mean.square().div_(square + EPSILON)
        memory.addcmul_(memory, signal, value=-1).add_(1)
        step = signal.clamp_(max=rate).mul_(gradient)
        weight.mul_(1 - rate * decay).addcdiv_(step, square.sqrt().add_(EPSILON), value=-1)
