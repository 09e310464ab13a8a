"""Conditional diffusion over a window: noising, the loss, the mean forecast and sampling.

The history's activity is the condition, and stays clean. The activity that follows it, and the
behaviour of the whole window, are noised as x = signal * clean + sqrt(1 - signal^2) * noise.
All values are standard scores.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from implantc.forecasting.network import Network

NOISE_STEPS, SAMPLING_STEPS = 1000, 50
COSINE_OFFSET = 0.008
# The mean forecast is made from pure noise, so this share of the training windows is at that level.
PURE_NOISE_SHARE = 0.6
INPUT_DROPOUT = 0.3
ACTIVITY_WEIGHT = 4.0  # against behaviour's. Forecasting every neuron curbs learning by heart.
WINDOWS_PER_PASS, VALUES_PER_PASS = 256, 1_000_000  # whichever is less


def signal_at(step: Tensor) -> Tensor:
    """Nichol and Dhariwal's cosine schedule: 1 at step 0, and 0 at the last."""
    angle = math.pi / 2 / (1 + COSINE_OFFSET)
    signal = torch.cos((step / NOISE_STEPS + COSINE_OFFSET) * angle) / math.cos(
        COSINE_OFFSET * angle
    )
    return signal.clamp(0, 1) * (step < NOISE_STEPS)


def masked_error(estimates: Tensor, targets: Tensor) -> Tensor:
    """The mean over recordings of the squared error, leaving out padding and whatever is NaN."""
    known = ~targets.isnan()
    squares = ((estimates - targets.nan_to_num()) * known).square()
    return (squares.flatten(1).sum(1) / known.flatten(1).sum(1).clamp(min=1)).mean()


class Diffusion(nn.Module):
    """Tensors are [recordings, windows, steps, columns], and `which` indexes the embeddings."""

    def __init__(
        self, network: Network, history: int, horizon: int, outputs: int, *, diffuses: bool
    ) -> None:
        super().__init__()
        self.network, self.diffuses = network, diffuses
        self.history, self.horizon, self.outputs = history, horizon, outputs

    def denoise(
        self, past: Tensor, noisy: list[Tensor], signal: Tensor, which: Tensor
    ) -> list[Tensor]:
        """Estimate the clean future activity and behaviour.

        signal * x is the best estimate for white data, and the network corrects it. Pure noise
        is thus multiplied by zero, and the estimate from it depends on the history alone.
        """
        level = signal[..., None, None]
        future, behaviour = (level * each for each in noisy)
        corrections = self.network(torch.cat([past, future], dim=2), behaviour, signal, which)
        spread = (1 - level**2).sqrt()
        return [
            future + spread * corrections[0][:, :, self.history :],
            behaviour + spread * corrections[1],
        ]

    def loss(self, windows: Tensor, which: Tensor) -> Tensor:
        """`windows` hold activity and then behaviour, with NaN for padding and missing values."""
        activity, behaviour = windows[..., : -self.outputs], windows[..., -self.outputs :]
        past, clean = activity[:, :, : self.history], [activity[:, :, self.history :], behaviour]
        steps = torch.randint(1, NOISE_STEPS, windows.shape[:2], device=windows.device)
        pure = torch.rand(steps.shape, device=windows.device) < PURE_NOISE_SHARE
        signal = signal_at(steps) * ~pure * self.diffuses
        level = signal[..., None, None]
        noisy = [
            (level * each + (1 - level**2).sqrt() * torch.randn_like(each)).nan_to_num()
            for each in clean
        ]
        kept = (torch.rand_like(past) >= INPUT_DROPOUT) / (1 - INPUT_DROPOUT)
        estimates = self.denoise(past.nan_to_num() * kept, noisy, signal, which)
        errors = [masked_error(*pair) for pair in zip(estimates, clean, strict=True)]
        return ACTIVITY_WEIGHT * errors[0] + errors[1]

    @torch.no_grad()
    def run(
        self, past: Tensor, index: int, outputs: int, *, sampled: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Forecast from one recording's histories [windows, steps, neurons], and nothing else.

        Returns the activity after the history, and the behaviour during and after it.
        """
        device = self.network.unet.position.device
        which, steps = torch.tensor([index], device=device), SAMPLING_STEPS if sampled else 1
        self.eval()
        affordable = max(1, VALUES_PER_PASS // ((self.history + self.horizon) * past.shape[2]))
        parts = [
            self._reverse(each[None].to(device), which, outputs, steps)
            for each in past.split(min(WINDOWS_PER_PASS, affordable))
        ]
        activity, behaviour = (torch.cat(each, dim=1)[0].cpu() for each in zip(*parts, strict=True))
        return activity, behaviour

    def _reverse(self, past: Tensor, which: Tensor, outputs: int, steps: int) -> list[Tensor]:
        """Ancestral sampling. Its first estimate, from pure noise, is the conditional mean."""
        _, windows, _, neurons = past.shape
        shapes = [(self.horizon, neurons), (self.history + self.horizon, outputs)]
        values = [past.new_zeros(1, windows, *shape) for shape in shapes]
        levels = signal_at(torch.linspace(NOISE_STEPS, 0, steps + 1)).tolist()
        for now, then in pairwise(levels[:-1]):
            clean = self.denoise(past, values, past.new_full((1, windows), now), which)
            # The Gaussian posterior of the next level, given this one and the clean estimate.
            fresh = (1 - (now / then) ** 2) / (1 - now**2)
            carried = now / then * (1 - then**2) / (1 - now**2)
            spread = math.sqrt(fresh * (1 - then**2))
            values = [
                then * fresh * estimate + carried * noisy + spread * torch.randn_like(noisy)
                for estimate, noisy in zip(clean, values, strict=True)
            ]
        return self.denoise(past, values, past.new_full((1, windows), levels[-2]), which)


def padded(values: Tensor, columns: int) -> Tensor:
    return functional.pad(values, (0, columns - values.shape[-1]), value=math.nan)
