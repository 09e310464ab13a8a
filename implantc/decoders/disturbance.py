"""What a later day does to an array, drawn at random so that training learns to bear it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from implantc.decoders.layers import dropout

# With many channels for each step of data, a decoder can lean on a few that happen to fit, and has
# others to spare. The disturbance grows from mild to strong between these numbers of them.
CHANNELS_PER_STEP = (0.02, 0.055)
MILD, STRONG = (0.0, 0.05, 0.05, 0.3), (0.35, 0.25, 0.15, 0.1)


@dataclass(frozen=True)
class Disturbance:
    # For a whole window: the share of channels that carry another's signal, and the deviations of
    # each channel's log gain and of its offset, which are what the tracker leaves over.
    swapped: float = MILD[0]
    gain: float = MILD[1]
    offset: float = MILD[2]
    lost: float = MILD[3]  # the share of channels that drop out, in each step

    @classmethod
    def suiting(cls, channels: int, steps: float) -> "Disturbance":
        ends = zip(MILD, STRONG, strict=True)
        return cls(*(float(np.interp(channels / steps, CHANNELS_PER_STEP, each)) for each in ends))

    def __call__(self, scores: Tensor) -> Tensor:
        """Change standard scores [windows, steps, channels]."""
        windows, _, channels = scores.shape
        swaps = scores.new_empty(windows, 1, channels).uniform_().lt_(self.swapped)
        gains, offsets = scores.new_empty(2, windows, 1, channels).normal_()
        gains = gains.mul_(self.gain).exp_()
        others = scores.roll(int(torch.randint(1, max(channels, 2), ())), dims=2)
        mixed = torch.addcmul(self.offset * offsets, scores, gains * (1 - swaps))
        return dropout(mixed.addcmul_(others, gains * swaps), self.lost, True)
