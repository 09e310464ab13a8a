"""The sliding window, and training on bins drawn one by one."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from implantc.decoders.base import Decoder, Task
from implantc.decoders.layers import rows
from implantc.ir.graph_builder import GraphBuilder
from implantc.training import Error, Recipe

WINDOWS_PER_BATCH = 32
SAMPLES_PER_WINDOW = 8
SCORED_MS = 2000.0
FLOAT_BYTES = 4


class WindowedDecoder(Decoder):
    """Its output is a function of `blocks` adjacent sums of `summed` bins each, oldest first.

    The newest `skipped` bins are in no sum, and the scaled inputs before reset count as zero.
    """

    blocks: ClassVar[int]
    block_ms: ClassVar[float]
    skipped_ms: ClassVar[float] = 0.0

    def __init__(self, task: Task, **settings: float) -> None:
        super().__init__(task, **settings)
        self.summed = task.bins(self.block_ms)
        self.skipped = round(self.skipped_ms / task.bin_ms)

    def decode(self, sums: Tensor) -> Tensor:
        """Map [samples, blocks, channels] to [samples, outputs], before the output scaling."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        batch, bins, _ = inputs.shape
        every_bin = torch.arange(bins, device=inputs.device).expand(batch, bins)
        totals = functional.pad(self.input_scaling(inputs), (0, 0, 1, 0)).cumsum_(1)
        sums = rows(totals, self._edges(every_bin).clamp(min=0)).diff(dim=2)
        return self.output_scaling(self.decode(sums.flatten(0, 1))).unflatten(0, (batch, bins))

    def training_loss(self, inputs: Tensor, targets: Tensor, error: Error) -> Tensor:
        """Neighbouring bins say nearly the same, so only a few of each window are decoded."""
        labelled = ~targets.isnan().all(2)
        chosen = torch.multinomial(labelled.float(), SAMPLES_PER_WINDOW, replacement=True)
        edges = self._edges(chosen)
        ends = edges[..., 1:] + self.skipped - 1
        block_targets = rows(targets, ends.clamp(min=0)).masked_fill(ends[..., None] < 0, torch.nan)
        # For so few bins, one product with a 0/1 matrix is far quicker than running totals.
        bins = torch.arange(inputs.shape[1], device=inputs.device)
        inside = (bins < edges[..., None]).to(inputs.dtype).diff(dim=2).flatten(1, 2)
        sums = self.input_scaling(inside @ inputs, inside.sum(2, keepdim=True))
        samples = sums.view(-1, self.blocks, inputs.shape[2])
        return self.sample_loss(samples, block_targets.flatten(0, 1), error)

    def sample_loss(self, sums: Tensor, block_targets: Tensor, error: Error) -> Tensor:
        """`block_targets` has the label at the end of each block."""
        return error(self.output_scaling(self.decode(sums)), block_targets[:, -1])

    def _edges(self, bins: Tensor) -> Tensor:
        """The first bin of each block, and then the bin that follows the last block."""
        blocks_back = torch.arange(self.blocks, -1, -1, device=bins.device)
        return bins[..., None] + 1 - self.skipped - self.summed * blocks_back

    def describe_sum(self, builder: GraphBuilder, source: str) -> str:
        scaled = self.input_scaling.describe(builder, source)
        builder.layer = "window"
        return builder.window_sum(scaled, self.summed)

    def describe_blocks(self, builder: GraphBuilder, newest: str, empty: float = 0.0) -> list[str]:
        """Each block is an earlier value of the newest one, or `empty` from before reset."""
        ages = (self.skipped + self.summed * back for back in reversed(range(self.blocks)))
        return [builder.delay(newest, age, empty) for age in ages]

    def recipe(self) -> Recipe:
        history = self.blocks * self.summed + self.skipped
        return Recipe(
            batches=2000,
            batch_size=WINDOWS_PER_BATCH,
            warm_up_ms=(history - 1) * self.task.bin_ms,
            scored_ms=SCORED_MS,
            learning_rate=0.005,
            ramp=0.0,
        )

    def footprint_bytes(self) -> int:
        """The published history is a buffer too, which has one row when it is measured."""
        return super().footprint_bytes() + FLOAT_BYTES * self.task.channels
