"""The rules that turn gradients into steps.

They are not `torch.optim.Optimizer`s, because making one of those imports torch's compiler, which
takes longer than a small decoder's training.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Optimizer(Protocol):
    def step(self, rate: float, weight_decay: float) -> None:
        """Update each weight that has a gradient."""


class AdamW:
    """torch's own update. `memory` is its beta2, and `fused` is quicker but rounds differently."""

    def __init__(
        self, weights: Sequence[Tensor], memory: float = 0.999, fused: bool | None = None
    ) -> None:
        self.memory, self.fused = memory, fused
        # For each weight: its gradient's running mean and mean square, and its count of steps.
        self.states = {
            each: (
                torch.zeros_like(each),
                torch.zeros_like(each),
                torch.zeros((), device=each.device if fused else "cpu"),
            )
            for each in weights
        }

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float) -> None:
        rows = [(w, w.grad, *state) for w, state in self.states.items() if w.grad is not None]
        weights, gradients, means, squares, counts = map(list, zip(*rows, strict=True))
        adamw(
            weights, gradients, means, squares, [], counts, fused=self.fused, lr=rate, beta1=0.9,
            beta2=self.memory, weight_decay=weight_decay, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip


class Smorms3:
    """RMSprop in which a weight's memory m grows, and its step shrinks, with the noise (Funk 2015).

    r = 1 / (m + 1);  g += r (gradient - g);  g2 += r (gradient^2 - g2);  x = g^2 / g2
    m = 1 + m (1 - x);  w -= gradient min(rate, x) / sqrt(g2)

    A weight that is in `paces` learns at that multiple of the rate.
    """

    EPSILON = 1e-16

    def __init__(self, weights: Sequence[Tensor], paces: dict[Tensor, float]) -> None:
        self.paces = paces
        self.states = {
            each: (torch.ones_like(each), torch.zeros_like(each), torch.zeros_like(each))
            for each in weights
        }

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float) -> None:
        for weight in self.states:
            if weight.grad is not None:
                self._update(weight, weight.grad, rate * self.paces.get(weight, 1.0), weight_decay)

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        memory, mean, square = self.states[weight]
        share = (memory + 1).reciprocal_()
        mean.lerp_(gradient, share)
        square.lerp_(gradient.square(), share)
        signal = mean.square().div_(square + self.EPSILON)
        memory.addcmul_(memory, signal, value=-1).add_(1)
        step = signal.clamp_(max=rate).mul_(gradient)
        weight.mul_(1 - rate * decay).addcdiv_(step, square.sqrt().add_(self.EPSILON), value=-1)
